//! The feed of all events, and the webhooks that hear of them.

pub mod feed;
mod placing;
pub mod webhook_calls;
pub mod webhooks;

use std::sync::Arc;

use regatta_model::webhook::Destinations;

use crate::app::shared::outbound::OutboundHttp;
use crate::app::shared::searches::Searches;
use crate::app::shared::signals::Signals;
use crate::app::{Limits, SecretKey};
use crate::db::Db;

#[derive(Clone)]
pub struct Events {
    pub(super) db: Db,
    pub(super) searches: Searches,
    pub(super) signals: Arc<Signals>,
    pub(super) limits: Arc<Limits>,
    pub(super) key: Arc<SecretKey>,
    pub(super) http: OutboundHttp,
    pub(super) destinations: Arc<Destinations>,
    pub(super) followers: Arc<feed::Followers>,
}
