//! Creating a run's objects, so that it starts at most once.
//!
//! Workloads are created held back, their UIDs are recorded through a fenced report, and only those UIDs are released.
//! An executor that has been replaced can still create an object, but it can never get one released.

use std::sync::Arc;
use std::time::{Duration, Instant};

use regatta_model::cluster::ClusterInfo;
use regatta_model::job::run::{ObjectRef, Outcome, Verdict};
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::{Lease, Progress};
use regatta_model::reason::{Reason, ReasonCode};
use regatta_render::kinds::{self, POD};
use regatta_render::{Completion, Json, Kind, Rendered, handover, metadata};
use serde_json::{Value, json};

use super::judge::refusal::{self, Refusal};
use super::{Driver, Halt};
use crate::backend::{self, CreateOptions, Error};
use crate::cache::{Objects, reference, uid_of};
use crate::retry::Backoff;

/// Paces the tries at one step, and gives up on what keeps failing in the same way.
#[derive(Default)]
struct Tries {
    backoff: Backoff,
    failing: Option<(Refusal, Instant)>,
}

impl Driver {
    pub(super) async fn launch(&mut self, lease: Arc<Lease>) -> Result<(), Halt> {
        // What a job becomes depends on which operators there are, so the cluster must have answered.
        let mut tries = Tries::default();
        while self.workloads.is_empty()
            && let Some(trouble) = { self.shared.info.borrow().trouble.clone() }
        {
            self.after_failure(Error::Unavailable(trouble), &mut tries)
                .await?;
        }
        if self.workloads.is_empty() {
            self.check_for_stop()?;
            // Every try renders for the same cluster, so that it finds what an earlier one has created.
            let preferences = self.shared.settings().preferences();
            let info = ClusterInfo {
                preferences,
                ..self.shared.info.borrow().clone()
            };
            self.workloads = loop {
                let created = self.submit(&lease, &info).await?;
                self.start_permit
                    .take_if(|_| created.is_err() || lease.run_settings.kueue.is_some());
                match created {
                    Ok(workloads) => break workloads,
                    Err(error) => self.after_failure(error, &mut tries).await?,
                }
            };
            self.report(Progress::Created, &Objects::default()).await?;
        } else {
            self.completion = match &lease.completion {
                Some(recorded) => recorded.clone(),
                None => self.recover_completion(&lease).await,
            };
            self.look().await;
            self.view.remember(&lease.tasks);
        }
        self.check_for_stop()?;
        let mut tries = Tries::default();
        while !lease.released
            && let Err(error) = self.release_all(&lease).await
        {
            self.start_permit = None;
            self.after_failure(error, &mut tries).await?;
        }
        Ok(())
    }

    /// Rendering a large job takes long, so it is done off the async threads.
    async fn render(
        &self,
        lease: Arc<Lease>,
        info: ClusterInfo,
    ) -> Result<Rendered, ValidationErrors> {
        let shared = self.shared.clone();
        let rendering = tokio::task::spawn_blocking(move || {
            let context = regatta_render::Context {
                run: &lease.run,
                owner: &lease.owner,
                installation: &shared.installation,
                cluster: &shared.cluster,
                info: &info,
                namespace: &lease.namespace,
                run_settings: &lease.run_settings,
                secret_values: lease
                    .objects
                    .is_empty()
                    .then_some(lease.secret_values.as_slice()),
            };
            regatta_render::render(&lease.spec, &context)
        });
        match rendering.await {
            Ok(rendered) => rendered,
            Err(error) if error.is_panic() => Err(ValidationErrors::of(
                "",
                format!("rendering it failed: {error}"),
            )),
            // The process is exiting, which says nothing of the job.
            Err(_) => std::future::pending().await,
        }
    }

