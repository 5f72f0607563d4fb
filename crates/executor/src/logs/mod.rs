//! Log shipping copies the output of a run's containers to the server, so that it outlives pods.
//!
//! # Terms
//!
//! - A *stream* is the output of one start of one container. It is made of *entries*: lines, pieces
//!   of long lines, and *gaps*, which tell the reader that output may be missing, and why.
//! - A *position* is a place in a stream that a new request can find again. It is the highest
//!   timestamp so far, and the count of bytes taken since the first line with that timestamp began.
//! - A *follower* reads one stream to its end, over as many responses as that takes.
//! - Where the agent runs, it counts what its program prints. An *audit* then checks the stream, so
//!   that a gap has its size, and stands only where something is missing.
//! - The agent's *samples* of what its container uses come out of the stream, and go with its batches.
//! - The run's one *writer* gathers what its followers read into numbered *batches* for the server.
//! - The [`Shipper`] starts these tasks, and is all that the run's driver sees of them.
//!
//! # Invariants
//!
//! - The end of a response is never the end of the log. A follower reconnects until the container
//!   has ended, and then reads once more. If that response seems too short, it is asked for again.
//! - No byte is stored twice. Text and positions are stored in one transaction, a new response
//!   skips what the position covers, and the server ignores a batch whose number it has seen.
//! - Output that is known to be lost, or may be, leaves a gap in its place.
//! - Memory is bounded. When the writer has to wait, the followers stop reading.
//!
//! # Failure cases
//!
//! - **A connection breaks or falls silent.** The follower resumes from its position.
//! - **The executor is replaced.** Its successor resumes from the positions in the lease.
//! - **The node rotates a log.** A gap is marked if a response lacks the line of the position, or
//!   if a followed response may have skipped the end of a file (see `rotation`).
//! - **A container is removed before it is read, or cannot be read for `logDrain` after it has
//!   ended.** Its stream is closed with a gap.
//! - **The server is away.** Everything waits for it, and no patience is used up.
//! - **A batch is rejected twice.** Gaps take its place, and the log goes on.
//! - **Storing takes too long while the server is there.** The shipper gives up so that the run can
//!   end, and the server marks a gap where the logs stop.

mod audit;
mod doubt;
mod follower;
mod parser;
mod rotation;
mod samples;
mod shipper;
mod source;
mod writer;

use std::sync::Arc;

use regatta_model::DateTime;
use regatta_model::protocol::{ControlPlane, Fence};
pub use shipper::Shipper;

use crate::Options;
use crate::backend::Backend;
use crate::contact::Contact;

/// What log shipping needs of the executor's term. All of the term's runs share it.
pub struct LogContext {
    pub control: Arc<dyn ControlPlane>,
    pub contact: Arc<Contact>,
    pub backend: Arc<dyn Backend>,
    pub options: Options,
    pub fence: Fence,
}

/// Converts a time to the form that entries use, which is nanoseconds since 1970.
fn nanoseconds(time: DateTime) -> i64 {
    time.timestamp_nanos_opt().unwrap_or_default()
}
