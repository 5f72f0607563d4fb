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
use crate::retry::persist;

/// The kubelet sends events apart from statuses, so one may arrive this much later.
const EVENT_LAG: Duration = Duration::from_millis(500);
/// The pods of a large Job end all the time. After this many reads, newer ends wait for the next round.
const MOST_READS: u32 = 3;

impl Driver {
    /// Returns the run's objects like [`Driver::refresh`], with the kills of their containers noted.
    pub(super) async fn refresh_with_kills(&mut self) -> Objects {
        let mut reads = 0;
        loop {
            let objects = self.refresh().await;
            let goes_on = objects.pods().any(|pod| !pod.removed && !pod.has_exited());
            if (reads >= MOST_READS && goes_on) || !self.note_new_ends(&objects) {
                return objects;
            }
            reads += 1;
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

    /// A run is judged without its events if they cannot be read.
    async fn read_kills(&self) -> Vec<KillEvent> {
        let read = persist(|| self.context.backend.kills(&self.namespace)).await;
        read.unwrap_or_else(|error| {
            tracing::warn!(%error, "could not read whether a container was killed");
            Vec::new()
        })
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
