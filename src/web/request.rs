//! The extractor that tells a page who is asking for it, and with which parameters.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams};
use axum::http::Uri;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect, Response};
use regatta_model::auth::{Caller, SESSION_COOKIE, cookie};
use regatta_model::page::Paging;

use super::error::PageError;
use super::parts::link;
use crate::app::{App, Error};

/// The largest page that a list allows, for the lists that are shown without paging.
pub const WHOLE_LIST: &Paging = &Paging {
    limit: Some(1000),
    cursor: None,
};

/// A request for a page. A visitor who is not logged in is redirected to the login page, unless
/// the handler takes a `PageRequest<Option<Caller>>`.
pub struct PageRequest<C = Caller> {
    pub app: Arc<App>,
    pub caller: C,
    /// The route's path parameter, which is empty if the route has none.
    pub id: String,
    /// The query's parameters. Empty ones are left out, since a form sends its blank fields too.
    pub query: HashMap<String, String>,
}

impl<C> PageRequest<C> {
    pub fn parameter(&self, name: &str) -> Option<String> {
        self.query.get(name).cloned()
    }

    pub fn parameter_is(&self, name: &str, value: &str) -> bool {
        self.query.get(name).is_some_and(|given| given == value)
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
        Ok(Self {
            app: app.clone(),
            caller,
            id,
            query: query_parameters(&parts.uri),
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
