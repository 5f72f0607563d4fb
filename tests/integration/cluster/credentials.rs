//! The executor's credentials and rights, and what happens when they fall short.

use http::Method;
use kube::config::Kubeconfig;
use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::proxy::Fault;
use crate::support::server::Server;
use crate::support::{assert_holds, job, setting, text, with};

#[tokio::test]
async fn a_credential_that_runs_out_is_fetched_again_and_costs_no_job() {
    let namespace = Namespace::create().await;
    let server = Server::with(
        json!({"cluster": {"backend": "none"}, "kubeconfigs": {"execCommands": ["cat"]}}),
    )
    .await;
    namespace.admit("ServiceAccount", "default").await;
    let file = server.home().join("credential");
    // The token holds for as long as the Secret exists, and states no end.
    let issue = async || {
        let secret = namespace
            .call(
                Method::POST,
                "secrets",
                json!({"metadata": {"generateName": "bond-"}}),
            )
            .await;
        let bond =
            json!({"apiVersion": "v1", "kind": "Secret", "name": secret["metadata"]["name"]});
        let token = namespace
            .call(
                Method::POST,
                "serviceaccounts/default/token",
                json!({"spec": {"boundObjectRef": bond}}),
            )
            .await;
        let credential = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "kind": "ExecCredential",
            "status": {"token": token["status"]["token"]},
        });
        std::fs::write(&file, credential.to_string()).unwrap();
        secret
    };
    let bond = issue().await;
    let mut kubeconfig: Value = json!(Kubeconfig::read_from(setting(namespace.cluster)).unwrap());
    kubeconfig["users"][0]["user"] = json!({
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "cat", "args": [file]},
    });
    server
        .post(
            "/clusters",
            json!({
                "name": "west",
                "namespace": namespace.name,
                "kubeconfig": kubeconfig.to_string(),
            }),
        )
        .await
        .expect(201);
    let small = json!({"resources": {"cpu": "10m", "memory": "64Mi"}});
    let id = server
        .submit(with(job("exec sleep 600"), small.clone()))
        .await;
    server.reaches(&id, "running").await;

    namespace.delete("secrets", &bond).await;
    assert_holds(
        text(&server.cluster_until("west", "/healthy", false).await["trouble"]),
        "401",
    );
    let stale = server.job(&id).await;
    assert!(
        stale["state"] == "running" && stale["staleSince"].is_string(),
        "{stale}"
    );
    issue().await;
    server.run(with(job("true"), small)).await;
    assert_eq!(server.runs(&id, "/state").await, json!(["active"]));
    assert_eq!(server.job(&id).await["staleSince"], Value::Null);
}

#[tokio::test]
async fn objects_are_created_as_the_owner_only_where_the_cluster_asks_for_it() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"clusterSettings": {"podIssues": {"startGrace": "2s"}}}))
        .await;
    namespace.admit("Group", "vision").await;
    let bot = server.user("bot", &[("submit", "default")]).await;
    bot.run(job("true")).await;

    server
        .patch("/clusters/default", json!({"impersonate": true}))
        .await
        .expect(200);
    server
        .patch("/users/bot", json!({"groups": ["system:masters"]}))
        .await
        .expect(200);
    let refused = bot.submit(job("true")).await;
    assert_holds(
        text(&bot.reaches(&refused, "failed").await["reason"]["message"]),
        r#"User "bot" cannot create resource "jobs""#,
    );
    assert_eq!(
        bot.runs(&refused, "/state").await,
        json!(["failedSubmission"])
    );
    server
        .patch("/users/bot", json!({"groups": ["vision"]}))
        .await
        .expect(200);
    bot.run(with(job("true"), json!({"files": {"a": "b"}})))
        .await;
}

#[tokio::test]
async fn a_namespace_that_is_closed_to_the_executor_fails_its_jobs_and_no_others() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"clusterSettings": {"podIssues": {"startGrace": "3s"}}}))
        .await;
    proxy.always(&["/namespaces/closed/"], Fault::Refuse(403, "Forbidden"));
    server
        .post(
            "/queues",
            json!({"name": "closed", "namespace": "closed", "defaults": {"cpu": "10m"}}),
        )
        .await
        .expect(201);
    let id = server
        .submit(with(job("true"), json!({"queue": "closed"})))
        .await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(failed["reason"]["code"], "refused");
    server.run(job("true")).await;
}

#[tokio::test]
async fn a_replica_that_cannot_reach_the_cluster_yields_it_to_one_that_can() {
    let namespace = Namespace::create().await;
    let (cut_off, proxy) = namespace.server_behind_proxy(json!({})).await;
    cut_off.cluster_until("default", "/healthy", true).await;
    let other = cut_off
        .replica_with(json!({"cluster": {"kubeconfig": setting(namespace.cluster)}}))
        .await;
    proxy.always(&[""], Fault::Refuse(502, "BadGateway"));
    cut_off.run(job("true")).await;
    assert!(other.fence() > cut_off.fence());
}
