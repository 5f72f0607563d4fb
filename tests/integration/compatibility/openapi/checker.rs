//! Finds the changes between two OpenAPI documents that would break a program written for the older
//! one.
//!
//! The rules depend on the direction. The server has to take every request that it took before, and
//! may give only answers that it could have given before. In both directions, new optional fields
//! are allowed.

use serde_json::{Value, json};

use crate::compatibility::comparison::{differences, exactly};

const LOWER_BOUNDS: [&str; 5] = [
    "minimum",
    "exclusiveMinimum",
    "minLength",
    "minItems",
    "minProperties",
];
const UPPER_BOUNDS: [&str; 5] = [
    "maximum",
    "exclusiveMaximum",
    "maxLength",
    "maxItems",
    "maxProperties",
];
/// Any change to one of these counts as narrowing, since there is no general way to tell.
const OTHER_CONSTRAINTS: [&str; 5] = ["pattern", "const", "multipleOf", "uniqueItems", "not"];

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    Request,
    Response,
}

struct Checker<'a> {
    released: &'a Value,
    current: &'a Value,
    /// The schemas that are being compared further up, so that a schema may refer to itself.
    ancestors: Vec<[Value; 2]>,
}

/// Gives a sentence for each change that would break a program.
pub fn breaks(released: &Value, current: &Value) -> Vec<String> {
    let mut checker = Checker {
        released,
        current,
        ancestors: Vec::new(),
    };
    let mut found = Vec::new();
    for (path, methods) in fields(&released["paths"]) {
        for (method, old) in fields(methods) {
            let place = format!("{method} {path}");
            match current["paths"][path].get(method) {
                Some(new) => found.extend(checker.operation(&place, old, new)),
                None => found.push(format!("{place}: the route is gone")),
            }
        }
    }
    // Generated clients name their types after the schemas, and their functions after the
    // operations.
    for (name, _) in fields(&released["components"]["schemas"]) {
        if current["components"]["schemas"].get(name).is_none() {
            found.push(format!("schema {name}: its name is gone"));
        }
    }
    found
}