    /// For a run whose objects were recorded without their rule. It is rendered again as the kind that they are,
    /// whatever the cluster serves by now, and without its volumes, which may have gone and do not affect the rule.
    async fn recover_completion(&self, lease: &Lease) -> Completion {
        let kinds = lease
            .objects
            .first()
            .map(|object| format!("{}/{}", object.api_version, object.kind));
        let info = ClusterInfo {
            kinds: kinds.into_iter().collect(),
            ..ClusterInfo::default()
        };
        let _turn = self.shared.submitter.turn().await;
        let mut lease = lease.clone();
        lease.spec.volumes.clear();
        match self.render(Arc::new(lease), info).await {
            Ok(rendered) => rendered.completion,
            Err(faults) => {
                tracing::error!(%faults, "the run cannot be rendered again, so only its workloads' status can end it");
                Completion::default()
            }
        }
    }

    /// One try, in the submitter's turn, so that few runs hold their rendered objects at once. A run that is cancelled
    /// meanwhile creates nothing.
    async fn submit(
        &mut self,
        lease: &Arc<Lease>,
        info: &ClusterInfo,
    ) -> Result<backend::Result<Vec<ObjectRef>>, Halt> {
        let shared = self.shared.clone();
        let mut updates = self.orders.clone();
        let _turn = tokio::select! {
            turn = shared.submitter.turn() => turn,
            Ok(_) = updates.wait_for(|orders| orders.outcome.is_some()) => None,
        };
        self.check_for_stop()?;
        let rendered = self.render(lease.clone(), info.clone()).await;
        let rendered = rendered.map_err(|faults| {
            Outcome::new(
                Verdict::Aborted,
                ReasonCode::Invalid,
                format!("It cannot be started: {faults}."),
            )
        })?;
        self.completion = rendered.completion.clone();
        self.check_for_stop()?;
        let actor = shared
            .settings()
            .impersonate
            .then_some((lease.owner.as_str(), lease.groups.as_slice()));
        let (trial, created) = tokio::join!(
            self.try_pods(lease, &rendered),
            self.create_all(
                &rendered,
                CreateOptions {
                    actor,
                    dry_run: false
                }
            )
        );
        trial?;
        if created.is_ok() {
            self.endpoints = rendered.endpoints;
        }
        Ok(created)
    }

    /// The cluster takes a Job whose pods it will refuse, so each kind of pod is tried as a dry run. This only saves
    /// time: what it misses shows in the Job's events.
    async fn try_pods(&self, lease: &Lease, rendered: &Rendered) -> Result<(), Outcome> {
        let (submitter, settings) = (&self.shared.submitter, self.shared.settings());
        // The pods of other kinds are completed by their operators, and Kueue's webhook has rules for bare pods.
        let is_plain = rendered
            .workloads
            .iter()
            .all(|workload| workload["kind"] == "Job")
            && lease.run_settings.kueue.is_none();
        for (set, template) in rendered.pod_sets.iter().filter(|_| is_plain) {
            let likeness = format!(
                "{} {} {} {}",
                self.namespace,
                lease.owner,
                set.role,
                template.at("/spec/containers/0/image")
            );
            if submitter.has_passed(&likeness) {
                continue;
            }
            let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"], "spec": template["spec"]});
            pod["metadata"]["name"] = self.run.object_name().into();
            match self
                .shared
                .backend
                .create(
                    &self.namespace,
                    POD,
                    &pod,
                    CreateOptions {
                        actor: None,
                        dry_run: true,
                    },
                )
                .await
            {
                Err(error) if refusal::dooms_pods(&error.to_string(), &settings.submission) => {
                    return Err(Outcome::new(
                        Verdict::Aborted,
                        ReasonCode::PodRefused,
                        format!("The cluster refuses its pods: {error}"),
                    ));
                }
                _ => submitter.note_pass(likeness),
            }
        }
        Ok(())
    }

