//! What a driver keeps of its lease once the run's objects exist.

use regatta_model::job::run::Outcome;
use regatta_model::job::spec::{JobSpec, Stall, TimeoutWarning};
use regatta_model::protocol::Lease;
use regatta_model::units::duration::Period;
use regatta_model::units::resources::Resources;
use regatta_model::{DateTime, StringMap};

/// What the server wants of a run now.
///
/// A spec can be a megabyte and thousands of runs can be going, so this leaves out whatever only
/// rendering needs.
pub struct Orders {
    pub revision: i32,
    /// The server sets an outcome once the run has to stop.
    pub outcome: Option<Outcome>,
    pub started_at: Option<DateTime>,
    pub timeout: Option<Period>,
    pub warn: Option<TimeoutWarning>,
    pub peer_timeout: Option<Period>,
    /// What the run is charged.
    pub requests: Resources,
    /// The LocalQueue, if Kueue admits the job.
    pub kueue: Option<String>,
    /// Volcano's queue, if Volcano places the job's pods.
    pub volcano: Option<String>,
    pub has_ports: bool,
    pub has_checkpoints: bool,
    pub stall: Option<Stall>,
    labels: StringMap,
    annotations: StringMap,
}

impl Orders {
    pub fn of(lease: &Lease) -> Self {
        let spec = &lease.spec;
        Self {
            revision: lease.revision,
            outcome: lease.outcome.clone(),
            started_at: lease.started_at,
            timeout: spec.timeout,
            warn: spec.warn,
            peer_timeout: spec.peer_timeout,
            requests: lease.requests.clone(),
            kueue: lease.run_settings.kueue.clone(),
            volcano: lease.run_settings.volcano.clone(),
            has_ports: !spec.ports.is_empty(),
            has_checkpoints: spec.checkpoints,
            stall: spec.stall,
            labels: spec.labels.clone(),
            annotations: spec.annotations.clone(),
        }
    }

    /// Returns a spec that holds only the job's labels and annotations.
    pub fn metadata(&self) -> JobSpec {
        JobSpec {
            labels: self.labels.clone(),
            annotations: self.annotations.clone(),
            ..JobSpec::default()
        }
    }
}
