//! The limits that a queue sets on its jobs' time and number. Only its managers may pass those on time.

use regatta_model::auth::Caller;
use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::queue::Queue;
use regatta_model::units::duration::Period;

use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::{Error, Result};
use crate::db::{Transaction, jobs};

/// A program can work on through its grace period, so a limit on time has to cover that too.
const LONGEST_LIMITED_GRACE: Period = Period::seconds(900);

fn is_manager(caller: &Caller, queue: &Queue) -> bool {
    authorize(caller, Action::Change, Resource::Queue(&queue.name)).is_ok()
}

pub fn check_timeout(
    caller: &Caller,
    queue: &Queue,
    spec: &JobSpec,
) -> std::result::Result<(), ValidationErrors> {
    let Some(limit) = queue.max_timeout.filter(|_| !is_manager(caller, queue)) else {
        return Ok(());
    };
    let wanted = match spec.timeout {
        Some(timeout) if timeout <= limit => return Ok(()),
        Some(timeout) => format!("is {timeout}"),
        None => "is unlimited".to_owned(),
    };
    let message = format!(
        "{wanted}, and queue {} allows {limit}; only its managers can go higher",
        queue.name
    );
    Err(ValidationErrors::of("timeout", message))
}

pub fn check_grace_period(
    caller: &Caller,
    queue: &Queue,
    spec: &JobSpec,
) -> std::result::Result<(), ValidationErrors> {
    let is_long = spec.grace_period > Some(LONGEST_LIMITED_GRACE);
    if !is_long || queue.max_timeout.is_none() || is_manager(caller, queue) {
        return Ok(());
    }
    let message = format!(
        "can be at most {LONGEST_LIMITED_GRACE} in queue {}, which limits time; only its managers can go higher",
        queue.name
    );
    Err(ValidationErrors::of("gracePeriod", message))
}

pub fn check_preemptible(
    caller: &Caller,
    queue: &Queue,
    spec: &JobSpec,
) -> std::result::Result<(), ValidationErrors> {
    if spec.is_preemptible()
        || queue.allow_non_preemptible != Some(false)
        || is_manager(caller, queue)
    {
        return Ok(());
    }
    let message = format!(
        "cannot be false in queue {}, except for its managers",
        queue.name
    );
    Err(ValidationErrors::of("preemptible", message))
}

/// The most jobs that one user may have in a queue.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct JobCap {
    queue: String,
    most: u32,
}

impl JobCap {
    pub fn of(queue: &Queue) -> Option<Self> {
        let most = queue.max_jobs_per_user?;
        Some(Self {
            queue: queue.name.clone(),
            most,
        })
    }

    /// Fails if the transaction has brought the owner past the cap. Until it ends, no other can add a
    /// job of that owner's to a capped queue.
    pub async fn enforce(&self, tx: &mut Transaction, owner: &str) -> Result<()> {
        let Self { queue, most } = self;
        if jobs::lock_and_count_live(tx, owner, queue, i64::from(*most) + 1).await?
            <= i64::from(*most)
        {
            return Ok(());
        }
        Err(Error::Conflict {
            code: "too_many",
            detail: format!(
                "Queue {queue} lets one user have {most} jobs that have not ended, and {owner} would have more. Wait for \
                 some, or cancel them."
            ),
        })
    }
}
