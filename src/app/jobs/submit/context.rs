//! Checking a job against the catalogue, and filling in what the job leaves out.

use std::collections::BTreeSet;
use std::sync::Arc;

use regatta_model::auth::Caller;
use regatta_model::auth::secret::SecretSource;
use regatta_model::job::spec::JobSpec;
use regatta_model::notification::NotificationSettings;
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::RunSettings;
use regatta_model::queue::quota::Borrowing;
use regatta_model::queue::volume::Volume;
use regatta_model::queue::{DEFAULT_QUEUE, Queue};
use regatta_model::text::{quoted, unknown};
use regatta_model::units::resources::Resources;
use regatta_model::units::size::Size;
use regatta_render::{DeviceSource, Plan};

use super::Intake;
use super::plan_cache::CachedPlan;
use crate::app::Result;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::events::{Events, mail};
use crate::app::jobs::access::check_priority;
use crate::app::jobs::{Jobs, limits};
use crate::db::auth::secrets::{self, StoredSecret};
use crate::db::blobs::snapshots;
use crate::db::catalogue::CatalogueSnapshot;
use crate::db::{Connection, clusters};

/// A job up to this size is cheap to render, and cheap to keep in the cache of plans.
const SMALL_JOB_MEMORY: usize = 64 << 10;

/// All that checking jobs needs from the database, read once for a whole submission.
pub struct SubmitContext {
    intake: Arc<Intake>,
    caller: Caller,
    catalogue: Arc<CatalogueSnapshot>,
    secrets: BTreeSet<StoredSecret>,
    /// The snapshots that the jobs name, and that the caller may use.
    snapshots: BTreeSet<String>,
    clusters: Vec<DeviceSource>,
    events: Events,
    /// These are read only for jobs that have `notify`.
    pub notification_settings: Option<NotificationSettings>,
}

impl SubmitContext {
    pub fn new(jobs: &Jobs, caller: &Caller, catalogue: Arc<CatalogueSnapshot>) -> Self {
        Self {
            intake: jobs.intake.clone(),
            caller: caller.clone(),
            catalogue,
            secrets: BTreeSet::new(),
            snapshots: BTreeSet::new(),
            clusters: Vec::new(),
            events: jobs.events.clone(),
            notification_settings: None,
        }
    }

    /// Makes a context with the current catalogue. The database is not asked if the cached
    /// catalogue was current when the caller was authenticated.
    pub async fn current(jobs: &Jobs, caller: &Caller) -> Result<Self> {
        let cache = &jobs.db.catalogue;
        if let Some(revision) = caller.revision
            && let Some(catalogue) = cache.at(revision)
        {
            return Ok(Self::new(jobs, caller, catalogue));
        }
        let mut connection = jobs.db.main.acquire().await?;
        let catalogue = cache.current(&mut connection).await?;
        Ok(Self::new(jobs, caller, catalogue))
    }

    /// Finds out which of the secrets that these jobs name are stored.
    pub async fn load_secrets(
        &mut self,
        connection: &mut Connection,
        owner: &str,
        specs: &[&JobSpec],
    ) -> Result<()> {
        let names: BTreeSet<&str> = specs
            .iter()
            .flat_map(|spec| &spec.secrets)
            .map(|secret| secret.name.as_str())
            .collect();
        if names.is_empty() {
            return Ok(());
        }
        let names: Vec<&str> = names.into_iter().collect();
        let existing = secrets::existing(connection, owner, &names).await?;
        self.secrets.extend(existing);
        Ok(())
    }

    /// Finds out which of the snapshots that these jobs name are the caller's to use.
    pub async fn load_snapshots(
        &mut self,
        connection: &mut Connection,
        specs: &[&JobSpec],
    ) -> Result<()> {
        let ids: Vec<&str> = specs
            .iter()
            .filter_map(|spec| spec.code.as_deref())
            .collect();
        if !ids.is_empty() {
            let may_use_any = authorize(&self.caller, Action::Read, Resource::Installation).is_ok();
            let owner = (!may_use_any).then_some(self.caller.name.as_str());
            self.snapshots
                .extend(snapshots::touch(connection, &ids, owner).await?);
        }
        Ok(())
    }

