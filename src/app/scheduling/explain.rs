//! Why a job waits, or why it ended as it did.

use regatta_model::auth::Caller;
use regatta_model::job::JobState;
use regatta_model::job::explanation::Explanation;
use regatta_model::job::run::{RunId, TaskState};
use regatta_model::reason::{Reason, ReasonCode};

use super::Scheduling;
use super::pass::{self, Outlook};
use crate::app::Result;
use crate::app::auth::authorize::{Action, Resource, authorize, authorize_job};
use crate::app::shared::task_status::Loop;
use crate::db::jobs;
use crate::db::jobs::gates;
use crate::db::jobs::search::{self, Detail};
use crate::db::runs::tasks;

const TASKS_SHOWN: usize = 20;

impl Scheduling {
    pub async fn explain(&self, caller: &Caller, id: &str) -> Result<Explanation> {
        let job = jobs::standing(&mut *self.db.main.acquire().await?, id).await?;
        let job = authorize_job(caller, Action::Read, id, job)?;
        // The scheduler's statements get the plans that they have in a pass.
        let mut connection = self.searches.begin_keyed(&caller.name).await?;
        let mut explanation = Explanation {
            state: job.state,
            reason: job.reason,
            dependencies: Vec::new(),
            position: None,
            pools: Vec::new(),
            tasks: Vec::new(),
        };
        if !matches!(job.state, JobState::Queued | JobState::Suspended) {
            let tasks = tasks::of_run(
                &mut connection,
                &RunId {
                    job: id.to_owned(),
                    attempt: job.attempts,
                },
            )
            .await?;
            let troubled = tasks
                .iter()
                .filter(|task| matches!(task.state, TaskState::Pending | TaskState::Failed))
                .take(TASKS_SHOWN);
            explanation.tasks = troubled
                .map(|task| format!("{}: {}", task.name, task.message))
                .collect();
            if let Some(since) = search::get(&mut connection, &[id.to_owned()], Detail::Brief)
                .await?
                .pop()
                .and_then(|job| job.stale_since)
            {
                let message = format!(
                    "Its cluster has been out of reach since {}. Last known: {}",
                    since.format("%F %T UTC"),
                    explanation.reason.message
                );
                explanation.reason = Reason::new(ReasonCode::Stale, message);
            }
            return Ok(explanation);
        }
        explanation.dependencies = gates::awaited_by(&mut connection, id).await?;
        if let Some(first) = explanation
            .dependencies
            .first()
            .filter(|_| job.state == JobState::Queued)
        {
            explanation.reason = Reason::new(
                ReasonCode::Dependency,
                format!(
                    "Waiting until job {}, which is {}, has {}.",
                    first.job, first.state, first.when
                ),
            );
        }
        if let Some(Outlook {
            reason,
            mut pools,
            position,
        }) = pass::explain(&self.db, &mut connection, id, self.runs_per_cluster).await?
        {
            let holdings = pools
                .iter_mut()
                .flat_map(|pool| &mut pool.shortages)
                .flat_map(|shortage| &mut shortage.holders);
            holdings
                .filter(|holding| {
                    authorize(caller, Action::Read, Resource::Queue(&holding.queue)).is_err()
                })
                .for_each(|holding| (holding.owner, holding.job) = (None, None));
            explanation.reason = reason;
            explanation.pools = pools;
            explanation.position = position;
            if explanation.reason.code == ReasonCode::Next && self.tasks.is_failing(Loop::Scheduler)
            {
                let message = "There is room for it, but the scheduler is failing. An administrator can see why with \
                               `regatta health`.";
                explanation.reason = Reason::new(ReasonCode::SchedulerFailing, message);
            }
        }
        Ok(explanation)
    }
}
