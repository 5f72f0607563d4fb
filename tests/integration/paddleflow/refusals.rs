//! The errors of PaddleFlow's API, and the rights that its routes need.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Client, error_of, single};
use crate::support::server::Server;
use crate::support::{assert_holds, with};

#[tokio::test]
async fn every_refusal_has_the_three_keys_and_names_its_cause_and_nothing_is_stored() {
    let server = Server::idle().await;
    let root = Client::root(&server).await;
    root.post("/cluster", json!({"clusterName": "west"})).await;
    let distributed =
        |framework: &str, members: Value| json!({"framework": framework, "members": members});
    let member =
        |role: &str, fields| with(json!({"role": role, "replicas": 1, "image": "x"}), fields);
    let queue = |fields| {
        with(
            json!({
                "name": "q",
                "namespace": "n",
                "clusterName": "west",
                "maxResources": {"cpu": "1"},
            }),
            fields,
        )
    };
    let changes = server.read("/audit").await;
    for (call, body, expected) in [
        (
            "POST /job/single",
            single("x", json!({"env": {"A": 1}})),
            "400 MalformedJSON: env must be a map of strings",
        ),
        (
            "POST /job/single",
            single("x", json!({"flavour": {"cpu": 1}})),
            "400 MalformedJSON: flavour.cpu must be a string",
        ),
        (
            "POST /job/single",
            single("a\0", json!({})),
            "400 MalformedJSON",
        ),
        ("POST /job/single", json!([]), "400 MalformedJSON"),
        (
            "POST /job/single",
            single("x", json!({"image": ""})),
            "400 JobCreateFailed: image",
        ),
        (
            "POST /job/single",
            single("x", json!({"id": "Not_a_label"})),
            "400 JobCreateFailed: id",
        ),
        (
            "POST /job/single",
            single("x", json!({"flavour": {"name": "huge"}})),
            "no flavour `huge`",
        ),
        (
            "POST /job/single",
            single("x", json!({"flavour": {"cpu": "1", "mem": "6GiB"}})),
            "flavour.memory",
        ),
        (
            "POST /job/single",
            single("x", json!({"fs": {"name": "nope"}})),
            "no file system `nope`",
        ),
        (
            "POST /job/single",
            single("x", json!({"schedulingPolicy": {"queue": "nope"}})),
            "400 JobCreateFailed: There is no queue",
        ),
        (
            "POST /job/single",
            single("x", json!({"schedulingPolicy": {"priority": "URGENT"}})),
            "`URGENT` is not a priority",
        ),
        (
            "POST /job/single",
            single("x", json!({"extensionTemplate": {"kind": "Deployment"}})),
            "must be a Pod",
        ),
        (
            "POST /job/single",
            single(
                "x",
                json!({"extensionTemplate": {"kind": "Pod", "spec": 1}}),
            ),
            "no containers",
        ),
        (
            "POST /job/distributed",
            distributed("mxnet", json!([])),
            "does not run the framework `mxnet`",
        ),
        (
            "POST /job/distributed",
            distributed("mpi", json!([member("driver", json!({}))])),
            "members[0].role is `driver`",
        ),
        (
            "POST /job/distributed",
            distributed("mpi", json!([member("worker", json!({}))])),
            "launcher: is required",
        ),
        (
            "POST /job/distributed",
            distributed("paddle", json!([member("worker", json!({"replicas": 0}))])),
            "members[0].replicas",
        ),
        (
            "POST /job/distributed",
            distributed("paddle", json!([])),
            "needs `members`",
        ),
        ("POST /job/workflow", json!({}), "needs an Argo Workflow"),
        ("POST /job", json!({}), "405 MethodNotAllowed"),
        ("GET /job/", Value::Null, "404 PathNotFound"),
        ("GET /nothing", Value::Null, "404 PathNotFound"),
        ("GET /job/%00", Value::Null, "400 InvalidHTTPRequest"),
        ("GET /job?maxKeys=1001", Value::Null, "400 InvalidURI"),
        ("GET /job?timestamp=-1", Value::Null, "400 InvalidURI"),
        (
            "GET /job?startTime=yesterday",
            Value::Null,
            "400 InvalidURI",
        ),
        ("GET /job?marker=garbage", Value::Null, "400 InvalidMarker"),
        ("GET /job?queue=nope", Value::Null, "400 QueueNameNotFound"),
        ("GET /wsjob", Value::Null, "400 InvalidHTTPRequest"),
        (
            "GET /log/job?name=coredns&namespace=kube-system&type=deploy",
            Value::Null,
            "404 JobNotFound",
        ),
        (
            "POST /queue",
            queue(json!({"name": "Q"})),
            "400 InvalidNamePattern",
        ),
        (
            "POST /queue",
            queue(json!({"name": "default-queue"})),
            "403 QueueNameDuplicated",
        ),
        (
            "POST /queue",
            queue(json!({"clusterName": "nope"})),
            "400 ClusterNotFound",
        ),
        (
            "POST /queue",
            queue(json!({"minResources": {"cpu": "2"}})),
            "400 InvalidComputeResource",
        ),
        (
            "POST /queue",
            queue(json!({"quotaType": "other"})),
            "400 QueueQuotaTypeIsNotSupported",
        ),
        (
            "POST /flavour",
            json!({"name": "f", "cpu": "1"}),
            "400 FlavourInvalidField",
        ),
        (
            "POST /cluster",
            json!({"clusterName": "east", "credential": "%"}),
            "400 InvalidClusterCredential",
        ),
        (
            "POST /user",
            json!({"username": "alice", "password": "abc123"}),
            "400 UserPasswordWeak",
        ),
        (
            "POST /grant",
            json!({"userName": "root", "resourceType": "queue", "resourceID": "default-queue"}),
            "400 GrantRootActionNotSupport",
        ),
        (
            "POST /fs",
            json!({"name": "f", "url": "s3://bucket"}),
            "cannot mount storage of type `s3`",
        ),
        (
            "POST /cluster/west/k8s/object",
            json!({}),
            "403 ActionNotAllowed",
        ),
        ("POST /pipeline", json!({}), "no pipelines"),
        ("GET /log/run/run-1", Value::Null, "no pipelines"),
        ("DELETE /fsCache/a", Value::Null, "FUSE"),
        (
            "POST /login",
            json!({"username": "root", "password": "wrong"}),
            "400 AuthFailed",
        ),
    ] {
        assert_holds(&root.error(call, body).await, expected);
    }
    assert_holds(
        &error_of(
            root.request(Method::POST, "/job/single", &Value::Null)
                .body("{"),
        )
        .await,
        "400 MalformedJSON",
    );
    assert_eq!(server.read("/audit").await, changes);
}

