//! Removing logins and audit entries that are past their time.

use chrono::Utc;

use super::Auth;
use crate::app::Result;
use crate::app::shared::task_status::Pulse;
use crate::db::auth::{audit, login_attempts, tokens};

const AUDIT_ENTRIES_AT_ONCE: i64 = 10_000;

impl Auth {
    pub async fn remove_expired_logins(&self) -> Result<()> {
        let mut connection = self.db.main.acquire().await?;
        tokens::delete_expired(&mut connection).await?;
        Ok(login_attempts::delete_expired(&mut connection).await?)
    }

    pub async fn remove_old_audit_entries(&self, pulse: &Pulse) -> Result<()> {
        let before = Utc::now() - self.limits.audit_retention.as_delta();
        let mut connection = self.db.main.acquire().await?;
        while audit::delete_before(&mut connection, before, AUDIT_ENTRIES_AT_ONCE).await? {
            pulse.beat();
        }
        Ok(())
    }
}
