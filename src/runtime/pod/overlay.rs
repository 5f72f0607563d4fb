//! Merging one pod template over another, as `kubectl patch` would.

use serde_json::Value;

use crate::runtime::Json;

/// A container that has no name, or is named `main`, stands for `main_container`.
pub fn merge(template: &mut Value, overlay: &Value, main_container: &str) {
    let mut overlay = overlay.clone();
    for container in overlay.pointer_mut("/spec/containers").and_then(Value::as_array_mut).into_iter().flatten() {
        if matches!(container["name"].text(), "" | "main") {
            container["name"] = main_container.into();
        }
    }
    merge_field(template, &overlay, "");
}

fn merge_field(target: &mut Value, overlay: &Value, field: &str) {
    match (overlay, identity(field)) {
        (Value::Null, _) => {}
        (Value::Object(fields), _) => {
            if !target.is_object() {
                *target = Value::Object(Default::default());
            }
            fields
                .iter()
                .filter(|(_, value)| !value.is_null())
                .for_each(|(key, value)| merge_field(&mut target[key], value, key));
        }
        (Value::Array(items), Some(key)) if target.is_array() => {
            for item in items {
                let same = |known: &Value| if key.is_empty() { known == item } else { known[key] == item[key] };
                match target.items().iter().position(same) {
                    Some(index) if field.ends_with("ontainers") => merge_field(&mut target[index], item, ""),
                    // A mount or variable is replaced whole, so that no part of ours can be kept and another changed.
                    Some(index) if field != "env" => target[index] = item.clone(),
                    Some(index) => {
                        // A variable moves to the end, after whatever its new value refers to.
                        target.as_array_mut().map(|known| known.remove(index));
                        target.push(item.clone());
                    }
                    None => target.push(item.clone()),
                }
            }
        }
        _ => target.clone_from(overlay),
    }
}

/// The key by which a list's items are matched; empty for the whole item. Other lists are replaced.
fn identity(field: &str) -> Option<&'static str> {
    match field {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "ports" => Some("containerPort"),
        "tolerations" | "envFrom" => Some(""),
        _ => None,
    }
}
