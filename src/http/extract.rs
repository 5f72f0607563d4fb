//! The extractors for a request's caller, path, address and body.
//!
//! They stand in for axum's own, so that each reports what is wrong as a problem, and so that a
//! body is parsed only once there is memory for it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use axum::extract::{ConnectInfo, FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use regatta_model::auth::{Caller, SESSION_COOKIE, cookie};
use regatta_model::input::{self, Document};
use regatta_model::problem::ValidationErrors;
use regatta_model::units::size::MAX_REQUEST_MEMORY;
use serde::de::DeserializeOwned;

use super::ApiState;
use super::problem::{ApiError, ApiResult};
use super::upload::{BODY_LIMIT, read_body};
use crate::app::Error;
use crate::app::shared::memory;

impl FromRequestParts<ApiState> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
        let token = caller_token(parts)?;
        Ok(api.app.auth.authenticate(token).await?)
    }
}

/// Takes the token from the `Authorization` header or, if there is none, from a browser's cookie.
fn caller_token(parts: &Parts) -> Result<&str, Error> {
    let headers = &parts.headers;
    if !headers.contains_key(header::AUTHORIZATION)
        && let Some(token) = cookie(headers, SESSION_COOKIE)
    {
        if !parts.method.is_safe() {
            check_own_page(headers)?;
        }
        return Ok(token);
    }
    bearer_token(headers)
}

/// Guards against cross-site request forgery. A browser sends cookies with other sites' requests
/// too, but never lets those have both a cookie and our own header.
pub fn check_own_page(headers: &HeaderMap) -> Result<(), Error> {
    let is_same_origin = headers
        .get("sec-fetch-site")
        .is_none_or(|site| site == "same-origin");
    if is_same_origin && headers.contains_key("x-regatta-page") {
        return Ok(());
    }
    let detail = "Only Regatta's own pages may change things with a cookie. Send a token.";
    Err(Error::Forbidden(detail.to_owned()))
}

pub fn bearer_token(headers: &HeaderMap) -> Result<&str, Error> {
    if let Some(value) = headers.get(header::AUTHORIZATION)
        && let Ok(text) = value.to_str()
        && let Some((scheme, token)) = text.split_once(' ')
        && scheme.eq_ignore_ascii_case("bearer")
    {
        return Ok(token.trim());
    }
    Err(Error::Unauthenticated(
        "Send a token as `Authorization: Bearer TOKEN`. POST /api/v1/login gives one.",
    ))
}

/// Returns the `Accept` header, or the empty string if there is no readable one.
pub fn accept_header(headers: &HeaderMap) -> &str {
    match headers.get(header::ACCEPT) {
        Some(value) => value.to_str().unwrap_or_default(),
        None => "",
    }
}

/// A route's one path parameter.
pub struct Name(pub String);

impl FromRequestParts<ApiState> for Name {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
        match Path::<String>::from_request_parts(parts, api).await {
            Ok(Path(name)) => Ok(Self(name)),
            Err(rejection) => Err(ApiError::malformed(rejection.body_text())),
        }
    }
}

/// The address that a request comes from, by which attempts to log in are counted.
pub struct ClientAddress(pub IpAddr);

impl FromRequestParts<ApiState> for ClientAddress {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> ApiResult<Self> {
        if api.options.trust_forwarded_for
            && let Some(address) = forwarded_address(&parts.headers)
        {
            return Ok(Self(address));
        }
        match parts.extensions.get::<ConnectInfo<SocketAddr>>() {
            Some(peer) => Ok(Self(peer.ip())),
            None => Ok(Self(Ipv4Addr::UNSPECIFIED.into())),
        }
    }
}

/// Only the last entry of `X-Forwarded-For` is the proxy's own. The client may have written the
/// others.
fn forwarded_address(headers: &HeaderMap) -> Option<IpAddr> {
    let last_header = headers.get_all("x-forwarded-for").iter().next_back()?;
    let last_entry = last_header.to_str().ok()?.rsplit(',').next()?;
    last_entry.trim().parse().ok()
}

/// The documents of a JSON or YAML body. The content type is ignored, because the one that curl
/// sends by default names neither.
pub struct Documents<const LIMIT: usize = BODY_LIMIT>(pub Vec<Document>);

impl<const LIMIT: usize> FromRequest<ApiState> for Documents<LIMIT> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &ApiState) -> ApiResult<Self> {
        let bytes = read_body(request, LIMIT).await?;
        let documents = parse(bytes, input::parse).await?;
        Ok(Self(documents))
    }
}

/// A body of one document that is not decoded yet, such as a merge patch.
pub struct OneDocument<const LIMIT: usize = BODY_LIMIT>(pub Document);

impl<const LIMIT: usize> FromRequest<ApiState> for OneDocument<LIMIT> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &ApiState) -> ApiResult<Self> {
        let bytes = read_body(request, LIMIT).await?;
        let document = parse(bytes, input::parse_one).await?;
        // Every route decodes the document, or merges it into a stored one and decodes that. The
        // memory for this is reserved here.
        let (needed, document) =
            memory::compute(move || (document.size().memory(), document)).await?;
        if needed > MAX_REQUEST_MEMORY {
            let message = "the body takes more than 128 MiB of memory; send less at once";
            return Err(ValidationErrors::of("", message).into());
        }
        memory::reserve(needed).await?;
        Ok(Self(document))
    }
}

/// A body of one document, decoded as a `T`.
pub struct Body<T, const LIMIT: usize = BODY_LIMIT>(pub T);

impl<T, const LIMIT: usize> FromRequest<ApiState> for Body<T, LIMIT>
where
    T: DeserializeOwned + Send + 'static,
{
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &ApiState) -> ApiResult<Self> {
        let OneDocument(document) = OneDocument::<LIMIT>::from_request(request, api).await?;
        let value: T = memory::compute(move || input::decode(&document)).await??;
        Ok(Self(value))
    }
}

/// Reserves the memory that parsing `bytes` takes, and then parses them.
async fn parse<T: Send + 'static>(
    bytes: Vec<u8>,
    parser: fn(&[u8]) -> Result<T, input::SyntaxError>,
) -> ApiResult<T> {
    // The work may run on another thread, so it takes the bytes and hands them back.
    let (needed, bytes) = memory::compute(move || (input::memory_needed(&bytes), bytes)).await?;
    memory::reserve(needed).await?;
    let parsed = memory::compute(move || parser(&bytes)).await?;
    Ok(parsed.map_err(Error::Malformed)?)
}
