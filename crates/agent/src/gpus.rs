//! Asks `nvidia-smi`, which NVIDIA's container runtime puts in each container that has GPUs.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

const ARGUMENTS: [&str; 2] = [
    "--query-gpu=utilization.gpu,memory.used,memory.total",
    "--format=csv,noheader,nounits",
];
const PERIOD: Duration = Duration::from_secs(10);
/// `nvidia-smi` hangs on a broken GPU, and its last answer must not stand for ever.
const LONGEST_VALID: Duration = Duration::from_secs(25);
/// Google's Kubernetes mounts the program here, which not every image has in its `PATH`.
const OTHER_FOLDER: &str = "/usr/local/nvidia/bin";

/// All of a container's GPUs together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct GpuReading {
    pub count: u64,
    /// The mean share of the time in which they were busy.
    pub percent: u64,
    pub memory: u64,
    pub capacity: u64,
}

struct Answer {
    at: Instant,
    reading: GpuReading,
}

/// Asks on a thread of its own, until it is dropped.
pub struct Gpus(Arc<Mutex<Option<Answer>>>);

impl Gpus {
    pub fn watch() -> Option<Self> {
        let program = find_program()?;
        let latest = Arc::new(Mutex::new(None));
        let for_thread = Arc::downgrade(&latest);
        thread::spawn(move || {
            while let Some(latest) = for_thread.upgrade() {
                let answer = ask(Command::new(&program)).map(|reading| Answer {
                    at: Instant::now(),
                    reading,
                });
                if let Ok(mut latest) = latest.lock() {
                    *latest = answer;
                }
                drop(latest);
                thread::sleep(PERIOD);
            }
        });
        Some(Self(latest))
    }

    pub fn read(&self) -> Option<GpuReading> {
        let latest = self.0.lock().ok()?;
        let answer = latest.as_ref()?;
        (answer.at.elapsed() < LONGEST_VALID).then_some(answer.reading)
    }
}

fn find_program() -> Option<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain([OTHER_FOLDER.into()])
        .map(|folder| folder.join("nvidia-smi"))
        .find(|program| program.is_file())
}

fn ask(mut command: Command) -> Option<GpuReading> {
    command
        .args(ARGUMENTS)
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    let mut child = command.stdout(Stdio::piped()).spawn().ok()?;
    let mut answer = String::new();
    let result = child.stdout.take()?.read_to_string(&mut answer);
    // The supervisor may have reaped it already, so only the text counts.
    let _ = child.wait();
    result.ok().and_then(|_| parse(&answer))
}

/// Reads a line for each GPU. One that lacks a figure, as a MIG slice does, spoils the answer.
fn parse(answer: &str) -> Option<GpuReading> {
    let mut total = GpuReading::default();
    for line in answer.lines() {
        let mut figures = line
            .split(',')
            .map(|figure| figure.trim().parse::<u32>().ok());
        let mut next = || figures.next()?.map(u64::from);
        total.count += 1;
        total.percent += next()?;
        total.memory += next()? << 20;
        total.capacity += next()? << 20;
    }
    total.percent = total.percent.checked_div(total.count)?;
    Some(total)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn several_gpus_are_taken_together() {
        let expected = GpuReading {
            count: 2,
            percent: 50,
            memory: 30_004 << 20,
            capacity: 163_118 << 20,
        };
        assert_eq!(parse("97, 30000, 81559\n3, 4, 81559\n"), Some(expected));
    }

    #[test]
    fn an_answer_without_figures_is_no_reading() {
        for answer in [
            "",
            "[N/A], [Insufficient Permissions], [Insufficient Permissions]\n",
            "0, 4, 81559\n[Not Supported], 4, 81559\n",
            "No devices were found\n",
            "Failed to initialize NVML: Unknown Error\n",
        ] {
            assert_eq!(parse(answer), None, "{answer}");
        }
    }
}
