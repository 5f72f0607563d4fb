//! Turning rows into the scheduler's jobs, so that equal jobs share one shape and one reason.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use regatta_model::reason::Reason;
use regatta_model::units::duration::Period;
use regatta_scheduler::{Job, RunningJob, Shape, WaitingJob};

use crate::db::jobs::timeout_within;
use crate::db::scheduling::admission::{JobRow, RunRow};

#[derive(PartialEq, Eq, Hash)]
struct Key {
    queue: String,
    /// The database's hash of most of the shape. Shapes with one key can still differ.
    digest: i64,
}

#[derive(Default)]
pub struct Shapes {
    known: HashMap<Key, Weak<Shape>>,
    /// How many were left when those that no job has were last dropped.
    in_use: usize,
    /// Rows come line by line, and most jobs of a line wait for the same reason.
    last_reason: Option<Arc<Reason>>,
}

impl Shapes {
    pub fn waiting(&mut self, row: JobRow) -> WaitingJob {
        if self.last_reason.as_deref() != Some(&row.reason) {
            self.last_reason = Some(Arc::new(row.reason.clone()));
        }
        WaitingJob {
            reason: self.last_reason.clone(),
            ..WaitingJob::new(self.job(row))
        }
    }

    pub fn running(&mut self, row: RunRow) -> RunningJob {
        RunningJob {
            job: self.job(row.job),
            attempt: row.attempt,
            cluster: row.cluster,
            pool: row.pool,
            domains: row.domains,
            admitted_at: row.admitted_at,
            started_at: row.started_at,
            is_stopping: row.is_stopping,
            is_held: row.is_held,
            is_over_budget: row.is_over_budget,
            finished_pods: row.finished_pods.unsigned_abs(),
            given_back: row.given_back,
        }
    }

    fn job(&mut self, row: JobRow) -> Job {
        let key = Key {
            queue: row.queue.clone(),
            digest: row.shape,
        };
        let longest = row.longest_seconds;
        let shape = Shape {
            queue: row.queue,
            owner: row.owner,
            requests: row.requests,
            demand: row.demand,
            timeout: longest.map(|seconds| timeout_within(seconds, row.grace_seconds)),
            longest: longest.map(period),
            is_protected: !row.preemptible,
        };
        Job {
            id: row.id,
            number: row.number,
            priority: row.priority,
            submitted_at: row.created_at,
            shape: self.share(key, shape),
        }
    }

    fn share(&mut self, key: Key, shape: Shape) -> Arc<Shape> {
        let known = self.known.get(&key).and_then(Weak::upgrade);
        if let Some(known) = known.filter(|known| **known == shape) {
            return known;
        }
        if self.known.len() > 2 * self.in_use {
            self.known.retain(|_, shape| shape.strong_count() > 0);
            self.in_use = self.known.len();
        }
        // Parsing leaves room for four items in each list, and a clone has none to spare.
        let shape = Arc::new(shape.clone());
        self.known.insert(key, Arc::downgrade(&shape));
        shape
    }
}

pub fn period(seconds: i64) -> Period {
    Period::seconds(seconds.unsigned_abs())
}
