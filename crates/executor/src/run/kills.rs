//! Finds out whether the kubelet has killed a container for a failed probe or hook.
//!
//! A program that exits 0 on SIGTERM then leaves a pod whose status says that it has succeeded.
//! Only an event shows otherwise, so the events are read before such a pod is judged.

use std::time::Duration;

use regatta_model::job::run::ContainerState;
use regatta_render::PodView;

use super::driver::Driver;
use crate::backend::KillEvent;
use crate::cache::Objects;
use crate::retry::Backoff;

/// The kubelet sends events apart from statuses, so one may arrive this much later.
const EVENT_LAG: Duration = Duration::from_millis(500);
/// A run is judged without its events if they cannot be read in this many tries.
const MOST_TRIES: u32 = 8;

impl Driver {
    /// Returns the run's objects like [`Driver::refresh`], with the kills of their containers noted.
    pub(super) async fn refresh_with_kills(&mut self) -> Objects {
        loop {
            let objects = self.refresh().await;
            if !self.note_new_ends(&objects) {
                return objects;
            }
            tokio::time::sleep(EVENT_LAG).await;
            for event in self.read_kills().await {
                self.view.note_kill(&event.pod_uid, event.kill);
            }
        }
    }

    /// Returns whether a container that the kubelet may have killed has ended since the last call.
    fn note_new_ends(&mut self, objects: &Objects) -> bool {
        let mut has_news = false;
        for pod in objects.pods().filter(|pod| pod.has_deadly_checks) {
            let ends = count_ends(pod);
            let checked = self.checked_ends.insert(pod.task.uid.clone(), ends);
            has_news |= ends > checked.unwrap_or(0);
        }
        has_news
    }

    async fn read_kills(&self) -> Vec<KillEvent> {
        let mut backoff = Backoff::default();
        for _ in 0..MOST_TRIES {
            match self.context.backend.kills(&self.namespace).await {
                Ok(kills) => return kills,
                Err(error) => {
                    tracing::warn!(%error, "could not read whether a container was killed");
                    if error.is_lasting() {
                        break;
                    }
                }
            }
            backoff.pause().await;
        }
        Vec::new()
    }
}

fn count_ends(pod: &PodView) -> usize {
    let mut ends = 0;
    for container in &pod.task.containers {
        ends += container.restarts as usize;
        ends += usize::from(container.state == ContainerState::Terminated);
    }
    ends
}
