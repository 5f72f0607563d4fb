//! Single sign-on through an OpenID Connect issuer.
//!
//! A program sends one of the issuer's tokens as its bearer token. A browser goes through the
//! authorization code flow, and ends up with a login of Regatta's own. Either way, the account is
//! made or brought up to date from the token's claims.

mod issuer;
mod settings;

use std::net::IpAddr;

use base64::prelude::*;
use chrono::{TimeDelta, Utc};
use issuer::BAD_TOKEN;
pub use issuer::Issuer;
use regatta_model::DateTime;
use regatta_model::auth::{Caller, Login, TokenKind};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use settings::Identity;
pub use settings::Oidc;

use super::Auth;
use super::tokens::issue;
use crate::app::shared::crypto::{random_secret, sha256};
use crate::app::{Error, Result, SecretKey};
use crate::db::auth::{audit, users};

/// Groups are read at sign-on, so a browser has to come back this often for changes to count.
const LONGEST_SESSION: TimeDelta = TimeDelta::hours(12);
const DEFAULT_SCOPES: &str = "openid email profile";
/// The label under which a [`Flow`] is sealed.
const FLOW_LABEL: &str = "sso-flow";
const UNKNOWN_FLOW: Error = Error::Unauthenticated(
    "This sign-on did not begin in this browser, or took too long. Try again.",
);

pub struct BegunSignOn {
    /// The address to send the browser to.
    pub issuer_url: String,
    /// The value of a cookie that the browser has to bring back.
    pub cookie: String,
}

pub struct FinishedSignOn {
    pub login: Login,
    /// The page that the browser had asked for.
    pub next_page: String,
}

/// A sign-on that is under way. The browser keeps it in a sealed cookie, so any replica can finish.
#[derive(Serialize, Deserialize)]
struct Flow {
    /// Ties the issuer's redirect to the browser that began the sign-on.
    state: String,
    /// Ties the ID token to this sign-on.
    nonce: String,
    /// Proves to the issuer that whoever exchanges the code also asked for it (PKCE).
    verifier: String,
    /// The page that the browser had asked for.
    next: String,
}

impl Flow {
    fn to_cookie(&self, key: &SecretKey) -> String {
        let sealed = key.seal(FLOW_LABEL, &json!(self).to_string());
        BASE64_URL_SAFE_NO_PAD.encode(sealed)
    }

    fn from_cookie(cookie: &str, key: &SecretKey) -> Option<Self> {
        let sealed = BASE64_URL_SAFE_NO_PAD.decode(cookie).ok()?;
        let text = key.open(FLOW_LABEL, &sealed)?;
        serde_json::from_str(&text).ok()
    }
}

impl Auth {
    pub fn has_sso(&self) -> bool {
        self.sso.is_some()
    }

    fn issuer(&self) -> Result<&Issuer> {
        self.sso
            .as_ref()
            .ok_or_else(|| Error::NotFound("This server has no single sign-on.".to_owned()))
    }

    /// Accepts one of the issuer's tokens as a bearer token.
    pub(super) async fn authenticate_by_issuer(&self, token: &str) -> Result<Caller> {
        let issuer = self.issuer()?;
        let settings = &issuer.settings;
        let audience = settings.audience.as_ref().unwrap_or(&settings.client_id);
        let claims = issuer.verify(token, audience).await?;
        let expiry = claims["exp"].as_i64().unwrap_or(0);
        let mut caller = self.sync_account(&claims).await?;
        caller.vouched_until =
            Some(DateTime::from_timestamp(expiry, 0).unwrap_or(DateTime::MAX_UTC));
        Ok(caller)
    }

    /// Begins a browser's sign-on.
    pub async fn begin_sso(&self, callback: &str, next: &str) -> Result<BegunSignOn> {
        let issuer = self.issuer()?;
        let flow = Flow {
            state: random_secret(),
            nonce: random_secret(),
            verifier: random_secret(),
            next: next.to_owned(),
        };
        let scopes = issuer.settings.scopes.as_deref().unwrap_or(DEFAULT_SCOPES);
        let challenge = BASE64_URL_SAFE_NO_PAD.encode(sha256(flow.verifier.as_bytes()));
        let query = [
            ("response_type", "code"),
            ("client_id", issuer.settings.client_id.as_str()),
            ("redirect_uri", callback),
            ("scope", scopes),
            ("state", flow.state.as_str()),
            ("nonce", flow.nonce.as_str()),
            ("code_challenge", challenge.as_str()),
            ("code_challenge_method", "S256"),
        ];
        let url = issuer.authorization_url(&query).await?;
        Ok(BegunSignOn {
            issuer_url: url,
            cookie: flow.to_cookie(&self.key),
        })
    }

    /// Finishes a browser's sign-on.
    pub async fn finish_sso(
        &self,
        callback: &str,
        cookie: &str,
        state: &str,
        code: &str,
        from: IpAddr,
    ) -> Result<FinishedSignOn> {
        let flow = Flow::from_cookie(cookie, &self.key).ok_or(UNKNOWN_FLOW)?;
        if flow.state != state {
            return Err(UNKNOWN_FLOW);
        }
        let issuer = self.issuer()?;
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", callback),
            ("code_verifier", flow.verifier.as_str()),
        ];
        let id_token = issuer.exchange_code(&grant).await?;
        let claims = issuer.verify(&id_token, &issuer.settings.client_id).await?;
        if claims["nonce"] != flow.nonce {
            return Err(BAD_TOKEN);
        }
        let caller = self.sync_account(&claims).await?;
        let login = self.start_session(&caller.name, from).await?;
        Ok(FinishedSignOn {
            login,
            next_page: flow.next,
        })
    }

    /// Makes the account that verified claims describe, or brings it up to date.
    async fn sync_account(&self, claims: &Value) -> Result<Caller> {
        let Identity {
            name,
            subjects,
            groups,
            admin,
        } = self.issuer()?.settings.identity(claims)?;
        let mut connection = self.db.main.acquire().await?;
        for subject in &subjects {
            let is_theirs =
                users::sync_sso(&mut connection, &name, subject, &groups, admin).await?;
            if is_theirs {
                let caller = users::caller(&mut connection, &name).await?;
                return caller.ok_or(Error::Unauthenticated("The account is disabled."));
            }
        }
        Err(Error::Forbidden(format!(
            "The name {name} belongs to another account here. Ask an administrator."
        )))
    }

    async fn start_session(&self, user: &str, from: IpAddr) -> Result<Login> {
        let detail = json!({"from": from, "issuer": self.issuer()?.settings.issuer});
        let lifetime = self.limits.login_lifetime.as_delta().min(LONGEST_SESSION);
        let name = "single sign-on";
        let mut tx = self.db.main.begin().await?;
        let expires_at = Some(Utc::now() + lifetime);
        let token = issue(&mut tx, user, name, TokenKind::Login, expires_at).await?;
        audit::record(&mut tx, user, "user.login", user, detail).await?;
        tx.commit().await?;
        Ok(Login {
            token: token.token.unwrap_or_default(),
            expires_at,
        })
    }
}
