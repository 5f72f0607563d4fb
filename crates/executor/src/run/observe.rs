//! Following a released run until it has an outcome.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use chrono::Utc;
use regatta_model::DateTime;
use regatta_model::job::run::{Outcome, TaskState, Verdict};
use regatta_model::protocol::Progress;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_render::{Json, Kind, metadata};

use super::judge::{self, Assessment, Evidence, Wait, issues};
use super::{Driver, Halt};
use crate::backend::{Error, Propagation, Warning};
use crate::cache::{Objects, pod_ref};
use crate::timers::in_step;

const WAITING_TICK: Duration = Duration::from_secs(1);
/// A starting pod passes through several steps quickly, so news of one is held this long for that of the next.
const BRIEF: Duration = Duration::from_millis(900);
const ADOPTION_TICK: Duration = Duration::from_secs(3);
const FIRST_POD: Duration = Duration::from_secs(10);
const SETTLING: Duration = Duration::from_secs(2);
const RUNNING_TICK: Duration = Duration::from_secs(30);
/// Most pods start before their events are first read. After that the reads thin out up to this.
const FIRST_WARNINGS: Duration = Duration::from_secs(2);
const RAREST_WARNINGS: Duration = Duration::from_secs(60);

/// What a driver remembers between looks. A successor starts afresh, and so is only more patient.
struct ObserveState {
    began: Instant,
    started_at: Option<DateTime>,
    warnings: Vec<Warning>,
    next_warnings: Instant,
    next_adoption: Instant,
    /// Since when news has been held back.
    news_since: Option<Instant>,
    /// The objects have just been read directly, because a limit seemed to have passed.
    has_looked: bool,
    /// When each kind of fault was first and last seen.
    faults: HashMap<String, (Instant, Instant)>,
}

impl Driver {
    pub(super) async fn observe(&mut self) -> Halt {
        let (began, started_at) = (Instant::now(), self.orders.borrow().started_at);
        let mut state = ObserveState {
            began,
            started_at,
            warnings: Vec::new(),
            next_warnings: began + FIRST_WARNINGS,
            next_adoption: began,
            news_since: None,
            has_looked: false,
            faults: HashMap::new(),
        };
        loop {
            match Box::pin(self.observe_once(&mut state)).await {
                Ok(longest) => self.pause(longest).await,
                Err(halt) => return halt,
            }
        }
    }

    /// Says how long the next look may wait if nothing happens.
    async fn observe_once(&mut self, state: &mut ObserveState) -> Result<Duration, Halt> {
        self.check_for_stop()?;
        if self.completion.spawned.is_some() && Instant::now() >= state.next_adoption {
            self.adopt_spawned().await;
            state.next_adoption = Instant::now() + ADOPTION_TICK;
        }
        let mut objects = self.refresh().await;
        self.start_permit
            .take_if(|_| !objects.pods.is_empty() || state.began.elapsed() > FIRST_POD);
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
        let settings = self.shared.settings();
        let (progress, wait) = match assessment {
            Assessment::Over(outcome) | Assessment::ApparentlyOver(outcome) => {
                return Err(issues::reconsider(outcome, &settings.pod_issues).into());
            }
            Assessment::Waiting(wait) => (Progress::Waiting(wait.reason.clone()), Some(wait)),
            Assessment::Running {
                since,
                reason,
                straggler,
            } => (
                Progress::Running {
                    since: *state
                        .started_at
                        .get_or_insert(since.unwrap_or_else(Utc::now)),
                    reason,
                },
                straggler,
            ),
        };
        let next = self.supervise(progress, wait, &objects, state).await;
        let gives_up = matches!(next, Err(Halt::Stop(_))) && self.orders.borrow().outcome.is_none();
        if gives_up && !self.confirm(&mut state.has_looked).await {
            return Ok(Duration::ZERO);
        }
        state.has_looked = false;
        next
    }

