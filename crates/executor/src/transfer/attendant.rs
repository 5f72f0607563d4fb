//! Sees one start of one container through, over as many connections as that takes.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use regatta_agent::wire::{Request, Stage};
use regatta_model::job::completion::AgentWork;
use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::protocol::files::{BLOBS_GONE, TaskRef};
use regatta_model::reason::ReasonCode;
use regatta_model::storage::ResultKind;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::collect::Collector;
use super::connection::Connection;
use super::deliver::deliver;
use super::probes::HeldFailure;
use super::selection::Occasion;
use super::{TransferContext, Trouble, ask_server};
use crate::backend::{Error, ExecRequest};
use crate::retry::Backoff;

/// An agent that has never answered is given up on after this long.
const FIRST_CONTACT: Duration = Duration::from_secs(300);
/// One wait for the program's end lasts this long, which is below the idle limit of proxies.
const WAIT_SECONDS: u64 = 25;
/// Without a standing connection, the agent is asked this often whether its program has ended.
const POLL_PAUSE: Duration = Duration::from_secs(20);

pub struct Attendant {
    pub context: Arc<TransferContext>,
    pub task: TaskRef,
    pub namespace: String,
    pub pod: String,
    pub container: String,
    pub work: AgentWork,
    pub has_program_ended: AtomicBool,
    pub held: OnceLock<HeldFailure>,
    /// Wakes the driver. An outcome in it ends the run.
    pub news: watch::Sender<Option<Outcome>>,
}

impl Attendant {
    /// The run may be ended for an agent out of reach only where its program `cannot_have_started`.
    pub async fn run(self: Arc<Self>, cannot_have_started: bool) {
        let began = Instant::now();
        let mut backoff = Backoff::default();
        while let Err(trouble) = self.start_program().await {
            tracing::debug!(%trouble, task = self.task.task, "could not start the program");
            if cannot_have_started && let Some(outcome) = self.give_up(&trouble, began.elapsed()) {
                self.news.send_replace(Some(outcome));
                return;
            }
            backoff.pause().await;
        }
        if !self.work.outputs && !self.work.checkpoints && self.work.hold.is_none() {
            return;
        }
        let mut collector = Collector::new(self.context.clone(), self.task.clone());
        let mut due = Instant::now() + self.context.options.results_interval.0;
        while let Err(trouble) = self.follow_program(&mut collector, &mut due).await {
            tracing::debug!(%trouble, task = self.task.task, "could not follow the program");
            backoff.pause().await;
        }
    }

    fn give_up(&self, trouble: &Trouble, waited: Duration) -> Option<Outcome> {
        let task = &self.task.task;
        if let Trouble::Unreachable(Error::Forbidden(_)) = trouble {
            let message = format!(
                "The executor may not reach the agent of task {task}. Give it `create` and `get` on \
                 pods/exec in the namespace {}.",
                self.namespace
            );
            return Some(Outcome::new(
                Verdict::Aborted,
                ReasonCode::AgentUnreachable,
                message,
            ));
        }
        let is_overdue = matches!(trouble, Trouble::Unreachable(_)) && waited >= FIRST_CONTACT;
        let message = format!("The executor cannot reach the agent of task {task}: {trouble}");
        is_overdue
            .then(|| Outcome::new(Verdict::Interrupted, ReasonCode::AgentUnreachable, message))
    }

    pub(super) async fn connect(&self) -> Result<Connection, Trouble> {
        let request = ExecRequest {
            namespace: &self.namespace,
            pod: &self.pod,
            container: &self.container,
        };
        Ok(Connection::new(
            self.context.backend.reach_agent(&request).await?,
        ))
    }

    /// Delivers the job's files and lets the program start, unless it has already.
    async fn start_program(&self) -> Result<(), Trouble> {
        let _turn = self.context.transfers.acquire().await;
        let mut agent = self.connect().await?;
        let stage = agent.call(Request::AwaitEnd { seconds: 0 }).await?;
        if matches!(stage, Stage::Running | Stage::Ended) {
            return Ok(());
        }
        let Err(trouble) = deliver(&self.context, &self.task, &mut agent, stage).await else {
            return Ok(());
        };
        let Trouble::Refused(why) = trouble else {
            return Err(trouble);
        };
        // A replaced executor may have started the program meanwhile.
        let mut agent = self.connect().await?;
        if let Stage::Waiting | Stage::Receiving =
            agent.call(Request::AwaitEnd { seconds: 0 }).await?
        {
            let trouble = format!("the job's files could not be put in place: {why}");
            agent.call(Request::Release { trouble }).await?;
        }
        Ok(())
    }

    /// Takes the results whenever they are `due`, and once more when the program has ended.
    async fn follow_program(
        &self,
        collector: &mut Collector,
        due: &mut Instant,
    ) -> Result<(), Trouble> {
        while self.wait_until(*due).await? != Stage::Ended {
            if Instant::now() >= *due {
                if let Some(why) = self.collect(collector, Occasion::Meanwhile).await? {
                    tracing::warn!(why, task = self.task.task, "could not store all results");
                }
                *due = Instant::now() + self.context.options.results_interval.0;
            }
        }
        self.has_program_ended.store(true, Ordering::Relaxed);
        if self.work.hold.is_some() {
            self.look_for_hold().await?;
        }
        let mut trouble = self.collect(collector, Occasion::Last).await?;
        if trouble.as_deref() == Some(BLOBS_GONE) {
            trouble = self.collect(collector, Occasion::Last).await?;
        }
        let trouble = trouble.unwrap_or_default();
        self.connect()
            .await?
            .call(Request::Release { trouble })
            .await?;
        Ok(())
    }

    /// Returns the container's stage when its program has ended, or else at about the given time.
    async fn wait_until(&self, due: Instant) -> Result<Stage, Trouble> {
        let Ok(_standing) = self.context.waits.try_acquire() else {
            sleep(POLL_PAUSE).await;
            let _turn = self.context.transfers.acquire().await;
            return self
                .connect()
                .await?
                .call(Request::AwaitEnd { seconds: 0 })
                .await;
        };
        let mut agent = self.connect().await?;
        loop {
            let left = due.saturating_duration_since(Instant::now());
            let seconds = (left.as_secs() + 1).min(WAIT_SECONDS);
            let stage = agent.call(Request::AwaitEnd { seconds }).await?;
            if stage == Stage::Ended || Instant::now() >= due {
                return Ok(stage);
            }
        }
    }

    /// Stores what is new, and returns why some of it cannot be stored, if it cannot.
    async fn collect(
        &self,
        collector: &mut Collector,
        occasion: Occasion,
    ) -> Result<Option<String>, Trouble> {
        let _turn = self.context.transfers.acquire().await;
        // Checkpoints go first, since a pod that is being stopped may not have time for both.
        let wanted = [
            (ResultKind::Checkpoint, self.work.checkpoints),
            (ResultKind::Output, self.work.outputs),
        ];
        let mut refusal = None;
        for (kind, _) in wanted.into_iter().filter(|(_, is_wanted)| *is_wanted) {
            let collecting = async {
                let wishes = ask_server(|| self.context.store.wishes(&self.task, kind)).await?;
                collector
                    .collect(&mut self.connect().await?, kind, wishes, occasion)
                    .await
            };
            match collecting.await {
                Ok(()) => {}
                Err(Trouble::Refused(why)) => refusal = refusal.or(Some(why)),
                Err(other) => return Err(other),
            }
        }
        Ok(refusal)
    }
}
