//! Taking turns at something scarce, so that one user's many requests cannot keep another user from
//! it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// A user's requests first queue among themselves, so that only a few of them stand in the queue
/// that all users share.
pub struct Turns {
    shared: Arc<Semaphore>,
    by_user: Mutex<HashMap<String, Weak<Semaphore>>>,
    most_per_user: usize,
}

/// The turn lasts until this is dropped.
pub struct Turn {
    _shared: OwnedSemaphorePermit,
    _own: OwnedSemaphorePermit,
}

impl Turns {
    /// One user may have half of the turns, or the only one.
    pub fn new(at_once: usize) -> Self {
        Self {
            shared: Arc::new(Semaphore::new(at_once)),
            by_user: Mutex::default(),
            most_per_user: (at_once / 2).max(1),
        }
    }

    pub async fn take(&self, user: &str) -> Turn {
        let own = self
            .queue_of(user)
            .acquire_owned()
            .await
            .expect("the semaphore is never closed");
        let shared = self
            .shared
            .clone()
            .acquire_owned()
            .await
            .expect("the semaphore is never closed");
        Turn {
            _shared: shared,
            _own: own,
        }
    }

    fn queue_of(&self, user: &str) -> Arc<Semaphore> {
        let mut by_user = self.by_user.lock();
        if let Some(queue) = by_user.get(user).and_then(Weak::upgrade) {
            return queue;
        }
        by_user.retain(|_, queue| queue.strong_count() > 0);
        let queue = Arc::new(Semaphore::new(self.most_per_user));
        by_user.insert(user.to_owned(), Arc::downgrade(&queue));
        queue
    }
}

#[cfg(test)]
mod tests {
    use futures::poll;

    use super::*;

    #[tokio::test]
    async fn a_newcomer_passes_the_backlog_of_another_user() {
        let turns = Turns::new(1);
        let first = turns.take("busy").await;
        let mut second = Box::pin(turns.take("busy"));
        let mut newcomer = Box::pin(turns.take("newcomer"));
        assert!(poll!(&mut second).is_pending());
        assert!(poll!(&mut newcomer).is_pending());

        drop(first);
        assert!(poll!(&mut second).is_pending());
        assert!(poll!(&mut newcomer).is_ready());
        assert!(poll!(&mut second).is_ready());
    }
}