    /// Reports on a run that goes on, and enforces its limits.
    async fn supervise(
        &mut self,
        mut progress: Progress,
        wait: Option<Wait>,
        objects: &Objects,
        state: &mut ObserveState,
    ) -> Result<Duration, Halt> {
        let (settings, silence) = (self.shared.settings(), self.check_silences(objects).await?);
        if let (Some(notice), Progress::Waiting(reason) | Progress::Running { reason, .. }) =
            (&silence, &mut progress)
        {
            reason.clone_from(notice);
        }
        let is_minor =
            matches!(progress, Progress::Waiting(_)) && self.has_news(&progress, objects);
        state.news_since = state
            .news_since
            .or(Some(Instant::now()))
            .filter(|since| is_minor && since.elapsed() < BRIEF);
        if state.news_since.is_none() {
            self.report(progress, objects).await?;
        }
        self.update_metadata(objects).await;
        let mut longest = if self.completion.spawned.is_some() {
            ADOPTION_TICK
        } else {
            in_step(RUNNING_TICK)
        };
        // A node's loss does not always show in its pods.
        longest = longest.min(if silence.is_some() {
            WAITING_TICK
        } else {
            settings.pod_issues.node_loss_grace.0 / 2
        });
        if let Some(wait) = wait {
            self.check_patience(&wait, objects, state)?;
            self.read_warnings(objects, state).await;
            longest = WAITING_TICK;
        }
        let timeout = self.orders.borrow().timeout;
        if let Some((since, timeout)) = state.started_at.zip(timeout) {
            // The start is cut to a whole second, and the program is owed all of its time.
            let left =
                (since + timeout.as_delta() + chrono::TimeDelta::seconds(1) - Utc::now()).to_std();
            let message = format!("It was still running after its timeout of {timeout}.");
            longest = longest.min(
                left.map_err(|_| Outcome::new(Verdict::Failed, ReasonCode::Timeout, message))?,
            );
        }
        Ok(longest)
    }

