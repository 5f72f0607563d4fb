//! The parts of a request that most routes need.

use std::collections::HashMap;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, RawPathParams, Request};
use axum::http::Method;
use axum::http::request::Parts;
use regatta_model::auth::Caller;
use regatta_model::page::{Page, Paging, decode_cursor, encode_cursor};
use regatta_model::units::size::Size;
use serde_json::{Value, json};

use super::fields::Fields;
use super::{Answer, Failure, Reply};
use crate::app::App;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::memory;
use crate::http::ApiState;
use crate::http::extract::{BODY_LIMIT, read};

/// A body is held as it was parsed, as the part of it that is being read, and as what it is translated into.
const COPIES_OF_BODY: usize = 3;

/// An authenticated request, without its body.
pub struct Call {
    pub app: Arc<App>,
    pub caller: Caller,
    /// The route's one path parameter.
    pub name: String,
    query: HashMap<String, String>,
}

impl FromRequestParts<ApiState> for Call {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, api: &ApiState) -> Answer<Self> {
        let token = parts
            .headers
            .get("x-pf-authorization")
            .and_then(|token| token.to_str().ok())
            .filter(|token| !token.is_empty());
        let token = token.ok_or_else(|| {
            Failure::of(
                "AuthWithoutToken",
                "Log in, and send the token as x-pf-authorization.",
            )
        })?;
        let caller = api.app.auth.authenticate(token).await?;
        let parameters = RawPathParams::from_request_parts(parts, api)
            .await
            .map_err(|error| Failure::of("InvalidURI", error.body_text()))?;
        let query =
            form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned();
        let call = Self {
            app: api.app.clone(),
            caller,
            name: parameters
                .iter()
                .next()
                .map(|(_, name)| name.to_owned())
                .unwrap_or_default(),
            query: query.filter(|(_, value)| !value.is_empty()).collect(),
        };
        if ![Method::POST, Method::PUT].contains(&parts.method) {
            call.check_user(call.query("userName"))?;
        }
        Ok(call)
    }
}

impl Call {
    fn check_user(&self, named: Option<&str>) -> Answer<()> {
        match named
            .filter(|name| authorize(&self.caller, Action::Read, Resource::Account(name)).is_err())
        {
            Some(_) => Err(Failure::of(
                "AuthIllegalUser",
                "Only an administrator may name another user in `userName`.",
            )),
            None => Ok(()),
        }
    }

    pub fn require_admin(&self, code: &'static str) -> Answer<()> {
        if authorize(&self.caller, Action::Change, Resource::Installation).is_ok() {
            Ok(())
        } else {
            Err(Failure::of(code, "Only an administrator may do this."))
        }
    }

    pub fn query(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Answer<Option<T>> {
        let parse = |text: &str| {
            text.parse().map_err(|_| {
                Failure::of(
                    "InvalidURI",
                    format!("`{name}` must be a whole number, and not negative."),
                )
            })
        };
        self.query(name).map(parse).transpose()
    }

    pub fn paging(&self) -> Answer<Paging> {
        let limit = match self.number("maxKeys")? {
            None | Some(0) => 50,
            Some(most @ ..=1000) => most,
            Some(_) => {
                return Err(Failure::of(
                    "InvalidURI",
                    "`maxKeys` must be from 1 to 1000.",
                ));
            }
        };
        Ok(Paging {
            limit: Some(limit),
            cursor: self.query("marker").map(str::to_owned),
        })
    }

    pub fn page(&self, key: &str, page: Page<Value>) -> Reply {
        let mut body = json!({"maxKeys": self.paging()?.limit, "isTruncated": page.next_cursor.is_some(), key: page.items});
        page.next_cursor
            .into_iter()
            .for_each(|marker| body["nextMarker"] = marker.into());
        Ok(body.into())
    }

    /// Pages a short list, in the order of its items' keys.
    pub fn page_of(&self, key: &str, mut all: Vec<(String, Value)>) -> Reply {
        let Paging { limit, cursor } = self.paging()?;
        let after: Option<String> = cursor
            .map(|marker| decode_cursor("cursor", &marker))
            .transpose()?;
        all.retain(|(order, _)| Some(order) > after.as_ref());
        all.sort_by(|a, b| a.0.cmp(&b.0));
        let rest = all.split_off(all.len().min(limit.unwrap_or_default() as usize));
        let next_cursor = all
            .last()
            .filter(|_| !rest.is_empty())
            .map(|(order, _)| encode_cursor(order));
        self.page(
            key,
            Page {
                items: all.into_iter().map(|(_, item)| item).collect(),
                next_cursor,
            },
        )
    }
}

/// Every page of one of the service's lists.
pub async fn all<T, F: Future<Output = crate::app::Result<Page<T>>>>(
    list: impl Fn(Paging) -> F,
) -> Answer<Vec<T>> {
    let (mut items, mut cursor) = (Vec::new(), None);
    loop {
        let page = list(Paging {
            limit: Some(1000),
            cursor,
        })
        .await?;
        items.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(items);
        }
    }
}

/// An authenticated request with its body. An empty body has no fields.
pub struct Posted(pub Call, pub Fields);

impl FromRequest<ApiState> for Posted {
    type Rejection = Failure;

    async fn from_request(request: Request, api: &ApiState) -> Answer<Self> {
        let (mut parts, body) = request.into_parts();
        let call = Call::from_request_parts(&mut parts, api).await?;
        let bytes = read(Request::from_parts(parts, body), BODY_LIMIT).await?;
        memory::reserve(COPIES_OF_BODY * Size::of_text(&bytes).memory()).await?;
        let parse = move || {
            if bytes.is_empty() {
                Ok(Fields::default())
            } else {
                Fields::parse(&bytes)
            }
        };
        let fields = memory::compute(parse).await??;
        call.check_user(fields.given("userName")?.as_deref())?;
        Ok(Self(call, fields))
    }
}
