//! What becomes of a job whose pods are refused, cannot start or fail.

use http::Method;
use serde_json::json;

use crate::support::cluster::{Namespace, call};
use crate::support::proxy::Fault;
use crate::support::{assert_holds, check, eventually, job, text, with};

#[tokio::test]
async fn a_pod_that_a_policy_refuses_fails_at_once_whether_a_dry_run_or_an_event_tells() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"clusterSettings": {"podIssues": {"startGrace": "1h"}}}))
        .await;
    let level =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    call(
        &namespace.client,
        Method::PATCH,
        &format!("/api/v1/namespaces/{}", namespace.name),
        level,
    )
    .await
    .unwrap();
    for releases in [0, 1] {
        let failed = server
            .reaches(&server.submit(job("true")).await, "failed")
            .await;
        assert_holds(text(&failed["reason"]["message"]), "violates PodSecurity");
        assert_eq!(proxy.count(&["PATCH /apis/batch"]), releases);
        proxy.always(&["dryRun=All"], Fault::Refuse(403, "may not create pods"));
    }
    let context = json!({
        "runAsNonRoot": true,
        "runAsUser": 1234,
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let of_containers =
        json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    let defaults = json!({
        "podDefaults": {"securityContext": context, "containerSecurityContext": of_containers},
    });
    server
        .patch("/clusters/default", defaults)
        .await
        .expect(200);
    assert_eq!(
        server.log(&server.run(job("id -u")).await, "").await,
        "1234\n"
    );
}

#[tokio::test]
async fn a_namespaces_quota_is_waited_for() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"clusterSettings": {"podIssues": {"startGrace": "1s"}}}))
        .await;
    let quota = namespace
        .call(
            Method::POST,
            "resourcequotas",
            json!({"metadata": {"name": "none"}, "spec": {"hard": {"pods": 0}}}),
        )
        .await;
    eventually(async || {
        check(
            namespace.list("resourcequotas").await[0]["status"]["used"].is_object(),
            "not counted yet",
        )
    })
    .await;
    let id = server.submit(job("true")).await;
    assert_holds(
        text(&server.until(&id, "/reason/code", "namespace_quota").await["reason"]["message"]),
        "exceeded quota: none",
    );
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    namespace.delete("resourcequotas", &quota).await;
    assert_eq!(server.reaches(&id, "succeeded").await["attempts"], 1);
}

#[tokio::test]
async fn a_pod_that_no_node_takes_goes_back_to_its_queue_at_no_cost() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"clusterSettings": {"podIssues": {"schedulingGrace": "3s"}}}))
        .await;
    server
        .patch("/pools/default", json!({"autoscaling": true}))
        .await
        .expect(200);
    let id = server
        .submit(with(
            job("true"),
            json!({"resources": {"example.com/none": 1}, "retry": {"infrastructure": 0}}),
        ))
        .await;
    assert_holds(
        text(&server.until(&id, "/reason/code", "returned").await["reason"]["message"]),
        "It tries again after 1m",
    );
    assert_eq!(
        server.runs(&id, "/outcome/category").await,
        json!(["unschedulable"])
    );
    assert_eq!(namespace.of_job("pods", &id).await, json!([]));
}

