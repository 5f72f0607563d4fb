//! What administrators set up for jobs to use: queues, cohorts, pools, flavours, volumes and
//! maintenance windows.

pub mod cohorts;
pub mod flavours;
pub mod pools;
pub mod queues;
pub mod volumes;
pub mod windows;

use std::sync::Arc;

use regatta_model::queue::{DEFAULT_POOL, DEFAULT_QUEUE, Pool, Queue};

use crate::app::Result;
use crate::app::scheduling::Scheduling;
use crate::app::shared::scheduler_lock::SchedulerLock;
use crate::app::shared::searches::Searches;
use crate::app::shared::signals::Signals;
pub use crate::db::catalogue::timestamps::{EntryKind, EntryTimes};
use crate::db::{self, Db};

pub struct Catalogue {
    pub(super) db: Db,
    pub(super) searches: Searches,
    pub(super) scheduler_lock: SchedulerLock,
    pub(super) scheduling: Arc<Scheduling>,
    pub(super) signals: Arc<Signals>,
}

impl Catalogue {
    /// Makes the queue and the pool that jobs use when they name none, unless they exist.
    pub async fn create_defaults(&self) -> Result<()> {
        let pool = Pool {
            name: DEFAULT_POOL.to_owned(),
            ..Pool::default()
        };
        let queue = Queue::named(DEFAULT_QUEUE);
        let mut tx = self.db.main.begin().await?;
        db::catalogue::queues::insert_if_new(&mut tx, &queue).await?;
        db::catalogue::pools::insert_if_new(&mut tx, &pool).await?;
        Ok(tx.commit().await?)
    }
}
