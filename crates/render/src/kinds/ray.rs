//! KubeRay's RayJob, which starts a Ray cluster and submits one entry point to it.

use std::collections::BTreeMap;

use regatta_model::job::completion::Completion;
use regatta_model::job::spec::{Command, JobSpec};
use regatta_model::names;
use regatta_model::problem::ValidationErrors;
use regatta_model::units::resources::Resources;
use serde_json::{Value, json};

use super::conditions::failure;
use super::overrides::Overrides;
use super::runtime::{PodGroupMaker, Runtime};
use crate::json::Json;
use crate::layout::{Layout, RoleLayout};
use crate::metadata;
use crate::pod::{request, shell};
use crate::policy::checks;
use crate::workload::{FailureCause, HostNames, HostPattern, Kind, Phase, PodSet, Status};

const HEAD: &str = "/spec/rayClusterSpec/headGroupSpec/template";
const GROUPS: &str = "/spec/rayClusterSpec/workerGroupSpecs";
const SUBMITTER: &str = "/spec/submitterPodTemplate";
/// Leaves time to read the logs before KubeRay takes the cluster down. Regatta removes it sooner.
const SHUTDOWN_SECONDS: u32 = 600;
const SCRIPT_FOLDER: &str = "/regatta/entrypoint";
const FIRST_VERSION_WITH_TOKENS: [u32; 2] = [2, 61];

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

/// Writes the job's command as a script. It travels as a file, since KubeRay, the kubelet and Ray
/// each quote or expand an entry point in their own way.
pub fn script(command: Option<&Command>) -> Result<String, ValidationErrors> {
    match command {
        Some(command) => shell::as_script(command),
        None => {
            let message = "is required; it is the entry point of the Ray job";
            Err(ValidationErrors::of("command", message))
        }
    }
}

fn script_config_map(layout: &Layout<'_>) -> String {
    format!("{}-entrypoint", layout.name)
}

/// Returns a role's template with the script in it. Ray may run the entry point on any node.
fn template_with_script(role: &RoleLayout, layout: &Layout<'_>) -> Value {
    let mut template = role.template_without_jobs_command();
    let name = "regatta-entrypoint";
    let volume = json!({"name": name, "configMap": {"name": script_config_map(layout)}});
    template.make("/spec/volumes").push(volume);
    let mount = json!({"name": name, "mountPath": SCRIPT_FOLDER});
    template.make("/spec/containers/0/volumeMounts").push(mount);
    template
}

/// Returns the job's version of Ray: the one that it states, or else the tag of an official image.
fn ray_version<'a>(layout: &'a Layout<'_>, head: &'a RoleLayout) -> Option<&'a str> {
    if let Some(version) = layout.option("rayVersion") {
        return Some(version);
    }
    let (repository, tag) = head.settings.image.as_deref()?.rsplit_once(':')?;
    let version = tag.split('-').next()?;
    repository.contains("rayproject/ray").then_some(version)
}

/// Tells whether this version of Ray refuses to start without a token, which KubeRay must then make.
fn needs_token(version: &str) -> bool {
    let numbers = version
        .split('.')
        .map_while(|part| part.parse::<u32>().ok());
    numbers.take(2).ge(FIRST_VERSION_WITH_TOKENS)
}

/// Reads a failure. Ray's message goes on with the end of the log, which the run has already.
fn failure_of(reason: &str, message: &str) -> Phase {
    let (summary, _log) = message
        .split_once(", last available logs")
        .unwrap_or((message, ""));
    let exit_code = summary
        .split_once("failed with exit code ")
        .and_then(|(_, rest)| rest.split(['.', ' ']).next()?.parse::<i32>().ok());
    let cause = match exit_code {
        _ if reason.ends_with("DeadlineExceeded") => FailureCause::Deadline,
        // Python gives a signal as a negative code, and a shell adds 128 to it.
        Some(code) if code < 0 => FailureCause::ExitCode(128_i32.saturating_sub(code)),
        Some(code) => FailureCause::ExitCode(code),
        None => FailureCause::Other,
    };
    failure(cause, reason, summary)
}

/// Collects the job's options of the form `rayStartParams.ROLE.NAME`.
pub fn start_parameters<'a>(spec: &'a JobSpec, role: &str) -> BTreeMap<&'a str, &'a str> {
    let prefix = format!("rayStartParams.{role}.");
    let options = spec.options.iter();
    options
        .filter_map(|(key, value)| Some((key.strip_prefix(&prefix)?, value.as_str())))
        .collect()
}

