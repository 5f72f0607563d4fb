//! Sends the reports of all runs to the server in batches.
//!
//! A report that has failed in a batch is repeated alone, so that it holds up no other.

use std::sync::Arc;
use std::time::Duration;

use regatta_model::protocol::{Ack, ControlPlane, Fence, Progress, ProtocolError, Report};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use crate::contact::Contact;
use crate::retry::Calls;

const MAX_BATCH: usize = 100;
/// Each report that is sent earns this much rest. Reports that keep coming faster are gathered,
/// since a batch costs the server little more than one report does.
const REST_PER_REPORT: Duration = Duration::from_millis(25);
const LONGEST_REST: Duration = Duration::from_millis(250);
/// Up to this much idle time counts as rest already taken, so that a short burst is not delayed.
const SAVED_REST: Duration = Duration::from_secs(1);
const PARALLEL_REPEATS: usize = 8;

struct QueuedReport {
    report: Report,
    reply: oneshot::Sender<Ack>,
}

pub struct Reporter {
    control: Arc<dyn ControlPlane>,
    contact: Arc<Contact>,
    fence: Fence,
    outbox: mpsc::UnboundedSender<QueuedReport>,
    /// Bounds how many reports are being repeated alone at one time.
    repeats: Semaphore,
}

/// The reports that wait to be sent. It needs no bound, since each driver waits for its answer.
pub struct Outbox(mpsc::UnboundedReceiver<QueuedReport>);

impl Reporter {
    /// Makes a reporter that sends nothing until its outbox is given to [`Self::deliver`].
    pub fn new(
        control: Arc<dyn ControlPlane>,
        contact: Arc<Contact>,
        fence: Fence,
    ) -> (Self, Outbox) {
        let (sender, receiver) = mpsc::unbounded_channel();
        let reporter = Self {
            control,
            contact,
            fence,
            outbox: sender,
            repeats: Semaphore::new(PARALLEL_REPEATS),
        };
        (reporter, Outbox(receiver))
    }

    /// Waits until the server has recorded the report.
    ///
    /// A run can neither start nor end without that. Any other report is given up on if it keeps
    /// failing while the server is there, and the answer is then `TryAgain`.
    pub async fn send(&self, report: Report) -> Ack {
        let (reply, answer) = oneshot::channel();
        let _ = self.outbox.send(QueuedReport {
            report: report.clone(),
            reply,
        });
        match answer.await {
            Ok(Ack::TryAgain) => Box::pin(self.repeat(report)).await,
            Ok(ack) => ack,
            // The term is over. A made-up answer would have the driver act on another's run.
            Err(_) => std::future::pending().await,
        }
    }

    /// Repeats one report alone. If the server keeps rejecting it, it is cut to its essentials.
    async fn repeat(&self, mut report: Report) -> Ack {
        let is_essential = matches!(report.progress, Progress::Created | Progress::Ended { .. });
        let mut calls = Calls::new(self.contact.clone(), "reports");
        let mut is_reduced = false;
        loop {
            calls.pause().await;
            let _turn = self.repeats.acquire().await;
            let error = match calls.make(self.send_alone(&report)).await {
                Ok(ack) => return ack,
                Err(error) => error,
            };
            if !calls.keep_failing() {
                continue;
            }
            if matches!(error, ProtocolError::Rejected(_)) && !is_reduced {
                report = report.reduced();
                is_reduced = true;
            } else if !is_essential {
                return Ack::TryAgain;
            }
        }
    }

    async fn send_alone(&self, report: &Report) -> Result<Ack, ProtocolError> {
        let batch = std::slice::from_ref(report);
        let mut acks = self.control.report(self.fence, batch).await?;
        match acks.pop() {
            Some(Ack::TryAgain) | None => Err(ProtocolError::Unavailable(
                "it could not record a report".to_owned(),
            )),
            Some(ack) => Ok(ack),
        }
    }

