//! The cases that every runtime passes, for a manifest and for a job that is given as roles.

use proptest::prelude::*;
use regatta_model::cluster::Preferences;
use regatta_model::job::demand::Toleration;

use super::*;

struct Case {
    runtime: &'static dyn Runtime,
    job: Value,
    pod_sets: &'static str,
}

/// For each runtime: the pod sets of its manifest, a framework that it serves, and that framework's with two replicas.
const EXPECTED: [(&str, &str, &str); 14] = [
    ("main=2", "standalone", "main=2"),
    ("master=1 worker=2", "pytorch", "master=1 worker=1"),
    (
        "chief=1 ps=1 worker=2 evaluator=1",
        "tensorflow",
        "worker=2",
    ),
    ("worker=2", "paddle", "worker=2"),
    ("master=1 worker=2", "xgboost", "master=1 worker=1"),
    ("worker=2", "jax", "worker=2"),
    ("launcher=1 worker=2", "mpi", "launcher=1 worker=2"),
    ("launcher=1 worker=2", "mpi", "launcher=1 worker=2"),
    ("ps=1 worker=2", "paddle", "worker=2"),
    ("node=2", "trainjob", "node=2"),
    ("driver=1 workers=4", "jobset", "worker=2"),
    (
        "head=1 small=4 submitter=1",
        "ray",
        "head=1 worker=1 submitter=1",
    ),
    ("driver=1 executor=3", "spark", "driver=1 executor=2"),
    ("step=2", "argo", "step=1"),
];