    /// Reads the clusters, if any of these jobs could name a claim template or wants an Ingress.
    pub async fn load_clusters(
        &mut self,
        connection: &mut Connection,
        specs: &[&JobSpec],
    ) -> Result<()> {
        if specs.iter().any(|spec| depends_on_clusters(spec)) {
            let rows = clusters::named(connection, None).await?;
            let sources = rows.into_iter().map(|row| DeviceSource {
                settings: row.settings,
                info: row.info,
            });
            self.clusters = sources.collect();
        }
        Ok(())
    }

    /// Skips the check of snapshots, for a dry run and for a job that holds its snapshot already.
    pub fn assume_snapshots(&mut self, specs: &[JobSpec]) {
        self.snapshots
            .extend(specs.iter().filter_map(|spec| spec.code.clone()));
    }

    pub fn queue(&self, name: &str) -> Option<&Queue> {
        self.catalogue.queues.get(name)
    }

    /// Gives the jobs that name no queue the caller's, if the caller may submit to just one.
    pub fn name_only_queue(&self, specs: &mut [JobSpec]) {
        let is_open = |name: &str| {
            self.queue(name).is_some()
                && authorize(&self.caller, Action::Submit, Resource::Queue(name)).is_ok()
        };
        if specs.iter().all(|spec| spec.queue.is_some()) || is_open(DEFAULT_QUEUE) {
            return;
        }
        let mut open = self.catalogue.queues.keys().filter(|name| is_open(name));
        if let (Some(only), None) = (open.next(), open.next()) {
            for spec in specs {
                spec.queue.get_or_insert_with(|| only.clone());
            }
        }
    }

    pub fn run_settings(&self, spec: &JobSpec) -> RunSettings {
        match self.queue(spec.queue()) {
            Some(queue) => run_settings(spec, queue, &self.catalogue.volumes),
            None => RunSettings::default(),
        }
    }

    /// Validates and plans a job, and writes its defaults into its spec. Afterwards the spec means
    /// the same, whatever becomes of its flavour or of its queue's defaults.
    pub fn settle(&self, spec: &mut JobSpec) -> std::result::Result<Plan, ValidationErrors> {
        let mut errors = spec.validate();
        self.apply_flavours(spec, &mut errors);
        let Some(queue) = self.queue(spec.queue()) else {
            errors.add("queue", self.unknown_queue(spec.queue()));
            return Err(errors);
        };
        spec.queue = Some(queue.name.clone());
        spec.resources.fill_from(&queue.defaults);
        errors.take("", check_priority(&self.caller, queue, spec.priority));
        errors.take("", limits::check_timeout(&self.caller, queue, spec));
        errors.take("", limits::check_grace_period(&self.caller, queue, spec));
        errors.take("", limits::check_preemptible(&self.caller, queue, spec));
        self.pin_secrets(spec, &mut errors);
        if let Some(address) = spec
            .notify
            .as_ref()
            .and_then(|notify| notify.email.as_ref())
        {
            errors.check("notify.email", mail::address(address).map(drop));
        }
        if errors.is_empty()
            && spec
                .code
                .as_ref()
                .is_some_and(|id| !self.snapshots.contains(id))
        {
            errors.add(
                "code",
                "you have no such snapshot; send the folder again, as with --code",
            );
        }

        // Rendering an invalid job finds further errors, which saves the user a round. That is
        // worth doing only while it costs little.
        if errors.is_full() || (!errors.is_empty() && !is_small(spec)) {
            return Err(errors);
        }
        let Some(mut plan) = errors.take("", self.plan(spec, queue)) else {
            return Err(errors);
        };
        let ledger = &self.catalogue.ledger;
        errors.take("", plan.charge_devices(queue, ledger, &self.clusters));
        self.check_could_run(spec, queue, &plan, &mut errors);
        errors.into_result()?;
        let longest_hold = queue.longest_hold();
        if spec.hold_on_failure.is_some_and(|hold| hold > longest_hold) {
            plan.warnings.push(format!(
                "holdOnFailure: queue {} keeps a failed run for {longest_hold} at most",
                queue.name
            ));
        }
        plan.warnings.extend(self.warning_of_ingress(spec, queue));
        if let (Some(notify), Some(settings)) = (&spec.notify, &self.notification_settings) {
            let doubt = self.events.doubt_of(notify, settings);
            plan.warnings
                .extend(doubt.map(|why| format!("notify: {why}")));
        }
        Ok(plan)
    }

