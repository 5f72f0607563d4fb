//! Checks a job against what is set up, and fills in what it leaves out.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use regatta_model::auth::Caller;
use regatta_model::auth::secret::SecretSource;
use regatta_model::job::spec::JobSpec;
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use regatta_model::queue::Queue;
use regatta_model::queue::volume::Volume;
use regatta_model::text::{quoted, unknown};
use regatta_model::units::resources::Resources;
use regatta_model::units::size::Size;
use regatta_render::Plan;
use uuid::Uuid;

use super::Intake;
use crate::app::Result;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::jobs::Jobs;
use crate::app::jobs::one::check_priority;
use crate::db::Connection;
use crate::db::auth::secrets;
use crate::db::catalogue::CatalogueSnapshot;

const PLANS_KEPT: usize = 64;
const SMALL_JOB_MEMORY: usize = 64 << 10;

fn is_small(spec: &JobSpec) -> bool {
    Size::estimate(spec).memory() <= SMALL_JOB_MEMORY
}

/// The latest plans, each with all that it depends on.
#[derive(Default)]
pub struct Plans(Mutex<VecDeque<(JobSpec, Queue, Uuid, Plan)>>);

/// All that is needed from the database, read once for a whole batch.
pub struct SubmitContext {
    intake: Arc<Intake>,
    caller: Caller,
    catalogue: Arc<CatalogueSnapshot>,
    /// By name, each with its queue or, for the owner's own, none.
    secrets: BTreeSet<(String, Option<String>)>,
}

impl SubmitContext {
    pub fn new(jobs: &Jobs, caller: &Caller, catalogue: Arc<CatalogueSnapshot>) -> Self {
        Self {
            intake: jobs.intake.clone(),
            caller: caller.clone(),
            catalogue,
            secrets: BTreeSet::new(),
        }
    }

    /// The database is not asked if the catalogue was current when the caller was authenticated.
    pub async fn current(jobs: &Jobs, caller: &Caller) -> Result<Self> {
        let cache = &jobs.db.catalogue;
        let catalogue = match caller.revision.and_then(|revision| cache.at(revision)) {
            Some(catalogue) => catalogue,
            None => cache.current(&mut *jobs.db.main.acquire().await?).await?,
        };
        Ok(Self::new(jobs, caller, catalogue))
    }

    /// Finds which of the secrets that these jobs name are stored.
    pub async fn load_secrets(
        &mut self,
        connection: &mut Connection,
        owner: &str,
        jobs: &[&JobSpec],
    ) -> Result<()> {
        let wanted: BTreeSet<_> = jobs
            .iter()
            .flat_map(|job| &job.secrets)
            .map(|secret| secret.name.as_str())
            .collect();
        if !wanted.is_empty() {
            self.secrets = secrets::existing(connection, owner, &Vec::from_iter(wanted))
                .await?
                .into_iter()
                .collect();
        }
        Ok(())
    }

    pub fn queue(&self, name: &str) -> Option<&Queue> {
        self.catalogue.queues.get(name)
    }

    /// Afterwards the spec means the same whatever becomes of its flavour or the queue's defaults.
    pub fn settle(&self, spec: &mut JobSpec) -> std::result::Result<Plan, ValidationErrors> {
        let mut faults = spec.validate();
        faults.nest(
            "",
            self.apply_flavour(spec.flavour.as_deref(), &mut spec.resources),
        );
        for (name, role) in &mut spec.roles {
            faults.nest(
                &format!("roles.{name}"),
                self.apply_flavour(role.flavour.as_deref(), &mut role.resources),
            );
        }
        let Some(queue) = self.queue(spec.queue()) else {
            let visible = Vec::from_iter(self.catalogue.queues.keys().filter(|name| {
                authorize(&self.caller, Action::Read, Resource::Queue(name)).is_ok()
            }));
            faults.add("queue", unknown("queue", spec.queue(), &visible));
            return Err(faults);
        };
        spec.queue = Some(queue.name.clone());
        spec.resources.fill_from(&queue.defaults);
        faults.take("", check_priority(&self.caller, queue, spec.priority));
        self.pin_secrets(spec, &mut faults);
        // Rendering finds further faults, which saves the user a round. That is worth it only while it costs little.
        if faults.is_full() || (!faults.is_empty() && !is_small(spec)) {
            return Err(faults);
        }
        match self.plan(spec, queue) {
            Ok(plan) => {
                if let Some(excess) =
                    self.catalogue
                        .ledger
                        .excess(queue, &plan.requests, spec.is_preemptible())
                {
                    faults.add("resources", format!("the job {excess}"));
                }
                if !self.catalogue.pools.iter().any(|pool| {
                    queue.lists(&pool.name) && regatta_scheduler::suits_pool(&plan.demand, pool)
                }) {
                    faults.add(
                        "queue",
                        format!(
                            "has no pool that agrees with the job's node selector and affinity; see the pools of {}",
                            queue.name
                        ),
                    );
                }
                faults.into_result().map(|()| plan)
            }
            Err(found) => {
                faults.nest("", found);
                Err(faults)
            }
        }
    }

