//! Taking figures, and printing each as a row of a table.

use std::time::{Duration, Instant};

use crate::support::server::Server;

#[derive(Clone, Copy)]
pub enum Goal {
    AtLeast(f64),
    AtMost(f64),
}

impl Goal {
    fn cells(self, value: f64) -> String {
        let (goal, is_met) = match self {
            Self::AtLeast(least) => (format!("≥ {least}"), value >= least),
            Self::AtMost(most) => (format!("≤ {most}"), value <= most),
        };
        format!("{goal} | {}", if is_met { "yes" } else { "**no**" })
    }
}

fn rounded(value: f64) -> String {
    let decimals: usize = if value >= 100.0 {
        0
    } else if value < 10.0 {
        2
    } else {
        1
    };
    format!("{value:.decimals$}")
}

pub fn header() {
    println!("| Figure | Regatta | Baseline | Ratio | Goal | Met |\n|---|---|---|---|---|---|");
}

pub fn ratio(what: &str, ours: f64, baseline: f64, goal: Goal) {
    let ratio = ours / baseline;
    println!(
        "| {what} | {} | {} | {ratio:.2} | {} |",
        rounded(ours),
        rounded(baseline),
        goal.cells(ratio)
    );
}

pub fn bounded(what: &str, ours: f64, most: f64) {
    absolute(what, ours, Goal::AtMost(most));
}

pub fn absolute(what: &str, ours: f64, goal: Goal) {
    println!("| {what} | {} | | | {} |", rounded(ours), goal.cells(ours));
}

pub fn beside(what: &str, ours: f64, baseline: Option<f64>) {
    println!(
        "| {what} | {} | {} | | | |",
        rounded(ours),
        baseline.map(rounded).unwrap_or_default()
    );
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

pub fn percentile(mut samples: Vec<f64>, part: f64) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() as f64 * part).ceil() as usize - 1]
}

/// Does the work so many times, and gives the milliseconds that each turn took.
pub async fn time_each(count: usize, mut work: impl AsyncFnMut(usize)) -> Vec<f64> {
    let mut samples = Vec::new();
    for number in 0..count {
        let began = Instant::now();
        work(number).await;
        samples.push(milliseconds(began.elapsed()));
    }
    samples
}

/// The most megabytes that the server has had resident since this was last asked.
pub fn peak_memory(server: &Server) -> f64 {
    take_peak_memory(server.process.id())
}

pub fn take_peak_memory(process: u32) -> f64 {
    let peak = peak_memory_so_far(process).unwrap();
    std::fs::write(format!("/proc/{process}/clear_refs"), "5").unwrap();
    peak
}

/// Gives nothing for a process that has ended.
pub fn peak_memory_so_far(process: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let peak = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"))?;
    Some(peak.parse::<f64>().ok()? * 1024.0 / 1e6)
}

/// Finds the agents in the test cluster's pods, which are processes of this machine too.
pub fn agents() -> Vec<u32> {
    let processes = std::fs::read_dir("/proc").unwrap().flatten();
    let is_agent = |process: &std::fs::DirEntry| {
        std::fs::read(process.path().join("cmdline"))
            .is_ok_and(|words| words.starts_with(b"/regatta/agent/"))
    };
    processes
        .filter(is_agent)
        .filter_map(|process| process.file_name().to_str()?.parse().ok())
        .collect()
}

/// Processor time, as a percentage of one core.
pub struct CpuUse {
    pub server: f64,
    /// What PostgreSQL's processes for the server's connections take together.
    pub database: f64,
}

/// Measures processor time over half a minute.
pub async fn cpu_use(server: &Server) -> CpuUse {
    const SECONDS: u64 = 30;
    let query = "SELECT pid FROM pg_stat_activity \
                 WHERE datname = current_database() AND application_name = 'regatta'";
    let backends: Vec<i32> = sqlx::query_scalar(query)
        .fetch_all(&mut server.database.connect().await)
        .await
        .unwrap();
    // Linux counts in hundredths of a second.
    let ticks = |process: &i32| {
        let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap_or_default();
        stat.split(' ')
            .skip(13)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum::<f64>()
    };
    let server_ticks = || ticks(&server.process.id().cast_signed());
    let database_ticks = || backends.iter().map(ticks).sum::<f64>();
    let server_before = server_ticks();
    let database_before = database_ticks();
    tokio::time::sleep(Duration::from_secs(SECONDS)).await;
    CpuUse {
        server: (server_ticks() - server_before) / SECONDS as f64,
        database: (database_ticks() - database_before) / SECONDS as f64,
    }
}
