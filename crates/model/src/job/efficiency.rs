//! What a run has used, beside what it asked for.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::samples::Totals;
use crate::units::quantity::readable_bytes;

#[derive(Debug, Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub struct EfficiencyQuery {
    /// An attempt's number. The default is the latest.
    pub run: Option<i32>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Efficiency {
    /// The whole run in one sentence. It is null if nothing has been measured.
    pub summary: Option<String>,
    /// The tasks that have been measured.
    pub tasks: Vec<TaskEfficiency>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TaskEfficiency {
    pub task: String,
    /// How long it has been measured.
    pub seconds: f64,
    /// In cores.
    pub cpu: ResourceUse,
    /// In bytes, without the cache of files.
    pub memory: ResourceUse,
    /// In busy GPUs.
    pub gpu: Option<ResourceUse>,
    /// The peak, in bytes over all of its GPUs.
    pub gpu_memory: Option<u64>,
    pub gpu_memory_capacity: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct ResourceUse {
    pub requested: Option<f64>,
    pub mean: f64,
    pub peak: f64,
}

impl TaskEfficiency {
    /// The task has asked for `cores` and for `bytes` of memory.
    pub fn new(task: String, totals: &Totals, cores: Option<f64>, bytes: Option<f64>) -> Self {
        let per_second = |sum: f64, seconds: f64| sum / seconds.max(0.001);
        let gpus = totals.gpus.as_ref();
        Self {
            task,
            seconds: totals.seconds,
            cpu: ResourceUse {
                requested: cores,
                mean: per_second(totals.core_seconds, totals.seconds),
                peak: f64::from(totals.peak_millicores) / 1000.0,
            },
            memory: ResourceUse {
                requested: bytes,
                mean: per_second(totals.byte_seconds, totals.seconds),
                peak: totals.peak_memory as f64,
            },
            gpu: gpus.map(|gpus| {
                let count = f64::from(gpus.count);
                ResourceUse {
                    requested: Some(count),
                    mean: count * per_second(gpus.busy_seconds, gpus.seconds),
                    peak: count * f64::from(gpus.peak_percent) / 100.0,
                }
            }),
            gpu_memory: gpus.map(|gpus| gpus.peak_memory),
            gpu_memory_capacity: gpus.map(|gpus| gpus.capacity),
        }
    }
}

impl Efficiency {
    pub fn of(tasks: Vec<TaskEfficiency>) -> Self {
        Self {
            summary: summary(&tasks),
            tasks,
        }
    }
}

/// Memory is that of the task nearest to its request, since that one decides what to ask for.
fn summary(tasks: &[TaskEfficiency]) -> Option<String> {
    let fullness =
        |task: &&TaskEfficiency| task.memory.peak / task.memory.requested.unwrap_or(f64::MAX);
    let fullest = tasks
        .iter()
        .max_by(|one, other| fullness(one).total_cmp(&fullness(other)))?;

    let mut parts = Vec::new();
    parts.extend(mean_in_words(tasks.iter().map(|task| task.cpu), "CPU"));
    parts.extend(mean_in_words(
        tasks.iter().filter_map(|task| task.gpu),
        "GPU",
    ));
    let peak = fullest.memory.peak;
    let memory = match fullest.memory.requested {
        Some(requested) => format!(
            "{} of {} of memory ({:.0}%)",
            readable_bytes(peak),
            readable_bytes(requested),
            100.0 * peak / requested
        ),
        None => format!("{} of memory", readable_bytes(peak)),
    };
    let means = parts.join(" and ");
    Some(match tasks {
        [_] => format!("Used {means} on average, and {memory} at the peak."),
        _ => format!(
            "Used {means} on average over all tasks. Task {} came to {memory}.",
            fullest.task
        ),
    })
}

fn mean_in_words(tasks: impl Iterator<Item = ResourceUse> + Clone, unit: &str) -> Option<String> {
    let used = tasks
        .clone()
        .map(|task| task.mean)
        .reduce(|sum, mean| sum + mean)?;
    let Some(requested) = tasks.map(|task| task.requested).sum::<Option<f64>>() else {
        return Some(format!("{used:.2} {unit}s"));
    };
    let percent = 100.0 * used / requested;
    let requested = (requested * 1000.0).round() / 1000.0;
    let plural = if requested == 1.0 { "" } else { "s" };
    Some(format!(
        "{used:.2} of {requested} {unit}{plural} ({percent:.0}%)"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::samples::{GpuSample, Sample};

    fn task(
        name: &str,
        mean_millicores: u32,
        gibibytes: u64,
        gpu_percent: Option<u8>,
    ) -> TaskEfficiency {
        let gpus = gpu_percent.map(|mean_percent| GpuSample {
            count: 2,
            mean_percent,
            ..GpuSample::default()
        });
        let mut totals = Totals::default();
        totals.add(
            Sample {
                milliseconds: 2000,
                mean_millicores,
                peak_memory: gibibytes << 30,
                gpus,
                ..Sample::default()
            },
            0,
        );
        TaskEfficiency::new(
            name.to_owned(),
            &totals,
            Some(1.0),
            Some((16_u64 << 30) as f64),
        )
    }

    #[test]
    fn the_summary_adds_up_cores_and_gpus_and_names_the_fullest_task() {
        assert_eq!(summary(&[]), None);
        assert_eq!(
            summary(&[task("main", 250, 4, None)]).unwrap(),
            "Used 0.25 of 1 CPU (25%) on average, and 4.0Gi of 16.0Gi of memory (25%) at the peak."
        );
        assert_eq!(
            summary(&[
                task("master-0", 1000, 4, Some(100)),
                task("worker-0", 500, 8, Some(50))
            ])
            .unwrap(),
            "Used 1.50 of 2 CPUs (75%) and 3.00 of 4 GPUs (75%) on average over all tasks. Task worker-0 came to \
             8.0Gi of 16.0Gi of memory (50%)."
        );
    }
}
