//! KubeRay's RayJob.

use regatta_model::job::spec::Command;
use regatta_model::names;
use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use super::failure;
use crate::frameworks::Layout;
use crate::{Completion, Json, Kind, Overrides, Phase, PodSet, Runtime, Status, checks};

const HEAD: &str = "/spec/rayClusterSpec/headGroupSpec/template";
const GROUPS: &str = "/spec/rayClusterSpec/workerGroupSpecs";
const SUBMITTER: &str = "/spec/submitterPodTemplate";
/// Time for the logs to be read before KubeRay takes the cluster down. Regatta removes it sooner.
const SHUTDOWN_SECONDS: u32 = 600;

pub struct RayJob;

fn has_submitter(object: &Value) -> bool {
    matches!(object.at("/spec/submissionMode").text(), "" | "K8sJobMode")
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
        "entrypoint entrypointNumCpus:any entrypointNumGpus:any entrypointResources runtimeEnvYAML jobId metadata:map managedBy
         activeDeadlineSeconds:int preRunningDeadlineSeconds:int backoffLimit:int clusterSelector:map deletionStrategy:any
         shutdownAfterJobFinishes:bool ttlSecondsAfterFinished:int suspend:bool submissionMode submitterConfig{backoffLimit:int}
         submitterPodTemplate:pod
         rayClusterSpec{rayVersion enableInTreeAutoscaling:bool autoscalerOptions:any authOptions:any gcsFaultToleranceOptions:any
           headServiceAnnotations:map historyServerOptions:any managedBy networkPolicy:any suspend:bool tlsOptions:any upgradeStrategy:any
           headGroupSpec!{template!:pod rayStartParams:map labels:map resources:map serviceType headService:any enableIngress:bool ingressOptions:any}
           workerGroupSpecs[]{groupName! template!:pod replicas:int minReplicas:int maxReplicas:int numOfHosts:int rayStartParams:map
             labels:map resources:map idleTimeoutSeconds:int priority:int scaleStrategy:any suspend:bool}}"
            .to_owned()
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let head = layout
            .role("head")
            .filter(|head| head.replicas == 1)
            .ok_or_else(|| ValidationErrors::of("roles.head", "is required, with one replica"))?;
        let entrypoint = match &layout.spec.command {
            Some(Command::Shell(script)) => shlex::try_join(["/bin/sh", "-ec", script]),
            Some(Command::Argv(words)) => shlex::try_join(words.iter().map(String::as_str)),
            None => {
                return Err(ValidationErrors::of(
                    "command",
                    "is required; it is the entry point of the Ray job",
                ));
            }
        };
        let parameters = |role: &str| {
            let prefix = format!("rayStartParams.{role}.");
            let options = layout.spec.options.iter();
            let own = options.filter_map(|(key, value)| {
                Some((key.strip_prefix(&prefix)?.to_owned(), json!(value)))
            });
            Value::Object(own.collect())
        };
        let groups = layout.roles.iter().filter(|role| role.name != "head").map(|role| {
            let (count, template) = (role.replicas, role.template_without_jobs_command());
            json!({"groupName": role.name, "replicas": count, "minReplicas": count, "maxReplicas": count, "rayStartParams": parameters(&role.name), "template": template})
        });
        let entrypoint =
            entrypoint.map_err(|error| ValidationErrors::of("command", error.to_string()))?;
        // The templates are moved into place, since `json!` would copy them at each level.
        let mut spec = json!({"entrypoint": entrypoint});
        spec["rayClusterSpec"]["headGroupSpec"]["rayStartParams"] = parameters("head");
        spec["rayClusterSpec"]["headGroupSpec"]["template"] = head.template_without_jobs_command();
        spec["rayClusterSpec"]["workerGroupSpecs"] = groups.collect();
        spec.merge(&json!({"runtimeEnvYAML": layout.option("runtimeEnv"), "rayClusterSpec": {"rayVersion": layout.option("rayVersion")}}));
        Ok(spec)
    }

    fn validate(&self, object: &Value, faults: &mut ValidationErrors) {
        if !object.at("/spec/clusterSelector").is_null() {
            return faults.add(
                "spec.clusterSelector",
                "would run in a cluster that no queue has admitted; give a `rayClusterSpec`",
            );
        }
        for field in ["rayClusterSpec", "entrypoint"]
            .into_iter()
            .filter(|field| object["spec"][field].is_null())
        {
            if field != "entrypoint" || object.at("/spec/submissionMode") != "InteractiveMode" {
                faults.add(format!("spec.{field}"), "is required");
            }
        }
        checks::one_of(
            object,
            "/spec/submissionMode",
            &["K8sJobMode", "HTTPMode", "SidecarMode", "InteractiveMode"],
            faults,
        );
        for (index, group) in object.at(GROUPS).items().iter().enumerate() {
            faults.check(
                format!("spec.rayClusterSpec.workerGroupSpecs[{index}].groupName"),
                names::word(group["groupName"].text()),
            );
            ["replicas", "minReplicas", "numOfHosts"]
                .iter()
                .for_each(|field| {
                    checks::count(object, &format!("{GROUPS}/{index}/{field}"), 0, faults)
                });
        }
        let given: Vec<_> = self
            .pod_sets(object)
            .into_iter()
            .filter(|set| object.at(&set.template).is_object())
            .collect();
        checks::pod_sets(object, &given, faults);
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        overrides.set(
            object,
            "/spec/shutdownAfterJobFinishes",
            true,
            "only then can a RayJob be held back",
        );
        overrides.set(
            object,
            "/spec/ttlSecondsAfterFinished",
            SHUTDOWN_SECONDS,
            Overrides::CLEAN_UP,
        );
        overrides.remove(object, "/spec/deletionStrategy", Overrides::CLEAN_UP);
        overrides.set(object, "/spec/backoffLimit", 0, Overrides::RETRIES);
        if has_submitter(object) && object.at(SUBMITTER).is_null() {
            // KubeRay's own default, written out so that this pod, which has the job's output, gets our labels.
            let resources = json!({"requests": {"cpu": "500m", "memory": "200Mi"}, "limits": {"cpu": "1", "memory": "1Gi"}});
            let container = json!({"name": "ray-job-submitter", "image": object.at(HEAD).at("/spec/containers/0/image"), "resources": resources});
            let mut pod = json!({"restartPolicy": "Never", "containers": [container]});
            pod.merge(&json!({"imagePullSecrets": object.at(HEAD).at("/spec/imagePullSecrets")}));
            *object.make(SUBMITTER) = json!({"spec": pod});
        }
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let autoscales = object.at("/spec/rayClusterSpec/enableInTreeAutoscaling") == true;
        let workers = object
            .at(GROUPS)
            .items()
            .iter()
            .enumerate()
            .map(|(index, group)| {
                let (least, most) = (
                    group["minReplicas"].count().unwrap_or(0),
                    group["maxReplicas"].count().unwrap_or(u32::MAX),
                );
                let replicas = if autoscales {
                    most
                } else {
                    group["replicas"].count().unwrap_or(0).min(most).max(least)
                };
                let count =
                    replicas.saturating_mul(group["numOfHosts"].count().unwrap_or(1).max(1));
                PodSet::at(
                    object,
                    group["groupName"].text(),
                    count,
                    format!("{GROUPS}/{index}/template"),
                )
            });
        let submitter =
            has_submitter(object).then(|| PodSet::at(object, "submitter", 1, SUBMITTER.to_owned()));
        [PodSet::at(object, "head", 1, HEAD.to_owned())]
            .into_iter()
            .chain(workers)
            .chain(submitter)
            .collect()
    }

    fn completion(&self, object: &Value) -> Completion {
        Completion {
            spawned: Some(self.pod_selector(object.at("/metadata/name").text())),
            ..Default::default()
        }
    }

    /// Its pods are labelled with the name of a cluster that KubeRay makes up.
    fn pod_selector(&self, _name: &str) -> String {
        "ray.io/cluster".to_owned()
    }

    fn status(&self, object: &Value) -> Status {
        let status = &object["status"];
        Status::of(
            match (
                status["jobDeploymentStatus"].text(),
                status["jobStatus"].text(),
            ) {
                ("Complete", "SUCCEEDED") => Phase::Succeeded,
                ("Complete", _) => failure(&status["jobStatus"], &status["message"]),
                ("Failed" | "ValidationFailed", _) => {
                    failure(&status["reason"], &status["message"])
                }
                ("Suspending" | "Suspended", _) => Phase::Suspended,
                ("Running", _) => Phase::Running,
                _ => Phase::Pending,
            },
        )
    }

    fn hand_to_volcano(&self, object: &mut Value, queue: &str) -> bool {
        object.merge(
            &json!({"metadata": {"labels": {"ray.io/scheduler-name": "volcano", "volcano.sh/queue-name": queue}}}),
        );
        true
    }
}
