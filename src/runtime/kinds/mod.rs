//! The kinds that Regatta can run, a file for each.

pub mod job;

use serde_json::Value;

use super::{Json, Kind, Runtime};

pub const ALL: &[&dyn Runtime] = &[&job::Job];

pub const POD: Kind = Kind { api_version: "v1", name: "Pod", plural: "pods" };
const COMPANIONS: &[Kind] = &[
    Kind { api_version: "v1", name: "ConfigMap", plural: "configmaps" },
    Kind { api_version: "v1", name: "Secret", plural: "secrets" },
];

pub fn find(api_version: &str, kind: &str) -> Option<&'static dyn Runtime> {
    ALL.iter().copied().find(|runtime| (runtime.kind().api_version, runtime.kind().name) == (api_version, kind))
}

pub fn of(object: &Value) -> Option<&'static dyn Runtime> {
    find(object["apiVersion"].text(), object["kind"].text())
}

/// Any kind that Regatta creates or reads.
pub fn known(api_version: &str, kind: &str) -> Option<Kind> {
    let all = ALL.iter().map(|runtime| runtime.kind()).chain(COMPANIONS.iter().copied()).chain([POD]);
    all.into_iter().find(|known| (known.api_version, known.name) == (api_version, kind))
}
