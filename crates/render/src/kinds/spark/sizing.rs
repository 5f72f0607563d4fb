//! Works out how many pods a SparkApplication has, and what each of them requests.
//!
//! Sizes are in Spark's own units, and most can be given twice: as a field and in `sparkConf`. The
//! job is charged for the larger.

use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, MEMORY, Resources};
use serde_json::{Value, json};

use crate::json::Json;
use crate::pod::request;

pub const MIB: u64 = 1 << 20;
/// Spark adds at least this much memory to a pod's heap.
pub const LEAST_OVERHEAD: u64 = 384 * MIB;
const DEFAULT_HEAP: u64 = 1024 * MIB;

/// Returns the name that Spark gives to its own container in a role's pods.
pub fn main_container(role: &str) -> String {
    format!("spark-kubernetes-{role}")
}

/// Reads a JVM size such as `512m` or `2g` as bytes. A bare number counts MiB.
pub fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_lowercase();
    let end_of_number = text.find(|c: char| !c.is_ascii_digit());
    let (number, unit) = text.split_at(end_of_number.unwrap_or(text.len()));
    let bytes_per_unit: u64 = match unit {
        "b" => 1,
        "k" | "kb" => 1 << 10,
        "m" | "mb" | "" => MIB,
        "g" | "gb" => 1 << 30,
        "t" | "tb" => 1 << 40,
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(bytes_per_unit)
}

/// All the values that one setting has been given, as text.
struct Setting(Vec<String>);

impl Setting {
    /// Reads the field of `spec` at `pointer`, and the `keys` of `sparkConf` that mean the same.
    fn read(spec: &Value, pointer: &str, keys: &[&str]) -> Self {
        let in_conf = keys.iter().map(|key| &spec["sparkConf"][key]);
        let mut texts = Vec::new();
        for value in in_conf.chain([spec.at(pointer)]) {
            match value {
                Value::Null => {}
                Value::String(text) => texts.push(text.clone()),
                other => texts.push(other.to_string()),
            }
        }
        Self(texts)
    }

    /// Reads a setting that has the same name as a role's field and as `spark.ROLE.NAME`.
    fn of_role(spec: &Value, role: &str, name: &str) -> Self {
        let key = format!("spark.{role}.{name}");
        Self::read(spec, &format!("/{role}/{name}"), &[key.as_str()])
    }

    fn largest_quantity(&self) -> Option<Quantity> {
        let amounts = self
            .0
            .iter()
            .filter_map(|text| text.parse::<Quantity>().ok());
        amounts.max()
    }

    fn largest_size(&self) -> Option<u64> {
        self.0.iter().filter_map(|text| parse_size(text)).max()
    }

    fn largest_count(&self) -> Option<u32> {
        let counts = self
            .0
            .iter()
            .filter_map(|text| text.trim().parse::<u32>().ok());
        counts.max()
    }

    fn largest_factor(&self) -> Option<f64> {
        let factors = self.0.iter().filter_map(|text| text.parse::<f64>().ok());
        factors.reduce(f64::max)
    }

    fn is_true(&self) -> bool {
        self.0.iter().any(|text| text.eq_ignore_ascii_case("true"))
    }
}

/// Returns the largest number of executors, or `None` if dynamic allocation has no upper bound.
pub fn most_executors(spec: &Value) -> Option<u32> {
    let instances = Setting::of_role(spec, "executor", "instances");
    let fixed = instances.largest_count().unwrap_or(1);
    if !dynamic_allocation(spec, "enabled").is_true() {
        return Some(fixed);
    }
    let most = dynamic_allocation(spec, "maxExecutors").largest_count()?;
    Some(most.max(fixed))
}

fn dynamic_allocation(spec: &Value, name: &str) -> Setting {
    let key = format!("spark.dynamicAllocation.{name}");
    Setting::read(spec, &format!("/dynamicAllocation/{name}"), &[key.as_str()])
}

