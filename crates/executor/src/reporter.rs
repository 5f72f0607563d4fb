//! Sends the reports of all runs in batches. A report that has failed is repeated alone, so that it holds up no other.

use std::sync::Arc;
use std::time::Duration;

use regatta_model::protocol::{Ack, ControlPlane, Fence, Progress, ProtocolError, Report};
use tokio::sync::{Semaphore, mpsc, oneshot};
use tokio::time::Instant;

use crate::contact::Contact;
use crate::retry::Calls;

const BATCH: usize = 100;
/// Reports that keep coming faster than this are gathered, since a batch costs the server little more than one.
const PER_REPORT: Duration = Duration::from_millis(25);
const LONGEST_REST: Duration = Duration::from_millis(250);
const SAVED_REST: Duration = Duration::from_secs(1);
const PARALLEL_REPEATS: usize = 8;

type Waiting = (Report, oneshot::Sender<Ack>);

pub struct Reporter {
    control: Arc<dyn ControlPlane>,
    contact: Arc<Contact>,
    fence: Fence,
    outbox: mpsc::UnboundedSender<Waiting>,
    repeats: Semaphore,
}

/// It needs no bound, since each driver waits for its answer.
pub struct Outbox(mpsc::UnboundedReceiver<Waiting>);

impl Reporter {
    /// Nothing is sent until the outbox is given to [`Self::deliver`].
    pub fn new(
        control: Arc<dyn ControlPlane>,
        contact: Arc<Contact>,
        fence: Fence,
    ) -> (Self, Outbox) {
        let (outbox, receiver) = mpsc::unbounded_channel();
        (
            Self {
                control,
                contact,
                fence,
                outbox,
                repeats: Semaphore::new(PARALLEL_REPEATS),
            },
            Outbox(receiver),
        )
    }

    /// Waits until the server has recorded the report. A run can neither start nor end without that, but other news is
    /// given up on if it keeps failing while the server is there, and the answer is then `TryAgain`.
    pub async fn send(&self, report: Report) -> Ack {
        let (reply, answer) = oneshot::channel();
        let _ = self.outbox.send((report.clone(), reply));
        match answer.await {
            Ok(Ack::TryAgain) => Box::pin(self.repeat(report)).await,
            Ok(ack) => ack,
            // The tenure is over. Any answer made up here would have the driver act on a run that is not ours.
            Err(_) => std::future::pending().await,
        }
    }

    async fn repeat(&self, mut report: Report) -> Ack {
        let is_needed = matches!(report.progress, Progress::Created | Progress::Ended { .. });
        let mut calls = Calls::new(self.contact.clone(), "reports");
        let mut is_reduced = false;
        loop {
            calls.pause().await;
            let _turn = self.repeats.acquire().await;
            match calls.make(self.send_alone(&report)).await {
                Ok(ack) => return ack,
                Err(_) if !calls.keep_failing() => {}
                Err(ProtocolError::Rejected(_)) if !is_reduced => {
                    report = report.reduced();
                    is_reduced = true;
                }
                Err(_) if is_needed => {}
                Err(_) => return Ack::TryAgain,
            }
        }
    }

    async fn send_alone(&self, report: &Report) -> Result<Ack, ProtocolError> {
        match self
            .control
            .report(self.fence, std::slice::from_ref(report))
            .await?
            .pop()
        {
            Some(Ack::TryAgain) | None => Err(ProtocolError::Unavailable(
                "it could not record a report".to_owned(),
            )),
            Some(ack) => Ok(ack),
        }
    }

    /// Runs until it is dropped.
    pub async fn deliver(&self, Outbox(mut outbox): Outbox) {
        let mut batch = Vec::new();
        let mut next = Instant::now() - SAVED_REST;
        while outbox.recv_many(&mut batch, BATCH).await > 0 {
            let (reports, replies): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
            let mut acks = self.send_batch(&reports).await.into_iter();
            for reply in replies {
                let _ = reply.send(acks.next().unwrap_or(Ack::TryAgain));
            }
            next = next.max(Instant::now() - SAVED_REST)
                + (PER_REPORT * reports.len() as u32).min(LONGEST_REST);
            next = next.min(Instant::now() + LONGEST_REST);
            if next > Instant::now() && outbox.len() < BATCH / 2 {
                tokio::time::sleep_until(next).await;
            }
        }
    }

    /// Gives no answers if the fault seems to lie in the batch, since any one of its reports may be the cause.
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

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use regatta_model::job::run::RunId;
    use regatta_model::protocol::{Claim, ExecutorTerm, LeaseRequest, LeaseResponse, LogBatch};
    use regatta_model::reason::{Reason, ReasonCode};

    use super::*;

    /// Fails every call that holds a report of the job `bad`.
    struct Choosy(ProtocolError);

    #[async_trait]
    impl ControlPlane for Choosy {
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

    fn waiting(job: &str) -> Report {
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
                Reporter::new(Arc::new(Choosy(error)), contact.clone(), Fence(1));
            let sending = futures::future::join(
                reporter.send(waiting("bad")),
                reporter.send(waiting("good")),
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
