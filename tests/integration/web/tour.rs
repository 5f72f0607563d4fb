//! Every page of a busy server, wide and narrow, light and dark.

use serde_json::{Value, json};

use super::browser;
use crate::support::server::Server;
use crate::support::{job, with};

const TRAINING: &str = concat!(
    "for i in $(seq 40); do ",
    r"printf 'epoch %s/40  \033[36mloss\033[0m=0.%s  \033[32maccuracy\033[0m 0.%s\n' ",
    "$i $((990 - i * 19)) $((500 + i * 11)); done; exec sleep 600",
);

/// This SQL adds a month of usage and a second cluster, so that their pages have something to show.
const PAST: &str = r#"
    INSERT INTO usage
    SELECT 'old', 1, queue, 'nightly', '{}', ARRAY[8, 32, gpus],
           now() - day * interval '1 day',
           now() - day * interval '1 day' + (day * 7 % 11 + 4) * interval '1 hour'
    FROM generate_series(1, 29) day, (VALUES ('vision', 6), ('speech', 2)) queues (queue, gpus);
    INSERT INTO clusters (name, settings, token_digest, held_until, nodes, capacity)
    VALUES (
        'west', '{"name": "west", "cordoned": true}', 'x', now() + interval '1 hour',
        '[{"name": "gpu-1",
           "capacity": {"cpu": "64", "memory": "512Gi", "gpu": "8"},
           "room": {"cpu": "40", "memory": "300Gi", "gpu": "3"}},
          {"name": "gpu-2",
           "state": "unreachable",
           "capacity": {"cpu": "64", "memory": "512Gi", "gpu": "8"}}]',
        '{"nodes": 2,
          "readyNodes": 1,
          "total": {"cpu": "64", "memory": "512Gi", "gpu": "8"},
          "free": {"cpu": "40", "memory": "300Gi", "gpu": "3"}}'
    );
    UPDATE clusters SET reported_fence = fence, nodes = nodes WHERE name = 'west'"#;

#[tokio::test]
async fn every_page_shows_its_facts_fits_a_phone_and_loads_nothing_from_elsewhere() {
    let server = Server::local().await;
    for name in ["vision", "speech"] {
        server
            .post(
                "/queues",
                json!({
                    "name": name,
                    "cohort": "lab",
                    "quota": {"cpu": 64, "memory": "256Gi", "gpu": 8},
                }),
            )
            .await
            .expect(201);
    }
    server.database.execute(PAST).await;
    let named = |name: &str, queue: &str, gpus: u32, command: &str| {
        with(
            job(command),
            json!({
                "name": name,
                "queue": queue,
                "resources": {"cpu": 8, "memory": "32Gi", "gpu": gpus},
            }),
        )
    };
    server
        .run(named("prepare the data set", "vision", 1, "true"))
        .await;
    let crash = concat!(
        "echo 'loading checkpoint'; ",
        r"printf '\033[31mRuntimeError\033[0m: shapes (32, 512) and (768, 10) do not match\n'; ",
        "exit 1",
    );
    let failed = server
        .submit(with(
            named("fine-tune the encoder", "speech", 2, crash),
            json!({"retry": {"limit": 1}}),
        ))
        .await;
    server.reaches(&failed, "failed").await;
    server
        .submit(with(
            named("learning rate sweep", "speech", 1, "exec sleep 600"),
            json!({"array": 3, "jobSet": "rates"}),
        ))
        .await;
    let fields = json!({
        "framework": "pytorch",
        "replicas": 3,
        "metrics": ["loss"],
        "labels": {"team": "vision"},
        "ports": [{"name": "board", "port": 6006}],
    });
    let running = server
        .submit(with(
            named("resnet-50, 3 nodes", "vision", 4, TRAINING),
            fields,
        ))
        .await;
    server.logged(&running, "epoch 40/40").await;
    let waiting = server
        .submit(named("vision transformer, large", "vision", 4, "true"))
        .await;
    server.until(&waiting, "/reason/code", "quota").await;

    let browser = browser(&server).await;
    let pages = [
        ("jobs", "/".to_owned(), "it needs 4 gpu and 1 is available"),
        ("waiting", format!("/jobs/{waiting}"), "is 3 GPU short"),
        ("failed", format!("/jobs/{failed}"), "RuntimeError: shapes"),
        ("running", format!("/jobs/{running}"), ":6006"),
        ("log", format!("/jobs/{running}/log"), "epoch 40/40"),
        (
            "spec",
            format!("/jobs/{running}/spec"),
            "completionMode: Indexed",
        ),
        ("charts", format!("/jobs/{running}/charts"), "least 0.23"),
        ("outputs", format!("/jobs/{running}/outputs"), "No files"),
        ("sets", "/sets".to_owned(), "3 running"),
        ("set", "/set?name=rates".to_owned(), "learning rate sweep-2"),
        ("schedules", "/schedules".to_owned(), "Add a schedule"),
        ("queue", "/queues/vision".to_owned(), "Each user's share"),
        (
            "settings",
            "/queues/vision/settings".to_owned(),
            "cohort: lab",
        ),
        ("windows", "/windows".to_owned(), "Plan a window"),
        ("users", "/users".to_owned(), "administrator"),
        ("user", "/users/root".to_owned(), "Give a role"),
        ("secrets", "/secrets".to_owned(), "Store a secret"),
        ("notifications", "/notifications".to_owned(), "Slack"),
        ("submit", "/submit".to_owned(), "Framework"),
        ("queues", "/queues".to_owned(), "12 of 8"),
        ("clusters", "/clusters".to_owned(), "3 of 8"),
        ("usage", "/usage".to_owned(), "GPU-hours by queue"),
        ("tokens", "/tokens".to_owned(), "this browser"),
        ("docs", "/docs".to_owned(), "/api/v1/jobs/{id}/logs"),
        ("missing", "/jobs/nothing".to_owned(), "There is no job"),
    ];
    for (look, width, background) in [
        ("wide", 1280, "rgb(245, 246, 248)"),
        ("narrow", 390, "rgb(15, 19, 24)"),
    ] {
        browser.resize(width, 800).await;
        for (name, path, fact) in &pages {
            browser.visit(path).await;
            browser.sees("main", fact).await;
            browser.screenshot(&format!("{look}-{name}")).await;
            let state = "[
                document.documentElement.scrollWidth <= innerWidth,
                getComputedStyle(document.body).backgroundColor,
                performance.getEntriesByType('resource')
                    .every(entry => entry.name.startsWith(location.origin))
            ]";
            assert_eq!(
                browser.evaluate(state).await,
                json!([true, background, true]),
                "{look} {name}"
            );
        }
        browser.click("#theme").await;
    }
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}
