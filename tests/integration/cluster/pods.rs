//! What a job's fields become in a real pod.

use http::Method;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::cluster::Namespace;
use crate::support::{assert_holds, column, items, job, text, with};

#[tokio::test]
async fn a_job_outlives_its_pod_and_a_restart_of_the_server() {
    let namespace = Namespace::create().await;
    let mut server = namespace.server(json!({})).await;
    let created = server
        .post_raw(
            "/jobs",
            "image: local/busybox:1\ncommand: echo hello from $(hostname)\n",
        )
        .await
        .expect(201);
    let id = text(&created["id"]);
    let done = server.reaches(id, "succeeded").await;
    namespace.is_cleared_of(id).await;
    server.restart(Signal::SIGKILL).await;

    assert_eq!(server.job(id).await, done);
    assert!(done["exitCode"] == 0 && done["startedAt"].is_string());
    let tasks = server.history(id, "tasks").await;
    assert_eq!(column(&tasks, "/state"), json!(["succeeded"]));
    assert_eq!(column(&tasks, "/containers/0/exitCode"), json!([0]));
    assert!(tasks[0]["node"].is_string());
    assert_eq!(
        server.log(id, "").await,
        format!("hello from {}\n", text(&tasks[0]["pod"]))
    );
    let runs = server.history(id, "runs").await;
    assert_eq!(column(&runs, "/logsComplete"), json!([true]));
    assert_eq!(column(&runs, "/objects/0/kind"), json!(["Job"]));
}

#[tokio::test]
async fn any_name_and_owner_make_valid_objects() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let user = server
        .user("ci+nightly@example.com", &[("submit", "default")])
        .await;
    let name = format!("7 <b>résnet</b> {}", "x".repeat(70));
    let id = user
        .submit(with(job("sleep 600"), json!({"name": name})))
        .await;
    assert_eq!(user.reaches(&id, "running").await["name"], name);
    let metadata = namespace.first("pods", &id, |_| true).await["metadata"].take();
    assert!(
        text(&metadata["name"]).len() <= 40
            && text(&metadata["name"]).starts_with(char::is_alphabetic)
    );
    assert_eq!(metadata["annotations"]["regatta.dev/name"], json!(name));
    assert_eq!(
        metadata["annotations"]["regatta.dev/owner"],
        json!("ci+nightly@example.com")
    );
}

#[tokio::test]
async fn the_process_gets_the_submitted_bytes_unless_expansion_is_asked_for() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let env = json!({"env": {"FOO": "foo", "A": "pa$$word $(FOO)"}});
    let argv = with(
        job(["sh", "-c", "echo \"$0\"; echo \"$A\"", "$$ $(FOO) $"]),
        env.clone(),
    );
    let cases = [
        (argv.clone(), "$$ $(FOO) $\npa$$word $(FOO)\n"),
        (
            with(job("echo '$$ $(FOO)' \"$A\" $#"), env),
            "$$ $(FOO) pa$$word $(FOO) 0\n",
        ),
        (
            with(argv, json!({"expandVariables": true})),
            "$ foo $\npa$word foo\n",
        ),
    ];
    for (spec, expected) in cases {
        assert_eq!(server.log(&server.run(spec).await, "").await, expected);
    }
    let file = "image: local/busybox:1\ncommand: echo $A $B $C $D $E $F\n\
         env: {A: no, B: on, C: true, D: 3.10, E: 0755, F: 2e-5}";
    let id = text(&server.post_raw("/jobs", file).await.expect(201)["id"]).to_owned();
    assert_eq!(
        server.log(&id, "follow").await,
        "no on true 3.10 0755 2e-5\n"
    );
}

#[tokio::test]
async fn files_arrive_in_the_working_directory_and_go_with_the_run() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let script = json!({
        "text": "#!/bin/sh\npwd; od -An -tx1 data/blob; cat /etc/app.conf; touch new",
        "executable": true,
    });
    let files = json!({
        "files": {"run.sh": script, "data/blob": {"base64": "AP8="}, "/etc/app.conf": "conf\n"},
    });
    for (folder, expected) in [(json!(null), "/regatta/work"), (json!("/tmp"), "/tmp")] {
        let id = server
            .run(with(
                with(job(["./run.sh"]), files.clone()),
                json!({"workingDir": folder}),
            ))
            .await;
        assert_eq!(
            server.log(&id, "").await,
            format!("{expected}\n 00 ff\nconf\n")
        );
        namespace.is_cleared_of(&id).await;
    }
}

