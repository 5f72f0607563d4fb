use regatta_model::queue::policy::PodPolicy;
use regatta_model::queue::volume::Volume;

use super::*;

#[test]
fn wrong_roles_counts_and_containers_are_reported_together() {
    let roles = json!({"Master": {"replicas": 2, "template": {"spec": {"containers": [{"name": "main"}]}}}, "Worker": {"replicas": -3}, "Wroker": {"template": {}}});
    let given = changed(
        manifest("PyTorchJob"),
        json!({"spec": {"pytorchReplicaSpecs": roles, "nprocPerNod": "1"}}),
    );
    let fields = faulty_fields(&json!({"manifest": given}));
    let expected = [
        "nprocPerNod",
        "Master.replicas",
        "Master.template.spec.containers[0].image",
        "Master.template.spec.containers[0].name",
        "Worker.replicas",
        "Wroker",
    ];
    assert_eq!(
        Vec::from_iter(fields.iter().map(|field| {
            field
                .trim_start_matches("manifest.spec.")
                .trim_start_matches("pytorchReplicaSpecs.")
        })),
        expected
    );

    for (fields, expected) in [
        (
            json!({"framework": "pytorch", "roles": {"master": {"replicas": 2}, "ps": {}}}),
            &["roles.master.replicas", "roles.ps"][..],
        ),
        (
            json!({"framework": "tensorflow", "roles": {"chief": {}, "master": {}}}),
            &["roles.master"],
        ),
        (
            json!({"framework": "mpi", "roles": {"worker": {}}, "options": {"x": "y"}}),
            &["options.x", "roles.launcher"],
        ),
        (
            json!({"framework": "jax", "processesPerPod": 2, "limits": {"memory": "8Mi"}}),
            &["limits.memory", "processesPerPod"],
        ),
        (
            json!({"framework": "pytorch", "replicas": 2, "elastic": {"minReplicas": 3}}),
            &["elastic.minReplicas"],
        ),
        (
            json!({"framework": "ray", "operator": "never"}),
            &["operator"],
        ),
        (
            json!({"framework": "trainjob", "sidecars": [{"name": "a"}]}),
            &["framework"],
        ),
        (
            json!({"framework": "tensorflow", "roles": {"ps": {}}}),
            &["roles"],
        ),
        (
            json!({"roles": {"main": {"limits": {"gpu": 2}}}}),
            &["roles.main.limits.gpu"],
        ),
        (json!({"framework": "torch"}), &["framework"]),
        (json!({"manifest": manifest("Job")}), &["command", "image"]),
    ] {
        assert_eq!(faulty_fields(&job(fields)), expected);
    }
}

