//! SparkApplication. Its pods' sizes are in Spark's own units, and may be given twice: as fields and in `sparkConf`.

use regatta_model::job::spec::Command;
use regatta_model::problem::ValidationErrors;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, MEMORY, Resources};
use serde_json::{Value, json};

use super::failure;
use crate::frameworks::{Layout, RoleLayout};
use crate::pod::request;
use crate::{Completion, Json, Kind, Overrides, Phase, PodSet, Runtime, Status, checks};

const ROLES: [&str; 2] = ["driver", "executor"];
const MIB: u64 = 1 << 20;
const LEAST_OVERHEAD: u64 = 384 * MIB;
const ROLE_SHAPE: &str = "cores:int coreRequest coreLimit memory memoryLimit memoryOverhead gpu{name! quantity!:int} image javaOptions
    labels:map annotations:map nodeSelector:map affinity:affinity tolerations[]:toleration schedulerName priorityClassName
    env[]:env envFrom[]:envFrom envVars:map envSecretKeyRefs{*{name! key!}} configMaps[]{name! path!} secrets[]{name! path! secretType!}
    volumeMounts[]:mount initContainers[]:container sidecars[]:container securityContext:security podSecurityContext:podSecurity
    serviceAccount hostNetwork:bool hostAliases:any dnsConfig:any lifecycle:any ports:any shareProcessNamespace:bool
    terminationGracePeriodSeconds:int template:pod";

pub struct SparkApplication;

/// Whether a Spark setting can change what its pods are, beyond their size.
pub fn is_unchecked_setting(key: &str) -> bool {
    const HARMLESS: [&str; 5] = [
        ".request.cores",
        ".limit.cores",
        ".memoryOverheadFactor",
        ".container.image.pullPolicy",
        ".allocation.batch.size",
    ];
    let key = key.trim();
    (key.starts_with("spark.kubernetes.")
        && !HARMLESS
            .iter()
            .any(|end| key.ends_with(end) && key.matches('.').count() <= 4))
        || key.contains(['=', '\n'])
        || matches!(key, "spark.master" | "spark.submit.deployMode")
}

/// A JVM size such as `512m` or `2g`. A bare number counts MiB.
fn bytes(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit())
            .unwrap_or(text.len()),
    );
    let power = [
        ["b", "b"],
        ["k", "kb"],
        ["m", "mb"],
        ["g", "gb"],
        ["t", "tb"],
    ]
    .iter()
    .position(|names| names.contains(&unit));
    number
        .parse::<u64>()
        .ok()?
        .checked_mul(1 << (10 * power.or(unit.is_empty().then_some(2))?))
}

