//! The phase `Observe`: follows a released run until it has an outcome.
//!
//! The phase goes in rounds. Each round has the judge assess the run's objects, reports what is
//! new, and enforces the run's limits. The next round begins when there is news, or when a limit
//! may have passed.

use std::collections::HashMap;
use std::time::Duration;

use chrono::TimeDelta;
use regatta_model::DateTime;
use regatta_model::job::run::{Outcome, Verdict};
use regatta_model::protocol::Progress;
use regatta_model::reason::{Reason, ReasonCode};
use regatta_model::units::duration::Period;
use regatta_render::PodView;
use tokio::time::Instant;

use super::driver::{Basis, Driver, Halt};
use super::judge::issues::{self, SchedulingGrace};
use super::judge::{self, Assessment, Evidence, Wait};
use super::stall::{LOOKS_PER_STALL, Liveness};
use crate::backend::{Propagation, Warning};
use crate::cache::{Objects, pod_ref};
use crate::timers::in_step_from;

/// The longest time between two rounds while something is waited for.
const WAITING_TICK: Duration = Duration::from_secs(1);
/// The longest time between two rounds while all is well.
const RUNNING_TICK: Duration = Duration::from_secs(30);
/// A run whose pods are decided on at run time is searched for new ones this often.
const SPAWNED_PODS_TICK: Duration = Duration::from_secs(3);
/// A starting pod takes several quick steps, so news of one is held this long for that of the next.
const NEWS_DELAY: Duration = Duration::from_millis(900);
/// Agents that have not taken a timeout's warning in this time are tried again in the next round.
const LONGEST_WARNING: Duration = Duration::from_secs(20);
/// A run that has no pod after this long gives up its place in the backlog.
const FIRST_POD_WAIT: Duration = Duration::from_secs(10);
/// When a run seems over, its pods' statuses and last output each get this long to arrive.
const SETTLING_TIME: Duration = Duration::from_secs(2);
/// After a burst of output, an agent keeps its container running for about this long.
const LINGERING_TIME: Duration = Duration::from_secs(2);
const LONGEST_HAND_OVER_WAIT: Duration = Duration::from_secs(600);
/// A controller that has a verdict to give does so within this long of a pod's last change. It
/// first deletes all of its pods, which takes longer the more there are.
const VERDICT_SILENCE: Duration = Duration::from_secs(5);
const LONGEST_VERDICT_WAIT: Duration = Duration::from_secs(120);
/// Most pods start before their events are first read. After that, the reads grow rarer.
const SHORTEST_WARNINGS_GAP: Duration = Duration::from_secs(2);
const LONGEST_WARNINGS_GAP: Duration = Duration::from_secs(60);

/// What a driver remembers between rounds. A successor starts afresh, and so is only more patient.
struct ObserveState {
    began: Instant,
    /// When the run's program started, which is what its timeout counts from.
    started_at: Option<DateTime>,
    warnings: Vec<Warning>,
    next_warnings: Instant,
    next_spawned_pods: Instant,
    news_held_since: Option<Instant>,
    /// The basis is a direct read in the round after a limit has seemed to pass.
    basis: Basis,
    /// The issues that keep pods from starting, by the key of their limit.
    issues: HashMap<String, Sightings>,
    liveness: Liveness,
    /// The programs have been warned of this timeout. One that is changed gets a new warning.
    warned_of: Option<Period>,
}

struct Sightings {
    first: Instant,
    last: Instant,
}

impl ObserveState {
    fn new(started_at: Option<DateTime>) -> Self {
        let began = Instant::now();
        Self {
            began,
            started_at,
            warnings: Vec::new(),
            next_warnings: began + SHORTEST_WARNINGS_GAP,
            next_spawned_pods: began,
            news_held_since: None,
            basis: Basis::Watch,
            issues: HashMap::new(),
            liveness: Liveness::default(),
            warned_of: None,
        }
    }

    /// Notes that an issue has been seen now, and returns how long it has lasted.
    fn note_issue(&mut self, key: String, grace: Duration) -> Duration {
        // An issue flickers while the kubelet tries again, so only a long absence clears it.
        let clears_after = grace.max(RUNNING_TICK);
        self.issues
            .retain(|_, sightings| sightings.last.elapsed() < clears_after);
        let now = Instant::now();
        let sightings = self.issues.entry(key).or_insert(Sightings {
            first: now,
            last: now,
        });
        sightings.last = now;
        sightings.first.elapsed()
    }

