//! Query strings, read like bodies: unknown names are refused, and faults are reported by name.

use std::sync::LazyLock;

use axum::extract::{FromRequestParts, MatchedPath, Request};
use axum::http::request::Parts;
use regatta_model::input::{Document, decode};
use regatta_model::problem::ValidationErrors;
use regatta_model::text::{printable, unknown};
use regatta_model::{DateTime, names};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use utoipa::IntoParams;
use utoipa::openapi::path::ParameterIn;

use super::ApiState;
use super::problem::{Answer, ApiError};

const LISTS: [&str; 2] = ["state", "label"];
/// True when given without a value.
const FLAGS: [&str; 3] = ["dryRun", "follow", "download"];

#[derive(Deserialize, IntoParams)]
pub struct NoMore {}

/// One or two groups of parameters.
pub struct Query<A, B = NoMore>(pub A, pub B);

impl<A: DeserializeOwned + IntoParams, B: DeserializeOwned + IntoParams> FromRequestParts<ApiState>
    for Query<A, B>
{
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &ApiState) -> Answer<Self> {
        let names = [names_of::<A>(), names_of::<B>()];
        let (mut groups, mut faults) = ([Vec::new(), Vec::new()], ValidationErrors::default());
        for (name, value) in
            form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
        {
            match names
                .iter()
                .position(|known| known.iter().any(|known| *known == name))
            {
                Some(group) => faults.check(name.as_ref(), add(&mut groups[group], &name, &value)),
                None => faults.add(
                    printable(&name),
                    unknown("parameter", &name, &names.concat()),
                ),
            }
        }
        faults.into_result()?;
        let [first, second] = groups.map(Document::Map);
        Ok(Self(decode(&first)?, decode(&second)?))
    }
}

fn names_of<T: IntoParams>() -> Vec<String> {
    T::into_params(|| Some(ParameterIn::Query))
        .into_iter()
        .map(|parameter| parameter.name)
        .collect()
}

fn add(entries: &mut Vec<(String, Document)>, name: &str, value: &str) -> Result<(), String> {
    let items = || {
        value
            .split(',')
            .filter(|item| !item.is_empty())
            .map(|item| Document::Text(item.to_owned()))
    };
    let is_time =
        matches!(name, "since" | "until") || name.ends_with("After") || name.ends_with("Before");
    if name == "label" {
        value
            .split(',')
            .filter(|term| !term.is_empty())
            .try_for_each(|term| names::qualified(term.split('=').next().unwrap_or_default()))?;
    }
    let node = match entries.iter_mut().find(|(known, _)| known == name) {
        Some((_, Document::List(earlier))) => {
            earlier.extend(items());
            return Ok(());
        }
        Some(_) => return Err("is given twice; keep one".to_owned()),
        None if LISTS.contains(&name) => Document::List(items().collect()),
        None if value.is_empty() && FLAGS.contains(&name) => Document::Plain("true".to_owned()),
        None if value.is_empty() => Document::Null,
        // The `+` of a time zone that was not escaped arrives as a space.
        None if is_time && value.contains('T') => Document::Text(value.replace(' ', "+")),
        None if is_time && value.parse::<chrono::NaiveDate>().is_ok() => {
            Document::Text(format!("{value}T00:00:00Z"))
        }
        None if is_time && value.parse::<DateTime>().is_err() => {
            return Err("is not a time; write it like 2026-01-31T12:00:00Z".to_owned());
        }
        None => Document::Text(value.to_owned()),
    };
    entries.push((name.to_owned(), node));
    Ok(())
}

/// Refuses a query on a route that takes none: `?dryRun=true` must not pass unnoticed where it has no effect.
pub fn unexpected(request: &Request) -> Option<ApiError> {
    static DOCUMENT: LazyLock<Value> =
        LazyLock::new(|| serde_json::from_str(&super::document()).unwrap_or_default());
    let (name, _) = form_urlencoded::parse(request.uri().query()?.as_bytes()).next()?;
    let route = request.extensions().get::<MatchedPath>()?;
    let operation =
        DOCUMENT["paths"][route.as_str()].get(request.method().as_str().to_lowercase())?;
    let takes_some = operation["parameters"]
        .as_array()
        .is_some_and(|all| all.iter().any(|parameter| parameter["in"] == "query"));
    (!takes_some).then(|| {
        ValidationErrors::of(
            printable(&name),
            "this route takes no parameters; remove it",
        )
        .into()
    })
}
