//! What an administrator sets for one cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use super::Preferences;
use super::pattern::Pattern;
use crate::auth::secret::SecretString;
use crate::job::demand::Toleration;
use crate::job::run::Verdict;
use crate::job::spec::OperatorUse;
use crate::problem::ValidationErrors;
use crate::units::duration::Period;
use crate::units::resources::GPU;
use crate::{StringMap, names, word_enum};

/// Only `name` is required.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
#[schema(example = json!({"name": "west"}))]
pub struct ClusterSettings {
    pub name: String,
    /// The text of a kubeconfig, which is kept encrypted and never returned. Without one, the cluster gets a token for
    /// `regatta executor`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(write_only)]
    pub kubeconfig: Option<SecretString>,
    /// For queues without one of their own. The default is the kubeconfig's, or `regatta-jobs`.
    pub namespace: String,
    /// It gets no new runs.
    pub cordoned: bool,
    /// How long it may be out of reach before its jobs are run elsewhere, and so perhaps twice. The default is for ever.
    pub lease_expiry: Option<Period>,
    /// For jobs that can run with or without an operator and do not say.
    pub operators: Option<OperatorUse>,
    /// Each PriorityClass with the lowest job priority that gets it.
    pub priority_classes: BTreeMap<String, i32>,
    /// For each DRA device class, the resource that its devices are charged as, such as `gpu`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub device_classes: BTreeMap<String, String>,
    pub ingress: Option<Ingress>,
    pub pod_defaults: PodDefaults,
    /// `false` runs all jobs without Regatta's agent, and refuses those that need it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<bool>,
    /// Regatta's image, from which an init container copies the agent. Without it, ConfigMaps hold the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_image: Option<String>,
    /// The domain of the cluster's own DNS names, if it is not `cluster.local`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns_domain: Option<String>,
    /// Create objects as the job's owner and their groups.
    pub impersonate: bool,
    pub submission: SubmissionRules,
    pub pod_issues: PodIssues,
    pub keep_finished: KeepFinished,
    /// The URL of a Prometheus that has its cAdvisor and DCGM series, for the statistics of jobs.
    pub prometheus: Option<String>,
    /// Notes that mean nothing to Regatta.
    #[schema(value_type = BTreeMap<String, String>)]
    pub annotations: StringMap,
}

/// Publishes the ports that jobs mark with `ingress: true`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ingress {
    pub domain: String,
    pub class_name: Option<String>,
    /// A Secret in each namespace with a certificate for all of the domain's hosts.
    pub tls_secret: Option<String>,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub annotations: StringMap,
}

/// What pods get where their job says nothing. Lists are added to the job's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodDefaults {
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: StringMap,
    #[schema(value_type = BTreeMap<String, String>)]
    pub annotations: StringMap,
    #[schema(value_type = BTreeMap<String, String>)]
    pub env: StringMap,
    pub tolerations: Vec<Toleration>,
    pub image_pull_secrets: Vec<String>,
    pub scheduler_name: Option<String>,
    pub runtime_class_name: Option<String>,
    #[schema(value_type = Object)]
    pub security_context: Map<String, Value>,
    #[schema(value_type = Object)]
    pub container_security_context: Map<String, Value>,
}

/// What to do when the cluster does not take a run's objects. The patterns come before the built-in rules.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SubmissionRules {
    /// Errors that are tried again. These win over `fatalErrors`.
    pub recoverable_errors: Vec<Pattern>,
    /// Errors that fail the job at once.
    pub fatal_errors: Vec<Pattern>,
    /// How long to try before the job goes back to its queue.
    pub grace: Period,
}

impl Default for SubmissionRules {
    fn default() -> Self {
        Self {
            recoverable_errors: Vec::new(),
            fatal_errors: Vec::new(),
            grace: Period::seconds(600),
        }
    }
}

/// How long each kind of trouble with a pod may last.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PodIssues {
    /// A missing image or Secret, or a refusal. The job then fails.
    pub start_grace: Period,
    /// A volume that does not mount fails the job. A node that does not set the pod up has it retried elsewhere.
    pub mount_grace: Period,
    /// No node takes the pod, or no pod appears. The job goes back to its queue.
    pub scheduling_grace: Period,
    /// Its node is unreachable. The job is retried elsewhere.
    pub node_loss_grace: Period,
    /// It is still there after its grace period. It is deleted by force.
    pub terminating_grace: Period,
    /// The first that matches decides, in place of the built-in rules.
    pub checks: Vec<Check>,
}

impl Default for PodIssues {
    fn default() -> Self {
        Self {
            start_grace: Period::seconds(120),
            mount_grace: Period::seconds(300),
            scheduling_grace: Period::seconds(900),
            node_loss_grace: Period::seconds(240),
            terminating_grace: Period::seconds(60),
            checks: Vec::new(),
        }
    }
}

word_enum!(
    /// `retry` runs the job again, away from that node and at the cost of `retry.infrastructure`.
    CheckAction { Wait = "wait", Retry = "retry", Fail = "fail" }
);

/// Has one of `event`, `waiting` and `failure`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Check {
    /// Matches `Reason: message` of a warning event about a pod that has not started.
    pub event: Option<Pattern>,
    /// Matches `Reason: message` of a waiting container.
    pub waiting: Option<Pattern>,
    /// Matches the message of a failed run, which holds its container's termination message.
    pub failure: Option<Pattern>,
    /// How long an `event` or `waiting` must match before the action is taken.
    pub after: Option<Period>,
    pub action: CheckAction,
}

