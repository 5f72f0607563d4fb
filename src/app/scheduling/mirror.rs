//! The scheduler's world in memory, and how far it has followed the database.
//!
//! Catching up first reads all news, and then applies them on a thread that cannot be cancelled. So
//! a request that is dropped half-way leaves the mirror as it was.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use regatta_model::DateTime;
use regatta_scheduler::{Plan, World};
use tokio::sync::OwnedMutexGuard;

use super::Scheduling;
use super::lines::Depth;
use super::news::{self, News};
use super::parking::ParkingCheck;
use super::shapes::Shapes;
use crate::app::Result;
use crate::app::shared::threads::off_thread;

pub type MirrorGuard = OwnedMutexGuard<Mirror>;

/// The snapshot of the database that the world stands at.
#[derive(Clone)]
pub struct Seen {
    pub cursor: String,
    pub time: DateTime,
    /// The snapshot was taken after this.
    pub asked_at: Instant,
}

#[derive(Default)]
pub struct Mirror {
    pub world: World,
    pub plan: Plan,
    pub shapes: Shapes,
    /// Without this, the world has to be built anew.
    pub seen: Option<Seen>,
    built_at: Option<Instant>,
    /// These lines are to be read again, whether or not they have changed.
    pub stale_lines: BTreeSet<String>,
    pub deep_lines: BTreeSet<String>,
    /// Jobs have ended that others wait for.
    pub has_endings: bool,
    pub has_node_faults: bool,
    pub parking_check: Option<ParkingCheck>,
}

impl Mirror {
    pub fn age(&self) -> Duration {
        self.built_at.map(|time| time.elapsed()).unwrap_or_default()
    }

    pub fn cursor(&self) -> String {
        let seen = self.seen.as_ref();
        seen.map(|seen| seen.cursor.clone()).unwrap_or_default()
    }

    /// Whether the world has all that was committed before this time.
    pub fn has_seen(&self, time: Instant) -> bool {
        let is_seeded = self.world.unseeded().is_empty();
        is_seeded && self.seen.as_ref().is_some_and(|seen| seen.asked_at >= time)
    }

    /// Has these lines read deeply from now on. Says whether that is new for any of them.
    pub fn deepen(&mut self, queues: &BTreeSet<String>) -> bool {
        let shallow = queues - &self.deep_lines;
        let depth = Depth::shared_among(self.deep_lines.len() + shallow.len());
        if shallow.is_empty() || depth.is_none() {
            return false;
        }
        self.stale_lines.extend(shallow.iter().cloned());
        self.deep_lines.extend(shallow);
        true
    }

    fn apply(&mut self, news: News) {
        // If this panics, the world is built anew.
        self.seen = None;
        if news.is_everything {
            *self = Self {
                shapes: std::mem::take(&mut self.shapes),
                built_at: Some(Instant::now()),
                has_node_faults: true,
                ..Self::default()
            };
        }
        let world = &mut self.world;
        world.set_now(news.seen.time);
        if let Some(setup) = news.setup {
            world.set_setup(setup);
        }
        world.set_clusters(news.clusters);
        for of_cluster in news.nodes {
            for name in &of_cluster.removed {
                world.remove_node(&of_cluster.cluster, name);
            }
            for node in of_cluster.changed {
                world.put_node(&of_cluster.cluster, node);
            }
        }
        for job in &news.ended_runs {
            world.remove_run(job);
        }
        for run in news.live_runs {
            world.put_run(run);
        }
        for (queue, line) in news.lines {
            world.set_line(&queue, line);
        }
        for record in &news.usage {
            world.add_usage(record);
        }
        for (weighing, sums) in &news.seeds {
            world.seed(*weighing, sums);
        }
        world.settle();

        self.stale_lines.clear();
        self.has_endings = news.has_endings;
        self.has_node_faults |= news.has_node_faults;
        self.seen = Some(news.seen);
    }
}

impl Scheduling {
    pub(super) async fn catch_up(&self, mut mirror: MirrorGuard) -> Result<MirrorGuard> {
        // A new budget or half-life shows only once the set-up has been applied. The next round then
        // brings the past use for it.
        loop {
            let news = news::read(&self.db.main, &mut mirror, self.runs_per_cluster).await?;
            mirror = off_thread(move || {
                mirror.apply(news);
                mirror
            })
            .await?;
            if mirror.world.unseeded().is_empty() {
                return Ok(mirror);
            }
        }
    }
}
