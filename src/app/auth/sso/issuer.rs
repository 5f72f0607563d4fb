//! Talking to the OpenID Connect issuer, and verifying the tokens that it has signed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use regatta_model::text::{printable, shorten};
use regatta_render::Json;
use reqwest::{Client, RequestBuilder};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Mutex;

use super::Oidc;
use crate::app::shared::outbound::OutboundHttp;
use crate::app::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(10);
const KEYS_LIFETIME: Duration = Duration::from_secs(600);
/// An unknown key id causes a fetch at most this often, so made-up ones cannot flood the issuer.
const LEAST_BETWEEN_FETCHES: Duration = Duration::from_secs(2);
/// Requests that have queued behind a fetch that failed do not each try again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// How much of an issuer's explanation is logged.
const LONGEST_EXPLANATION: usize = 1000;
/// These are refused, because with them anyone could sign a token with the issuer's public key.
const SHARED_SECRET_ALGORITHMS: [Algorithm; 3] =
    [Algorithm::HS256, Algorithm::HS384, Algorithm::HS512];

pub(super) const BAD_TOKEN: Error = Error::Unauthenticated(
    "The token is not one that the issuer made for Regatta, or it has expired.",
);
const ISSUER_AWAY: Error =
    Error::Upstream("The single sign-on issuer cannot be used. The server's log says why.");

pub struct Issuer {
    pub(super) settings: Oidc,
    http: OutboundHttp,
    /// The lock is held during a fetch, so that requests share it.
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    published: Option<Arc<Published>>,
    last_failure_at: Option<Instant>,
}

/// What the issuer publishes about itself: its discovery document and its signing keys.
struct Published {
    metadata: Value,
    keys: Vec<Jwk>,
    fetched_at: Instant,
}

impl Published {
    /// Gives the keys with this id, or all keys for a token that names none.
    fn keys_for(&self, key_id: Option<&str>) -> Vec<&Jwk> {
        self.keys
            .iter()
            .filter(|key| key_id.is_none() || key.common.key_id.as_deref() == key_id)
            .collect()
    }

    fn is_fresh_for(&self, key_id: Option<&str>) -> bool {
        let lacks_key = key_id.is_some() && self.keys_for(key_id).is_empty();
        let lifetime = if lacks_key {
            LEAST_BETWEEN_FETCHES
        } else {
            KEYS_LIFETIME
        };
        self.fetched_at.elapsed() < lifetime
    }
}

impl Issuer {
    pub fn new(settings: Oidc, http: OutboundHttp) -> Self {
        Self {
            settings,
            http,
            cache: Mutex::default(),
        }
    }

