//! What makes the command line pleasant all day: short names for jobs, tables that fit, and plain errors.

use serde_json::{Value, json};

use crate::support::api::Api;
use crate::support::process::Process;
use crate::support::project::Project;
use crate::support::server::Server;
use crate::support::{IMAGE, assert_holds, job, text, with};

fn named(name: &str) -> Value {
    with(job("true"), json!({"name": name}))
}

async fn id_of(server: &Server, reference: &str) -> String {
    let finished = server.cli(&["get", reference, "-o", "json"]).await;
    let job: Value = serde_json::from_str(&finished.stdout).expect(&finished.stderr);
    text(&job["id"]).to_owned()
}

#[tokio::test]
async fn a_job_is_found_by_its_name_the_start_of_its_id_or_as_the_last() {
    let server = Server::idle().await;
    assert_holds(
        &server.cli(&["get", "last"]).await.stderr,
        "you have no job yet",
    );
    let train = server.submit(named("train")).await;
    let twins = [
        server.submit(named("twin")).await,
        server.submit(named("twin")).await,
    ];
    let array = server
        .submit(with(named("train-all"), json!({"array": 2})))
        .await;
    let other = server.user("other", &[("submit", "default")]).await;
    other.submit(named("train")).await;

    assert_eq!(id_of(&server, "train").await, train);
    assert_eq!(id_of(&server, &train[..9]).await, train);
    assert_eq!(id_of(&server, "last").await, array);
    assert_eq!(id_of(&server, "train-all").await, array);
    let number = regatta_model::names::job_number(&train).to_string();
    assert_eq!(id_of(&server, &number).await, train);
    assert_eq!(server.cli(&["get", "trai"]).await.code, Some(1));

    let refused = server.cli(&["cancel", "train", "twin"]).await;
    assert_eq!(refused.code, Some(1));
    for twin in &twins {
        assert_holds(&refused.stderr, twin);
    }
    assert_eq!(server.job(&train).await["state"], "queued");

    let arguments = [
        "run", "-d", "--image", IMAGE, "--after", "train", "--", "true",
    ];
    let after = server.cli(&arguments).await.stdout;
    assert_eq!(
        server.job(after.trim()).await["spec"]["dependsOn"],
        json!([{"job": train}])
    );
}

#[tokio::test]
async fn a_users_jobs_in_a_queue_are_cancelled_with_a_reason() {
    let server = Server::idle().await;
    server
        .post("/queues", json!({"name": "lab"}))
        .await
        .expect(201);
    let user = server
        .user("user", &[("submit", "lab"), ("submit", "default")])
        .await;
    let in_lab = with(job("true"), json!({"queue": "lab"}));
    let meant = user.submit(in_lab.clone()).await;
    let spared = [user.submit(job("true")).await, server.submit(in_lab).await];

    let finished = server
        .cli(&[
            "cancel",
            "--owner",
            "user",
            "-q",
            "lab",
            "--reason",
            "bad data & more",
        ])
        .await;
    assert_eq!(finished.code, Some(0), "{finished:#?}");
    assert_eq!(
        server.job(&meant).await["reason"]["message"],
        "Cancelled by root: bad data & more"
    );
    for id in &spared {
        assert_eq!(server.job(id).await["state"], "queued");
    }
    assert_eq!(server.cli(&["cancel"]).await.code, Some(2));
}

#[tokio::test]
async fn a_user_with_one_queue_need_not_name_it_and_can_see_and_change_their_account() {
    let server = Server::idle().await;
    for name in ["lab", "other"] {
        server
            .post("/queues", json!({"name": name}))
            .await
            .expect(201);
    }
    let account = json!({"name": "user", "password": "first password"});
    server.post("/users", account).await.expect(201);
    server
        .post(
            "/grants",
            json!({"queue": "lab", "user": "user", "role": "submit"}),
        )
        .await
        .expect(201);
    let user = Api::log_in(&server.url, "user", "first password").await;
    assert_eq!(
        user.post("/jobs", job("true")).await.expect(201)["queue"],
        "lab"
    );

    let project = Project::with(&[("passwords", "first password\nsecond password\n")]);
    assert_holds(
        &project.ok(&user, &["whoami"]).await.stdout,
        "submit on lab\n",
    );
    let passwords = std::fs::File::open(project.path("passwords")).unwrap();
    let changed = Process::run(project.command(&user, &["passwd"]).stdin(passwords)).await;
    assert_eq!(changed.code, Some(0), "{changed:#?}");
    let user = Api::log_in(&server.url, "user", "second password").await;

    let granted = server
        .cli(&[
            "grant",
            "create",
            "queue=other",
            "group=nobody",
            "role=submit",
        ])
        .await;
    assert_holds(&granted.stderr, "warning: nobody is in the group `nobody`");
    server
        .patch("/users/user", json!({"groups": ["nobody"]}))
        .await
        .expect(200);
    user.post("/jobs", job("true")).await.expect(403);
}

