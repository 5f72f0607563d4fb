//! What PaddleFlow's jobs become, seen through a dry run of the job that was stored.

use serde_json::{Value, json};

use super::jobs::assert_readable;
use super::{Client, single};
use crate::support::server::Server;
use crate::support::{column, items, text, with};

/// A server with the file system `data`, and a client that is logged in as root.
struct Fixture {
    server: Server,
    client: Client,
}

async fn set_up() -> Fixture {
    let server = Server::idle().await;
    server
        .patch(
            "/queues/default",
            json!({
                "namespace": "ns",
                "podPolicy": {"serviceAccounts": ["spark"], "hostPaths": ["/para"]},
            }),
        )
        .await
        .expect(200);
    let client = Client::root(&server).await;
    client
        .post("/fs", json!({"name": "data", "url": "local://data"}))
        .await;
    Fixture { server, client }
}

/// Submits a job, and gives the first Kubernetes object that it would become.
async fn object(fixture: &Fixture, kind: &str, request: Value) -> Value {
    objects(fixture, kind, request).await[0].take()
}

async fn objects(fixture: &Fixture, kind: &str, request: Value) -> Value {
    let Fixture { server, client } = fixture;
    let id = client.post(&format!("/job/{kind}"), request).await["id"].take();
    assert_readable(&client.get(&format!("/job/{}", text(&id))).await);
    let mut spec = server.job(text(&id)).await["spec"].take();
    if spec["framework"].is_string() {
        spec["operator"] = "always".into();
    }
    server.post("/jobs?dryRun=true", spec).await.expect(200)["objects"].take()
}

fn variable<'a>(container: &'a Value, name: &str) -> &'a Value {
    items(&container["env"])
        .iter()
        .find(|variable| variable["name"] == name)
        .map_or(&Value::Null, |variable| &variable["value"])
}

fn member(role: &str, replicas: u32, fields: Value) -> Value {
    with(
        json!({
            "role": role,
            "replicas": replicas,
            "image": "theirs",
            "command": format!("run {role}"),
        }),
        fields,
    )
}

#[tokio::test]
async fn mounts_limits_and_variables_follow_paddleflows_conventions() {
    let fixture = set_up().await;
    let pod = async |command, fields| {
        object(&fixture, "single", single(command, fields)).await["spec"]["template"]["spec"].take()
    };
    let mounts = json!({
        "fs": {"name": "data"},
        "extraFS": [{"name": "data", "mountPath": "/in", "subPath": "a", "readOnly": true}],
    });
    let main = pod("bash -c 'python a.py'", mounts.clone()).await["containers"][0].take();
    let folder = "/home/paddleflow/storage/mnt/fs-root-data";
    assert_eq!(main["workingDir"], json!(folder));
    assert_eq!(*variable(&main, "PF_WORK_DIR"), json!(folder));
    assert_eq!(*variable(&main, "PF_JOB_NAMESPACE"), "ns");
    assert_eq!(main["command"][4], "set +e; python a.py");
    assert_eq!(
        main["resources"]["limits"],
        json!({"cpu": "1", "memory": "1Gi"})
    );
    assert!(
        items(&main["volumeMounts"])
            .iter()
            .any(|mount| mount["mountPath"] == "/in"
                && mount["subPath"] == "a"
                && mount["readOnly"] == true)
    );

    let main = pod(
        "x",
        with(
            mounts,
            json!({"env": {"PF_MOUNT_PATH": "none", "PF_JOB_LIMIT_FLAVOUR": "NONE"}}),
        ),
    )
    .await["containers"][0]
        .take();
    assert_eq!(main["workingDir"], json!(null));
    assert_eq!(main["resources"]["limits"]["cpu"], json!(null));
    let main = pod(
        "",
        json!({"args": ["--n", "$1"], "limitFlavour": {"cpu": "2", "mem": "3Gi"}}),
    )
    .await["containers"][0]
        .take();
    assert_eq!(main["command"], json!(null));
    assert_eq!(main["args"], json!(["--n", "$$1"]));
    assert_eq!(
        main["resources"]["limits"],
        json!({"cpu": "2", "memory": "3Gi"})
    );
    let env = json!({
        "K3S_NODE_NAME": "n1",
        "PF_PADDLE_PARA_JOB": "1",
        "PF_PADDLE_PARA_CONFIG_FILE": "/para/gpu.json",
    });
    let shared = pod("x", json!({"env": env})).await;
    assert_eq!(
        shared["nodeSelector"],
        json!({"kubernetes.io/hostname": "n1"})
    );
    assert_eq!(
        *variable(&shared["containers"][0], "GPU_CONFIG_FILE"),
        "/para/gpu.json"
    );
}

