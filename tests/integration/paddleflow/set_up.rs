//! Queues, flavours, users, grants, file systems and clusters in PaddleFlow's API.

use base64::prelude::*;
use serde_json::{Value, json};

use super::{Client, assert_keys, single};
use crate::support::server::Server;
use crate::support::{assert_holds, column, text};

#[tokio::test]
async fn an_elastic_queue_is_sure_of_its_minimum_and_borrows_up_to_its_maximum() {
    let server = Server::local().await;
    let client = Client::root(&server).await;
    let most = json!({"cpu": "8", "mem": "16Gi"});
    let queue = json!({
        "name": "q",
        "namespace": "default",
        "clusterName": null,
        "maxResources": most,
        "minResources": {"cpu": "2", "mem": "1Gi"},
        "schedulingPolicy": ["a", "b"],
        "location": {"k": "v"},
    });
    assert_eq!(client.post("/queue", queue).await, json!({"name": "q"}));
    let native = server.read("/queues/q").await;
    assert_eq!(native["quota"]["cpu"], "2");
    assert_eq!(native["borrowingLimit"]["cpu"], "6");
    let sized = |flavour| {
        single(
            "exec sleep 600",
            json!({"id": "j", "schedulingPolicy": {"queue": "q"}, "flavour": flavour}),
        )
    };
    let error = client
        .error("POST /job/single", sized(json!({"name": "flavour2"})))
        .await;
    assert_holds(&error, "needs 1 gpu");
    let xpu = json!({"cpu": "1", "mem": "1Gi", "scalarResources": {"baidu.com/xpu": "1"}});
    assert_holds(
        &client.error("POST /job/single", sized(xpu)).await,
        "needs baidu.com/xpu",
    );
    client
        .post("/job/single", sized(json!({"cpu": "7", "mem": "2Gi"})))
        .await;
    client.until("j", "running").await;

    let shown = client.get("/queue/q").await;
    assert_keys(
        &shown,
        "id name status namespace clusterName quotaType maxResources{} minResources{} createTime \
         updateTime location{}",
    );
    assert_eq!(shown["usedResources"]["mem"], "2Gi");
    assert_eq!(shown["idleResources"]["memory"], "14Gi");
    assert_eq!(shown["idleResources"]["cpu"], "1");
    let change = json!({
        "clusterId": "",
        "maxResources": {"cpu": "", "mem": "", "scalarResources": {"nvidia.com/gpu": "2"}},
        "schedulingPolicy": ["a-"],
        "location": {"k": ""},
    });
    let updated = client.put("/queue/q", change).await;
    assert_eq!(
        updated["maxResources"],
        json!({
            "cpu": "8",
            "mem": "16Gi",
            "memory": "16Gi",
            "scalarResources": {"nvidia.com/gpu": "2"},
        })
    );
    assert_eq!(updated["minResources"]["cpu"], "2");
    assert_eq!(updated["schedulingPolicy"], json!(["b"]));
    assert_eq!(updated["location"], json!({}));
    let answer = client.get("/queue?maxKeys=100").await;
    assert_eq!(
        column(&answer["queueList"], "/name"),
        json!(["default-queue", "q"])
    );
    assert_holds(
        &client.error("DELETE /queue/q", Value::Null).await,
        "400 QueueIsInUse",
    );
}

#[tokio::test]
async fn a_maximum_for_cpu_alone_leaves_the_rest_of_a_queue_without_quota_unlimited() {
    let server = Server::idle().await;
    let client = Client::root(&server).await;
    client
        .put(
            "/queue/default-queue",
            json!({"maxResources": {"cpu": "4", "mem": ""}}),
        )
        .await;
    assert_eq!(
        server.read("/queues/default").await["quota"],
        json!({"cpu": "4"})
    );
    client.post("/job/single", single("true", json!({}))).await;
    assert_eq!(server.read("/queues/default/status").await["waiting"], 1);
}

