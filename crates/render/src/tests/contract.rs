//! The cases that every runtime passes, for a manifest and for a job that is given as roles.

use regatta_model::cluster::{ClusterInfo, Preferences};
use regatta_model::job::demand::Toleration;
use regatta_model::names;
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use serde_json::{Value, json};

use super::support::{
    changed, find, invalid_fields, job, manifest_with, manifests, spec, try_render,
};
use crate::kinds::{self, kubeflow};
use crate::{JobStage, Json, Phase, Rendered, Runtime, Status, check_update, handover, metadata};

/// The pod sets that one runtime should make, each written as `role=count`.
struct Expected {
    /// The pod sets of the runtime's sample manifest.
    of_manifest: &'static str,
    /// A framework that the runtime serves.
    framework: &'static str,
    /// The pod sets of a job of that framework with two replicas, or with one for Argo.
    of_roles: &'static str,
}

/// Has a row for each runtime, in the order of [`kinds::ALL`].
const EXPECTED: &[Expected] = &[
    Expected {
        of_manifest: "main=2",
        framework: "standalone",
        of_roles: "main=2",
    },
    Expected {
        of_manifest: "master=1 worker=2",
        framework: "pytorch",
        of_roles: "master=1 worker=1",
    },
    Expected {
        of_manifest: "chief=1 ps=1 worker=2 evaluator=1",
        framework: "tensorflow",
        of_roles: "worker=2",
    },
    Expected {
        of_manifest: "worker=2",
        framework: "paddle",
        of_roles: "worker=2",
    },
    Expected {
        of_manifest: "master=1 worker=2",
        framework: "xgboost",
        of_roles: "master=1 worker=1",
    },
    Expected {
        of_manifest: "worker=2",
        framework: "jax",
        of_roles: "worker=2",
    },
    Expected {
        of_manifest: "launcher=1 worker=2",
        framework: "mpi",
        of_roles: "launcher=1 worker=2",
    },
    Expected {
        of_manifest: "launcher=1 worker=2",
        framework: "mpi",
        of_roles: "launcher=1 worker=2",
    },
    Expected {
        of_manifest: "ps=1 worker=2",
        framework: "paddle",
        of_roles: "worker=2",
    },
    Expected {
        of_manifest: "node=2",
        framework: "trainjob",
        of_roles: "node=2",
    },
    Expected {
        of_manifest: "driver=1 workers=4",
        framework: "jobset",
        of_roles: "worker=2",
    },
    Expected {
        of_manifest: "head=1 small=4 submitter=1",
        framework: "ray",
        of_roles: "head=1 worker=1 submitter=1",
    },
    Expected {
        of_manifest: "driver=1 executor=3",
        framework: "spark",
        of_roles: "driver=1 executor=2",
    },
    Expected {
        of_manifest: "step=2",
        framework: "argo",
        of_roles: "step=1",
    },
];

/// One job that should run as one runtime's kind.
struct Case {
    runtime: &'static dyn Runtime,
    job: Value,
    pod_sets: &'static str,
}

/// Makes two cases for each runtime: its sample manifest, and a job that is given as roles.
fn cases() -> Vec<Case> {
    let manifests = manifests();
    assert_eq!(
        manifests.len(),
        kinds::ALL.len(),
        "a new runtime needs a manifest"
    );
    assert_eq!(
        EXPECTED.len(),
        kinds::ALL.len(),
        "a new runtime needs a row"
    );
    let mut cases = Vec::new();
    for (index, &runtime) in kinds::ALL.iter().enumerate() {
        let expected = &EXPECTED[index];
        cases.push(Case {
            runtime,
            job: json!({"manifest": manifests[index]}),
            pod_sets: expected.of_manifest,
        });
        let replicas = if expected.framework == "argo" { 1 } else { 2 };
        cases.push(Case {
            runtime,
            job: job(json!({"framework": expected.framework, "replicas": replicas})),
            pod_sets: expected.of_roles,
        });
    }
    cases
}

impl Case {
    fn name(&self) -> String {
        self.runtime.kind().id()
    }

    fn is_manifest(&self) -> bool {
        !self.job["manifest"].is_null()
    }

