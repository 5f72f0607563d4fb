//! The REST client.

mod logs;
mod remote;

use std::time::{Duration, Instant};

use anyhow::Context;
use regatta_model::page::Page;
use regatta_model::problem::Problem;
use regatta_model::text::printable;
pub use remote::Remote;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url, header};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub const DEFAULT_URL: &str = "http://127.0.0.1:8999";
const TRIES: u32 = 5;
/// How long a request is repeated for while the server answers with `Retry-After`.
const BUSY_PATIENCE: Duration = Duration::from_secs(60);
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

/// How one try at a request has failed.
#[derive(Debug)]
pub struct Failure {
    pub error: Error,
    /// `None` if no answer came.
    pub status: Option<StatusCode>,
    /// In seconds.
    retry_after: Option<u32>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error,
            status: None,
            retry_after: None,
        }
    }
}

impl Failure {
    /// How long to wait before the next try, if there is to be one.
    fn pause(&self, tries: u32, spent: Duration) -> Option<Duration> {
        if !matches!(self.error, Error::Unreachable(_)) {
            return None;
        }
        match self.retry_after {
            // The jitter keeps clients that were turned away together from coming back together.
            Some(seconds) => {
                let pause =
                    Duration::from_secs(seconds.max(1).into()).mul_f64(1.0 + fastrand::f64() / 2.0);
                (spent + pause <= BUSY_PATIENCE).then_some(pause)
            }
            None => (tries < TRIES).then(|| Duration::from_millis(100 << tries)),
        }
    }
}

fn describe(problem: &Problem) -> String {
    match problem.errors.as_slice() {
        [] | [_] if problem.status == 401 => {
            format!("{} (see `regatta login`)", printable(&problem.detail))
        }
        [] if problem.code == "not_found" => {
            format!(
                "{} (the `list` commands show what there is)",
                printable(&problem.detail)
            )
        }
        [] if problem.code == "no_such_route" => {
            "the server does not know this request; upgrade it, or check REGATTA_URL".to_owned()
        }
        [] | [_] => printable(&problem.detail),
        errors => errors
            .iter()
            .fold("the request is not valid:".to_owned(), |text, error| {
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
    pub fn new(url: &str, token: Option<String>) -> anyhow::Result<Self> {
        let base = url
            .parse::<Url>()
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        let base = base.with_context(|| {
            format!("`{url}` is not a server's URL; write it like {DEFAULT_URL}")
        })?;
        let mut http = reqwest::Client::builder()
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(SILENCE);
        if let Some(file) = std::env::var_os("REGATTA_CA_FILE").filter(|file| !file.is_empty()) {
            let pem = std::fs::read(&file)
                .with_context(|| format!("REGATTA_CA_FILE: cannot read {}", file.display()))?;
            http = http.tls_certs_only(reqwest::Certificate::from_pem_bundle(&pem)?);
        } else if base.scheme() == "http" {
            // Loading the system's certificates takes time, and fails where there are none.
            http = http.tls_certs_only([]);
        }
        if matches!(base.host_str(), Some("127.0.0.1" | "localhost" | "[::1]")) {
            http = http.no_proxy();
        }
        Ok(Self {
            http: http.build()?,
            base,
            token,
        })
    }

    pub fn with_token(self, token: Option<String>) -> Self {
        Self { token, ..self }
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
        self.request(Method::POST, path)
            .header("idempotency-key", uuid::Uuid::new_v4().to_string())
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
            let request = self
                .request(Method::GET, path)
                .query(query)
                .query(&[("limit", limit)])
                .query(&[("cursor", cursor)]);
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
            .with_retries(request, async |response| {
                response
                    .bytes()
                    .await
                    .map_err(|error| self.unreachable(error))
            })
            .await?;
        serde_json::from_slice(&bytes).map_err(|error| {
            Error::Unexpected(format!(
                "{} did not answer as Regatta does: {error}",
                self.url()
            ))
        })
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        self.with_retries(request, async |response| Ok(response))
            .await
    }

    async fn with_retries<T>(
        &self,
        request: RequestBuilder,
        read: impl AsyncFn(Response) -> Result<T>,
    ) -> Result<T> {
        let began = Instant::now();
        let mut tries = 0;
        loop {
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
            tries += 1;
            match failure.pause(tries, began.elapsed()) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(failure.error),
            }
        }
    }

    pub async fn send_once(
        &self,
        request: RequestBuilder,
    ) -> std::result::Result<Response, Failure> {
        let response = request
            .send()
            .await
            .map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let headers = response.headers();
        let retry_after = headers
            .get(header::RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
        let is_problem = headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind == "application/problem+json");
        let problem = response.json::<Problem>().await.ok().filter(|_| is_problem);
        let is_passing = match status {
            StatusCode::BAD_GATEWAY
            | StatusCode::SERVICE_UNAVAILABLE
            | StatusCode::GATEWAY_TIMEOUT => true,
            // A login that is locked out is told so at once.
            StatusCode::TOO_MANY_REQUESTS => problem
                .as_ref()
                .is_none_or(|problem| problem.code != "too_many_attempts"),
            _ => false,
        };
        let error = match problem {
            Some(problem) if is_passing => Error::Unreachable(describe(&problem)),
            Some(problem) => Error::Refused(problem),
            None if is_passing => Error::Unreachable(format!("{} answered {status}", self.url())),
            None => Error::Unexpected(format!(
                "{} answered {status}, and not as Regatta does",
                self.url()
            )),
        };
        Err(Failure {
            error,
            status: Some(status),
            retry_after,
        })
    }

    fn unreachable(&self, error: reqwest::Error) -> Error {
        let is_misdirected = error.is_redirect() || error.is_builder();
        let cause = anyhow::Error::from(error).root_cause().to_string();
        let message = format!(
            "cannot reach {}: {cause} (`regatta login URL` chooses a server, and `regatta dev` starts one)",
            self.url()
        );
        // rustls's error arrives inside I/O errors, which hide its type.
        if is_misdirected || cause.contains("invalid peer certificate") {
            Error::Unexpected(message)
        } else {
            Error::Unreachable(message)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(retry_after: Option<u32>) -> Failure {
        Failure {
            retry_after,
            ..Failure::from(Error::Unreachable("busy".to_owned()))
        }
    }

    #[test]
    fn a_busy_server_is_waited_for_as_long_as_it_asks_but_not_for_ever() {
        let pause = busy(Some(2)).pause(20, Duration::from_secs(40)).unwrap();
        assert!(
            (Duration::from_secs(2)..=Duration::from_secs(3)).contains(&pause),
            "{pause:?}"
        );
        assert_eq!(busy(Some(2)).pause(1, BUSY_PATIENCE), None);
        assert_eq!(busy(Some(u32::MAX)).pause(1, Duration::ZERO), None);
    }

    #[test]
    fn other_passing_errors_get_a_few_tries_and_lasting_ones_none() {
        assert!(busy(None).pause(TRIES - 1, Duration::ZERO).is_some());
        assert_eq!(busy(None).pause(TRIES, Duration::ZERO), None);
        assert_eq!(
            Failure::from(Error::Unexpected("no".to_owned())).pause(1, Duration::ZERO),
            None
        );
    }
}
