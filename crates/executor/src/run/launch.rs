//! The phase `Launch`: creates a run's objects held back, and records them with the server.

use std::sync::Arc;

use regatta_model::cluster::ClusterInfo;
use regatta_model::job::run::{ObjectRef, Outcome, Verdict};
use regatta_model::protocol::{Lease, Progress};
use regatta_model::reason::ReasonCode;
use regatta_render::kinds::{self, POD};
use regatta_render::{Json, Kind, Rendered, RenderedPodSet, agent, metadata};
use serde_json::{Value, json};

use super::driver::{Driver, Halt};
use super::judge::refusal;
use super::render::render;
use super::retries::Retries;
use super::submitter::DryRunKey;
use crate::backend::{self, Actor, CreateOptions, Error};
use crate::cache::{Objects, reference, uid_of};

/// How one try at creating a run's objects has ended.
enum Creation {
    /// All objects exist, and these are the workloads among them.
    Done(Vec<ObjectRef>),
    Failed(Error),
}

impl Driver {
    pub(super) async fn launch(&mut self, lease: &Arc<Lease>) -> Result<(), Halt> {
        let mut retries = Retries::default();
        // What a job becomes depends on the cluster's operators, so a probe has to succeed first.
        while let Some(trouble) = self.context.cluster_trouble() {
            self.wait_to_retry(Error::Unavailable(trouble), &mut retries)
                .await?;
        }
        self.check_for_stop()?;

        // Every try renders for the same cluster, so that it finds what an earlier try has created.
        let info = self.context.info_for_rendering();
        self.workloads = loop {
            match self.try_to_create(lease, &info).await? {
                Creation::Done(workloads) => break workloads,
                Creation::Failed(error) => {
                    // A run that the cluster turns away must not keep other runs from being leased.
                    self.start_permit = None;
                    self.wait_to_retry(error, &mut retries).await?;
                }
            }
        };
        if lease.run_settings.kueue.is_some() {
            // Kueue may hold the run back for long, and so no pod is waited for.
            self.start_permit = None;
        }
        self.report(Progress::Created, &Objects::default()).await
    }

    /// Makes one try, in the submitter's turn, so that few runs hold rendered objects at once.
    /// A run that is stopped before its objects have been rendered creates nothing.
    async fn try_to_create(
        &mut self,
        lease: &Arc<Lease>,
        info: &ClusterInfo,
    ) -> Result<Creation, Halt> {
        let context = self.context.clone();
        let mut orders = self.orders.clone();
        let _turn = tokio::select! {
            turn = context.submitter.turn() => turn,
            Ok(_) = orders.wait_for(|orders| orders.outcome.is_some()) => None,
        };
        self.check_for_stop()?;

        let mut rendered = self.render_or_halt(lease, info).await?;
        match self.install_agent(&rendered).await {
            Ok(()) => {}
            // A job that can do without the agent runs wherever it would have run without one.
            Err(_) if rendered.field_needing_agent.is_none() => {
                let mut without_agent = info.clone();
                without_agent.preferences.agent = Some(false);
                rendered = self.render_or_halt(lease, &without_agent).await?;
            }
            Err(error) => return Ok(Creation::Failed(error)),
        }
        self.completion = rendered.completion.clone();
        self.check_for_stop()?;

        let mut options = CreateOptions::default();
        if context.settings().impersonate {
            options.actor = Some(Actor {
                user: &lease.owner,
                groups: &lease.groups,
            });
        }
        let (dry_run, created) = tokio::join!(
            self.dry_run_pods(lease, &rendered),
            self.create_all(&rendered, options)
        );
        dry_run?;
        match created {
            Ok(workloads) => {
                self.endpoints = rendered.endpoints;
                Ok(Creation::Done(workloads))
            }
            Err(error) => Ok(Creation::Failed(error)),
        }
    }

    async fn render_or_halt(
        &self,
        lease: &Arc<Lease>,
        info: &ClusterInfo,
    ) -> Result<Rendered, Halt> {
        let rendering = render(self.context.clone(), lease.clone(), info.clone());
        rendering.await.map_err(|errors| {
            let message = format!("It cannot be started: {errors}.");
            Outcome::new(Verdict::Aborted, ReasonCode::Invalid, message).into()
        })
    }

    /// Makes the agent's ConfigMaps, if the run's pods mount them.
    async fn install_agent(&self, rendered: &Rendered) -> backend::Result<()> {
        if rendered
            .workloads
            .iter()
            .all(|workload| agent::version_used_by(workload).is_none())
        {
            return Ok(());
        }
        let selector = metadata::selector(&self.context.installation, &self.context.cluster);
        self.context
            .backend
            .install_agent(&self.namespace, &selector)
            .await
    }

