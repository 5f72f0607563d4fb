//! The rule that says when a run is over. It is worked out with the run's objects and recorded with
//! them, so that an executor that takes the run over judges it in the same way.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::demand::Demand;
use crate::units::duration::Period;
use crate::units::resources::Resources;

/// How a run's pods decide its outcome, beside the status of its workloads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Completion {
    /// How many pods the run has, if they all start together and none is replaced.
    pub pods: Option<u32>,
    /// How many pods have to succeed, if they run a few at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completions: Option<u32>,
    pub leaders: Option<Leaders>,
    /// The run fails when any task does.
    pub gang: bool,
    /// A gang's other tasks go on after a failure, and its controller says when it has failed.
    pub outlives_failures: bool,
    /// The controller may delete pods on purpose, at a deadline or by a success policy. It does so
    /// before it gives its verdict, which is therefore waited for.
    pub awaits_verdict: bool,
    /// The run is attended, so its agents wait for the executor before they start their programs.
    pub agent: Option<AgentWork>,
    /// The workload's own deadline, where its operator cannot be relied on to keep it.
    pub deadline_seconds: Option<u32>,
    /// The run cannot outlive a pod of this role. Its operator would replace the pod, and the
    /// program would start again.
    pub vital_role: Option<String>,
    /// The other tasks end by themselves at about the time that the leaders do.
    pub peers_finish: bool,
    /// The label selector of the run's pods, if they are only decided on at run time. Such pods are
    /// sought by this selector, and held to what the job was charged.
    pub spawned: Option<String>,
}

/// The part of a run's charge that it will not need again.
#[derive(Debug, Default, PartialEq)]
pub struct GivenBack {
    pub pods: u32,
    pub resources: Resources,
}

impl Completion {
    /// `finished` counts the run's pods that have finished for good, by role. `done_before` counts
    /// those of the job's earlier runs that this one does not repeat.
    pub fn given_back(
        &self,
        demand: &Demand,
        finished: &BTreeMap<String, u32>,
        done_before: u32,
    ) -> GivenBack {
        let mut given_back = GivenBack::default();
        let mut left_by_role = finished.clone();
        for set in &demand.pod_sets {
            let left = left_by_role.entry(set.role.clone()).or_default();
            let pods = match (self.pods, self.completions) {
                (Some(_), _) => set.count.min(*left),
                // The next pod takes a finished one's place for as long as there is work left.
                (None, Some(all)) => {
                    let unfinished = all.saturating_sub(*left + done_before);
                    set.count.saturating_sub(unfinished)
                }
                (None, None) => 0,
            };
            *left = left.saturating_sub(pods);
            given_back.pods += pods;
            given_back.resources.add(&set.charge().times(pods));
        }
        given_back
    }
}

/// What the executor has to take from a run's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AgentWork {
    pub outputs: bool,
    pub checkpoints: bool,
    /// How long the agents keep the containers of programs that have failed.
    pub hold: Option<Period>,
}

/// The tasks that decide a run: it succeeds when the main containers of `count` tasks of this role
/// have succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leaders {
    pub role: String,
    pub count: u32,
    /// Only tasks with a lower index count.
    pub below: u32,
}

impl Leaders {
    /// Makes the first `count` tasks of the role the leaders.
    pub fn first(role: &str, count: u32) -> Self {
        Self {
            role: role.to_owned(),
            count,
            below: count,
        }
    }
}

/// The pods of a Job that have finished in the job's earlier runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FinishedTasks {
    /// The indexes of those that have one, in rising order.
    pub indexes: Vec<u32>,
    /// How many have no index.
    pub without_index: u32,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_pods_that_nothing_will_replace_give_their_quota_back() {
        let set =
            json!({"role": "main", "count": 3, "requests": {"cpu": "2"}, "devices": {"gpu": "1"}});
        let demand: Demand = serde_json::from_value(json!({"podSets": [set]})).unwrap();
        let given_back = |rule, finished: u32, done_before: u32| {
            let completion: Completion = serde_json::from_value(rule).unwrap();
            let finished = [("main".to_owned(), finished)].into();
            completion.given_back(&demand, &finished, done_before)
        };
        let of_gang = given_back(json!({"pods": 3}), 2, 3);
        assert_eq!(of_gang.resources.to_string(), "cpu=4, gpu=2");
        assert_eq!(given_back(json!({"completions": 10}), 7, 0).pods, 0);
        assert_eq!(given_back(json!({"completions": 10}), 8, 0).pods, 1);
        assert_eq!(given_back(json!({"completions": 10}), 4, 5).pods, 2);
        assert_eq!(given_back(json!({}), 2, 0).pods, 0);
    }
}
