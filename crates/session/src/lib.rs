//! Carries a user's *session*: a command, a copy or forwarded ports.
//!
//! ```text
//! client --> replica that holds it <-- (another replica) <-- executor --> API server --> pod
//! ```
//!
//! The client opens a WebSocket to any replica, which *holds* the session and *offers* it in the
//! database. The cluster's executor finds the offer in its lease answer, and *dials back*. So a
//! cluster that only calls out has sessions too. If it reaches another replica, that one calls the
//! holder and passes the messages on.
//!
//! Each hop is a [`Link`]. Only the two ends read what it carries: the messages of
//! [`regatta_model::session`], and for ports a [`Tunnel`].
//!
//! # Invariants
//!
//! - A link queues only a few messages, so an end that stops reading stops the other from sending.
//! - An offer is taken once, and only by the executor that holds the term of the run's cluster.
//! - Nothing is resumed. When any hop breaks, each of the others closes.

mod link;
mod tunnel;

use async_trait::async_trait;
pub use link::{LONGEST_MESSAGE, Link, Message, Sender, socket_config};
use regatta_model::protocol::{Fence, ProtocolError};
pub use tunnel::{Channel, MOST_CHANNELS, Side, Tunnel};
use uuid::Uuid;

/// The server, as an executor calls it to take up a session.
#[async_trait]
pub trait DialBack: Send + Sync {
    async fn dial_back(&self, fence: Fence, session: Uuid) -> Result<Link, ProtocolError>;
}