#[tokio::test]
async fn lists_show_gpus_and_use_and_fit_the_terminal() {
    let server = Server::local().await;
    server.run(named("done")).await;
    let listed = server.cli(&["list"]).await.stdout;
    assert!(
        !listed.contains("REASON") && !listed.contains("GPUS"),
        "{listed}"
    );

    let large = json!({"name": "n".repeat(100), "resources": {"gpu": 2}, "replicas": 3, "notBefore": chrono::Utc::now() + chrono::TimeDelta::days(1)});
    let waiting = server.submit(with(job("true"), large)).await;
    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_holds(&words(server.cli(&["list"]).await.stdout), " - 6 ");
    assert_holds(
        &words(server.cli(&["queue", "list"]).await.stdout),
        "default open - 0 1 ",
    );

    for arguments in [
        &["list"][..],
        &["cluster", "list"],
        &["queue", "list"],
        &["get", &waiting],
    ] {
        let table = Process::run(server.command(arguments).env("COLUMNS", "72"))
            .await
            .stdout;
        assert!(
            table.lines().count() > 1 && table.lines().all(|line| line.chars().count() <= 72),
            "{table}"
        );
    }
    let narrow = Process::run(server.command(&["list"]).env("COLUMNS", "72"))
        .await
        .stdout;
    assert_eq!(narrow.lines().count(), 3, "{narrow}");
    assert_holds(&narrow, &waiting);
    assert!(
        narrow.contains("succeeded") && !narrow.contains("OWNER"),
        "{narrow}"
    );

    for (since, count) in [("2020-01-31", 3), ("2999-01-31 22:00", 1)] {
        assert_eq!(
            server
                .cli(&["list", "--since", since])
                .await
                .stdout
                .lines()
                .count(),
            count
        );
    }
}

#[tokio::test]
async fn a_failure_is_told_by_its_exception_its_runs_and_its_times() {
    let server = Server::local().await;
    let script = r#"printf 'run '; sleep 1.5; echo $REGATTA_ATTEMPT; echo "[rank0]: KeyError: 'lr'"
        echo 'torch.errors.ChildFailedError: '; exit 1"#;
    let retry = json!({"retry": {"limit": 1, "backoff": "4s"}});
    let id = server.submit(with(job(script), retry)).await;
    let failed = server.reaches(&id, "failed").await;
    assert_holds(
        &server.cli(&["why", &id]).await.stdout,
        "Its last error: [rank0]: KeyError: 'lr'\n",
    );

    let time = |field: &str| {
        text(&failed[field])
            .parse::<regatta_model::DateTime>()
            .unwrap()
    };
    let whole = (time("finishedAt") - time("startedAt")).num_seconds();
    assert!(
        (2..=whole - 4).contains(&failed["ranSeconds"].as_i64().unwrap()),
        "{failed:#}"
    );

    let log = server
        .cli(&["logs", &id, "--run", "all", "--timestamps"])
        .await;
    assert_eq!(log.stderr, "regatta: run 2 begins\n");
    let stamped =
        regex::Regex::new(r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} run [12]$").unwrap();
    assert_eq!(stamped.find_iter(&log.stdout).count(), 2, "{}", log.stdout);
}

#[tokio::test]
async fn a_misspelt_program_and_an_ingress_without_a_domain_are_named_plainly() {
    let server = Server::local().await;
    let fields = json!({"ports": [{"port": 6006, "ingress": true}]});
    let id = server.submit(with(job(["pyhton"]), fields)).await;
    let failed = server.reaches(&id, "failed").await;
    assert_holds(
        text(&failed["reason"]["message"]),
        "could not start: the program `pyhton` is not found.",
    );
    assert_holds(
        text(&failed["warnings"][0]),
        "cluster default has no domain",
    );
}
