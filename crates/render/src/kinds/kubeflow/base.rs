//! What the kubeflow.org kinds share: replica specs by role, a run policy, and conditions.

use regatta_model::job::completion::Completion;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;
use serde_json::{Map, Value, json};

use crate::json::{Json, field_of};
use crate::kinds::conditions::phase_of_conditions;
use crate::kinds::job;
use crate::kinds::overrides::Overrides;
use crate::kinds::runtime::{PodGroupMaker, Runtime, first_priority_class};
use crate::layout::{Layout, RoleLayout};
use crate::leaders::{LeaderRule, RoleCount};
use crate::metadata;
use crate::policy::checks;
use crate::workload::{HostNames, HostPattern, Kind, Phase, PodSet, Status};

const RUN_POLICY_SHAPE: &str = "
    runPolicy{
        activeDeadlineSeconds:int backoffLimit:int cleanPodPolicy managedBy suspend:bool
        ttlSecondsAfterFinished:int
        schedulingPolicy{
            minAvailable:int minResources:map priorityClass queue scheduleTimeoutSeconds:int
        }
    }";
const ROLES_SHAPE: &str = "{*{replicas:int restartPolicy template!:pod}}";

const BACKOFF_LIMIT: &str = "/spec/runPolicy/backoffLimit";
const RESTART_POLICIES: [&str; 4] = ["Always", "OnFailure", "Never", "ExitCode"];
const ELASTIC_BOUNDS: [&str; 2] = ["minReplicas", "maxReplicas"];

/// Describes one Kubeflow kind by what sets it apart from the others.
pub struct Kubeflow {
    pub(super) kind: Kind,
    pub(super) operator: &'static str,
    /// The value of the label by which the operator finds its pods.
    pub(super) operator_label: &'static str,
    /// The field of `spec` that holds the roles.
    pub(super) replica_specs: &'static str,
    /// The kind's roles, in rank order.
    pub(super) roles: &'static [ReplicaRule],
    /// The number of workers that the operator assumes where `replicas` is left out.
    pub(super) default_workers: u32,
    /// Whether the role `Worker` may be given with no replicas.
    pub(super) allows_zero_workers: bool,
    /// Whether the operator retries a failed launcher unless it is told not to.
    pub(super) retries_launcher: bool,
    /// The name that the main container must have. Without one, the first container is the main.
    pub(super) container: Option<&'static str>,
    /// The fields of `spec` other than the run policy and the roles.
    pub(super) shape: &'static str,
    pub(super) leaders: LeaderRule,
    /// Whether the other pods end by themselves at about the time that the leaders do.
    pub(super) peers_finish: bool,
    /// Makes a role's pod template.
    pub(super) template: fn(&RoleLayout) -> Value,
    /// Adds the kind's other fields to a `spec` that has the roles.
    pub(super) complete: fn(&Layout<'_>, &mut Value),
    /// Makes the last changes to any object of the kind, once its templates are final.
    pub(super) finish: fn(&mut Value),
}

/// One role of a kind, with the fewest and the most replicas that it may have.
pub struct ReplicaRule {
    name: &'static str,
    least: u32,
    most: u32,
}

impl ReplicaRule {
    /// Makes an optional role with any number of replicas.
    pub const fn any(name: &'static str) -> Self {
        Self {
            name,
            least: 0,
            most: u32::MAX,
        }
    }

    /// Makes an optional role with one replica.
    pub const fn single(name: &'static str) -> Self {
        Self {
            most: 1,
            ..Self::any(name)
        }
    }

