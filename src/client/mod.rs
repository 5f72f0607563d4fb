//! The REST client.

mod logins;
mod logs;

use std::time::Duration;

use anyhow::Context;
pub use logins::SavedLogins;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, header};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::page::Page;
use crate::model::problem::Problem;
use crate::model::text::printable;

pub const DEFAULT_URL: &str = "http://127.0.0.1:8999";
const TRIES: u32 = 5;
/// Four missed heartbeats.
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Refused(Problem),
    /// The same request may work later.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Unexpected(String),
}

pub type Result<T> = std::result::Result<T, Error>;

fn describe(problem: &Problem) -> String {
    match problem.errors.as_slice() {
        [] | [_] if problem.status == 401 => format!("{} (see `regatta login`)", printable(&problem.detail)),
        [] if problem.code == "not_found" => {
            format!("{} (the `list` commands show what there is)", printable(&problem.detail))
        }
        [] if problem.code == "no_such_route" => {
            "the server does not know this request; upgrade it, or check REGATTA_URL".to_owned()
        }
        [] | [_] => printable(&problem.detail),
        errors => errors.iter().fold("the request is not valid:".to_owned(), |text, error| {
            format!("{text}\n  {}", printable(&error.to_string()))
        }),
    }
}

pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
}

impl Client {
    /// Uses `REGATTA_URL` and `REGATTA_TOKEN`, or else what a login saved. A saved token goes only to its own server.
    pub fn from_environment() -> anyhow::Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let (url, token) = (variable("REGATTA_URL"), variable("REGATTA_TOKEN"));
        let saved = if url.is_some() && token.is_some() { SavedLogins::default() } else { SavedLogins::load()? };
        let client = Self::new(url.or(saved.current).as_deref().unwrap_or(DEFAULT_URL), None)?;
        Ok(Self { token: token.or_else(|| saved.tokens.get(client.url()).cloned()), ..client })
    }

    pub fn new(url: &str, token: Option<String>) -> anyhow::Result<Self> {
        let base = url.parse::<Url>().ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.with_context(|| format!("`{url}` is not a server's URL; write it like {DEFAULT_URL}"))?;
        let mut http = reqwest::Client::builder().connect_timeout(Duration::from_secs(10)).read_timeout(SILENCE);
        if let Some(file) = std::env::var_os("REGATTA_CA_FILE").filter(|file| !file.is_empty()) {
            let pem =
                std::fs::read(&file).with_context(|| format!("REGATTA_CA_FILE: cannot read {}", file.display()))?;
            http = http.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?);
        } else if base.scheme() == "http" {
            // Loading the system's certificates takes time, and fails where there are none.
            http = http.tls_certs_only([]);
        }
        if matches!(base.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build()?, base, token })
    }

    pub fn url(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }

    /// Each of `path` is one segment, whatever characters it holds.
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "v1"]).extend(path);
        }
        let request = self.http.request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token.trim()),
            None => request,
        }
    }

    /// Every POST carries an idempotency key, so that repeating it after a lost answer makes nothing twice.
    pub fn post(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::POST, path).header("idempotency-key", uuid::Uuid::new_v4().to_string())
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.fetch(self.request(Method::GET, path)).await
    }

    /// Follows the cursors until there are `most` items or no more.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
        most: usize,
    ) -> Result<Vec<T>> {
        let (mut items, mut cursor) = (Vec::new(), None);
        while items.len() < most {
            let limit = (most - items.len()).min(1000);
            let request =
                self.request(Method::GET, path).query(query).query(&[("limit", limit)]).query(&[("cursor", cursor)]);
            let page: Page<T> = self.fetch(request).await?;
            items.extend(page.items);
            cursor = page.next_cursor;
            if cursor.is_none() {
                break;
            }
        }
        Ok(items)
    }

    pub async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let bytes = self
            .with_retries(request, async |response| response.bytes().await.map_err(|error| self.unreachable(error)))
            .await?;
        serde_json::from_slice(&bytes)
            .map_err(|error| Error::Unexpected(format!("{} did not answer as Regatta does: {error}", self.url())))
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        self.with_retries(request, async |response| Ok(response)).await
    }

    async fn with_retries<T>(&self, request: RequestBuilder, read: impl AsyncFn(Response) -> Result<T>) -> Result<T> {
        let mut tries = 0;
        loop {
            let copy =
                request.try_clone().ok_or_else(|| Error::Unexpected("the URL or the token is not valid".to_owned()))?;
            let outcome = match self.send_once(copy).await {
                Ok(response) => read(response).await,
                Err(error) => Err(error),
            };
            tries += 1;
            match outcome {
                Err(Error::Unreachable(_)) if tries < TRIES => {
                    tokio::time::sleep(Duration::from_millis(100 << tries)).await
                }
                outcome => return outcome,
            }
        }
    }

    pub async fn send_once(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let is_problem =
            response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/problem+json");
        let problem = response.json::<Problem>().await.ok().filter(|_| is_problem);
        let is_passing =
            [StatusCode::BAD_GATEWAY, StatusCode::SERVICE_UNAVAILABLE, StatusCode::GATEWAY_TIMEOUT].contains(&status);
        Err(match problem {
            Some(problem) if is_passing => Error::Unreachable(describe(&problem)),
            Some(problem) => Error::Refused(problem),
            None if is_passing => Error::Unreachable(format!("{} answered {status}", self.url())),
            None => Error::Unexpected(format!("{} answered {status}, and not as Regatta does", self.url())),
        })
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let error = anyhow::Error::from(error);
        Error::Unreachable(format!(
            "cannot reach {}: {} (`regatta login URL` chooses a server, and `regatta dev` starts one)",
            self.url(),
            error.root_cause()
        ))
    }
}
