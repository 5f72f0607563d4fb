//! What Regatta needs to know of a Kubernetes kind that makes pods.

use regatta_model::job::completion::Completion;
use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use super::overrides::Overrides;
use crate::json::Json;
use crate::layout::Layout;
use crate::workload::{HostNames, HostPattern, Kind, PodSet, Status};

/// The field of `spec` in which a kind without pod templates keeps a *stand-in*: a template for the
/// shared code to write to. [`Runtime::finish`] moves its content to the kind's own fields.
pub const STAND_IN_FIELD: &str = "regattaTemplate";
/// The JSON pointer to [`STAND_IN_FIELD`].
pub const STAND_IN: &str = "/spec/regattaTemplate";

/// Who makes the PodGroup by which Volcano places a workload's pods together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodGroupMaker {
    Operator,
    Regatta,
}

/// Teaches the shared code one kind.
///
/// A job that is given as roles goes through `build`, and a manifest through `shape` and
/// `validate`. Both then go through `take_over`, have the templates of their `pod_sets` edited, and
/// end with `finish`.
///
/// Objects are JSON, and may be a user's manifest, so no method may assume that a field is there.
pub trait Runtime: Sync {
    fn kind(&self) -> Kind;

    /// Names the operator that provides the kind, unless Kubernetes itself does.
    fn operator(&self) -> Option<&'static str>;

    /// Lists the fields of `spec`, in the notation that `policy/shape.rs` explains.
    fn shape(&self) -> String;

    /// Builds the `spec` for a job that is given as roles.
    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors>;

    /// Makes the other objects that the result of `build` refers to.
    fn companions(&self, _layout: &Layout<'_>) -> Result<Vec<Value>, ValidationErrors> {
        Ok(Vec::new())
    }

    /// Reports what the operator's webhook would refuse, and what the operator would accept and
    /// then not run.
    fn validate(&self, object: &Value, errors: &mut ValidationErrors);

    /// Turns off the kind's own retries and clean-up, and writes out the defaults that charging
    /// relies on.
    fn take_over(&self, object: &mut Value, overrides: &mut Overrides);

    /// Lists the object's pod sets in rank order, with the leader first.
    fn pod_sets(&self, object: &Value) -> Vec<PodSet>;

    /// Counts the containers that get a copy of the job's variables and mounts.
    fn main_container_count(&self, object: &Value) -> usize {
        self.pod_sets(object).len()
    }

    /// Says how the object's pods decide the run's outcome.
    fn completion(&self, object: &Value) -> Completion;

    /// Tells whether a manifest asks its controller to go on after a pod has failed.
    fn tolerates_failures(&self, _manifest: &Value) -> bool {
        false
    }

    /// Lists the host names that a manifest's author could rely on.
    fn host_names(&self, manifest: &Value) -> HostNames {
        let sets = self.pod_sets(manifest);
        let patterns = sets.iter().map(|set| HostPattern::of_role(&set.role, 1));
        HostNames {
            pods: patterns.collect(),
            service: None,
        }
    }

    /// Tells whether the operator can make further pods once those of a run have been stopped.
    fn makes_more_pods(&self) -> bool {
        true
    }

    /// Tells whether the operator leaves an object alone that is being deleted but still exists.
    fn heeds_deletion(&self) -> bool {
        true
    }

    /// Tells whether the agent can be put before the commands of the object's pods.
    fn takes_agent(&self) -> bool {
        false
    }

    /// Tells whether all pods need room at once. If not, one pod of each role is enough to begin.
    fn starts_together(&self) -> bool {
        true
    }

    /// Returns the label selector by which the operator itself finds the pods of the named object.
    fn pod_selector(&self, name: &str) -> String;

    /// Returns the merge patch that sets the kind's `suspend` field, which keeps an object from
    /// starting pods. A kind that cannot be held back returns `None`.
    fn suspension(&self, suspended: bool) -> Option<Value> {
        Some(json!({"spec": {"suspend": suspended}}))
    }

    /// Tells whether the field that [`Runtime::suspension`] sets is on.
    fn is_suspended(&self, object: &Value) -> bool {
        object.at("/spec/suspend") == true
    }

    fn status(&self, object: &Value) -> Status;

    /// Returns the PriorityClass that the object names.
    fn priority_class(&self, object: &Value) -> Option<String> {
        first_priority_class(object, &self.pod_sets(object))
    }

    /// Sets the kind's own fields for Volcano. A kind that has none needs a PodGroup made for it.
    fn hand_to_volcano(
        &self,
        _object: &mut Value,
        _queue: &str,
        _overrides: &mut Overrides,
    ) -> PodGroupMaker {
        PodGroupMaker::Regatta
    }

    /// Tells whether the kind has a place for this field of a pod's spec.
    fn can_set(&self, _field: &str) -> bool {
        true
    }

    /// Moves what the shared code has written to the templates to wherever the operator reads it.
    /// Only a kind that does not use plain pod templates needs this.
    fn finish(&self, _object: &mut Value, _errors: &mut ValidationErrors) {}
}

/// Returns the PriorityClass of the first template that names one.
pub fn first_priority_class(object: &Value, sets: &[PodSet]) -> Option<String> {
    for set in sets {
        let class = object.at(&set.template).at("/spec/priorityClassName");
        if !class.text().is_empty() {
            return Some(class.text().to_owned());
        }
    }
    None
}
