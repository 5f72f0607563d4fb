//! Bounds how many runs have their objects created at once, and knows how many wait for that.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::{Semaphore, SemaphorePermit};

/// How long one trial of a pod stands for others like it.
const TRIAL_LASTS: Duration = Duration::from_secs(30);

/// Held by a run until the cluster has made a pod for it, or has had its time. So a cluster gets no more than it digests.
pub type Enlistment = Arc<()>;

pub struct Submitter {
    turns: Semaphore,
    enlisted: Arc<()>,
    passed: Mutex<HashMap<String, Instant>>,
}

impl Submitter {
    pub fn new(at_once: usize) -> Self {
        Self { turns: Semaphore::new(at_once), enlisted: Arc::default(), passed: Mutex::default() }
    }

    pub fn enlist(&self) -> Enlistment {
        self.enlisted.clone()
    }

    pub fn backlog(&self) -> usize {
        Arc::strong_count(&self.enlisted) - 1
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
        self.passed.lock().unwrap_or_else(PoisonError::into_inner).insert(likeness, Instant::now());
    }
}
