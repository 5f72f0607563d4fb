//! Single sign-on through an OpenID Connect issuer: its tokens as bearer tokens, and the code flow for browsers.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::*;
use chrono::{TimeDelta, Utc};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use regatta_model::auth::secret::SecretString;
use regatta_model::auth::{Caller, Login, TokenKind};
use regatta_model::text::{printable, shorten};
use regatta_model::{DateTime, names};
use regatta_render::Json;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::Auth;
use crate::app::shared::crypto::{random_bytes, sha256};
use crate::app::{Error, Result};
use crate::db::auth::{audit, users};

const TIMEOUT: Duration = Duration::from_secs(10);
const KEYS_LAST: Duration = Duration::from_secs(600);
/// A made-up key id must not have every request reach the issuer.
const LEAST_BETWEEN_FETCHES: Duration = Duration::from_secs(2);
/// Groups are read at sign-on, so a browser has to come back for changes to count.
const SESSION: TimeDelta = TimeDelta::hours(12);
/// How much of an issuer's explanation is logged.
const LONGEST_EXPLANATION: usize = 1000;
const FLOW: &str = "sso-flow";
const REFUSED: Error = Error::Unauthenticated(
    "The token is not one that the issuer made for Regatta, or it has expired.",
);

/// The `oidc` section of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<SecretString>,
    pub audience: Option<String>,
    pub username_claim: Option<String>,
    pub subject_claim: Option<String>,
    pub groups_claim: Option<String>,
    pub admin_group: Option<String>,
    pub scopes: Option<String>,
}

impl Oidc {
    /// The identities that the account of a token's holder may be tied to. A new account is tied to the first.
    ///
    /// `sub` is always among them. Some issuers put the chosen claim in only one kind of token, and accounts that were
    /// made before `subjectClaim` was set are tied to their `sub`.
    fn subjects(&self, claims: &Value) -> Vec<String> {
        let chosen = self.subject_claim.as_deref().map(|name| &claims[name]);
        let chosen = chosen.filter(|value| value.is_number() || !value.text().is_empty());
        chosen
            .into_iter()
            .chain([&claims["sub"]])
            .map(|value| json!([self.issuer, value]).to_string())
            .collect()
    }

    /// The request that exchanges a browser's code for tokens, as in RFC 6749, section 4.1.3.
    fn token_request(
        &self,
        mut request: reqwest::RequestBuilder,
        grant: &[(&str, &str)],
    ) -> reqwest::RequestBuilder {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(grant);
        // A client names itself in one way only. Some issuers refuse a request that has both.
        if let Some(secret) = &self.client_secret {
            request =
                request.basic_auth(form_encoded(&self.client_id), Some(form_encoded(&secret.0)));
        } else {
            form.append_pair("client_id", &self.client_id);
        }
        request
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form.finish())
    }
}

fn form_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub struct Issuer {
    settings: Oidc,
    /// With when a fetch last failed.
    known: Mutex<(Option<Arc<Published>>, Option<Instant>)>,
}

struct Published {
    metadata: Value,
    keys: Vec<Jwk>,
    fetched: Instant,
}

impl Issuer {
    pub fn new(settings: Oidc) -> Arc<Self> {
        Arc::new(Self {
            settings,
            known: Mutex::default(),
        })
    }

    async fn read_published(&self, http: &reqwest::Client) -> Result<Published> {
        let url = format!(
            "{}/.well-known/openid-configuration",
            self.settings.issuer.trim_end_matches('/')
        );
        let metadata = fetch(http.get(url)).await.map_err(unreachable)?;
        if metadata["issuer"] != self.settings.issuer {
            return Err(unreachable(format!(
                "it calls itself {}, which oidc.issuer must equal",
                metadata["issuer"]
            )));
        }
        let keys = fetch(http.get(metadata["jwks_uri"].text()))
            .await
            .map_err(unreachable)?;
        let keys = keys["keys"]
            .items()
            .iter()
            .filter_map(|key| Jwk::deserialize(key).ok())
            .collect();
        Ok(Published {
            metadata,
            keys,
            fetched: Instant::now(),
        })
    }
}

const ISSUER_AWAY: Error =
    Error::Upstream("The single sign-on issuer cannot be used. The server's log says why.");

fn unreachable(why: impl std::fmt::Display) -> Error {
    tracing::warn!("the single sign-on issuer: {why:#}");
    ISSUER_AWAY
}

