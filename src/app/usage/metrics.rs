//! The metrics that a job's statistics consist of, and their PromQL.

use regatta_model::job::run::Task;
use regatta_model::units::resources::{CPU, MEMORY};
use serde_json::Value;

const GPU_SERIES: [&str; 3] = [
    "DCGM_FI_DEV_GPU_UTIL",
    "DCGM_FI_DEV_FB_USED",
    "DCGM_FI_DEV_FB_FREE",
];

pub struct Metric {
    pub name: &'static str,
    pub unit: &'static str,
    /// PromQL with three placeholders. `PODS` selects the run's pods, `OWN` selects their
    /// containers without the sandbox, and `GPUS(series)` gives a series of DCGM for those pods.
    template: &'static str,
    /// The resource whose request each value is divided by. Regatta does the division, because
    /// common set-ups of Prometheus drop the `container_spec_*` series with a container's size.
    pub share_of: Option<&'static str>,
}

impl Metric {
    const fn plain(name: &'static str, unit: &'static str, template: &'static str) -> Self {
        Self {
            name,
            unit,
            template,
            share_of: None,
        }
    }

    const fn share(name: &'static str, resource: &'static str, template: &'static str) -> Self {
        Self {
            name,
            unit: "ratio",
            template,
            share_of: Some(resource),
        }
    }

    /// Makes the query for the pods of these tasks.
    pub fn promql(&self, namespace: &str, tasks: &[Task]) -> String {
        let mut query = self.template.to_owned();
        for series in GPU_SERIES {
            // Where Prometheus adds the exporter's own pod, the job's moves to `exported_pod`.
            let relabelled = format!(
                r#"label_replace({series}{{EXPORTED}}, "pod", "$1", "exported_pod", "(.*)")"#
            );
            let either = format!("{series}{{PODS}} or {relabelled}");
            query = query.replace(&format!("GPUS({series})"), &either);
        }
        let patterns: Vec<String> = tasks.iter().map(|task| regex::escape(&task.pod)).collect();
        // These are written as JSON strings, which are also PromQL strings.
        let pods = Value::from(patterns.join("|"));
        let namespace = Value::from(namespace);
        let selector = |prefix: &str| format!("{prefix}namespace={namespace},{prefix}pod=~{pods}");
        query
            .replace("OWN", r#"PODS,container!="",container!="POD""#)
            .replace("EXPORTED", &selector("exported_"))
            .replace("PODS", &selector(""))
    }
}

const WORKING_SET: &str = "sum by (pod) (container_memory_working_set_bytes{OWN})";

/// The rates use `irate`, since `rate` would read low until a pod is as old as its window.
pub static METRICS: [Metric; 11] = [
    Metric::share(
        "cpu_usage_rate",
        CPU,
        "sum by (pod) (irate(container_cpu_usage_seconds_total{OWN}[2m]))",
    ),
    Metric::share("memory_usage_rate", MEMORY, WORKING_SET),
    Metric::plain("memory_usage", "bytes", WORKING_SET),
    Metric::plain(
        "net_receive_bytes",
        "bytesPerSecond",
        "sum by (pod) (irate(container_network_receive_bytes_total{PODS}[2m]))",
    ),
    Metric::plain(
        "net_send_bytes",
        "bytesPerSecond",
        "sum by (pod) (irate(container_network_transmit_bytes_total{PODS}[2m]))",
    ),
    Metric::plain(
        "disk_usage",
        "bytes",
        "sum by (pod) (container_fs_usage_bytes{OWN})",
    ),
    Metric::plain(
        "disk_read_rate",
        "bytesPerSecond",
        "sum by (pod) (irate(container_fs_reads_bytes_total{OWN}[2m]))",
    ),
    Metric::plain(
        "disk_write_rate",
        "bytesPerSecond",
        "sum by (pod) (irate(container_fs_writes_bytes_total{OWN}[2m]))",
    ),
    Metric::plain(
        "gpu_util",
        "ratio",
        "avg by (pod) (GPUS(DCGM_FI_DEV_GPU_UTIL)) / 100",
    ),
    Metric::plain(
        "gpu_memory_util",
        "ratio",
        "sum by (pod) (GPUS(DCGM_FI_DEV_FB_USED)) \
         / (sum by (pod) (GPUS(DCGM_FI_DEV_FB_USED)) + sum by (pod) (GPUS(DCGM_FI_DEV_FB_FREE)))",
    ),
    Metric::plain(
        "gpu_memory_usage",
        "bytes",
        "sum by (pod) (GPUS(DCGM_FI_DEV_FB_USED)) * 1048576",
    ),
];
