//! Merges one pod template over another, as `kubectl patch` would.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::mem::discriminant;

use serde_json::Value;

use crate::json::Json;

/// Merges `overlay` into `template`. A container of the overlay that has no name, or is named
/// `main`, stands for `main_container`.
pub fn merge(template: &mut Value, overlay: &Value, main_container: &str) {
    let mut overlay = overlay.clone();
    for container in overlay.items_at_mut("/spec/containers") {
        let can_have_name = container.is_object() || container.is_null();
        if can_have_name && matches!(container["name"].text(), "" | "main") {
            container["name"] = main_container.into();
        }
    }
    merge_field(template, &[&overlay], "");
}

/// Appends to one of a pod's lists the items that it does not hold yet.
pub fn add_missing(pod: &mut Value, list: &str, items: &[Value]) {
    if items.is_empty() {
        return;
    }
    let mut present: HashSet<&Value> = pod[list].items().iter().collect();
    let mut missing = Vec::new();
    for item in items {
        if present.insert(item) {
            missing.push(item.clone());
        }
    }
    for item in missing {
        pod[list].push(item);
    }
}

/// Has the effect of merging the overlays one after another.
///
/// The overlays come all at once because an overlay may name one container many times. That
/// container's lists are then indexed once, and not once for each mention.
fn merge_field(target: &mut Value, overlays: &[&Value], field: &str) {
    let runs_of_one_type =
        overlays.chunk_by(|one, next| discriminant::<Value>(one) == discriminant::<Value>(next));
    for alike in runs_of_one_type {
        match (alike[0], ListRule::of(field)) {
            (Value::Null, _) => {}
            (Value::Object(_), _) => merge_maps(target, alike),
            (Value::Array(_), Some(rule)) => merge_lists(target, alike, rule),
            _ => target.clone_from(alike[alike.len() - 1]),
        }
    }
}

fn merge_maps(target: &mut Value, maps: &[&Value]) {
    if !target.is_object() {
        *target = Value::Object(Default::default());
    }
    let mut by_key: BTreeMap<&str, Vec<&Value>> = BTreeMap::new();
    for &map in maps {
        for (key, value) in map.entries() {
            if !value.is_null() {
                by_key.entry(key.as_str()).or_default().push(value);
            }
        }
    }
    for (key, values) in by_key {
        merge_field(&mut target[key], &values, key);
    }
}

fn merge_lists(target: &mut Value, mut lists: &[&Value], rule: ListRule) {
    if !target.is_array() {
        target.clone_from(lists[0]);
        lists = &lists[1..];
    }
    let Value::Array(merged) = target else { return };
    let items: Vec<&Value> = lists.iter().flat_map(|list| list.items()).collect();

    // For each identity among the new items, this lists where the merged list has it, in order.
    let mut places: HashMap<&Value, VecDeque<usize>> = HashMap::new();
    for &item in &items {
        places.entry(rule.identity(item)).or_default();
    }
    for (place, known) in merged.iter().enumerate() {
        if let Some(same) = places.get_mut::<Value>(rule.identity(known)) {
            same.push_back(place);
        }
    }

    // Merging into items and removing them are put off, so that the places stay valid.
    let mut to_merge: BTreeMap<usize, Vec<&Value>> = BTreeMap::new();
    let mut outdated: HashSet<usize> = HashSet::new();
    for item in items {
        let same = places.entry(rule.identity(item)).or_default();
        match (same.front().copied(), rule.on_match) {
            (Some(_), OnMatch::Merge) if item.is_null() => {}
            (Some(place), OnMatch::Merge) => to_merge.entry(place).or_default().push(item),
            (Some(place), OnMatch::Replace) => merged[place].clone_from(item),
            (Some(_), OnMatch::MoveToEnd) | (None, _) => {
                if let Some(old_place) = same.pop_front() {
                    outdated.insert(old_place);
                }
                same.push_back(merged.len());
                merged.push(item.clone());
            }
        }
    }
    for (place, overlays) in to_merge {
        merge_field(&mut merged[place], &overlays, "");
    }
    remove_places(merged, &outdated);
}

fn remove_places(list: &mut Vec<Value>, places: &HashSet<usize>) {
    let old_items = std::mem::take(list);
    for (place, item) in old_items.into_iter().enumerate() {
        if !places.contains(&place) {
            list.push(item);
        }
    }
}

/// How the items of two lists are matched. A list without a rule is replaced.
#[derive(Clone, Copy)]
struct ListRule {
    /// The field that identifies an item. Without one, only equal items match.
    key: Option<&'static str>,
    on_match: OnMatch,
}

/// What happens to an item that an item of the overlay matches.
#[derive(Clone, Copy)]
enum OnMatch {
    Merge,
    /// The item is replaced whole, so that no part of ours can be kept and another changed.
    Replace,
    /// The item is replaced and goes last, so that a variable comes after whatever its new value
    /// refers to.
    MoveToEnd,
}

