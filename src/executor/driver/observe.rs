//! Following a released run until it has an outcome.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use chrono::Utc;

use super::{Driver, Halt};
use crate::executor::backend::Warning;
use crate::executor::cache::{Objects, pod_ref};
use crate::executor::judge::{self, Assessment, Evidence, Patience, Wait};
use crate::model::DateTime;
use crate::model::duration::Period;
use crate::model::protocol::Progress;
use crate::model::run::{Outcome, TaskState, Verdict};
use crate::runtime::{Json, Kind, metadata};

const WAITING_TICK: Duration = Duration::from_secs(1);
const ADOPTION_TICK: Duration = Duration::from_secs(3);
const SETTLING: Duration = Duration::from_secs(2);
const RUNNING_TICK: Duration = Duration::from_secs(30);
/// Most pods start before their events are first read. After that the reads thin out up to this.
const FIRST_WARNINGS: Duration = Duration::from_secs(2);
const RAREST_WARNINGS: Duration = Duration::from_secs(60);

/// What a driver remembers between looks. A successor starts afresh, and so is only more patient.
struct Watchfulness {
    began: Instant,
    started_at: Option<DateTime>,
    warnings: Vec<Warning>,
    next_warnings: Instant,
    next_adoption: Instant,
    /// When each kind of fault was first and last seen.
    faults: HashMap<String, (Instant, Instant)>,
}

impl Driver {
    pub(super) async fn observe(&mut self) -> Halt {
        let (began, started_at) = (Instant::now(), self.lease.borrow().started_at);
        let mut state = Watchfulness {
            began,
            started_at,
            warnings: Vec::new(),
            next_warnings: began + FIRST_WARNINGS,
            next_adoption: began,
            faults: HashMap::new(),
        };
        loop {
            match self.observe_once(&mut state).await {
                Ok(longest) => self.pause(longest).await,
                Err(halt) => return halt,
            }
        }
    }

    /// Says how long the next look may wait if nothing happens.
    async fn observe_once(&mut self, state: &mut Watchfulness) -> Result<Duration, Halt> {
        self.check_for_stop()?;
        if self.completion.spawned.is_some() && Instant::now() >= state.next_adoption {
            self.adopt_spawned().await;
            state.next_adoption = Instant::now() + ADOPTION_TICK;
        }
        let mut objects = self.refresh().await;
        let mut assessment = self.assess(&objects, &state.warnings);
        let is_contested = objects.pods.len() > 1
            && matches!(&assessment, Assessment::Over(outcome) | Assessment::ApparentlyOver(outcome) if outcome.failure.is_some());
        if is_contested {
            // One rank's failure brings down others, and their statuses may arrive before its own.
            tokio::time::sleep(SETTLING).await;
        }
        if is_contested || matches!(assessment, Assessment::ApparentlyOver(_)) {
            self.adopt_spawned().await;
            self.look().await;
            self.refresh().await;
            let _ = tokio::time::timeout(SETTLING, self.shipper.drain()).await;
            objects = self.refresh().await;
            assessment = self.assess(&objects, &state.warnings);
        }
        let (progress, wait) = match assessment {
            Assessment::Over(outcome) | Assessment::ApparentlyOver(outcome) => return Err(outcome.into()),
            Assessment::Waiting(wait) => (Progress::Waiting(wait.reason.clone()), Some(wait)),
            Assessment::Running { since, reason, straggler } => (
                Progress::Running { since: *state.started_at.get_or_insert(since.unwrap_or_else(Utc::now)), reason },
                straggler,
            ),
        };
        self.report(progress, &objects).await?;
        self.update_metadata(&objects).await;
        let mut longest = if self.completion.spawned.is_some() { ADOPTION_TICK } else { RUNNING_TICK };
        if let Some(wait) = wait {
            self.check_patience(wait, state)?;
            self.read_warnings(&objects, state).await;
            longest = WAITING_TICK;
        }
        let timeout = self.lease.borrow().spec.timeout;
        if let Some((since, timeout)) = state.started_at.zip(timeout) {
            // The start is cut to a whole second, and the program is owed all of its time.
            let left = (since + timeout.as_delta() + chrono::TimeDelta::seconds(1) - Utc::now()).to_std();
            let message = format!("It was still running after its timeout of {timeout}.");
            longest = longest.min(left.map_err(|_| Outcome::new(Verdict::Failed, "timeout", message))?);
        }
        Ok(longest)
    }

