//! How long `srun` takes to start tasks on pods that are up.

use serde_json::json;

use crate::figures::{beside, bounded, percentile};
use crate::rig::{clear, settings};
use crate::support::cluster::Namespace;
use crate::support::{job, with};

/// The script times each launch itself. A loop in one shell starts as many processes, for comparison.
const SCRIPT: &str = r#"#!/bin/sh -e
now() { cut -d' ' -f1 /proc/uptime; }
for turn in $(seq 21); do
    began=$(now); tasks=$(srun /bin/echo | wc -l); echo "srun $began $(now)"
    [ "$tasks" = 64 ]
    began=$(now); for task in $(seq 64); do /bin/echo & done | wc -l >/dev/null; echo "shell $began $(now)"
done"#;

pub async fn measure() {
    let namespace = Namespace::create().await;
    let server = namespace.server(settings()).await;
    let fields = json!({"framework": "slurm", "replicas": 8, "slurm": {"tasksPerNode": 8}});
    let id = server.run(with(job(SCRIPT), fields)).await;
    let log = server.log(&id, "task=node-0").await;
    let times_of = |launcher: &str| -> Vec<f64> {
        let lines = log
            .lines()
            .filter_map(|line| line.strip_prefix(launcher)?.split_once(' '));
        let seconds = |text: &str| text.parse::<f64>().unwrap();
        lines
            .map(|(began, ended)| 1000.0 * (seconds(ended) - seconds(began)))
            .collect()
    };
    let median = |launcher: &str| percentile(times_of(launcher), 0.5);
    beside(
        "`srun` of 64 tasks on 8 pods, median, ms",
        median("srun "),
        Some(median("shell ")),
    );
    bounded(
        "The slowest of those, ms",
        percentile(times_of("srun "), 1.0),
        1000.0,
    );
    clear(&namespace).await;
}
