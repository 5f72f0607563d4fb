//! Gives the other ranks of a run the time to finish once its leader has succeeded.

use std::time::Duration;

use regatta_model::job::run::{Outcome, TaskState};
use regatta_model::protocol::Progress;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::text::list;
use regatta_model::units::duration::Period;
use regatta_render::PodView;
use tokio::time::Instant;

use super::driver::{Driver, Halt};
use crate::cache::Objects;

const DEFAULT_PEER_TIMEOUT: Period = Period::seconds(10);
/// A kubelet reports its pods one by one, so a rank may be at work while its pod still shows as
/// pending. It is given this long to show as running.
const STATUS_LAG: Duration = Duration::from_secs(10);
const TICK: Duration = Duration::from_secs(1);

impl Driver {
    /// Waits for the other ranks, and names in the outcome those that fail or have to be stopped.
    pub(super) async fn wait_for_peers(&mut self, outcome: &mut Outcome) -> Result<(), Halt> {
        let given = self.orders.borrow().peer_timeout;
        let peer_timeout = given.unwrap_or(DEFAULT_PEER_TIMEOUT);
        let began = Instant::now();
        let objects = loop {
            let objects = self.refresh().await;
            let objects = self.without_holds(&objects);
            let started_at = objects.pods().filter_map(|pod| pod.task.started_at).min();
            let running = if began.elapsed() < STATUS_LAG {
                names_of(&objects, may_be_at_work)
            } else {
                names_of(&objects, is_at_work)
            };
            let is_over = running.is_empty()
                || began.elapsed() >= peer_timeout.0
                || self.check_timeout(started_at).is_err()
                || self.is_ordered_to_stop();
            if is_over {
                break objects;
            }
            // Most ranks end within a moment of their leader, which is not worth a report.
            if let Some(since) = started_at
                && began.elapsed() >= TICK
            {
                let message = format!(
                    "The leader has succeeded. These tasks get {peer_timeout} to finish: {running}."
                );
                let reason = Reason::new(ReasonCode::Running, message);
                match self
                    .report(Progress::Running { since, reason }, &objects)
                    .await
                {
                    Ok(()) => {}
                    Err(Halt::Stop(_)) => break objects,
                    Err(Halt::Obsolete) => return Err(Halt::Obsolete),
                }
            }
            self.wait_for_news(TICK).await;
        };

        let message = &mut outcome.reason.message;
        let failed_late = objects.pods().find(|pod| pod.failed_container().is_some());
        if let Some(pod) = failed_late {
            let task = &pod.task.name;
            *message += &format!(" Task {task} failed, but not before the leader had finished.");
        }
        let unfinished = names_of(&objects, is_unfinished);
        if !unfinished.is_empty() {
            *message += &format!(
                " These tasks had not finished, and were stopped: {unfinished}. They get \
                 {peer_timeout} after the leader; `peerTimeout` sets that."
            );
        }
        Ok(())
    }
}

fn is_at_work(pod: &PodView) -> bool {
    pod.is_live() && pod.task.state == TaskState::Running
}

fn may_be_at_work(pod: &PodView) -> bool {
    is_unfinished(pod) && pod.task.node.is_some()
}

fn is_unfinished(pod: &PodView) -> bool {
    pod.is_live() && matches!(pod.task.state, TaskState::Pending | TaskState::Running)
}

/// Lists the names of the tasks that pass a test, in the order of their ranks.
fn names_of(objects: &Objects, is_wanted: fn(&PodView) -> bool) -> String {
    let mut pods: Vec<&PodView> = objects.pods().filter(|pod| is_wanted(pod)).collect();
    pods.sort_by(|a, b| {
        a.task
            .role
            .cmp(&b.task.role)
            .then(a.task.index.cmp(&b.task.index))
    });
    list(pods.iter().map(|pod| pod.task.name.as_str()))
}