    fn set_warnings(&mut self, warnings: Vec<Warning>) {
        let gap = (self.began.elapsed() / 4).clamp(SHORTEST_WARNINGS_GAP, LONGEST_WARNINGS_GAP);
        self.warnings = warnings;
        self.next_warnings = Instant::now() + gap;
    }
}

impl Driver {
    pub(super) async fn observe(&mut self) -> Halt {
        let started_at = self.orders.borrow().started_at;
        let mut state = ObserveState::new(started_at);
        loop {
            // The round is boxed, so that a run holds none of its memory while it waits.
            match Box::pin(self.observe_once(&mut state)).await {
                Ok(longest) => self.wait_for_news(longest).await,
                Err(halt) => return halt,
            }
        }
    }

    /// Does one round, and returns how long the next may wait if nothing happens.
    async fn observe_once(&mut self, state: &mut ObserveState) -> Result<Duration, Halt> {
        self.check_for_stop()?;
        if let Some(outcome) = self.attendants.outcome() {
            return Err(outcome.into());
        }
        if self.completion.spawned.is_some() && Instant::now() >= state.next_spawned_pods {
            self.label_spawned_pods().await;
            state.next_spawned_pods = Instant::now() + SPAWNED_PODS_TICK;
        }
        let mut objects = self.refresh_with_kills().await;
        if !objects.pods.is_empty() || state.began.elapsed() > FIRST_POD_WAIT {
            self.start_permit = None;
        }

        let mut assessment = self.assess(&objects, &state.warnings);
        if self.completion.awaits_verdict && assessment.may_be_controllers_doing() {
            objects = self.wait_for_verdict().await;
            assessment = self.assess(&objects, &state.warnings);
        }
        // One rank's failure brings down others, and their statuses may arrive before its own.
        let is_blame_unsure = objects.pods.len() > 1 && assessment.blames_a_container();
        if is_blame_unsure {
            tokio::time::sleep(SETTLING_TIME).await;
            if !self.may_hold() {
                self.wait_for_agents().await;
            }
        }
        // A failure whose container is held does not show in its pod, and may have come first.
        let may_miss_failure = self.may_hold() && assessment.is_over();
        if may_miss_failure {
            self.attendants.look_for_holds().await;
        }
        if is_blame_unsure
            || may_miss_failure
            || matches!(assessment, Assessment::ApparentlyOver(_))
        {
            objects = self.gather_all_evidence().await;
            assessment = self.assess(&objects, &state.warnings);
        }

        let result = match assessment {
            Assessment::Over(outcome) | Assessment::ApparentlyOver(outcome) => {
                let outcome = self.explain_eviction(outcome, &objects).await;
                let settings = self.context.settings();
                return Err(issues::reconsider(outcome, &settings.pod_issues).into());
            }
            Assessment::Waiting(wait) => {
                let progress = Progress::Waiting(wait.reason.clone());
                self.supervise(progress, Some(wait), &objects, state).await
            }
            Assessment::Running {
                since,
                reason,
                straggler,
            } => {
                let first_start = since.unwrap_or_else(|| self.context.clock.now());
                let since = *state.started_at.get_or_insert(first_start);
                let progress = Progress::Running { since, reason };
                self.supervise(progress, straggler, &objects, state).await
            }
        };

        let gives_up = matches!(result, Err(Halt::Stop(_))) && !self.is_ordered_to_stop();
        if gives_up && !self.confirm(&mut state.basis).await {
            if self.may_hold() {
                self.attendants.look_for_holds().await;
            }
            // The next round judges again, on the direct read that has just been made.
            return Ok(Duration::ZERO);
        }
        state.basis = Basis::Watch;
        result
    }

    /// Waits for the containers that outlive their programs, since one of those may have ended first.
    async fn wait_for_agents(&mut self) {
        let began = Instant::now();
        loop {
            let objects = self.refresh().await;
            let waited = began.elapsed();
            let may_linger = waited < LINGERING_TIME && objects.pods().any(|pod| pod.may_linger());
            let hands_over = waited < LONGEST_HAND_OVER_WAIT && self.attendants.has_ended_program();
            if !(may_linger || hands_over) || self.is_ordered_to_stop() {
                return;
            }
            let _ = tokio::time::timeout(WAITING_TICK, self.view.changed()).await;
        }
    }

    /// Reads the objects of a run that seems over directly, and waits briefly for its last output,
    /// which tells which pod failed first.
    async fn gather_all_evidence(&mut self) -> Objects {
        self.label_spawned_pods().await;
        self.read_directly().await;
        // A controller may be about to replace a pod that is lost, so then nothing is waited for.
        if !self.refresh().await.has_lost_pods() {
            let _ = tokio::time::timeout(SETTLING_TIME, self.shipper.drain()).await;
        }
        self.refresh_with_kills().await
    }

