//! The memory that requests share.
//!
//! Each request has a [`Reservation`]. Before a step that takes much memory, such as reading a
//! body, parsing it, expanding an array or loading jobs, the request calls [`reserve`] with an
//! estimate. It keeps what it has reserved until its answer is ready, and from then on the size of
//! that answer, until the client has read it.
//!
//! - The first [`FREE_BYTES`] are not counted, so a small request never waits.
//! - The rest comes from a pool, of which one user may hold half.
//! - One request at a time may overdraw: it then takes all that it needs, outside the pool. That is
//!   how a request larger than the pool runs, and why requests that each hold a part and want more
//!   cannot wait for one another for ever.
//! - A request never overdraws while it waits for its client, since a slow client could then hold
//!   up everyone.
//! - An answer is counted even if it does not fit, since its request has already taken effect. A
//!   user whose unread answers exceed their half is in debt, and all their new requests wait.
//! - A request that has waited for [`PATIENCE`] is refused as busy. It has had no effect by then.
//!
//! So requests hold at most the pool, some unread answers, and the largest request that the limits
//! on input allow. Work that no user has asked for, such as an executor's, has no user and is not
//! counted.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::turns::{Turn, Turns};
use crate::app::shared::threads::off_thread;
use crate::app::{Error, Result};

const FREE_BYTES: usize = 128 << 10;
const POOL_BYTES: usize = 72 << 20;
/// The largest body fits into this.
const USER_BYTES: usize = POOL_BYTES / 2;
/// Work on less than this takes about a millisecond, which is not worth another thread.
const LIGHT_BYTES: usize = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(30);

tokio::task_local! {
    static CURRENT: Reservation;
}

pub struct Budget {
    books: Mutex<Books>,
    /// Wakes all who wait for room or for a debt to be paid.
    freed: Notify,
    overdraft: Turns,
    /// More threads than cores would only take time from those that answer requests.
    cores: Turns,
}

/// How many bytes of the pool are reserved.
#[derive(Default)]
struct Books {
    total: usize,
    /// The same without what users owe above their half, which is no reason for others to wait.
    within_shares: usize,
    by_user: HashMap<String, usize>,
}

impl Books {
    fn held_by(&self, user: &str) -> usize {
        self.by_user.get(user).copied().unwrap_or(0)
    }

    fn has_room(&self, user: &str, bytes: usize) -> bool {
        self.within_shares.saturating_add(bytes) <= POOL_BYTES
            && self.held_by(user).saturating_add(bytes) <= USER_BYTES
    }

    fn is_in_debt(&self, user: &str) -> bool {
        self.held_by(user) > USER_BYTES
    }

    fn allows_overdraft(&self, user: &str) -> bool {
        !self.is_in_debt(user) && self.total <= POOL_BYTES + USER_BYTES
    }

    fn replace(&mut self, user: &str, old: usize, new: usize) {
        self.total = self.total - old + new;
        let before = self.held_by(user);
        let after = before - old + new;
        self.within_shares = self.within_shares - before.min(USER_BYTES) + after.min(USER_BYTES);
        match after {
            0 => self.by_user.remove(user),
            held => self.by_user.insert(user.to_owned(), held),
        };
    }
}

impl Default for Budget {
    fn default() -> Self {
        let cores = std::thread::available_parallelism().map_or(2, usize::from);
        Self {
            books: Mutex::default(),
            freed: Notify::new(),
            overdraft: Turns::new(1),
            cores: Turns::new(cores.max(2)),
        }
    }
}

impl Budget {
    pub fn reserved_bytes(&self) -> usize {
        self.books.lock().total
    }

    /// Waits until `attempt` succeeds on the books.
    async fn until(&self, mut attempt: impl FnMut(&mut Books) -> bool) {
        loop {
            // The listener comes first, so that it also hears of what is freed during the attempt.
            let freed = self.freed.notified();
            if attempt(&mut self.books.lock()) {
                return;
            }
            freed.await;
        }
    }

    /// Takes a turn at a time when the books allow it. Whoever had the turn before may have changed
    /// them.
    async fn turn_when(&self, turns: &Turns, user: &str, allows: impl Fn(&Books) -> bool) -> Turn {
        loop {
            self.until(|books| allows(books)).await;
            let turn = turns.take(user).await;
            if allows(&self.books.lock()) {
                return turn;
            }
        }
    }

    /// Takes one of `turns` for a user who is not in debt.
    pub async fn turn(&self, turns: &Turns, user: &str) -> Result<Turn> {
        let turn = self.turn_when(turns, user, |books| !books.is_in_debt(user));
        tokio::time::timeout(PATIENCE, turn)
            .await
            .map_err(|_| Error::Busy)
    }
}

/// What one request holds of the budget. It is given back when the last clone is dropped.
#[derive(Clone)]
pub struct Reservation(Arc<Account>);

struct Account {
    budget: Arc<Budget>,
    /// The user is known once the request has been authenticated.
    user: OnceLock<String>,
    deadline: OnceLock<Instant>,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    /// The sum of the estimates so far.
    wanted: usize,
    /// The part of that which is on the books.
    booked: usize,
    overdraft: Option<Turn>,
}

#[derive(Clone, Copy, PartialEq)]
enum Overdraft {
    Allowed,
    Forbidden,
}

