//! The parts of a request, each refused with a problem when it is wrong.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::body::BodyDataStream;
use axum::extract::{ConnectInfo, FromRequest, FromRequestParts, Path, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use futures::StreamExt;
use regatta_model::auth::{Caller, SESSION_COOKIE, cookie};
use regatta_model::input::{self, Document};
use regatta_model::problem::ValidationErrors;
use regatta_model::units::size::MAX_REQUEST_MEMORY;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::ApiState;
use super::problem::{Answer, ApiError};
use crate::app::Error;
use crate::app::shared::memory;

pub const BODY_LIMIT: usize = 2 << 20;
pub const BATCH_LIMIT: usize = 32 << 20;
/// For the one body that is read before anyone has been authenticated.
pub const LOGIN_LIMIT: usize = 16 << 10;
const BODY_SILENCE: Duration = Duration::from_secs(30);
/// After its first [`BODY_SILENCE`], a body must arrive at this rate, since memory is held for it meanwhile.
const SLOWEST_BYTES_PER_SECOND: u64 = 16 << 10;
/// A body of unknown length is taken to be small until it has passed this.
const SMALL_BODY: usize = 64 << 10;

impl FromRequestParts<ApiState> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> Answer<Self> {
        let token = match cookie(&parts.headers, SESSION_COOKIE)
            .filter(|_| !parts.headers.contains_key(header::AUTHORIZATION))
        {
            Some(token) if parts.method.is_safe() => token,
            Some(token) => check_own_page(&parts.headers).map(|()| token)?,
            None => bearer(&parts.headers)?,
        };
        Ok(api.app.auth.authenticate(token).await?)
    }
}

/// A browser sends cookies with other sites' requests too, but never lets those have both a cookie and this header.
pub fn check_own_page(headers: &HeaderMap) -> Result<(), Error> {
    let is_own = headers.contains_key("x-regatta-page")
        && headers
            .get("sec-fetch-site")
            .is_none_or(|site| site == "same-origin");
    if is_own {
        Ok(())
    } else {
        Err(Error::Forbidden(
            "Only Regatta's own pages may change things with a cookie. Send a token.".to_owned(),
        ))
    }
}

pub fn bearer(headers: &HeaderMap) -> Result<&str, Error> {
    let given = headers
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    token.ok_or(Error::Unauthenticated(
        "Send a token as `Authorization: Bearer TOKEN`. POST /api/v1/login gives one.",
    ))
}

/// A route's one path parameter.
pub struct Name(pub String);

impl FromRequestParts<ApiState> for Name {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> Answer<Self> {
        let path = Path::from_request_parts(parts, api).await;
        path.map(|Path(name)| Self(name)).map_err(|error| {
            ApiError::new(
                StatusCode::BAD_REQUEST,
                "malformed_request",
                error.body_text(),
            )
        })
    }
}

pub struct ClientAddress(pub IpAddr);

impl FromRequestParts<ApiState> for ClientAddress {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> Answer<Self> {
        // Only the last entry is the proxy's own. The client may have written the others.
        let forwarded = parts
            .headers
            .get_all("x-forwarded-for")
            .iter()
            .next_back()
            .filter(|_| api.options.trust_forwarded_for);
        let forwarded =
            forwarded.and_then(|list| list.to_str().ok()?.rsplit(',').next()?.trim().parse().ok());
        let peer = parts
            .extensions
            .get::<ConnectInfo<SocketAddr>>()
            .map(|peer| peer.ip());
        Ok(Self(
            forwarded.or(peer).unwrap_or(Ipv4Addr::UNSPECIFIED.into()),
        ))
    }
}

/// The documents of a JSON or YAML body. The content type is ignored, since curl's default names neither.
pub struct Documents<const LIMIT: usize = BODY_LIMIT>(pub Vec<Document>);

impl<const LIMIT: usize> FromRequest<ApiState> for Documents<LIMIT> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &ApiState) -> Answer<Self> {
        parse(read(request, LIMIT).await?, input::parse)
            .await
            .map(Self)
    }
}

/// A body of one document, as it is.
pub struct OneDocument<const LIMIT: usize = BODY_LIMIT>(pub Document);

