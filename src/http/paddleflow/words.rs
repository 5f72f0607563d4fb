//! PaddleFlow's names, times and amounts.

use chrono::{Local, NaiveDateTime};
use regatta_model::text::quoted;
use regatta_model::units::quantity::Quantity;
use regatta_model::units::resources::{CPU, MEMORY, MOST_NAMES, Resources, parse_amount};
use regatta_model::{DateTime, StringMap};
use serde_json::{Value, json};

use super::fields::Fields;
use super::{Answer, Failure};

const TIME: &str = "%Y-%m-%d %H:%M:%S";
const PRIORITIES: [(&str, i32); 5] = [
    ("VERY_LOW", -200),
    ("LOW", -100),
    ("NORMAL", 0),
    ("HIGH", 100),
    ("VERY_HIGH", 200),
];
/// Before the keys of the annotations that hold what Regatta has no field for.
pub const NOTE: &str = "paddleflow/";

/// The queue and the cluster `default` are `default-queue` and `default-cluster` here.
pub fn their_name(kind: &str, ours: &str) -> String {
    if ours == "default" {
        format!("default-{kind}")
    } else {
        ours.to_owned()
    }
}

pub fn our_name(kind: &str, theirs: &str) -> String {
    if theirs.is_empty() || theirs == format!("default-{kind}") {
        "default"
    } else {
        theirs
    }
    .to_owned()
}

/// Things are known by name, so the id is made from that.
pub fn id_of(kind: &str, name: &str) -> String {
    format!(
        "{kind}-{}",
        hex::encode(
            &aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, name.as_bytes()).as_ref()[..4]
        )
    )
}

pub fn time(time: impl Into<Option<DateTime>>) -> String {
    time.into()
        .map(|time| time.with_timezone(&Local).format(TIME).to_string())
        .unwrap_or_default()
}

pub fn parse_time(field: &str, text: &str, code: &'static str) -> Answer<NaiveDateTime> {
    let parsed = NaiveDateTime::parse_from_str(text, TIME)
        .ok()
        .filter(|time| (0..1 << 33).contains(&time.and_utc().timestamp()));
    parsed.ok_or_else(|| {
        Failure::of(
            code,
            format!("`{field}` must be a time like 2026-01-31 12:00:00."),
        )
    })
}

/// Adds an item's id and times, and gives it with the key that sorts the oldest first.
pub fn stamped(
    kind: &str,
    name: &str,
    timestamps: Option<&[DateTime; 2]>,
    mut item: Value,
) -> (String, Value) {
    let [created, updated] = timestamps.copied().unwrap_or_default();
    (item["id"], item["createTime"], item["updateTime"]) = (
        id_of(kind, name).into(),
        time(created).into(),
        time(updated).into(),
    );
    (order(created, name), item)
}

pub fn order(created: DateTime, name: &str) -> String {
    format!("{:020} {name}", created.timestamp_micros())
}

pub fn priority(word: &str) -> Answer<i32> {
    let found = PRIORITIES
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(word))
        .map(|(_, number)| *number);
    found.ok_or_else(|| {
        Failure::of(
            "InvalidArguments",
            format!(
                "{} is not a priority; use VERY_LOW, LOW, NORMAL, HIGH or VERY_HIGH.",
                quoted(word)
            ),
        )
    })
}

/// The nearest name.
pub fn priority_name(priority: i32) -> &'static str {
    PRIORITIES
        .iter()
        .min_by_key(|(_, number)| number.abs_diff(priority))
        .map_or("NORMAL", |(name, _)| name)
}

/// Lays `{cpu, mem, scalarResources}` over `base`. An empty `cpu` or `mem` changes nothing, and an empty scalar is removed.
pub fn amounts(fields: &Fields, base: &Resources) -> Answer<Resources> {
    let mut all = base.to_kubernetes();
    let memory = fields.given("mem")?.or(fields.given("memory")?);
    let own = [(CPU, fields.given("cpu")?), (MEMORY, memory)]
        .into_iter()
        .filter_map(|(name, text)| Some((name.to_owned(), text?)));
    let given: StringMap = fields
        .map("scalarResources")?
        .into_iter()
        .chain(own)
        .collect();
    for (name, text) in &given {
        let invalid =
            |why| Failure::of("InvalidArguments", format!("{}: {why}", fields.path(name)));
        if text.is_empty() {
            all.remove(name.as_str());
        } else {
            all.insert(name, parse_amount(name, text).map_err(invalid)?);
        }
    }
    if all.len() > MOST_NAMES {
        let message = format!(
            "{}: names more than {MOST_NAMES} resources",
            fields.path("scalarResources")
        );
        return Err(Failure::of("InvalidArguments", message));
    }
    Ok(all.into_iter().collect())
}

pub fn is_sized(resources: &Resources) -> bool {
    resources.get(CPU).is_some() && resources.get(MEMORY).is_some()
}

/// As a flavour has them, with `unset` for what is missing.
pub fn spell(resources: &Resources, unset: &str) -> Value {
    let mut scalars = resources.to_kubernetes();
    let [cpu, memory] = [CPU, MEMORY].map(|name| {
        scalars
            .remove(name)
            .as_ref()
            .map_or(unset.to_owned(), Quantity::to_string)
    });
    scalars.remove("pods");
    let mut spelt = json!({"cpu": cpu, "mem": memory});
    if !scalars.is_empty() {
        spelt["scalarResources"] = json!(scalars);
    }
    spelt
}

/// As a queue or node has them. Python reads `memory`, and Go `mem`.
pub fn spell_twice(resources: &Resources) -> Value {
    let mut spelt = spell(resources, "0");
    spelt["memory"] = spelt["mem"].clone();
    spelt
}

/// The merge patch that turns one set of amounts into another.
pub fn replacing(old: &Resources, new: &Resources) -> Value {
    let removals = old.iter().map(|(name, _)| (name.to_owned(), Value::Null));
    removals
        .chain(
            new.iter()
                .map(|(name, amount)| (name.to_owned(), json!(amount))),
        )
        .collect()
}
