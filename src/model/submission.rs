//! Turns the documents of a request into jobs.

use super::input::{Node, decode};
use super::job::{Batch, MAX_BATCH};
use super::problem::Faults;
use super::spec::JobSpec;

/// Jobs that are accepted or refused together.
#[derive(Debug)]
pub struct Submission {
    pub jobs: Vec<JobSpec>,
    /// Whether errors say which job they are about.
    numbered: bool,
}

impl Submission {
    pub fn of(job: JobSpec) -> Self {
        Self { jobs: vec![job], numbered: false }
    }

    /// Reads exactly one job.
    pub fn single(documents: &[Node]) -> Result<Self, Faults> {
        let submission = Self::batch(documents)?;
        match submission.jobs.len() {
            1 => Ok(submission),
            count => Err(Faults::of("", format!("the body holds {count} jobs; send them to /jobs/batch"))),
        }
    }

    /// Reads `{jobs: [...]}`, a bare list of jobs, or a job per document.
    pub fn batch(documents: &[Node]) -> Result<Self, Faults> {
        let items = match documents {
            [Node::List(items)] => items.as_slice(),
            [document] => match document.get("jobs") {
                Some(Node::List(items)) => {
                    refuse_fields_beside_jobs(document)?;
                    items.as_slice()
                }
                Some(_) => return Err(Faults::of("jobs", "must be a list of jobs")),
                None => return decode(document).map(Self::of),
            },
            documents => documents,
        };
        if items.is_empty() {
            return Err(Faults::of("", "the body holds no job; send at least `image` and `command`"));
        }
        if items.len() > MAX_BATCH {
            return Err(Faults::of("jobs", format!("a batch holds at most {MAX_BATCH} jobs; send it in parts")));
        }
        let mut submission = Self { jobs: Vec::with_capacity(items.len()), numbered: true };
        let mut faults = Faults::default();
        for (index, item) in items.iter().enumerate() {
            match decode(item) {
                Ok(job) => submission.jobs.push(job),
                Err(found) => faults.nest(&submission.path_of(index), found),
            }
            if faults.is_full() {
                break;
            }
        }
        faults.into_result().map(|()| submission)
    }

    /// What goes before the field names in errors about one of the jobs.
    pub fn path_of(&self, index: usize) -> String {
        if self.numbered { format!("jobs[{index}]") } else { String::new() }
    }
}

fn refuse_fields_beside_jobs(document: &Node) -> Result<(), Faults> {
    let Node::Map(entries) = document else { return Ok(()) };
    let emptied = entries.iter().map(|(key, _)| (key.clone(), Node::List(Vec::new())));
    decode::<Batch>(&Node::Map(emptied.collect())).map(drop)
}
