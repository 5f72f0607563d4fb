//! Tests of the host names and Services that follow a run's name.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::support::{assert_warns, changed, find, invalid_fields, rendered};
use crate::Rendered;

fn template(container: Value) -> Value {
    let main = changed(json!({"name": "pytorch", "image": "x"}), container);
    json!({"spec": {"containers": [main]}})
}

/// Makes a PyTorchJob named `gpt` in the namespace `lab`.
fn pytorch_job(container: Value) -> Value {
    let role = json!({"replicas": 1, "template": template(container)});
    json!({
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "metadata": {"name": "gpt", "namespace": "lab"},
        "spec": {"pytorchReplicaSpecs": {"Master": role, "Worker": role}},
    })
}

/// Makes an Indexed Job named `grid`, whose pods are under the subdomain `mesh`.
fn indexed_job(container: Value) -> Value {
    let template = changed(template(container), json!({"spec": {"subdomain": "mesh"}}));
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "grid"},
        "spec": {"completionMode": "Indexed", "completions": 2, "template": template},
    })
}

fn service(spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "mesh"}, "spec": spec})
}

fn first_argument(made: &Rendered) -> String {
    let argument = &find(&made.workloads[0], "args")[0][0];
    argument.as_str().unwrap().replace("regatta-j1-1", "RUN")
}

fn renamed_in_pytorch_job(text: &str) -> String {
    let manifest = pytorch_job(json!({"args": [text]}));
    first_argument(&rendered(&json!({"manifest": manifest})))
}

#[test]
fn a_pods_host_name_follows_the_run_however_it_is_written() {
    for (given, expected) in [
        ("gpt-master-0", "RUN-master-0"),
        ("tcp://gpt-master-0:29500/x", "tcp://RUN-master-0:29500/x"),
        ("gpt-worker-0,gpt-worker-1", "RUN-worker-0,RUN-worker-1"),
        ("ssh gpt-worker-$i ls", "ssh RUN-worker-$i ls"),
        ("f'gpt-worker-{rank}'", "f'RUN-worker-{rank}'"),
        ("${ADDR:-gpt-master-0}", "${ADDR:-RUN-master-0}"),
        ("gpt-master-0.lab", "RUN-master-0.ns"),
        ("nats://gpt-master-0:4222/x", "nats://RUN-master-0:4222/x"),
        ("wss://gpt-master-0.lab/x", "wss://RUN-master-0.ns/x"),
        (
            "gpt-master-0.lab.svc.cluster.local",
            "RUN-master-0.ns.svc.cluster.local",
        ),
    ] {
        assert_eq!(renamed_in_pytorch_job(given), expected);
    }
}

#[test]
fn paths_buckets_and_other_jobs_hosts_stay_as_they_are() {
    for text in [
        "/saved/gpt-master-0/best.pt",
        "s3://gpt-master-0/data",
        "s3://models/gpt-master-0",
        "--log-dir=gpt-master-0",
        "gpt-master-0.log",
        "gpt-master-0.other.svc",
        "big-gpt-master-0",
        "gpt-master-0-old",
        "--model gpt",
    ] {
        assert_eq!(renamed_in_pytorch_job(text), text);
    }
}

#[test]
fn config_maps_are_renamed_and_files_are_only_warned_of() {
    let made = rendered(&json!({
        "manifest": pytorch_job(json!({"envFrom": [{"configMapRef": {"name": "peers"}}]})),
        "configMaps": [{
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "peers"},
            "data": {"LEADER": "gpt-master-0"},
        }],
        "files": {"run.py": "connect('gpt-worker-0')"},
    }));
    assert_eq!(
        find(&json!(made.companions), "LEADER"),
        ["regatta-j1-1-master-0"]
    );
    assert_warns(&made, "`gpt-master-0` becomes `RUN-master-0`");
    assert_warns(&made, "`run.py` names the host `gpt-worker-0`");
}

#[test]
fn each_run_has_its_own_copy_of_a_service_that_selects_its_pods() {
    let made = rendered(&json!({
        "manifest": indexed_job(json!({"args": ["grid-0.mesh --shard grid-1 mesh:8b"]})),
        "services": [service(json!({"clusterIP": "None", "selector": {"job-name": "grid"}}))],
    }));
    let copy = &made.companions[0];
    assert_eq!(copy["metadata"]["name"], "regatta-j1-1-svc-0");
    assert_eq!(
        copy["spec"]["selector"],
        json!({"regatta.dev/job-id": "j1", "regatta.dev/attempt": "1"})
    );
    assert_eq!(
        find(&made.workloads[0], "subdomain"),
        ["regatta-j1-1-svc-0"]
    );
    assert_eq!(
        first_argument(&made),
        "RUN-0.RUN-svc-0 --shard grid-1 mesh:8b"
    );
}

#[test]
fn a_service_for_other_pods_is_left_out_and_one_for_the_outside_is_refused() {
    let with_service =
        |spec: Value| json!({"manifest": indexed_job(json!({})), "services": [service(spec)]});
    let made = rendered(&with_service(json!({"selector": {"app": "database"}})));
    assert!(made.companions.is_empty());
    assert_warns(&made, "selects none of this job's pods");

    assert_eq!(
        invalid_fields(&with_service(json!({"type": "NodePort"}))),
        ["services[0].spec.type"]
    );
}

/// Generates text from the pieces that host names, paths and placeholders are made of.
fn text_of_pieces(names: &'static [&'static str]) -> impl Strategy<Value = String> {
    let mut pieces = vec![
        "-", ".", "/", ":", " ", "$", "${", "$(", "$((", ")", "}", "{", "%", "\\", "é", "0", "svc",
        "master", "-worker-", "tcp://", "host=",
    ];
    pieces.extend(names);
    prop::collection::vec(prop::sample::select(pieces), 0..12).prop_map(|parts| parts.concat())
}

proptest! {
    #![proptest_config(regatta_model::seeded())]

    #[test]
    fn text_without_the_jobs_name_never_changes(text in text_of_pieces(&["lab", "gp"])) {
        prop_assert_eq!(renamed_in_pytorch_job(&text), text);
    }

    #[test]
    fn nothing_but_the_name_changes(text in text_of_pieces(&["gpt", "gpt-master-0"])) {
        // A namespace is renamed too, but only where the text names the manifest's own.
        prop_assert_eq!(renamed_in_pytorch_job(&text).replace("RUN", "gpt"), text);
    }
}
