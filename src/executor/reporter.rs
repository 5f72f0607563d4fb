//! Sends the reports of all runs in batches.

use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::retry::{Backoff, until_answered};
use crate::model::protocol::{Ack, ControlPlane, Fence, Report};

const BATCH: usize = 100;
/// Reports that keep coming faster than this are gathered, since a batch costs the server little more than one.
const PER_REPORT: Duration = Duration::from_millis(25);
const LONGEST_REST: Duration = Duration::from_millis(250);
const SAVED_REST: Duration = Duration::from_secs(1);

type Waiting = (Report, oneshot::Sender<Ack>);

#[derive(Clone)]
pub struct Reporter(mpsc::UnboundedSender<Waiting>);

/// It needs no bound, since each driver waits for its answer.
pub struct Outbox(mpsc::UnboundedReceiver<Waiting>);

pub fn channel() -> (Reporter, Outbox) {
    let (sender, receiver) = mpsc::unbounded_channel();
    (Reporter(sender), Outbox(receiver))
}

impl Reporter {
    /// Waits until the server has recorded the report, however long that takes.
    pub async fn send(&self, report: Report) -> Ack {
        let mut backoff = Backoff::default();
        loop {
            match self.send_once(report.clone()).await {
                Ack::TryAgain => backoff.pause().await,
                ack => return ack,
            }
        }
    }

    async fn send_once(&self, report: Report) -> Ack {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send((report, reply));
        match answer.await {
            Ok(ack) => ack,
            // The tenure is over. Any answer made up here would have the driver act on a run that is not ours.
            Err(_) => std::future::pending().await,
        }
    }
}

impl Outbox {
    pub async fn deliver(mut self, control: &dyn ControlPlane, fence: Fence) {
        let (mut batch, mut next) = (Vec::new(), Instant::now() - SAVED_REST);
        while self.0.recv_many(&mut batch, BATCH).await > 0 {
            let (reports, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
            for (reply, ack) in replies.into_iter().zip(until_answered(|| control.report(fence, &reports)).await) {
                let _ = reply.send(ack);
            }
            next = next.max(Instant::now() - SAVED_REST) + (PER_REPORT * reports.len() as u32).min(LONGEST_REST);
            next = next.min(Instant::now() + LONGEST_REST);
            if next > Instant::now() && self.0.len() < BATCH / 2 {
                tokio::time::sleep_until(next).await;
            }
        }
    }
}