    fn warning_of_ingress(&self, spec: &JobSpec, queue: &Queue) -> Option<String> {
        let port = spec.ports.iter().position(|port| port.ingress)?;
        let is_used = |name: &String| queue.clusters.is_empty() || queue.clusters.contains(name);
        let mut clusters = self.clusters.iter().map(|cluster| &cluster.settings);
        let without =
            clusters.find(|cluster| is_used(&cluster.name) && cluster.ingress.is_none())?;
        Some(format!(
            "ports[{port}].ingress: cluster {} has no domain for Ingresses, so the port gets no URL there; \
             use `regatta port-forward`",
            without.name
        ))
    }

    /// Makes the message for an unknown queue. It suggests only queues that the caller may see.
    fn unknown_queue(&self, name: &str) -> String {
        let visible: Vec<_> = self
            .catalogue
            .queues
            .keys()
            .filter(|queue| authorize(&self.caller, Action::Read, Resource::Queue(queue)).is_ok())
            .collect();
        unknown("queue", name, &visible)
    }

    fn plan(&self, spec: &JobSpec, queue: &Queue) -> std::result::Result<Plan, ValidationErrors> {
        let cache = &self.intake.plans;
        let catalogue_revision = self.catalogue.revision;
        let key = regatta_render::plan_cache_key(spec);
        if let Some(key) = &key
            && let Some(plan) = cache.get(key, queue, catalogue_revision)
        {
            return Ok(plan);
        }

        let settings = self.run_settings(spec);
        let plan = regatta_render::plan(spec, queue, &settings, &self.catalogue.volumes)?;
        if let Some(key) = key
            && is_small(&key)
        {
            cache.insert(CachedPlan {
                key,
                queue: queue.clone(),
                catalogue_revision,
                plan: plan.clone(),
            });
        }
        Ok(plan)
    }

    /// Refuses a job that would wait for ever, even if nothing else were running.
    fn check_could_run(
        &self,
        spec: &JobSpec,
        queue: &Queue,
        plan: &Plan,
        errors: &mut ValidationErrors,
    ) {
        let ledger = &self.catalogue.ledger;
        if let Some(excess) = ledger.excess(queue, &plan.requests, Borrowing::for_job(spec)) {
            errors.add("resources", format!("the job {excess}"));
        }

        let pools = &self.catalogue.pools;
        if let Some(wanted) = &spec.pool {
            let names = pools.iter().map(|pool| &pool.name);
            let usable: Vec<_> = names.filter(|name| queue.has_pool(name)).collect();
            if !usable.contains(&wanted) {
                return errors.add("pool", unknown("pool for this queue", wanted, &usable));
            }
        }
        let has_pool = pools.iter().any(|pool| {
            queue.has_pool(&pool.name) && regatta_scheduler::suits_pool(&plan.demand, pool)
        });
        if !has_pool {
            let message = format!(
                "has no pool that agrees with the job's node selector and affinity; \
                 see the pools of {}",
                queue.name
            );
            errors.add("queue", message);
        }
    }