    fn assess(&self, objects: &Objects, warnings: &[Warning]) -> Assessment {
        let lease = self.lease.borrow();
        judge::assess(&Evidence {
            objects,
            expected: &self.workloads,
            completion: &self.completion,
            warnings,
            charge: &lease.requests,
            kueue: lease.surroundings.kueue.as_deref(),
            last_output: &self.shipper.last_output(),
        })
    }

    fn check_patience(&self, wait: Wait, state: &mut Watchfulness) -> Result<(), Halt> {
        let grace = match wait.patience {
            Patience::None => Period::seconds(0),
            Patience::Start => self.shared.options.start_grace,
            Patience::Mount => self.shared.options.mount_grace,
            Patience::Endless => return Ok(()),
        };
        // A fault flickers while the kubelet tries again, so only a long absence clears it.
        state.faults.retain(|_, (_, last)| last.elapsed() < grace.0.max(RUNNING_TICK));
        let now = Instant::now();
        let (first, last) = state.faults.entry(wait.reason.code.clone()).or_insert((now, now));
        *last = now;
        if first.elapsed() < grace.0 {
            return Ok(());
        }
        let lead = if grace.0.is_zero() {
            "It cannot start.".to_owned()
        } else {
            format!("It could not start within {grace}.")
        };
        let outcome = Outcome::new(Verdict::Aborted, &wait.reason.code, format!("{lead} {}", wait.reason.message));
        Err(Outcome { failure: wait.culprit, ..outcome }.into())
    }

    /// Some causes show only in events: of a pending pod, or else of the workloads that fail to make pods.
    async fn read_warnings(&self, objects: &Objects, state: &mut Watchfulness) {
        if Instant::now() < state.next_warnings {
            return;
        }
        let pending =
            objects.pods.values().find(|pod| pod.task.state == TaskState::Pending).map(|pod| pod_ref(&pod.task));
        let mut warnings = Vec::new();
        for object in pending.as_ref().map_or(self.workloads.as_slice(), std::slice::from_ref).iter().take(8) {
            match self.shared.backend.warnings(&self.namespace, &object.uid).await {
                Ok(found) => warnings.extend(found),
                Err(error) => tracing::debug!(%error, "could not read events"),
            }
        }
        warnings.extend(self.kueues_reason().await);
        state.warnings = warnings;
        state.next_warnings = Instant::now() + (state.began.elapsed() / 4).clamp(FIRST_WARNINGS, RAREST_WARNINGS);
    }

    /// Kueue says why it holds a job back in the Workload that it makes for it.
    async fn kueues_reason(&self) -> Option<Warning> {
        self.lease.borrow().surroundings.kueue.as_ref()?;
        let selector = format!("kueue.x-k8s.io/job-uid={}", self.workloads.first()?.uid);
        for api_version in ["kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1"] {
            let kind = Kind { api_version, name: "Workload", plural: "workloads" };
            if let Ok(found) = self.shared.backend.list(&self.namespace, kind, &selector).await {
                let reserved = found
                    .first()?
                    .at("/status/conditions")
                    .items()
                    .iter()
                    .find(|entry| entry["type"] == "QuotaReserved")?;
                return Some(Warning {
                    reason: "QuotaReserved".to_owned(),
                    message: reserved["message"].text().to_owned(),
                });
            }
        }
        None
    }

    /// Carries changed labels and annotations to the live objects. A failure is tried again at the next look.
    async fn update_metadata(&self, objects: &Objects) {
        let workloads =
            objects.workloads.values().filter(|view| !view.removed).map(|view| (view.object.clone(), &view.stamp));
        let pods = objects.pods.values().filter(|pod| !pod.removed).map(|pod| (pod_ref(&pod.task), &pod.stamp));
        let patches: Vec<_> = {
            let spec = &self.lease.borrow().spec;
            workloads.chain(pods).filter_map(|(object, stamp)| Some((object, metadata::update(spec, stamp)?))).collect()
        };
        for (object, patch) in patches {
            if let Err(error) = self.shared.backend.patch(&self.namespace, &object, &patch).await {
                tracing::warn!(%error, "could not update the labels of {} {}", object.kind, object.name);
            }
        }
    }
}