    /// Sends what comes into the outbox, until it is dropped.
    pub async fn deliver(&self, outbox: Outbox) {
        let Outbox(mut queue) = outbox;
        let mut batch = Vec::new();
        let mut rest_until = Instant::now() - SAVED_REST;
        while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
            let (reports, replies): (Vec<_>, Vec<_>) = batch
                .drain(..)
                .map(|queued| (queued.report, queued.reply))
                .unzip();
            let mut acks = self.send_batch(&reports).await.into_iter();
            for reply in replies {
                let _ = reply.send(acks.next().unwrap_or(Ack::TryAgain));
            }
            rest_until = extend_rest(rest_until, reports.len());
            if rest_until > Instant::now() && queue.len() < MAX_BATCH / 2 {
                tokio::time::sleep_until(rest_until).await;
            }
        }
    }

    /// Returns no answers if the fault seems to lie in the batch, since any one of its reports may
    /// be the cause.
    async fn send_batch(&self, reports: &[Report]) -> Vec<Ack> {
        let mut calls = Calls::new(self.contact.clone(), "reports");
        loop {
            match calls.make(self.control.report(self.fence, reports)).await {
                Ok(acks) => return acks,
                Err(ProtocolError::Rejected(_)) => return Vec::new(),
                Err(_) if calls.keep_failing() => return Vec::new(),
                Err(_) => calls.pause().await,
            }
        }
    }
}

/// Returns when the next batch may go, now that this many more reports have been sent.
fn extend_rest(rest_until: Instant, reports: usize) -> Instant {
    let now = Instant::now();
    let earned = (REST_PER_REPORT * reports as u32).min(LONGEST_REST);
    let from = rest_until.max(now - SAVED_REST);
    (from + earned).min(now + LONGEST_REST)
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use regatta_model::job::run::RunId;
    use regatta_model::protocol::{Claim, ExecutorTerm, LeaseRequest, LeaseResponse, LogBatch};
    use regatta_model::reason::{Reason, ReasonCode};

    use super::*;

    /// This server fails every call that holds a report of the job `bad`.
    struct FailingServer(ProtocolError);

    #[async_trait]
    impl ControlPlane for FailingServer {
        async fn report(&self, _: Fence, reports: &[Report]) -> Result<Vec<Ack>, ProtocolError> {
            if reports.iter().any(|report| report.run.job == "bad") {
                return Err(self.0.clone());
            }
            Ok(vec![Ack::Accepted; reports.len()])
        }

        async fn claim(&self, _: &Claim) -> Result<Option<ExecutorTerm>, ProtocolError> {
            Err(self.0.clone())
        }

        async fn resign(&self, _: Fence) -> Result<(), ProtocolError> {
            Err(self.0.clone())
        }

        async fn lease(&self, _: Fence, _: &LeaseRequest) -> Result<LeaseResponse, ProtocolError> {
            Err(self.0.clone())
        }

        async fn append_logs(&self, _: Fence, _: &LogBatch) -> Result<Ack, ProtocolError> {
            Err(self.0.clone())
        }
    }

    fn waiting_report(job: &str) -> Report {
        Report {
            run: RunId {
                job: job.to_owned(),
                attempt: 1,
            },
            objects: Vec::new(),
            endpoints: Vec::new(),
            completion: None,
            tasks: Vec::new(),
            progress: Progress::Waiting(Reason::new(ReasonCode::Creating, "")),
        }
    }

    /// Makes each claim count for a minute.
    async fn answer_claims(contact: &Contact) {
        let mut now = Instant::now();
        loop {
            contact.note_answer(now);
            now += Duration::from_secs(60);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    #[tokio::test]
    async fn a_report_that_fails_its_batch_is_singled_out_and_complained_of() {
        for error in [
            ProtocolError::Rejected("no".to_owned()),
            ProtocolError::Unavailable("no".to_owned()),
        ] {
            let contact = Arc::new(Contact::default());
            let (reporter, outbox) =
                Reporter::new(Arc::new(FailingServer(error)), contact.clone(), Fence(1));
            let sending = futures::future::join(
                reporter.send(waiting_report("bad")),
                reporter.send(waiting_report("good")),
            );
            let background =
                futures::future::join(reporter.deliver(outbox), answer_claims(&contact));
            let acks = tokio::select! {
                acks = sending => acks,
                _ = background => panic!("delivery has ended"),
            };
            assert_eq!(acks, (Ack::TryAgain, Ack::Accepted));
            assert!(contact.complaint().unwrap().contains("reports"));
        }
    }
}
