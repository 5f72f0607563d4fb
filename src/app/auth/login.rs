//! Passwords, and the limits on guessing them.

use std::net::IpAddr;
use std::time::Duration;

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use chrono::Utc;
use regatta_model::auth::secret::SecretString;
use regatta_model::auth::{Credentials, Login, TokenKind};
use serde_json::json;

use super::Auth;
use crate::app::shared::crypto::sha256;
use crate::app::shared::threads::off_thread;
use crate::app::{Error, Result};
use crate::db::auth::{audit, login_attempts, users};

/// An address may fail this many times as often as it may for one account.
const ACCOUNTS_PER_ADDRESS: i32 = 10;
const HASHING_WAIT: Duration = Duration::from_secs(10);

impl Auth {
    pub async fn login(&self, credentials: Credentials, from: IpAddr) -> Result<Login> {
        let name = &credentials.username;
        if !self
            .check_password(name, credentials.password, from)
            .await?
        {
            return Err(Error::Unauthenticated("The name or password is wrong."));
        }
        let mut tx = self.db.main.begin().await?;
        let expires_at = Some(Utc::now() + self.limits.login_lifetime.as_delta());
        let token =
            super::tokens::issue(&mut tx, name, "login", TokenKind::Login, expires_at).await?;
        audit::record(&mut tx, name, "user.login", name, json!({"from": from})).await?;
        tx.commit().await?;
        Ok(Login {
            token: token.token.unwrap_or_default(),
            expires_at: token.expires_at,
        })
    }

    /// Failures count per account and address, so that a stranger elsewhere cannot lock an account.
    pub async fn check_password(
        &self,
        name: &str,
        password: SecretString,
        from: IpAddr,
    ) -> Result<bool> {
        let most = i32::from(self.limits.login_attempts);
        let account = format!("{from} {}", hex::encode(sha256(name.as_bytes())));
        let subjects = [
            (account, most),
            (from.to_string(), most * ACCOUNTS_PER_ADDRESS),
        ];
        let mut connection = self.db.main.acquire().await?;
        for (subject, most) in &subjects {
            let count =
                login_attempts::count(&mut connection, subject, self.limits.login_window.0).await?;
            if count.attempts > *most {
                return Err(Error::Throttled {
                    seconds: count.seconds_left.max(1),
                });
            }
        }
        let stored = users::password_hash(&mut connection, name).await?;
        drop(connection);
        let matches =
            self.with_argon2(
                move |argon2| match stored.as_deref().map(PasswordHash::new) {
                    Some(Ok(hash)) => argon2.verify_password(password.0.as_bytes(), &hash).is_ok(),
                    _ => {
                        // The same work for an unknown name, so that timing does not tell which names exist.
                        let _: std::result::Result<PasswordHash, _> =
                            argon2.hash_password(password.0.as_bytes());
                        false
                    }
                },
            );
        if !matches.await? {
            return Ok(false);
        }
        let mut connection = self.db.main.acquire().await?;
        for (subject, _) in &subjects {
            login_attempts::uncount(&mut connection, subject).await?;
        }
        Ok(true)
    }

    pub async fn hash_password(&self, password: Option<SecretString>) -> Result<Option<String>> {
        let Some(password) = password else {
            return Ok(None);
        };
        let hash = self
            .with_argon2(move |argon2| argon2.hash_password(password.0.as_bytes()))
            .await?;
        hash.map(|hash: PasswordHash| Some(hash.to_string()))
            .map_err(Error::internal)
    }

    async fn with_argon2<T: Send + 'static>(
        &self,
        work: impl FnOnce(Argon2<'static>) -> T + Send + 'static,
    ) -> Result<T> {
        let Ok(Ok(permit)) =
            tokio::time::timeout(HASHING_WAIT, self.hashing.clone().acquire_owned()).await
        else {
            return Err(Error::unavailable("too many passwords are being checked"));
        };
        off_thread(move || {
            let _permit = permit;
            work(Argon2::default())
        })
        .await
    }
}