    pub const fn required(self) -> Self {
        Self { least: 1, ..self }
    }
}

fn is_elastic(object: &Value) -> bool {
    object.at("/spec/elasticPolicy").is_object() || object.at("/spec/enableDynamicWorker") == true
}

fn validate_elastic_policy(object: &Value, errors: &mut ValidationErrors) {
    let policy = object.at("/spec/elasticPolicy");
    if !object.at("/spec/nprocPerNode").is_null() && !policy["nProcPerNode"].is_null() {
        let message = "cannot be given beside spec.nprocPerNode; keep one";
        errors.add("spec.elasticPolicy.nProcPerNode", message);
    }
    for bound in ELASTIC_BOUNDS {
        checks::count(object, &format!("/spec/elasticPolicy/{bound}"), 1, errors);
    }
    if let Some(least) = policy["minReplicas"].count()
        && let Some(most) = policy["maxReplicas"].count()
        && least > most
    {
        errors.add("spec.elasticPolicy.minReplicas", "is above maxReplicas");
    }
}

fn validate_processes_per_node(object: &Value, errors: &mut ValidationErrors) {
    let pointer = "/spec/nprocPerNode";
    let given = object.at(pointer).text();
    let is_count = given.parse::<u16>().is_ok_and(|count| count > 0);
    if !is_count {
        let known = ["auto", "cpu", "gpu", "a whole number"];
        checks::one_of(object, pointer, &known, errors);
    }
}

/// Writes out a role's default count, and decides whether its pods restart.
fn take_over_role(object: &mut Value, set: &PodSet, overrides: &mut Overrides) {
    let role = set.template.trim_end_matches("/template");
    object.set_default(&format!("{role}/replicas"), set.count.min(1));
    let restart_policy = format!("{role}/restartPolicy");
    if is_elastic(object) {
        // An elastic job exists to outlive its workers' failures, so it keeps restarting them.
        object.set_default(&restart_policy, "OnFailure");
    } else {
        overrides.set(object, &restart_policy, "Never", Overrides::RETRIES);
    }
    if set.role == "launcher" {
        metadata::mark_as_only_pod(object.make(&set.template));
    }
    let in_template = format!("{role}/template/spec/restartPolicy");
    overrides.remove(object, &in_template, "the role's own policy applies");
}

impl Kubeflow {
    fn role_pointer(&self, role: &str) -> String {
        format!("/spec/{}/{role}", self.replica_specs)
    }

    /// Spells one of a job's roles as the kind does, such as `PS` for `ps`.
    fn spelling_of<'a>(&self, role: &'a str) -> &'a str {
        for rule in self.roles {
            if rule.name.eq_ignore_ascii_case(role) {
                return rule.name;
            }
        }
        role
    }

    /// Returns the pod set of a role, if the object has that role.
    fn pod_set(&self, object: &Value, role: &str) -> Option<PodSet> {
        let pointer = self.role_pointer(role);
        let role_spec = object.at(&pointer);
        if !role_spec.is_object() {
            return None;
        }
        let replicas = role_spec["replicas"].count();
        let count = if role == "Worker" {
            // An elastic job is charged for the most workers that it can grow to.
            let policy = object.at("/spec/elasticPolicy");
            let bounds = ELASTIC_BOUNDS
                .iter()
                .filter_map(|bound| policy[bound].count());
            bounds.fold(replicas.unwrap_or(self.default_workers), u32::max)
        } else {
            replicas.unwrap_or(1)
        };
        let template = format!("{pointer}/template");
        let mut set = PodSet::at(object, &role.to_lowercase(), count, template);
        if let Some(name) = self.container {
            set.main_container = name.to_owned();
        }
        Some(set)
    }

    fn validate_role_names(&self, object: &Value, errors: &mut ValidationErrors) {
        let specs = &object["spec"][self.replica_specs];
        let field = format!("spec.{}", self.replica_specs);
        let known: Vec<&str> = self.roles.iter().map(|rule| rule.name).collect();
        for (name, _) in specs.entries() {
            if !known.contains(&name.as_str()) {
                errors.add(format!("{field}.{name}"), unknown("role", name, &known));
            }
        }
        if specs.as_object().is_some_and(Map::is_empty) {
            let message = format!("needs a role; choose from {}", known.join(", "));
            errors.add(&field, message);
        }
        if specs["Chief"].is_object() && specs["Master"].is_object() {
            let message = "is the older name of Chief; keep one";
            errors.add(format!("{field}.Master"), message);
        }
    }

    fn validate_role(&self, object: &Value, rule: &ReplicaRule, errors: &mut ValidationErrors) {
        let pointer = self.role_pointer(rule.name);
        let replicas = format!("{pointer}/replicas");
        let needs_replica = rule.least > 0 || rule.most == 1;
        checks::count(object, &replicas, u32::from(needs_replica), errors);
        let restart_policy = format!("{pointer}/restartPolicy");
        checks::one_of(object, &restart_policy, &RESTART_POLICIES, errors);

        let specs = &object["spec"][self.replica_specs];
        let is_missing = specs.is_object() && specs[rule.name].is_null();
        let is_required = rule.least > 0 || (rule.name == "Worker" && is_elastic(object));
        let count = object.at(&replicas).count();
        if is_missing && is_required {
            errors.add(field_of(&pointer), "is required");
        } else if count.is_some_and(|count| count > rule.most) {
            errors.add(field_of(&replicas), format!("must be {}", rule.most));
        }
    }

    fn validate_main_container(&self, object: &Value, set: &PodSet, errors: &mut ValidationErrors) {
        let containers = object.at(&set.template).at("/spec/containers").items();
        let has_main = containers
            .iter()
            .any(|container| container["name"] == set.main_container);
        if !containers.is_empty() && !has_main {
            let field = format!("{}.spec.containers[0].name", field_of(&set.template));
            let message = format!(
                "a {} needs a container named `{}`; rename this one",
                self.kind.name, set.main_container
            );
            errors.add(field, message);
        }
    }
}

