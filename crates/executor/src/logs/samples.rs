//! Turns the agent's samples into those of the protocol.

use regatta_agent::sampler;
use regatta_model::job::samples::{GpuSample, Sample};

/// A job can write anything into its own log, so each figure is kept within its range.
pub fn from_agent(sample: sampler::Sample) -> Sample {
    let millicores = |figure: u64| figure.try_into().unwrap_or(u32::MAX);
    let percent = |figure: u64| figure.min(100) as u8;
    Sample {
        end: sample.end.try_into().unwrap_or(0),
        milliseconds: sample.milliseconds.min(u32::MAX.into()),
        mean_millicores: millicores(sample.mean_millicores),
        peak_millicores: millicores(sample.peak_millicores),
        peak_memory: sample.peak_memory,
        gpus: (sample.gpus > 0).then(|| GpuSample {
            count: sample.gpus.try_into().unwrap_or(u16::MAX),
            mean_percent: percent(sample.mean_gpu_percent),
            peak_percent: percent(sample.peak_gpu_percent),
            peak_memory: sample.peak_gpu_memory,
            capacity: sample.gpu_capacity,
        }),
    }
}
