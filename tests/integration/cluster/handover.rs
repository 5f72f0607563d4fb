//! Queues that leave admission to Kueue or gangs to Volcano. The test plays their parts.

use http::Method;
use serde_json::json;

use crate::support::cluster::Namespace;
use crate::support::operators::{POD_GROUP, PYTORCH};
use crate::support::{assert_holds, column, job, text, with};

#[tokio::test]
async fn a_job_that_kueue_holds_or_takes_back_reads_as_waiting() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"clusterSettings": {"podIssues": {"startGrace": "1s"}}}))
        .await;
    assert_eq!(
        server
            .patch(
                "/queues/default",
                json!({"kueue": "team", "quota": {"gpu": 1}})
            )
            .await
            .faulty_fields(),
        json!(["kueue"])
    );
    server
        .patch("/queues/default", json!({"kueue": "team"}))
        .await
        .expect(200);
    let spec = with(
        job("echo run $REGATTA_ATTEMPT; [ $REGATTA_ATTEMPT = 2 ] || exec sleep 600"),
        json!({"retry": {"infrastructure": 0}}),
    );
    let id = server.submit(spec).await;
    let suspend = async |attempt: u32, suspended: bool| {
        namespace
            .call(
                Method::PATCH,
                &format!("jobs/regatta-{id}-{attempt}"),
                json!({"spec": {"suspend": suspended}}),
            )
            .await;
    };
    for attempt in [1, 2] {
        server.until(&id, "/attempts", attempt).await;
        assert_holds(
            text(&server.until(&id, "/reason/code", "kueue").await["reason"]["message"]),
            "LocalQueue team",
        );
        let held = namespace
            .first("jobs", &id, |job| {
                job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"
            })
            .await;
        assert_eq!(held["spec"]["suspend"], true);
        suspend(attempt, false).await;
        server.logged(&id, &format!("run {attempt}")).await;
        if attempt == 1 {
            suspend(attempt, true).await;
        }
    }
    server.reaches(&id, "succeeded").await;
    assert_eq!(
        column(&server.history(&id, "runs").await, "/outcome/verdict"),
        json!(["preempted", "succeeded"])
    );
}

#[tokio::test]
async fn a_gang_is_handed_to_volcano_as_one_group() {
    let namespace = Namespace::create().await;
    for crd in [POD_GROUP, PYTORCH] {
        crd.install(&namespace).await;
    }
    let server = namespace.server(json!({})).await;
    server
        .patch("/queues/default", json!({"volcano": "gpus"}))
        .await
        .expect(200);
    let id = server
        .submit(with(
            job("true"),
            json!({
                "framework": "tensorflow",
                "operator": "never",
                "roles": {"ps": {}, "worker": {"replicas": 2}},
            }),
        ))
        .await;
    let group = namespace.first(POD_GROUP.resource, &id, |_| true).await;
    assert_eq!(
        group["spec"],
        json!({"queue": "gpus", "minMember": 3, "minResources": {"cpu": "30m", "memory": "384Mi"}})
    );
    let pod = namespace.first("pods", &id, |_| true).await;
    assert_eq!(pod["spec"]["schedulerName"], json!("volcano"));
    assert_eq!(
        pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"],
        group["metadata"]["name"]
    );

    let objects = server
        .post(
            "/jobs?dryRun",
            with(
                job("true"),
                json!({"framework": "pytorch", "operator": "always"}),
            ),
        )
        .await
        .expect(200)["objects"]
        .take();
    assert_eq!(
        column(&objects, "/spec/runPolicy/schedulingPolicy/queue"),
        json!(["gpus"])
    );
}