impl ListRule {
    fn of(field: &str) -> Option<Self> {
        let rule = match field {
            "containers" | "initContainers" => Self::by_key("name", OnMatch::Merge),
            "env" => Self::by_key("name", OnMatch::MoveToEnd),
            "volumes" | "imagePullSecrets" => Self::by_key("name", OnMatch::Replace),
            "volumeMounts" => Self::by_key("mountPath", OnMatch::Replace),
            "ports" => Self::by_key("containerPort", OnMatch::Replace),
            "tolerations" | "envFrom" => Self {
                key: None,
                on_match: OnMatch::Replace,
            },
            _ => return None,
        };
        Some(rule)
    }

    fn by_key(key: &'static str, on_match: OnMatch) -> Self {
        Self {
            key: Some(key),
            on_match,
        }
    }

    fn identity(self, item: &Value) -> &Value {
        match self.key {
            Some(key) => &item[key],
            None => item,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn variable(name: &str, value: &str) -> Value {
        json!({"name": name, "value": value})
    }

    fn pod(containers: Value) -> Value {
        json!({"spec": {"containers": containers}})
    }

    #[test]
    fn a_variable_that_is_set_again_moves_to_the_end() {
        let mut template =
            pod(json!([{"name": "app", "env": [variable("A", "1"), variable("B", "1")]}]));
        let env = json!([variable("A", "2"), variable("C", "2"), variable("A", "3")]);
        merge(&mut template, &pod(json!([{"env": env}])), "app");
        let expected = json!([variable("B", "1"), variable("C", "2"), variable("A", "3")]);
        assert_eq!(template, pod(json!([{"name": "app", "env": expected}])));
    }

    #[test]
    fn a_mount_is_replaced_whole_and_in_its_place() {
        let mounts =
            json!([{"mountPath": "/a", "name": "old", "readOnly": true}, {"mountPath": "/b"}]);
        let mut template = pod(json!([{"name": "app", "volumeMounts": mounts}]));
        merge(
            &mut template,
            &pod(json!([{"volumeMounts": [{"mountPath": "/a", "name": "new"}]}])),
            "app",
        );
        let expected = json!([{"mountPath": "/a", "name": "new"}, {"mountPath": "/b"}]);
        assert_eq!(template["spec"]["containers"][0]["volumeMounts"], expected);
    }

    #[test]
    fn only_missing_items_are_added_and_no_empty_list_is_made() {
        let mut spec = json!({"tolerations": [{"key": "a"}]});
        add_missing(
            &mut spec,
            "tolerations",
            &[
                json!({"key": "b"}),
                json!({"key": "a"}),
                json!({"key": "b"}),
            ],
        );
        add_missing(&mut spec, "imagePullSecrets", &[]);
        assert_eq!(spec, json!({"tolerations": [{"key": "a"}, {"key": "b"}]}));
    }

    /// States the rules in the plainest way, with a search for each item.
    fn merge_by_searching(target: &mut Value, overlay: &Value, field: &str) {
        match (overlay, ListRule::of(field)) {
            (Value::Null, _) => {}
            (Value::Object(fields), _) => {
                if !target.is_object() {
                    *target = json!({});
                }
                for (key, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                    merge_by_searching(&mut target[key], value, key);
                }
            }
            (Value::Array(items), Some(rule)) if target.is_array() => {
                let list = target.as_array_mut().unwrap();
                for item in items {
                    let found = list
                        .iter()
                        .position(|known| rule.identity(known) == rule.identity(item));
                    match (found, rule.on_match) {
                        (Some(place), OnMatch::Merge) => {
                            merge_by_searching(&mut list[place], item, "")
                        }
                        (Some(place), OnMatch::Replace) => list[place].clone_from(item),
                        (Some(place), OnMatch::MoveToEnd) => {
                            list.remove(place);
                            list.push(item.clone());
                        }
                        (None, _) => list.push(item.clone()),
                    }
                }
            }
            _ => target.clone_from(overlay),
        }
    }

    /// Makes a list with few names, so that items often match, or null for a field left out.
    fn any_list() -> impl Strategy<Value = Value> {
        let item =
            (0..3_u8, 0..3_u8).prop_map(|(name, value)| json!({"name": name, "value": value}));
        prop::option::of(prop::collection::vec(item, 0..5)).prop_map(|items| json!(items))
    }

    fn any_pod() -> impl Strategy<Value = Value> {
        let container = (0..3_u8, any_list(), any_list())
            .prop_map(|(name, env, args)| json!({"name": name, "env": env, "args": args}));
        let containers = prop::collection::vec(container, 0..5);
        (containers, any_list(), any_list()).prop_map(|(containers, volumes, tolerations)| {
            json!({"containers": containers, "volumes": volumes, "tolerations": tolerations})
        })
    }

    proptest! {
        #![proptest_config(regatta_model::seeded())]

        #[test]
        fn merging_by_index_gives_what_searching_gives(base in any_pod(), overlay in any_pod()) {
            let mut expected = base.clone();
            merge_by_searching(&mut expected, &overlay, "");
            let mut merged = base;
            merge_field(&mut merged, &[&overlay], "");
            prop_assert_eq!(merged, expected);
        }
    }
}
