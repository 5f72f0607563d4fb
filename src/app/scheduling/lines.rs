//! Reading the front of queues' lines.
//!
//! Jobs further back matter only if those before them start. So every line is read a little way,
//! and read deeply only where a pass shows the need.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use regatta_scheduler::WaitingJob;

use super::shapes::Shapes;
use crate::db::scheduling::admission::{self, JobRow};
use crate::db::{self, Connection};

/// How much of a line is read.
#[derive(Clone, Copy)]
pub struct Depth {
    pub jobs: usize,
    pub jobs_per_shape: usize,
    /// In a line of few shapes, those share this many jobs.
    pub jobs_of_shapes: usize,
}

pub const SHALLOW: Depth = Depth {
    jobs: 32,
    jobs_per_shape: 2,
    jobs_of_shapes: 0,
};
const MAX_DEPTH_FACTOR: usize = 16;
/// The lines that are read deeply share this many jobs among them.
const JOBS_OF_DEEP_READS: usize = 8192;
/// So many lines are read in one statement, which bounds the rows that are in memory at once.
const LINES_PER_STATEMENT: usize = 100;

impl Depth {
    /// Returns the depth for each of so many lines, or `None` if that would be shallow.
    pub fn shared_among(lines: usize) -> Option<Self> {
        let factor = (JOBS_OF_DEEP_READS / SHALLOW.jobs / lines.max(1)).min(MAX_DEPTH_FACTOR);
        (factor > 1).then_some(Self {
            jobs: factor * SHALLOW.jobs,
            jobs_per_shape: factor * SHALLOW.jobs_per_shape,
            jobs_of_shapes: factor * SHALLOW.jobs * 2,
        })
    }
}

/// Lines by their queues' names.
pub type Lines = BTreeMap<String, Vec<WaitingJob>>;

/// Returns a line for each of the queues, even if it is empty.
pub async fn read(
    connection: &mut Connection,
    queues: &BTreeSet<String>,
    depth: Depth,
    shapes: &mut Shapes,
) -> db::Result<Lines> {
    let names: Vec<&str> = queues.iter().map(String::as_str).collect();
    let limit = depth.jobs as i64;
    let limit_per_shape = depth.jobs_per_shape as i64;
    let limit_of_shapes = depth.jobs_of_shapes as i64;
    let mut lines = Lines::new();
    for part in names.chunks(LINES_PER_STATEMENT) {
        let mut rows =
            admission::heads(connection, part, limit, limit_per_shape, limit_of_shapes).await?;
        rows.sort_by_key(|row| (Reverse(row.priority), row.number));
        rows.dedup_by_key(|row| row.number);

        let mut rows_by_queue: HashMap<String, Vec<JobRow>> = HashMap::new();
        for row in rows {
            let of_queue = rows_by_queue.entry(row.queue.clone());
            of_queue.or_default().push(row);
        }
        for &queue in part {
            let rows = rows_by_queue.remove(queue).unwrap_or_default();
            lines.insert(queue.to_owned(), make_line(rows, depth, shapes));
        }
    }
    Ok(lines)
}

/// What has been read of the jobs of one shape in a line.
#[derive(Default)]
struct ShapeTally {
    count: usize,
    last_index: usize,
}

/// Makes a line of one queue's ordered rows, and marks each job that an unread job may follow.
fn make_line(rows: Vec<JobRow>, depth: Depth, shapes: &mut Shapes) -> Vec<WaitingJob> {
    let mut tallies: HashMap<i64, ShapeTally> = HashMap::new();
    for (index, row) in rows.iter().enumerate() {
        let tally = tallies.entry(row.shape).or_default();
        tally.count += 1;
        tally.last_index = index;
    }
    let mut line: Vec<WaitingJob> = rows.into_iter().map(|row| shapes.waiting(row)).collect();
    // The line has taken over the memory of the rows, which are several times as large.
    line.shrink_to_fit();

    let is_whole = line.len() < depth.jobs;
    for tally in tallies.values() {
        if !is_whole && tally.count >= depth.jobs_per_shape {
            line[tally.last_index].hides_others = true;
        }
    }
    // With too many shapes to read, an unread job may come next after any but the first jobs.
    if tallies.len() >= admission::MAX_SHAPES {
        for job in line.iter_mut().skip(depth.jobs - 1) {
            job.hides_others = true;
        }
    }
    line
}
