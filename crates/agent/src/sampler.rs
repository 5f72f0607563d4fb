//! Turns readings of a container's use into *samples*, and says when to give those out.
//!
//! Samples grow longer and are given out more rarely as the program ages. They travel in the
//! container's log, so they cost no exec, and outlive a container that is killed for its memory.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::gpus::{GpuReading, Gpus};
use crate::meter::{Meter, Reading};

const FIRST_TICK: Duration = Duration::from_millis(250);
const TICK: Duration = Duration::from_secs(1);
const SHORTEST_SAMPLE: Duration = Duration::from_secs(1);
const LONGEST_SAMPLE: Duration = Duration::from_secs(60);
const SAMPLES_PER_AGE: u32 = 50;
const SHORTEST_BATCH: Duration = Duration::from_secs(5);
const LONGEST_BATCH: Duration = Duration::from_secs(120);
const BATCHES_PER_AGE: u32 = 5;
/// Above half of its limit, each such step of memory is told at once, since a kill may follow.
const STEPS_TO_LIMIT: u64 = 16;

/// What a container has used during a stretch of time.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sample {
    /// In milliseconds since 1970.
    pub end: u64,
    pub milliseconds: u64,
    pub mean_millicores: u64,
    pub peak_millicores: u64,
    pub peak_memory: u64,
    /// This is 0 if nothing is known of GPUs.
    pub gpus: u64,
    pub mean_gpu_percent: u64,
    pub peak_gpu_percent: u64,
    pub peak_gpu_memory: u64,
    pub gpu_capacity: u64,
}

impl Sample {
    /// Lists the fields in the order of their text. New ones go at the end.
    fn fields(&mut self) -> [&mut u64; 10] {
        [
            &mut self.end,
            &mut self.milliseconds,
            &mut self.mean_millicores,
            &mut self.peak_millicores,
            &mut self.peak_memory,
            &mut self.gpus,
            &mut self.mean_gpu_percent,
            &mut self.peak_gpu_percent,
            &mut self.peak_gpu_memory,
            &mut self.gpu_capacity,
        ]
    }

    pub fn to_text(mut self) -> String {
        let numbers = self.fields().map(|field| field.to_string());
        numbers.join(",").trim_end_matches(",0").to_owned()
    }

    pub fn from_text(text: &str) -> Option<Self> {
        let mut sample = Self::default();
        for (field, number) in sample.fields().into_iter().zip(text.split(',')) {
            *field = number.parse().ok()?;
        }
        Some(sample)
    }
}

/// The sample that is being gathered.
#[derive(Default)]
struct Draft {
    sample: Sample,
    length: Duration,
    cpu: Duration,
    gpu_readings: u64,
    gpu_percent_sum: u64,
}

impl Draft {
    fn add(&mut self, length: Duration, before: Reading, now: Reading, gpus: Option<GpuReading>) {
        let sample = &mut self.sample;
        let cpu = now.cpu.saturating_sub(before.cpu);
        self.length += length;
        self.cpu += cpu;
        // The kernel adds CPU time up in steps, which would make peaks of very short readings.
        if length >= FIRST_TICK {
            sample.peak_millicores = sample.peak_millicores.max(millicores(cpu, length));
        }
        sample.peak_memory = sample.peak_memory.max(now.memory);
        // A new high-water mark shows a peak that has come and gone between two readings.
        if now.high_water > before.high_water {
            let unseen = now.high_water.saturating_sub(before.cache.max(now.cache));
            sample.peak_memory = sample.peak_memory.max(unseen);
        }
        if let Some(gpus) = gpus {
            self.gpu_readings += 1;
            self.gpu_percent_sum += gpus.percent;
            sample.gpus = gpus.count;
            sample.gpu_capacity = gpus.capacity;
            sample.peak_gpu_percent = sample.peak_gpu_percent.max(gpus.percent);
            sample.peak_gpu_memory = sample.peak_gpu_memory.max(gpus.memory);
        }
    }

    fn finish(self) -> Sample {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
        let mean_millicores = millicores(self.cpu, self.length);
        Sample {
            end: since_1970.unwrap_or_default().as_millis() as u64,
            milliseconds: self.length.as_millis() as u64,
            mean_millicores,
            peak_millicores: self.sample.peak_millicores.max(mean_millicores),
            mean_gpu_percent: self.gpu_percent_sum / self.gpu_readings.max(1),
            ..self.sample
        }
    }
}

fn millicores(cpu: Duration, length: Duration) -> u64 {
    (cpu.as_micros() * 1000 / length.as_micros().max(1)) as u64
}

