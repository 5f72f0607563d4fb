//! KubeRay's RayJob, which starts a Ray cluster and submits one entry point to it.

use regatta_model::job::completion::Completion;
use regatta_model::job::spec::Command;
use regatta_model::names;
use regatta_model::problem::ValidationErrors;
use serde_json::{Map, Value, json};

use super::conditions::failure;
use super::overrides::Overrides;
use super::runtime::{PodGroupMaker, Runtime};
use crate::json::Json;
use crate::layout::{Layout, RoleLayout};
use crate::policy::checks;
use crate::workload::{Kind, Phase, PodSet, Status};

const HEAD: &str = "/spec/rayClusterSpec/headGroupSpec/template";
const GROUPS: &str = "/spec/rayClusterSpec/workerGroupSpecs";
const SUBMITTER: &str = "/spec/submitterPodTemplate";
/// Leaves time to read the logs before KubeRay takes the cluster down. Regatta removes it sooner.
const SHUTDOWN_SECONDS: u32 = 600;

const SHAPE: &str = "
    entrypoint entrypointNumCpus:any entrypointNumGpus:any entrypointResources runtimeEnvYAML jobId
    metadata:map managedBy activeDeadlineSeconds:int preRunningDeadlineSeconds:int backoffLimit:int
    clusterSelector:map deletionStrategy:any shutdownAfterJobFinishes:bool
    ttlSecondsAfterFinished:int suspend:bool submissionMode submitterConfig{backoffLimit:int}
    submitterPodTemplate:pod
    rayClusterSpec{
        rayVersion enableInTreeAutoscaling:bool autoscalerOptions:any authOptions:any
        gcsFaultToleranceOptions:any headServiceAnnotations:map historyServerOptions:any managedBy
        networkPolicy:any suspend:bool tlsOptions:any upgradeStrategy:any
        headGroupSpec!{
            template!:pod rayStartParams:map labels:map resources:map serviceType headService:any
            enableIngress:bool ingressOptions:any
        }
        workerGroupSpecs[]{
            groupName! template!:pod replicas:int minReplicas:int maxReplicas:int numOfHosts:int
            rayStartParams:map labels:map resources:map idleTimeoutSeconds:int priority:int
            scaleStrategy:any suspend:bool
        }
    }";

pub struct RayJob;

/// Tells whether KubeRay submits the entry point from a pod of its own.
fn has_submitter(object: &Value) -> bool {
    matches!(object.at("/spec/submissionMode").text(), "" | "K8sJobMode")
}

/// Writes out KubeRay's default submitter, so that this pod, which has the job's output, gets
/// Regatta's labels.
fn default_submitter(head: &Value) -> Value {
    let container = json!({
        "name": "ray-job-submitter",
        "image": head.at("/spec/containers/0/image"),
        "resources": {
            "requests": {"cpu": "500m", "memory": "200Mi"},
            "limits": {"cpu": "1", "memory": "1Gi"},
        },
    });
    let mut pod = json!({"restartPolicy": "Never", "containers": [container]});
    pod.merge(&json!({"imagePullSecrets": head.at("/spec/imagePullSecrets")}));
    json!({"spec": pod})
}

/// Writes the job's command as the one line of shell that Ray takes.
fn entrypoint(command: Option<&Command>) -> Result<String, ValidationErrors> {
    let line = match command {
        Some(Command::Shell(script)) => shlex::try_join(["/bin/sh", "-ec", script]),
        Some(Command::Argv(words)) => shlex::try_join(words.iter().map(String::as_str)),
        None => {
            let message = "is required; it is the entry point of the Ray job";
            return Err(ValidationErrors::of("command", message));
        }
    };
    line.map_err(|error| ValidationErrors::of("command", error.to_string()))
}

/// Collects the job's options of the form `rayStartParams.ROLE.NAME`.
fn start_parameters(layout: &Layout<'_>, role: &str) -> Value {
    let prefix = format!("rayStartParams.{role}.");
    let mut parameters = Map::new();
    for (key, value) in &layout.spec.options {
        if let Some(name) = key.strip_prefix(&prefix) {
            parameters.insert(name.to_owned(), json!(value));
        }
    }
    Value::Object(parameters)
}

fn worker_group(role: &RoleLayout, layout: &Layout<'_>) -> Value {
    json!({
        "groupName": role.name,
        "replicas": role.replicas,
        "minReplicas": role.replicas,
        "maxReplicas": role.replicas,
        "rayStartParams": start_parameters(layout, &role.name),
        "template": role.template_without_jobs_command(),
    })
}

/// Returns the largest number of pods that one of the object's worker groups can have.
fn most_pods(object: &Value, group: &Value) -> u32 {
    let least = group["minReplicas"].count().unwrap_or(0);
    let most = group["maxReplicas"].count().unwrap_or(u32::MAX);
    let autoscales = object.at("/spec/rayClusterSpec/enableInTreeAutoscaling") == true;
    let replicas = if autoscales {
        most
    } else {
        group["replicas"].count().unwrap_or(0).min(most).max(least)
    };
    let hosts = group["numOfHosts"].count().unwrap_or(1).max(1);
    replicas.saturating_mul(hosts)
}

