//! The extractors that authenticate a request and read its path, query and body.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, Uri};
use regatta_model::DateTime;
use regatta_model::auth::Caller;
use regatta_model::units::size::Size;

use super::fields::Fields;
use super::{Code, Failure, Result};
use crate::app::App;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::memory;
use crate::http::ApiState;
use crate::http::upload::{BODY_LIMIT, read_body};

/// A body is in memory three times: as it was parsed, as the part of it that is being read, and as
/// what it is translated into.
const COPIES_OF_BODY: usize = 3;

/// An authenticated request, without its body.
pub struct Call {
    pub app: Arc<App>,
    pub caller: Caller,
    /// The route's one path parameter. It is empty if the route has none.
    pub name: String,
    query: HashMap<String, String>,
}

impl FromRequestParts<ApiState> for Call {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> Result<Self> {
        let Some(token) = token(&parts.headers) else {
            let message = "Log in, and send the token as x-pf-authorization.";
            return Err(Failure::new(Code::AuthWithoutToken, message));
        };
        let caller = api.app.auth.authenticate(token).await?;
        let path_parameters = RawPathParams::from_request_parts(parts, api)
            .await
            .map_err(|error| Failure::new(Code::InvalidUri, error.body_text()))?;
        let name = match path_parameters.iter().next() {
            Some((_, value)) => value.to_owned(),
            None => String::new(),
        };
        let call = Self {
            app: api.app.clone(),
            caller,
            name,
            query: parse_query(&parts.uri),
        };
        // A POST or PUT names its user in the body, which `Posted` checks.
        if parts.method != Method::POST && parts.method != Method::PUT {
            call.check_named_user(call.query("userName"))?;
        }
        Ok(call)
    }
}

fn token(headers: &HeaderMap) -> Option<&str> {
    let token = headers.get("x-pf-authorization")?.to_str().ok()?;
    if token.is_empty() { None } else { Some(token) }
}

/// A parameter with an empty value counts as not given.
fn parse_query(uri: &Uri) -> HashMap<String, String> {
    let query = uri.query().unwrap_or_default();
    form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

impl Call {
    fn check_named_user(&self, user: Option<&str>) -> Result<()> {
        if let Some(user) = user
            && authorize(&self.caller, Action::Read, Resource::Account(user)).is_err()
        {
            let message = "Only an administrator may name another user in `userName`.";
            return Err(Failure::new(Code::AuthIllegalUser, message));
        }
        Ok(())
    }

    /// Fails with `code`, which differs from route to route, unless the caller is an administrator.
    pub fn require_admin(&self, code: Code) -> Result<()> {
        if authorize(&self.caller, Action::Change, Resource::Installation).is_err() {
            return Err(Failure::new(code, "Only an administrator may do this."));
        }
        Ok(())
    }

    pub fn query(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn query_number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let Some(text) = self.query(name) else {
            return Ok(None);
        };
        let Ok(number) = text.parse() else {
            let message = format!("`{name}` must be a whole number, and not negative.");
            return Err(Failure::new(Code::InvalidUri, message));
        };
        Ok(Some(number))
    }

    /// Reads a parameter in seconds since 1970. Zero counts as not given.
    pub fn query_unix_time(&self, name: &str) -> Result<Option<DateTime>> {
        match self.query_number::<u32>(name)? {
            None | Some(0) => Ok(None),
            Some(seconds) => Ok(DateTime::from_timestamp(seconds.into(), 0)),
        }
    }
}

/// An authenticated request with its body. An empty body has no fields.
pub struct Posted {
    pub call: Call,
    pub fields: Fields,
}

impl FromRequest<ApiState> for Posted {
    type Rejection = Failure;

    async fn from_request(request: Request, api: &ApiState) -> Result<Self> {
        let (mut parts, body) = request.into_parts();
        let call = Call::from_request_parts(&mut parts, api).await?;
        let bytes = read_body(Request::from_parts(parts, body), BODY_LIMIT).await?;
        memory::reserve(COPIES_OF_BODY * Size::of_text(&bytes).memory()).await?;
        let fields = memory::compute(move || parse_body(&bytes)).await??;
        call.check_named_user(fields.optional_text("userName")?.as_deref())?;
        Ok(Self { call, fields })
    }
}

fn parse_body(bytes: &[u8]) -> Result<Fields> {
    if bytes.is_empty() {
        return Ok(Fields::default());
    }
    Fields::parse(bytes)
}