/// Each place where something may be set, since the largest is what has to be charged.
fn settings<'a>(object: &'a Value, pointer: &str, keys: &[String]) -> Vec<String> {
    let values = keys
        .iter()
        .map(|key| &object["spec"]["sparkConf"][key])
        .chain([object.at(pointer)]);
    values
        .filter(|value| !value.is_null())
        .map(|value: &'a Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        })
        .collect()
}

fn requests(object: &Value, role: &str) -> Resources {
    let of_role = |field: &str, key: &str| {
        settings(
            object,
            &format!("/spec/{role}/{field}"),
            &[format!("spark.{role}.{key}")],
        )
    };
    let largest = |texts: Vec<String>| {
        texts
            .iter()
            .filter_map(|text| text.parse::<Quantity>().ok())
            .max()
    };
    let size = |texts: Vec<String>| texts.iter().filter_map(|text| bytes(text)).max();
    let asked_cores = largest(settings(
        object,
        &format!("/spec/{role}/coreRequest"),
        &[format!("spark.kubernetes.{role}.request.cores")],
    ));
    let cpu = asked_cores
        .or(largest(of_role("cores", "cores")))
        .filter(|cpu| *cpu != Quantity::ZERO)
        .unwrap_or(Quantity::from_units(1));

    let heap = size(of_role("memory", "memory")).unwrap_or(1024 * MIB);
    let factors = settings(
        object,
        "/spec/memoryOverheadFactor",
        &[
            "spark.kubernetes.memoryOverheadFactor".to_owned(),
            format!("spark.{role}.memoryOverheadFactor"),
        ],
    );
    let usual = if matches!(object.at("/spec/type").text(), "Python" | "R") {
        0.4
    } else {
        0.1
    };
    let factor = factors
        .iter()
        .filter_map(|text| text.parse().ok())
        .reduce(f64::max)
        .unwrap_or(usual);
    let overhead = size(of_role("memoryOverhead", "memoryOverhead"))
        .unwrap_or(((heap as f64 * factor) as u64).max(LEAST_OVERHEAD));
    let extras = ["spark.executor.pyspark.memory", "spark.memory.offHeap.size"]
        .into_iter()
        .filter(|_| role == "executor");
    let memory = extras
        .filter_map(|key| bytes(object["spec"]["sparkConf"][key].text()))
        .fold(heap.saturating_add(overhead), u64::saturating_add);

    let own = &object["spec"][role];
    let mut main = json!({CPU: cpu, MEMORY: memory.to_string()});
    if let Some(name) = own.at("/gpu/name").as_str() {
        main[name] = own.at("/gpu/quantity").clone();
    }
    let of_gpu =
        |part: &str| &object["spec"]["sparkConf"][format!("spark.{role}.resource.gpu.{part}")];
    if let Some(vendor) = of_gpu("vendor").as_str() {
        let name = format!("{vendor}/gpu");
        main[name] = json!(
            [&main[&name], of_gpu("amount")]
                .into_iter()
                .filter_map(|amount| request::quantity(amount).ok())
                .max()
        );
    }
    let mut pod = own.at("/template/spec").clone();
    let others = pod["containers"]
        .items()
        .iter()
        .filter(|container| container["name"] != format!("spark-kubernetes-{role}"));
    let containers: Vec<_> = others
        .chain(own["sidecars"].items())
        .cloned()
        .chain([json!({"resources": {"requests": main}})])
        .collect();
    let inits: Vec<_> = pod["initContainers"]
        .items()
        .iter()
        .chain(own["initContainers"].items())
        .cloned()
        .collect();
    // Spark replaces the CPU and memory of its own container in a template, but leaves its devices.
    let mut in_template = request::of_pod(&pod);
    pod.merge(&json!({"containers": containers, "initContainers": inits}));
    in_template = in_template
        .iter()
        .filter(|(name, _)| ![CPU, MEMORY].contains(name))
        .collect();
    in_template.raise_to(&request::of_pod(&pod));
    in_template
}

fn executors(object: &Value) -> Option<u32> {
    let number = |pointer: &str, key: &str| {
        settings(object, pointer, &[key.to_owned()])
            .iter()
            .filter_map(|text| text.trim().parse::<u32>().ok())
            .max()
    };
    let fixed = number("/spec/executor/instances", "spark.executor.instances").unwrap_or(1);
    let is_dynamic = settings(
        object,
        "/spec/dynamicAllocation/enabled",
        &["spark.dynamicAllocation.enabled".to_owned()],
    )
    .iter()
    .any(|text| text.eq_ignore_ascii_case("true"));
    if is_dynamic {
        number(
            "/spec/dynamicAllocation/maxExecutors",
            "spark.dynamicAllocation.maxExecutors",
        )
        .map(|most| most.max(fixed))
    } else {
        Some(fixed)
    }
}

/// The job's memory is the whole pod's, so the heap gets what the overhead leaves.
fn role_spec(role: &RoleLayout, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
    let resources = &role.settings.resources;
    let (cpu, memory) = (
        resources.get(CPU).unwrap_or_default(),
        resources.get(MEMORY).unwrap_or_default().units(),
    );
    let overhead = (memory / 10).max(LEAST_OVERHEAD) / MIB;
    let heap = (memory / MIB)
        .checked_sub(overhead)
        .filter(|heap| *heap >= 450);
    let heap = heap.ok_or_else(|| {
        ValidationErrors::of("resources.memory", "Spark needs at least 1Gi for each pod")
    })?;
    let mut template = role.template_with(&format!("spark-kubernetes-{}", role.name));
    for field in [
        "/containers/0/command",
        "/shareProcessNamespace",
        "/restartPolicy",
    ] {
        template.remove(&format!("/spec{field}"));
    }
    let mut spec = json!({"cores": cpu.units().clamp(1, 10_000), "coreRequest": cpu, "memory": format!("{heap}m"), "memoryOverhead": format!("{overhead}m"), "template": template});
    let account = layout
        .option("serviceAccount")
        .filter(|_| role.name == "driver");
    let instances = Some(role.replicas).filter(|_| role.name == "executor");
    spec.merge(&json!({"image": role.settings.image, "coreLimit": role.settings.limits.get(CPU), "memoryLimit": role.settings.limits.get(MEMORY).map(|limit| format!("{}m", limit.units() / MIB)), "serviceAccount": account, "instances": instances}));
    Ok(spec)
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
            "type! sparkVersion! mainApplicationFile! mainClass arguments[] mode image imagePullPolicy imagePullSecrets[] proxyUser pythonVersion
             sparkConf:map hadoopConf:map sparkConfigMap hadoopConfigMap volumes[]:volume nodeSelector:map memoryOverheadFactor
             deps{{archives[] excludePackages[] files[] jars[] packages[] pyFiles[] repositories[]}} monitoring:any sparkUIOptions:any
             driverIngressOptions:any batchScheduler batchSchedulerOptions{{priorityClassName queue resources:map}} restartPolicy:any
             failureRetries:int retryInterval:int timeToLiveSeconds:int suspend:bool
             dynamicAllocation{{enabled:bool initialExecutors:int minExecutors:int maxExecutors:int shuffleTrackingEnabled:bool shuffleTrackingTimeout:int}}
             driver!{{{ROLE_SHAPE} kubernetesMaster podName serviceAnnotations:map serviceLabels:map}}
             executor!{{{ROLE_SHAPE} instances:int deleteOnTermination:bool}}"
        )
    }

    fn build(&self, layout: &Layout<'_>) -> Result<Value, ValidationErrors> {
        let words = match &layout.spec.command {
            Some(Command::Argv(words)) => words.clone(),
            Some(Command::Shell(line)) => shlex::split(line).unwrap_or_default(),
            None => Vec::new(),
        };
        let missing = || {
            ValidationErrors::of(
                "command",
                "must be the application's file and its arguments, such as local:///opt/app.py 10",
            )
        };
        let (file, arguments) = words
            .split_first()
            .filter(|(file, _)| file.contains(['.', '/']))
            .ok_or_else(missing)?;
        let folder = layout
            .spec
            .working_dir
            .as_deref()
            .unwrap_or(crate::WORK_FOLDER);
        let file = if file.contains("://") {
            file.clone()
        } else {
            format!(
                "local://{}",
                std::path::Path::new(folder).join(file).display()
            )
        };
        let language = [(".py", "Python"), (".R", "R")]
            .into_iter()
            .find(|(end, _)| file.ends_with(end))
            .map_or("Scala", |(_, language)| language);
        let conf: serde_json::Map<_, _> = layout
            .spec
            .options
            .iter()
            .filter(|(key, _)| key.starts_with("spark."))
            .map(|(key, value)| (key.clone(), json!(value)))
            .collect();
        let version = layout.option("sparkVersion").unwrap_or("3.5.0");
        let mut spec = json!({"type": language, "mode": "cluster", "sparkVersion": version, "mainApplicationFile": file, "arguments": arguments, "sparkConf": conf});
        spec.merge(&json!({"mainClass": layout.option("mainClass"), "image": layout.roles[0].settings.image}));
        for role in &layout.roles {
            spec[&role.name] = role_spec(role, layout)?;
        }
        executors(&json!({"spec": spec})).ok_or_else(|| {
            ValidationErrors::of(
                "options",
                "dynamic allocation needs spark.dynamicAllocation.maxExecutors, which is what the job is charged for",
            )
        })?;
        Ok(spec)
    }

    fn validate(&self, object: &Value, faults: &mut ValidationErrors) {
        checks::one_of(
            object,
            "/spec/type",
            &["Java", "Scala", "Python", "R"],
            faults,
        );
        checks::one_of(object, "/spec/mode", &["cluster"], faults);
        checks::count(object, "/spec/executor/instances", 1, faults);
        if executors(object).is_none() {
            faults.add(
                "spec.dynamicAllocation.maxExecutors",
                "is required, since it is what the job is charged for",
            );
        }
        if object
            .at("/spec/sparkVersion")
            .text()
            .starts_with(['1', '2'])
        {
            faults.add(
                "spec.sparkVersion",
                "must be 3.0 or later, which has pod templates",
            );
        }
        for role in ROLES {
            for field in ["memory", "memoryOverhead"] {
                if object["spec"][role][field]
                    .as_str()
                    .is_some_and(|size| bytes(size).is_none())
                {
                    faults.add(
                        format!("spec.{role}.{field}"),
                        "is not a size in Spark's units; write it like 512m or 4g",
                    );
                }
            }
            faults.nest(
                &format!("spec.{role}.template.metadata.annotations"),
                checks::topology(object["spec"][role].at("/template/metadata/annotations")),
            );
        }
    }

    fn take_over(&self, object: &mut Value, overrides: &mut Overrides) {
        overrides.set(
            object,
            "/spec/restartPolicy",
            json!({"type": "Never"}),
            Overrides::RETRIES,
        );
        overrides.remove(object, "/spec/failureRetries", Overrides::RETRIES);
        overrides.remove(object, "/spec/timeToLiveSeconds", Overrides::CLEAN_UP);
        overrides.set(
            object,
            "/spec/executor/deleteOnTermination",
            false,
            Overrides::CLEAN_UP,
        );
    }

    fn pod_sets(&self, object: &Value) -> Vec<PodSet> {
        let set = |(role, count): (&str, u32)| PodSet {
            role: role.to_owned(),
            count,
            template: format!("/spec/{role}/template"),
            main_container: format!("spark-kubernetes-{role}"),
            requests: Some(requests(object, role)),
        };
        ROLES
            .into_iter()
            .zip([1, executors(object).unwrap_or(1)])
            .map(set)
            .collect()
    }

    fn completion(&self, object: &Value) -> Completion {
        Completion {
            spawned: Some(self.pod_selector(object.at("/metadata/name").text())),
            ..Default::default()
        }
    }

    fn starts_together(&self) -> bool {
        false
    }

    fn pod_selector(&self, name: &str) -> String {
        format!("sparkoperator.k8s.io/app-name={name}")
    }

    fn status(&self, object: &Value) -> Status {
        let state = object.at("/status/applicationState");
        Status::of(match state["state"].text() {
            "COMPLETED" => Phase::Succeeded,
            "FAILED" => failure(&state["state"], &state["errorMessage"]),
            "SUSPENDING" | "SUSPENDED" => Phase::Suspended,
            "RUNNING" | "SUCCEEDING" | "FAILING" => Phase::Running,
            _ => Phase::Pending,
        })
    }

    fn priority_class(&self, object: &Value) -> Option<String> {
        let places = [
            "/batchSchedulerOptions",
            "/driver",
            "/driver/template/spec",
            "/executor",
            "/executor/template/spec",
        ];
        places.iter().find_map(|place| {
            object["spec"].at(place)["priorityClassName"]
                .as_str()
                .map(str::to_owned)
        })
    }

    fn hand_to_volcano(&self, object: &mut Value, queue: &str) -> bool {
        object.merge(&json!({"spec": {"batchScheduler": "volcano", "batchSchedulerOptions": {"queue": queue}}}));
        true
    }

    /// The flat fields win over the template, so what steers pods is written to both.
    fn finish(&self, object: &mut Value, _faults: &mut ValidationErrors) {
        for role in ROLES {
            let own = object.make(&format!("/spec/{role}"));
            let (labels, selector) = (
                own.at("/template/metadata/labels").clone(),
                own.at("/template/spec/nodeSelector").clone(),
            );
            own.merge(&json!({"labels": labels}));
            if own["nodeSelector"].is_object() && selector.is_object() {
                own["nodeSelector"].merge(&selector);
            }
        }
    }
}
