//! The event feed, which puts the events of all jobs in one order, and the webhooks that it drives.
//!
//! Transactions commit out of order, so a reader that followed a database sequence could skip an
//! event. Events are therefore written without a place in the feed, and get one after they commit.
//!
//! # Terms
//!
//! - An *event* records one change of a job. The statement that makes the change also writes it.
//! - An *event batch* lists up to 1000 events of one statement. A trigger writes it, as a row of
//!   `feed_stretches`.
//! - *Placing* gives the events of committed batches the next *positions* in the feed. The *head*
//!   is the last position that has been given.
//! - A *follower* reads the feed from a position, which clients hold as a cursor. A server's
//!   followers share the *segments* of the feed that any of them has read.
//! - A webhook has a position too. Moving it on writes a *call* for each change of state that the
//!   webhook should hear of.
//! - A *notification* is a call to a user's *channel*, which is mail or Slack. All channels share one
//!   position, so the cost of an event does not grow with the number of users.
//!
//! # Invariants
//!
//! - Placing holds the lock on the head, so positions are consecutive and never change. No event
//!   appears behind a position that has been read, and a cursor works on every replica.
//! - A follower is given only the events of jobs that its caller may read.
//! - One statement moves a webhook's position and writes its calls, so no call is lost or queued
//!   twice. A call's row stays until it has succeeded or been given up on.
//! - Retention drops no event batch that a webhook has yet to pass. A job's events are deleted with
//!   the job, so their calls are queued first.
//!
//! # Failure cases
//!
//! - If a server dies between a commit and the placing, any replica places the batch at its next
//!   poll. Polling is also how followers learn of what other replicas have placed.
//! - A cursor from before the oldest position that is kept, or from past the head, is refused as
//!   expired. The client has to list the jobs again.
//! - If a receiver fails, its call is repeated with growing pauses for three days, and holds up no
//!   other webhook. Calls may therefore arrive out of order.
//! - If a server dies during a call, the call becomes due again, so a receiver may get it twice.

pub mod feed;
pub mod mail;
mod notification_settings;
mod notifications;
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
    pub(super) mailer: Option<mail::Mailer>,
    pub(super) public_url: Arc<str>,
    pub(super) followers: Arc<feed::Followers>,
}
