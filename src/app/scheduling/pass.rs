//! One pass of the scheduler: catching up, deciding and recording.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use regatta_model::protocol::Fence;
use regatta_scheduler::{Decisions, NewReason, Plan, decide};

use super::Scheduling;
use super::budgets::Warnings;
use super::gates::pass_on_endings;
use super::mirror::{Mirror, MirrorGuard};
use super::record::{RecordMode, Recorded, Writes, record};
use crate::app::Result;
use crate::app::shared::task_status::Pulse;
use crate::app::shared::threads::off_thread;
use crate::db;
use crate::db::scheduling::changes;

/// A pass stops deciding after this long, but only once it has something to commit. Otherwise one
/// that needs long to reach its first admission would never make it.
const SLICE: Duration = Duration::from_secs(1);
/// These two keep a pass's transaction short.
const ADMISSIONS_PER_PASS: usize = 2000;
const REASONS_PER_PASS: usize = 2000;
/// One ending can change a figure in the reasons of a thousand lines. Past this many, new wording
/// waits for its line's next review.
const REWORDINGS_PER_PASS: usize = 64;
/// Time alone changes whose turn it is, so every line is decided again this often.
const REVIEW_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum Backlog {
    Remains,
    Cleared,
}

/// What the task that makes the passes keeps between them.
#[derive(Default)]
pub struct Duties {
    /// The term in which every decision behind the mirror's plan has been stored.
    planned_in: Option<Fence>,
    review: Review,
    warnings: Warnings,
}

struct Decided {
    writes: Writes,
    backlog: Backlog,
}

/// Goes round the queues a few at a time, so that no pass is slow for it.
#[derive(Default)]
struct Review {
    next: usize,
    stepped_at: Option<Instant>,
}

impl Review {
    fn go_on(&mut self, mirror: &mut Mirror) {
        let queues = &mirror.world.setup().queues;
        let elapsed = self.stepped_at.get_or_insert_with(Instant::now).elapsed();
        let part = elapsed.div_duration_f64(REVIEW_EVERY).min(1.0);
        let count = (part * queues.len() as f64) as usize;
        if count == 0 || elapsed < SLICE {
            return;
        }
        for _ in 0..count {
            self.next = (self.next + 1) % queues.len();
            mirror.plan.revisit(&mirror.world, &queues[self.next].name);
        }
        self.stepped_at = Some(Instant::now());
    }
}

impl Scheduling {
    pub(super) async fn pass(&self, duties: &mut Duties, pulse: &Pulse) -> Result<Backlog> {
        let fence = self.term.claim().await?;
        let Some(fence) = fence else {
            duties.planned_in = None;
            self.decide(self.current_mirror().await?, pulse).await?;
            return Ok(Backlog::Cleared);
        };
        let has_sound_plan = duties.planned_in.take() == Some(fence);

        let mut mirror = self.current_mirror().await?;
        // A commit whose answer was lost may still be under way, and taking the lock waits for it.
        if mirror.has_endings || mirror.has_node_faults || !has_sound_plan {
            let has_node_faults = std::mem::take(&mut mirror.has_node_faults) || !has_sound_plan;
            drop(mirror);
            self.clear_the_way(fence, has_node_faults).await?;
            mirror = self.current_mirror().await?;
        }
        if !has_sound_plan {
            mirror.plan = Plan::default();
        }
        duties.review.go_on(&mut mirror);
        let cursor = mirror.cursor();
        let mirror = self.unpark_freed_jobs(mirror).await?;
        let mut backlog = Backlog::Cleared;
        if let Some(decided) = self.decide(mirror, pulse).await? {
            let Some(recorded) = self.commit(fence, &cursor, &decided.writes).await? else {
                return Ok(Backlog::Remains);
            };
            backlog = self.follow_up(decided, recorded, pulse).await;
        }
        duties.planned_in = Some(fence);

        self.warn_of_low_budgets(&mut duties.warnings).await?;
        Ok(backlog)
    }

    /// Deals with what runs that have ended mean for others, before their room is given away.
    async fn clear_the_way(&self, fence: Fence, has_node_faults: bool) -> Result<()> {
        let Some(mut tx) = self.term.begin_fenced(fence).await? else {
            return Ok(());
        };
        let has_passed_on = pass_on_endings(&mut tx, None).await?;
        if has_node_faults {
            super::bad_nodes::set_aside_failing_nodes(&mut tx).await?;
        }
        tx.commit().await?;
        if has_passed_on {
            self.signals.jobs_changed();
        }
        Ok(())
    }

    /// Returns `None` if no decision can have changed since the last pass.
    async fn decide(&self, mut mirror: MirrorGuard, pulse: &Pulse) -> Result<Option<Decided>> {
        while mirror.plan.is_due(&mirror.world) {
            let deciding = off_thread(move || (mirror.decide(), mirror));
            let (decided, returned) = pulse.beat_during(deciding).await?;
            if decided.is_some() {
                return Ok(decided);
            }
            mirror = self.catch_up(returned).await?;
        }
        Ok(None)
    }