    /// Fills in the resources of the job, and of each of its roles, from their flavours.
    fn apply_flavours(&self, spec: &mut JobSpec, errors: &mut ValidationErrors) {
        if let Some(flavour) = &spec.flavour {
            errors.nest("", self.apply_flavour(flavour, &mut spec.resources));
        }
        for (name, role) in &mut spec.roles {
            if let Some(flavour) = &role.flavour {
                let of_role = self.apply_flavour(flavour, &mut role.resources);
                errors.nest(&format!("roles.{name}"), of_role);
            }
        }
    }

    fn apply_flavour(&self, name: &str, resources: &mut Resources) -> ValidationErrors {
        let flavours = &self.catalogue.flavours;
        let Some(flavour) = flavours.iter().find(|flavour| flavour.name == name) else {
            let known: Vec<_> = flavours.iter().map(|flavour| &flavour.name).collect();
            return ValidationErrors::of("flavour", unknown("flavour", name, &known));
        };
        let mut errors = ValidationErrors::default();
        for (resource, amount) in flavour.resources.iter() {
            if resources.get(resource).is_some_and(|own| own != amount) {
                let message = format!(
                    "flavour {} sets this to {amount}; give a flavour or resources",
                    quoted(name)
                );
                errors.add(format!("resources.{resource}"), message);
            }
        }
        resources.fill_from(&flavour.resources);
        errors
    }

    /// Writes into the spec whose secret each name means, so that a secret which is stored later
    /// cannot change that.
    fn pin_secrets(&self, spec: &mut JobSpec, errors: &mut ValidationErrors) {
        for (index, secret) in spec.secrets.iter_mut().enumerate() {
            if !secret.is_stored() {
                continue;
            }
            match self.find_secret(&secret.name, secret.source, spec.queue.as_deref()) {
                Some(source) => secret.source = Some(source),
                None => {
                    let message = format!(
                        "no secret {} is stored; store it at /secrets, or add `source: cluster`",
                        quoted(&secret.name)
                    );
                    errors.add(format!("secrets[{index}].name"), message);
                }
            }
        }
    }

    /// Looks for a secret among the owner's and then the queue's, or only in the `wanted` source.
    fn find_secret(
        &self,
        name: &str,
        wanted: Option<SecretSource>,
        queue: Option<&str>,
    ) -> Option<SecretSource> {
        let allows = |source: SecretSource| wanted.is_none_or(|wanted| wanted == source);
        if allows(SecretSource::User) && self.has_secret(name, None) {
            Some(SecretSource::User)
        } else if allows(SecretSource::Queue) && self.has_secret(name, queue) {
            Some(SecretSource::Queue)
        } else {
            None
        }
    }

    fn has_secret(&self, name: &str, queue: Option<&str>) -> bool {
        self.secrets.contains(&StoredSecret {
            name: name.to_owned(),
            queue: queue.map(str::to_owned),
        })
    }
}

pub fn depends_on_clusters(spec: &JobSpec) -> bool {
    describes_pods(spec) || spec.ports.iter().any(|port| port.ingress)
}

/// Whether any part of the job is written in Kubernetes' own terms.
fn describes_pods(spec: &JobSpec) -> bool {
    spec.manifest.is_some()
        || spec.pod_template.is_some()
        || spec.roles.values().any(|role| role.pod_template.is_some())
}

fn is_small(spec: &JobSpec) -> bool {
    Size::estimate(spec).memory() <= SMALL_JOB_MEMORY
}

/// Returns the settings that a job's runs get from its queue. A job that mounts any volume gets all
/// of those that the queue may use.
pub fn run_settings(spec: &JobSpec, queue: &Queue, volumes: &[Volume]) -> RunSettings {
    let mut settings = RunSettings {
        kueue: queue.kueue.clone(),
        volcano: queue.volcano.clone(),
        max_hold: spec.hold_on_failure.map(|_| queue.longest_hold()),
        ..RunSettings::default()
    };
    if spec.mounts_volumes() {
        let usable = volumes
            .iter()
            .filter(|volume| volume.is_open_to(&queue.name));
        settings.volumes = usable.cloned().collect();
    }
    settings
}
