//! PaddleFlow's API on a real Kubernetes cluster.

use serde_json::json;

use super::{Client, assert_keys};
use crate::support::cluster::Namespace;
use crate::support::{IMAGE, column, items, text};

#[tokio::test]
async fn a_distributed_job_runs_in_its_mount_and_keeps_its_tasks_and_logs() {
    let namespace = Namespace::create().await;
    let folder = tempfile::TempDir::new().unwrap();
    let server = namespace
        .server(json!({"clusterSettings": {"operators": "never"}}))
        .await;
    let client = Client::root(&server).await;
    std::fs::write(folder.path().join("input"), "data").unwrap();
    client
        .post(
            "/fs",
            json!({"name": "work", "url": format!("local:/{}", folder.path().display())}),
        )
        .await;
    let member = |role: &str| {
        json!({
            "role": role,
            "replicas": 1,
            "image": IMAGE,
            "command": "echo $RANK of $WORLD_SIZE $(cat input)",
            "fs": {"name": "work"},
            "flavour": {"cpu": "200m", "mem": "64Mi"},
        })
    };
    client
        .post(
            "/job/distributed",
            json!({
                "id": "d",
                "framework": "pytorch",
                "members": [member("master"), member("worker")],
            }),
        )
        .await;
    let runtime = client.until("d", "succeeded").await["distributedRuntime"].take();
    assert_keys(&runtime, "name namespace id status runtimes[]");
    let mut roles: Vec<_> = items(&runtime["runtimes"])
        .iter()
        .map(|task| (text(&task["role"]), text(&task["nodeName"])))
        .collect();
    roles.sort_unstable();
    assert_eq!(roles, [("master", "localhost"), ("worker", "localhost")]);
    let logs = column(
        &client.get("/log/job?jobID=d").await["taskList"],
        "/logInfo/logContent",
    )
    .to_string();
    assert!(logs.contains(" 0 of 2 data"), "{logs}");
    assert!(logs.contains(" 1 of 2 data"), "{logs}");

    let summary = client
        .get("/cluster/resource?clusterNames=default-cluster")
        .await["default-cluster"]
        .take();
    assert_keys(&summary["summary"]["idle"], "cpu memory");
    assert!(items(&column(&summary["nodeList"], "/nodeName")).contains(&json!("localhost")));
    let by_node = client
        .post(
            "/cluster/resource",
            json!({"pageNo": 0, "pageSize": 0, "labels": "kubernetes.io/hostname=localhost"}),
        )
        .await;
    assert_keys(
        &by_node["default-cluster"]["allocatable"]["localhost"],
        "cpu memory",
    );
    let answer = client.get("/cluster/default-cluster/nodeInfos").await;
    assert_keys(
        &answer["nodeList"][0],
        "nodeName podsCount# used{} capacity{} pods[]",
    );
}