impl Checker<'_> {
    fn operation(&mut self, place: &str, old: &Value, new: &Value) -> Vec<String> {
        let mut found = self.parameters(place, list(&old["parameters"]), list(&new["parameters"]));
        for keyword in ["operationId", "security"] {
            if old[keyword] != new[keyword] {
                found.push(format!("{place}: its {keyword} has changed"));
            }
        }

        let old_body = resolve(self.released, &old["requestBody"]);
        let new_body = resolve(self.current, &new["requestBody"]);
        if new_body["required"] == true && old_body["required"] != true {
            found.push(format!("{place} request: it is now required"));
        }
        let request = format!("{place} request");
        found.extend(self.each_schema(
            &request,
            &old_body["content"],
            &new_body["content"],
            Direction::Request,
        ));

        for (status, old_response) in fields(&old["responses"]) {
            let place = format!("{place} response {status}");
            let Some(new_response) = new["responses"].get(status) else {
                found.push(format!("{place}: it is gone"));
                continue;
            };
            let old_response = resolve(self.released, old_response);
            let new_response = resolve(self.current, new_response);
            for part in ["content", "headers"] {
                found.extend(self.each_schema(
                    &place,
                    &old_response[part],
                    &new_response[part],
                    Direction::Response,
                ));
            }
        }
        found
    }

    fn parameters(&mut self, place: &str, old: &[Value], new: &[Value]) -> Vec<String> {
        let title = |parameter: &Value| {
            let location = parameter["in"].as_str().unwrap();
            format!(
                "{place} {location} parameter {}",
                parameter["name"].as_str().unwrap()
            )
        };
        let mut found = Vec::new();
        for before in old {
            let place = title(before);
            let Some(after) = new.iter().find(|after| title(after) == place) else {
                found.push(format!("{place}: it is gone"));
                continue;
            };
            if before["style"] != after["style"] || before["explode"] != after["explode"] {
                found.push(format!("{place}: it is written in another way"));
            }
            found.extend(self.schema(
                &place,
                &before["schema"],
                &after["schema"],
                Direction::Request,
            ));
        }
        for after in new.iter().filter(|after| after["required"] == true) {
            let place = title(after);
            if !old
                .iter()
                .any(|before| title(before) == place && before["required"] == true)
            {
                found.push(format!("{place}: it is now required"));
            }
        }
        found
    }

    /// Compares two maps of media types, or of headers.
    fn each_schema(
        &mut self,
        place: &str,
        old: &Value,
        new: &Value,
        direction: Direction,
    ) -> Vec<String> {
        let mut found = Vec::new();
        for (name, before) in fields(old) {
            let place = format!("{place} {name}");
            match new.get(name) {
                Some(after) => found.extend(self.schema(
                    &place,
                    &before["schema"],
                    &after["schema"],
                    direction,
                )),
                None => found.push(format!("{place}: it is gone")),
            }
        }
        found
    }

    /// Null stands for a schema that is not given, which allows anything.
    fn schema(
        &mut self,
        place: &str,
        old: &Value,
        new: &Value,
        direction: Direction,
    ) -> Vec<String> {
        let pair = [old.clone(), new.clone()];
        if (old.is_null() && new.is_null()) || self.ancestors.contains(&pair) {
            return Vec::new();
        }
        self.ancestors.push(pair);
        let old_forms = forms(self.released, old);
        let new_forms = forms(self.current, new);
        let mut found = Vec::new();
        match direction {
            Direction::Request => {
                if !old["default"].is_null() {
                    found.extend(differences(
                        &format!("{place}: its default"),
                        &old["default"],
                        &new["default"],
                        exactly,
                    ));
                }
                for before in &old_forms {
                    let candidates = new_forms.iter().filter(|after| has_room_for(after, before));
                    let closest = candidates
                        .map(|after| self.form(place, before, after, direction))
                        .min_by_key(Vec::len);
                    let lost = || {
                        vec![format!(
                            "{place}: it no longer takes the type {}",
                            before["type"]
                        )]
                    };
                    found.extend(closest.unwrap_or_else(lost));
                }
            }
            Direction::Response => {
                for after in &new_forms {
                    let candidates = old_forms
                        .iter()
                        .filter(|before| has_room_for(before, after));
                    let closest = candidates
                        .map(|before| self.form(place, before, after, direction))
                        .min_by_key(Vec::len);
                    let gained = || {
                        vec![format!(
                            "{place}: it can now have the type {}",
                            after["type"]
                        )]
                    };
                    found.extend(closest.unwrap_or_else(gained));
                }
            }
        }
        self.ancestors.pop();
        found
    }

    /// Compares two forms of the same type.
    fn form(&mut self, place: &str, old: &Value, new: &Value, direction: Direction) -> Vec<String> {
        let mut problems = enum_problems(old, new, direction);
        if old["format"] != new["format"] {
            problems.push("its format has changed".to_owned());
        }
        if direction == Direction::Request {
            problems.extend(
                narrowed_constraints(old, new).map(|keyword| format!("its {keyword} is narrower")),
            );
        }
        let mut found: Vec<_> = problems
            .iter()
            .map(|problem| format!("{place}: {problem}"))
            .collect();

        for (name, before) in fields(&old["properties"]) {
            let place = format!("{place} .{name}");
            match new["properties"].get(name) {
                Some(after) => found.extend(self.schema(&place, before, after, direction)),
                None => found.push(format!("{place}: it is gone")),
            }
        }
        let (names, change) = match direction {
            Direction::Request => (only_in(&new["required"], &old["required"]), "required"),
            Direction::Response => (only_in(&old["required"], &new["required"]), "optional"),
        };
        found.extend(
            names
                .iter()
                .map(|name| format!("{place} .{}: it is now {change}", name.as_str().unwrap())),
        );
        for part in ["items", "additionalProperties", "propertyNames"] {
            found.extend(self.schema(
                &format!("{place} {part}"),
                &old[part],
                &new[part],
                direction,
            ));
        }
        found
    }
}