/// The error of a refused request holds the issuer's own explanation, and is meant for the log.
async fn fetch(request: reqwest::RequestBuilder) -> anyhow::Result<Value> {
    let response = request.timeout(TIMEOUT).send().await?;
    let status = response.status();
    if !status.is_success() {
        let url = response.url().clone();
        let explanation = response.text().await.unwrap_or_default();
        anyhow::bail!(
            "{url} answered {status}: {}",
            printable(&shorten(explanation.trim(), LONGEST_EXPLANATION))
        );
    }
    Ok(response.json().await?)
}

fn not_completed(why: anyhow::Error) -> Error {
    tracing::warn!("the single sign-on issuer gave no tokens for a code: {why:#}");
    Error::Forbidden(
        "The issuer did not complete the sign-on. The server's log says why.".to_owned(),
    )
}

impl Auth {
    pub fn has_sso(&self) -> bool {
        self.sso.is_some()
    }

    fn issuer(&self) -> Result<&Issuer> {
        self.sso
            .as_deref()
            .ok_or_else(|| Error::NotFound("This server has no single sign-on.".to_owned()))
    }

    /// Fetched again if it is old, or lacks the key.
    async fn published(&self, key_id: Option<&String>) -> Result<Arc<Published>> {
        let (issuer, http) = (self.issuer()?, self.http.client().map_err(unreachable)?);
        let (known, failed_at) = &mut *issuer.known.lock().await;
        let is_good = |known: &&Arc<Published>| {
            let has_key = key_id.is_none()
                || known
                    .keys
                    .iter()
                    .any(|key| key.common.key_id.as_ref() == key_id);
            known.fetched.elapsed()
                < if has_key {
                    KEYS_LAST
                } else {
                    LEAST_BETWEEN_FETCHES
                }
        };
        if let Some(known) = known.as_ref().filter(is_good) {
            return Ok(known.clone());
        }
        // Those who have queued behind a fetch that failed do not each try again.
        if failed_at.is_some_and(|time| time.elapsed() < Duration::from_secs(1)) {
            return Err(ISSUER_AWAY);
        }
        let fresh = issuer
            .read_published(http)
            .await
            .inspect_err(|_| *failed_at = Some(Instant::now()))?;
        Ok(known.insert(Arc::new(fresh)).clone())
    }

