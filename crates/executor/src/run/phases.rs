//! The driver's state machine: its phases, and every transition between them.

use std::sync::Arc;

use regatta_model::job::run::{Hold, Outcome};
use regatta_model::protocol::Lease;
use tokio::sync::watch;

use super::context::TermContext;
use super::driver::{Driver, Halt};
use super::orders::Orders;
use super::submitter::StartPermit;

/// A lease can be a megabyte, so only the phases that need it hold it.
enum Phase {
    /// The run's objects are created, held back, and recorded with the server.
    Launch(Arc<Lease>),
    /// The objects that an earlier driver has recorded are taken over.
    Adopt(Arc<Lease>),
    /// The recorded workloads are let go, unless they have been already.
    Release(Arc<Lease>),
    /// The run is followed until it has an outcome.
    Observe,
    /// The pods of a run that has failed are kept for a shell.
    Hold(Box<Hold>),
    /// The pods are stopped, the logs are stored, and the run's end is reported.
    TearDown(Box<Outcome>),
    Done,
}

impl Phase {
    fn first(lease: Arc<Lease>) -> Self {
        if lease.objects.is_empty() {
            Self::Launch(lease)
        } else {
            Self::Adopt(lease)
        }
    }
}

/// Takes a run from its lease to its end.
pub(super) async fn drive(
    context: Arc<TermContext>,
    lease: Arc<Lease>,
    orders: watch::Receiver<Orders>,
    start_permit: StartPermit,
) {
    let mut driver = Driver::new(context, &lease, orders, start_permit);
    let mut phase = Phase::first(lease);
    while !matches!(phase, Phase::Done) {
        phase = step(&mut driver, phase).await;
    }
}

/// Does the work of one phase, and returns the next.
///
/// A run spends nearly all of its time in `Observe`. The work of the other phases is boxed, so that
/// thousands of runs do not each hold its memory.
async fn step(driver: &mut Driver, phase: Phase) -> Phase {
    let next = match phase {
        Phase::Launch(lease) => {
            let launched = Box::pin(driver.launch(&lease)).await;
            launched.map(|()| Phase::Release(lease))
        }
        Phase::Adopt(lease) => {
            Box::pin(driver.adopt(&lease)).await;
            Ok(match lease.hold.clone() {
                Some(hold) => Phase::Hold(Box::new(hold)),
                None => Phase::Release(lease),
            })
        }
        Phase::Release(lease) => {
            let released = Box::pin(driver.release(&lease)).await;
            released.map(|()| Phase::Observe)
        }
        Phase::Observe => match driver.observe().await {
            Halt::Stop(outcome) => match driver.hold_for(&outcome) {
                Some(hold) => Ok(Phase::Hold(Box::new(hold))),
                None => Ok(Phase::TearDown(outcome)),
            },
            Halt::Obsolete => Err(Halt::Obsolete),
        },
        Phase::Hold(hold) => {
            let outcome = Box::pin(driver.hold(*hold)).await;
            outcome.map(|outcome| Phase::TearDown(Box::new(outcome)))
        }
        Phase::TearDown(outcome) => {
            // The run is stopping already, so a halt can only mean that nothing is left to report.
            let _ = Box::pin(driver.tear_down(*outcome)).await;
            Ok(Phase::Done)
        }
        Phase::Done => Ok(Phase::Done),
    };
    match next {
        Ok(phase) => phase,
        Err(Halt::Stop(outcome)) => Phase::TearDown(outcome),
        Err(Halt::Obsolete) => Phase::Done,
    }
}