pub fn needs_one_head() -> ValidationErrors {
    ValidationErrors::of("roles.head", "is required, with one replica")
}

fn worker_group(role: &RoleLayout, layout: &Layout<'_>) -> Value {
    json!({
        "groupName": role.name,
        "replicas": role.replicas,
        "minReplicas": role.replicas,
        "maxReplicas": role.replicas,
        "rayStartParams": start_parameters(layout.spec, &role.name),
        "template": template_with_script(role, layout),
    })
}

/// Returns the requests of the init container in which KubeRay has a worker wait for the head.
fn waiter_requests() -> Resources {
    request::requested(&json!({"requests": {"cpu": "200m", "memory": "256Mi"}}))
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
            .ok_or_else(needs_one_head)?;
        let mut spec = json!({"entrypoint": format!("/bin/sh -e {SCRIPT_FOLDER}/script")});

        // The templates are moved into place, since `json!` would copy them at each level.
        let cluster = &mut spec["rayClusterSpec"];
        cluster["headGroupSpec"]["rayStartParams"] = json!(start_parameters(layout.spec, "head"));
        cluster["headGroupSpec"]["template"] = template_with_script(head, layout);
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
        if let Some(version) = ray_version(layout, head)
            && needs_token(version)
            && !layout.spec.env.contains_key("RAY_AUTH_MODE")
        {
            let cluster = json!({"rayVersion": version, "authOptions": {"mode": "token"}});
            spec["rayClusterSpec"].merge(&cluster);
        }
        Ok(spec)
    }

    fn companions(&self, layout: &Layout<'_>) -> Result<Vec<Value>, ValidationErrors> {
        Ok(vec![json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": script_config_map(layout)},
            "immutable": true,
            "data": {"script": script(layout.spec.command.as_ref())?},
        })])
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
        overrides.reset(object, "/spec/backoffLimit", 0, Overrides::RETRIES);
        if has_submitter(object) && object.at(SUBMITTER).is_null() {
            let submitter = default_submitter(object.at(HEAD));
            *object.make(SUBMITTER) = submitter;
        }
        metadata::mark_as_only_pod(object.make(HEAD));
        if has_submitter(object) {
            metadata::mark_as_only_pod(object.make(SUBMITTER));
        }
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let mut sets = vec![PodSet::at(object, "head", 1, HEAD.to_owned())];
        for (index, group) in object.at(GROUPS).items().iter().enumerate() {
            let role = group["groupName"].text();
            let template = format!("{GROUPS}/{index}/template");
            sets.push(PodSet {
                injected: waiter_requests(),
                ..PodSet::at(object, role, most_pods(object, group), template)
            });
        }
        if has_submitter(object) {
            sets.push(PodSet::at(object, "submitter", 1, SUBMITTER.to_owned()));
        }
        sets
    }

    fn completion(&self, object: &Value) -> Completion {
        Completion {
            vital_role: Some("head".to_owned()),
            spawned: Some(self.pod_selector(object.at("/metadata/name").text())),
            ..Default::default()
        }
    }

    fn host_names(&self, _manifest: &Value) -> HostNames {
        HostNames {
            pods: vec![HostPattern::of_role("head-svc", 0)],
            service: None,
        }
    }

    /// The pods are labelled with the name of a cluster that KubeRay makes up, so any value counts.
    fn pod_selector(&self, _name: &str) -> String {
        "ray.io/cluster".to_owned()
    }

    fn status(&self, object: &Value) -> Status {
        let status = &object["status"];
        let message = status["message"].text();
        let phase = match status["jobDeploymentStatus"].text() {
            "Complete" if status["jobStatus"] == "SUCCEEDED" => Phase::Succeeded,
            "Complete" => failure_of(status["jobStatus"].text(), message),
            "Failed" | "ValidationFailed" => failure_of(status["reason"].text(), message),
            "Suspending" | "Suspended" => Phase::Suspended,
            "Running" => Phase::Running,
            _ => Phase::Pending,
        };
        Status::of(phase)
    }

    fn hand_to_volcano(
        &self,
        object: &mut Value,
        queue: &str,
        overrides: &mut Overrides,
    ) -> PodGroupMaker {
        let scheduler = "/metadata/labels/ray.io~1scheduler-name";
        overrides.set(object, scheduler, "volcano", Overrides::VOLCANO);
        let queue_label = "/metadata/labels/volcano.sh~1queue-name";
        overrides.set(object, queue_label, queue, Overrides::VOLCANO);
        PodGroupMaker::Operator
    }
}