#[tokio::test]
async fn flavours_users_grants_and_file_systems_have_what_the_clients_read() {
    let server = Server::idle().await;
    let client = Client::root(&server).await;
    let answer = client.get("/version").await;
    assert_keys(
        &answer,
        "gitVersion gitCommit gitBranch buildDate goVersion compiler platform",
    );
    client
        .post(
            "/flavour",
            json!({
                "name": "big",
                "cpu": "8",
                "mem": "32Gi",
                "scalarResources": {"nvidia.com/gpu": "2"},
            }),
        )
        .await;
    let updated = client
        .put("/flavour/big", json!({"cpu": "", "mem": "64Gi"}))
        .await;
    assert_keys(
        &updated,
        "id name cpu mem scalarResources{} createTime updateTime",
    );
    let answer = server.read("/flavours/big").await;
    assert_eq!(
        answer["resources"],
        json!({"cpu": "8", "memory": "64Gi", "gpu": "2"})
    );
    assert_eq!(
        client.put("/flavour/flavour1", json!({"cpu": "2"})).await["cpu"],
        "2"
    );
    let first = client.get("/flavour?maxKeys=3").await;
    let rest = client
        .get(&format!("/flavour?marker={}", text(&first["nextMarker"])))
        .await;
    assert_eq!(
        [first, rest].map(|page| column(&page["flavourList"], "/name")),
        [json!(["flavour2", "flavour3", "big"]), json!(["flavour1"])]
    );
    client.delete("/flavour/big").await;
    assert_eq!(
        client.get("/flavour?name=big").await["flavourList"],
        json!([])
    );

    let alice = client.user("alice", &["default-queue"]).await;
    let answer = client.get("/user?maxKeys=100").await;
    assert_eq!(
        answer["userList"],
        json!([client.get("/user?user=alice").await])
    );
    let answer = client.get("/grant?username=alice").await;
    assert_keys(
        &answer["grantList"][0],
        "grantID userName resourceType resourceID createTime updateTime",
    );
    assert_eq!(
        alice
            .put("/user/alice", json!({"password": "another123"}))
            .await,
        Value::Null
    );
    let alice = Client::log_in(&server.url, "alice", "another123").await;
    server
        .database
        .execute("UPDATE tokens SET created_at = now() - interval '6 minutes'")
        .await;
    let error = alice
        .error("PUT /user/alice", json!({"password": "stolen123"}))
        .await;
    assert_holds(&error, "Log in again");
    client
        .delete("/grant?username=alice&resourceType=queue&resourceID=default-queue")
        .await;
    assert_eq!(alice.get("/queue").await["queueList"], json!([]));
    client.delete("/user/alice").await;

    for (name, url, shown) in [
        ("a", "local://data/a", ["local", "", "/data/a"]),
        ("b", "nfs://server/b", ["nfs", "server", "/b"]),
        ("c", "mock://c", ["mock", "", ""]),
    ] {
        client
            .post(
                "/fs",
                json!({"name": name, "url": url, "properties": {"pvc": "claim"}}),
            )
            .await;
        let fs = client.get(&format!("/fs/{name}")).await;
        assert_keys(&fs, "name username properties{}");
        assert_eq!(
            json!([fs["type"], fs["serverAddress"], fs["subPath"]]),
            json!(shown)
        );
    }
    client.delete("/fs/b").await;
    assert_eq!(
        column(&client.get("/fs").await["fsList"], "/name"),
        json!(["a", "c"])
    );
}

#[tokio::test]
async fn a_cluster_never_shows_its_credential_and_takes_its_queues_with_it() {
    let server = Server::idle().await;
    let client = Client::root(&server).await;
    let kubeconfig = json!({
        "clusters": [{"name": "c", "cluster": {"server": server.url}}],
        "contexts": [{"name": "x", "context": {"cluster": "c"}}],
    });
    let fields = json!({
        "clusterName": "west",
        "endpoint": "there",
        "clusterType": "Kubernetes",
        "version": "1.34",
        "namespaceList": ["a"],
        "credential": BASE64_STANDARD.encode(kubeconfig.to_string()),
    });
    assert_keys(&client.post("/cluster", fields).await, "id");
    let queue = |namespace| {
        json!({
            "name": "q",
            "namespace": namespace,
            "clusterName": "west",
            "quotaType": "volcanoCapabilityQuota",
            "maxResources": {"cpu": "0", "mem": "0"},
        })
    };
    assert_holds(
        &client.error("POST /queue", queue("b")).await,
        "400 NamespaceNotFound",
    );
    client.post("/queue", queue("a")).await;
    assert_eq!(server.read("/queues/q").await["quota"], json!({}));
    client
        .put(
            "/cluster/west",
            json!({"status": "offline", "description": "far"}),
        )
        .await;
    let shown = client.get("/cluster/west").await;
    assert_keys(
        &shown,
        "id clusterName description source clusterType version createTime updateTime setting \
         namespaceList[]",
    );
    assert_eq!(shown["credential"], "");
    assert_eq!(shown["endpoint"], "there");
    assert_eq!(server.read("/clusters/west").await["cordoned"], true);
    let answer = client
        .get("/cluster?clusterNames=west,east&clusterStatus=offline")
        .await;
    assert_eq!(answer["clusterList"], json!([shown]));

    client
        .post(
            "/job/single",
            single(
                "true",
                json!({"id": "j", "schedulingPolicy": {"queue": "q"}}),
            ),
        )
        .await;
    assert_holds(
        &client.error("DELETE /cluster/west", Value::Null).await,
        "400 QueueIsInUse",
    );
    client.put("/job/j?action=stop", Value::Null).await;
    client.delete("/cluster/west").await;
    server.get("/queues/q").await.expect(404);
}
