//! A real trace under several set-ups, through `regatta simulate`.
//!
//! The trace has no users, timeouts or cluster size, so those are assumed here.

use std::fmt::Write;
use std::path::Path;
use std::time::Instant;

use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::figures::{beside, bounded};
use crate::support::process::regatta;
use crate::support::{items, with};

const NODES: u32 = 176;
const GPUS_PER_NODE: u32 = 8;
/// Each job is given the first of these timeouts that it stays within.
const TIMEOUT_HOURS: [u32; 7] = [1, 4, 12, 24, 72, 168, 720];
const FORECAST_EVERY: &str = "100";

#[derive(Deserialize)]
struct Row {
    submission_time: f64,
    duration: f64,
    num_gpu: u32,
}

/// Joins the files into one trace, in which each file's jobs belong to one user.
fn join(folder: &Path) -> String {
    let mut files: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    files.retain(|file| file.extension().is_some_and(|it| it == "csv"));
    files.sort();
    let mut trace = "submission_time,duration,num_gpu,user,timeout\n".to_owned();
    for (user, file) in files.iter().enumerate() {
        for row in csv::Reader::from_path(file).unwrap().deserialize() {
            let Row {
                submission_time,
                duration,
                num_gpu,
            } = row.unwrap();
            let is_enough = |hours: &&u32| f64::from(**hours) * 3600.0 >= duration;
            let hours = TIMEOUT_HOURS.iter().find(is_enough).unwrap();
            writeln!(
                trace,
                "{submission_time},{duration},{num_gpu},{user},{hours}h"
            )
            .unwrap();
        }
    }
    trace
}

fn simulate(folder: &Path, more: &[&str]) -> Value {
    let mut command = regatta(folder);
    command
        .current_dir(folder)
        .args([
            "simulate",
            "--setup",
            "setup.json",
            "--trace",
            "trace.csv",
            "-o",
            "json",
        ])
        .args(["--nodes", &NODES.to_string()])
        .args(more);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

pub async fn measure() {
    let Some(source) = std::env::var_os("REGATTA_TRACE") else {
        return eprintln!("REGATTA_TRACE is not set, so no trace is replayed");
    };
    let folder = TempDir::new().unwrap();
    let folder = folder.path();
    std::fs::write(folder.join("trace.csv"), join(source.as_ref())).unwrap();

    for (name, settings) in [
        ("Strict order", json!({"order": "strict"})),
        ("Backfill", json!({})),
        ("Backfill and history", json!({"usageHalfLife": "7d"})),
    ] {
        let queue = json!({"name": "default", "quota": {"gpu": NODES * GPUS_PER_NODE}});
        let setup = json!({"queues": [with(queue, settings)]});
        std::fs::write(folder.join("setup.json"), setup.to_string()).unwrap();
        let began = Instant::now();
        let report = simulate(folder, &[]);
        let row = |what: &str, figure: &Value, factor: f64| {
            beside(
                &format!("{name}: {what}"),
                figure.as_f64().unwrap() * factor,
                None,
            );
        };
        let all = &report["queues"][0];
        let replayed = format!("{name}: replaying {} jobs (s)", all["jobs"]);
        bounded(&replayed, began.elapsed().as_secs_f64(), 60.0);
        assert_eq!(all["neverStarted"], 0);

        let largest = items(&report["sizes"]).last().unwrap();
        let in_hours = 1.0 / 3600.0;
        row("mean wait (h)", &all["meanWaitSeconds"], in_hours);
        row("95th percentile (h)", &all["p95WaitSeconds"], in_hours);
        row("longest wait (h)", &all["maxWaitSeconds"], in_hours);
        row(
            "mean wait of the largest jobs (h)",
            &largest["meanWaitSeconds"],
            in_hours,
        );
        row(
            "longest wait of those (h)",
            &largest["maxWaitSeconds"],
            in_hours,
        );
        row("utilisation (%)", &all["utilisation"], 100.0);
        row(
            "utilisation while jobs wait (%)",
            &all["utilisationWhileWaiting"],
            100.0,
        );

        let forecasts = simulate(folder, &["--forecasts", FORECAST_EVERY])["forecasts"].take();
        let made = forecasts["made"].as_f64().unwrap();
        row("forecasts made", &forecasts["made"], 1.0);
        row("started by `latest` (%)", &forecasts["held"], 100.0 / made);
        row(
            "started before `earliest` (%)",
            &forecasts["early"],
            100.0 / made,
        );
    }
}
