//! The Spark Operator's SparkApplication, whose driver pod starts the executor pods.

mod sizing;

use std::path::Path;

use regatta_model::job::completion::Completion;
use regatta_model::job::spec::{Command, JobSpec};
use regatta_model::problem::ValidationErrors;
use regatta_model::units::resources::Resources;
use regatta_model::units::resources::{CPU, MEMORY};
use serde_json::{Map, Value, json};
use sizing::{LEAST_OVERHEAD, MIB};

use super::conditions::failure;
use super::overrides::Overrides;
use super::runtime::{PodGroupMaker, Runtime};
use crate::json::Json;
use crate::layout::{Layout, RoleLayout};
use crate::pod::WORK_FOLDER;
use crate::policy::{checks, kueue};
use crate::workload::{FailureCause, Kind, Phase, PodSet, Status};

const ROLES: [&str; 2] = ["driver", "executor"];
/// Spark does not start with a smaller heap.
const LEAST_HEAP_MIB: u64 = 450;

/// The fields of `spec` other than the two roles.
const APPLICATION_SHAPE: &str = "
    type! sparkVersion! mainApplicationFile! mainClass arguments[] mode image imagePullPolicy
    imagePullSecrets[] proxyUser pythonVersion sparkConf:map hadoopConf:map sparkConfigMap
    hadoopConfigMap volumes[]:volume nodeSelector:map memoryOverheadFactor
    deps{archives[] excludePackages[] files[] jars[] packages[] pyFiles[] repositories[]}
    monitoring:any sparkUIOptions:any driverIngressOptions:any
    batchScheduler batchSchedulerOptions{priorityClassName queue resources:map}
    restartPolicy:any failureRetries:int retryInterval:int timeToLiveSeconds:int suspend:bool
    dynamicAllocation{
        enabled:bool initialExecutors:int minExecutors:int maxExecutors:int
        shuffleTrackingEnabled:bool shuffleTrackingTimeout:int
    }";
/// The fields that both roles have.
const ROLE_SHAPE: &str = "
    cores:int coreRequest coreLimit memory memoryLimit memoryOverhead gpu{name! quantity!:int}
    image javaOptions labels:map annotations:map nodeSelector:map affinity:affinity
    tolerations[]:toleration schedulerName priorityClassName env[]:env envFrom[]:envFrom envVars:map
    envSecretKeyRefs{*{name! key!}} configMaps[]{name! path!} secrets[]{name! path! secretType!}
    volumeMounts[]:mount initContainers[]:container sidecars[]:container securityContext:security
    podSecurityContext:podSecurity serviceAccount hostNetwork:bool hostAliases:any dnsConfig:any
    lifecycle:any ports:any shareProcessNamespace:bool terminationGracePeriodSeconds:int
    template:pod";

pub struct SparkApplication;

/// The program that Spark runs, as read from the job's command.
struct Application {
    url: String,
    arguments: Vec<String>,
}

impl Application {
    fn of(spec: &JobSpec) -> Result<Self, ValidationErrors> {
        let words = match &spec.command {
            Some(Command::Argv(words)) => words.clone(),
            Some(Command::Shell(line)) => shlex::split(line).unwrap_or_default(),
            None => Vec::new(),
        };
        let Some(file) = words.first().filter(|word| word.contains(['.', '/'])) else {
            let message =
                "must be the application's file and its arguments, such as local:///opt/app.py 10";
            return Err(ValidationErrors::of("command", message));
        };
        let url = if file.contains("://") {
            file.clone()
        } else {
            let folder = spec.working_dir.as_deref().unwrap_or(WORK_FOLDER);
            format!("local://{}", Path::new(folder).join(file).display())
        };
        Ok(Self {
            url,
            arguments: words[1..].to_vec(),
        })
    }

    fn language(&self) -> &'static str {
        if self.url.ends_with(".py") {
            "Python"
        } else if self.url.ends_with(".R") {
            "R"
        } else {
            "Scala"
        }
    }
}