impl Runtime for Kubeflow {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn operator(&self) -> Option<&'static str> {
        Some(self.operator)
    }

    fn shape(&self) -> String {
        format!(
            "{RUN_POLICY_SHAPE} {} {}!{ROLES_SHAPE}",
            self.shape, self.replica_specs
        )
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let mut spec = json!({});
        for role in &layout.roles {
            let mut template = (self.template)(role);
            if let Some(container) = self.container {
                *template.make("/spec/containers/0/name") = container.into();
            }
            template.remove("/spec/restartPolicy");
            let name = self.spelling_of(&role.name);
            spec[self.replica_specs][name] =
                json!({"replicas": role.replicas, "template": template});
        }
        (self.complete)(layout, &mut spec);
        Ok(spec)
    }

    fn validate(&self, object: &Value, errors: &mut ValidationErrors) {
        self.validate_role_names(object, errors);
        for rule in self.roles {
            self.validate_role(object, rule, errors);
        }
        let sets = self.pod_sets(object);
        checks::pod_sets(object, &sets, errors);
        for set in &sets {
            self.validate_main_container(object, set, errors);
        }
        validate_elastic_policy(object, errors);
        validate_processes_per_node(object, errors);

        let has_zero_workers = sets
            .iter()
            .any(|set| set.role == "worker" && set.count == 0);
        if has_zero_workers && !self.allows_zero_workers {
            errors.add(
                format!("spec.{}.Worker.replicas", self.replica_specs),
                "must be at least 1; leave the role out for none",
            );
        }
        let implementations = ["OpenMPI", "Intel", "MPICH"];
        checks::one_of(object, "/spec/mpiImplementation", &implementations, errors);
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        let sets = self.pod_sets(object);
        for set in &sets {
            take_over_role(object, set, overrides);
        }
        if is_elastic(object) {
            let max_restarts = object.at("/spec/elasticPolicy/maxRestarts").count();
            let pods: u32 = sets.iter().map(|set| set.count).sum();
            object.set_default(BACKOFF_LIMIT, job::restart_budget(max_restarts, pods));
        } else if self.retries_launcher {
            overrides.set(object, BACKOFF_LIMIT, 0, Overrides::RETRIES);
            overrides.warn(
                "The launcher gets no second try, so whatever spec.launcherCreationPolicy says, it \
                 waits for any workers in an init container. That needs /bin/sh in its image.",
            );
        } else {
            overrides.remove(object, BACKOFF_LIMIT, Overrides::RETRIES);
        }
        let why = Overrides::CLEAN_UP;
        overrides.set(object, "/spec/runPolicy/cleanPodPolicy", "None", why);
        overrides.remove(object, "/spec/cleanPodPolicy", why);
        overrides.remove(object, "/spec/runPolicy/ttlSecondsAfterFinished", why);
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        self.roles
            .iter()
            .filter_map(|rule| self.pod_set(object, rule.name))
            .collect()
    }

    fn completion(&self, object: &Value) -> Completion {
        // The Training Operator looks at the deadline only when something else has changed.
        let deadline_seconds = object.at("/spec/runPolicy/activeDeadlineSeconds").count();
        if is_elastic(object) {
            return Completion {
                deadline_seconds,
                peers_finish: true,
                ..Default::default()
            };
        }
        let sets = self.pod_sets(object);
        let roles: Vec<RoleCount> = sets
            .iter()
            .filter(|set| set.count > 0)
            .map(|set| RoleCount::new(&set.role, set.count))
            .collect();
        let all_have_one_container = sets.iter().all(|set| {
            let containers = object.at(&set.template).at("/spec/containers");
            containers.items().len() == 1
        });
        // With the policy `AllWorkers`, or several containers in a pod, only the operator's own
        // status tells the outcome.
        let has_leaders =
            all_have_one_container && object.at("/spec/successPolicy") != "AllWorkers";

        Completion {
            pods: Some(roles.iter().map(|role| role.count).sum()),
            leaders: has_leaders.then(|| (self.leaders)(&roles)),
            gang: true,
            peers_finish: self.peers_finish,
            // Only a launcher that is a Job has its pod deleted at the deadline.
            awaits_verdict: self.retries_launcher && deadline_seconds.is_some(),
            deadline_seconds,
            ..Default::default()
        }
    }

    fn host_names(&self, manifest: &Value) -> HostNames {
        let mut names = HostNames::default();
        for set in self.pod_sets(manifest) {
            if set.role == "launcher" {
                names.pods.push(HostPattern::of_role(&set.role, 0));
                names.service = manifest.at("/metadata/name").as_str().map(str::to_owned);
            } else {
                names.pods.push(HostPattern::of_role(&set.role, 1));
            }
        }
        names
    }

    fn takes_agent(&self) -> bool {
        true
    }

    fn pod_selector(&self, name: &str) -> String {
        format!(
            "training.kubeflow.org/job-name={name},training.kubeflow.org/operator-name={}",
            self.operator_label
        )
    }

    fn suspension(&self, suspended: bool) -> Option<Value> {
        Some(json!({"spec": {"runPolicy": {"suspend": suspended}}}))
    }

    fn is_suspended(&self, object: &Value) -> bool {
        object.at("/spec/runPolicy/suspend") == true
    }

    fn status(&self, object: &Value) -> Status {
        let is_running = object.condition("Running").is_some();
        let ongoing = if is_running && object.condition("Restarting").is_none() {
            Phase::Running
        } else {
            Phase::Pending
        };
        let active = object
            .at("/status/replicaStatuses")
            .entries()
            .any(|(_, role)| role["active"].count().is_some_and(|pods| pods > 0));
        Status {
            phase: phase_of_conditions(object, &["Succeeded"]).unwrap_or(ongoing),
            active,
            pods_ready: is_running,
        }
    }

    fn priority_class(&self, object: &Value) -> Option<String> {
        let of_policy = object.at("/spec/runPolicy/schedulingPolicy/priorityClass");
        match of_policy.text() {
            "" => first_priority_class(object, &self.pod_sets(object)),
            class => Some(class.to_owned()),
        }
    }

    fn hand_to_volcano(
        &self,
        object: &mut Value,
        queue: &str,
        overrides: &mut Overrides,
    ) -> PodGroupMaker {
        let pointer = "/spec/runPolicy/schedulingPolicy/queue";
        overrides.set(object, pointer, queue, Overrides::VOLCANO);
        PodGroupMaker::Operator
    }

    fn finish(&self, object: &mut Value, _errors: &mut ValidationErrors) {
        (self.finish)(object);
    }
}
