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
use super::tokens::issue;
use crate::app::shared::crypto::sha256;
use crate::app::shared::threads::off_thread;
use crate::app::{Error, Result};
use crate::db::auth::{audit, login_attempts, users};

/// An address may fail this many times as often as it may for one account.
const ACCOUNTS_PER_ADDRESS: i32 = 10;
const HASHING_WAIT: Duration = Duration::from_secs(10);

/// A limit on failed attempts within `limits.loginWindow`.
struct Throttle {
    /// The key under which the attempts are counted.
    subject: String,
    most_attempts: i32,
}

impl Auth {
    pub async fn login(&self, credentials: Credentials, from: IpAddr) -> Result<Login> {
        let name = &credentials.username;
        let password = credentials.password;
        if !self.check_password(name, password, from).await? {
            return Err(Error::Unauthenticated("The name or password is wrong."));
        }
        let mut tx = self.db.main.begin().await?;
        let expires_at = Some(Utc::now() + self.limits.login_lifetime.as_delta());
        let token = issue(&mut tx, name, "login", TokenKind::Login, expires_at).await?;
        audit::record(&mut tx, name, "user.login", name, json!({"from": from})).await?;
        tx.commit().await?;
        Ok(Login {
            token: token.token.unwrap_or_default(),
            expires_at: token.expires_at,
        })
    }

    /// Says whether the password is right, unless there have been too many wrong ones lately.
    pub(super) async fn check_password(
        &self,
        name: &str,
        password: SecretString,
        from: IpAddr,
    ) -> Result<bool> {
        let throttles = self.throttles(name, from);
        let window = self.limits.login_window.0;
        let mut connection = self.db.main.acquire().await?;
        for throttle in &throttles {
            let count = login_attempts::count(&mut connection, &throttle.subject, window).await?;
            if count.attempts > throttle.most_attempts {
                return Err(Error::Throttled {
                    seconds: count.seconds_left.max(1),
                });
            }
        }
        let stored_hash = users::password_hash(&mut connection, name).await?;
        // Hashing may have to wait for its turn, and must not hold a connection meanwhile.
        drop(connection);

        let is_right = self
            .with_argon2(move |argon2| verify(&argon2, &password, stored_hash.as_deref()))
            .await?;
        if !is_right {
            return Ok(false);
        }
        let mut connection = self.db.main.acquire().await?;
        for throttle in &throttles {
            login_attempts::uncount(&mut connection, &throttle.subject).await?;
        }
        Ok(true)
    }

    /// Both limits count by address, so that a stranger elsewhere cannot lock an account.
    fn throttles(&self, name: &str, from: IpAddr) -> [Throttle; 2] {
        let most_attempts = i32::from(self.limits.login_attempts);
        let of_account = Throttle {
            subject: format!("{from} {}", hex::encode(sha256(name.as_bytes()))),
            most_attempts,
        };
        let of_address = Throttle {
            subject: from.to_string(),
            most_attempts: most_attempts * ACCOUNTS_PER_ADDRESS,
        };
        [of_account, of_address]
    }

    pub(super) async fn hash_password(
        &self,
        password: Option<SecretString>,
    ) -> Result<Option<String>> {
        let Some(password) = password else {
            return Ok(None);
        };
        let hash: PasswordHash = self
            .with_argon2(move |argon2| argon2.hash_password(password.0.as_bytes()))
            .await?
            .map_err(Error::internal)?;
        Ok(Some(hash.to_string()))
    }

    async fn with_argon2<T: Send + 'static>(
        &self,
        work: impl FnOnce(Argon2<'static>) -> T + Send + 'static,
    ) -> Result<T> {
        let turn = self.hashing.clone().acquire_owned();
        let Ok(Ok(permit)) = tokio::time::timeout(HASHING_WAIT, turn).await else {
            return Err(Error::unavailable("too many passwords are being checked"));
        };
        off_thread(move || {
            let _permit = permit;
            work(Argon2::default())
        })
        .await
    }
}

fn verify(argon2: &Argon2<'_>, password: &SecretString, stored_hash: Option<&str>) -> bool {
    let password = password.0.as_bytes();
    match stored_hash.map(PasswordHash::new) {
        Some(Ok(hash)) => argon2.verify_password(password, &hash).is_ok(),
        _ => {
            // An unknown name costs the same work, so that timing does not tell which names exist.
            let _: std::result::Result<PasswordHash, _> = argon2.hash_password(password);
            false
        }
    }
}