impl Runtime for RayJob {
    fn kind(&self) -> Kind {
        Kind {
            api_version: "ray.io/v1",
            name: "RayJob",
            plural: "rayjobs",
        }
    }

    fn operator(&self) -> Option<&'static str> {
        Some("KubeRay")
    }

    fn shape(&self) -> String {
        SHAPE.to_owned()
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let head = layout
            .role("head")
            .filter(|head| head.replicas == 1)
            .ok_or_else(|| ValidationErrors::of("roles.head", "is required, with one replica"))?;
        let entrypoint = entrypoint(layout.spec.command.as_ref())?;
        let mut spec = json!({"entrypoint": entrypoint});

        // The templates are moved into place, since `json!` would copy them at each level.
        let cluster = &mut spec["rayClusterSpec"];
        cluster["headGroupSpec"]["rayStartParams"] = start_parameters(layout, "head");
        cluster["headGroupSpec"]["template"] = head.template_without_jobs_command();
        cluster["workerGroupSpecs"] = layout
            .roles
            .iter()
            .filter(|role| role.name != "head")
            .map(|role| worker_group(role, layout))
            .collect();
        spec.merge(&json!({
            "runtimeEnvYAML": layout.option("runtimeEnv"),
            "rayClusterSpec": {"rayVersion": layout.option("rayVersion")},
        }));
        Ok(spec)
    }

    fn validate(&self, object: &Value, errors: &mut ValidationErrors) {
        let spec = &object["spec"];
        if !spec["clusterSelector"].is_null() {
            let message =
                "would run in a cluster that no queue has admitted; give a `rayClusterSpec`";
            errors.add("spec.clusterSelector", message);
            return;
        }
        if spec["rayClusterSpec"].is_null() {
            errors.add("spec.rayClusterSpec", "is required");
        }
        if spec["entrypoint"].is_null() && spec["submissionMode"] != "InteractiveMode" {
            errors.add("spec.entrypoint", "is required");
        }
        let modes = ["K8sJobMode", "HTTPMode", "SidecarMode", "InteractiveMode"];
        checks::one_of(object, "/spec/submissionMode", &modes, errors);
        for (index, group) in object.at(GROUPS).items().iter().enumerate() {
            errors.check(
                format!("spec.rayClusterSpec.workerGroupSpecs[{index}].groupName"),
                names::word(group["groupName"].text()),
            );
            for field in ["replicas", "minReplicas", "numOfHosts"] {
                checks::count(object, &format!("{GROUPS}/{index}/{field}"), 0, errors);
            }
        }
        // The submitter's template may be missing, since `take_over` writes it later.
        let mut sets = self.pod_sets(object);
        sets.retain(|set| object.at(&set.template).is_object());
        checks::pod_sets(object, &sets, errors);
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        let why = "only then can a RayJob be held back";
        overrides.set(object, "/spec/shutdownAfterJobFinishes", true, why);
        let time_to_live = "/spec/ttlSecondsAfterFinished";
        overrides.set(object, time_to_live, SHUTDOWN_SECONDS, Overrides::CLEAN_UP);
        overrides.remove(object, "/spec/deletionStrategy", Overrides::CLEAN_UP);
        overrides.set(object, "/spec/backoffLimit", 0, Overrides::RETRIES);
        if has_submitter(object) && object.at(SUBMITTER).is_null() {
            let submitter = default_submitter(object.at(HEAD));
            *object.make(SUBMITTER) = submitter;
        }
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let mut sets = vec![PodSet::at(object, "head", 1, HEAD.to_owned())];
        for (index, group) in object.at(GROUPS).items().iter().enumerate() {
            let role = group["groupName"].text();
            let template = format!("{GROUPS}/{index}/template");
            sets.push(PodSet::at(object, role, most_pods(object, group), template));
        }
        if has_submitter(object) {
            sets.push(PodSet::at(object, "submitter", 1, SUBMITTER.to_owned()));
        }
        sets
    }

    fn completion(&self, object: &Value) -> Completion {
        Completion {
            spawned: Some(self.pod_selector(object.at("/metadata/name").text())),
            ..Default::default()
        }
    }

    /// The pods are labelled with the name of a cluster that KubeRay makes up, so any value counts.
    fn pod_selector(&self, _name: &str) -> String {
        "ray.io/cluster".to_owned()
    }

    fn status(&self, object: &Value) -> Status {
        let status = &object["status"];
        let phase = match status["jobDeploymentStatus"].text() {
            "Complete" if status["jobStatus"] == "SUCCEEDED" => Phase::Succeeded,
            "Complete" => failure(&status["jobStatus"], &status["message"]),
            "Failed" | "ValidationFailed" => failure(&status["reason"], &status["message"]),
            "Suspending" | "Suspended" => Phase::Suspended,
            "Running" => Phase::Running,
            _ => Phase::Pending,
        };
        Status::of(phase)
    }

    fn hand_to_volcano(&self, object: &mut Value, queue: &str) -> PodGroupMaker {
        object.merge(&json!({"metadata": {"labels": {
            "ray.io/scheduler-name": "volcano",
            "volcano.sh/queue-name": queue,
        }}}));
        PodGroupMaker::Operator
    }
}
