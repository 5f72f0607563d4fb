//! Distributed jobs, Kubernetes manifests, volumes and the examples.

use serde_json::json;

use crate::support::server::Server;
use crate::support::{assert_holds, column, items, job, text, with};

#[tokio::test]
async fn local_ranks_get_one_address_and_their_logs_read_merged_or_singly() {
    let server = Server::local().await;
    let id = server
        .run(with(
            job("echo $RANK/$WORLD_SIZE $MASTER_ADDR"),
            json!({"framework": "pytorch", "replicas": 3}),
        ))
        .await;
    let mut lines: Vec<_> = server
        .log(&id, "")
        .await
        .lines()
        .map(str::to_owned)
        .collect();
    lines.sort();
    assert_eq!(
        lines,
        [
            "[worker-0] 0/3 127.0.0.1",
            "[worker-1] 1/3 127.0.0.1",
            "[worker-2] 2/3 127.0.0.1"
        ]
    );
    assert_eq!(server.log(&id, "task=worker-1").await, "1/3 127.0.0.1\n");
}

#[tokio::test]
async fn every_example_is_accepted() {
    let server = Server::local().await;
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples")).unwrap() {
        let path = file.unwrap().path();
        if path.is_file() {
            let example = std::fs::read(&path).unwrap();
            let dry_run = server
                .post_raw("/jobs/batch?dryRun", example)
                .await
                .expect(200);
            assert!(!items(&dry_run["objects"]).is_empty());
        }
    }
    let example = include_str!("../../../examples/tensorflow-parameter-servers.yaml");
    let created = server.post_raw("/jobs", example).await.expect(201);
    let id = text(&created["id"]).to_owned();
    server.reaches(&id, "succeeded").await;
    assert_holds(
        &server.log(&id, "task=worker-1").await,
        r#""task":{"type":"worker","index":1}"#,
    );
}

#[tokio::test]
async fn a_job_that_needs_a_missing_operator_says_which_and_holds_up_no_other() {
    let server = Server::local().await;
    server
        .patch("/queues/default", json!({"quota": {"cpu": 4}}))
        .await
        .expect(200);
    let id = server
        .submit(with(job("python job.py"), json!({"framework": "ray"})))
        .await;
    let waiting_job = server.until(&id, "/reason/code", "no_operator").await;
    assert_holds(
        text(&waiting_job["reason"]["message"]),
        "KubeRay (ray.io/v1/RayJob)",
    );
    server
        .run(with(job("true"), json!({"resources": {"cpu": 4}})))
        .await;
    let runtimes = server.read("/clusters").await["items"][0]["runtimes"].take();
    let available: Vec<_> = items(&runtimes)
        .iter()
        .filter(|runtime| runtime["available"] == true)
        .collect();
    assert_eq!(column(&json!(available), "/kind"), json!(["Job"]));
}

#[tokio::test]
async fn a_manifest_is_refused_by_its_own_paths() {
    let server = Server::idle().await;
    let pod = "apiVersion: v1\n\
               kind: Pod\n\
               metadata: {name: a, labels: {team: vision}}\n\
               spec:\n  containers: [{name: a, image: a}]\n";
    let created = server.post_raw("/jobs", pod).await.expect(201);
    assert_eq!(created["name"], "a");
    assert_eq!(created["labels"], json!({"team": "vision"}));
    assert_eq!(created["requests"]["cpu"], "1");

    let misspelt = server
        .post_raw(
            "/jobs",
            format!("{}  hostPID: true", pod.replace("image", "imgae")),
        )
        .await;
    assert_eq!(
        misspelt.faulty_fields(),
        json!([
            "spec.containers[0].image",
            "spec.containers[0].imgae",
            "spec.hostPID"
        ])
    );
    let with_secret = server
        .post_raw(
            "/jobs",
            format!("{pod}---\napiVersion: v1\nkind: Secret\nstringData: {{a: hunter2}}"),
        )
        .await;
    assert_eq!(with_secret.status, 422);
    assert!(with_secret.text().contains("/secrets"));
    assert!(!with_secret.text().contains("hunter2"));
    let reply = server
        .post_raw("/jobs", "apiVersion: apps/v1\nkind: Deployment")
        .await;
    assert_eq!(reply.faulty_fields(), json!(["kind"]));
    let reply = server
        .post_raw("/jobs", "apiVersion: ray.io/v1alpha1\nkind: RayJob")
        .await;
    assert_holds(&reply.text(), "use ray.io/v1");
    assert_eq!(server.job_count().await, 1);
}

#[tokio::test]
async fn a_volume_is_open_only_to_its_queues_and_stays_while_a_job_needs_it() {
    let server = Server::idle().await;
    server
        .post("/queues", json!({"name": "other"}))
        .await
        .expect(201);
    let reply = server
        .post(
            "/volumes",
            json!({"name": "data", "claim": "a", "hostPath": "/a"}),
        )
        .await;
    assert_eq!(reply.faulty_fields(), json!([""]));
    server
        .post(
            "/volumes",
            json!({"name": "data", "nfs": {"server": "files", "path": "/a"}, "queues": ["other"]}),
        )
        .await
        .expect(201);
    let mounting = with(
        job("true"),
        json!({"volumes": [{"name": "data", "path": "/data"}]}),
    );
    let reply = server.post("/jobs", mounting.clone()).await;
    assert_eq!(reply.faulty_fields(), json!(["volumes[0].name"]));
    let id = server
        .submit(with(mounting, json!({"queue": "other"})))
        .await;
    server
        .patch(&format!("/jobs/{id}"), json!({"queue": "default"}))
        .await
        .expect(422);
    assert_holds(
        text(&server.delete("/volumes/data").await.expect(409)["detail"]),
        &id,
    );
    server.act(&id, "cancel").await;
    server.delete("/volumes/data").await.expect(204);
}
