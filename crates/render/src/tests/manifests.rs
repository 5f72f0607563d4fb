//! Tests of what Regatta changes in a manifest, and of manifests that are damaged.

use proptest::prelude::*;
use regatta_model::units::quantity::Quantity;
use serde_json::{Value, json};

use super::support::{assert_warns, find, manifest, manifests, planned, rendered};
use crate::Json;

#[test]
fn a_manifests_overrides_are_listed_and_its_own_names_follow_it() {
    let mut given = manifest("JobSet");
    let container = given.make("/spec/replicatedJobs/0/template/spec/template/spec/containers/0");
    container["command"] = json!(["run", "--at=sample-workers-0-0.sample:80", "sample-data"]);
    container["envFrom"] = json!([
        {"configMapRef": {"name": "settings"}},
        {"configMapRef": {"name": "in-cluster"}},
    ]);
    let config_map = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "settings"},
        "data": {"A": 1},
    });

    let made = rendered(&json!({"manifest": given, "configMaps": [config_map]}));
    let workload = &made.workloads[0];
    let copy = &made.companions[0];

    let renamed = "--at=regatta-j1-1-workers-0-0.regatta-j1-1:80";
    assert_eq!(
        *find(workload, "command")[0],
        json!(["run", renamed, "sample-data"])
    );
    let to_copy = json!({"name": copy["metadata"]["name"]});
    let untouched = json!({"name": "in-cluster"});
    assert_eq!(find(workload, "configMapRef"), [&to_copy, &untouched]);
    assert_eq!(copy["data"], json!({"A": "1"}));
    assert_eq!(
        find(workload, "env")[0][0],
        json!({"name": "FLAG", "value": "no"})
    );

    for subject in [
        "metadata.name",
        "spec.failurePolicy",
        "restartPolicy",
        "`settings`",
        "Host names",
    ] {
        assert_warns(&made, subject);
    }
}

/// Lists the JSON pointers to all that is inside the value at `here`, and then `here` itself.
fn pointers(value: &Value, here: String) -> Vec<String> {
    let mut all = Vec::new();
    for (index, item) in value.items().iter().enumerate() {
        all.extend(pointers(item, format!("{here}/{index}")));
    }
    for (key, field) in value.entries() {
        all.extend(pointers(field, format!("{here}/{key}")));
    }
    all.push(here);
    all
}

/// Lists values that are wrong for most fields.
fn junk_values() -> Vec<Value> {
    vec![
        json!(null),
        json!(-3),
        json!(0),
        json!(4_000_000_000_u64),
        json!(""),
        json!([]),
        json!([[1]]),
        json!({}),
        json!(true),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, ..regatta_model::seeded() })]

    #[test]
    fn a_damaged_manifest_is_refused_or_charged(
        sample in prop::sample::select(manifests()),
        place in any::<prop::sample::Index>(),
        junk in prop::sample::select(junk_values()),
    ) {
        let places = pointers(&sample, String::new());
        let mut damaged = sample;
        *damaged.make(place.get::<String>(&places)) = junk;
        if let Ok(plan) = planned(&json!({"manifest": damaged})) {
            prop_assert!(plan.requests.get("cpu") > Some(Quantity::ZERO));
            prop_assert!(plan.requests.get("memory") > Some(Quantity::ZERO));
        }
    }
}
