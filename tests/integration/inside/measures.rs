//! Statistics, the idle rule, metrics and progress.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::pytorch::CORES;
use crate::support::server::Server;
use crate::support::{
    IMAGE, assert_holds, check, column, eventually, items, job, setting, text, with,
};

/// Holds 48 MiB for a few seconds, while one core spins.
const WORK: &str = "dd if=/dev/zero bs=48M count=1 2>/dev/null | { timeout 7 sh -c 'while :; do :; done' || true; } 2>/dev/null";

pub async fn assert_use_is_measured(server: &Server) {
    let finished = server
        .cli(&[
            "run", "--image", IMAGE, "--cpu", "500m", "--memory", "256Mi", "--", WORK,
        ])
        .await;
    assert_holds(&finished.stderr, " of 0.5 CPUs (");
    let id = text(&server.read("/jobs").await["items"][0]["id"]).to_owned();
    assert_eq!(server.log(&id, "").await, "");

    let task = server.read(&format!("/jobs/{id}/efficiency")).await["tasks"][0].take();
    let figure = |pointer: &str| task.pointer(pointer).and_then(Value::as_f64).unwrap();
    assert!(
        (48.0..80.0).contains(&(figure("/memory/peak") / 1_048_576.0)),
        "{task}"
    );
    assert!((0.02..1.2).contains(&figure("/cpu/mean")), "{task}");
    let statistics = server.read(&format!("/jobs/{id}/statistics")).await;
    assert_eq!(
        column(&statistics, "/metric"),
        json!(["cpu_usage_rate", "memory_usage_rate", "memory_usage"])
    );
    assert!(
        items(&statistics["items"][0]["points"]).len() >= 3,
        "{statistics}"
    );
    assert_holds(&server.cli(&["stats", &id]).await.stdout, "memory    256Mi");
    assert_holds(
        &server.cli(&["get", &id]).await.stdout,
        " of 256Mi of memory (",
    );

    let usage = server.read("/usage").await["items"][0].take();
    let core_seconds = usage["usedCpuHours"].as_f64().unwrap() * 3600.0;
    assert!(
        (core_seconds - figure("/cpu/mean") * figure("/seconds")).abs() < 0.01,
        "{usage}"
    );
    assert!(usage["memoryEfficiency"].as_f64().unwrap() < 0.4, "{usage}");
    assert_eq!(usage["usedGpuHours"], Value::Null);
    let csv = server.cli(&["usage", "--csv", "--used"]).await.stdout;
    let widths: Vec<usize> = csv.lines().map(|line| line.split(',').count()).collect();
    assert_eq!(widths, [15, 15], "{csv}");
}

#[tokio::test]
async fn use_is_measured_and_reported_beside_the_request() {
    assert_use_is_measured(&Server::local().await).await;
}

/// The local back end runs the `nvidia-smi` of the server's own `PATH`, which is a script here.
#[tokio::test]
async fn idle_gpus_are_warned_of_or_suspended_and_unknown_ones_are_left_alone() {
    let mut server = Server::local().await;
    let answer = server.home().join("answer");
    let program = server.home().join("nvidia-smi");
    std::fs::write(&program, format!("#!/bin/sh\ncat {}\n", answer.display())).unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    std::fs::write(&answer, "0, 1024, 81559\n").unwrap();
    server.restart_with_home_in_path().await;

    let queue = |name, action| json!({"name": name, "idle": {"below": 10, "after": "3s", "action": action}});
    server
        .post("/queues", queue("lenient", "warn"))
        .await
        .expect(201);
    server
        .post("/queues", queue("strict", "suspend"))
        .await
        .expect(201);
    let start =
        |queue, gpus| super::sleeper(&server, json!({"queue": queue, "resources": {"gpu": gpus}}));
    let half_known = start("strict", 2).await;
    let warned = start("lenient", 1).await;
    let suspended = start("strict", 1).await;

    assert_eq!(
        server.until(&warned, "/reason/code", "gpu_idle").await["state"],
        "running"
    );
    assert_holds(
        text(&server.reaches(&suspended, "suspended").await["reason"]["message"]),
        "below 10% for 3s",
    );
    std::fs::write(&answer, "90, 2048, 81559\n").unwrap();
    server.until(&warned, "/reason/code", "running").await;
    assert_eq!(server.job(&half_known).await["reason"]["code"], "running");
    assert_holds(
        &server.cli(&["stats", &warned]).await.stdout,
        "gpu memory  79.6Gi",
    );
}