impl<const LIMIT: usize> FromRequest<ApiState> for OneDocument<LIMIT> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &ApiState) -> Answer<Self> {
        let node = parse(read(request, LIMIT).await?, input::parse_one).await?;
        // Every route decodes the document, or merges it into a stored one and decodes that.
        let (needed, node) = memory::compute(move || (node.size().memory(), node)).await?;
        if needed > MAX_REQUEST_MEMORY {
            return Err(ValidationErrors::of(
                "",
                "the body takes more than 128 MiB of memory; send less at once",
            )
            .into());
        }
        memory::reserve(needed).await?;
        Ok(Self(node))
    }
}

pub struct Body<T, const LIMIT: usize = BODY_LIMIT>(pub T);

impl<T: DeserializeOwned + Send + 'static, const LIMIT: usize> FromRequest<ApiState>
    for Body<T, LIMIT>
{
    type Rejection = ApiError;

    async fn from_request(request: Request, api: &ApiState) -> Answer<Self> {
        let OneDocument::<LIMIT>(node) = OneDocument::from_request(request, api).await?;
        Ok(Self(memory::compute(move || input::decode(&node)).await??))
    }
}

/// A body that is arriving.
struct Upload {
    chunks: BodyDataStream,
    limit: usize,
    received: usize,
    began: Instant,
}

impl Upload {
    async fn next(&mut self) -> Answer<Option<Bytes>> {
        let earned = Duration::from_secs(self.received as u64 / SLOWEST_BYTES_PER_SECOND);
        let deadline = Instant::now().min(self.began + earned) + BODY_SILENCE;
        let Ok(Ok(chunk)) = tokio::time::timeout_at(deadline, self.chunks.next())
            .await
            .map(Option::transpose)
        else {
            let detail = "The body did not arrive whole, or came too slowly. Send it again.";
            return Err(ApiError::new(
                StatusCode::BAD_REQUEST,
                "malformed_request",
                detail,
            ));
        };
        self.received += chunk.as_ref().map_or(0, Bytes::len);
        if self.received > self.limit {
            Err(too_large(self.limit))
        } else {
            Ok(chunk)
        }
    }

    async fn reserve(&mut self, bytes: usize) -> Answer<()> {
        let reserved = memory::reserve_for_upload(bytes).await;
        // The time that the server has made the client wait is not the client's fault.
        self.began = Instant::now();
        if reserved.is_err() {
            // A client that is still sending would see a broken connection, and not the answer that tells it to wait.
            while self.next().await?.is_some() {}
        }
        Ok(reserved?)
    }
}

fn too_large(limit: usize) -> ApiError {
    let detail = format!(
        "The body is larger than this route's limit of {} KiB. Send less at once.",
        limit >> 10
    );
    ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", detail)
}

/// Reads a body once there is memory for it.
pub async fn read(request: Request, limit: usize) -> Answer<Vec<u8>> {
    let announced: Option<usize> = request
        .headers()
        .get(header::CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse().ok());
    if announced.is_some_and(|length| length > limit) {
        return Err(too_large(limit));
    }
    let mut upload = Upload {
        chunks: request.into_body().into_data_stream(),
        limit,
        received: 0,
        began: Instant::now(),
    };
    let mut reserved = announced.unwrap_or(SMALL_BODY.min(limit));
    upload.reserve(reserved).await?;
    let mut bytes = Vec::with_capacity(announced.unwrap_or(0));
    while let Some(chunk) = upload.next().await? {
        if upload.received > reserved {
            upload.reserve(limit - reserved).await?;
            reserved = limit;
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

async fn parse<T: Send + 'static>(
    bytes: Vec<u8>,
    parser: fn(&[u8]) -> Result<T, input::SyntaxError>,
) -> Answer<T> {
    let (needed, bytes) = memory::compute(move || (input::memory_needed(&bytes), bytes)).await?;
    memory::reserve(needed).await?;
    Ok(memory::compute(move || parser(&bytes))
        .await?
        .map_err(Error::Malformed)?)
}

pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Answer<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| ApiError::internal(&error.to_string()))
}