fn cases() -> Vec<Case> {
    assert_eq!(
        (manifests().len(), EXPECTED.len()),
        (kinds::ALL.len(), kinds::ALL.len()),
        "a new runtime needs its cases"
    );
    let both = |((&runtime, manifest), (of_manifest, framework, of_roles)): (
        (&&'static dyn Runtime, Value),
        (_, &str, _),
    )| {
        let roles = job(
            json!({"framework": framework, "replicas": if framework == "argo" { 1 } else { 2 }}),
        );
        [
            Case {
                runtime,
                job: json!({"manifest": manifest}),
                pod_sets: of_manifest,
            },
            Case {
                runtime,
                job: roles,
                pod_sets: of_roles,
            },
        ]
    };
    kinds::ALL
        .iter()
        .zip(manifests())
        .zip(EXPECTED)
        .flat_map(both)
        .collect()
}

impl Case {
    fn render(
        &self,
        preferences: Preferences,
        run_settings: &RunSettings,
    ) -> Result<Rendered, ValidationErrors> {
        try_render(
            &self.job,
            &ClusterInfo {
                kinds: vec![self.runtime.kind().id()],
                preferences,
                ..Default::default()
            },
            run_settings,
        )
    }

    fn plainly(&self) -> Rendered {
        self.render(Preferences::default(), &RunSettings::default())
            .unwrap_or_else(|faults| panic!("{}: {faults}", self.name()))
    }

    fn name(&self) -> String {
        self.runtime.kind().id()
    }
}

#[test]
fn pod_sets_come_in_rank_order_and_all_carry_the_runs_labels() {
    for case in cases() {
        let Rendered {
            workloads,
            pod_sets,
            ..
        } = case.plainly();
        assert_eq!(
            kinds::of(&workloads[0]).map(Runtime::kind),
            Some(case.runtime.kind())
        );
        assert_eq!(
            Vec::from_iter(
                pod_sets
                    .iter()
                    .map(|(set, _)| format!("{}={}", set.role, set.count))
            )
            .join(" "),
            case.pod_sets,
            "{}",
            case.name()
        );
        assert_eq!(
            (
                &workloads[0]["metadata"]["name"],
                &workloads[0]["metadata"]["namespace"]
            ),
            (&json!("regatta-j1-1"), &json!("ns"))
        );
        assert!(
            find(&workloads[0]["spec"], metadata::JOB_LABEL).len() >= pod_sets.len(),
            "{}",
            case.name()
        );
        assert!(
            !workloads[0].to_string().contains("regattaTemplate")
                && !workloads[0].to_string().contains("null,"),
            "{}",
            workloads[0]
        );
    }
}

#[test]
fn objects_are_created_held_back_and_can_be_released() {
    for case in cases() {
        let mut object = case.plainly().workloads.remove(0);
        let Some(release) = handover::release(case.runtime, &RunSettings::default()) else {
            assert_eq!(case.name(), "batch.paddlepaddle.org/v1/PaddleJob");
            continue;
        };
        assert_eq!(find(&object["spec"], "suspend"), [true], "{}", case.name());
        object.merge(&release);
        assert_eq!(find(&object["spec"], "suspend"), [false]);
        assert_eq!(
            case.runtime.status(&object),
            Status {
                phase: Phase::Pending,
                active: false,
                pods_ready: false
            }
        );
    }
}

#[test]
fn no_kind_retries_or_cleans_up_by_itself() {
    for case in cases() {
        let object = case.plainly().workloads.remove(0);
        assert!(
            find(&object, "backoffLimit")
                .iter()
                .all(|limit| **limit == 0),
            "{object}"
        );
        assert!(
            find(&object, "ttlSecondsAfterFinished")
                .iter()
                .all(|seconds| seconds.as_u64() >= Some(600)),
            "{object}"
        );
        assert!(
            find(&object, "cleanPodPolicy")
                .iter()
                .all(|policy| matches!(policy.text(), "None" | "Never")),
            "{object}"
        );
        assert!(find(&object, "podGC").is_empty() && find(&object, "failurePolicy").is_empty());
        assert!(
            object["kind"] == "RayJob" || !object.to_string().contains("OnFailure"),
            "{object}"
        );
    }
}

#[test]
fn a_pool_steers_every_pod_and_a_contradiction_is_an_error() {
    let toleration = Toleration {
        key: "spot".to_owned(),
        operator: "Exists".to_owned(),
        ..Default::default()
    };
    let pool = RunSettings {
        node_selector: [("pool".to_owned(), "a".to_owned())].into(),
        tolerations: vec![toleration.clone(), toleration],
        ..Default::default()
    };
    for mut case in cases() {
        let Rendered {
            workloads,
            pod_sets,
            ..
        } = case.render(Preferences::default(), &pool).unwrap();
        let (selectors, tolerations) = (
            find(&workloads[0], "nodeSelector"),
            find(&workloads[0], "tolerations"),
        );
        assert!(
            selectors.len() >= pod_sets.len()
                && selectors.iter().all(|selector| selector["pool"] == "a"),
            "{}",
            workloads[0]
        );
        assert!(
            tolerations.len() >= pod_sets.len()
                && tolerations
                    .iter()
                    .all(|list| **list == json!([{"key": "spot", "operator": "Exists"}]))
        );
        if case.job["manifest"].is_null() {
            case.job["podTemplate"] = json!({"spec": {"nodeSelector": {"pool": "b"}}});
            assert!(
                case.render(Preferences::default(), &pool).is_err(),
                "{}",
                case.name()
            );
        }
    }
}

#[test]
fn a_clusters_priority_class_applies_unless_the_job_names_one() {
    let preferences = || Preferences {
        priority_classes: [
            ("low".to_owned(), -100),
            ("usual".to_owned(), 0),
            ("high".to_owned(), 100),
        ]
        .into(),
        ..Default::default()
    };
    for mut case in cases()
        .into_iter()
        .filter(|case| case.runtime.kind() != kinds::trainjob::KIND)
    {
        let class = |case: &Case| {
            case.runtime.priority_class(
                &case
                    .render(preferences(), &RunSettings::default())
                    .unwrap()
                    .workloads[0],
            )
        };
        assert_eq!(class(&case).as_deref(), Some("usual"), "{}", case.name());
        if case.job["manifest"].is_null() {
            case.job["podTemplate"] = json!({"spec": {"priorityClassName": "own"}});
            assert_eq!(class(&case).as_deref(), Some("own"), "{}", case.name());
        }
    }
    let class = |patch| {
        kinds::kubeflow::PYTORCH_JOB
            .priority_class(&changed(manifest("PyTorchJob"), json!({"spec": patch})))
    };
    let named = |name| json!({"template": {"spec": {"priorityClassName": name}}});
    let roles =
        json!({"pytorchReplicaSpecs": {"Master": named("first"), "Worker": named("second")}});
    assert_eq!(
        class(json!({"pytorchReplicaSpecs": {"Worker": named("second")}})).as_deref(),
        Some("second")
    );
    assert_eq!(class(roles.clone()).as_deref(), Some("first"));
    assert_eq!(
        class(changed(
            roles,
            json!({"runPolicy": {"schedulingPolicy": {"priorityClass": "policy"}}})
        ))
        .as_deref(),
        Some("policy")
    );
}

#[test]
fn each_selector_is_the_operators_own() {
    let selector = |runtime: &dyn Runtime| runtime.pod_selector("n");
    assert_eq!(
        selector(&kinds::kubeflow::TF_JOB),
        "training.kubeflow.org/job-name=n,training.kubeflow.org/operator-name=tfjob-controller"
    );
    assert_eq!(
        selector(&kinds::kubeflow::MPI_JOB_V2),
        "training.kubeflow.org/job-name=n,training.kubeflow.org/operator-name=mpi-operator"
    );
    for runtime in kinds::ALL {
        assert!(
            selector(*runtime)
                .split(',')
                .all(
                    |term| regatta_model::names::qualified(term.split('=').next().unwrap()).is_ok()
                )
        );
    }
}

#[test]
fn misspelt_fields_and_contradictory_annotations_are_refused_on_create_and_update() {
    let topology = json!({"kueue.x-k8s.io/podset-required-topology": "zone", "kueue.x-k8s.io/podset-preferred-topology": "rack"});
    for case in cases() {
        assert_eq!(faulty_fields(&case.job), [""; 0], "{}", case.name());
        let (patch, field) = match case.job["manifest"].is_null() {
            true => (
                json!({"podTemplate": {"spec": {"nodeSelecter": {}}}}),
                "podTemplate.spec.nodeSelecter",
            ),
            false => (
                json!({"manifest": {"spec": {"suspned": true}}}),
                "manifest.spec.suspned",
            ),
        };
        assert_eq!(
            faulty_fields(&changed(case.job.clone(), patch)),
            [field],
            "{}",
            case.name()
        );

        let (old, annotated) = (
            spec(&case.job),
            changed(case.job.clone(), json!({"annotations": topology})),
        );
        assert_eq!(
            faulty_fields(&annotated),
            ["annotations.kueue.x-k8s.io/podset-preferred-topology"]
        );
        assert!(check_update(&old, &spec(&annotated), true).is_err());
        let classed = spec(&changed(
            case.job,
            json!({"labels": {"kueue.x-k8s.io/priority-class": "high"}}),
        ));
        assert!(
            check_update(&old, &classed, true).is_ok()
                && check_update(&old, &classed, false).is_err()
        );
    }
}

#[test]
fn a_manifest_is_charged_for_what_it_really_requests() {
    let charge = |manifest: Value| {
        planned(&json!({"manifest": manifest}), &Queue::named("q"))
            .unwrap()
            .requests
            .to_string()
    };
    assert_eq!(charge(manifest("RayJob")), "cpu=60m, memory=384Mi");
    assert_eq!(charge(manifest("Workflow")), "cpu=20m, memory=128Mi");
    let spark = (896 << 20) + 3 * ((8_u64 << 30) + (8 << 30) / 10);
    assert_eq!(
        charge(manifest("SparkApplication")),
        format!("cpu=40m, memory={spark}")
    );
    let elastic = changed(
        manifest("PyTorchJob"),
        json!({"spec": {"elasticPolicy": {"maxReplicas": 9}}}),
    );
    assert_eq!(charge(elastic), "cpu=100m, memory=640Mi");
    assert_eq!(
        charge(changed(
            manifest("PyTorchJob"),
            json!({"spec": {"elasticPolicy": {"minReplicas": 9}}})
        )),
        "cpu=100m, memory=640Mi"
    );
    let gpus = json!({"spark.executor.resource.gpu.amount": 2, "spark.executor.resource.gpu.vendor": "nvidia.com"});
    assert!(
        charge(changed(
            manifest("SparkApplication"),
            json!({"spec": {"sparkConf": gpus}})
        ))
        .contains("gpu=6")
    );

    let container = |name, resources| json!({"name": name, "image": "x", "resources": resources});
    let sidecar = changed(
        container("side", json!({"requests": {"cpu": "1"}})),
        json!({"restartPolicy": "Always"}),
    );
    let inits = json!([
        sidecar,
        container("init", json!({"requests": {"cpu": "8"}}))
    ]);
    let pod = json!({"initContainers": inits, "containers": [container("a", json!({"limits": {"cpu": 2, "nvidia.com/gpu": 1}}))]});
    assert_eq!(
        charge(json!({"apiVersion": "v1", "kind": "Pod", "spec": pod})),
        "cpu=9, gpu=1, memory=1Gi"
    );
}

#[test]
fn a_pod_is_charged_the_greater_of_its_start_and_its_steady_state_plus_overhead() {
    let container = |name, list: &str, amounts| json!({"name": name, "image": "x", "resources": {list: amounts}});
    let sidecar = changed(
        container("side", "requests", json!({"cpu": 1, "memory": "1Gi"})),
        json!({"restartPolicy": "Always"}),
    );
    let pod = json!({
        "initContainers": [container("a", "requests", json!({"cpu": 4, "memory": "1Gi"})), sidecar, container("b", "requests", json!({"cpu": "3500m", "memory": "2Gi"}))],
        "containers": [container("c", "requests", json!({"cpu": 2, "memory": "4Gi"})), container("d", "limits", json!({"cpu": 1, "memory": "1Gi", "nvidia.com/gpu": 1}))],
        "overhead": {"cpu": "250m", "memory": "128Mi"},
    });
    let three = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": {"parallelism": 3, "template": {"spec": pod}}});
    let plan = planned(&json!({"manifest": three}), &Queue::named("q")).unwrap();
    assert_eq!(
        plan.demand.pod_sets[0].requests.to_string(),
        "cpu=4750m, gpu=1, memory=6272Mi"
    );
    assert_eq!(
        plan.requests.to_string(),
        "cpu=14250m, gpu=3, memory=18816Mi"
    );
}

#[test]
fn a_manifests_overrides_are_listed_and_its_own_names_follow_it() {
    let mut given = manifest("JobSet");
    let pod = given.make("/spec/replicatedJobs/0/template/spec/template/spec");
    pod["containers"][0]["command"] =
        json!(["run", "--at=sample-workers-0-0.sample:80", "sample-data"]);
    pod["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "settings"}}, {"configMapRef": {"name": "in-cluster"}}]);
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"A": 1}});
    let Rendered {
        workloads,
        companions,
        warnings,
        ..
    } = rendered(&json!({"manifest": given, "configMaps": [config_map]}));

    assert_eq!(
        *find(&workloads[0], "command")[0],
        json!([
            "run",
            "--at=regatta-j1-1-workers-0-0.regatta-j1-1:80",
            "sample-data"
        ])
    );
    assert_eq!(
        find(&workloads[0], "configMapRef"),
        [
            &json!({"name": companions[0]["metadata"]["name"]}),
            &json!({"name": "in-cluster"})
        ]
    );
    assert_eq!(
        (&companions[0]["data"], &find(&workloads[0], "env")[0][0]),
        (&json!({"A": "1"}), &json!({"name": "FLAG", "value": "no"}))
    );
    for field in [
        "metadata.name",
        "spec.failurePolicy",
        "restartPolicy",
        "`settings`",
        "Host names",
    ] {
        assert!(
            warnings.iter().any(|warning| warning.contains(field)),
            "{field}: {warnings:?}"
        );
    }
}

fn pointers(value: &Value, here: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => items
            .iter()
            .enumerate()
            .for_each(|(index, item)| pointers(item, format!("{here}/{index}"), all)),
        Value::Object(fields) => fields
            .iter()
            .for_each(|(key, field)| pointers(field, format!("{here}/{key}"), all)),
        _ => {}
    }
    all.push(here);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, ..regatta_model::seeded() })]

    #[test]
    fn a_damaged_manifest_is_refused_or_charged(
        manifest in prop::sample::select(manifests()),
        place in any::<prop::sample::Index>(),
        junk in prop::sample::select(vec![json!(null), json!(-3), json!(0), json!(4_000_000_000_u64), json!(""), json!([]), json!([[1]]), json!({}), json!(true)]),
    ) {
        let (mut manifest, mut all) = (manifest, Vec::new());
        pointers(&manifest, String::new(), &mut all);
        *manifest.make(place.get::<String>(&all)) = junk;
        if let Ok(plan) = planned(&json!({"manifest": manifest}), &Queue::named("q")) {
            prop_assert!(plan.requests.get("cpu") > Some(Default::default()) && plan.requests.get("memory") > Some(Default::default()));
        }
    }
}
