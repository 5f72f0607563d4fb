//! What the kubeflow.org kinds share: replica specs by role, a run policy, and conditions.

mod mpi;
mod training;

pub use mpi::{MPI_JOB_V1, MPI_JOB_V2};
use regatta_model::problem::ValidationErrors;
use regatta_model::text::unknown;
use serde_json::{Map, Value, json};
pub use training::{JAX_JOB, PADDLE_JOB, PYTORCH_JOB, TF_JOB, XGBOOST_JOB};

use super::{job, phase_of_conditions};
use crate::contract::{field_of, first_priority_class};
use crate::frameworks::{Layout, RoleLayout};
use crate::{Completion, Json, Kind, Leaders, Overrides, Phase, PodSet, Runtime, Status, checks};

const SHARED_SHAPE: &str = "runPolicy{activeDeadlineSeconds:int backoffLimit:int cleanPodPolicy managedBy suspend:bool ttlSecondsAfterFinished:int
    schedulingPolicy{minAvailable:int minResources:map priorityClass queue scheduleTimeoutSeconds:int}}";

/// One kind, as what sets it apart.
pub struct Kubeflow {
    kind: Kind,
    operator: &'static str,
    /// The value of the label by which the operator finds its pods.
    operator_label: &'static str,
    /// The field of `spec` that holds the roles.
    replica_specs: &'static str,
    /// In rank order, each with the fewest and most replicas that it may have.
    roles: &'static [(&'static str, u32, u32)],
    /// The name that the main container must have. Without one, it is the first.
    container: Option<&'static str>,
    /// Its other fields.
    shape: &'static str,
    /// Whose success is the job's, given each role with its count.
    leaders: fn(&[(&str, u32)]) -> Leaders,
    peers_finish: bool,
    template: fn(&RoleLayout) -> Value,
    /// Adds its other fields to a `spec` that has the roles.
    complete: fn(&Layout<'_>, &mut Value),
}

pub fn first_pod(roles: &[(&str, u32)]) -> Leaders {
    Leaders::first(roles.first().map_or("", |(role, _)| role), 1)
}

pub fn whole_first_role(roles: &[(&str, u32)]) -> Leaders {
    roles
        .first()
        .map_or(Leaders::first("", 1), |(role, count)| {
            Leaders::first(role, *count)
        })
}

pub fn chief_or_first_worker(roles: &[(&str, u32)]) -> Leaders {
    first_pod(
        &roles[roles
            .iter()
            .position(|(role, _)| *role != "ps")
            .unwrap_or(0)..],
    )
}

impl Kubeflow {
    fn is_elastic(&self, object: &Value) -> bool {
        object.at("/spec/elasticPolicy").is_object()
            || object.at("/spec/enableDynamicWorker") == true
    }

    fn role_pointer(&self, role: &str) -> String {
        format!("/spec/{}/{role}", self.replica_specs)
    }

