//! Submitting, finding and changing jobs.
//!
//! Each file adds its operations to [`Jobs`]. One that changes a job locks it first, and [`access`]
//! has the steps for that. Asking again for what is already so changes nothing and is no error, so
//! a cancellation or a suspension is safe to repeat.

pub(super) mod access;
mod cancel;
mod deletion;
mod history;
mod limits;
pub mod listing;
mod metrics;
mod objects;
mod pausing;
pub mod sets;
pub mod submit;
mod update;

use std::sync::Arc;

use crate::app::Limits;
use crate::app::events::Events;
use crate::app::scheduling::Scheduling;
use crate::app::shared::scheduler_lock::SchedulerLock;
use crate::app::shared::searches::Searches;
use crate::app::shared::signals::Signals;
use crate::db::Db;

#[derive(Clone)]
pub struct Jobs {
    pub(super) db: Db,
    pub(super) searches: Searches,
    pub(super) scheduler_lock: SchedulerLock,
    pub(super) scheduling: Arc<Scheduling>,
    pub(super) signals: Arc<Signals>,
    pub(super) limits: Arc<Limits>,
    pub(super) installation: Arc<str>,
    pub(super) events: Events,
    pub(super) intake: Arc<submit::Intake>,
}
