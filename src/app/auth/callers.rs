//! Who holds a token. The answer is kept for as long as the database's revision shows that no right has changed.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use regatta_model::auth::Caller;
use uuid::Uuid;

use super::Auth;
use crate::app::Result;
use crate::app::shared::batcher::Batcher;
use crate::db::auth::tokens;
use crate::db::catalogue;

const MOST_KEPT: usize = 10_000;
/// So that a token's last use is still noted.
const LONGEST_KEPT: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Callers {
    revisions: Batcher<(), Uuid>,
    by_digest: Mutex<HashMap<Vec<u8>, (Caller, Instant)>>,
}

impl Callers {
    fn kept(&self) -> MutexGuard<'_, HashMap<Vec<u8>, (Caller, Instant)>> {
        self.by_digest
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl Auth {
    pub async fn holder_of(&self, digest: &[u8]) -> Result<Option<Caller>> {
        let pool = self.db.main.clone();
        let read = move |askers: Vec<()>| async move {
            Ok(vec![
                catalogue::revision(&mut *pool.acquire().await?).await?;
                askers.len()
            ])
        };
        let (revision, now) = (
            Some(self.callers.revisions.join((), read).await?),
            Instant::now(),
        );
        if let Some((caller, _)) = self
            .callers
            .kept()
            .get(digest)
            .filter(|(kept, until)| kept.revision == revision && now < *until)
        {
            return Ok(Some(caller.clone()));
        }
        let Some((caller, lasts)) =
            tokens::caller(&mut *self.db.main.acquire().await?, digest).await?
        else {
            return Ok(None);
        };
        let (caller, mut kept) = (Caller { revision, ..caller }, self.callers.kept());
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert(
            digest.to_vec(),
            (caller.clone(), now + lasts.min(LONGEST_KEPT)),
        );
        Ok(Some(caller))
    }
}
