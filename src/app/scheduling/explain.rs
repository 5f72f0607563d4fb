//! Explaining why a job waits, or why it ended as it did.

use regatta_model::auth::Caller;
use regatta_model::job::JobState;
use regatta_model::job::explanation::{Explanation, LastOutput, PoolStanding};
use regatta_model::job::run::{RunId, TaskState};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_scheduler::snapshot::Decision;

use super::Scheduling;
use super::loader::SnapshotLoader;
use super::time_budget::compute;
use crate::app::Result;
use crate::app::auth::authorize::{Action, Resource, authorize, authorize_job};
use crate::app::shared::task_status::Loop;
use crate::db::jobs::search::{self, Detail};
use crate::db::jobs::{self, gates};
use crate::db::runs::tasks;
use crate::db::scheduling::{admission, dirty_queues};
use crate::db::{self, Connection};

const TASKS_SHOWN: usize = 20;
/// A job's place in line is counted only this far back.
const LAST_POSITION: i64 = 10_000;

/// What the next pass would say of a job.
struct Outlook {
    reason: Reason,
    pools: Vec<PoolStanding>,
    position: Option<i64>,
}

impl Scheduling {
    pub async fn explain(&self, caller: &Caller, id: &str) -> Result<Explanation> {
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
        &self,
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
        // In a keyed transaction, the scheduler's statements get the plans that they get in a pass.
        let mut connection = self.searches.begin_keyed(&caller.name).await?;
        let Some(mut outlook) = self.outlook(&mut connection, id).await? else {
            return Ok(());
        };
        hide_unreadable_holdings(caller, &mut outlook.pools);
        explanation.reason = outlook.reason;
        explanation.pools = outlook.pools;
        explanation.position = outlook.position;
        if explanation.reason.code == ReasonCode::Next && self.tasks.is_failing(Loop::Scheduler) {
            let message = "There is room for it, but the scheduler is failing. \
                           An administrator can see why with `regatta health`.";
            explanation.reason = Reason::new(ReasonCode::SchedulerFailing, message);
        }
        Ok(())
    }

    /// Decides as the next pass would, but records nothing. Returns `None` for a job that the
    /// scheduler would not consider, such as one that is suspended or waits for another job.
    async fn outlook(&self, connection: &mut Connection, id: &str) -> db::Result<Option<Outlook>> {
        let Some(job) = admission::eligible(connection, id).await? else {
            return Ok(None);
        };
        let position = admission::position(connection, &job, LAST_POSITION).await?;
        let catalogue = self.db.catalogue.current(connection).await?;
        let to_revisit = dirty_queues::queues_to_revisit(connection).await?;
        let queues = catalogue.with_cohorts(to_revisit.iter().chain([&job.queue]));

        let mut loader =
            SnapshotLoader::begin(connection, &catalogue, queues, self.runs_per_cluster).await?;
        loader.include(job);
        loader.read_other_runs(connection).await?;
        let mut decisions = loader.decide(connection, &|| {}).await?;
        let snapshot = loader.snapshot();
        let Some(index) = snapshot.waiting.iter().position(|job| job.id == id) else {
            return Ok(None);
        };

        let reason = reason_for(decisions.waiting.swap_remove(index));
        let pools = compute(connection, &|| {}, move |_| {
            regatta_scheduler::obstacles::standings(&snapshot, &snapshot.waiting[index])
        })
        .await?;
        Ok(Some(Outlook {
            reason,
            pools,
            position,
        }))
    }
}

/// Adds the tasks of a run that are pending or have failed, and says so if the news of it is old.
async fn explain_run(
    connection: &mut Connection,
    run: &RunId,
    explanation: &mut Explanation,
) -> Result<()> {
    let mut all_tasks = tasks::of_run(connection, run).await?;
    explanation.tasks = all_tasks
        .iter()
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

fn reason_for(decision: Option<Decision>) -> Reason {
    match decision {
        Some(Decision::Wait(reason)) => reason,
        Some(Decision::Admit(admission)) => {
            let message = format!("It is about to be admitted to pool {}.", admission.pool);
            Reason::new(ReasonCode::Next, message)
        }
        None => {
            let message = "Waiting behind more jobs than the scheduler starts in one pass.";
            Reason::new(ReasonCode::Queued, message)
        }
    }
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