/// Each with the setting of the pod policy that allows it.
fn escapes() -> Vec<(Value, &'static str)> {
    let in_container = |container: Value| json!({"initContainers": [changed(json!({"name": "i", "image": "x"}), container)]});
    let volume = |source: Value| json!({"volumes": [changed(json!({"name": "v"}), source)]});
    let pods = [
        (json!({"hostNetwork": true}), "hostNamespaces"),
        (json!({"hostPID": "yes"}), "hostNamespaces"),
        (json!({"serviceAccountName": "admin"}), "serviceAccounts"),
        (json!({"imagePullSecrets": [{"name": "s"}]}), "secrets"),
        (json!({"nodeName": "gpu-1"}), "unchecked"),
        (
            json!({"priorityClassName": "system-node-critical"}),
            "unchecked",
        ),
        (
            volume(json!({"hostPath": {"path": "/data/x"}})),
            "hostPaths",
        ),
        (volume(json!({"secret": {"secretName": "s"}})), "secrets"),
        (
            volume(json!({"projected": {"sources": [{"secret": {"name": "s"}}]}})),
            "secrets",
        ),
        (
            volume(json!({"nfs": {"server": "a", "path": "/"}})),
            "unchecked",
        ),
        (
            in_container(json!({"securityContext": {"privileged": true}})),
            "privileged",
        ),
        (
            in_container(json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}})),
            "privileged",
        ),
        (
            in_container(json!({"ports": [{"containerPort": 1, "hostPort": 80}]})),
            "hostNamespaces",
        ),
        (
            in_container(json!({"envFrom": [{"secretRef": {"name": "s"}}]})),
            "secrets",
        ),
        (
            in_container(
                json!({"env": [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]}),
            ),
            "secrets",
        ),
    ];
    let of = |kind: &str, spec: Value| json!({"manifest": changed(manifest(kind), json!({"spec": spec}))});
    let step = |fields: Value| {
        of(
            "Workflow",
            json!({"entrypoint": "a", "templates": [changed(json!({"name": "a"}), fields)]}),
        )
    };
    let mut all = vec![
        (
            of(
                "SparkApplication",
                json!({"driver": {"serviceAccount": "admin"}}),
            ),
            "serviceAccounts",
        ),
        (
            of(
                "SparkApplication",
                json!({"executor": {"envSecretKeyRefs": {"A": {"name": "s", "key": "k"}}}}),
            ),
            "secrets",
        ),
        (
            of("SparkApplication", json!({"imagePullSecrets": ["s"]})),
            "secrets",
        ),
        (
            of(
                "SparkApplication",
                json!({"sparkConf": {"spark.kubernetes.driver.volumes.hostPath.v.options.path": "/"}}),
            ),
            "unchecked",
        ),
        (
            job(
                json!({"framework": "spark", "options": {"spark.kubernetes.driver.secrets.s": "/s"}}),
            ),
            "unchecked",
        ),
        (
            job(json!({"framework": "argo", "options": {"serviceAccount": "admin"}})),
            "serviceAccounts",
        ),
        (
            of(
                "RayJob",
                json!({"rayClusterSpec": {"enableInTreeAutoscaling": true}}),
            ),
            "unchecked",
        ),
        (
            of(
                "TrainJob",
                json!({"runtimeRef": {"kind": "TrainingRuntime"}}),
            ),
            "unchecked",
        ),
        (
            of(
                "TrainJob",
                json!({"initializer": {"model": {"secretRef": {"name": "s"}}}}),
            ),
            "secrets",
        ),
        (
            of("Workflow", json!({"podSpecPatch": "{\"hostPID\": true}"})),
            "unchecked",
        ),
        (
            step(json!({"resource": {"action": "create", "manifest": "x"}})),
            "unchecked",
        ),
        (
            step(
                json!({"steps": [[{"name": "s", "inline": {"container": {"image": "x", "securityContext": {"Privileged": true}}}}]]}),
            ),
            "privileged",
        ),
        (
            step(
                json!({"inputs": {"artifacts": [{"name": "a", "s3": {"accessKeySecret": {"name": "s"}}}]}}),
            ),
            "secrets",
        ),
    ];
    for (pod, setting) in pods {
        all.push((job(json!({"podTemplate": {"spec": pod}})), setting));
        all.push((
            job(json!({"framework": "jax", "roles": {"worker": {"podTemplate": {"spec": pod}}}})),
            setting,
        ));
        all.push((
            of(
                "TFJob",
                json!({"tfReplicaSpecs": {"Evaluator": {"template": {"spec": pod}}}}),
            ),
            setting,
        ));
        all.push((
            of(
                "SparkApplication",
                json!({"executor": {"template": {"spec": pod}}}),
            ),
            setting,
        ));
    }
    all
}

fn lenient() -> Value {
    json!({"secrets": ["*"], "serviceAccounts": ["admin"], "hostPaths": ["/data"], "hostNamespaces": true, "privileged": true, "unchecked": true})
}

fn queue(policy: Value) -> Queue {
    Queue {
        pod_policy: serde_json::from_value::<PodPolicy>(policy).unwrap(),
        ..Queue::named("q")
    }
}

#[test]
fn each_way_out_of_a_pod_needs_its_own_permission_however_it_arrives() {
    for (job, setting) in escapes() {
        let refusal = planned(&job, &queue(changed(lenient(), json!({setting: null}))))
            .err()
            .map(|faults| faults.to_string());
        assert!(
            refusal
                .as_ref()
                .is_some_and(|text| text.contains(&format!("podPolicy.{setting}"))),
            "{job}: {refusal:?}"
        );
        assert_eq!(
            planned(&job, &queue(json!({setting: lenient()[setting]}))).err(),
            None,
            "{job}"
        );
    }
}

#[test]
fn no_policy_opens_what_belongs_to_regatta_or_another_run() {
    let registered: Volume =
        serde_json::from_value(json!({"name": "data", "claim": "shared", "readOnly": true}))
            .unwrap();
    for source in [
        json!({"secret": {"secretName": "regatta-jabc-1-secrets"}}),
        json!({"secret": {"secretName": "{{workflow.parameters.name}}"}}),
        json!({"configMap": {"name": "regatta-jabc-1-files"}}),
        json!({"hostPath": {"path": "/data/../etc"}}),
        json!({"hostPath": {"path": "/database"}}),
        json!({"persistentVolumeClaim": {"claimName": "shared"}}),
        json!({"name": "regatta-volume-0", "emptyDir": {}}),
    ] {
        let job = job(
            json!({"podTemplate": {"spec": {"volumes": [changed(json!({"name": "v"}), source)]}}}),
        );
        assert!(
            plan(
                &spec(&job),
                &queue(lenient()),
                &RunSettings::default(),
                std::slice::from_ref(&registered)
            )
            .is_err(),
            "{job}"
        );
    }
    let labelled =
        job(json!({"podTemplate": {"metadata": {"labels": {"regatta.dev/job-id": "other"}}}}));
    assert_eq!(
        faulty_fields(&labelled),
        ["podTemplate.metadata.labels.regatta.dev/job-id"]
    );
}
