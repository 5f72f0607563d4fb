//! Evidence of what really ran, none of which passes through Regatta.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::support::cluster::{Change, Namespace};
use crate::support::text;

/// One attempt of a job. Runs sort by job first, so those of one job lie together in a map.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Run {
    pub job: String,
    pub attempt: u32,
}

impl Run {
    pub fn new(job: &str, attempt: u32) -> Self {
        Self {
            job: job.to_owned(),
            attempt,
        }
    }

    pub fn of_pod(pod: &Value) -> Self {
        let labels = &pod["metadata"]["labels"];
        let attempt = text(&labels["regatta.dev/attempt"]).parse().unwrap();
        Self::new(text(&labels["regatta.dev/job-id"]), attempt)
    }
}

/// Counts how many lines each run has printed, by a journal that its programs wrote. Fails if one
/// started twice, or wrote after a later run of its job had started.
pub fn executions(journal: &[String]) -> BTreeMap<Run, usize> {
    let mut printed = BTreeMap::new();
    let mut latest = HashMap::new();
    for line in journal {
        let [job, attempt, what] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("a torn line: {line}")
        };
        let run = Run::new(job, attempt.parse().unwrap());
        assert!(
            latest.insert(job, run.attempt) <= Some(run.attempt),
            "{run:?} overlapped a later run"
        );
        match what {
            "start" => assert_eq!(
                printed.insert(run.clone(), 0),
                None,
                "{run:?} was executed twice"
            ),
            _ => *printed.get_mut(&run).unwrap() += 1,
        }
    }
    printed
}

#[derive(Default)]
struct Seen {
    /// The UID of the pod of each run.
    pods: HashMap<Run, String>,
    /// The runs whose pods may be running a program, with their GPUs.
    live: HashMap<Run, u32>,
    most_gpus: u32,
    violations: Vec<String>,
}

/// Watches the pods of a namespace. It is only right for jobs of one pod.
pub struct PodWatch {
    seen: Arc<Mutex<Seen>>,
    watching: AbortOnDropHandle<()>,
}

impl PodWatch {
    pub fn start(namespace: &Namespace) -> Self {
        let seen = Arc::<Mutex<Seen>>::default();
        let namespace = namespace.clone();
        let own = seen.clone();
        let watching = tokio::spawn(async move {
            namespace
                .watch("pods", |change| own.lock().note(&change))
                .await
        });
        Self {
            seen,
            watching: AbortOnDropHandle::new(watching),
        }
    }

    /// Fails if a run has had two pods, or two runs of a job had pods at once.
    pub fn most_gpus_at_once(&self) -> u32 {
        assert!(!self.watching.is_finished(), "the watch has broken off");
        let seen = self.seen.lock();
        assert_eq!(seen.violations, [""; 0]);
        seen.most_gpus
    }
}

impl Seen {
    fn note(&mut self, change: &Change) {
        let pod = &change.object;
        let uid = text(&pod["metadata"]["uid"]);
        let run = Run::of_pod(pod);
        if self
            .pods
            .insert(run.clone(), uid.to_owned())
            .is_some_and(|other| other != uid)
        {
            self.violations.push(format!("{run:?} has had two pods"));
        }
        let status = &pod["status"];
        if change.is_removal
            || status["phase"] == "Failed"
            || status["containerStatuses"][0]["state"]["terminated"].is_object()
        {
            self.live.remove(&run);
            return;
        }
        if self
            .live
            .keys()
            .any(|other| other.job == run.job && other.attempt != run.attempt)
        {
            self.violations
                .push(format!("{run:?} has a pod beside another run's"));
        }
        let gpus = pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"].as_str();
        self.live
            .insert(run, gpus.map_or(0, |gpus| gpus.parse().unwrap()));
        self.most_gpus = self.most_gpus.max(self.live.values().sum());
    }
}
