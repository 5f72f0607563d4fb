//! Tells whether a pod may have printed without ever being seen to start, so that its log needs a
//! gap. That can be told only for a Job, whose number of pods is known.

use regatta_model::job::run::Outcome;
use regatta_model::reason::ReasonCode;
use regatta_render::PodView;

use super::driver::Driver;
use crate::cache::Objects;

impl Driver {
    /// Notes that objects may have gone while no watch was looking. A pod that is deleted as it
    /// starts can still run for a moment, and only a watch shows that.
    pub(super) fn note_unwatched_removal(&mut self) {
        let objects = self.view.objects();
        let is_accounted_for = |pod: &PodView| has_known_fate(pod) || !pod.removed;
        if objects.are_owners_going() && self.lacks_pods(&objects, is_accounted_for) {
            self.may_have_missed_a_start = true;
        }
    }

    pub(super) fn has_unseen_output(&self, outcome: &Outcome, objects: &Objects) -> bool {
        if self.may_have_missed_a_start {
            return self.lacks_pods(objects, has_known_fate);
        }
        let may_have_run = matches!(
            outcome.reason.code,
            ReasonCode::Succeeded
                | ReasonCode::PodDeleted
                | ReasonCode::Deleted
                | ReasonCode::Missing
        );
        let is_accounted_for = |pod: &PodView| has_known_fate(pod) || pod.deleting || !pod.removed;
        may_have_run && self.lacks_pods(objects, is_accounted_for)
    }

    /// Whether the run is a Job that should have had more pods than those that count.
    fn lacks_pods(&self, objects: &Objects, counts: impl Fn(&PodView) -> bool) -> bool {
        let first_workload = self.workloads.first();
        let is_job = first_workload.is_some_and(|workload| workload.kind == "Job");
        let counted = objects.pods().filter(|pod| counts(pod)).count();
        let expected = self.completion.pods;
        is_job && expected.is_some_and(|expected| counted < expected as usize)
    }
}

fn has_known_fate(pod: &PodView) -> bool {
    pod.task.started_at.is_some() || pod.ended
}
