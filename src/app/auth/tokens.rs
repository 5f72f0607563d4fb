//! Bearer tokens.

use chrono::Utc;
use regatta_model::auth::{Caller, NewToken, ROOT, Token, TokenKind, UserKind};
use regatta_model::page::{Page, Paging};
use regatta_model::{DateTime, names};
use serde_json::json;
use uuid::Uuid;

use super::Auth;
use crate::app::auth::authorize::{Action, Resource, authorize, reachable_account};
use crate::app::shared::crypto::{random_bytes, sha256};
use crate::app::shared::memory;
use crate::app::{Error, Result};
use crate::db::Connection;
use crate::db::auth::{audit, tokens, users};

/// Lets secret scanners recognise a leaked token.
const PREFIX: &str = "rgt_";
const INVALID: Error =
    Error::Unauthenticated("The token is unknown, revoked or expired. Log in again.");

impl Auth {
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        let caller = if self.sso.is_some() && token.contains('.') {
            self.authenticate_by_issuer(token).await?
        } else {
            self.holder_of(&sha256(token.as_bytes()))
                .await?
                .ok_or(INVALID)?
        };
        memory::charge_to(&caller.name).await?;
        Ok(caller)
    }

    /// For streams: fails once the caller's token or rights are no longer what they were.
    pub async fn reauthenticate(&self, caller: &Caller) -> Result<()> {
        let now = match caller.vouched_until {
            None => self.holder_of(&caller.digest).await?.map(|now| Caller {
                revision: caller.revision,
                ..now
            }),
            vouched_until => users::caller(&mut *self.db.main.acquire().await?, &caller.name)
                .await?
                .filter(|_| vouched_until > Some(Utc::now()))
                .map(|now| Caller {
                    vouched_until,
                    ..now
                }),
        };
        now.filter(|now| now == caller).map(drop).ok_or(INVALID)
    }

    /// A login for whoever started the server, who holds its database anyway.
    pub async fn token_for_operator(&self) -> Result<String> {
        let expires_at = Some(Utc::now() + self.limits.login_lifetime.as_delta());
        let token = issue(
            &mut *self.db.main.acquire().await?,
            ROOT,
            "regatta dev",
            TokenKind::Login,
            expires_at,
        )
        .await?;
        Ok(token.token.unwrap_or_default())
    }

    pub async fn create_token(&self, caller: &Caller, wanted: NewToken) -> Result<Token> {
        let user = wanted.user.as_deref().unwrap_or(&caller.name);
        let mut tx = self.db.main.begin().await?;
        if user != caller.name {
            authorize(caller, Action::Change, Resource::Installation)?;
            // Otherwise the audit trail could name a person for what an administrator did.
            if users::get(&mut tx, user)
                .await?
                .is_none_or(|user| user.kind != UserKind::Bot)
            {
                return Err(Error::invalid(
                    "user",
                    "must name a bot; people make their own tokens",
                ));
            }
        }
        names::free_text(&wanted.name, 256).map_err(|message| Error::invalid("name", message))?;
        if wanted.expires_in.is_some_and(|period| period.0.is_zero()) {
            return Err(Error::invalid(
                "expiresIn",
                "must be more than zero; leave it out for a token that lasts",
            ));
        }
        let wanted_expiry = wanted
            .expires_in
            .map(|period| Utc::now() + period.as_delta());
        // Otherwise whoever got hold of a short-lived token could keep its rights for good.
        let own_expiry = tokens::api_token_expiry(&mut tx, caller.token).await?;
        let expires_at = wanted_expiry.into_iter().chain(own_expiry).min();
        let token = issue(&mut tx, user, &wanted.name, TokenKind::Api, expires_at).await?;
        let detail = json!({"user": user, "name": token.name, "expiresAt": expires_at});
        audit::record(
            &mut tx,
            &caller.name,
            "token.create",
            &token.id.to_string(),
            detail,
        )
        .await?;
        tx.commit().await?;
        Ok(token)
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

    /// `current` stands for the token that the request came with.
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
        audit::record(
            &mut tx,
            &caller.name,
            "token.revoke",
            &uuid.to_string(),
            json!({"user": user}),
        )
        .await?;
        Ok(tx.commit().await?)
    }
}

pub async fn issue(
    connection: &mut Connection,
    user: &str,
    name: &str,
    kind: TokenKind,
    expires_at: Option<DateTime>,
) -> Result<Token> {
    let secret = format!("{PREFIX}{}", hex::encode(random_bytes::<32>()));
    let token = tokens::insert(
        connection,
        user,
        name,
        kind,
        &sha256(secret.as_bytes()),
        expires_at,
    )
    .await?;
    Ok(Token {
        token: Some(secret),
        ..token
    })
}
