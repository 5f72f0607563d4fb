//! Every wait has a reason and every failure a cause.

use http::Method;
use serde_json::{Value, json};

use super::CREATE;
use crate::support::cluster::Namespace;
use crate::support::proxy::Fault;
use crate::support::{IMAGE, assert_holds, column, job, text, with};

/// Nothing listens there, so the pull fails at once.
const MISSING_IMAGE: &str = "127.0.0.1:1/missing:1";

fn message(job: &Value) -> &str {
    text(&job["reason"]["message"])
}

#[tokio::test]
async fn a_failed_job_names_the_container_the_reason_and_the_exit_code_and_has_its_last_lines() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let id = server
        .submit(job(
            r"seq 100; printf 'bad\0news' > /dev/termination-log; exit 3",
        ))
        .await;
    let failed = server.reaches(&id, "failed").await;
    let last_lines: Vec<_> = (81..=100).map(|line| line.to_string()).collect();
    assert_eq!(
        failed["failure"],
        json!({
            "task": "main",
            "container": "main",
            "reason": "Error",
            "exitCode": 3,
            "lastLines": last_lines,
        })
    );
    assert_eq!(
        message(&failed),
        "The container main exited with code 3 (Error): bad\u{fffd}news"
    );

    let unstartable = server.submit(job(["no-such-program"])).await;
    assert_holds(
        message(&server.reaches(&unstartable, "failed").await),
        "no-such-program",
    );
}

#[tokio::test]
async fn what_keeps_a_pod_from_starting_shows_at_once_and_fails_the_job_after_its_grace() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"clusterSettings": {"podIssues": {"startGrace": "8s", "mountGrace": "8s"}}}))
        .await;
    server
        .patch("/queues/default", json!({"podPolicy": {"secrets": ["*"]}}))
        .await
        .expect(200);
    let secret = |place: Value| {
        json!({
            "secrets": [with(json!({"name": "late", "source": "cluster", "key": "k"}), place)],
        })
    };
    let cases = [
        (
            json!({"image": MISSING_IMAGE, "imagePullSecrets": ["registry"]}),
            "image_pull",
            "missing:1",
        ),
        (
            secret(json!({"env": "A"})),
            "container_config",
            "\"late\" not found",
        ),
        (
            secret(json!({"path": "/a"})),
            "volume",
            "\"late\" not found",
        ),
    ];
    let checks = cases.map(async |(change, code, cause)| {
        let id = server
            .submit(with(
                with(
                    job("echo ran"),
                    json!({"timeout": "1s", "retry": {"limit": 2}}),
                ),
                change,
            ))
            .await;
        let waiting = server.until(&id, "/reason/code", code).await;
        assert_eq!(waiting["state"], "starting");
        assert_holds(message(&waiting), cause);
        let failed = server.reaches(&id, "failed").await;
        assert_eq!(failed["reason"]["code"], json!(code));
        assert_eq!(failed["attempts"], json!(1));
        assert_eq!(failed["startedAt"], json!(null));
        assert_eq!(
            namespace.of_job("pods", &id).await,
            json!([]),
            "the pod could still start"
        );
    });
    futures::future::join_all(checks).await;
}

#[tokio::test]
async fn a_secret_that_arrives_in_time_and_a_full_cluster_are_not_errors() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    server
        .patch("/queues/default", json!({"podPolicy": {"secrets": ["*"]}}))
        .await
        .expect(200);
    server
        .patch("/pools/default", json!({"autoscaling": true}))
        .await
        .expect(200);
    let huge = server
        .submit(with(
            job("true"),
            json!({"resources": {"cpu": 100_000}, "timeout": "1s"}),
        ))
        .await;
    assert_holds(
        message(&server.until(&huge, "/reason/code", "unschedulable").await),
        "Insufficient cpu",
    );

    let id = server
        .submit(with(
            job("cat /a"),
            json!({"secrets": [{"name": "late", "source": "cluster", "key": "k", "path": "/a"}]}),
        ))
        .await;
    server.until(&id, "/reason/code", "volume").await;
    namespace
        .call(
            Method::POST,
            "secrets",
            json!({"metadata": {"name": "late"}, "stringData": {"k": "here"}}),
        )
        .await;
    assert_eq!(server.log(&id, "follow").await, "here");
    assert_eq!(server.job(&huge).await["state"], "starting");
}

#[tokio::test]
async fn an_init_container_is_named_when_it_fails_or_cannot_be_pulled() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"clusterSettings": {"podIssues": {"startGrace": "2s"}}}))
        .await;
    fn add_init(job: &mut Value, image: &str) {
        job["spec"]["template"]["spec"]["initContainers"] = json!([{
            "name": "fetch",
            "image": image,
            "command": ["sh", "-c", "echo no data; exit 4"],
        }]);
    }
    proxy.inject(CREATE, 1, Fault::Rewrite(|job| add_init(job, IMAGE)));
    proxy.inject(
        CREATE,
        1,
        Fault::Rewrite(|job| add_init(job, MISSING_IMAGE)),
    );

    let id = server.submit(job("echo main")).await;
    let failed = server.reaches(&id, "failed").await;
    assert_holds(message(&failed), "init container fetch exited with code 4");
    assert_eq!(failed["failure"]["lastLines"], json!(["no data"]));
    assert_eq!(server.log(&id, "").await, "no data\n");
    assert_eq!(
        column(
            &server.history(&id, "tasks").await[0]["containers"],
            "/state"
        ),
        json!(["terminated", "waiting"])
    );

    let failed = server
        .reaches(&server.submit(job("echo main")).await, "failed")
        .await;
    assert_holds(
        message(&failed),
        "cannot pull the image of init container fetch",
    );
    assert_eq!(failed["failure"]["container"], "fetch");
}

#[tokio::test]
async fn running_out_of_memory_is_named_with_the_limit() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let small = |command: Value| with(job(command), json!({"resources": {"memory": "32Mi"}}));
    // The runtime learns of the kill by an event, which a container that ends at that moment can
    // outrun.
    let id = server
        .submit(small(json!([
            "sh",
            "-c",
            "sleep 1; exec dd if=/dev/zero of=/dev/null bs=200M count=1"
        ])))
        .await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(failed["exitCode"], 137);
    assert_holds(message(&failed), "out of memory (its limit is 32Mi)");

    let id = server
        .submit(small(json!(
            "sleep 1; dd if=/dev/zero of=/dev/null bs=200M count=1 || true; sleep 3"
        )))
        .await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(failed["reason"]["code"], json!("out_of_memory"));
    assert_eq!(failed["failure"]["reason"], json!("OOMKilled"));
    assert_eq!(failed["attempts"], json!(1));

    let id = server.submit(small(json!("kill -9 $$"))).await;
    assert_holds(
        message(&server.reaches(&id, "failed").await),
        "killed with exit code 137, possibly out of memory",
    );
}