fn enum_problems(old: &Value, new: &Value, direction: Direction) -> Vec<String> {
    let old_values = &old["enum"];
    let new_values = &new["enum"];
    let mut problems = Vec::new();
    if old_values.is_array() && new_values.is_array() {
        problems.extend(
            only_in(old_values, new_values)
                .iter()
                .map(|value| format!("the value {value} is gone")),
        );
        if direction == Direction::Response {
            problems.extend(
                only_in(new_values, old_values)
                    .iter()
                    .map(|value| format!("its closed list gains {value}")),
            );
        }
    } else if new_values.is_array() && direction == Direction::Request {
        problems.push("it is now a closed list".to_owned());
    } else if old_values.is_array() && direction == Direction::Response {
        problems.push("it is no longer a closed list".to_owned());
    }
    problems
}

fn narrowed_constraints(old: &Value, new: &Value) -> impl Iterator<Item = &'static str> {
    let lowest = |form: &Value, keyword: &str| form[keyword].as_f64().unwrap_or(f64::NEG_INFINITY);
    let highest = |form: &Value, keyword: &str| form[keyword].as_f64().unwrap_or(f64::INFINITY);
    let raised = LOWER_BOUNDS
        .into_iter()
        .filter(move |&keyword| lowest(new, keyword) > lowest(old, keyword));
    let lowered = UPPER_BOUNDS
        .into_iter()
        .filter(move |&keyword| highest(new, keyword) < highest(old, keyword));
    let changed = OTHER_CONSTRAINTS
        .into_iter()
        .filter(move |&keyword| !new[keyword].is_null() && new[keyword] != old[keyword]);
    raised.chain(lowered).chain(changed)
}

/// The forms that a value of this schema can take. Each has at most one type, and no reference or
/// choice at its top.
fn forms(document: &Value, schema: &Value) -> Vec<Value> {
    let schema = resolve(document, schema);
    if schema.as_bool() == Some(false) {
        return Vec::new();
    }
    if let Some(choices) = schema["oneOf"].as_array().or(schema["anyOf"].as_array()) {
        return choices
            .iter()
            .flat_map(|choice| forms(document, choice))
            .collect();
    }
    if let Some(parts) = schema["allOf"].as_array() {
        let mut combined = vec![json!({})];
        for part in parts {
            let additions = forms(document, part);
            combined = combined
                .iter()
                .flat_map(|form| additions.iter().map(move |more| merged(form, more)))
                .collect();
        }
        return combined;
    }
    match schema["type"].as_array() {
        Some(types) => types
            .iter()
            .map(|single| merged(schema, &json!({"type": single})))
            .collect(),
        None => vec![schema.clone()],
    }
}

fn merged(form: &Value, more: &Value) -> Value {
    let mut all = form.clone();
    for (keyword, value) in fields(more) {
        match keyword.as_str() {
            "required" => all[keyword] = Value::Array([list(&form[keyword]), list(value)].concat()),
            "properties" => {
                for (name, property) in fields(value) {
                    all[keyword][name] = property.clone();
                }
            }
            _ => all[keyword] = value.clone(),
        }
    }
    all
}

fn has_room_for(wider: &Value, narrower: &Value) -> bool {
    wider["type"].is_null() || wider["type"] == narrower["type"]
}

/// A reference that leads nowhere gives null, which the comparison then reports as a change.
fn resolve<'a>(document: &'a Value, value: &'a Value) -> &'a Value {
    static NOTHING: Value = Value::Null;
    match value["$ref"].as_str() {
        Some(reference) => resolve(
            document,
            document
                .pointer(reference.trim_start_matches('#'))
                .unwrap_or(&NOTHING),
        ),
        None => value,
    }
}

fn fields(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}

fn list(array: &Value) -> &[Value] {
    array.as_array().map(Vec::as_slice).unwrap_or_default()
}

fn only_in(these: &Value, others: &Value) -> Vec<Value> {
    list(these)
        .iter()
        .filter(|item| !list(others).contains(item))
        .cloned()
        .collect()
}