#[tokio::test]
async fn every_route_needs_a_token_and_set_up_needs_an_administrator() {
    let server = Server::local().await;
    let user = Client::root(&server)
        .await
        .user("alice", &["default-queue"])
        .await;
    let open = [
        "GET /version",
        "GET /job",
        "GET /wsjob",
        "GET /queue",
        "GET /flavour",
        "GET /fs",
        "GET /grant",
        "POST /job/single",
        "GET /job/login",
    ];
    let guarded = [
        "POST /queue",
        "PUT /queue/default-queue",
        "DELETE /queue/default-queue",
        "POST /flavour",
        "PUT /flavour/flavour1",
        "DELETE /flavour/flavour1",
        "GET /cluster",
        "POST /cluster",
        "GET /cluster/default-cluster",
        "PUT /cluster/default-cluster",
        "DELETE /cluster/default-cluster",
        "GET /cluster/resource",
        "POST /cluster/resource",
        "GET /cluster/default-cluster/nodeInfos",
        "GET /user",
        "POST /user",
        "PUT /user/root",
        "DELETE /user/alice",
        "POST /grant",
        "DELETE /grant",
        "POST /fs",
        "DELETE /fs/data",
    ];
    let body = json!({
        "name": "x",
        "username": "alice",
        "password": "secret123",
        "cpu": "1",
        "mem": "1Gi",
        "url": "local://data",
    });
    for call in open.iter().chain(&guarded) {
        for (token, code) in [
            ("", "400 AuthWithoutToken"),
            ("made-up", "400 AuthInvalidToken"),
        ] {
            assert_holds(
                &Client::new(&server.url, token)
                    .error(call, body.clone())
                    .await,
                code,
            );
        }
    }
    for call in guarded {
        assert!(
            user.error(call, body.clone()).await.starts_with("403"),
            "{call}"
        );
    }
    let error = user.error("GET /job?userName=root", Value::Null).await;
    assert_holds(&error, "400 AuthIllegalUser");
}