/// How long the objects of runs that ended by themselves stay for inspection. Status and logs are stored by then.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct KeepFinished {
    pub succeeded: Period,
    pub failed: Period,
    /// The most runs that are kept. The oldest go first.
    pub count: u32,
}

impl Default for KeepFinished {
    fn default() -> Self {
        Self {
            succeeded: Period::seconds(0),
            failed: Period::seconds(0),
            count: 1000,
        }
    }
}

impl KeepFinished {
    /// Returns how long the objects of a run that has ended are kept.
    pub fn period(self, verdict: Verdict) -> Period {
        if verdict == Verdict::Succeeded {
            self.succeeded
        } else {
            self.failed
        }
    }
}

impl ClusterSettings {
    pub fn preferences(&self) -> Preferences {
        Preferences {
            operators: self.operators,
            priority_classes: self.priority_classes.clone(),
            ingress: self.ingress.clone(),
            pod_defaults: self.pod_defaults.clone(),
            agent: self.agent,
            agent_image: self.agent_image.clone(),
            dns_domain: self.dns_domain.clone(),
        }
    }

    pub fn validate(&self) -> Result<(), ValidationErrors> {
        let mut errors = ValidationErrors::default();
        self.check_names(&mut errors);
        self.check_periods(&mut errors);
        errors.nest("submission", self.submission.validate());
        for (index, check) in self.pod_issues.checks.iter().enumerate() {
            errors.nest(&format!("podIssues.checks[{index}]"), check.validate());
        }
        errors.nest("podDefaults", self.pod_defaults.validate());
        errors.into_result()
    }

    fn check_names(&self, errors: &mut ValidationErrors) {
        errors.check("name", names::dns_label(&self.name));
        if self.name == "default-cluster" {
            errors.add(
                "name",
                "is what PaddleFlow's clients call the cluster `default`; choose another",
            );
        }
        if let Some(url) = &self.prometheus
            && let Err(message) = names::url(url)
        {
            errors.add("prometheus", message);
        }
        errors.check("namespace", names::dns_label(&self.namespace));
        if let Some(image) = &self.agent_image {
            errors.check("agentImage", names::image(image));
        }
        if let Some(domain) = &self.dns_domain {
            errors.check("dnsDomain", names::dns_subdomain(domain));
        }
        if let Some(ingress) = &self.ingress {
            errors.check("ingress.domain", names::dns_subdomain(&ingress.domain));
        }
        for class in self.priority_classes.keys() {
            let field = format!("priorityClasses.{class}");
            errors.check(field, names::dns_subdomain(class));
        }
        for (class, resource) in &self.device_classes {
            let field = format!("deviceClasses.{class}");
            errors.check(field.as_str(), names::dns_subdomain(class));
            if resource != GPU && (!resource.contains('/') || names::qualified(resource).is_err()) {
                errors.add(field, "must be `gpu`, or a name such as `example.com/fpga`");
            }
        }
    }

    fn check_periods(&self, errors: &mut ValidationErrors) {
        let shortest = Period::seconds(1);
        if self.lease_expiry.is_some_and(|expiry| expiry < shortest) {
            errors.add("leaseExpiry", "must be at least 1s");
        }
        if self.pod_issues.node_loss_grace < shortest {
            errors.add("podIssues.nodeLossGrace", "must be at least 1s");
        }
    }
}

impl SubmissionRules {
    fn validate(&self) -> ValidationErrors {
        let mut errors = ValidationErrors::default();
        for (index, pattern) in self.fatal_errors.iter().enumerate() {
            errors.check(format!("fatalErrors[{index}]"), pattern.validate());
        }
        for (index, pattern) in self.recoverable_errors.iter().enumerate() {
            errors.check(format!("recoverableErrors[{index}]"), pattern.validate());
        }
        errors
    }
}

impl Check {
    fn validate(&self) -> ValidationErrors {
        let mut errors = ValidationErrors::default();
        match (&self.event, &self.waiting, &self.failure) {
            (Some(pattern), None, None) => errors.check("event", pattern.validate()),
            (None, Some(pattern), None) => errors.check("waiting", pattern.validate()),
            (None, None, Some(pattern)) => {
                errors.check("failure", pattern.validate());
                if self.after.is_some() || self.action == CheckAction::Wait {
                    errors.add(
                        "failure",
                        "cannot be waited out; leave out `after`, and use `retry` or `fail`",
                    );
                }
            }
            _ => errors.add("", "needs exactly one of `event`, `waiting` and `failure`"),
        }
        errors
    }
}

impl PodDefaults {
    fn validate(&self) -> ValidationErrors {
        let mut errors = ValidationErrors::default();
        for (key, value) in &self.labels {
            errors.check(format!("labels.{key}"), names::user_label(key, value));
        }
        for key in self.annotations.keys() {
            errors.check(format!("annotations.{key}"), names::user_key(key));
        }
        for name in self.env.keys() {
            errors.check(format!("env.{name}"), names::env_name(name));
        }
        for (index, toleration) in self.tolerations.iter().enumerate() {
            errors.check(format!("tolerations[{index}]"), toleration.validate());
        }
        if let Some(name) = &self.scheduler_name {
            errors.check("schedulerName", names::dns_subdomain(name));
        }
        if let Some(name) = &self.runtime_class_name {
            errors.check("runtimeClassName", names::dns_subdomain(name));
        }
        for name in &self.image_pull_secrets {
            errors.check("imagePullSecrets", names::dns_subdomain(name));
        }
        errors
    }
}