    /// Returns `None`, and stores nothing, if the term is over or the set-up has changed since the cursor.
    async fn commit(
        &self,
        fence: Fence,
        cursor: &str,
        writes: &Writes,
    ) -> db::Result<Option<Recorded>> {
        if writes.is_empty() {
            return Ok(Some(Recorded::default()));
        }
        match self
            .try_commit(fence, cursor, writes, RecordMode::Batched)
            .await
        {
            Err(error) if !db::is_transient(&error) => {
                self.try_commit(fence, cursor, writes, RecordMode::OneByOne)
                    .await
            }
            outcome => outcome,
        }
    }

    async fn try_commit(
        &self,
        fence: Fence,
        cursor: &str,
        writes: &Writes,
        mode: RecordMode,
    ) -> db::Result<Option<Recorded>> {
        let Some(mut tx) = self.term.begin_fenced(fence).await? else {
            return Ok(None);
        };
        if changes::has_new_setup(&mut tx, cursor).await? {
            return Ok(None);
        }
        let recorded = record(&mut tx, writes, mode).await?;
        tx.commit().await?;
        Ok(Some(recorded))
    }

    /// Wakes whoever has to hear of a commit, and tells the mirror what the log of changes will not.
    async fn follow_up(&self, decided: Decided, recorded: Recorded, pulse: &Pulse) -> Backlog {
        if recorded.has_changed_runs {
            self.signals.leases.send_replace(());
        }
        if !decided.writes.is_empty() {
            self.signals.unplaced_events.notify_one();
        }
        if recorded.has_changed_runs || recorded.has_parked_jobs {
            self.signals.scheduler.notify_one();
        }
        if let Some(error) = recorded.first_failure {
            pulse.skip(error.into());
        }
        let mut mirror = self.mirror.lock().await;
        for news in &decided.writes.reasons {
            mirror.world.note_reason(news);
        }
        // Other lines may have waited for the room of a job that has not started after all.
        if recorded.admissions < decided.writes.admitted.len() {
            mirror.world.reconsider_everything();
        }
        if recorded.unsettled_queues.is_empty() {
            return decided.backlog;
        }
        // Another pass at once would most likely meet the same locks.
        mirror.stale_lines.extend(recorded.unsettled_queues);
        Backlog::Cleared
    }
}

impl Mirror {
    /// Returns `None`, and leaves the plan alone, if some lines have to be read more deeply first.
    fn decide(&mut self) -> Option<Decided> {
        let began = Instant::now();
        let mut plan = self.plan.clone();
        let decisions = decide(&self.world, &mut plan, |so_far| {
            let has_progress = !so_far.admitted.is_empty() || !so_far.evictions.is_empty();
            so_far.admitted.len() >= ADMISSIONS_PER_PASS
                || (has_progress && began.elapsed() > SLICE)
        });
        if self.deepen(&decisions.cut_short) {
            return None;
        }
        let admitted = decisions.admitted.iter();
        let moving: BTreeSet<&String> = admitted.map(|each| &each.job.shape.queue).collect();
        self.deep_lines
            .retain(|queue| moving.contains(queue) || decisions.cut_short.contains(queue));
        let may_admit_more =
            decisions.ran_out_of_time || decisions.cut_short.iter().any(|it| moving.contains(it));

        self.plan = plan;
        self.world.forget_changes();
        let chosen = self.choose_reasons(&decisions);
        Some(Decided {
            backlog: if may_admit_more || !chosen.is_complete {
                Backlog::Remains
            } else {
                Backlog::Cleared
            },
            writes: Writes {
                evictions: decisions.evictions.into_values().collect(),
                admitted: decisions.admitted,
                reasons: chosen.reasons,
            },
        })
    }

    /// Picks as many new reasons as one pass stores. The lines of the others are decided again.
    fn choose_reasons(&mut self, decisions: &Decisions) -> ChosenReasons {
        let mut chosen = ChosenReasons {
            reasons: Vec::new(),
            is_complete: true,
        };
        let mut room = REASONS_PER_PASS;
        let mut rewordings = REWORDINGS_PER_PASS;
        for news in decisions.new_reasons(&self.world) {
            let count = news.jobs.len();
            if news.is_rewording && rewordings > 0 {
                rewordings = rewordings.saturating_sub(count);
                chosen.reasons.push(news);
            } else if news.is_rewording {
                continue;
            } else if room > 0 {
                room = room.saturating_sub(count);
                chosen.reasons.push(news);
            } else {
                self.plan.revisit(&self.world, &news.jobs[0].shape.queue);
                chosen.is_complete = false;
            }
        }
        chosen
    }
}

struct ChosenReasons {
    reasons: Vec<NewReason>,
    is_complete: bool,
}
