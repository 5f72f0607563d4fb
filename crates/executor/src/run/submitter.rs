//! Paces the creation of objects, so that a cluster gets no more runs than it can take in.
//!
//! The submitter bounds how many runs have their objects created at once, and counts the *backlog*
//! of runs that have no pod yet. The term asks for no more runs while the backlog is large.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use regatta_model::job::spec::JobSpec;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

/// The dry run of one pod stands for others like it for this long.
const DRY_RUN_LASTS: Duration = Duration::from_secs(30);
/// A run holds its spec until it has been created, so it takes one more place in the backlog for
/// each this many bytes of it.
const SPEC_BYTES_PER_PLACE: usize = 128 << 10;

/// A run's places in the backlog. The run holds them until the cluster has made a pod for it, or
/// has had the time to.
pub struct StartPermit {
    backlog: Arc<AtomicUsize>,
    places: usize,
}

impl Drop for StartPermit {
    fn drop(&mut self) {
        self.backlog.fetch_sub(self.places, Ordering::SeqCst);
    }
}

/// Pods that agree in these fields are taken to fare alike in a dry run.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct DryRunKey {
    pub namespace: String,
    pub owner: String,
    pub role: String,
    pub image: String,
}

pub struct Submitter {
    turns: Semaphore,
    backlog: Arc<AtomicUsize>,
    passed_dry_runs: Mutex<HashMap<DryRunKey, Instant>>,
}

impl Submitter {
    pub fn new(parallel_starts: usize) -> Self {
        Self {
            turns: Semaphore::new(parallel_starts),
            backlog: Arc::default(),
            passed_dry_runs: Mutex::default(),
        }
    }

    /// Adds a run to the backlog, until the permit is dropped.
    pub fn start_permit(&self, spec: &JobSpec) -> StartPermit {
        let spec_bytes = serde_json::to_vec(spec).map_or(0, |json| json.len());
        let places = 1 + spec_bytes / SPEC_BYTES_PER_PLACE;
        self.backlog.fetch_add(places, Ordering::SeqCst);
        StartPermit {
            backlog: self.backlog.clone(),
            places,
        }
    }

    pub fn backlog(&self) -> usize {
        self.backlog.load(Ordering::SeqCst)
    }

    /// Waits for a turn to render and create a run's objects.
    pub(super) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }

    pub(super) fn has_passed_dry_run(&self, key: &DryRunKey) -> bool {
        let mut passed = self.passed_dry_runs.lock();
        passed.retain(|_, passed_at| passed_at.elapsed() < DRY_RUN_LASTS);
        passed.contains_key(key)
    }

    pub(super) fn note_passed_dry_run(&self, key: DryRunKey) {
        self.passed_dry_runs.lock().insert(key, Instant::now());
    }
}
