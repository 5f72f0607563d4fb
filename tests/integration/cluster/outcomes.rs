//! Endings that a program's exit code does not tell, or tells wrongly.

use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::{IMAGE, assert_holds, job, text, with};

fn with_main_container(command: &str, fields: Value) -> Value {
    let template = json!({"spec": {"containers": [fields]}});
    with(job(command), json!({"podTemplate": template}))
}

#[tokio::test]
async fn a_program_that_exits_zero_when_the_kubelet_kills_it_has_failed() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let obliging = "trap 'exit 0' TERM; touch /tmp/up; sleep 600 & wait";
    let hook = json!({"command": ["sh", "-c", "until [ -e /tmp/up ]; do sleep 0.1; done; false"]});
    let probe = json!({
        "exec": {"command": ["test", "!", "-e", "/tmp/up"]},
        "periodSeconds": 1,
        "timeoutSeconds": 30,
        "failureThreshold": 1,
    });
    let cases = [
        (
            json!({"lifecycle": {"postStart": {"exec": hook}}}),
            "postStart hook",
        ),
        (json!({"livenessProbe": probe}), "liveness probe"),
    ];
    for (check, cause) in cases {
        let id = server.submit(with_main_container(obliging, check)).await;
        let failed = server.reaches(&id, "failed").await;
        assert_eq!(failed["reason"]["code"], "killed");
        assert_holds(text(&failed["reason"]["message"]), cause);
        assert_eq!(failed["attempts"], 1);
    }

    // A probe that fails without killing does not spoil a success.
    let lenient =
        json!({"exec": {"command": ["false"]}, "periodSeconds": 1, "failureThreshold": 100});
    server
        .run(with_main_container(
            "sleep 3",
            json!({"livenessProbe": lenient}),
        ))
        .await;
}

#[tokio::test]
async fn a_sidecar_that_never_starts_is_named_and_fails_the_job() {
    let namespace = Namespace::create().await;
    let settings = json!({"clusterSettings": {"podIssues": {"startGrace": "3s"}}});
    let server = namespace.server(settings).await;
    let sidecar = json!({
        "name": "tunnel",
        "image": IMAGE,
        "command": ["sh", "-c", "echo no certificate; exit 4"],
        "restartPolicy": "Always",
        "startupProbe": {"exec": {"command": ["false"]}, "failureThreshold": 100},
    });
    let fields = json!({"podTemplate": {"spec": {"initContainers": [sidecar]}}});
    let id = server.submit(with(job("true"), fields)).await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(failed["reason"]["code"], "crash_loop");
    assert_eq!(failed["failure"]["container"], "tunnel");
    assert_eq!(failed["failure"]["exitCode"], 4);
    namespace.is_cleared_of(&id).await;
}

#[tokio::test]
async fn ranks_get_the_peer_timeout_after_their_leader_and_are_named_if_they_need_more() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    // The leader ends only once the other rank is at work.
    let with_slow_rank = |seconds: u32, peer_timeout: &str| {
        let script = format!(
            "if [ $RANK = 0 ]; then nc -l -p 5000 -e true; exit; fi
            until nc $MASTER_ADDR 5000 2>/dev/null; do sleep 0.3; done
            sleep {seconds}; echo saved"
        );
        let fields = json!({
            "framework": "pytorch",
            "operator": "never",
            "replicas": 2,
            "peerTimeout": peer_timeout,
        });
        with(job(script), fields)
    };
    let (patient, hasty) = tokio::join!(
        server.run(with_slow_rank(15, "1m")),
        server.run(with_slow_rank(600, "2s")),
    );
    assert_eq!(server.log(&patient, "task=worker-1").await, "saved\n");
    assert_eq!(
        server.job(&patient).await["reason"]["message"],
        "It finished successfully."
    );
    assert_holds(
        text(&server.job(&hasty).await["reason"]["message"]),
        "were stopped: worker-1",
    );
}

#[tokio::test]
async fn a_command_is_process_one_where_the_pod_shares_no_processes() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let fields = json!({"podTemplate": {"spec": {"shareProcessNamespace": false}}});
    let id = server.run(with(job(["sh", "-c", "echo $$"]), fields)).await;
    assert_eq!(server.log(&id, "").await, "1\n");
}
