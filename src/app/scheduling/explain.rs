//! Explaining why a job waits, or why it ended as it did.

use std::sync::Arc;

use regatta_model::auth::Caller;
use regatta_model::job::JobState;
use regatta_model::job::explanation::{Explanation, Forecast, LastOutput, PoolStanding};
use regatta_model::job::run::{RunId, TaskState};
use regatta_model::queue::budget::BudgetStanding;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_scheduler::forecast::{NOWHERE_TO_RUN, TOO_FAR_BACK};

use super::Scheduling;
use super::forecasts::{LAST_FORECAST_POSITION, Question};
use super::mirror::Mirror;
use crate::app::Result;
use crate::app::auth::authorize::{Action, Resource, authorize, authorize_job};
use crate::app::shared::task_status::Loop;
use crate::app::shared::threads::off_thread;
use crate::db::Connection;
use crate::db::jobs::search::{self, Detail};
use crate::db::jobs::{self, gates};
use crate::db::runs::{self, tasks};
use crate::db::scheduling::admission::{self, JobRow};

pub const NOT_IN_LINE: &str = "It is not in its queue's line yet.";
const TASKS_SHOWN: usize = 20;
/// A job's place in line is counted only this far back.
const LAST_POSITION: i64 = 10_000;

/// What the next pass would say of a job.
struct Outlook {
    reason: Reason,
    pools: Vec<PoolStanding>,
    budgets: Vec<BudgetStanding>,
    recent_use: Option<f64>,
    question: Question,
}

impl Scheduling {
    pub async fn explain(self: &Arc<Self>, caller: &Caller, id: &str) -> Result<Explanation> {
        let found = jobs::status(&mut *self.db.main.acquire().await?, id).await?;
        let job = authorize_job(caller, Action::Read, id, found)?;
        let is_waiting = job.is_waiting();
        let mut explanation = Explanation {
            state: job.state,
            reason: job.reason,
            dependencies: Vec::new(),
            position: None,
            pools: Vec::new(),
            tasks: Vec::new(),
            last_output: Vec::new(),
            forecast: Forecast::default(),
            budgets: Vec::new(),
            recent_use: None,
        };

        if is_waiting {
            self.explain_wait(caller, id, &mut explanation).await?;
        } else {
            let run = RunId {
                job: id.to_owned(),
                attempt: job.attempts,
            };
            explain_run(&mut *self.db.main.acquire().await?, &run, &mut explanation).await?;
        }
        Ok(explanation)
    }

    /// Adds what a job without a run waits for: other jobs, or the scheduler's decision.
    async fn explain_wait(
        self: &Arc<Self>,
        caller: &Caller,
        id: &str,
        explanation: &mut Explanation,
    ) -> Result<()> {
        // This query sorts. A keyed transaction would have it walk all jobs in their order instead.
        explanation.dependencies =
            gates::awaited_by(&mut *self.db.main.acquire().await?, id).await?;
        if explanation.state == JobState::Queued
            && let Some(first) = explanation.dependencies.first()
        {
            let message = format!(
                "Waiting until job {}, which is {}, has {}.",
                first.job, first.state, first.when
            );
            explanation.reason = Reason::new(ReasonCode::Dependency, message);
        }

        let awaited_time = jobs::awaited_time(&mut *self.db.main.acquire().await?, id).await?;
        if explanation.state == JobState::Queued
            && let Some(time) = awaited_time
        {
            explanation.reason = jobs::waiting_for_time(time);
        }

        explanation.forecast = Forecast::unknown(NOT_IN_LINE);
        let mut connection = self.searches.begin_keyed(&caller.name).await?;
        let Some(job) = admission::eligible(&mut connection, id).await? else {
            return Ok(());
        };
        explanation.position = admission::position(&mut connection, &job, LAST_POSITION).await?;
        drop(connection);

        let mut mirror = self.mirror_for(caller).await?;
        let Some(mut outlook) = off_thread(move || mirror.outlook(job)).await? else {
            return Ok(());
        };
        hide_unreadable_holdings(caller, &mut outlook.pools);
        explanation.reason = outlook.reason;
        explanation.pools = outlook.pools;
        explanation.budgets = outlook.budgets;
        explanation.recent_use = outlook.recent_use;
        if explanation.reason.code == ReasonCode::Next && self.tasks.is_failing(Loop::Scheduler) {
            let message = "There is room for it, but the scheduler is failing. \
                           An administrator can see why with `regatta health`.";
            explanation.reason = Reason::new(ReasonCode::SchedulerFailing, message);
        }

        let is_near = |position: i64| position <= LAST_FORECAST_POSITION as i64;
        explanation.forecast = if explanation.reason.code.parks() {
            Forecast::unknown(NOWHERE_TO_RUN)
        } else if explanation.position.is_some_and(is_near) {
            self.forecast(outlook.question).await
        } else {
            Forecast::unknown(TOO_FAR_BACK)
        };
        // The count goes by priority and age, which is not the order where users take turns.
        if explanation.recent_use.is_some() {
            explanation.position = None;
        }
        Ok(())
    }
}

