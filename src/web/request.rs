//! The extractor that tells a page who is asking for it, and with which parameters.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use regatta_model::auth::{Caller, SESSION_COOKIE, cookie};
use regatta_model::page::{Page, Paging};
use regatta_model::queue::Queue;

use super::error::PageError;
use super::parts::link;
use crate::app::{App, Error};

/// The largest page that a list allows, for the lists that are shown without paging.
pub const WHOLE_LIST: &Paging = &Paging {
    limit: Some(1000),
    cursor: None,
};

/// Reads all pages of a list.
pub async fn every_item<T, F>(list: impl Fn(Paging) -> F) -> Result<Vec<T>, Error>
where
    F: Future<Output = Result<Page<T>, Error>>,
{
    let mut items = Vec::new();
    let mut cursor = None;
    loop {
        let page = list(Paging {
            cursor,
            ..*WHOLE_LIST
        })
        .await?;
        items.extend(page.items);
        cursor = page.next_cursor;
        if cursor.is_none() {
            return Ok(items);
        }
    }
}

/// A request for a page. A visitor who is not logged in is redirected to the login page, unless
/// the handler takes a `PageRequest<Option<Caller>>`.
pub struct PageRequest<C = Caller> {
    pub app: Arc<App>,
    pub caller: C,
    /// The route's path parameter, which is empty if the route has none.
    pub id: String,
    /// The query's parameters. Empty ones are left out, since a form sends its blank fields too.
    pub query: HashMap<String, String>,
    /// Whether the page is open already, and only its live parts will be used.
    pub is_refresh: bool,
    /// The ids of the rows that a list must go on showing, since its reader is choosing among them.
    pub held_rows: Option<String>,
}

impl<C> PageRequest<C> {
    pub fn parameter(&self, name: &str) -> Option<String> {
        self.query.get(name).cloned()
    }

    /// Gives a parameter that people type, without the spaces around it.
    pub fn typed(&self, name: &str) -> Option<String> {
        let text = self.query.get(name)?.trim();
        (!text.is_empty()).then(|| text.to_owned())
    }

    pub fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Error> {
        let parsed = self.typed(name).map(|text| text.parse::<T>()).transpose();
        parsed.map_err(|error| Error::invalid(name, error.to_string()))
    }

    /// Gives the page of a list that the parameter `cursor` names.
    pub fn paging(&self, limit: u32) -> Paging {
        Paging {
            limit: Some(limit),
            cursor: self.parameter("cursor"),
        }
    }

    /// Builds the query of the same page, with these parameters set or left out.
    pub fn link_with(&self, changes: &[(&str, Option<&str>)]) -> String {
        let mut query = BTreeMap::new();
        for (name, value) in &self.query {
            query.insert(name.as_str(), value.as_str());
        }
        for (name, value) in changes {
            match value {
                Some(value) => query.insert(name, value),
                None => query.remove(name),
            };
        }
        link("", query)
    }

    pub fn parameter_is(&self, name: &str, value: &str) -> bool {
        self.query.get(name).is_some_and(|given| given == value)
    }
}

impl PageRequest {
    /// Lists all queues on which the caller has a role.
    pub async fn queues(&self) -> Result<Vec<Queue>, Error> {
        let catalogue = &self.app.catalogue;
        every_item(|paging| async move { catalogue.list_queues(&self.caller, &paging).await }).await
    }
}

impl FromRequestParts<Arc<App>> for PageRequest<Option<Caller>> {
    type Rejection = PageError;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, PageError> {
        let caller = match cookie(&parts.headers, SESSION_COOKIE) {
            Some(token) => session_caller(app, token).await?,
            None => None,
        };
        let id = path_parameter(parts, app).await.unwrap_or_default();
        let held_rows = parts.headers.get("x-regatta-held-rows");
        Ok(Self {
            app: app.clone(),
            caller,
            id,
            query: query_parameters(&parts.uri),
            is_refresh: parts.headers.contains_key("x-regatta-refresh"),
            held_rows: held_rows
                .and_then(|ids| ids.to_str().ok())
                .map(str::to_owned),
        })
    }
}

impl FromRequestParts<Arc<App>> for PageRequest {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let request = PageRequest::<Option<Caller>>::from_request_parts(parts, app)
            .await
            .map_err(PageError::into_response)?;
        let Some(caller) = request.caller else {
            return Err(redirect_to_login(&parts.uri));
        };
        Ok(Self {
            app: request.app,
            caller,
            id: request.id,
            query: request.query,
            is_refresh: request.is_refresh,
            held_rows: request.held_rows,
        })
    }
}

/// Finds whose session a token is. A token that is no longer valid counts as no login at all.
async fn session_caller(app: &App, token: &str) -> Result<Option<Caller>, Error> {
    match app.auth.authenticate(token).await {
        Ok(caller) => Ok(Some(caller)),
        Err(Error::Unauthenticated(_)) => Ok(None),
        Err(error) => Err(error),
    }
}

async fn path_parameter(parts: &mut Parts, app: &Arc<App>) -> Option<String> {
    let parameters = RawPathParams::from_request_parts(parts, app).await.ok()?;
    let (_name, value) = parameters.iter().next()?;
    Some(value.to_owned())
}

fn query_parameters(uri: &Uri) -> HashMap<String, String> {
    let query = uri.query().unwrap_or_default();
    form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .filter(|(_, value)| !value.is_empty())
        .collect()
}

fn redirect_to_login(wanted: &Uri) -> Response {
    let next = wanted.path_and_query().map_or("/", |path| path.as_str());
    Redirect::to(&link("/login", [("next", next)])).into_response()
}
