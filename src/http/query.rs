//! Reads query strings by the same rules as bodies: an unknown name is refused, and each error
//! names its parameter.

use std::collections::HashSet;
use std::sync::LazyLock;

use axum::extract::{FromRequestParts, MatchedPath, Request};
use axum::http::request::Parts;
use chrono::NaiveDate;
use regatta_model::input::{Document, decode};
use regatta_model::page::Paging;
use regatta_model::problem::ValidationErrors;
use regatta_model::text::{printable, unknown};
use regatta_model::{DateTime, names};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use utoipa::IntoParams;
use utoipa::openapi::path::ParameterIn;

use super::ApiState;
use super::problem::{ApiError, ApiResult};

/// These parameters may be repeated, and may hold several items with commas between them.
const LISTS: [&str; 2] = ["state", "label"];
/// These parameters are true when they are given without a value.
const FLAGS: [&str; 7] = [
    "descending",
    "ignoreCase",
    "force",
    "used",
    "dryRun",
    "follow",
    "download",
];

/// A request's query, as the two groups of parameters that a route can have.
pub struct Query<T, P = NoParams> {
    /// The route's own parameters, such as a filter.
    pub params: T,
    /// The parameters that say where a list or a stream goes on.
    pub paging: P,
}

/// The query of a list that has no parameters of its own.
pub type PagingQuery = Query<NoParams, Paging>;

#[derive(Deserialize, IntoParams)]
pub struct NoParams {}

impl<T, P> FromRequestParts<ApiState> for Query<T, P>
where
    T: DeserializeOwned + IntoParams,
    P: DeserializeOwned + IntoParams,
{
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &ApiState) -> ApiResult<Self> {
        let mut params = Group::of::<T>();
        let mut paging = Group::of::<P>();
        let mut errors = ValidationErrors::default();
        let query = parts.uri.query().unwrap_or_default();
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let name: &str = &name;
            if params.takes(name) {
                errors.check(name, params.add(name, &value));
            } else if paging.takes(name) {
                errors.check(name, paging.add(name, &value));
            } else {
                let known = [params.names.as_slice(), paging.names.as_slice()].concat();
                errors.add(printable(name), unknown("parameter", name, &known));
            }
        }
        errors.into_result()?;
        Ok(Self {
            params: decode(&Document::Map(params.entries))?,
            paging: decode(&Document::Map(paging.entries))?,
        })
    }
}

/// The parameters of one struct, gathered as the entries of a document to decode it from.
struct Group {
    names: Vec<String>,
    entries: Vec<(String, Document)>,
}

impl Group {
    fn of<T: IntoParams>() -> Self {
        let parameters = T::into_params(|| Some(ParameterIn::Query));
        Self {
            names: parameters.into_iter().map(|param| param.name).collect(),
            entries: Vec::new(),
        }
    }

    fn takes(&self, name: &str) -> bool {
        self.names.iter().any(|known| known == name)
    }

    fn add(&mut self, name: &str, value: &str) -> Result<(), String> {
        if name == "label" {
            check_label_keys(value)?;
        }
        match self.entries.iter_mut().find(|(given, _)| given == name) {
            Some((_, Document::List(earlier))) => earlier.extend(list_items(value)),
            Some(_) => return Err("is given twice; keep one".to_owned()),
            None => {
                let document = parse_value(name, value)?;
                self.entries.push((name.to_owned(), document));
            }
        }
        Ok(())
    }
}

/// Checks the keys in a list such as `team=vision,urgent`.
fn check_label_keys(list: &str) -> Result<(), String> {
    for term in list.split(',').filter(|term| !term.is_empty()) {
        let key = term.split('=').next().unwrap_or_default();
        names::qualified(key)?;
    }
    Ok(())
}

fn list_items(list: &str) -> Vec<Document> {
    list.split(',')
        .filter(|item| !item.is_empty())
        .map(|item| Document::Text(item.to_owned()))
        .collect()
}

fn parse_value(name: &str, value: &str) -> Result<Document, String> {
    if LISTS.contains(&name) {
        return Ok(Document::List(list_items(value)));
    }
    if value.is_empty() && FLAGS.contains(&name) {
        return Ok(Document::Plain("true".to_owned()));
    }
    if value.is_empty() {
        return Ok(Document::Null);
    }
    if names_a_time(name) {
        return Ok(Document::Text(normalise_time(value)?));
    }
    Ok(Document::Text(value.to_owned()))
}

fn names_a_time(name: &str) -> bool {
    matches!(name, "since" | "until") || name.ends_with("After") || name.ends_with("Before")
}

/// Accepts the forms of a time that people type into a URL, such as a bare date.
fn normalise_time(value: &str) -> Result<String, String> {
    if value.contains('T') {
        // The `+` of a time zone arrives as a space if it was not escaped.
        Ok(value.replace(' ', "+"))
    } else if value.parse::<NaiveDate>().is_ok() {
        Ok(format!("{value}T00:00:00Z"))
    } else if value.parse::<DateTime>().is_ok() {
        Ok(value.to_owned())
    } else {
        Err("is not a time; write it like 2026-01-31T12:00:00Z".to_owned())
    }
}

/// Refuses a query on a route that takes none. Such a route has no [`Query`] to do it, and
/// `?dryRun=true` must not pass unnoticed where it has no effect.
pub fn refuse_if_unexpected(request: &Request) -> ApiResult<()> {
    let query = request.uri().query().unwrap_or_default();
    if let Some((name, _)) = form_urlencoded::parse(query.as_bytes()).next()
        && takes_no_query(request)
    {
        let message = "this route takes no parameters; remove it";
        return Err(ValidationErrors::of(printable(&name), message).into());
    }
    Ok(())
}

/// Only the routes of `v1` are in the OpenAPI document, so this is false for all others.
fn takes_no_query(request: &Request) -> bool {
    static OPERATIONS: LazyLock<HashSet<String>> = LazyLock::new(operations_without_query);
    let Some(route) = request.extensions().get::<MatchedPath>() else {
        return false;
    };
    OPERATIONS.contains(&format!("{} {}", request.method(), route.as_str()))
}

/// Names each like `GET /api/v1/health`. The whole document would take megabytes to keep.
fn operations_without_query() -> HashSet<String> {
    let document: Value = serde_json::from_str(&super::document()).unwrap_or_default();
    let mut names = HashSet::new();
    for (path, operations) in document["paths"].as_object().into_iter().flatten() {
        for (method, operation) in operations.as_object().into_iter().flatten() {
            if !takes_query(operation) {
                names.insert(format!("{} {path}", method.to_uppercase()));
            }
        }
    }
    names
}

fn takes_query(operation: &Value) -> bool {
    let Some(parameters) = operation["parameters"].as_array() else {
        return false;
    };
    parameters
        .iter()
        .any(|parameter| parameter["in"] == "query")
}