#[tokio::test]
async fn metrics_carry_on_over_a_retry_and_order_a_set() {
    let server = Server::local().await;
    let script = r#"if [ -e "$REGATTA_CHECKPOINT_DIR/2" ]; then echo "step=2 loss=$RATE"; echo '{"step": 3, "loss": NaN}'; exit; fi
        echo 'step=1 loss=0.9 val_loss=7'; echo 'step=2 loss=0.8'; echo saved > "$REGATTA_CHECKPOINT_DIR/2"; exit 1"#;
    let metrics = json!({"metrics": ["loss", "accuracy"], "jobSet": "sweep", "env": {"SAME": "1", "RATE": "5e-1"}});
    let id = server
        .run(with(
            with(job(script), metrics.clone()),
            json!({"checkpoints": true, "retry": {"limit": 1}}),
        ))
        .await;
    let series = server.read(&format!("/jobs/{id}/metrics")).await["items"].take();
    assert_eq!(
        column(&series[0]["points"], "/value"),
        json!([0.9, 0.5, null])
    );
    assert_eq!(column(&series[0]["points"], "/run"), json!([1, 2, 2]));
    let shown = server.cli(&["metrics", &id]).await;
    assert_holds(&shown.stdout, "loss    nan     0.5  0.9");
    assert_holds(&shown.stderr, "`accuracy=NUMBER`");

    for rate in ["1.7976931348623157e+308", "9"] {
        server
            .run(with(
                with(job("printf loss=$RATE"), metrics.clone()),
                json!({"env": {"RATE": rate}}),
            ))
            .await;
    }
    let rates = async |query: &str| {
        column(
            &server
                .read(&format!("/jobsets/sweep/metrics?{query}"))
                .await,
            "/parameters/RATE",
        )
    };
    assert_eq!(
        rates("sort=loss").await,
        json!(["9", "1.7976931348623157e+308", "5e-1"])
    );
    assert_eq!(
        rates("sort=loss&descending").await,
        json!(["1.7976931348623157e+308", "9", "5e-1"])
    );
    let table = server
        .cli(&["metrics", "--set", "sweep", "--sort", "loss"])
        .await
        .stdout;
    assert!(table.contains("RATE") && !table.contains("SAME"), "{table}");
    server
        .get("/jobsets/sweep/metrics?sort=los")
        .await
        .expect(422);
    let stranger = server.user("stranger", &[("submit", "default")]).await;
    stranger
        .get("/jobsets/sweep/metrics?owner=root")
        .await
        .expect(404);
}

pub async fn assert_real_bars_are_read(server: &Server, packages: Value) {
    let _cores = CORES.lock().await;
    let spec = json!({
        "command": ["python", "train.py"],
        "files": {"train.py": include_str!("train.py")},
        "metrics": ["train_loss"],
        "resources": {"memory": "2Gi"},
    });
    let id = server.submit(with(with(job("true"), packages), spec)).await;
    eventually(async || {
        let listed = server.cli(&["list"]).await.stdout;
        check(
            listed.contains("scoring 25%, "),
            listed + &server.log(&id, "").await,
        )
    })
    .await;
    assert!(
        server.job(&id).await["progress"]["secondsLeft"]
            .as_u64()
            .unwrap()
            > 0
    );
    let points = server.read(&format!("/jobs/{id}/metrics")).await["items"][0]["points"].take();
    let ends_of_epochs: Value = items(&points)
        .iter()
        .filter(|point| point["step"] == 8.0)
        .cloned()
        .collect();
    assert_eq!(
        column(&ends_of_epochs, "/epoch"),
        json!([0.0, 1.0, 2.0]),
        "{points}"
    );
    assert_eq!(column(&ends_of_epochs, "/value"), json!([1.0, 0.5, 0.25]));
}

#[tokio::test]
async fn the_bars_of_lightning_and_tqdm_give_metrics_and_progress() {
    let path = format!("{}/bin:/usr/bin:/bin", setting("REGATTA_TEST_PYTORCH"));
    assert_real_bars_are_read(&Server::local().await, json!({"env": {"PATH": path}})).await;
}
