//! Checks what became of the jobs against what their programs wrote down.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures::StreamExt;
use serde_json::{Value, json};

use super::workload::{Fate, Site, Workload};
use crate::cluster::made_up_nodes::witnesses::{Run, executions};
use crate::support::cluster::Namespace;
use crate::support::nodes::made_up;
use crate::support::server::Server;
use crate::support::{PATIENCE, check, eventually, items, job, with};

/// The only reasons for which a log may have a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GapCause {
    PodDeleted,
    /// The job was cancelled before its node had reported the start, so its pod was removed at once.
    CancelledAsItStarted,
}

pub struct Counts {
    pub runs: usize,
    pub real_runs: usize,
    pub logs_with_gap: BTreeMap<GapCause, usize>,
}

struct Evidence<'a> {
    server: &'a Server,
    /// How many lines each run has printed.
    printed: BTreeMap<Run, usize>,
    deleted: &'a BTreeSet<Run>,
}

/// Waits for the jobs to end, and checks each. `deleted` has the runs whose pods the test deleted.
pub async fn check_jobs(
    server: &Server,
    site: &Site,
    workload: &Workload,
    deleted: &BTreeSet<Run>,
) -> Counts {
    until_all_have_ended(server).await;
    let stored = "SELECT count(*) FROM jobs WHERE labels ? 'workload'";
    assert_eq!(
        server.database.number(stored).await,
        workload.fates.len() as i64
    );
    let mut journal = site.read("all");
    let real_runs = executions(&journal).len();
    journal.extend(site.nodes.kubelet.journal.lock().iter().cloned());
    let evidence = Evidence {
        server,
        printed: executions(&journal),
        deleted,
    };
    let checks = workload
        .fates
        .iter()
        .map(|(id, fate)| evidence.check_job(id, *fate));
    let findings = futures::stream::iter(checks).buffer_unordered(4);
    let mut logs_with_gap = BTreeMap::new();
    // A long run is costly to repeat, so all of its faulty logs are shown.
    let mut faults = Vec::new();
    for finding in findings.concat().await {
        match finding {
            Ok(cause) => *logs_with_gap.entry(cause).or_default() += 1,
            Err(fault) => faults.push(fault),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
    Counts {
        runs: evidence.printed.len(),
        real_runs,
        logs_with_gap,
    }
}

/// Checks that each queue's whole quota is free, and that no job has anything in the cluster.
pub async fn check_nothing_is_held(server: &Server, site: &Site, namespace: &Namespace) {
    let all_gpus = json!({"queue": "made-up", "resources": {"gpu": site.gpus}});
    server.run(made_up(0.1, 0, all_gpus)).await;
    let all_cpus = json!({"resources": {"cpu": "60m"}});
    server.run(with(job("true"), all_cpus)).await;
    for resource in ["jobs", "pods", "configmaps"] {
        let of_any_job = format!("{resource}?labelSelector=regatta.dev%2Fjob-id");
        eventually(async || {
            let left = namespace.list(&of_any_job).await;
            check(items(&left).is_empty(), &left)
        })
        .await;
    }
}

/// Waits for as long as jobs keep ending.
async fn until_all_have_ended(server: &Server) {
    let mut fewest = i64::MAX;
    let mut progressed = Instant::now();
    while fewest > 0 {
        let left = server
            .database
            .number("SELECT count(*) FROM jobs WHERE finished_at IS NULL")
            .await;
        if left < fewest {
            fewest = left;
            progressed = Instant::now();
        }
        assert!(
            progressed.elapsed() < PATIENCE,
            "stuck: {:#}",
            server
                .read("/jobs?state=starting,running,stopping,queued&limit=3")
                .await
        );
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

impl Evidence<'_> {
    /// Checks how a job ended and what its runs logged, and explains each log that has a gap.
    /// A log that cannot be explained gives an error with all that is known of its run.
    async fn check_job(&self, id: &str, fate: Fate) -> Vec<Result<GapCause, String>> {
        let runs = self.server.history(id, "runs").await;
        self.check_ending(id, fate, &runs).await;
        let mut findings = Vec::new();
        for (run, line_count) in self.printed.range(Run::new(id, 0)..Run::new(id, u32::MAX)) {
            let log = self.server.log(id, &format!("run={}", run.attempt)).await;
            let record = &runs[run.attempt as usize - 1];
            let cause = match judge(&log, *line_count) {
                Log::Whole => continue,
                Log::HasMarkedGap => self.explain_gap(run, record).await,
                Log::Wrong => None,
            };
            let events = self.server.history(id, "events").await;
            findings.push(cause.ok_or_else(|| {
                format!("{run:?} printed {line_count} lines:\n{log}\n{record}\n{events}")
            }));
        }
        findings
    }

    async fn check_ending(&self, id: &str, fate: Fate, runs: &Value) {
        let job = self.server.job(id).await;
        let mut own_verdicts = Vec::new();
        for (attempt, record) in (1..).zip(items(runs)) {
            match record["outcome"]["verdict"].as_str() {
                Some(verdict @ ("succeeded" | "failed")) => own_verdicts.push(verdict),
                Some("cancelled") => {}
                _ => assert!(
                    self.deleted.contains(&Run::new(id, attempt)),
                    "a run of {id} was cut short, though its pod was not deleted: {record:#}"
                ),
            }
        }
        let found = json!({"state": job["state"], "code": job["exitCode"], "runs": own_verdicts});
        let wanted = match fate {
            Fate::Succeeds => json!({"state": "succeeded", "code": 0, "runs": ["succeeded"]}),
            Fate::Fails => json!({"state": "failed", "code": 3, "runs": ["failed", "failed"]}),
            Fate::IsCancelled => return assert_eq!(job["state"], "cancelled", "{runs:#}"),
        };
        assert_eq!(found, wanted, "{id}: {runs:#}");
        let last_run = Run::new(id, items(runs).len() as u32);
        assert!(
            self.printed.contains_key(&last_run),
            "{last_run:?} never ran"
        );
    }

    async fn explain_gap(&self, run: &Run, record: &Value) -> Option<GapCause> {
        if self.deleted.contains(run) {
            return Some(GapCause::PodDeleted);
        }
        let events = self.server.history(&run.job, "events").await;
        let was_seen_running = items(&events)
            .iter()
            .any(|event| event["attempt"] == run.attempt && event["state"] == "running");
        let is_cancelled = record["outcome"]["verdict"] == "cancelled";
        (is_cancelled && !was_seen_running).then_some(GapCause::CancelledAsItStarted)
    }
}

enum Log {
    Whole,
    HasMarkedGap,
    Wrong,
}

/// A log must have each of so many lines once and in order, or a marker in its place.
fn judge(log: &str, line_count: usize) -> Log {
    let mut last = 0;
    let mut is_after_gap = false;
    let mut verdict = Log::Whole;
    for line in log.lines() {
        if let Some(number) = line.strip_prefix("line ") {
            let number: usize = number.parse().unwrap();
            let is_in_place = number == last + 1 || (is_after_gap && number > last);
            if !is_in_place {
                return Log::Wrong;
            }
            last = number;
            is_after_gap = false;
        } else if line.starts_with("[regatta: ") {
            is_after_gap = true;
            verdict = Log::HasMarkedGap;
        }
    }
    if last < line_count && !is_after_gap {
        return Log::Wrong;
    }
    verdict
}