impl Reservation {
    pub fn new(budget: Arc<Budget>) -> Self {
        Self(Arc::new(Account {
            budget,
            user: OnceLock::new(),
            deadline: OnceLock::new(),
            held: Mutex::default(),
        }))
    }

    pub fn for_user(budget: Arc<Budget>, user: &str) -> Self {
        let reservation = Self::new(budget);
        reservation.0.user.get_or_init(|| user.to_owned());
        reservation
    }

    /// Runs `work` so that this module's functions count against this reservation.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }

    fn current() -> Option<Self> {
        CURRENT.try_with(Self::clone).ok()
    }

    async fn patiently<T>(&self, wait: impl Future<Output = T>) -> Result<T> {
        let deadline = *self.0.deadline.get_or_init(|| Instant::now() + PATIENCE);
        tokio::time::timeout_at(deadline, wait)
            .await
            .map_err(|_| Error::Busy)
    }

    async fn grow(&self, bytes: usize, overdraft: Overdraft) -> Result<()> {
        let budget = &self.0.budget;
        let held = &self.0.held;
        let Some(user) = self.0.user.get() else {
            return Ok(());
        };
        let missing = {
            let mut held = held.lock();
            held.wanted = held.wanted.saturating_add(bytes);
            if held.wanted <= FREE_BYTES || held.overdraft.is_some() {
                return Ok(());
            }
            held.wanted - held.booked
        };
        let from_pool = budget.until(|books| {
            let has_room = books.has_room(user, missing);
            if has_room {
                books.replace(user, 0, missing);
            }
            has_room
        });
        let overdrawn = budget.turn_when(&budget.overdraft, user, |books| {
            books.allows_overdraft(user)
        });
        self.patiently(async {
            tokio::select! {
                biased;
                () = from_pool => held.lock().booked += missing,
                turn = overdrawn, if overdraft == Overdraft::Allowed => {
                    held.lock().overdraft = Some(turn);
                }
            }
        })
        .await
    }

    /// Whether an answer of this size is worth counting.
    pub fn counts(answer_bytes: u64) -> bool {
        answer_bytes > FREE_BYTES as u64
    }

    /// Gives back all but the size of the answer, which is held until the last of those bytes has
    /// been dropped.
    pub fn exchange_for(self, answer: Bytes) -> Bytes {
        let Some(user) = self.0.user.get() else {
            return answer;
        };
        let mut held = self.0.held.lock();
        let budget = &self.0.budget;
        budget.books.lock().replace(user, held.booked, answer.len());
        *held = Held {
            wanted: answer.len(),
            booked: answer.len(),
            overdraft: None,
        };
        drop(held);
        budget.freed.notify_waiters();
        Bytes::from_owner(CountedAnswer {
            answer,
            _reservation: self,
        })
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let booked = self.held.get_mut().booked;
        if let Some(user) = self.user.get()
            && booked > 0
        {
            self.budget.books.lock().replace(user, booked, 0);
            self.budget.freed.notify_waiters();
        }
    }
}

struct CountedAnswer {
    answer: Bytes,
    _reservation: Reservation,
}

impl AsRef<[u8]> for CountedAnswer {
    fn as_ref(&self) -> &[u8] {
        &self.answer
    }
}

/// Counts the current request against a user, and waits while that user is in debt.
pub async fn charge_to(user: &str) -> Result<()> {
    let Some(reservation) = Reservation::current() else {
        return Ok(());
    };
    reservation.0.user.get_or_init(|| user.to_owned());
    let budget = &reservation.0.budget;
    if !budget.books.lock().is_in_debt(user) {
        return Ok(());
    }
    reservation
        .patiently(budget.until(|books| !books.is_in_debt(user)))
        .await
}

/// Waits until the current request may take this much more. The caller must hold no database
/// connection, since those that it waits for may need one to finish.
pub async fn reserve(bytes: usize) -> Result<()> {
    match Reservation::current() {
        Some(reservation) => reservation.grow(bytes, Overdraft::Allowed).await,
        None => Ok(()),
    }
}

/// Like [`reserve`], for a body that the client has yet to send.
pub async fn reserve_for_upload(bytes: usize) -> Result<()> {
    match Reservation::current() {
        Some(reservation) => reservation.grow(bytes, Overdraft::Forbidden).await,
        None => Ok(()),
    }
}

/// Calls [`Reservation::exchange_for`] on the current request's reservation.
pub fn exchange_for(answer: Bytes) -> Bytes {
    match Reservation::current() {
        Some(reservation) => reservation.exchange_for(answer),
        None => answer,
    }
}

/// Does work whose time grows with what the request has reserved: at once if that is little, or
/// else on another thread.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let is_heavy = |reservation: &Reservation| reservation.0.held.lock().wanted > LIGHT_BYTES;
    let Some(reservation) = Reservation::current().filter(is_heavy) else {
        return Ok(work());
    };
    let user = reservation.0.user.get().map_or("", String::as_str);
    let turn = reservation.0.budget.cores.take(user).await;
    // The thread goes on if the client hangs up, and so it keeps the turn and the reservation until
    // it is done.
    off_thread(move || {
        let output = work();
        drop((turn, reservation));
        output
    })
    .await
}
