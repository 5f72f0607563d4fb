//! Checks a job against what is set up, and fills in what it leaves out.

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Mutex, PoisonError};

use crate::model::access::Caller;
use crate::model::problem::Faults;
use crate::model::protocol::Surroundings;
use crate::model::queue::{Flavour, Pool, Queue};
use crate::model::quota::Ledger;
use crate::model::resources::Resources;
use crate::model::secret::SecretSource;
use crate::model::spec::JobSpec;
use crate::model::text::{quoted, unknown};
use crate::model::volume::Volume;
use crate::runtime::{self, Plan};
use crate::scheduler;
use crate::service::Result;
use crate::service::jobs::check_priority;
use crate::store::{Connection, flavours, pools, queues, secrets, volumes};

const PLANS_KEPT: usize = 64;

/// All that is needed from the database, read once for a whole batch.
pub struct Terms {
    caller: Caller,
    queues: Vec<Queue>,
    /// With nothing in use, so that it tells what could ever be had.
    ledger: Ledger,
    /// The queues that an error may suggest.
    visible_queues: Vec<String>,
    pools: Vec<Pool>,
    flavours: Vec<Flavour>,
    volumes: Vec<Volume>,
    /// By name, each with its queue or, for the owner's own, none.
    secrets: BTreeSet<(String, Option<String>)>,
    plans: Mutex<VecDeque<(JobSpec, Plan)>>,
}

impl Terms {
    pub async fn load(db: &mut Connection, caller: &Caller, owner: &str, jobs: &[JobSpec]) -> Result<Self> {
        let queues = queues::named(db, None).await?;
        let visible_queues =
            queues.iter().map(|queue| queue.name.clone()).filter(|name| caller.has_any_role(name)).collect();
        let mut terms = Self {
            caller: caller.clone(),
            ledger: Ledger::new(&queues),
            queues,
            visible_queues,
            pools: pools::all(db).await?,
            flavours: Vec::new(),
            volumes: Vec::new(),
            secrets: BTreeSet::new(),
            plans: Mutex::default(),
        };
        if jobs.iter().any(|job| job.flavour.is_some() || !job.roles.is_empty()) {
            terms.flavours = flavours::all(db).await?;
        }
        if jobs.iter().any(|job| {
            !job.volumes.is_empty() || job.manifest.is_some() || job.pod_template.is_some() || !job.roles.is_empty()
        }) {
            terms.volumes = volumes::all(db).await?;
        }
        let wanted: BTreeSet<_> = jobs.iter().flat_map(|job| &job.secrets).map(|secret| secret.name.as_str()).collect();
        if !wanted.is_empty() {
            terms.secrets = secrets::existing(db, owner, &Vec::from_iter(wanted)).await?.into_iter().collect();
        }
        Ok(terms)
    }

    pub fn queue(&self, name: &str) -> Option<&Queue> {
        self.queues.iter().find(|queue| queue.name == name)
    }

    /// Afterwards the spec means the same whatever becomes of its flavour or the queue's defaults.
    pub fn settle(&self, spec: &mut JobSpec) -> std::result::Result<Plan, Faults> {
        let mut faults = spec.validate();
        faults.nest("", self.apply_flavour(spec.flavour.as_deref(), &mut spec.resources));
        for (name, role) in &mut spec.roles {
            faults.nest(&format!("roles.{name}"), self.apply_flavour(role.flavour.as_deref(), &mut role.resources));
        }
        let Some(queue) = self.queue(spec.queue()) else {
            faults.add("queue", unknown("queue", spec.queue(), &self.visible_queues));
            return Err(faults);
        };
        spec.queue = Some(queue.name.clone());
        spec.resources.fill_from(&queue.defaults);
        faults.take("", check_priority(&self.caller, queue, spec.priority));
        self.pin_secrets(spec, &mut faults);
        if faults.is_full() {
            return Err(faults);
        }
        match self.plan(spec, queue) {
            Ok(plan) => {
                if let Some(excess) = self.ledger.excess(queue, &plan.requests, spec.is_preemptible()) {
                    faults.add("resources", format!("the job {excess}"));
                }
                if !self.pools.iter().any(|pool| queue.lists(&pool.name) && scheduler::suits_pool(&plan.demand, pool)) {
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
    fn plan(&self, spec: &JobSpec, queue: &Queue) -> std::result::Result<Plan, Faults> {
        let (plans, likeness) = (|| self.plans.lock().unwrap_or_else(PoisonError::into_inner), runtime::likeness(spec));
        if let Some((_, plan)) = plans().iter().find(|(other, _)| Some(other) == likeness.as_ref()) {
            return Ok(plan.clone());
        }
        let plan = runtime::plan(spec, queue, &surroundings(spec, queue, &self.volumes), &self.volumes)?;
        let mut plans = plans();
        plans.truncate(PLANS_KEPT);
        likeness.into_iter().for_each(|likeness| plans.push_front((likeness, plan.clone())));
        Ok(plan)
    }

    pub fn surroundings(&self, spec: &JobSpec) -> Surroundings {
        self.queue(spec.queue()).map(|queue| surroundings(spec, queue, &self.volumes)).unwrap_or_default()
    }

    fn apply_flavour(&self, name: Option<&str>, resources: &mut Resources) -> Faults {
        let mut faults = Faults::default();
        let Some(name) = name else { return faults };
        let Some(flavour) = self.flavours.iter().find(|flavour| flavour.name == name) else {
            let known: Vec<_> = self.flavours.iter().map(|flavour| &flavour.name).collect();
            return Faults::of("flavour", unknown("flavour", name, &known));
        };
        for (resource, amount) in flavour.resources.iter() {
            if resources.get(resource).is_some_and(|own| own != amount) {
                let message = format!("flavour {} sets this to {amount}; give a flavour or resources", quoted(name));
                faults.add(format!("resources.{resource}"), message);
            }
        }
        resources.fill_from(&flavour.resources);
        faults
    }

    fn pin_secrets(&self, spec: &mut JobSpec, faults: &mut Faults) {
        let holders = [(SecretSource::User, None), (SecretSource::Queue, spec.queue.clone())];
        for (index, secret) in spec.secrets.iter_mut().enumerate().filter(|(_, secret)| secret.is_stored()) {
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
pub fn surroundings(spec: &JobSpec, queue: &Queue, volumes: &[Volume]) -> Surroundings {
    let usable = volumes.iter().filter(|volume| !spec.volumes.is_empty() && volume.is_open_to(&queue.name));
    Surroundings {
        volumes: usable.cloned().collect(),
        kueue: queue.kueue.clone(),
        volcano: queue.volcano.clone(),
        ..Default::default()
    }
}