    /// Renders the job for a cluster that serves the case's kind.
    fn try_render(
        &self,
        preferences: Preferences,
        run_settings: &RunSettings,
    ) -> Result<Rendered, ValidationErrors> {
        let info = ClusterInfo {
            kinds: vec![self.runtime.kind().id()],
            preferences,
            ..Default::default()
        };
        try_render(&self.job, &info, run_settings)
    }

    fn render(&self) -> Rendered {
        self.try_render(Preferences::default(), &RunSettings::default())
            .unwrap_or_else(|errors| panic!("{}: {errors}", self.name()))
    }
}

#[test]
fn pod_sets_come_in_rank_order_and_all_carry_the_runs_labels() {
    for case in cases() {
        let made = case.render();
        let workload = &made.workloads[0];
        assert_eq!(kinds::of(workload).unwrap().kind(), case.runtime.kind());
        assert_eq!(workload["metadata"]["name"], "regatta-j1-1");
        assert_eq!(workload["metadata"]["namespace"], "ns");

        let pod_sets: Vec<String> = made
            .pod_sets
            .iter()
            .map(|pods| format!("{}={}", pods.set.role, pods.set.count))
            .collect();
        assert_eq!(pod_sets.join(" "), case.pod_sets, "{}", case.name());
        let job_labels = find(&workload["spec"], metadata::JOB_LABEL);
        assert!(job_labels.len() >= pod_sets.len(), "{}", case.name());

        let text = workload.to_string();
        assert!(!text.contains("regattaTemplate"), "{text}");
        assert!(!text.contains("null,"), "{text}");
    }
}

#[test]
fn objects_are_created_held_back_and_can_be_released() {
    for case in cases() {
        let mut object = case.render().workloads.remove(0);
        let Some(release) = handover::release(case.runtime, &RunSettings::default()) else {
            assert_eq!(case.name(), "batch.paddlepaddle.org/v1/PaddleJob");
            continue;
        };
        assert_eq!(find(&object["spec"], "suspend"), [true], "{}", case.name());
        object.merge(&release);
        assert_eq!(find(&object["spec"], "suspend"), [false]);
        let not_started = Status {
            phase: Phase::Pending,
            active: false,
            pods_ready: false,
        };
        assert_eq!(case.runtime.status(&object), not_started);
    }
}

#[test]
fn no_kind_retries_or_cleans_up_by_itself() {
    for case in cases() {
        let object = case.render().workloads.remove(0);
        for limit in find(&object, "backoffLimit") {
            assert_eq!(*limit, 0, "{object}");
        }
        for seconds in find(&object, "ttlSecondsAfterFinished") {
            assert!(seconds.as_u64() >= Some(600), "{object}");
        }
        for policy in find(&object, "cleanPodPolicy") {
            assert!(matches!(policy.text(), "None" | "Never"), "{object}");
        }
        assert!(find(&object, "podGC").is_empty(), "{object}");
        assert!(find(&object, "failurePolicy").is_empty(), "{object}");
        if object["kind"] != "RayJob" {
            assert!(!object.to_string().contains("OnFailure"), "{object}");
        }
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
        let made = case.try_render(Preferences::default(), &pool).unwrap();
        let workload = &made.workloads[0];

        let selectors = find(workload, "nodeSelector");
        assert!(selectors.len() >= made.pod_sets.len(), "{workload}");
        for selector in selectors {
            assert_eq!(selector["pool"], "a", "{workload}");
        }
        let tolerations = find(workload, "tolerations");
        assert!(tolerations.len() >= made.pod_sets.len(), "{workload}");
        for list in tolerations {
            assert_eq!(*list, json!([{"key": "spot", "operator": "Exists"}]));
        }

        if !case.is_manifest() {
            case.job["podTemplate"] = json!({"spec": {"nodeSelector": {"pool": "b"}}});
            let result = case.try_render(Preferences::default(), &pool);
            assert!(result.is_err(), "{}", case.name());
        }
    }
}

/// Returns the class that a case gets in a cluster that maps priorities to three classes.
fn priority_class(case: &Case) -> Option<String> {
    let preferences = Preferences {
        priority_classes: [
            ("low".to_owned(), -100),
            ("usual".to_owned(), 0),
            ("high".to_owned(), 100),
        ]
        .into(),
        ..Default::default()
    };
    let made = case
        .try_render(preferences, &RunSettings::default())
        .unwrap();
    case.runtime.priority_class(&made.workloads[0])
}

