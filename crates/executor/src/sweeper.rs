//! Removes the objects of runs that have ended: those kept for inspection when their time is up, and orphans at once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use regatta_model::job::run::RunId;
use tokio::task::{AbortHandle, JoinSet};

use crate::backend::Propagation;
use crate::cache::{Cache, Stray};
use crate::term::Shared;

const AFTER_FAILURE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Sweeper {
    /// The runs with objects but no driver that the server has called ended.
    ended: HashSet<RunId>,
    sweeps: HashMap<RunId, AbortHandle>,
}

impl Sweeper {
    /// The runs to ask the server about.
    pub fn unexplained(&self, cache: &Cache) -> Vec<RunId> {
        cache
            .strays()
            .into_keys()
            .filter(|run| !self.ended.contains(run))
            .collect()
    }

    pub fn sweep(&mut self, shared: &Arc<Shared>, ended: Vec<RunId>, tasks: &mut JoinSet<()>) {
        let (mut strays, keep, now) = (
            shared.cache.strays(),
            shared.settings().keep_finished,
            Utc::now(),
        );
        self.ended.extend(ended);
        self.ended.retain(|run| strays.contains_key(run));
        self.sweeps.retain(|_, task| !task.is_finished());
        strays.retain(|run, _| self.ended.contains(run) && !self.sweeps.contains_key(run));
        let is_kept = |stray: &Stray| {
            stray.finished.is_some_and(|(time, has_succeeded)| {
                now - time < keep.period(has_succeeded).as_delta()
            })
        };
        let (mut kept, mut due): (Vec<_>, Vec<_>) =
            strays.into_iter().partition(|(_, stray)| is_kept(stray));
        kept.sort_by_key(|(_, stray)| stray.finished);
        due.extend(kept.drain(..kept.len().saturating_sub(keep.count as usize)));
        for (run, stray) in due {
            self.sweeps
                .insert(run.clone(), tasks.spawn(remove(shared.clone(), run, stray)));
        }
    }
}

/// What survives this is found again by the next list.
async fn remove(shared: Arc<Shared>, run: RunId, stray: Stray) {
    let overdue = Utc::now() - shared.settings().pod_issues.terminating_grace.as_delta();
    for (object, gone_by) in &stray.objects {
        let how = if gone_by.is_some_and(|time| time < overdue) {
            Propagation::Forced
        } else {
            Propagation::Background
        };
        if let Err(error) = shared.backend.delete(&stray.namespace, object, how).await {
            tracing::warn!(%error, %run, "could not remove {} {}", object.kind, object.name);
            return tokio::time::sleep(AFTER_FAILURE).await;
        }
    }
    shared.cache.forget(&run);
}
