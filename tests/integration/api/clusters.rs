//! Several clusters, with their executors, tokens and kubeconfigs.

use std::path::Path;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::api::{Api, Reply};
use crate::support::process::{Process, regatta};
use crate::support::relay::Relay;
use crate::support::server::Server;
use crate::support::{assert_holds, job, text, with};

/// Starts an executor that runs jobs as local processes.
fn executor(home: &Path, url: &str, token: &Value) -> Process {
    std::fs::write(home.join("executor.yaml"), "cluster: {backend: local}").unwrap();
    Process::spawn(
        regatta(home)
            .args(["executor", "--url", url, "--config", "executor.yaml"])
            .env("REGATTA_TOKEN", text(token)),
    )
}

#[tokio::test]
async fn a_queue_spans_clusters_that_come_are_cordoned_and_go() {
    let server = Server::with(json!({"limits": {"runsPerCluster": 1}})).await;
    let far = server
        .post(
            "/clusters",
            json!({"name": "far", "podDefaults": {"env": {"WHERE": "far$$", "OWN": "lost"}}}),
        )
        .await
        .expect(201);
    let mut remote = executor(server.home(), &server.url, &far["token"]);
    server.cluster_until("far", "/healthy", true).await;
    server
        .patch("/queues/default", json!({"clusters": ["far", "default"]}))
        .await
        .expect(200);
    let first = server
        .submit(with(
            job(r"printf '%s %s \0\377\n' $WHERE $OWN; exec sleep 600"),
            json!({"env": {"OWN": "kept"}}),
        ))
        .await;
    server.logged(&first, "far$$ kept").await;
    assert!(
        server
            .get(&format!("/jobs/{first}/logs"))
            .await
            .bytes
            .ends_with(b"\0\xff\n")
    );
    assert_eq!(
        server
            .runs(&server.run(job("true")).await, "/cluster")
            .await,
        json!(["default"])
    );

    assert_eq!(
        server.cli(&["cluster", "cordon", "default"]).await.code,
        Some(0)
    );
    server
        .patch("/clusters/far", json!({"cordoned": true}))
        .await
        .expect(200);
    let waiting = server.submit(job("true")).await;
    let waiting_job = server.until(&waiting, "/reason/code", "no_cluster").await;
    assert_holds(
        text(&waiting_job["reason"]["message"]),
        "cluster far: it is cordoned",
    );
    let reply = server.delete("/clusters/far").await;
    assert_holds(text(&reply.expect(409)["detail"]), "queues: default");
    server
        .patch("/queues/default", json!({"clusters": []}))
        .await
        .expect(200);
    assert_holds(
        text(&server.delete("/clusters/far").await.expect(409)["detail"]),
        &first,
    );
    server.act(&first, "cancel").await;
    server.reaches(&first, "cancelled").await;
    server.delete("/clusters/far").await.expect(204);
    assert_holds(
        &remote.finish().await.stderr,
        "not the token of any cluster",
    );
    let reply = server
        .patch("/queues/default", json!({"clusters": ["far"]}))
        .await;
    assert_eq!(reply.faulty_fields(), json!(["clusters[0]"]));
}

#[tokio::test]
async fn an_executors_token_is_good_for_its_own_cluster_and_nothing_else() {
    let server = Server::local().await;
    let id = server.submit(job("exec sleep 600")).await;
    server.reaches(&id, "running").await;
    let cluster = server
        .post("/clusters", json!({"name": "other"}))
        .await
        .expect(201);
    let other = Api::new(&server.url, text(&cluster["token"]));
    other.get("/jobs").await.expect(401);
    let claim = |version| {
        json!({
            "version": version,
            "executor": uuid::Uuid::nil(),
            "cluster": {},
            "synced": {},
        })
    };
    server.post("/executor/claim", claim(1)).await.expect(401);
    let reply = other.post("/executor/claim", claim(99)).await;
    assert_holds(text(&reply.expect(409)["detail"]), "version 99");

    let fence = other.post("/executor/claim", claim(1)).await.expect(200)["fence"].take();
    let lease_request = json!({
        "held": [],
        "found": [],
        "settingsRevision": 0,
        "maxLeases": 9,
        "wait": {"secs": 0, "nanos": 0},
    });
    let reply = other
        .post("/executor/lease", json!([fence, lease_request]))
        .await;
    assert_eq!(reply.expect(200)["leases"], json!([]));
    let run = server.history(&id, "runs").await[0].take();
    let report = json!({
        "run": {"job": id, "attempt": 1},
        "objects": run["objects"],
        "endpoints": [],
        "tasks": [],
        "progress": "created",
    });
    let reply = other
        .post("/executor/report", json!([fence, [report]]))
        .await;
    assert_eq!(reply.expect(200), json!(["obsolete"]));
    let reply = other
        .post("/executor/report", json!([server.fence(), [report]]))
        .await;
    assert_eq!(reply.expect(409)["code"], "fenced");

    assert!(!server.database.dump().await.contains(&other.token));
    assert!(server.read("/clusters/other").await["token"].is_null());
    let renewed = server.cli(&["cluster", "token", "other"]).await.stdout;
    other.post("/executor/claim", claim(1)).await.expect(401);
    Reply::to(
        Api::new(&server.url, renewed.trim())
            .request(Method::POST, "/executor/claim")
            .json(&claim(1)),
    )
    .await
    .expect(200);
}

