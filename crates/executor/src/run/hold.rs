//! The phase `Hold`: keeps the pods of a failed run alive for a shell.
//!
//! The agent keeps the container of a program that has failed, and the judge is shown that container
//! as ended. So a held run has just the outcome that it would have had without its hold.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use regatta_model::job::run::{ContainerState, Hold, Outcome, Verdict};
use regatta_model::protocol::Progress;
use regatta_model::reason::ReasonCode;
use regatta_render::PodView;

use tokio::time::Instant;

use super::driver::{Driver, Halt};
use super::judge::Assessment;
use crate::cache::Objects;

/// The program's last output gets this long to be stored, since the server quotes it.
const LAST_OUTPUT: Duration = Duration::from_millis(1500);
/// A Job says that it has succeeded a moment after its pods have.
const LONGEST_VERDICT_WAIT: Duration = Duration::from_secs(15);
const TICK: Duration = Duration::from_secs(30);

impl Driver {
    pub(super) fn may_hold(&self) -> bool {
        self.completion
            .agent
            .is_some_and(|work| work.hold.is_some())
    }

    /// Returns the objects as they would be if no agent held its container.
    pub(super) fn without_holds(&self, objects: &Objects) -> Objects {
        let mut objects = objects.clone();
        for (uid, held) in self.attendants.held() {
            if let Some(pod) = objects.pods.get_mut(uid).filter(|pod| can_be_entered(pod)) {
                Arc::make_mut(pod).assume_failure(
                    held.exit_code,
                    held.node_time,
                    held.is_out_of_memory,
                );
            }
        }
        objects
    }

    /// Returns the hold for a run that has come to this outcome, if it is to have one.
    pub(super) fn hold_for(&self, outcome: &Outcome) -> Option<Hold> {
        let length = self.completion.agent?.hold?;
        let now = self.context.clock.now();
        let failed_at = match outcome.reason.code {
            ReasonCode::Stalled => now,
            _ if outcome.verdict == Verdict::Failed && outcome.failure.is_some() => {
                let ages = self.attendants.held().map(|(_, held)| held.since.elapsed());
                now - ages.max()?
            }
            _ => return None,
        };
        let mut until = failed_at + length.as_delta();
        // The scheduler counts on a run's timeout.
        let objects = self.view.objects();
        let started_at = objects.pods().filter_map(|pod| pod.task.started_at).min();
        if let Some((started_at, timeout)) = started_at.zip(self.orders.borrow().timeout) {
            until = until.min(started_at + timeout.as_delta());
        }
        (until > now && !self.is_ordered_to_stop()).then(|| Hold {
            outcome: outcome.clone(),
            until,
        })
    }

    /// The programs of a stalled run go on during its hold, and may yet finish their work.
    async fn late_success(&mut self, objects: &Objects) -> Option<Outcome> {
        let mut assessment = self.assess(objects, &[]);
        let has_ended = !objects.pods().any(can_be_entered);
        let deadline = Instant::now() + LONGEST_VERDICT_WAIT;
        while has_ended && !assessment.is_over() && Instant::now() < deadline {
            self.wait_for_news(LAST_OUTPUT).await;
            let objects = self.refresh().await;
            assessment = self.assess(&objects, &[]);
        }
        match assessment {
            Assessment::Over(outcome) | Assessment::ApparentlyOver(outcome)
                if outcome.verdict == Verdict::Succeeded =>
            {
                Some(outcome)
            }
            _ => None,
        }
    }

    pub(super) async fn hold(&mut self, hold: Hold) -> Result<Outcome, Halt> {
        self.start_permit = None;
        tokio::time::sleep(LAST_OUTPUT).await;
        loop {
            self.check_for_stop()?;
            let objects = self.refresh().await;
            let left = hold.until - self.context.clock.now();
            if hold.outcome.reason.code == ReasonCode::Stalled
                && let Some(success) = self.late_success(&objects).await
            {
                return Ok(success);
            }
            if left <= TimeDelta::zero() || !objects.pods().any(can_be_entered) {
                return Ok(hold.outcome);
            }
            self.report(Progress::Held(hold.clone()), &objects).await?;
            let left = hold.until - self.context.clock.now();
            self.wait_for_news(left.to_std().unwrap_or_default().min(TICK))
                .await;
        }
    }
}

fn can_be_entered(pod: &PodView) -> bool {
    let is_running = pod
        .main()
        .is_some_and(|main| main.state == ContainerState::Running);
    is_running && pod.is_live() && !pod.deleting
}