    /// Waits for a controller that may have ended pods on purpose to say so, for as long as the
    /// run's objects keep changing.
    async fn wait_for_verdict(&mut self) -> Objects {
        let deadline = Instant::now() + LONGEST_VERDICT_WAIT;
        loop {
            let objects = self.refresh_with_kills().await;
            let has_verdict = self.with_evidence(&objects, &[], judge::has_verdict);
            if has_verdict || Instant::now() >= deadline || self.is_ordered_to_stop() {
                return objects;
            }
            let news = tokio::time::timeout(VERDICT_SILENCE, self.view.changed()).await;
            if news.is_err() {
                return objects;
            }
        }
    }

    /// Reports on a run that goes on, and enforces its limits. Returns how long the next round may
    /// wait.
    async fn supervise(
        &mut self,
        mut progress: Progress,
        wait: Option<Wait>,
        objects: &Objects,
        state: &mut ObserveState,
    ) -> Result<Duration, Halt> {
        let silence_notice = self.check_silences(objects).await?;
        let is_running = matches!(progress, Progress::Running { .. }) && wait.is_none();
        let stall = self.orders.borrow().stall.filter(|_| is_running);
        let stall_notice = match stall {
            Some(stall) => {
                self.check_stall(stall, objects, &mut state.liveness)
                    .await?
            }
            None => None,
        };
        if let Some(terminal) = self.terminal.as_ref().filter(|_| is_running) {
            self.check_terminal(terminal.presence(), &mut state.liveness)?;
        }
        if let Some(notice) = silence_notice.as_ref().or(stall_notice.as_ref())
            && let Progress::Waiting(reason) | Progress::Running { reason, .. } = &mut progress
        {
            reason.clone_from(notice);
        }
        self.report_or_hold(progress, objects, state).await?;
        self.update_labels(objects).await;

        let silence_tick = if silence_notice.is_some() {
            WAITING_TICK
        } else {
            // A node's loss does not always show in its pods, so it has to be looked for.
            self.context.settings().pod_issues.node_loss_grace.0 / 2
        };
        let mut longest = self.ordinary_tick().min(silence_tick);
        if let Some(wait) = wait {
            self.check_wait(&wait, objects, state)?;
            if Instant::now() >= state.next_warnings {
                let warnings = self.read_warnings(objects).await;
                state.set_warnings(warnings);
            }
            longest = WAITING_TICK;
        }
        if let Some(time_left) = self.check_timeout(state.started_at)? {
            longest = longest.min(self.warn_of_timeout(time_left, state).await);
        }
        Ok(longest)
    }

    /// Gives the job's warning if that is due. Returns the time until it is, or else until the timeout.
    async fn warn_of_timeout(&self, time_left: Duration, state: &mut ObserveState) -> Duration {
        let timeout = self.timeout();
        let warning = self
            .orders
            .borrow()
            .warn
            .filter(|_| state.warned_of != timeout);
        let Some((warning, timeout)) = warning.zip(timeout) else {
            return time_left;
        };
        if time_left > warning.before.0 {
            return time_left - warning.before.0;
        }
        let telling = self.attendants.warn(warning.signal, timeout);
        let patience = time_left.min(LONGEST_WARNING);
        if tokio::time::timeout(patience, telling).await == Ok(true) {
            state.warned_of = Some(timeout);
        }
        time_left.min(WAITING_TICK)
    }

    fn timeout(&self) -> Option<Period> {
        let of_job = self.orders.borrow().timeout;
        let seconds = self.completion.deadline_seconds;
        let of_workload = seconds.map(|seconds| Period::seconds(seconds.into()));
        of_job.into_iter().chain(of_workload).min()
    }

    fn ordinary_tick(&self) -> Duration {
        if self.terminal.is_some() {
            return WAITING_TICK;
        }
        if self.completion.spawned.is_some() {
            return SPAWNED_PODS_TICK;
        }
        let of_stall = self
            .orders
            .borrow()
            .stall
            .map(|stall| stall.after.0 / LOOKS_PER_STALL);
        in_step_from(
            self.context.clock.now(),
            of_stall.map_or(RUNNING_TICK, |tick| tick.min(RUNNING_TICK)),
        )
    }

    /// Reports the progress, unless it is fresh news of a wait, which is likely to change soon.
    async fn report_or_hold(
        &mut self,
        progress: Progress,
        objects: &Objects,
        state: &mut ObserveState,
    ) -> Result<(), Halt> {
        if matches!(progress, Progress::Waiting(_)) && self.has_news(&progress, objects) {
            let held_since = state.news_held_since.get_or_insert_with(Instant::now);
            if held_since.elapsed() < NEWS_DELAY {
                return Ok(());
            }
        }
        state.news_held_since = None;
        self.report(progress, objects).await
    }

