//! Showing how budgets and turns stand, and warning of budgets that run low.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use regatta_model::auth::Caller;
use regatta_model::queue::QueueStatus;
use regatta_model::queue::budget::{BudgetStanding, hours};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::duration::Period;

use super::Scheduling;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::threads::off_thread;
use crate::app::{Error, Result};
use crate::db::scheduling::accounts;

const LOW: f64 = 0.8;
const CHECK_EVERY: Duration = Duration::from_secs(1);

/// The database makes sure that a warning is given once. This only spares it the question.
#[derive(Default)]
pub struct Warnings {
    checked_at: Option<Instant>,
    given: HashSet<String>,
}

impl Scheduling {
    /// Fills in the budgets and the recent use of queues that the caller may see.
    pub async fn add_accounts(
        &self,
        caller: &Caller,
        mut statuses: Vec<QueueStatus>,
    ) -> Result<Vec<QueueStatus>> {
        let mirror = self.mirror_for(caller).await?;
        let sees_all = authorize(caller, Action::Read, Resource::Installation).is_ok();
        let reader = caller.name.clone();
        off_thread(move || {
            for status in &mut statuses {
                let own_title = format!("queue {}", status.name);
                status.recent_use = mirror.world.recent_use(&status.name).unwrap_or_default();
                status.budgets = mirror.world.budgets(&status.name, None);
                for own in mirror.world.budgets(&status.name, Some(&reader)) {
                    if !status.budgets.contains(&own) {
                        status.budgets.push(own);
                    }
                }
                // A cohort's users may be of queues that the reader has no role on.
                status.budgets.retain(|standing| {
                    let is_readers = standing.user.as_ref().is_none_or(|user| *user == reader);
                    is_readers || sees_all || standing.of == own_title
                });
            }
            statuses
        })
        .await
    }

    /// Refuses a longer timeout for a job's run where admission would have refused it.
    pub async fn check_new_timeout(
        &self,
        caller: &Caller,
        job: &str,
        timeout: Option<Period>,
    ) -> Result<()> {
        let mirror = self.mirror_for(caller).await?;
        match mirror.world.objection_to_timeout(job, timeout) {
            Some(why) => Err(Error::invalid(
                "timeout",
                format!("{why}; a manager can still set it"),
            )),
            None => Ok(()),
        }
    }

    pub(super) async fn warn_of_low_budgets(&self, warnings: &mut Warnings) -> Result<()> {
        if warnings
            .checked_at
            .is_some_and(|time| time.elapsed() < CHECK_EVERY)
        {
            return Ok(());
        }
        warnings.checked_at = Some(Instant::now());
        let low_budgets = self.mirror.lock().await.world.low_budgets(LOW);
        let mut given = HashSet::new();
        for budget in low_budgets {
            let standing = &budget.standing;
            let reason = warning(standing);
            // A limit that has been raised can run low again.
            let subject = format!(
                "{}: {} of {} {} until {}",
                reason.code,
                standing.title(),
                standing.limit,
                standing.unit,
                standing.renews_at
            );
            if !warnings.given.contains(&subject) {
                let mut connection = self.db.main.acquire().await?;
                accounts::warn_once(&mut connection, &subject, &budget, &reason).await?;
                self.signals.unplaced_events.notify_one();
            }
            given.insert(subject);
        }
        warnings.given = given;
        Ok(())
    }
}

fn warning(standing: &BudgetStanding) -> Reason {
    let is_spent = standing.used >= standing.limit;
    let message = format!(
        "{} of {} is used: {} of {} {}. It renews at {}.",
        if is_spent { "All" } else { "80%" },
        standing.title(),
        hours(standing.used),
        hours(standing.limit),
        standing.unit,
        standing.renews_at.format("%F %T UTC")
    );
    let code = if is_spent {
        ReasonCode::BudgetSpent
    } else {
        ReasonCode::BudgetLow
    };
    Reason::new(code, message)
}