#[tokio::test]
async fn a_kubeconfig_is_kept_secret_and_may_use_nothing_of_the_server_unless_allowed() {
    let server = Server::with(
        json!({"cluster": {"backend": "none"}, "kubeconfigs": {"execCommands": ["/bin/false"]}}),
    )
    .await;
    let closed = Relay::to("").await;
    closed.cut();
    let with_user = |user: Value| {
        let file = json!({
            "clusters": [{"name": "c", "cluster": {"server": closed.url}}],
            "users": [{"name": "u", "user": user}],
            "contexts": [
                {"name": "x", "context": {"cluster": "c", "user": "u", "namespace": "batch"}},
            ],
            "current-context": "x",
        });
        json!({"name": "west", "kubeconfig": file.to_string()})
    };
    let exec = |fields| {
        let plugin = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "/bin/false",
        });
        json!({"exec": with(plugin, fields)})
    };
    for (user, hint) in [
        (
            json!({"tokenFile": "/etc/hostname"}),
            "kubeconfigs.allowFiles",
        ),
        (json!({"client-key": "key.pem"}), "kubeconfigs.allowFiles"),
        (exec(json!({"command": "true"})), "kubeconfigs.execCommands"),
        (
            exec(json!({"env": [{"name": "PATH", "value": "."}]})),
            "kubeconfigs.execVariables",
        ),
        (json!({"auth-provider": {"name": "gcp"}}), "`auth-provider`"),
    ] {
        let reply = server.post("/clusters", with_user(user)).await;
        assert_holds(text(&reply.expect(422)["detail"]), hint);
    }
    let created = server
        .post("/clusters", with_user(json!({"token": "very-private"})))
        .await
        .expect(201);
    assert_eq!(created["namespace"], "batch");
    assert_eq!(created["connection"], "kubeconfig");
    let shown = [
        created,
        server
            .patch("/clusters/west", json!({"cordoned": true}))
            .await
            .expect(200),
        server.read("/audit").await,
    ];
    for place in [
        json!(shown).to_string(),
        server.database.dump().await.to_lowercase(),
        server.process.stderr(),
    ] {
        assert!(!place.contains("very-private"));
        assert!(!place.contains(&hex::encode("very-private")));
    }
    server
        .patch("/clusters/west", with_user(exec(json!({}))))
        .await
        .expect(200);
    let trouble = "its credentials cannot be loaded: auth error: \
                   auth exec command '/bin/false' failed with status exit status: 1";
    server.cluster_until("west", "/trouble", trouble).await;

    for (patch, field) in [
        (
            json!({"podIssues": {"checks": [{"event": "(", "action": "fail"}]}}),
            "podIssues.checks[0].event",
        ),
        (
            json!({"podIssues": {"checks": [{"action": "fail"}]}}),
            "podIssues.checks[0]",
        ),
        (
            json!({"submission": {"fatalErrors": ["["]}}),
            "submission.fatalErrors[0]",
        ),
        (json!({"kubeconfig": "/etc/kubeconfig"}), "kubeconfig"),
    ] {
        assert_eq!(
            server.patch("/clusters/west", patch).await.faulty_fields(),
            json!([field])
        );
    }
}

#[tokio::test]
async fn leases_do_not_expire_because_the_server_was_away() {
    let mut server = Server::idle().await;
    let far = server
        .post("/clusters", json!({"name": "far", "leaseExpiry": "4s"}))
        .await
        .expect(201);
    let relay = Relay::to(&server.url).await;
    let _remote = executor(server.home(), &relay.url, &far["token"]);
    let id = server
        .submit(job(format!(
            "until [ -e {}/go ]; do sleep 0.1; done",
            server.home().display()
        )))
        .await;
    server.reaches(&id, "running").await;
    server.stop(nix::sys::signal::Signal::SIGKILL).await;
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    server.resume(json!({})).await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    relay.lead_to(&server.url);
    std::fs::write(server.home().join("go"), "").unwrap();
    assert_eq!(server.reaches(&id, "succeeded").await["attempts"], 1);
}
