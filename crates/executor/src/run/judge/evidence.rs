//! What the judge is told of a run.

use std::collections::HashMap;

use regatta_model::cluster::SubmissionRules;
use regatta_model::job::run::{ObjectRef, TaskState};
use regatta_model::units::resources::Resources;
use regatta_render::{Completion, PodView};

use crate::backend::Warning;
use crate::cache::{Objects, WorkloadView};

pub struct Evidence<'a> {
    pub objects: &'a Objects,
    /// The workloads that are on record for the run.
    pub recorded: &'a [ObjectRef],
    pub completion: &'a Completion,
    /// The recent warnings about whatever has not started, oldest first.
    pub warnings: &'a [Warning],
    /// What the job is charged.
    pub charge: &'a Resources,
    /// The LocalQueue, if Kueue admits the job.
    pub kueue: Option<&'a str>,
    pub rules: &'a SubmissionRules,
    /// When each pod last printed, in nanoseconds, by the pod's UID.
    pub last_output: &'a HashMap<String, i64>,
}

impl Evidence<'_> {
    /// Lists the workloads that are on record. One that has never been seen is missing.
    pub(super) fn workloads(&self) -> impl Iterator<Item = &WorkloadView> {
        let views = &self.objects.workloads;
        let recorded = self.recorded.iter();
        recorded.filter_map(|object| Some(views.get(&object.uid)?.as_ref()))
    }

    /// Whether any pod has been seen, even one that has been removed since.
    pub(super) fn has_pods(&self) -> bool {
        !self.objects.pods.is_empty()
    }

    pub(super) fn has_several_pods(&self) -> bool {
        self.objects.pods.len() > 1
    }

    pub(super) fn pending_pods(&self) -> Vec<&PodView> {
        self.objects
            .pods()
            .filter(|pod| pod.task.state == TaskState::Pending)
            .collect()
    }

    /// Returns the words with which a sentence about this pod begins.
    pub(super) fn subject(&self, pod: &PodView) -> String {
        if self.has_several_pods() {
            format!("Task {}", pod.task.name)
        } else {
            "Its pod".to_owned()
        }
    }
}