    /// Halts a run that has passed its timeout, and otherwise returns how long it has left.
    pub(super) fn check_timeout(
        &self,
        started_at: Option<DateTime>,
    ) -> Result<Option<Duration>, Halt> {
        let Some(started_at) = started_at else {
            return Ok(None);
        };
        let Some(timeout) = self.timeout() else {
            return Ok(None);
        };
        // The start is cut to a whole second, and the program is owed all of its time.
        let deadline = started_at + timeout.as_delta() + TimeDelta::seconds(1);
        let time_left = deadline - self.context.clock.now();
        if time_left > TimeDelta::zero() {
            return Ok(time_left.to_std().ok());
        }
        let message = format!("It was still running after its timeout of {timeout}.");
        Err(Outcome::new(Verdict::Failed, ReasonCode::Timeout, message).into())
    }

    /// Halts a run whose wait has lasted longer than its grace.
    fn check_wait(
        &self,
        wait: &Wait,
        objects: &Objects,
        state: &mut ObserveState,
    ) -> Result<(), Halt> {
        let settings = self.context.settings();
        let scheduling_grace = self.scheduling_grace(objects);
        let limit = self.with_evidence(objects, &state.warnings, |evidence| {
            issues::limit(wait, evidence, &settings.pod_issues, scheduling_grace)
        });
        let Some(limit) = limit else {
            return Ok(());
        };
        let lasted = state.note_issue(limit.key, limit.grace.0);
        if lasted >= limit.grace.0 {
            return Err(limit.outcome.into());
        }
        Ok(())
    }

    fn scheduling_grace(&self, objects: &Objects) -> SchedulingGrace {
        let is_handed_over =
            self.kueue_queue(objects).is_some() || self.orders.borrow().volcano.is_some();
        let is_gathering_pods = self.completion.pods != Some(1) && !objects.pods.is_empty();
        if is_handed_over || is_gathering_pods {
            SchedulingGrace::Waived
        } else {
            SchedulingGrace::Applies
        }
    }

    /// Gives up on pods that have been silent for too long. Returns what to show of a silent pod
    /// that still has time.
    async fn check_silences(&self, objects: &Objects) -> Result<Option<Reason>, Halt> {
        let mut notice = None;
        for silence in self.silences(objects) {
            let pod = silence.pod;
            let is_needed = self.cannot_do_without(pod, objects);
            if !silence.is_overdue(self.context.clock.now()) {
                let is_worth_showing = is_needed || silence.reason.code != ReasonCode::Terminating;
                if notice.is_none() && is_worth_showing {
                    notice = Some(silence.reason);
                }
            } else if is_needed {
                return Err(silence.outcome.into());
            } else if !pod.is_written_off {
                // The pod's operator replaces it once it is gone.
                let _ = self.delete(&pod_ref(&pod.task), Propagation::Forced).await;
            }
        }
        Ok(notice)
    }

    /// Whether the run ends if it loses this pod.
    fn cannot_do_without(&self, pod: &PodView, objects: &Objects) -> bool {
        let leaders = self.completion.leaders.as_ref();
        self.completion.gang
            || self.completion.vital_role.as_ref() == Some(&pod.task.role)
            || leaders.is_some_and(|leaders| leaders.role == pod.task.role)
            || objects.pods().filter(|pod| pod.is_live()).count() == 1
    }

    pub(super) fn assess(&self, objects: &Objects, warnings: &[Warning]) -> Assessment {
        if self.may_hold() {
            return self.with_evidence(&self.without_holds(objects), warnings, judge::assess);
        }
        self.with_evidence(objects, warnings, judge::assess)
    }

    /// Lends the evidence to a function of the judge. The evidence borrows the orders, which must
    /// not stay locked across an `await`.
    fn with_evidence<T>(
        &self,
        objects: &Objects,
        warnings: &[Warning],
        weigh: impl FnOnce(&Evidence<'_>) -> T,
    ) -> T {
        let orders = self.orders.borrow();
        let settings = self.context.settings();
        let last_output = self.shipper.last_output();
        weigh(&Evidence {
            objects,
            recorded: &self.workloads,
            completion: &self.completion,
            warnings,
            charge: &orders.requests,
            kueue: orders.kueue.as_deref().or(objects.kueue_queue()),
            rules: &settings.submission,
            last_output: &last_output,
        })
    }
}