    async fn create_all(
        &self,
        rendered: &Rendered,
        options: CreateOptions<'_>,
    ) -> backend::Result<Vec<ObjectRef>> {
        let mut workloads = Vec::new();
        for workload in &rendered.workloads {
            let (kind, created) = self.create(workload, options).await?;
            self.shared.cache.put(kind, &created);
            workloads.push(reference(
                kind,
                created.at("/metadata/name").text(),
                uid_of(&created),
            ));
        }
        for companion in &rendered.companions {
            let mut companion = companion.clone();
            companion["metadata"]["ownerReferences"] = json!(workloads[..1]);
            self.create(&companion, options).await?;
        }
        Ok(workloads)
    }

    /// Names are derived from the run, so a create whose answer was lost is found again and adopted.
    async fn create(
        &self,
        object: &Value,
        options: CreateOptions<'_>,
    ) -> backend::Result<(Kind, Value)> {
        let (backend, name) = (&self.shared.backend, object.at("/metadata/name").text());
        let kind = kinds::known(object["apiVersion"].text(), object["kind"].text());
        let kind = kind.ok_or_else(|| {
            Error::Invalid(format!(
                "this executor does not know the kind {}",
                object["kind"]
            ))
        })?;
        match backend.create(&self.namespace, kind, object, options).await {
            Err(Error::AlreadyExists) => match backend.get(&self.namespace, kind, name).await? {
                Some(found) if metadata::same_owner(&found, object) => Ok((kind, found)),
                Some(_) => Err(Error::Invalid(format!(
                    "a {} named {name} exists, and is not this run's",
                    kind.name
                ))),
                None => Err(Error::Unavailable(format!(
                    "an earlier {} named {name} has just been removed",
                    kind.name
                ))),
            },
            created => created.map(|created| (kind, created)),
        }
    }

    async fn release_all(&self, lease: &Lease) -> backend::Result<()> {
        for workload in &self.workloads {
            let runtime = kinds::find(&workload.api_version, &workload.kind);
            if let Some(patch) =
                runtime.and_then(|runtime| handover::release(runtime, &lease.run_settings))
            {
                self.shared
                    .backend
                    .patch(&self.namespace, workload, &patch)
                    .await?;
            }
        }
        Ok(())
    }

    async fn after_failure(&mut self, error: Error, tries: &mut Tries) -> Result<(), Halt> {
        let settings = self.shared.settings();
        let refusal = refusal::of_call(&error, &settings.submission);
        let refused = || {
            Reason::new(
                ReasonCode::Refused,
                format!("The cluster refuses its objects: {error}"),
            )
        };
        let (reason, limit) = match refusal {
            Refusal::Fatal => (refused(), Some((Duration::ZERO, Verdict::Aborted))),
            Refusal::Doubtful => (
                refused(),
                Some((settings.pod_issues.start_grace.0, Verdict::Aborted)),
            ),
            Refusal::Quota => (
                Reason::new(
                    ReasonCode::NamespaceQuota,
                    format!("Waiting for the namespace's quota: {error}"),
                ),
                None,
            ),
            Refusal::Recoverable => {
                // Once its objects are on record, a release may have got through.
                let may_return = self.workloads.is_empty() && !matches!(error, Error::Throttled(_));
                let reason = Reason::new(
                    ReasonCode::ClusterUnavailable,
                    format!("Waiting for the cluster to take its objects: {error}"),
                );
                (
                    reason,
                    may_return.then_some((settings.submission.grace.0, Verdict::Returned)),
                )
            }
        };
        let (_, since) = *tries.failing.insert(
            tries
                .failing
                .filter(|(same, _)| *same == refusal)
                .unwrap_or((refusal, Instant::now())),
        );
        if let Some((_, verdict)) = limit.filter(|(grace, _)| since.elapsed() >= *grace) {
            return Err(Outcome::new(verdict, reason.code.clone(), reason.message).into());
        }
        self.report(Progress::Delayed(reason), &Objects::default())
            .await?;
        tokio::select! {
            () = tries.backoff.pause() => {}
            Ok(()) = self.orders.changed() => {}
        }
        self.check_for_stop()
    }
}
