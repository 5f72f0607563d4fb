//! Query strings, read like bodies: unknown names are refused, and faults are reported by name.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::IntoParams;
use utoipa::openapi::path::ParameterIn;

use super::App;
use super::problem::{Answer, Refusal};
use crate::model::input::{Node, decode};
use crate::model::problem::Faults;
use crate::model::text::{printable, unknown};

const LISTS: [&str; 2] = ["state", "label"];
/// True when given without a value.
const FLAGS: [&str; 3] = ["dryRun", "follow", "download"];

#[derive(Deserialize, IntoParams)]
pub struct NoMore {}

/// One or two groups of parameters.
pub struct Query<A, B = NoMore>(pub A, pub B);

impl<A: DeserializeOwned + IntoParams, B: DeserializeOwned + IntoParams> FromRequestParts<App> for Query<A, B> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Answer<Self> {
        let names = [names_of::<A>(), names_of::<B>()];
        let (mut groups, mut faults) = ([Vec::new(), Vec::new()], Faults::default());
        for (name, value) in form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()) {
            match names.iter().position(|known| known.iter().any(|known| *known == name)) {
                Some(group) => faults.check(name.as_ref(), add(&mut groups[group], &name, &value)),
                None => faults.add(printable(&name), unknown("parameter", &name, &names.concat())),
            }
        }
        faults.into_result()?;
        let [first, second] = groups.map(Node::Map);
        Ok(Self(decode(&first)?, decode(&second)?))
    }
}

fn names_of<T: IntoParams>() -> Vec<String> {
    T::into_params(|| Some(ParameterIn::Query)).into_iter().map(|parameter| parameter.name).collect()
}

fn add(entries: &mut Vec<(String, Node)>, name: &str, value: &str) -> Result<(), String> {
    let items = || value.split(',').filter(|item| !item.is_empty()).map(|item| Node::Text(item.to_owned()));
    let is_time = matches!(name, "since" | "until") || name.ends_with("After") || name.ends_with("Before");
    let node = match entries.iter_mut().find(|(known, _)| known == name) {
        Some((_, Node::List(earlier))) => {
            earlier.extend(items());
            return Ok(());
        }
        Some(_) => return Err("is given twice; keep one".to_owned()),
        None if LISTS.contains(&name) => Node::List(items().collect()),
        None if value.is_empty() && FLAGS.contains(&name) => Node::Plain("true".to_owned()),
        None if value.is_empty() => Node::Null,
        // The `+` of a time zone that was not escaped arrives as a space.
        None if is_time && value.contains('T') => Node::Text(value.replace(' ', "+")),
        None => Node::Text(value.to_owned()),
    };
    entries.push((name.to_owned(), node));
    Ok(())
}