    fn validate_roles(&self, object: &Value, faults: &mut ValidationErrors) {
        let (specs, field) = (
            &object["spec"][self.replica_specs],
            format!("spec.{}", self.replica_specs),
        );
        let known: Vec<_> = self.roles.iter().map(|(name, ..)| *name).collect();
        for name in specs
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, _)| name)
            .filter(|name| !known.contains(&name.as_str()))
        {
            faults.add(format!("{field}.{name}"), unknown("role", name, &known));
        }
        if specs.as_object().is_some_and(Map::is_empty) {
            faults.add(
                &field,
                format!("needs a role; choose from {}", known.join(", ")),
            );
        }
        if specs["Chief"].is_object() && specs["Master"].is_object() {
            faults.add(
                format!("{field}.Master"),
                "is the older name of Chief; keep one",
            );
        }
        for (name, least, most) in self.roles {
            let replicas = format!("{}/replicas", self.role_pointer(name));
            checks::count(
                object,
                &replicas,
                u32::from(*least > 0 || *most == 1),
                faults,
            );
            checks::one_of(
                object,
                &format!("{}/restartPolicy", self.role_pointer(name)),
                &["Always", "OnFailure", "Never", "ExitCode"],
                faults,
            );
            if specs[name].is_null()
                && specs.is_object()
                && (*least > 0 || (*name == "Worker" && self.is_elastic(object)))
            {
                faults.add(format!("{field}.{name}"), "is required");
            } else if object
                .at(&replicas)
                .count()
                .is_some_and(|count| count > *most)
            {
                faults.add(field_of(&replicas), format!("must be {most}"));
            }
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
            "{SHARED_SHAPE} {} {}!{{*{{replicas:int restartPolicy template!:pod}}}}",
            self.shape, self.replica_specs
        )
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let mut spec = json!({});
        for role in &layout.roles {
            let name = self
                .roles
                .iter()
                .map(|(name, ..)| *name)
                .find(|name| name.eq_ignore_ascii_case(&role.name))
                .unwrap_or(&role.name);
            let mut template = (self.template)(role);
            if let Some(container) = self.container {
                *template.make("/spec/containers/0/name") = container.into();
            }
            template.remove("/spec/restartPolicy");
            spec[self.replica_specs][name] =
                json!({"replicas": role.replicas, "template": template});
        }
        (self.complete)(layout, &mut spec);
        Ok(spec)
    }

    fn validate(&self, object: &Value, faults: &mut ValidationErrors) {
        self.validate_roles(object, faults);
        let sets = self.pod_sets(object);
        checks::pod_sets(object, &sets, faults);
        for set in &sets {
            let containers = object.at(&set.template).at("/spec/containers").items();
            if !containers.is_empty()
                && !containers
                    .iter()
                    .any(|container| container["name"] == set.main_container)
            {
                let message = format!(
                    "a {} needs a container named `{}`; rename this one",
                    self.kind.name, set.main_container
                );
                faults.add(
                    format!("{}.spec.containers[0].name", field_of(&set.template)),
                    message,
                );
            }
        }
        if !object.at("/spec/nprocPerNode").is_null()
            && !object.at("/spec/elasticPolicy/nProcPerNode").is_null()
        {
            faults.add(
                "spec.elasticPolicy.nProcPerNode",
                "cannot be given beside spec.nprocPerNode; keep one",
            );
        }
        for bound in ["minReplicas", "maxReplicas"] {
            checks::count(object, &format!("/spec/elasticPolicy/{bound}"), 1, faults);
        }
        let bound = |name: &str| object.at("/spec/elasticPolicy")[name].count();
        if bound("minReplicas")
            .zip(bound("maxReplicas"))
            .is_some_and(|(least, most)| least > most)
        {
            faults.add("spec.elasticPolicy.minReplicas", "is above maxReplicas");
        }
        if !object
            .at("/spec/nprocPerNode")
            .text()
            .parse::<u16>()
            .is_ok_and(|count| count > 0)
        {
            checks::one_of(
                object,
                "/spec/nprocPerNode",
                &["auto", "cpu", "gpu", "a whole number"],
                faults,
            );
        }
        if [PYTORCH_JOB.kind, MPI_JOB_V2.kind].contains(&self.kind)
            && sets
                .iter()
                .any(|set| set.role == "worker" && set.count == 0)
        {
            faults.add(
                format!("spec.{}.Worker.replicas", self.replica_specs),
                "must be at least 1; leave the role out for none",
            );
        }
        checks::one_of(
            object,
            "/spec/mpiImplementation",
            &["OpenMPI", "Intel", "MPICH"],
            faults,
        );
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        // An elastic job exists to outlive its workers' failures, so it keeps restarting them.
        let is_elastic = self.is_elastic(object);
        let sets = self.pod_sets(object);
        for set in &sets {
            let role = set.template.trim_end_matches("/template");
            object.set_default(&format!("{role}/replicas"), u32::from(set.count > 0));
            if is_elastic {
                object.set_default(&format!("{role}/restartPolicy"), "OnFailure");
            } else {
                overrides.set(
                    object,
                    &format!("{role}/restartPolicy"),
                    "Never",
                    Overrides::RETRIES,
                );
            }
            overrides.remove(
                object,
                &format!("{role}/template/spec/restartPolicy"),
                "the role's own policy applies",
            );
        }
        if is_elastic {
            let budget = job::restart_budget(
                object.at("/spec/elasticPolicy/maxRestarts").count(),
                sets.iter().map(|set| set.count).sum(),
            );
            object.set_default("/spec/runPolicy/backoffLimit", budget);
        } else if self.kind == MPI_JOB_V2.kind {
            overrides.set(
                object,
                "/spec/runPolicy/backoffLimit",
                0,
                Overrides::RETRIES,
            );
            // With no second try, the launcher must not start before it can reach the workers.
            object.set_default("/spec/launcherCreationPolicy", "WaitForWorkersReady");
        } else {
            overrides.remove(object, "/spec/runPolicy/backoffLimit", Overrides::RETRIES);
        }
        overrides.set(
            object,
            "/spec/runPolicy/cleanPodPolicy",
            "None",
            Overrides::CLEAN_UP,
        );
        overrides.remove(object, "/spec/cleanPodPolicy", Overrides::CLEAN_UP);
        overrides.remove(
            object,
            "/spec/runPolicy/ttlSecondsAfterFinished",
            Overrides::CLEAN_UP,
        );
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let set = |name: &str| {
            let role = object.at(&self.role_pointer(name)).as_object()?;
            let default = u32::from(name != "Worker" || self.replica_specs != "mpiReplicaSpecs");
            let mut count = role
                .get("replicas")
                .and_then(Json::count)
                .unwrap_or(default);
            if name == "Worker" {
                count = ["minReplicas", "maxReplicas"]
                    .iter()
                    .filter_map(|bound| object.at("/spec/elasticPolicy")[bound].count())
                    .fold(count, u32::max);
            }
            let set = PodSet::at(
                object,
                &name.to_lowercase(),
                count,
                format!("{}/template", self.role_pointer(name)),
            );
            Some(PodSet {
                main_container: self
                    .container
                    .map_or(set.main_container.clone(), str::to_owned),
                ..set
            })
        };
        self.roles
            .iter()
            .filter_map(|(name, ..)| set(name))
            .collect()
    }

    fn completion(&self, object: &Value) -> Completion {
        if self.is_elastic(object) {
            return Completion {
                peers_finish: true,
                ..Default::default()
            };
        }
        let sets = self.pod_sets(object);
        let roles: Vec<_> = sets
            .iter()
            .filter(|set| set.count > 0)
            .map(|set| (set.role.as_str(), set.count))
            .collect();
        // With this policy, and with several containers in a pod, the operator's own status is left to decide.
        let is_plain = |set: &PodSet| {
            object
                .at(&set.template)
                .at("/spec/containers")
                .items()
                .len()
                == 1
        };
        let leaders = (object.at("/spec/successPolicy") != "AllWorkers"
            && sets.iter().all(is_plain))
        .then(|| (self.leaders)(&roles));
        Completion {
            pods: Some(roles.iter().map(|(_, count)| count).sum()),
            leaders,
            gang: true,
            peers_finish: self.peers_finish,
            spawned: None,
        }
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

    fn status(&self, object: &Value) -> Status {
        let is_running = object.condition("Running").is_some();
        let going = if is_running && object.condition("Restarting").is_none() {
            Phase::Running
        } else {
            Phase::Pending
        };
        let mut roles = object
            .at("/status/replicaStatuses")
            .as_object()
            .into_iter()
            .flat_map(Map::values);
        let active = roles.any(|role| role["active"].count().is_some_and(|active| active > 0));
        Status {
            phase: phase_of_conditions(object, "Succeeded").unwrap_or(going),
            active,
            pods_ready: is_running,
        }
    }

    fn priority_class(&self, object: &Value) -> Option<String> {
        let of_policy = object
            .at("/spec/runPolicy/schedulingPolicy/priorityClass")
            .as_str()
            .filter(|name| !name.is_empty());
        of_policy
            .map(str::to_owned)
            .or_else(|| first_priority_class(self, object))
    }

    fn hand_to_volcano(&self, object: &mut Value, queue: &str) -> bool {
        *object.make("/spec/runPolicy/schedulingPolicy/queue") = queue.into();
        true
    }
}
