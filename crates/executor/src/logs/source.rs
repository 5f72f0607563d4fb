//! Decides where the output of one start of a container can be read.

use regatta_model::job::run::{Container, ContainerKind, ContainerState};
use regatta_render::PodView;

/// Where the output of one start of a container can be read now.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    /// The output is the container's current log, which is still growing.
    Running,
    /// The output is the container's current log, which is complete.
    Ended,
    /// The container has been restarted once since, so the output is its previous log.
    Replaced,
    /// The node no longer serves the output.
    Lost,
}

impl Source {
    /// Finds the source for the start that came after `restart` restarts. There is none if that
    /// start has not happened yet.
    pub fn of(pod: &PodView, container: &Container, restart: i32) -> Option<Self> {
        let restarts_since = container.restarts - restart;
        if restarts_since == 0 && container.started_at.is_none() {
            return None;
        }
        if pod.removed {
            return Some(Self::Lost);
        }
        let source = match restarts_since {
            0 if container.state == ContainerState::Running && !pod.ended => Self::Running,
            // A container that is waiting to be restarted still shows its last start's output.
            0 => Self::Ended,
            1 if container.state != ContainerState::Waiting => Self::Replaced,
            _ => Self::Lost,
        };
        Some(source)
    }
}

/// Tells whether the agent puts its marks in a container's output.
pub fn is_marked(pod: &PodView, container: &Container) -> bool {
    container.kind == ContainerKind::Main && pod.totals.is_some()
}

/// Returns how many bytes one start of a container has printed in all, if its agent has said so.
pub fn total(pod: &PodView, container: &Container, restart: i32) -> Option<u64> {
    let totals = pod.totals.filter(|_| is_marked(pod, container))?;
    match container.restarts - restart {
        0 => totals.latest,
        1 => totals.previous,
        _ => None,
    }
}
