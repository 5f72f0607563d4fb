//! Keeping jobs out of maintenance windows.

use std::sync::Arc;

use regatta_model::cluster::window::MaintenanceWindow;
use regatta_model::reason::{Reason, ReasonCode};

use crate::decisions::Eviction;
use crate::job::Shape;
use crate::placements::Placements;
use crate::planner::Planner;
use crate::state::Placement;
use crate::world::World;

const TIME: &str = "%F %T UTC";

/// The window that keeps the job out of the placement at present.
fn closing<'w>(
    world: &'w World,
    shape: &Shape,
    placement: &Placement,
) -> Option<&'w MaintenanceWindow> {
    let cluster = &world.clusters[placement.cluster?].room.name;
    let would_meet = |window: &MaintenanceWindow| match shape.longest {
        Some(longest) => world.now + longest.as_delta() > window.start,
        // Such a job may use the time until the window, if it can be preempted then.
        None => shape.is_protected || world.now >= window.start,
    };
    let windows = world.setup().windows.iter();
    windows
        .filter(|window| window.end > world.now && window.covers(cluster, &placement.pool.name))
        .filter(|window| would_meet(window))
        .min_by_key(|window| window.start)
}

/// Leaves out the placements that a window closes to the job.
pub fn open_placements(world: &World, shape: &Shape, placements: Arc<[Placement]>) -> Placements {
    let mut windows = placements.iter().filter_map(|it| closing(world, shape, it));
    let Some(window) = windows.next() else {
        return Ok(placements);
    };
    let open: Arc<[Placement]> = placements
        .iter()
        .filter(|placement| closing(world, shape, placement).is_none())
        .cloned()
        .collect();
    if !open.is_empty() {
        return Ok(open);
    }
    let end = window.end.format(TIME);
    let start = window.start.format(TIME);
    let why = if window.start <= world.now {
        String::new()
    } else if shape.longest.is_some() {
        format!(" Its timeout and grace period would not be over when that begins, at {start}.")
    } else {
        format!(" It has no timeout and cannot be preempted when that begins, at {start}.")
    };
    let message = format!(
        "Waiting for maintenance to end at {end}.{why} {}",
        window.message
    );
    let reason = Reason::new(ReasonCode::Maintenance, message.trim_end());
    Err(Arc::new(reason))
}

impl Planner<'_> {
    /// Evicts the runs that are inside a window, and asks for a pass at the next start or end of one.
    pub fn review_windows(&mut self) {
        let world = self.world;
        for window in &world.setup().windows {
            if world.now < window.start {
                self.plan.wake_by(window.start);
            } else if world.now < window.end {
                self.plan.wake_by(window.end);
                let message = format!(
                    "Preempted for maintenance until {}. {}",
                    window.end.format(TIME),
                    window.message
                );
                let reason = Reason::new(ReasonCode::Maintenance, message.trim_end());
                for run in world.runs.by_id.values() {
                    let running = &run.running;
                    if window.covers(&running.cluster, &running.pool)
                        && running.can_be_stopped()
                        && !self.is_leaving(run)
                    {
                        self.evict(run, Eviction::because(running, reason.clone()));
                    }
                }
            }
        }
    }
}
