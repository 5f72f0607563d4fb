//! Bounds how many runs have their objects created at once, and knows how many wait for that.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use regatta_model::job::spec::JobSpec;
use tokio::sync::{Semaphore, SemaphorePermit};

/// How long one trial of a pod stands for others like it.
const TRIAL_LASTS: Duration = Duration::from_secs(30);
/// A run counts once more in the backlog for each this much of its spec, which it holds until it has been created.
const SPEC_BYTES_PER_PLACE: usize = 128 << 10;

/// Held by a run until the cluster has made a pod for it, or has had its time. So a cluster gets no more than it digests.
pub struct StartPermit {
    backlog: Arc<AtomicUsize>,
    places: usize,
}

impl Drop for StartPermit {
    fn drop(&mut self) {
        self.backlog.fetch_sub(self.places, Ordering::SeqCst);
    }
}

pub struct Submitter {
    turns: Semaphore,
    backlog: Arc<AtomicUsize>,
    passed: Mutex<HashMap<String, Instant>>,
}

impl Submitter {
    pub fn new(at_once: usize) -> Self {
        Self {
            turns: Semaphore::new(at_once),
            backlog: Arc::default(),
            passed: Mutex::default(),
        }
    }

    pub fn enlist(&self, spec: &JobSpec) -> StartPermit {
        let places =
            1 + serde_json::to_vec(spec).map_or(0, |json| json.len()) / SPEC_BYTES_PER_PLACE;
        self.backlog.fetch_add(places, Ordering::SeqCst);
        StartPermit {
            backlog: self.backlog.clone(),
            places,
        }
    }

    pub fn backlog(&self) -> usize {
        self.backlog.load(Ordering::SeqCst)
    }

    pub(super) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }

    pub(super) fn has_passed(&self, likeness: &str) -> bool {
        let mut passed = self.passed.lock().unwrap_or_else(PoisonError::into_inner);
        passed.retain(|_, time| time.elapsed() < TRIAL_LASTS);
        passed.contains_key(likeness)
    }

    pub(super) fn note_pass(&self, likeness: String) {
        self.passed
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(likeness, Instant::now());
    }
}