    fn with_evidence<T>(
        &self,
        objects: &Objects,
        warnings: &[Warning],
        weigh: impl FnOnce(&Evidence<'_>) -> T,
    ) -> T {
        let orders = self.orders.borrow();
        weigh(&Evidence {
            objects,
            expected: &self.workloads,
            completion: &self.completion,
            warnings,
            charge: &orders.requests,
            kueue: orders.kueue.as_deref(),
            rules: &self.shared.settings().submission,
            last_output: &self.shipper.last_output(),
        })
    }

    fn assess(&self, objects: &Objects, warnings: &[Warning]) -> Assessment {
        self.with_evidence(objects, warnings, judge::assess)
    }

    fn check_patience(
        &self,
        wait: &Wait,
        objects: &Objects,
        state: &mut ObserveState,
    ) -> Result<(), Halt> {
        let is_ours = {
            let orders = self.orders.borrow();
            orders.kueue.is_none()
                && orders.volcano.is_none()
                && (self.completion.pods == Some(1) || objects.pods.is_empty())
        };
        let rules = &self.shared.settings().pod_issues;
        let Some(limit) = self.with_evidence(objects, &state.warnings, |evidence| {
            issues::limit(wait, evidence, rules, is_ours)
        }) else {
            return Ok(());
        };
        // A fault flickers while the kubelet tries again, so only a long absence clears it.
        state
            .faults
            .retain(|_, (_, last)| last.elapsed() < limit.grace.0.max(RUNNING_TICK));
        let now = Instant::now();
        let (first, last) = state.faults.entry(limit.key).or_insert((now, now));
        *last = now;
        if first.elapsed() < limit.grace.0 {
            Ok(())
        } else {
            Err(limit.outcome.into())
        }
    }

    /// Gives up on pods that have been silent for too long, and says what to show of one that has not yet.
    async fn check_silences(&self, objects: &Objects) -> Result<Option<Reason>, Halt> {
        let mut notice = None;
        for (pod, silence) in self.silences(objects) {
            let leads = self
                .completion
                .leaders
                .as_ref()
                .is_some_and(|leaders| leaders.role == pod.task.role);
            let is_needed = self.completion.gang
                || leads
                || objects.pods().filter(|pod| pod.is_live()).count() == 1;
            if silence.until > Utc::now() {
                notice = notice.or(Some(silence.reason)
                    .filter(|reason| is_needed || reason.code != ReasonCode::Terminating));
            } else if is_needed {
                return Err(silence.outcome.into());
            } else if !pod.is_written_off {
                // Its operator replaces it once it is gone.
                let _ = self.delete(&pod_ref(&pod.task), Propagation::Forced).await;
            }
        }
        Ok(notice)
    }

    /// Some causes show only in events: of a pending pod, or else of the workloads that fail to make pods.
    async fn read_warnings(&self, objects: &Objects, state: &mut ObserveState) {
        if Instant::now() < state.next_warnings {
            return;
        }
        let pending = objects
            .pods()
            .find(|pod| pod.task.state == TaskState::Pending)
            .map(|pod| pod_ref(&pod.task));
        let mut warnings = Vec::new();
        for object in pending
            .as_ref()
            .map_or(self.workloads.as_slice(), std::slice::from_ref)
            .iter()
            .take(8)
        {
            match self
                .shared
                .backend
                .warnings(&self.namespace, &object.uid)
                .await
            {
                Ok(found) => warnings.extend(found),
                Err(error) => tracing::debug!(%error, "could not read events"),
            }
        }
        // Events outlast what they tell of.
        let pod = pending.and_then(|pod| objects.pods.get(&pod.uid));
        warnings.retain(|warning: &Warning| match warning.reason.as_str() {
            "FailedScheduling" => pod.is_none_or(|pod| pod.task.node.is_none()),
            "FailedMount" | "FailedAttachVolume" | "FailedCreatePodSandBox" => {
                pod.is_none_or(|pod| !pod.has_sandbox)
            }
            _ => true,
        });
        warnings.extend(self.kueues_reason().await);
        state.warnings = warnings;
        state.next_warnings =
            Instant::now() + (state.began.elapsed() / 4).clamp(FIRST_WARNINGS, RAREST_WARNINGS);
    }

    /// Kueue says why it holds a job back in the Workload that it makes for it.
    async fn kueues_reason(&self) -> Option<Warning> {
        self.orders.borrow().kueue.as_ref()?;
        let selector = format!("kueue.x-k8s.io/job-uid={}", self.workloads.first()?.uid);
        for api_version in ["kueue.x-k8s.io/v1beta2", "kueue.x-k8s.io/v1beta1"] {
            let kind = Kind {
                api_version,
                name: "Workload",
                plural: "workloads",
            };
            if let Ok(found) = self
                .shared
                .backend
                .list(&self.namespace, kind, &selector)
                .await
            {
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

    /// Carries changed labels and annotations to the live objects. A failure is tried again at the next look, but what
    /// the cluster calls invalid only once the job has changed again.
    async fn update_metadata(&mut self, objects: &Objects) {
        let revision = self.orders.borrow().revision;
        if self.refused_metadata == Some(revision) {
            return;
        }
        let workloads = objects
            .workloads()
            .filter(|view| !view.removed)
            .map(|view| (view.object.clone(), &view.stamp));
        let pods = objects
            .pods()
            .filter(|pod| !pod.removed)
            .map(|pod| (pod_ref(&pod.task), &pod.stamp));
        let patches: Vec<_> = {
            let spec = &self.orders.borrow().metadata;
            workloads
                .chain(pods)
                .filter_map(|(object, stamp)| Some((object, metadata::update(spec, stamp)?)))
                .collect()
        };
        for (object, patch) in patches {
            if let Err(error) = self
                .shared
                .backend
                .patch(&self.namespace, &object, &patch)
                .await
            {
                tracing::warn!(%error, "could not update the labels of {} {}", object.kind, object.name);
                if matches!(error, Error::Invalid(_)) {
                    self.refused_metadata = Some(revision);
                }
            }
        }
    }
}
