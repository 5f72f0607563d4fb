//! Fills in a Workflow's own parameters, so that the pod policy judges the value that a field has.
//!
//! Only `{{workflow.parameters.NAME}}` with a fixed value is known before the workflow runs. Any
//! other template stays in the text, where the policy finds it.

use std::collections::HashMap;

use serde_json::Value;

use crate::json::Json;

/// The policy judges names and paths. Longer text is left as it is, so that it cannot multiply.
const LONGEST_TEXT: usize = 256;

/// Maps each parameter's name to its value, or to `None` if that is not certain.
#[derive(Default)]
pub struct Parameters(HashMap<String, Option<String>>);

impl Parameters {
    pub fn of(manifest: &Value) -> Self {
        let mut values = HashMap::new();
        let arguments = manifest.at("/spec/arguments");
        if manifest["kind"] != "Workflow" || has_ambiguous_key(arguments) {
            return Self(values);
        }
        let parameters = arguments["parameters"].items();
        if parameters.iter().any(has_ambiguous_key) {
            return Self(values);
        }
        for parameter in parameters {
            let value = parameter["value"]
                .as_str()
                .filter(|value| parameter["valueFrom"].is_null() && value.len() <= LONGEST_TEXT);
            values
                .entry(parameter["name"].text().to_owned())
                .and_modify(|earlier| *earlier = None)
                .or_insert(value.map(str::to_owned));
        }
        Self(values)
    }

    /// Returns the text with its parameters filled in, if all of them are known.
    pub fn fill_in(&self, text: &str) -> Option<String> {
        if self.0.is_empty() || text.len() > LONGEST_TEXT {
            return None;
        }
        let mut filled = String::new();
        let mut rest = text;
        while let Some((before, opened)) = rest.split_once("{{") {
            let (reference, after) = opened.split_once("}}")?;
            let name = reference.trim().strip_prefix("workflow.parameters.")?;
            filled.push_str(before);
            filled.push_str(self.0.get(name)?.as_deref()?);
            rest = after;
        }
        filled.push_str(rest);
        Some(filled)
    }
}

/// Argo reads field names in any case, so a key that is spelled oddly may hold a second value.
fn has_ambiguous_key(map: &Value) -> bool {
    let is_ordinary = |key: &str| {
        matches!(key, "valueFrom" | "globalName") || key.bytes().all(|c| c.is_ascii_lowercase())
    };
    map.entries().any(|(key, _)| !is_ordinary(key))
}
