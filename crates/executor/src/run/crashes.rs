//! A run whose driver panics is leased again and gets a new one, but only a few times.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::FutureExt;
use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::protocol::{Lease, Progress, Report};
use regatta_model::reason::ReasonCode;
use tokio::sync::watch;

use super::{Orders, StartPermit, drive};
use crate::term::Shared;

const MOST_CRASHES: u32 = 3;

/// How often each run's driver has panicked in this tenure.
#[derive(Default)]
pub struct Crashes(Mutex<HashMap<RunId, u32>>);

impl Crashes {
    fn counts(&self) -> MutexGuard<'_, HashMap<RunId, u32>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Drives a run to its end, or ends it if its drivers keep panicking.
pub async fn drive_guarded(
    shared: Arc<Shared>,
    lease: Box<Lease>,
    orders: watch::Receiver<Orders>,
    start_permit: StartPermit,
) {
    let run = lease.run.clone();
    let crashes = shared.crashes.counts().remove(&run).unwrap_or(0);
    if crashes >= MOST_CRASHES {
        return Box::pin(give_up(&shared, &lease)).await;
    }
    if AssertUnwindSafe(drive(shared.clone(), lease.into(), orders, start_permit))
        .catch_unwind()
        .await
        .is_err()
    {
        tracing::error!("the run's driver crashed, and the run will be leased again");
        shared.crashes.counts().insert(run, crashes + 1);
    }
}

/// Only the server is told, since the run's objects may be what causes the panic. The sweeper then removes them.
async fn give_up(shared: &Shared, lease: &Lease) {
    let message = format!(
        "Regatta's executor crashed {MOST_CRASHES} times on this run, and its pods are being removed. \
         This is a bug in Regatta; the executor's log has the cause."
    );
    let outcome = Outcome::new(Verdict::Aborted, ReasonCode::LeftRunning, message);
    let report = Report {
        run: lease.run.clone(),
        objects: lease.objects.clone(),
        endpoints: Vec::new(),
        completion: None,
        tasks: Vec::new(),
        progress: Progress::Ended {
            outcome,
            logs_complete: false,
        },
    };
    shared.reporter.send(report).await;
}
