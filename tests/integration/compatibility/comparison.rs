//! Compares a release's JSON with today's, which may have more fields but not fewer or other ones.

use std::mem::discriminant;

use serde_json::{Value, json};

/// How closely a field has to match.
pub enum Match {
    Exactly,
    /// This is for values that differ by their nature, such as the time of an event that happens in
    /// the test.
    ByType,
    InAnyOrder,
}

/// Chooses by a field's name and the released object that holds it.
pub type Rule = fn(&str, &Value) -> Match;

pub fn exactly(_: &str, _: &Value) -> Match {
    Match::Exactly
}

/// Gives a sentence for each difference, which begins with `place` and the path to the field.
pub fn differences(place: &str, released: &Value, current: &Value, rule: Rule) -> Vec<String> {
    let mut found = Vec::new();
    match (released, current) {
        (Value::Object(old_fields), Value::Object(new_fields)) => {
            for (name, old) in old_fields {
                let place = format!("{place} .{name}");
                let Some(new) = new_fields.get(name) else {
                    found.push(format!("{place} is gone"));
                    continue;
                };
                match rule(name, released) {
                    Match::ByType if discriminant(old) == discriminant(new) => {}
                    Match::InAnyOrder => {
                        found.extend(differences(&place, &sorted(old), &sorted(new), rule))
                    }
                    Match::Exactly | Match::ByType => {
                        found.extend(differences(&place, old, new, rule))
                    }
                }
            }
        }
        (Value::Array(old_items), Value::Array(new_items))
            if old_items.len() == new_items.len() =>
        {
            for (index, (old, new)) in old_items.iter().zip(new_items).enumerate() {
                found.extend(differences(&format!("{place}[{index}]"), old, new, rule));
            }
        }
        _ if released == current || differ_by_rounding(released, current) => {}
        _ => found.push(format!("{place} was {released}, and is {current}")),
    }
    found
}

fn sorted(list: &Value) -> Value {
    let mut list = list.clone();
    if let Some(items) = list.as_array_mut() {
        items.sort_by_key(Value::to_string);
    }
    list
}

/// The last digits of a sum depend on the order in which the database adds it up.
fn differ_by_rounding(released: &Value, current: &Value) -> bool {
    match (released.as_f64(), current.as_f64()) {
        (Some(old), Some(new)) => released.is_f64() && (old - new).abs() <= old.abs() * 1e-9,
        _ => false,
    }
}

#[test]
fn only_new_fields_and_what_the_rule_allows_may_differ() {
    let rule: Rule = |field, _| match field {
        "time" => Match::ByType,
        "set" => Match::InAnyOrder,
        _ => Match::Exactly,
    };
    let released = json!({"items": [{"hours": 0.3}], "time": "then", "set": [1, 2], "note": null});
    let allowed = json!({
        "items": [{"hours": 0.1 + 0.2, "new": 1}],
        "time": "now",
        "set": [2, 1],
        "note": null,
    });
    assert_eq!(
        differences("answer", &released, &allowed, rule),
        Vec::<String>::new()
    );

    let broken = json!({"items": [{"hours": 0.4}], "time": null, "set": [1, 2, 3]});
    let mut found = differences("answer", &released, &broken, rule);
    found.sort();
    let expected = [
        "answer .items[0] .hours was 0.3, and is 0.4",
        "answer .note is gone",
        "answer .set was [1,2], and is [1,2,3]",
        "answer .time was \"then\", and is null",
    ];
    assert_eq!(found, expected);
}