pub struct Sampler {
    meter: Meter,
    gpus: Option<Gpus>,
    began: Instant,
    read_at: Instant,
    reading: Reading,
    draft: Draft,
    batch: Vec<Sample>,
    given_at: Instant,
    memory_limit: u64,
    /// Memory above this is told at once.
    alarming_memory: u64,
}

impl Sampler {
    /// An image may show GPUs that its job has not been given, so those are asked only if it has.
    pub fn start(meter: Meter, has_gpus: bool) -> Self {
        let now = Instant::now();
        let memory_limit = meter.memory_limit().unwrap_or(u64::MAX);
        Self {
            reading: meter.read().unwrap_or_default(),
            meter,
            gpus: has_gpus.then(Gpus::watch).flatten(),
            began: now,
            read_at: now,
            draft: Draft::default(),
            batch: Vec::new(),
            given_at: now,
            memory_limit,
            alarming_memory: memory_limit / 2,
        }
    }

    /// Returns when [`Self::tick`] is to be called next.
    pub fn due(&self) -> Instant {
        let age = self.read_at - self.began;
        self.read_at + (age / SAMPLES_PER_AGE).clamp(FIRST_TICK, TICK)
    }

    /// Takes a reading, and returns the samples that are to be given out now.
    pub fn tick(&mut self) -> Vec<Sample> {
        self.read();
        let age = self.read_at - self.began;
        let memory = self.draft.sample.peak_memory;
        if memory > self.alarming_memory {
            self.alarming_memory = memory + self.memory_limit / STEPS_TO_LIMIT;
            return self.give_all();
        }
        if self.draft.length < (age / SAMPLES_PER_AGE).clamp(SHORTEST_SAMPLE, LONGEST_SAMPLE) {
            return Vec::new();
        }
        if self.read_at - self.given_at
            >= (age / BATCHES_PER_AGE).clamp(SHORTEST_BATCH, LONGEST_BATCH)
        {
            return self.give_all();
        }
        self.end_sample();
        Vec::new()
    }

    /// Returns the last samples. A program that was over in a moment has none, unless it was large.
    pub fn finish(&mut self) -> Vec<Sample> {
        self.read();
        let is_large = self.draft.sample.peak_memory > self.memory_limit / 2;
        if self.began.elapsed() < SHORTEST_SAMPLE && !is_large {
            return Vec::new();
        }
        self.give_all()
    }

    fn read(&mut self) {
        let now = Instant::now();
        if let Some(reading) = self.meter.read() {
            let gpus = self.gpus.as_ref().and_then(Gpus::read);
            self.draft
                .add(now - self.read_at, self.reading, reading, gpus);
            self.reading = reading;
        }
        self.read_at = now;
    }

    fn end_sample(&mut self) {
        if !self.draft.length.is_zero() {
            self.batch.push(std::mem::take(&mut self.draft).finish());
        }
    }

    fn give_all(&mut self) -> Vec<Sample> {
        self.end_sample();
        self.given_at = self.read_at;
        std::mem::take(&mut self.batch)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn reading(cpu_milliseconds: u64, memory: u64, cache: u64, high_water: u64) -> Reading {
        Reading {
            cpu: Duration::from_millis(cpu_milliseconds),
            memory,
            cache,
            high_water,
        }
    }

    #[test]
    fn a_sample_keeps_a_peak_that_no_reading_has_seen() {
        let mut draft = Draft::default();
        draft.add(TICK, reading(0, 10, 5, 15), reading(2000, 10, 5, 905), None);
        draft.add(
            TICK,
            reading(2000, 10, 5, 905),
            reading(2000, 20, 5, 905),
            None,
        );
        let sample = draft.finish();
        assert_eq!(sample.peak_memory, 900);
        assert_eq!(sample.mean_millicores, 1000);
        assert_eq!(sample.peak_millicores, 2000);
        assert_eq!(sample.gpus, 0);
    }

    #[test]
    fn reading_files_makes_no_peak() {
        let mut draft = Draft::default();
        draft.add(TICK, reading(0, 10, 5, 15), reading(0, 10, 990, 1000), None);
        assert_eq!(draft.finish().peak_memory, 10);
    }

    proptest! {
        #![proptest_config(regatta_model::seeded())]

        #[test]
        fn a_sample_is_read_as_it_was_written(
            numbers in prop::array::uniform10(prop_oneof![Just(0), Just(10), any::<u64>()]),
        ) {
            let mut sample = Sample::default();
            for (field, number) in sample.fields().into_iter().zip(numbers) {
                *field = number;
            }
            prop_assert_eq!(Sample::from_text(&sample.to_text()), Some(sample));
        }
    }
}
