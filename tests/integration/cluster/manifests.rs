//! Manifests as people have them: exported from a cluster, with a Service, or with a helper.

use http::Method;
use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::marks::Marks;
use crate::support::{IMAGE, assert_holds, check, eventually, text, with};

fn container(name: &str, script: &str) -> Value {
    json!({
        "name": name,
        "image": IMAGE,
        "command": ["sh", "-c", format!("trap 'exit 143' TERM; {script}")],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
    })
}

fn job_manifest(containers: &[Value], spec: Value) -> Value {
    let template = json!({"spec": {"restartPolicy": "Never", "containers": containers}});
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "grid"},
        "spec": with(json!({"template": template}), spec),
    })
}

#[tokio::test]
async fn what_a_cluster_exports_runs_again() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let original = job_manifest(&[container("work", "echo once more")], json!({}));
    namespace.call(Method::POST, "jobs", original).await;
    eventually(async || {
        let status = namespace.list("jobs").await[0]["status"].take();
        check(status["succeeded"] == 1, status)
    })
    .await;

    let job_list = namespace.call(Method::GET, "jobs", Value::Null).await;
    let pod_list = namespace.call(Method::GET, "pods", Value::Null).await;
    for (list, dropped) in [(job_list, "controller-uid"), (pod_list, "spec.nodeName")] {
        let accepted = server.post("/jobs", list).await.expect(201);
        assert_holds(&accepted["warnings"].to_string(), dropped);
        let id = text(&accepted["id"]);
        server.reaches(id, "succeeded").await;
        assert_eq!(server.log(id, "").await, "once more\n");
    }
}

#[tokio::test]
async fn two_jobs_from_one_file_each_find_their_own_pods_through_its_service() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let script = "if [ $JOB_COMPLETION_INDEX = 0 ]; then nc -l -p 5000 -e sh -c 'head -n 1 >&2'
        else until echo $REGATTA_JOB_ID | nc grid-0.mesh 5000 2>/dev/null; do sleep 0.5; done; fi";
    let spec = json!({
        "completionMode": "Indexed",
        "completions": 2,
        "parallelism": 2,
        "template": {"spec": {"subdomain": "mesh"}},
    });
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "mesh"},
        "spec": {"clusterIP": "None", "selector": {"job-name": "grid"}},
    });
    let file = format!(
        "{service}\n---\n{}",
        job_manifest(&[container("work", script)], spec)
    );
    let run = async || {
        let accepted = server.post_raw("/jobs", file.clone()).await.expect(201);
        let id = text(&accepted["id"]);
        server.reaches(id, "succeeded").await;
        assert_eq!(server.log(id, "task=main-0").await, format!("{id}\n"));
        namespace.is_cleared_of(id).await;
    };
    tokio::join!(run(), run());
}

#[tokio::test]
async fn a_helper_that_keeps_a_job_alive_is_named_and_a_main_container_ends_it() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let containers = [
        container("work", "true"),
        container("shipper", "sleep 600 & wait"),
    ];
    let manifest = job_manifest(&containers, json!({}));

    let lingering = server.submit(manifest.clone()).await;
    eventually(async || {
        let message = server.job(&lingering).await["reason"]["message"].take();
        check(text(&message).contains("shipper is still running"), message)
    })
    .await;
    server
        .run(json!({"manifest": manifest, "mainContainer": "work"}))
        .await;
}

#[tokio::test]
async fn only_unfinished_indexes_run_again_after_a_preemption() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let marks = Marks::on(&server).await;
    // The third index exits 0 when it is stopped, which does not make it finished.
    let script = "trap 'exit 0' TERM; start=$JOB_COMPLETION_INDEX/$REGATTA_ATTEMPT
        echo $start >> /marks/starts; [ $start != 2/1 ] || { sleep 600 & wait; }";
    let spec = json!({"completionMode": "Indexed", "completions": 4});
    let manifest = job_manifest(&[container("work", script)], spec);
    let id = server
        .submit(json!({"manifest": manifest, "volumes": Marks::volumes()}))
        .await;
    marks.reach("starts", 3).await;
    server.act(&id, "preempt").await;
    server.reaches(&id, "succeeded").await;
    assert_eq!(marks.read("starts"), ["0/1", "1/1", "2/1", "2/2", "3/2"]);
}
