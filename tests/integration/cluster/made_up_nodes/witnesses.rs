//! Evidence of what really ran, none of which passes through Regatta.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::support::cluster::Namespace;
use crate::support::text;

/// A job and an attempt.
pub type Run = (String, u32);

/// How many lines each run has printed, by a journal that its programs wrote. Fails if one started twice, or wrote
/// after a later run of its job had started.
pub fn executions(journal: &[String]) -> BTreeMap<Run, usize> {
    let (mut printed, mut latest) = (BTreeMap::new(), HashMap::new());
    for line in journal {
        let [job, attempt, what] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("a torn line: {line}")
        };
        let run = (job.to_owned(), attempt.parse::<u32>().unwrap());
        assert!(
            latest.insert(job, run.1) <= Some(run.1),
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
    pods: HashMap<Run, String>,
    /// Those that may run a program, with their GPUs.
    live: HashMap<Run, u32>,
    most_gpus: u32,
    violations: Vec<String>,
}

/// For jobs of one pod.
pub struct PodWatch(Arc<Mutex<Seen>>, AbortOnDropHandle<()>);

impl PodWatch {
    pub fn start(namespace: &Namespace) -> Self {
        let (seen, namespace) = (Arc::<Mutex<Seen>>::default(), namespace.clone());
        let own = seen.clone();
        let watching = tokio::spawn(async move {
            namespace
                .watch("pods", |pod, is_removed| {
                    own.lock().unwrap().note(&pod, is_removed)
                })
                .await
        });
        Self(seen, AbortOnDropHandle::new(watching))
    }

    /// Fails if a run has had two pods, or two runs of a job had pods at once.
    pub fn most_gpus_at_once(&self) -> u32 {
        assert!(!self.1.is_finished(), "the watch has broken off");
        let seen = self.0.lock().unwrap();
        assert_eq!(seen.violations, [""; 0]);
        seen.most_gpus
    }
}

impl Seen {
    fn note(&mut self, pod: &Value, is_removed: bool) {
        let (labels, uid) = (&pod["metadata"]["labels"], text(&pod["metadata"]["uid"]));
        let run: Run = (
            text(&labels["regatta.dev/job-id"]).to_owned(),
            text(&labels["regatta.dev/attempt"]).parse().unwrap(),
        );
        if self
            .pods
            .insert(run.clone(), uid.to_owned())
            .is_some_and(|other| other != uid)
        {
            self.violations.push(format!("{run:?} has had two pods"));
        }
        let status = &pod["status"];
        if is_removed
            || status["phase"] == "Failed"
            || status["containerStatuses"][0]["state"]["terminated"].is_object()
        {
            self.live.remove(&run);
            return;
        }
        if self
            .live
            .keys()
            .any(|other| other.0 == run.0 && other.1 != run.1)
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
