//! Submitting, finding and changing jobs.

pub mod history;
pub mod listing;
pub mod objects;
pub mod one;
pub mod pausing;
mod retention;
pub mod sets;
pub mod submit;

use std::sync::Arc;

use crate::app::Limits;
use crate::app::events::Events;
use crate::app::shared::scheduler_lock::SchedulerLock;
use crate::app::shared::searches::Searches;
use crate::app::shared::signals::Signals;
use crate::db::Db;

#[derive(Clone)]
pub struct Jobs {
    pub(super) db: Db,
    pub(super) searches: Searches,
    pub(super) scheduler_lock: SchedulerLock,
    pub(super) signals: Arc<Signals>,
    pub(super) limits: Arc<Limits>,
    pub(super) installation: Arc<str>,
    pub(super) events: Events,
    pub(super) intake: Arc<submit::Intake>,
}
