//! The command line, run against a real server.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::process::{Process, regatta};
use crate::support::server::{PASSWORD, Server};
use crate::support::{assert_holds, column, job, with};

#[tokio::test]
async fn run_sends_files_prints_the_output_and_exits_with_the_jobs_code() {
    let server = Server::local().await;
    fs::create_dir(server.home().join("lib")).unwrap();
    fs::write(server.home().join("lib/data"), "from a folder\n").unwrap();
    fs::write(server.home().join("lib/.env"), "hidden").unwrap();
    fs::write(
        server.home().join("train.sh"),
        "#!/bin/sh\ncat lib/*; ls -A lib; echo \"$1 $LR\"; exit 42",
    )
    .unwrap();
    fs::set_permissions(
        server.home().join("train.sh"),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    let finished = server
        .cli(&[
            "run",
            "--image",
            "x",
            "--file",
            "./train.sh",
            "--file",
            "lib",
            "-e",
            "LR=3e-4",
            "--",
            "./train.sh",
            "--a b",
        ])
        .await;
    assert_eq!(finished.stdout, "from a folder\ndata\n--a b 3e-4\n");
    assert_eq!(finished.code, Some(42));
    assert_holds(&finished.stderr, "exited with code 42");

    let refused = server
        .cli(&["run", "--image", "x", "--memory", "6GiB", "true"])
        .await;
    assert_eq!(refused.code, Some(1));
    assert_holds(&refused.stderr, "resources.memory");
}

#[tokio::test]
async fn ctrl_c_cancels_the_job_and_shows_its_last_words() {
    let server = Server::local().await;
    let mut run = Process::spawn(&mut server.command(&[
        "run",
        "--image",
        "x",
        "trap 'echo saved; exit 0' TERM; echo up; sleep 600 & wait",
    ]));
    run.printed("up").await;
    run.signal(Signal::SIGINT);
    let finished = run.finish().await;
    assert_eq!(finished.stdout, "up\nsaved\n");
    assert_eq!(finished.code, Some(130));
}

#[tokio::test]
async fn jobs_are_managed_from_a_file_to_their_deletion() {
    let server = Server::local().await;
    fs::write(
        server.home().join("jobs.yaml"),
        "image: x\ncommand: exit 5\nname: one\n---\nimage: x\ncommand: sleep 600\nname: two\n",
    )
    .unwrap();
    let submitted = server.cli(&["submit", "jobs.yaml"]).await.stdout;
    let [one, two] = submitted.lines().collect::<Vec<_>>()[..] else {
        panic!("{submitted}")
    };
    assert_eq!(server.cli(&["wait", one]).await.code, Some(5));
    assert_eq!(
        server.cli(&["wait", two, "--timeout", "1s"]).await.code,
        Some(124)
    );
    assert_holds(
        &server.cli(&["get", one]).await.stdout,
        "exited with code 5",
    );
    let table = server.cli(&["list", "--state", "failed"]).await.stdout;
    assert!(table.starts_with("ID "), "{table}");
    assert!(table.contains(one), "{table}");
    assert!(!table.contains(two), "{table}");

    let as_json = async |arguments: &[&str]| {
        serde_json::from_str::<Value>(
            &server
                .cli(&[arguments, &["-o", "json"]].concat())
                .await
                .stdout,
        )
        .unwrap()
    };
    assert_eq!(
        column(&as_json(&["list"]).await, "/name"),
        json!(["two", "one"])
    );
    assert_eq!(
        as_json(&["update", two, "--priority", "-5", "-l", "a=b"]).await["priority"],
        -5
    );
    assert_eq!(
        as_json(&["rerun", one, "--memory", "2Gi"]).await["requests"]["memory"],
        "2Gi"
    );
    let finished = server
        .cli(&["rerun", "--follow", one, "--", "echo", "mended"])
        .await;
    assert_eq!(finished.stdout, "mended\n");

    let partly = server.cli(&["delete", two, one]).await;
    assert_eq!(partly.code, Some(1));
    assert_eq!(partly.stdout, format!("deleted {one}\n"));
    assert_eq!(server.cli(&["cancel", two]).await.code, Some(0));
    assert_eq!(server.cli(&["logs", "-f", two]).await.code, Some(130));
}

#[tokio::test]
async fn output_keeps_users_text_as_text() {
    let server = Server::local().await;
    let env = json!({"A": "no", "B": "on", "C": "3.10", "D": "0755", "E": "2e-5", "F": "true"});
    let id = server
        .submit(with(
            job(r"printf '\033[2Jgone\n'; exit 1"),
            json!({"env": env}),
        ))
        .await;
    server.reaches(&id, "failed").await;
    let yaml = server.cli(&["get", &id, "-o", "yaml"]).await.stdout;
    for (name, value) in env.as_object().unwrap() {
        assert_holds(&yaml, &format!("{name}: {value}\n"));
    }
    let described = server.cli(&["get", &id]).await.stdout;
    assert!(described.contains("[2Jgone"));
    assert!(!described.contains('\u{1b}'));
}

#[tokio::test]
async fn following_outlasts_a_restart_of_the_server() {
    let worker = Server::local().await;
    let gate = worker.home().join("gate");
    let id = worker
        .submit(job(format!(
            "echo before; until [ -e {} ]; do sleep 0.1; done; echo after; exit 9",
            gate.display()
        )))
        .await;
    worker.logged(&id, "before").await;
    let mut front = worker.replica().await;
    let mut follower = Process::spawn(&mut front.command(&["logs", "-f", &id]));
    follower.printed("before").await;

    let address = front.url["http://".len()..].to_owned();
    front.stop(Signal::SIGKILL).await;
    fs::write(gate, "").unwrap();
    worker.reaches(&id, "failed").await;
    front.resume(json!({"listen": address})).await;
    let finished = follower.finish().await;
    assert_eq!(finished.stdout, "before\nafter\n");
    assert_eq!(finished.code, Some(9));
}

#[tokio::test]
async fn a_login_is_saved_privately_and_sent_to_its_own_server_only() {
    let server = Server::idle().await;
    let other = Server::idle().await;
    let cli = || regatta(server.home());
    fs::write(server.home().join("password"), format!("{PASSWORD}\n")).unwrap();
    let password = File::open(server.home().join("password")).unwrap();
    let finished = Process::run(
        cli()
            .args(["login", &server.url, "-u", "root"])
            .stdin(password),
    )
    .await;
    assert_eq!(finished.code, Some(0));
    assert_eq!(
        fs::metadata(server.home().join(".config/regatta/logins.json"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    assert_eq!(Process::run(cli().arg("list")).await.code, Some(0));
    let finished = Process::run(cli().arg("list").env("REGATTA_URL", &other.url)).await;
    assert_holds(&finished.stderr, "Send a token");

    assert_eq!(Process::run(cli().arg("logout")).await.code, Some(0));
    assert_holds(
        &Process::run(cli().arg("list")).await.stderr,
        "regatta login",
    );
}

#[tokio::test]
async fn a_set_up_is_kept_in_a_file_and_changed_from_the_command_line() {
    let server = Server::idle().await;
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/setup/lab.yaml");
    let first = server.cli(&["apply", "-f", file]).await;
    assert_eq!(first.code, Some(0), "{first:?}");
    assert!(
        first.stdout.lines().all(|line| line.ends_with(" created")),
        "{first:?}"
    );
    let finished = server.cli(&["apply", "-f", file]).await;
    assert_eq!(
        finished.stdout,
        first.stdout.replace("created", "unchanged")
    );

    let finished = server
        .cli(&[
            "queue",
            "update",
            "vision",
            "state=held",
            "userQuota.amd.com/gpu=2",
        ])
        .await;
    assert_eq!(finished.code, Some(0));
    assert_holds(
        &server.cli(&["queue", "get", "vision"]).await.stdout,
        "amd.com/gpu",
    );
    assert_holds(&server.cli(&["queues", "list"]).await.stdout, "held");
    assert_holds(
        &server.cli(&["apply", "-f", file]).await.stdout,
        "queues/vision updated",
    );
    let queue = server.read("/queues/vision").await;
    assert_eq!(queue["state"], "open");
    assert_eq!(queue["userQuota"], json!({"gpu": "8"}));

    fs::write(
        server.home().join("wrong.yaml"),
        "flavours: [{name: new, resources: {cpu: 1}}]\nqueues: [{name: a, qouta: {}}]",
    )
    .unwrap();
    assert_holds(
        &server.cli(&["apply", "-f", "wrong.yaml"]).await.stderr,
        "queues[0].qouta",
    );
    assert_eq!(server.cli(&["flavour", "get", "new"]).await.code, Some(1));
    assert_holds(
        &server.cli(&["pool", "delete", "spot"]).await.stderr,
        "used by queue vision",
    );
    let finished = server
        .cli(&[
            "grant",
            "create",
            "queue=default",
            "user=nightly",
            "role=view",
        ])
        .await;
    assert_eq!(finished.code, Some(0));
    assert_eq!(
        server.cli(&["grant", "list"]).await.stdout.lines().count(),
        4
    );
}

#[tokio::test]
async fn a_sweep_is_explained_watched_rerun_and_accounted_for() {
    let server = Server::local().await;
    server
        .cli(&["queue", "update", "default", "state=held"])
        .await;
    let id = server
        .cli(&[
            "run",
            "--image",
            "x",
            "--job-set",
            "my sweep",
            "--array",
            "3",
            "[ $REGATTA_ARRAY_INDEX != 1 ]",
        ])
        .await
        .stdout;
    assert_holds(
        &server.cli(&["why", id.trim()]).await.stdout,
        "Queue default is held",
    );
    server
        .cli(&["queue", "update", "default", "state=open"])
        .await;
    let watched = server.cli(&["jobset", "watch", "my sweep"]).await;
    assert_eq!(watched.code, Some(1), "{watched:?}");
    assert!(
        watched.stdout.contains("failed=1,succeeded=2"),
        "{watched:?}"
    );
    let again = server
        .cli(&["jobset", "rerun", "my sweep", "--", "true"])
        .await
        .stdout;
    assert_eq!(server.cli(&["wait", again.trim()]).await.code, Some(0));
    assert_holds(
        &server.cli(&["usage", "--by", "user", "--csv"]).await.stdout,
        "\r\n,root,,4,",
    );
}
