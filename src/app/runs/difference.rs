//! What an executor lacks of some live runs, going by its request.

use std::collections::{HashMap, HashSet};

use regatta_model::job::run::RunId;
use regatta_model::protocol::{Continuation, Lease, LeaseRequest, Stop};

use crate::db::runs::leases::RunRevision;

const LEASES_PER_ANSWER: usize = 200;

#[derive(Default)]
pub struct Difference<'a> {
    pub stops: Vec<Stop>,
    /// The runs whose leases are to be in this answer.
    pub to_lease: Vec<&'a RunId>,
    /// All runs that the executor lacks, and that take some of its room.
    new: Vec<&'a RunId>,
    /// All others whose lease it needs, or may need.
    revised: Vec<&'a RunId>,
}

impl<'a> Difference<'a> {
    pub fn between(request: &LeaseRequest, live: &'a [RunRevision]) -> Self {
        let held = request.held.iter();
        let held: HashMap<&RunId, i32> = held.map(|it| (&it.run, it.revision)).collect();
        let named: HashSet<&RunId> = request.named_runs().collect();
        let mut difference = Self::default();
        let mut room = request.max_leases;
        for row in live {
            let run = &row.run;
            if held.get(run) == Some(&row.revision) {
                continue;
            }
            // A request with a cursor does not tell whether the executor holds a run that it leaves out.
            if request.cursor().is_some() && !named.contains(run) && row.revision > 1 {
                difference.revised.push(run);
                continue;
            }
            let is_held = held.contains_key(run);
            if is_held && let Some(outcome) = &row.outcome {
                difference.stops.push(Stop {
                    run: run.clone(),
                    revision: row.revision,
                    outcome: outcome.clone(),
                });
                continue;
            }
            // A run that is only revised, or that has to stop, takes none of the executor's room.
            let takes_room = !is_held && row.outcome.is_none();
            if takes_room {
                difference.new.push(run);
            } else {
                difference.revised.push(run);
            }
            if (room > 0 || !takes_room) && difference.to_lease.len() < LEASES_PER_ANSWER {
                room -= usize::from(takes_room);
                difference.to_lease.push(run);
            }
        }
        difference
    }

    /// Names the runs that the executor still has to ask about, once it has these leases.
    pub fn continuation(&self, cursor: String, leases: &[Lease]) -> Continuation {
        let leased: HashSet<&RunId> = leases.iter().map(|lease| &lease.run).collect();
        let left_of = |runs: &[&RunId]| {
            let left = runs.iter().filter(|run| !leased.contains(*run));
            left.map(|run| RunId::clone(run)).collect()
        };
        Continuation {
            cursor,
            offered: left_of(&self.new),
            revised: left_of(&self.revised),
        }
    }
}