    async fn verify(&self, token: &str, audience: &str) -> Result<Value> {
        // With a shared-secret algorithm, a public key would do for signing.
        let header = jsonwebtoken::decode_header(token).ok().filter(|header| {
            ![Algorithm::HS256, Algorithm::HS384, Algorithm::HS512].contains(&header.alg)
        });
        let header = header.ok_or(REFUSED)?;
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.issuer()?.settings.issuer]);
        rules.set_audience(&[audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        rules.validate_nbf = true;
        let published = self.published(header.kid.as_ref()).await?;
        let keys = published
            .keys
            .iter()
            .filter(|key| header.kid.is_none() || key.common.key_id == header.kid);
        let mut keys = keys.filter_map(|key| DecodingKey::from_jwk(key).ok());
        Ok(keys
            .find_map(|key| jsonwebtoken::decode::<Value>(token, &key, &rules).ok())
            .ok_or(REFUSED)?
            .claims)
    }

    /// Brings the account up to date with the claims.
    async fn caller_by_claims(&self, claims: &Value) -> Result<Caller> {
        let settings = &self.issuer()?.settings;
        let claim = settings.username_claim.as_deref().unwrap_or("email");
        let is_unverified =
            claim == "email" && [json!(false), json!("false")].contains(&claims["email_verified"]);
        let name = claims[claim]
            .as_str()
            .filter(|name| names::account(name).is_ok() && !is_unverified);
        let name = name.ok_or_else(|| {
            Error::Forbidden(format!(
                "The issuer gives no usable, verified `{claim}` for you."
            ))
        })?;
        // Keycloak writes a group as its path.
        let as_name = |path: &str| path.trim_start_matches('/').replace('/', ":");
        let groups = claims[settings.groups_claim.as_deref().unwrap_or("groups")]
            .items()
            .iter()
            .map(|group| as_name(group.text()));
        let groups: Vec<_> = groups
            .filter(|group| names::account(group).is_ok())
            .collect();
        let admin = settings
            .admin_group
            .as_ref()
            .map(|group| groups.contains(&as_name(group)));
        let mut connection = self.db.main.acquire().await?;
        for subject in settings.subjects(claims) {
            if users::sync_sso(&mut connection, name, &subject, &groups, admin).await? {
                return users::caller(&mut connection, name)
                    .await?
                    .ok_or(Error::Unauthenticated("The account is disabled."));
            }
        }
        Err(Error::Forbidden(format!(
            "The name {name} belongs to another account here. Ask an administrator."
        )))
    }

    pub async fn authenticate_by_issuer(&self, token: &str) -> Result<Caller> {
        let settings = &self.issuer()?.settings;
        let claims = self
            .verify(
                token,
                settings.audience.as_ref().unwrap_or(&settings.client_id),
            )
            .await?;
        let vouched_until = DateTime::from_timestamp(claims["exp"].as_i64().unwrap_or(0), 0)
            .or(Some(DateTime::MAX_UTC));
        Ok(Caller {
            vouched_until,
            ..self.caller_by_claims(&claims).await?
        })
    }

    /// Where to send the browser, and what it has to bring back in a cookie.
    pub async fn begin_sso(&self, callback: &str, next: &str) -> Result<(String, String)> {
        let (settings, published) = (&self.issuer()?.settings, self.published(None).await?);
        let [state, nonce, verifier] = [(); 3].map(|()| hex::encode(random_bytes::<32>()));
        let query = [
            ("response_type", "code"),
            ("client_id", &settings.client_id),
            ("redirect_uri", callback),
            (
                "scope",
                settings.scopes.as_deref().unwrap_or("openid email profile"),
            ),
            ("state", &state),
            ("nonce", &nonce),
            (
                "code_challenge",
                &BASE64_URL_SAFE_NO_PAD.encode(sha256(verifier.as_bytes())),
            ),
            ("code_challenge_method", "S256"),
        ];
        let url =
            url::Url::parse_with_params(published.metadata["authorization_endpoint"].text(), query)
                .map_err(unreachable)?;
        let flow = json!({"state": state, "nonce": nonce, "verifier": verifier, "next": next});
        Ok((
            url.into(),
            BASE64_URL_SAFE_NO_PAD.encode(self.key.seal(FLOW, &flow.to_string())),
        ))
    }

    /// The login, and the page that the browser had asked for.
    pub async fn finish_sso(
        &self,
        callback: &str,
        cookie: &str,
        state: &str,
        code: &str,
        from: IpAddr,
    ) -> Result<(Login, String)> {
        let flow = BASE64_URL_SAFE_NO_PAD
            .decode(cookie)
            .ok()
            .and_then(|sealed| serde_json::from_str::<Value>(&self.key.open(FLOW, &sealed)?).ok());
        let flow = flow
            .filter(|flow| flow["state"] == state)
            .ok_or(Error::Unauthenticated(
                "This sign-on did not begin in this browser, or took too long. Try again.",
            ))?;
        let (settings, published) = (&self.issuer()?.settings, self.published(None).await?);
        let grant = [
            ("grant_type", "authorization_code"),
            ("code", code),
            ("redirect_uri", callback),
            ("code_verifier", flow["verifier"].text()),
        ];
        let request = self
            .http
            .client()
            .map_err(unreachable)?
            .post(published.metadata["token_endpoint"].text());
        let answer = fetch(settings.token_request(request, &grant))
            .await
            .map_err(not_completed)?;
        let claims = Some(
            self.verify(answer["id_token"].text(), &settings.client_id)
                .await?,
        )
        .filter(|claims| claims["nonce"] == flow["nonce"]);
        let name = self.caller_by_claims(&claims.ok_or(REFUSED)?).await?.name;
        let (mut tx, expires_at) = (
            self.db.main.begin().await?,
            Some(Utc::now() + self.limits.login_lifetime.as_delta().min(SESSION)),
        );
        let token = super::tokens::issue(
            &mut tx,
            &name,
            "single sign-on",
            TokenKind::Login,
            expires_at,
        )
        .await?;
        audit::record(
            &mut tx,
            &name,
            "user.login",
            &name,
            json!({"from": from, "issuer": settings.issuer}),
        )
        .await?;
        tx.commit().await?;
        Ok((
            Login {
                token: token.token.unwrap_or_default(),
                expires_at,
            },
            flow["next"].text().to_owned(),
        ))
    }
}
