//! Finding out whose a token is.
//!
//! The answer is cached for as long as the database's revision shows that no right has changed.
//! Every request reads that revision, so a revoked token stops working at once on every replica.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use regatta_model::auth::Caller;
use uuid::Uuid;

use super::Auth;
use crate::app::Result;
use crate::app::shared::batcher::Batcher;
use crate::db::auth::tokens;
use crate::db::catalogue;

const MOST_CACHED: usize = 10_000;
/// A token is looked up at least this often, because the lookup is what notes its last use.
const LONGEST_CACHED: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Callers {
    revisions: Batcher<(), Uuid>,
    by_digest: Mutex<HashMap<Vec<u8>, CachedCaller>>,
}

struct CachedCaller {
    caller: Caller,
    valid_until: Instant,
}

impl Callers {
    fn get(&self, digest: &[u8], revision: Uuid, now: Instant) -> Option<Caller> {
        let by_digest = self.by_digest.lock();
        let cached = by_digest.get(digest)?;
        let is_current = cached.caller.revision == Some(revision) && now < cached.valid_until;
        is_current.then(|| cached.caller.clone())
    }

    fn insert(&self, digest: &[u8], cached: CachedCaller) {
        let mut by_digest = self.by_digest.lock();
        if by_digest.len() >= MOST_CACHED {
            by_digest.clear();
        }
        by_digest.insert(digest.to_vec(), cached);
    }
}

impl Auth {
    /// Finds the caller whose token has this digest, if that token is valid.
    pub(super) async fn caller_by_digest(&self, digest: &[u8]) -> Result<Option<Caller>> {
        let revision = self.current_revision().await?;
        let now = Instant::now();
        if let Some(caller) = self.callers.get(digest, revision, now) {
            return Ok(Some(caller));
        }

        let mut connection = self.db.main.acquire().await?;
        let Some(token) = tokens::find_valid(&mut connection, digest).await? else {
            return Ok(None);
        };
        let caller = Caller {
            revision: Some(revision),
            ..token.caller
        };
        let cached = CachedCaller {
            caller: caller.clone(),
            valid_until: now + token.time_left.min(LONGEST_CACHED),
        };
        self.callers.insert(digest, cached);
        Ok(Some(caller))
    }

    /// Reads the revision, with one statement for all the requests that arrive together.
    async fn current_revision(&self) -> Result<Uuid> {
        let pool = self.db.main.clone();
        let read = move |requests: Vec<()>| async move {
            let mut connection = pool.acquire().await?;
            let revision = catalogue::revision(&mut connection).await?;
            Ok(vec![revision; requests.len()])
        };
        self.callers.revisions.join((), read).await
    }
}