/// Returns what each pod of a role requests.
pub fn requests(spec: &Value, role: &str) -> Resources {
    let template = spec[role].at("/template/spec");
    // Spark replaces the CPU and memory of its own container in a template, but leaves its devices.
    let in_template = request::of_pod(template);
    let mut requests: Resources = in_template
        .iter()
        .filter(|(name, _)| !request::is_cpu_or_memory(name))
        .collect();
    requests.raise_to(&request::of_pod(&expected_pod(spec, role)));
    requests
}

/// Puts together the pod that Spark will make from a role's template and its flat fields.
fn expected_pod(spec: &Value, role: &str) -> Value {
    let role_spec = &spec[role];
    let mut pod = role_spec.at("/template/spec").clone();

    let main = main_container(role);
    let mut containers = pod["containers"].items().to_vec();
    containers.retain(|container| container["name"] != main);
    containers.extend_from_slice(role_spec["sidecars"].items());
    containers.push(json!({"resources": {"requests": main_requests(spec, role)}}));

    let mut init_containers = pod["initContainers"].items().to_vec();
    init_containers.extend_from_slice(role_spec["initContainers"].items());
    pod.merge(&json!({"containers": containers, "initContainers": init_containers}));
    pod
}

/// Returns the requests of Spark's own container.
fn main_requests(spec: &Value, role: &str) -> Value {
    let mut requests = json!({CPU: cpu(spec, role), MEMORY: memory(spec, role).to_string()});
    let gpu = &spec[role]["gpu"];
    if let Some(name) = gpu["name"].as_str() {
        requests[name] = gpu["quantity"].clone();
    }
    let conf = &spec["sparkConf"];
    if let Some(vendor) = conf[format!("spark.{role}.resource.gpu.vendor")].as_str() {
        let name = format!("{vendor}/gpu");
        let in_field = request::quantity(&requests[&name]).ok();
        let in_conf = request::quantity(&conf[format!("spark.{role}.resource.gpu.amount")]).ok();
        requests[name] = json!(in_field.max(in_conf));
    }
    requests
}

fn cpu(spec: &Value, role: &str) -> Quantity {
    let key = format!("spark.kubernetes.{role}.request.cores");
    let requested = Setting::read(spec, &format!("/{role}/coreRequest"), &[key.as_str()]);
    let cores = Setting::of_role(spec, role, "cores");
    match requested.largest_quantity().or(cores.largest_quantity()) {
        Some(cpu) if cpu != Quantity::ZERO => cpu,
        _ => Quantity::from_units(1),
    }
}

/// Returns the bytes of a pod's heap and overhead, and of an executor's memory outside the heap.
fn memory(spec: &Value, role: &str) -> u64 {
    let given_heap = Setting::of_role(spec, role, "memory").largest_size();
    let heap = given_heap.unwrap_or(DEFAULT_HEAP);
    let overhead = match Setting::of_role(spec, role, "memoryOverhead").largest_size() {
        Some(overhead) => overhead,
        None => ((heap as f64 * overhead_factor(spec, role)) as u64).max(LEAST_OVERHEAD),
    };
    let mut total = heap.saturating_add(overhead);
    if role == "executor" {
        for key in ["spark.executor.pyspark.memory", "spark.memory.offHeap.size"] {
            let extra = parse_size(spec["sparkConf"][key].text()).unwrap_or(0);
            total = total.saturating_add(extra);
        }
    }
    total
}

fn overhead_factor(spec: &Value, role: &str) -> f64 {
    let key_of_role = format!("spark.{role}.memoryOverheadFactor");
    let keys = [
        "spark.kubernetes.memoryOverheadFactor",
        key_of_role.as_str(),
    ];
    let given = Setting::read(spec, "/memoryOverheadFactor", &keys);
    // Spark's default is larger for the languages that run outside the JVM.
    let default = match spec["type"].text() {
        "Python" | "R" => 0.4,
        _ => 0.1,
    };
    given.largest_factor().unwrap_or(default)
}