impl Mirror {
    fn outlook(&mut self, row: JobRow) -> Option<Outlook> {
        let waiting = self.shapes.waiting(row);
        let job = waiting.job.clone();
        let world = &mut self.world;
        let shape = &job.shape;
        let parts = world.recent_use(&shape.queue);
        Some(Outlook {
            reason: world.outlook(&self.plan, waiting)?,
            pools: world.standings(&job),
            budgets: world.budgets(&shape.queue, Some(&shape.owner)),
            recent_use: parts.map(|parts| parts.get(&shape.owner).copied().unwrap_or_default()),
            question: Question {
                job,
                versions: world.versions(),
                now: world.now(),
            },
        })
    }
}

/// Adds the tasks of a run that are pending or have failed, and says so if the news of it is old.
async fn explain_run(
    connection: &mut Connection,
    run: &RunId,
    explanation: &mut Explanation,
) -> Result<()> {
    let mut all_tasks = tasks::of_run(connection, run).await?;
    let outcome = runs::final_outcome(connection, &run.job, run.attempt).await?;
    explanation.tasks = all_tasks
        .iter()
        .filter(|task| !task.was_stopped(outcome.as_ref()))
        .filter(|task| matches!(task.state, TaskState::Pending | TaskState::Failed))
        .take(TASKS_SHOWN)
        .map(|task| format!("{}: {}", task.name, task.message))
        .collect();

    all_tasks.retain(|task| task.state == TaskState::Running);
    tasks::add_last_output(connection, &run.job, &mut all_tasks).await?;
    all_tasks.sort_by_key(|task| task.last_output_at);
    for task in all_tasks.into_iter().take(TASKS_SHOWN) {
        explanation.last_output.push(LastOutput {
            task: task.name,
            time: task.last_output_at,
        });
    }

    let ids = std::slice::from_ref(&run.job);
    let job = search::get(connection, ids, Detail::Brief).await?.pop();
    if let Some(since) = job.and_then(|job| job.stale_since) {
        let message = format!(
            "Its cluster has been out of reach since {}. Last known: {}",
            since.format("%F %T UTC"),
            explanation.reason.message
        );
        explanation.reason = Reason::new(ReasonCode::Stale, message);
    }
    Ok(())
}

/// Leaves out the owners and ids of the jobs in queues on which the caller has no role.
fn hide_unreadable_holdings(caller: &Caller, pools: &mut [PoolStanding]) {
    for shortage in pools.iter_mut().flat_map(|pool| &mut pool.shortages) {
        for holding in &mut shortage.holders {
            if authorize(caller, Action::Read, Resource::Queue(&holding.queue)).is_err() {
                holding.owner = None;
                holding.job = None;
            }
        }
    }
}
