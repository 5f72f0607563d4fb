//! The ways in which a request can fail, and the sentences that users read about them.

use regatta_model::problem::Problem;
use regatta_model::text::printable;
use reqwest::{Response, StatusCode, header};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server has answered with a problem that repeating the request will not mend.
    #[error("{}", describe(.0))]
    Refused(Problem),
    /// The server is out of reach or busy, so the same request may work later.
    #[error("{0}")]
    Unreachable(String),
    /// Something else is wrong, such as a URL at which another program answers.
    #[error("{0}")]
    Unexpected(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Describes a request to `server` that got no answer, or only a part of one.
    pub(crate) fn from_transport(error: reqwest::Error, server: &str) -> Self {
        let is_misdirected = error.is_redirect() || error.is_builder();
        let cause = anyhow::Error::from(error).root_cause().to_string();
        // rustls's error arrives inside I/O errors, which hide its type.
        let is_untrusted = cause.contains("invalid peer certificate");
        let message = format!(
            "cannot reach {server}: {cause} (`regatta login URL` chooses a server, and \
             `regatta dev` starts one)"
        );
        if is_misdirected || is_untrusted {
            Self::Unexpected(message)
        } else {
            Self::Unreachable(message)
        }
    }
}

/// How one try at a request has failed.
#[derive(Debug)]
pub struct Failure {
    pub error: Error,
    /// The answer's status, or `None` if no answer came.
    pub status: Option<StatusCode>,
    /// How long the answer's `Retry-After` asks the client to wait.
    pub(crate) retry_after_seconds: Option<u32>,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error,
            status: None,
            retry_after_seconds: None,
        }
    }
}

impl Failure {
    /// Reads an unsuccessful answer from `server`.
    pub(crate) async fn from_response(response: Response, server: &str) -> Self {
        let status = response.status();
        let retry_after_seconds = retry_after_seconds(&response);
        let problem = read_problem(response).await;
        let may_pass = may_pass(status, problem.as_ref());
        let error = match problem {
            Some(problem) if may_pass => Error::Unreachable(describe(&problem)),
            Some(problem) => Error::Refused(problem),
            None if may_pass => Error::Unreachable(format!("{server} answered {status}")),
            None => Error::Unexpected(format!(
                "{server} answered {status}, and not as Regatta does"
            )),
        };
        Self {
            error,
            status: Some(status),
            retry_after_seconds,
        }
    }
}

fn retry_after_seconds(response: &Response) -> Option<u32> {
    let value = response.headers().get(header::RETRY_AFTER)?;
    value.to_str().ok()?.parse().ok()
}

/// Reads an answer's body, and returns it if it is one of Regatta's problem documents.
async fn read_problem(response: Response) -> Option<Problem> {
    let is_problem = response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|content_type| content_type == "application/problem+json");
    let problem = response.json::<Problem>().await.ok()?;
    is_problem.then_some(problem)
}

/// Returns whether the same request may get a better answer soon.
fn may_pass(status: StatusCode, problem: Option<&Problem>) -> bool {
    match status {
        StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE | StatusCode::GATEWAY_TIMEOUT => {
            true
        }
        // A login that is locked out is told so at once.
        StatusCode::TOO_MANY_REQUESTS => {
            problem.is_none_or(|problem| problem.code != "too_many_attempts")
        }
        _ => false,
    }
}

/// Puts a problem into words for the command line, with a hint where one helps.
fn describe(problem: &Problem) -> String {
    if problem.errors.len() > 1 {
        let mut text = "the request is not valid:".to_owned();
        for error in &problem.errors {
            text.push_str("\n  ");
            text.push_str(&printable(&error.to_string()));
        }
        return text;
    }
    let detail = printable(&problem.detail);
    if problem.status == 401 {
        return format!("{detail} (see `regatta login`)");
    }
    if !problem.errors.is_empty() {
        return detail;
    }
    match problem.code.as_str() {
        "not_found" => format!("{detail} (the `list` commands show what there is)"),
        "no_such_route" => {
            "the server does not know this request; upgrade it, or check REGATTA_URL".to_owned()
        }
        _ => detail,
    }
}