    /// Rendering is most of the cost of a submission, and the jobs of a sweep differ in little that it looks at.
    fn plan(&self, spec: &JobSpec, queue: &Queue) -> std::result::Result<Plan, ValidationErrors> {
        let plans = || {
            self.intake
                .plans
                .0
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
        };
        let likeness = regatta_render::likeness(spec);
        let serves = |(like, other, revision, _): &&(JobSpec, Queue, Uuid, Plan)| {
            Some(like) == likeness.as_ref()
                && *revision == self.catalogue.revision
                && regatta_render::plans_alike(queue, other)
        };
        if let Some((.., plan)) = plans().iter().find(serves) {
            return Ok(plan.clone());
        }
        let plan = regatta_render::plan(
            spec,
            queue,
            &self.run_settings(spec),
            &self.catalogue.volumes,
        )?;
        if let Some(likeness) = likeness.filter(is_small) {
            let mut plans = plans();
            plans.truncate(PLANS_KEPT);
            plans.push_front((
                likeness,
                queue.clone(),
                self.catalogue.revision,
                plan.clone(),
            ));
        }
        Ok(plan)
    }

    pub fn run_settings(&self, spec: &JobSpec) -> RunSettings {
        self.queue(spec.queue())
            .map(|queue| run_settings(spec, queue, &self.catalogue.volumes))
            .unwrap_or_default()
    }

    fn apply_flavour(&self, name: Option<&str>, resources: &mut Resources) -> ValidationErrors {
        let mut faults = ValidationErrors::default();
        let Some(name) = name else { return faults };
        let Some(flavour) = self
            .catalogue
            .flavours
            .iter()
            .find(|flavour| flavour.name == name)
        else {
            let known: Vec<_> = self
                .catalogue
                .flavours
                .iter()
                .map(|flavour| &flavour.name)
                .collect();
            return ValidationErrors::of("flavour", unknown("flavour", name, &known));
        };
        for (resource, amount) in flavour.resources.iter() {
            if resources.get(resource).is_some_and(|own| own != amount) {
                let message = format!(
                    "flavour {} sets this to {amount}; give a flavour or resources",
                    quoted(name)
                );
                faults.add(format!("resources.{resource}"), message);
            }
        }
        resources.fill_from(&flavour.resources);
        faults
    }

    fn pin_secrets(&self, spec: &mut JobSpec, faults: &mut ValidationErrors) {
        let holders = [
            (SecretSource::User, None),
            (SecretSource::Queue, spec.queue.clone()),
        ];
        for (index, secret) in spec
            .secrets
            .iter_mut()
            .enumerate()
            .filter(|(_, secret)| secret.is_stored())
        {
            let found = holders.iter().find(|(source, queue)| {
                secret.source.is_none_or(|wanted| wanted == *source)
                    && self.secrets.contains(&(secret.name.clone(), queue.clone()))
            });
            match found {
                Some((source, _)) => secret.source = Some(*source),
                None => faults.add(
                    format!("secrets[{index}].name"),
                    format!(
                        "no secret {} is stored; store it at /secrets, or add `source: cluster`",
                        quoted(&secret.name)
                    ),
                ),
            }
        }
    }
}

/// With the volumes that the queue may use.
pub fn run_settings(spec: &JobSpec, queue: &Queue, volumes: &[Volume]) -> RunSettings {
    let usable = volumes
        .iter()
        .filter(|volume| !spec.volumes.is_empty() && volume.is_open_to(&queue.name));
    RunSettings {
        volumes: usable.cloned().collect(),
        kueue: queue.kueue.clone(),
        volcano: queue.volcano.clone(),
        ..Default::default()
    }
}
