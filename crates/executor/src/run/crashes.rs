//! Contains a driver's panic. The run is leased again and gets a new driver, but only a few times.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use parking_lot::Mutex;
use regatta_model::job::run::{Outcome, RunId, Verdict};
use regatta_model::protocol::{Lease, Progress, Report};
use regatta_model::reason::ReasonCode;
use tokio::sync::watch;

use super::context::TermContext;
use super::orders::Orders;
use super::phases::drive;
use super::submitter::StartPermit;

const MAX_CRASHES: u32 = 3;

/// Counts how often each run's driver has panicked in this term.
#[derive(Default)]
pub struct Crashes(Mutex<HashMap<RunId, u32>>);

impl Crashes {
    /// Takes a run's count out, so that a run that ends well leaves no entry behind.
    fn take(&self, run: &RunId) -> u32 {
        self.0.lock().remove(run).unwrap_or(0)
    }

    fn set(&self, run: RunId, count: u32) {
        self.0.lock().insert(run, count);
    }
}

/// Drives a run to its end, or ends it at once if its drivers keep panicking.
pub async fn drive_guarded(
    context: Arc<TermContext>,
    crashes: Arc<Crashes>,
    lease: Arc<Lease>,
    orders: watch::Receiver<Orders>,
    start_permit: StartPermit,
) {
    let run = lease.run.clone();
    let earlier_crashes = crashes.take(&run);
    if earlier_crashes >= MAX_CRASHES {
        Box::pin(give_up(&context, &lease)).await;
        return;
    }
    let result = AssertUnwindSafe(drive(context, lease, orders, start_permit))
        .catch_unwind()
        .await;
    if result.is_err() {
        tracing::error!("the run's driver crashed, and the run will be leased again");
        crashes.set(run, earlier_crashes + 1);
    }
}

/// Tells the server that the run has ended. The run's objects may be what causes the panic, so they
/// are left for the sweeper to remove.
async fn give_up(context: &TermContext, lease: &Lease) {
    let message = format!(
        "Regatta's executor crashed {MAX_CRASHES} times on this run, and its pods are being \
         removed. This is a bug in Regatta; the executor's log has the cause."
    );
    let report = Report {
        run: lease.run.clone(),
        objects: lease.objects.clone(),
        endpoints: Vec::new(),
        completion: None,
        tasks: Vec::new(),
        progress: Progress::Ended {
            outcome: Outcome::new(Verdict::Aborted, ReasonCode::LeftRunning, message),
            logs_complete: false,
        },
    };
    context.reporter.send(report).await;
}