    /// Checks a token's signature, issuer, audience and times, and gives its claims.
    pub(super) async fn verify(&self, token: &str, audience: &str) -> Result<Value> {
        let header = jsonwebtoken::decode_header(token).map_err(|_| BAD_TOKEN)?;
        if SHARED_SECRET_ALGORITHMS.contains(&header.alg) {
            return Err(BAD_TOKEN);
        }
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.settings.issuer]);
        rules.set_audience(&[audience]);
        rules.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        rules.validate_nbf = true;

        let key_id = header.kid.as_deref();
        let published = self.published(key_id).await?;
        for jwk in published.keys_for(key_id) {
            if let Ok(key) = DecodingKey::from_jwk(jwk)
                && let Ok(verified) = jsonwebtoken::decode::<Value>(token, &key, &rules)
            {
                return Ok(verified.claims);
            }
        }
        Err(BAD_TOKEN)
    }

    /// Makes the address of the issuer's sign-on page, with this query.
    pub(super) async fn authorization_url(&self, query: &[(&str, &str)]) -> Result<String> {
        let published = self.published(None).await?;
        let endpoint = published.metadata["authorization_endpoint"].text();
        let url = url::Url::parse_with_params(endpoint, query).map_err(issuer_away)?;
        Ok(url.into())
    }

    /// Exchanges a browser's code for an ID token, as in RFC 6749, section 4.1.3.
    pub(super) async fn exchange_code(&self, grant: &[(&str, &str)]) -> Result<String> {
        let published = self.published(None).await?;
        let request = self.token_request(published.metadata["token_endpoint"].text(), grant)?;
        match fetch(request).await {
            Ok(answer) => Ok(answer["id_token"].text().to_owned()),
            Err(why) => {
                tracing::warn!("the single sign-on issuer gave no tokens for a code: {why:#}");
                let detail = "The issuer did not complete the sign-on. The server's log says why.";
                Err(Error::Forbidden(detail.to_owned()))
            }
        }
    }

    fn token_request(&self, endpoint: &str, grant: &[(&str, &str)]) -> Result<RequestBuilder> {
        let client_id = &self.settings.client_id;
        let mut request = self.client()?.post(endpoint);
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(grant);
        // A client names itself in one way only. Some issuers refuse a request that has both.
        if let Some(secret) = &self.settings.client_secret {
            request = request.basic_auth(form_encoded(client_id), Some(form_encoded(&secret.0)));
        } else {
            form.append_pair("client_id", client_id);
        }
        Ok(request
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form.finish()))
    }

    /// Gives what the issuer publishes, and fetches it again if it is old or lacks the key.
    async fn published(&self, key_id: Option<&str>) -> Result<Arc<Published>> {
        let client = self.client()?;
        let mut cache = self.cache.lock().await;
        if let Some(published) = &cache.published
            && published.is_fresh_for(key_id)
        {
            return Ok(published.clone());
        }
        if let Some(failed_at) = cache.last_failure_at
            && failed_at.elapsed() < PAUSE_AFTER_FAILURE
        {
            return Err(ISSUER_AWAY);
        }
        match self.fetch_published(client).await {
            Ok(published) => {
                let published = Arc::new(published);
                cache.published = Some(published.clone());
                Ok(published)
            }
            Err(why) => {
                cache.last_failure_at = Some(Instant::now());
                Err(issuer_away(why))
            }
        }
    }

    async fn fetch_published(&self, client: &Client) -> anyhow::Result<Published> {
        let base = self.settings.issuer.trim_end_matches('/');
        let url = format!("{base}/.well-known/openid-configuration");
        let metadata = fetch(client.get(url)).await?;
        let own_name = &metadata["issuer"];
        if *own_name != self.settings.issuer {
            anyhow::bail!("it calls itself {own_name}, which oidc.issuer must equal");
        }
        let key_set = fetch(client.get(metadata["jwks_uri"].text())).await?;
        // A key of a kind that cannot be read must not keep the others from being used.
        let keys = key_set["keys"]
            .items()
            .iter()
            .filter_map(|key| Jwk::deserialize(key).ok())
            .collect();
        Ok(Published {
            metadata,
            keys,
            fetched_at: Instant::now(),
        })
    }

    fn client(&self) -> Result<&Client> {
        self.http.client().map_err(issuer_away)
    }
}

/// Logs the cause, and gives an error without it, since the caller has not been authenticated.
fn issuer_away(why: impl std::fmt::Display) -> Error {
    tracing::warn!("the single sign-on issuer: {why:#}");
    ISSUER_AWAY
}

/// Sends a request for JSON. An error holds the issuer's own explanation, and is meant for the log.
async fn fetch(request: RequestBuilder) -> anyhow::Result<Value> {
    let response = request.timeout(TIMEOUT).send().await?;
    let status = response.status();
    if !status.is_success() {
        let url = response.url().clone();
        let body = response.text().await.unwrap_or_default();
        let explanation = printable(&shorten(body.trim(), LONGEST_EXPLANATION));
        anyhow::bail!("{url} answered {status}: {explanation}");
    }
    Ok(response.json().await?)
}

fn form_encoded(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect()
}
