//! Putting parked jobs back in line.
//!
//! A job that could run nowhere, even with nothing else running, is parked: it is taken out of its
//! queue's line, so that passes do not read it again and again. Parked jobs with the same needs
//! make up a group. One job of each group is checked when the set-up or a node has changed.

use std::time::Instant;

use regatta_scheduler::{Versions, WaitingJob, World};

use super::Scheduling;
use super::mirror::MirrorGuard;
use crate::app::Result;
use crate::app::shared::threads::off_thread;
use crate::db::scheduling::admission;

/// Nodes can change all the time, so checking for their sake takes at most one part in this many of
/// the time.
const PACE: u32 = 20;

/// A check that has found every parked job to have nowhere to run.
#[derive(Clone, Copy)]
pub struct ParkingCheck {
    versions: Versions,
    rests_until: Instant,
}

impl ParkingCheck {
    fn holds_for(self, now: Versions) -> bool {
        now.has_same_setup(self.versions)
            && (now.has_same_nodes(self.versions) || Instant::now() < self.rests_until)
    }
}

impl Scheduling {
    /// This comes before deciding, so that the jobs which are freed keep their place.
    pub(super) async fn unpark_freed_jobs(&self, mut mirror: MirrorGuard) -> Result<MirrorGuard> {
        let versions = mirror.world.versions();
        if mirror
            .parking_check
            .is_some_and(|check| check.holds_for(versions))
        {
            return Ok(mirror);
        }
        let began = Instant::now();
        let rows = admission::parked(&mut *self.db.main.begin_keyed().await?).await?;
        let (freed, mut mirror) = off_thread(move || {
            let mut freed = Vec::new();
            for row in rows {
                let parked = mirror.shapes.waiting(row);
                if is_freed(&mirror.world, &parked) {
                    freed.push(parked.job.id);
                }
            }
            (freed, mirror)
        })
        .await?;
        // Unparking skips locked jobs, so the check is made again until it frees none.
        mirror.parking_check = freed.is_empty().then(|| ParkingCheck {
            versions,
            rests_until: began + began.elapsed() * PACE,
        });
        if freed.is_empty() {
            return Ok(mirror);
        }
        let mut tx = self.db.main.begin_keyed().await?;
        admission::unpark(&mut tx, &freed).await?;
        tx.commit().await?;
        self.catch_up(mirror).await
    }
}

fn is_freed(world: &World, parked: &WaitingJob) -> bool {
    // A job with a new obstacle goes back in line, to be parked again with that reason.
    world.obstacle(&parked.job.shape).is_none_or(|obstacle| {
        let old_code = parked.reason.as_ref().map(|reason| &reason.code);
        obstacle.code.parks() && old_code != Some(&obstacle.code)
    })
}
