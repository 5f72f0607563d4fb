//! Talks to a Regatta server over HTTP.
//!
//! [`Client`] calls the REST API, and repeats requests whose errors may pass. [`Remote`] carries
//! the executor protocol for an executor that runs apart from the server.

mod error;
mod logs;
mod remote;
mod retry;
mod sockets;

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
pub use error::{Error, Failure, Result};
use regatta_model::page::Page;
pub use remote::Remote;
use reqwest::{Certificate, Method, RequestBuilder, Response, Url};
use retry::Retries;
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

pub const DEFAULT_URL: &str = "http://127.0.0.1:8999";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// An answer counts as dead after this much silence, which is four missed heartbeats of a stream.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// The most items that one page of a list is asked for.
const LARGEST_PAGE: usize = 1000;

/// A client of one server's REST API.
pub struct Client {
    http: reqwest::Client,
    base: Url,
    token: Option<String>,
}

impl Client {
    pub fn new(url: &str, token: Option<String>) -> anyhow::Result<Self> {
        let base = match url.parse::<Url>() {
            Ok(base) if matches!(base.scheme(), "http" | "https") => base,
            _ => bail!("`{url}` is not a server's URL; write it like {DEFAULT_URL}"),
        };
        Ok(Self {
            http: http_builder(&base)?.build()?,
            base,
            token,
        })
    }

    pub fn with_token(self, token: Option<String>) -> Self {
        Self { token, ..self }
    }

    /// Returns the server's URL, without a slash at its end.
    pub fn url(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }

    /// Begins a request to a path below `/api/v1`. Each element of `path` is one segment, whatever
    /// characters it holds.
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

    /// Begins a POST with an idempotency key, so that repeating it after a lost answer makes
    /// nothing twice.
    pub fn post(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::POST, path)
            .header("idempotency-key", Uuid::new_v4().to_string())
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T> {
        self.fetch(self.request(Method::GET, path)).await
    }

    /// Reads a list page by page, until there are `most` items or no more.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
        most: usize,
    ) -> Result<Vec<T>> {
        let mut items = Vec::new();
        self.for_each(path, query, most, |item| items.push(item))
            .await?;
        Ok(items)
    }

    /// Like [`Self::list`], but holds only one page at a time.
    pub async fn for_each<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &impl Serialize,
        most: usize,
        mut take: impl FnMut(T),
    ) -> Result<()> {
        let mut count = 0;
        let mut cursor = None;
        while count < most {
            let limit = (most - count).min(LARGEST_PAGE);
            let request = self
                .request(Method::GET, path)
                .query(query)
                .query(&[("limit", limit)])
                .query(&[("cursor", cursor)]);
            let page: Page<T> = self.fetch(request).await?;
            count += page.items.len();
            page.items.into_iter().for_each(&mut take);
            cursor = page.next_cursor;
            if cursor.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Sends a request and decodes its answer. The request is also repeated if the answer breaks
    /// off.
    pub async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        let body = self
            .with_retries(request, async |response| {
                let body = response.bytes().await;
                body.map_err(|error| Error::from_transport(error, self.url()))
            })
            .await?;
        serde_json::from_slice(&body).map_err(|error| {
            let server = self.url();
            Error::Unexpected(format!("{server} did not answer as Regatta does: {error}"))
        })
    }

    /// Sends a request, and returns a successful answer whose body has yet to be read.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        self.with_retries(request, async |response| Ok(response))
            .await
    }

    /// Sends a request and reads its answer with `read`, again and again while errors may pass.
    async fn with_retries<T>(
        &self,
        request: RequestBuilder,
        read: impl AsyncFn(Response) -> Result<T>,
    ) -> Result<T> {
        let began = Instant::now();
        let mut retries = Retries::new();
        loop {
            // A request cannot be cloned if an error occurred while it was built.
            let copy = request
                .try_clone()
                .ok_or_else(|| Error::Unexpected("the URL or the token is not valid".to_owned()))?;
            let failure = match self.send_once(copy).await {
                Ok(response) => match read(response).await {
                    Ok(answer) => return Ok(answer),
                    Err(error) => Failure::from(error),
                },
                Err(failure) => failure,
            };
            match retries.pause_after(&failure, began.elapsed()) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(failure.error),
            }
        }
    }

    /// Sends a request without repeating it. An answer that is not a success is a failure.
    pub async fn send_once(
        &self,
        request: RequestBuilder,
    ) -> std::result::Result<Response, Failure> {
        let response = request
            .send()
            .await
            .map_err(|error| Error::from_transport(error, self.url()))?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(Failure::from_response(response, self.url()).await)
        }
    }
}

/// Prepares an HTTP client with the certificates and the proxy that suit a server.
fn http_builder(server: &Url) -> anyhow::Result<reqwest::ClientBuilder> {
    let mut builder = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(READ_TIMEOUT);
    let ca_file = std::env::var_os("REGATTA_CA_FILE").unwrap_or_default();
    if !ca_file.is_empty() {
        let pem = std::fs::read(&ca_file)
            .with_context(|| format!("REGATTA_CA_FILE: cannot read {}", ca_file.display()))?;
        builder = builder.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
    } else if server.scheme() == "http" {
        // Loading the system's certificates takes time, and fails where there are none.
        builder = builder.tls_certs_only([]);
    }
    if matches!(server.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
        builder = builder.no_proxy();
    }
    Ok(builder)
}