#[tokio::test]
async fn a_clusters_checks_choose_between_waiting_retrying_and_failing() {
    let namespace = Namespace::create().await;
    let checks = json!([
        {"waiting": "secret \"patient\"", "action": "wait"},
        {"waiting": "^CreateContainerConfigError", "after": "1s", "action": "retry"},
        {"event": "^FailedScheduling: .*Insufficient", "action": "fail"},
        {"failure": "Xid 79", "action": "retry"},
    ]);
    let server = namespace
        .server(json!({"clusterSettings": {"podIssues": {"startGrace": "1s", "checks": checks}}}))
        .await;
    server
        .patch("/queues/default", json!({"podPolicy": {"secrets": ["*"]}}))
        .await
        .expect(200);
    server
        .patch("/pools/default", json!({"autoscaling": true}))
        .await
        .expect(200);
    let needing = |name| {
        with(
            job("true"),
            json!({
                "retry": {"infrastructure": 1},
                "secrets": [{"name": name, "source": "cluster", "key": "k", "env": "K"}],
            }),
        )
    };
    let patient = server.submit(needing("patient")).await;
    let hasty = server.submit(needing("hasty")).await;
    let large = server
        .submit(with(
            job("true"),
            json!({"resources": {"example.com/none": 1}}),
        ))
        .await;
    // There is no other node, so the bad one is used again.
    let unlucky = server
        .run(job(
            "[ $REGATTA_ATTEMPT = 2 ] || { echo Xid 79 > /dev/termination-log; exit 1; }",
        ))
        .await;
    assert_eq!(
        server.runs(&unlucky, "/outcome/category").await,
        json!(["node", null])
    );
    for (id, verdicts) in [
        (hasty, json!(["interrupted", "interrupted"])),
        (large, json!(["aborted"])),
    ] {
        server.reaches(&id, "failed").await;
        assert_eq!(server.runs(&id, "/outcome/verdict").await, verdicts);
    }
    assert_eq!(server.runs(&patient, "/state").await, json!(["submitted"]));
}

#[tokio::test]
async fn a_job_that_runs_out_of_memory_gets_more_while_its_queue_has_it() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    server
        .patch("/queues/default", json!({"quota": {"memory": "200Mi"}}))
        .await
        .expect(200);
    let hungry = |size: &str| {
        let retry = json!({"limit": 2, "onOutOfMemory": true, "memoryFactor": 4});
        with(
            job(json!([
                "dd",
                "if=/dev/zero",
                "of=/dev/null",
                "count=1",
                format!("bs={size}")
            ])),
            json!({"resources": {"memory": "32Mi"}, "retry": retry}),
        )
    };
    let fed = server.run(hungry("64M")).await;
    assert_eq!(
        server.runs(&fed, "/outcome/category").await,
        json!(["out_of_memory", null])
    );
    let job = server.job(&fed).await;
    assert_eq!(job["requests"]["memory"], json!("128Mi"));
    assert_eq!(job["spec"]["resources"]["memory"], json!("32Mi"));
    let starved = server.submit(hungry("300M")).await;
    assert_eq!(
        server.reaches(&starved, "failed").await["requests"]["memory"],
        "128Mi"
    );
    assert_holds(
        &server.history(&starved, "events").await.to_string(),
        "queue default cannot hold 512Mi",
    );
}

#[tokio::test]
async fn a_pod_that_came_and_went_unseen_is_an_interruption_with_a_marked_log() {
    let namespace = Namespace::create().await;
    let (mut server, proxy) = namespace.server_behind_proxy(json!({})).await;
    let release = tokio_util::sync::CancellationToken::new();
    proxy.inject(&["PATCH /apis/batch"], 1, Fault::Delay(release.clone()));
    let id = server
        .submit(job(
            "echo $REGATTA_ATTEMPT; [ $REGATTA_ATTEMPT = 2 ] || exec sleep 600",
        ))
        .await;
    proxy.sees(&["PATCH /apis/batch"], 1).await;
    server.stop(nix::sys::signal::Signal::SIGKILL).await;
    release.cancel();
    namespace
        .delete(
            "pods",
            &namespace
                .first("pods", &id, |pod| pod["status"]["phase"] == "Running")
                .await,
        )
        .await;
    eventually(async || {
        check(
            namespace.of_job("pods", &id).await == json!([]),
            "the pod is still there",
        )
    })
    .await;
    server.resume(json!({})).await;
    server.reaches(&id, "succeeded").await;
    assert_eq!(
        server.runs(&id, "/state").await,
        json!(["missing", "ended"])
    );
    assert_holds(&server.log(&id, "run=1").await, "output may be missing");
}