#[tokio::test]
async fn members_become_each_frameworks_roles() {
    let fixture = set_up().await;
    let none = || json!({});
    for (framework, leader, specs, roles) in [
        (
            "paddle",
            "pserver",
            "paddleReplicaSpecs",
            ["Master", "Worker"],
        ),
        (
            "pytorch",
            "master",
            "pytorchReplicaSpecs",
            ["Master", "Worker"],
        ),
        ("tensorflow", "pserver", "tfReplicaSpecs", ["PS", "Worker"]),
        ("mpi", "master", "mpiReplicaSpecs", ["Launcher", "Worker"]),
    ] {
        let made = object(
            &fixture,
            "distributed",
            json!({
                "framework": framework,
                "members": [member(leader, 1, none()), member("worker", 3, none())],
            }),
        )
        .await;
        let [first, second] = roles.map(|role| &made["spec"][specs][role]);
        assert_eq!(first["replicas"], 1, "{framework}");
        assert_eq!(second["replicas"], 3, "{framework}");
        let command = second["template"]["spec"]["containers"][0]["command"]
            .as_array()
            .unwrap();
        assert_eq!(command.last().unwrap(), "set +e; run worker", "{framework}");
    }
    let members = [
        member("master", 1, json!({"args": ["port: 6379"]})),
        member(
            "worker",
            2,
            json!({"env": {"RAY_JOB_WORKER_GROUP_NAME": "small"}}),
        ),
        member("worker", 1, none()),
    ];
    let made = objects(
        &fixture,
        "distributed",
        json!({"framework": "ray", "members": members}),
    )
    .await;
    let ray = &made[0]["spec"];
    assert!(text(&made[1]["data"]["script"]).contains("run master"));
    assert_eq!(
        ray["rayClusterSpec"]["headGroupSpec"]["rayStartParams"],
        json!({"port": "6379"})
    );
    assert_eq!(
        column(&ray["rayClusterSpec"]["workerGroupSpecs"], "/groupName"),
        json!(["small", "worker-2"])
    );
    let env = json!({
        "PF_JOB_SPARK_MAIN_FILE": "local:///a.jar",
        "PF_JOB_SPARK_MAIN_CLASS": "Pi",
        "PF_JOB_SPARK_ARGUMENTS": "1 2",
    });
    let spark = object(
        &fixture,
        "distributed",
        json!({
            "framework": "spark",
            "members": [member("driver", 1, json!({"env": env})), member("executor", 2, none())],
        }),
    )
    .await["spec"]
        .take();
    assert_eq!(spark["mainClass"], "Pi");
    assert_eq!(spark["arguments"], json!(["1 2"]));
    assert_eq!(spark["executor"]["instances"], 2);
}

#[tokio::test]
async fn members_are_laid_over_a_template_and_the_pod_policy_still_holds() {
    let fixture = set_up().await;
    let container = json!({
        "name": "pytorch",
        "image": "old",
        "env": [{"name": "A", "value": "template"}],
        "resources": {"limits": {"cpu": "9"}},
    });
    let pod = json!({"schedulerName": "volcano", "hostname": "kept", "containers": [container]});
    let template =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "x"}, "spec": pod});
    let made = object(
        &fixture,
        "single",
        single(
            "go",
            json!({"extensionTemplate": template, "env": {"A": "request", "B": "b"}}),
        ),
    )
    .await["spec"]["template"]["spec"]
        .take();
    let main = &made["containers"][0];
    assert_eq!(made["hostname"], "kept");
    assert_eq!(made["schedulerName"], json!(null));
    assert_eq!(*variable(main, "A"), "template");
    assert_eq!(*variable(main, "B"), "b");
    assert_eq!(main["resources"]["limits"]["cpu"], "1");
    let privileged = single(
        "go",
        json!({"extensionTemplate": with(template, json!({"spec": {"hostPID": true}}))}),
    );
    assert!(
        fixture
            .client
            .error("POST /job/single", privileged)
            .await
            .contains("podPolicy.hostNamespaces")
    );

    let group = json!({"replicas": 1, "template": {"spec": pod}});
    let template = json!({
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "spec": {"pytorchReplicaSpecs": {"Master": group, "Worker": group}},
    });
    let made = object(
        &fixture,
        "distributed",
        json!({
            "framework": "pytorch",
            "extensionTemplate": template,
            "members": [member("worker", 4, json!({}))],
        }),
    )
    .await;
    let [master, worker] =
        ["Master", "Worker"].map(|role| &made["spec"]["pytorchReplicaSpecs"][role]);
    assert_eq!(worker["replicas"], 4);
    assert_eq!(
        worker["template"]["spec"]["containers"][0]["image"],
        "theirs"
    );
    assert_eq!(master["template"]["spec"]["containers"][0]["image"], "old");

    let steps =
        json!({"entrypoint": "a", "templates": [{"name": "a", "container": {"image": "x"}}]});
    let workflow = json!({
        "extensionTemplate": {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Workflow",
            "spec": steps,
        },
        "framework": "ignored",
    });
    assert_eq!(
        object(&fixture, "workflow", workflow).await["kind"],
        "Workflow"
    );
}
