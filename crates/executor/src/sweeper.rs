//! Removes the objects of runs that have ended: orphans at once, and those that are kept for
//! inspection when their time is up.
//!
//! A *stray* is a run that has objects but no driver. Its objects are removed only once the server
//! has said that the run has ended.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use regatta_model::job::run::RunId;
use tokio::task::{AbortHandle, JoinSet};

use crate::backend::Propagation;
use crate::cache::{Cache, Stray, StrayObject};
use crate::run::TermContext;

/// A run whose objects could not be removed is left alone for this long.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Sweeper {
    /// The strays that the server has called ended.
    ended: HashSet<RunId>,
    /// The removals that are under way.
    removals: HashMap<RunId, AbortHandle>,
}

struct EndedRun {
    run: RunId,
    stray: Stray,
}

impl Sweeper {
    /// Returns the strays that the server has to be asked about.
    pub fn unexplained(&self, cache: &Cache) -> Vec<RunId> {
        cache
            .strays()
            .into_keys()
            .filter(|run| !self.ended.contains(run))
            .collect()
    }

    /// Takes note of runs that have ended, and starts a task for each removal that is due.
    pub fn sweep(
        &mut self,
        context: &Arc<TermContext>,
        ended: Vec<RunId>,
        tasks: &mut JoinSet<()>,
    ) {
        let strays = context.cache.strays();
        self.ended.extend(ended);
        self.ended.retain(|run| strays.contains_key(run));
        self.removals.retain(|_, task| !task.is_finished());

        let mut candidates = Vec::new();
        for (run, stray) in strays {
            if self.ended.contains(&run) && !self.removals.contains_key(&run) {
                candidates.push(EndedRun { run, stray });
            }
        }
        for EndedRun { run, stray } in due_for_removal(context, candidates) {
            let task = tasks.spawn(remove(context.clone(), run.clone(), stray));
            self.removals.insert(run, task);
        }
    }
}

/// Picks the runs that are not to be kept, and the oldest of the others if there are too many.
fn due_for_removal(context: &TermContext, candidates: Vec<EndedRun>) -> Vec<EndedRun> {
    let keep = context.settings().keep_finished;
    let now = context.clock.now();
    let mut kept = Vec::new();
    let mut due = Vec::new();
    for candidate in candidates {
        if let Some(finish) = candidate.stray.finished
            && now - finish.at < keep.period(finish.verdict()).as_delta()
        {
            kept.push(candidate);
        } else {
            due.push(candidate);
        }
    }
    kept.sort_by_key(|candidate| candidate.stray.finished);
    let excess = kept.len().saturating_sub(keep.count as usize);
    due.extend(kept.drain(..excess));
    due
}

/// Deletes a run's objects. Whatever survives is found again by the next list.
async fn remove(context: Arc<TermContext>, run: RunId, stray: Stray) {
    let grace = context.settings().pod_issues.terminating_grace;
    let stuck_before = context.clock.now() - grace.as_delta();
    for StrayObject { object, gone_by } in &stray.objects {
        let propagation = if gone_by.is_some_and(|time| time < stuck_before) {
            Propagation::Forced
        } else {
            Propagation::Background
        };
        let deletion = context
            .backend
            .delete(&stray.namespace, object, propagation);
        if let Err(error) = deletion.await {
            tracing::warn!(%error, %run, "could not remove {} {}", object.kind, object.name);
            tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
            return;
        }
    }
    context.cache.forget(&run);
}