#[tokio::test]
async fn a_secret_reaches_the_program_and_shows_nowhere_else() {
    const VALUE: &str = "hf_$(very)$$secret";
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    server
        .post("/secrets", json!({"name": "token", "value": VALUE}))
        .await
        .expect(201);
    namespace
        .call(
            Method::POST,
            "secrets",
            json!({"metadata": {"name": "team-db"}, "stringData": {"password": "12345"}}),
        )
        .await;
    let secrets = json!([
        {"name": "token", "env": "A", "path": "/run/token"},
        {"name": "team-db", "source": "cluster", "key": "password", "env": "B"},
    ]);
    let spec = with(
        job("[ \"$A\" = \"$(cat /run/token)\" ]; echo ${#A} ${#B}; sleep 600"),
        json!({"secrets": secrets, "imagePullSecrets": ["team-db"]}),
    );
    assert_eq!(
        server.post("/jobs", spec.clone()).await.faulty_fields(),
        json!(["imagePullSecrets[0]", "secrets[1].name"])
    );
    server
        .patch(
            "/queues/default",
            json!({"podPolicy": {"secrets": ["team-*"]}}),
        )
        .await
        .expect(200);

    let id = server.submit(spec.clone()).await;
    let again = server
        .post(&format!("/jobs/{id}/rerun"), json!({}))
        .await
        .expect(201);
    for id in [&id, text(&again["id"])] {
        server.logged(id, &format!("{} 5\n", VALUE.len())).await;
    }
    let pods = namespace.list("pods").await;
    assert_eq!(
        pods[0]["spec"]["imagePullSecrets"],
        json!([{"name": "team-db"}])
    );
    let mut shown = format!(
        "{pods}{}{}{}",
        namespace.list("jobs").await,
        server.database.dump().await,
        server.process.stderr()
    );
    shown += &server.post("/jobs?dryRun", spec).await.text();
    for path in [
        "/jobs",
        "/secrets",
        "/audit",
        &format!("/jobs/{id}"),
        &format!("/jobs/{id}/events"),
        &format!("/jobs/{id}/tasks"),
    ] {
        shown += &server.read(path).await.to_string();
    }
    let encoded = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, VALUE);
    assert!(
        !shown.contains(VALUE)
            && !shown.contains(&encoded)
            && !shown.to_lowercase().contains(&hex::encode(VALUE))
    );

    assert_eq!(
        column(
            &namespace.of_job("secrets", &id).await,
            "/metadata/ownerReferences/0/kind"
        ),
        json!(["Job"])
    );
    server.act(&id, "cancel").await;
    namespace.is_cleared_of(&id).await;
}

#[tokio::test]
async fn changed_labels_and_annotations_reach_the_live_objects() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let id = server
        .submit(with(
            job("sleep 600"),
            json!({"labels": {"old": "1", "team": "a"}}),
        ))
        .await;
    server.reaches(&id, "running").await;
    assert_eq!(
        namespace.first("pods", &id, |_| true).await["metadata"]["labels"]["old"],
        "1"
    );
    server
        .patch(
            &format!("/jobs/{id}"),
            json!({"labels": {"old": null, "team": "b"}, "annotations": {"note": "x y"}}),
        )
        .await
        .expect(200);
    for resource in ["jobs", "pods"] {
        let metadata = namespace
            .first(resource, &id, |object| {
                object["metadata"]["labels"]["team"] == "b"
            })
            .await["metadata"]
            .take();
        assert_eq!(metadata["labels"]["old"], json!(null));
        assert_eq!(metadata["annotations"]["note"], json!("x y"));
    }
}

#[tokio::test]
async fn a_queue_runs_its_jobs_in_its_own_namespace() {
    let home = Namespace::create().await;
    let other = Namespace::create().await;
    let server = home
        .server(json!({"clusterSettings": {"podIssues": {"startGrace": "1s"}}}))
        .await;
    for (name, namespace) in [
        ("other", other.name.as_str()),
        ("lost", "no-such-namespace"),
    ] {
        server
            .post(
                "/queues",
                json!({"name": name, "namespace": namespace, "defaults": {"cpu": "10m"}}),
            )
            .await
            .expect(201);
    }
    let id = server
        .submit(with(job("sleep 600"), json!({"queue": "other"})))
        .await;
    server.reaches(&id, "running").await;
    assert_eq!(items(&home.list("pods").await).len(), 0);
    assert_eq!(items(&other.list("pods").await).len(), 1);
    let lost = server
        .submit(with(job("true"), json!({"queue": "lost"})))
        .await;
    assert_holds(
        text(&server.reaches(&lost, "failed").await["reason"]["message"]),
        "no-such-namespace",
    );
}