#[test]
fn a_clusters_priority_class_applies_unless_the_job_names_one() {
    for mut case in cases() {
        // A TrainJob has no place for a priority class.
        if case.runtime.kind() == kinds::trainjob::KIND {
            continue;
        }
        let name = case.name();
        assert_eq!(priority_class(&case).as_deref(), Some("usual"), "{name}");
        if !case.is_manifest() {
            case.job["podTemplate"] = json!({"spec": {"priorityClassName": "own"}});
            assert_eq!(priority_class(&case).as_deref(), Some("own"), "{name}");
        }
    }
}

#[test]
fn a_kubeflow_job_has_the_priority_class_of_its_policy_or_else_of_its_first_role() {
    let master = json!({"template": {"spec": {"priorityClassName": "first"}}});
    let worker = json!({"template": {"spec": {"priorityClassName": "second"}}});
    let both = json!({"Master": master, "Worker": worker});
    let policy = json!({"schedulingPolicy": {"priorityClass": "policy"}});
    for (patch, expected) in [
        (json!({"pytorchReplicaSpecs": {"Worker": worker}}), "second"),
        (json!({"pytorchReplicaSpecs": both}), "first"),
        (
            json!({"pytorchReplicaSpecs": both, "runPolicy": policy}),
            "policy",
        ),
    ] {
        let object = manifest_with("PyTorchJob", patch);
        let class = kubeflow::PYTORCH_JOB.priority_class(&object);
        assert_eq!(class.as_deref(), Some(expected));
    }
}

#[test]
fn each_selector_is_the_operators_own() {
    assert_eq!(
        kubeflow::TF_JOB.pod_selector("n"),
        "training.kubeflow.org/job-name=n,training.kubeflow.org/operator-name=tfjob-controller"
    );
    assert_eq!(
        kubeflow::MPI_JOB_V2.pod_selector("n"),
        "training.kubeflow.org/job-name=n,training.kubeflow.org/operator-name=mpi-operator"
    );
    for runtime in kinds::ALL {
        for term in runtime.pod_selector("n").split(',') {
            let label = term.split('=').next().unwrap();
            assert!(names::qualified(label).is_ok(), "{term}");
        }
    }
}

#[test]
fn misspelt_fields_are_refused() {
    for case in cases() {
        let name = case.name();
        assert_eq!(invalid_fields(&case.job), Vec::<String>::new(), "{name}");
        if case.is_manifest() {
            let job = changed(case.job, json!({"manifest": {"spec": {"suspned": true}}}));
            assert_eq!(invalid_fields(&job), ["manifest.spec.suspned"], "{name}");
        } else {
            let job = changed(
                case.job,
                json!({"podTemplate": {"spec": {"nodeSelecter": {}}}}),
            );
            assert_eq!(
                invalid_fields(&job),
                ["podTemplate.spec.nodeSelecter"],
                "{name}"
            );
        }
    }
}

#[test]
fn contradictory_topology_annotations_are_refused_on_create_and_update() {
    let annotations = json!({
        "kueue.x-k8s.io/podset-required-topology": "zone",
        "kueue.x-k8s.io/podset-preferred-topology": "rack",
    });
    for case in cases() {
        let old = spec(&case.job);
        let annotated = changed(case.job, json!({"annotations": annotations}));
        assert_eq!(
            invalid_fields(&annotated),
            ["annotations.kueue.x-k8s.io/podset-preferred-topology"]
        );
        assert!(check_update(&old, &spec(&annotated), JobStage::Waiting).is_err());
    }
}

#[test]
fn kueues_priority_class_can_change_only_while_the_job_waits() {
    let labels = json!({"kueue.x-k8s.io/priority-class": "high"});
    for case in cases() {
        let old = spec(&case.job);
        let new = spec(&changed(case.job, json!({"labels": labels})));
        assert!(check_update(&old, &new, JobStage::Waiting).is_ok());
        assert!(check_update(&old, &new, JobStage::PastWaiting).is_err());
    }
}