/// Collects the job's options that are Spark's own settings.
fn spark_conf(spec: &JobSpec) -> Map<String, Value> {
    spec.options
        .iter()
        .filter(|(key, _)| key.starts_with("spark."))
        .map(|(key, value)| (key.clone(), json!(value)))
        .collect()
}

/// Builds `spec.driver` or `spec.executor`.
fn role_spec(role: &RoleLayout, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
    let settings = &role.settings;
    let cpu = settings.resources.get(CPU).unwrap_or_default();
    // The job's memory is the whole pod's, so the heap gets what the overhead leaves.
    let memory = settings.resources.get(MEMORY).unwrap_or_default().units();
    let overhead_mib = (memory / 10).max(LEAST_OVERHEAD) / MIB;
    let heap_mib = (memory / MIB).saturating_sub(overhead_mib);
    if heap_mib < LEAST_HEAP_MIB {
        let message = "Spark needs at least 1Gi for each pod";
        return Err(ValidationErrors::of("resources.memory", message));
    }

    let mut template = role.template_with(&sizing::main_container(&role.name));
    template.remove("/spec/containers/0/command");
    template.remove("/spec/shareProcessNamespace");
    template.remove("/spec/restartPolicy");
    let mut spec = json!({
        "cores": cpu.units().clamp(1, 10_000),
        "coreRequest": cpu,
        "memory": format!("{heap_mib}m"),
        "memoryOverhead": format!("{overhead_mib}m"),
        "template": template,
    });
    spec.merge(&json!({"image": settings.image, "coreLimit": settings.limits.get(CPU)}));
    if let Some(limit) = settings.limits.get(MEMORY) {
        spec["memoryLimit"] = format!("{}m", limit.units() / MIB).into();
    }
    if role.name == "executor" {
        spec["instances"] = role.replicas.into();
    }
    if role.name == "driver"
        && let Some(account) = layout.option("serviceAccount")
    {
        spec["serviceAccount"] = account.into();
    }
    Ok(spec)
}

fn validate_role(role_spec: &Value) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    for field in ["memory", "memoryOverhead"] {
        if let Some(size) = role_spec[field].as_str()
            && sizing::parse_size(size).is_none()
        {
            let message = "is not a size in Spark's units; write it like 512m or 4g";
            errors.add(field, message);
        }
    }
    let of_topology = kueue::check_topology(role_spec.at("/template/metadata/annotations"));
    errors.nest("template.metadata.annotations", of_topology);
    errors
}

fn pod_set(spec: &Value, role: &str, count: u32) -> PodSet {
    PodSet {
        role: role.to_owned(),
        count,
        template: format!("/spec/{role}/template"),
        main_container: sizing::main_container(role),
        requests: Some(sizing::requests(spec, role)),
        injected: Resources::default(),
    }
}

impl Runtime for SparkApplication {
    fn kind(&self) -> Kind {
        Kind {
            api_version: "sparkoperator.k8s.io/v1beta2",
            name: "SparkApplication",
            plural: "sparkapplications",
        }
    }