    /// Tries each kind of pod as a dry run, since a cluster takes a Job whose pods it will refuse.
    /// This only saves time: a refusal that it misses shows in the Job's events.
    async fn dry_run_pods(&self, lease: &Lease, rendered: &Rendered) -> Result<(), Halt> {
        // Operators complete the pods of other kinds, and Kueue's webhook has rules for bare pods.
        let has_only_jobs = rendered
            .workloads
            .iter()
            .all(|workload| workload["kind"] == "Job");
        if !has_only_jobs || lease.run_settings.kueue.is_some() {
            return Ok(());
        }
        let submitter = &self.context.submitter;
        let settings = self.context.settings();
        for RenderedPodSet { set, template } in &rendered.pod_sets {
            let key = DryRunKey {
                namespace: self.namespace.clone(),
                owner: lease.owner.clone(),
                role: set.role.clone(),
                image: template.at("/spec/containers/0/image").to_string(),
            };
            if submitter.has_passed_dry_run(&key) {
                continue;
            }
            if let Err(error) = self.dry_run_pod(template).await
                && refusal::dooms_pods(&error.to_string(), &settings.submission)
            {
                let message = format!("The cluster refuses its pods: {error}");
                return Err(Outcome::new(Verdict::Aborted, ReasonCode::PodRefused, message).into());
            }
            submitter.note_passed_dry_run(key);
        }
        Ok(())
    }

    async fn dry_run_pod(&self, template: &Value) -> backend::Result<Value> {
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": template["metadata"],
            "spec": template["spec"],
        });
        pod["metadata"]["name"] = self.run.object_name().into();
        let options = CreateOptions {
            actor: None,
            dry_run: true,
        };
        let backend = &self.context.backend;
        backend.create(&self.namespace, POD, &pod, options).await
    }

    /// Creates the workloads and then their companions, and returns the workloads.
    async fn create_all(
        &self,
        rendered: &Rendered,
        options: CreateOptions<'_>,
    ) -> backend::Result<Vec<ObjectRef>> {
        let mut workloads = Vec::new();
        for workload in &rendered.workloads {
            let kind = kind_of(workload)?;
            let created = self.create_or_find(kind, workload, options).await?;
            self.context.cache.put(kind, &created);
            let name = created.at("/metadata/name").text();
            workloads.push(reference(kind, name, uid_of(&created)));
        }
        if let Some(status) = &rendered.initial_status {
            self.set_initial_status(&workloads[0], status).await?;
        }
        for companion in &rendered.companions {
            // The first workload owns the companions, so that they are removed with it.
            let mut companion = companion.clone();
            companion["metadata"]["ownerReferences"] = json!(workloads[..1]);
            let kind = kind_of(&companion)?;
            self.create_or_find(kind, &companion, options).await?;
        }
        Ok(workloads)
    }

    /// An executor that may not write the status still runs the job, which then does all its work.
    async fn set_initial_status(
        &self,
        workload: &ObjectRef,
        status: &Value,
    ) -> backend::Result<()> {
        let backend = &self.context.backend;
        match backend
            .patch_status(&self.namespace, workload, status)
            .await
        {
            Err(error) if error.is_lasting() => {
                tracing::warn!(%error, "could not mark finished indexes, so they run again");
                Ok(())
            }
            result => result,
        }
    }

    /// Creates an object. Its name is derived from the run, so if an earlier try has created it and
    /// the answer was lost, it is found again.
    async fn create_or_find(
        &self,
        kind: Kind,
        object: &Value,
        options: CreateOptions<'_>,
    ) -> backend::Result<Value> {
        let backend = &self.context.backend;
        let created = backend.create(&self.namespace, kind, object, options).await;
        if !matches!(created, Err(Error::AlreadyExists)) {
            return created;
        }
        let name = object.at("/metadata/name").text();
        match backend.get(&self.namespace, kind, name).await? {
            Some(found) if metadata::same_owner(&found, object) => Ok(found),
            Some(_) => Err(Error::Invalid(format!(
                "a {} named {name} exists, and is not this run's",
                kind.name
            ))),
            None => Err(Error::Unavailable(format!(
                "an earlier {} named {name} has just been removed",
                kind.name
            ))),
        }
    }
}

fn kind_of(object: &Value) -> backend::Result<Kind> {
    let kind = &object["kind"];
    kinds::known(object["apiVersion"].text(), kind.text())
        .ok_or_else(|| Error::Invalid(format!("this executor does not know the kind {kind}")))
}
