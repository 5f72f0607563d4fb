//! Whether a run may be given more time than it was admitted with.

use std::sync::Arc;

use regatta_model::units::duration::Period;

use crate::job::Shape;
use crate::state::Request;
use crate::world::World;

impl World {
    /// Says why a job's live run cannot have this timeout. `None` as the timeout stands for no limit.
    pub fn objection_to_timeout(&self, job: &str, timeout: Option<Period>) -> Option<String> {
        let run = self.runs.by_id.get(job)?;
        let running = &run.running;
        let shape = &running.job.shape;
        let old = shape.timeout?;
        if timeout.is_some_and(|new| new <= old) {
            return None;
        }
        let added = timeout.map(|new| Period(new.0 - old.0));

        // Any other run is preempted when the window begins.
        let ends_by = Option::zip(running.ends_by(), added).map(|(end, by)| end + by.as_delta());
        for window in self.setup().windows.iter().filter(|_| shape.is_protected) {
            if window.end > self.now
                && window.covers(&running.cluster, &running.pool)
                && ends_by.is_none_or(|end| end > window.start)
            {
                return Some(format!(
                    "would let the job run into the maintenance that begins at {}",
                    window.start.format("%F %T UTC")
                ));
            }
        }

        let extension = Arc::new(Shape {
            timeout: added,
            ..Shape::clone(shape)
        });
        let request = Request {
            queue: run.allocation.queue,
            shape: &extension,
        };
        let limit = self.accounting.spent_limit(self, request)?;
        let title = limit.standing(self).title();
        limit
            .holds_back(shape)
            .then(|| format!("would take more than is left of {title}"))
    }
}