    fn operator(&self) -> Option<&'static str> {
        Some("the Spark Operator")
    }

    fn shape(&self) -> String {
        format!(
            "{APPLICATION_SHAPE}
             driver!{{
                 {ROLE_SHAPE} kubernetesMaster podName serviceAnnotations:map serviceLabels:map
             }}
             executor!{{{ROLE_SHAPE} instances:int deleteOnTermination:bool}}"
        )
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let application = Application::of(layout.spec)?;
        let mut spec = json!({
            "type": application.language(),
            "mode": "cluster",
            "sparkVersion": layout.option("sparkVersion").unwrap_or("3.5.0"),
            "mainApplicationFile": application.url,
            "arguments": application.arguments,
            "sparkConf": spark_conf(layout.spec),
        });
        spec.merge(&json!({
            "mainClass": layout.option("mainClass"),
            "image": layout.roles[0].settings.image,
        }));
        for role in &layout.roles {
            spec[&role.name] = role_spec(role, layout)?;
        }
        if sizing::most_executors(&spec).is_none() {
            let message = "dynamic allocation needs spark.dynamicAllocation.maxExecutors, which is \
                           what the job is charged for";
            return Err(ValidationErrors::of("options", message));
        }
        Ok(spec)
    }

    fn validate(&self, object: &Value, errors: &mut ValidationErrors) {
        let spec = &object["spec"];
        let languages = ["Java", "Scala", "Python", "R"];
        checks::one_of(object, "/spec/type", &languages, errors);
        checks::one_of(object, "/spec/mode", &["cluster"], errors);
        checks::count(object, "/spec/executor/instances", 1, errors);
        if sizing::most_executors(spec).is_none() {
            let message = "is required, since it is what the job is charged for";
            errors.add("spec.dynamicAllocation.maxExecutors", message);
        }
        if spec["sparkVersion"].text().starts_with(['1', '2']) {
            let message = "must be 3.0 or later, which has pod templates";
            errors.add("spec.sparkVersion", message);
        }
        for role in ROLES {
            errors.nest(&format!("spec.{role}"), validate_role(&spec[role]));
        }
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        let never = json!({"type": "Never"});
        overrides.set(object, "/spec/restartPolicy", never, Overrides::RETRIES);
        overrides.remove(object, "/spec/failureRetries", Overrides::RETRIES);
        overrides.remove(object, "/spec/timeToLiveSeconds", Overrides::CLEAN_UP);
        let deletes_executors = "/spec/executor/deleteOnTermination";
        overrides.set(object, deletes_executors, false, Overrides::CLEAN_UP);
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let spec = &object["spec"];
        let executors = sizing::most_executors(spec).unwrap_or(1);
        vec![
            pod_set(spec, "driver", 1),
            pod_set(spec, "executor", executors),
        ]
    }

    fn completion(&self, object: &Value) -> Completion {
        Completion {
            spawned: Some(self.pod_selector(object.at("/metadata/name").text())),
            ..Default::default()
        }
    }

    /// The operator starts one driver, and it is the driver that makes the executors.
    fn makes_more_pods(&self) -> bool {
        false
    }

    fn starts_together(&self) -> bool {
        false
    }

    fn pod_selector(&self, name: &str) -> String {
        format!("sparkoperator.k8s.io/app-name={name}")
    }

    fn status(&self, object: &Value) -> Status {
        let state = object.at("/status/applicationState");
        let phase = match state["state"].text() {
            "COMPLETED" => Phase::Succeeded,
            "FAILED" => failure(FailureCause::Other, "FAILED", state["errorMessage"].text()),
            "SUSPENDING" | "SUSPENDED" => Phase::Suspended,
            "RUNNING" | "SUCCEEDING" | "FAILING" => Phase::Running,
            _ => Phase::Pending,
        };
        Status::of(phase)
    }

    fn priority_class(&self, object: &Value) -> Option<String> {
        let places = [
            "/spec/batchSchedulerOptions",
            "/spec/driver",
            "/spec/driver/template/spec",
            "/spec/executor",
            "/spec/executor/template/spec",
        ];
        places
            .into_iter()
            .find_map(|place| object.at(place)["priorityClassName"].as_str())
            .map(str::to_owned)
    }

    fn hand_to_volcano(
        &self,
        object: &mut Value,
        queue: &str,
        overrides: &mut Overrides,
    ) -> PodGroupMaker {
        let why = Overrides::VOLCANO;
        overrides.set(object, "/spec/batchScheduler", "volcano", why);
        overrides.set(object, "/spec/batchSchedulerOptions/queue", queue, why);
        PodGroupMaker::Operator
    }

    /// A role's flat fields win over its template, so what steers pods is written to both.
    fn finish(&self, object: &mut Value, _errors: &mut ValidationErrors) {
        for role in ROLES {
            let role_spec = object.make(&format!("/spec/{role}"));
            let labels = role_spec.at("/template/metadata/labels").clone();
            let selector = role_spec.at("/template/spec/nodeSelector").clone();
            role_spec.merge(&json!({"labels": labels}));
            if role_spec["nodeSelector"].is_object() && selector.is_object() {
                role_spec["nodeSelector"].merge(&selector);
            }
        }
    }
}
