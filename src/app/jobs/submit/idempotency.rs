//! Answering a repeated submission with the jobs that it made the first time.

use std::io::BufWriter;

use aws_lc_rs::digest;
use regatta_model::auth::Caller;
use serde::Serialize;

use super::Submitted;
use crate::app::jobs::Jobs;
use crate::app::shared::crypto::sha256;
use crate::app::{Error, Result};
use crate::db::jobs::submissions::{self, Idempotency};

const MAX_KEY_LENGTH: usize = 255;

/// Hashes a request's key and content. It returns `None` for a request that has no key.
///
/// The digest is of the parsed request, so that a repeat need not be the same byte for byte.
pub fn identify(
    user: &str,
    key: Option<&str>,
    content: &impl Serialize,
) -> Result<Option<Idempotency>> {
    let Some(key) = key else {
        return Ok(None);
    };
    if key.is_empty() || key.len() > MAX_KEY_LENGTH {
        let message = format!("must have 1 to {MAX_KEY_LENGTH} characters");
        return Err(Error::invalid("Idempotency-Key", message));
    }
    let mut hasher = DigestWriter(digest::Context::new(&digest::SHA256));
    // The buffer passes on its rest when it is dropped, and hashing cannot fail.
    serde_json::to_writer(BufWriter::new(&mut hasher), content).map_err(Error::internal)?;
    Ok(Some(Idempotency {
        key: stored_key(user, key),
        digest: hasher.0.finish().as_ref().to_vec(),
    }))
}

fn stored_key(user: &str, key: &str) -> Vec<u8> {
    sha256(format!("{user}\n{key}").as_bytes())
}

impl Jobs {
    pub async fn first_job_with_key(&self, user: &str, key: &str) -> Result<Option<String>> {
        let mut connection = self.db.main.acquire().await?;
        let earlier = submissions::with_key(&mut connection, &stored_key(user, key)).await?;
        Ok(earlier.into_iter().next().map(|job| job.id))
    }

    /// Returns the jobs that an earlier request with the same key made, if any are still stored.
    pub(super) async fn replay(
        &self,
        caller: &Caller,
        idempotency: Option<&Idempotency>,
    ) -> Result<Option<Submitted>> {
        let Some(idempotency) = idempotency else {
            return Ok(None);
        };
        let mut connection = self.db.main.acquire().await?;
        let earlier = submissions::with_key(&mut connection, &idempotency.key).await?;
        drop(connection);

        let Some(first) = earlier.first() else {
            return Ok(None);
        };
        if first.digest != idempotency.digest {
            return Err(Error::Conflict {
                code: "idempotency_key_reused",
                detail: format!(
                    "This Idempotency-Key made job {} from a different request. Use a new key.",
                    first.id
                ),
            });
        }

        let ids: Vec<_> = earlier.into_iter().map(|job| job.id).collect();
        let jobs = self.load_jobs(caller, &ids).await?;
        if jobs.is_empty() {
            return Ok(None);
        }
        Ok(Some(Submitted {
            jobs,
            replayed: true,
        }))
    }
}

/// Hashes what is written to it, so that the text of a large request is never held.
struct DigestWriter(digest::Context);

impl std::io::Write for DigestWriter {
    fn write(&mut self, text: &[u8]) -> std::io::Result<usize> {
        self.0.update(text);
        Ok(text.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
