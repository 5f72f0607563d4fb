//! Issuing, checking and revoking bearer tokens.

use chrono::Utc;
use regatta_model::auth::{Caller, NewToken, ROOT, TOKEN_PREFIX, Token, TokenKind, UserKind};
use regatta_model::page::{Page, Paging};
use regatta_model::{DateTime, names};
use serde_json::json;
use uuid::Uuid;

use super::Auth;
use crate::app::auth::authorize::{Action, Resource, authorize, reachable_account};
use crate::app::shared::crypto::{random_secret, sha256};
use crate::app::shared::memory;
use crate::app::{Error, Result};
use crate::db::auth::{audit, tokens, users};
use crate::db::{self, Connection};

const LONGEST_NAME: usize = 256;
const INVALID: Error =
    Error::Unauthenticated("The token is unknown, revoked or expired. Log in again.");

impl Auth {
    /// Finds out who sent a token, and counts the request's memory against that user.
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        // An issuer's token is a JWT, which has dots. Regatta's own tokens have none.
        let caller = if self.sso.is_some() && token.contains('.') {
            self.authenticate_by_issuer(token).await?
        } else {
            let digest = sha256(token.as_bytes());
            self.caller_by_digest(&digest).await?.ok_or(INVALID)?
        };
        memory::charge_to(&caller.name).await?;
        Ok(caller)
    }

    /// Fails if the caller's token or rights are no longer what they were. Streams call this from
    /// time to time.
    pub async fn reauthenticate(&self, caller: &Caller) -> Result<()> {
        if self.as_of_now(caller).await? != *caller {
            return Err(INVALID);
        }
        Ok(())
    }

    /// Returns the caller with their present rights, if their token is still good.
    pub async fn as_of_now(&self, caller: &Caller) -> Result<Caller> {
        let current = match caller.vouched_until {
            None => {
                let found = self.caller_by_digest(&caller.digest).await?;
                // A new revision alone is no change, since it may be about someone else's rights.
                Caller {
                    revision: caller.revision,
                    ..found.ok_or(INVALID)?
                }
            }
            Some(vouched_until) => {
                let mut connection = self.db.main.acquire().await?;
                let found = users::caller(&mut connection, &caller.name).await?;
                if vouched_until <= Utc::now() {
                    return Err(INVALID);
                }
                Caller {
                    vouched_until: Some(vouched_until),
                    ..found.ok_or(INVALID)?
                }
            }
        };
        Ok(current)
    }

    /// Logs in whoever started the server as root, since they hold its database anyway.
    pub async fn token_for_operator(&self) -> Result<String> {
        let expires_at = Some(Utc::now() + self.limits.login_lifetime.as_delta());
        let name = "regatta dev";
        let mut connection = self.db.main.acquire().await?;
        let token = issue(&mut connection, ROOT, name, TokenKind::Login, expires_at).await?;
        Ok(token.token.unwrap_or_default())
    }

    /// Makes an API token for the caller, or for a bot if the caller is an administrator.
    pub async fn create_token(&self, caller: &Caller, wanted: NewToken) -> Result<Token> {
        let user = wanted.user.as_deref().unwrap_or(&caller.name);
        let mut tx = self.db.main.begin().await?;
        if user != caller.name {
            authorize(caller, Action::Change, Resource::Installation)?;
            require_bot(&mut tx, user).await?;
        }
        names::free_text(&wanted.name, LONGEST_NAME)
            .map_err(|message| Error::invalid("name", message))?;
        if wanted.expires_in.is_some_and(|period| period.0.is_zero()) {
            let message = "must be more than zero; leave it out for a token that lasts";
            return Err(Error::invalid("expiresIn", message));
        }

        // A token cannot outlive the API token that made it. Otherwise whoever got hold of a
        // short-lived token could keep its rights for good.
        let wanted_expiry = wanted
            .expires_in
            .map(|period| Utc::now() + period.as_delta());
        let own_expiry = tokens::api_token_expiry(&mut tx, caller.token).await?;
        let expires_at = [wanted_expiry, own_expiry].into_iter().flatten().min();

        let token = issue(&mut tx, user, &wanted.name, TokenKind::Api, expires_at).await?;
        let id = token.id.to_string();
        let detail = json!({"user": user, "name": token.name, "expiresAt": expires_at});
        audit::record(&mut tx, &caller.name, "token.create", &id, detail).await?;
        tx.commit().await?;
        Ok(token)
    }

    /// Logs a terminal in as the caller. The terminal has made its own token, and shows only the digest.
    pub async fn log_terminal_in(&self, caller: &Caller, digest: &str) -> Result<()> {
        let digest: [u8; 32] = hex::FromHex::from_hex(digest).map_err(|_| {
            Error::invalid(
                "digest",
                "is cut short; copy the whole link from the terminal",
            )
        })?;
        let mut tx = self.db.main.begin().await?;
        let usual_expiry = Utc::now() + self.limits.login_lifetime.as_delta();
        let own_expiry = tokens::api_token_expiry(&mut tx, caller.token).await?;
        let expires_at = Some(own_expiry.map_or(usual_expiry, |time| time.min(usual_expiry)));
        let name = &caller.name;
        match tokens::insert(
            &mut tx,
            name,
            "terminal",
            TokenKind::Login,
            &digest,
            expires_at,
        )
        .await
        {
            Err(error) if db::is_duplicate(&error) => {
                return Err(Error::invalid(
                    "digest",
                    "has been used; run `regatta login --sso` again",
                ));
            }
            stored => stored?,
        };
        audit::record(&mut tx, name, "user.login", name, json!({"terminal": true})).await?;
        Ok(tx.commit().await?)
    }

    pub async fn list_tokens(
        &self,
        caller: &Caller,
        user: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<Token>> {
        let user = user.unwrap_or(&caller.name);
        authorize(caller, Action::Read, Resource::Account(user))?;
        let window = paging.window()?;
        let found = tokens::list(&mut *self.db.main.acquire().await?, user, &window).await?;
        Ok(window.page(found, |token| token.id))
    }

    /// Revokes a token. The id `current` stands for the token that the request came with.
    pub async fn revoke_token(&self, caller: &Caller, id: &str) -> Result<()> {
        let missing = || Error::not_found("token", id);
        let uuid = if id == "current" {
            caller.token
        } else {
            Uuid::parse_str(id).map_err(|_| missing())?
        };
        let mut tx = self.db.main.begin().await?;
        let owner = reachable_account(caller);
        let user = tokens::delete_if_owned(&mut tx, uuid, owner)
            .await?
            .ok_or_else(missing)?;
        let target = uuid.to_string();
        let detail = json!({"user": user});
        audit::record(&mut tx, &caller.name, "token.revoke", &target, detail).await?;
        Ok(tx.commit().await?)
    }
}

/// An administrator makes tokens only for bots. With a token of a person's, the audit trail would
/// name that person for what the administrator did.
async fn require_bot(connection: &mut Connection, name: &str) -> Result<()> {
    match users::get(connection, name).await? {
        Some(user) if user.kind == UserKind::Bot => Ok(()),
        _ => {
            let message = "must name a bot; people make their own tokens";
            Err(Error::invalid("user", message))
        }
    }
}

/// Makes a token and stores its digest. The result is the only place that has the token itself.
pub(super) async fn issue(
    connection: &mut Connection,
    user: &str,
    name: &str,
    kind: TokenKind,
    expires_at: Option<DateTime>,
) -> Result<Token> {
    let secret = format!("{TOKEN_PREFIX}{}", random_secret());
    let digest = sha256(secret.as_bytes());
    let mut token = tokens::insert(connection, user, name, kind, &digest, expires_at).await?;
    token.token = Some(secret);
    Ok(token)
}
