//! Admission and preemption against the real scheduler and kubelet.

use http::Method;
use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::nodes::Nodes;
use crate::support::{IMAGE, assert_holds, check, column, eventually, job, text, with};

fn gang(pods: u32, gpus: u32, fields: Value) -> Value {
    let size = json!({"replicas": pods, "resources": {"gpu": gpus}});
    with(with(job("true"), size), fields)
}

async fn nodes_of(namespace: &Namespace, id: &str) -> Vec<String> {
    eventually(async || {
        let nodes = column(&namespace.of_job("pods", id).await, "/spec/nodeName");
        let mut nodes: Vec<String> =
            serde_json::from_value(nodes).map_err(|_| "a pod is not bound".to_owned())?;
        nodes.sort();
        check(nodes.len() > 1, "too few pods").map(|()| nodes)
    })
    .await
}

#[tokio::test]
async fn a_preempted_job_saves_its_work_holds_its_quota_meanwhile_and_goes_on_later() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let folder = format!("/tmp/regatta-{}", namespace.name);
    server
        .post(
            "/volumes",
            json!({"name": "checkpoints", "hostPath": folder}),
        )
        .await
        .expect(201);
    server
        .patch("/queues/default", json!({"quota": {"cpu": "30m"}}))
        .await
        .expect(200);
    let trainer = "if [ -e /saved/step ]; then \
                       echo resumed at $(cat /saved/step); rm /saved/step; exit; fi
                   trap 'sleep 4; echo 41 > /saved/step; echo saved; exit 0' TERM; \
                   echo training; sleep 600 & wait";
    let bystander = server.submit(job("exec sleep 600")).await;
    server.reaches(&bystander, "running").await;
    let volumes = json!([{"name": "checkpoints", "path": "/saved"}]);
    let fields = json!({
        "volumes": volumes,
        "sidecars": [{"name": "side", "command": "exec sleep 600", "resources": {"cpu": "10m"}}],
        "gracePeriod": "2m",
        "retry": {"infrastructure": 0},
    });
    let victim = server.submit(with(job(trainer), fields)).await;
    server.logged(&victim, "training").await;

    let urgent = server
        .submit(with(
            job("cat /saved/step"),
            json!({"priority": "high", "volumes": volumes}),
        ))
        .await;
    server.reaches(&victim, "stopping").await;
    assert_eq!(server.job(&urgent).await["reason"]["code"], "preempting");
    assert_eq!(server.log(&urgent, "follow").await, "41\n");
    server.reaches(&victim, "succeeded").await;
    assert_eq!(
        server.log(&victim, "run=all&container=main").await,
        "training\nsaved\nresumed at 41\n"
    );
    assert_eq!(
        column(&server.history(&victim, "runs").await, "/outcome/verdict"),
        json!(["preempted", "succeeded"])
    );
    assert_eq!(
        column(&server.history(&bystander, "runs").await, "/state"),
        json!(["active"])
    );
    let _ = std::fs::remove_dir(folder);
}

#[tokio::test]
async fn an_eviction_is_an_interruption_on_its_own_budget_whatever_the_exit_code() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let script = "trap 'exit $(( (REGATTA_ATTEMPT - 1) * 143 ))' TERM; echo up $REGATTA_ATTEMPT; \
         sleep 600 & wait";
    let id = server
        .submit(with(
            job(script),
            json!({"retry": {"limit": 5, "infrastructure": 1}}),
        ))
        .await;
    for attempt in [1, 2] {
        server.logged(&id, &format!("up {attempt}")).await;
        let pod = namespace
            .first("pods", &id, |pod| {
                pod["metadata"]["labels"]["regatta.dev/attempt"] == format!("{attempt}")
            })
            .await;
        let name = text(&pod["metadata"]["name"]);
        // A mark alone ends nothing.
        let marked = json!({
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
        });
        let conditions: Vec<_> = pod["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .chain([&marked])
            .collect();
        namespace
            .call(
                Method::PATCH,
                &format!("pods/{name}/status"),
                json!({"status": {"conditions": conditions}}),
            )
            .await;
        server
            .patch(&format!("/jobs/{id}"), json!({"labels": {"seen": attempt}}))
            .await
            .expect(200);
        namespace
            .first("pods", &id, |pod| {
                pod["metadata"]["labels"]["seen"] == format!("{attempt}")
            })
            .await;
        assert_eq!(server.job(&id).await["state"], "running");
        namespace
            .call(
                Method::POST,
                &format!("pods/{name}/eviction"),
                json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}),
            )
            .await;
    }
    assert_holds(
        text(&server.reaches(&id, "failed").await["reason"]["message"]),
        "retry.infrastructure is 1",
    );
    let runs = server.history(&id, "runs").await;
    assert_eq!(
        column(&runs, "/outcome/reason/code"),
        json!(["evicted", "evicted"])
    );
    assert_eq!(column(&runs, "/outcome/exitCode"), json!([0, 143]));
}

#[tokio::test]
async fn overrunning_its_own_disk_limit_is_the_jobs_failure() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let id = server
        .submit(with(
            job("head -c 5000000 /dev/zero > /large; exec sleep 600"),
            json!({"resources": {"ephemeral-storage": "1Mi"}}),
        ))
        .await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(failed["reason"]["code"], json!("out_of_disk"));
    assert_eq!(failed["attempts"], json!(1));
}

#[tokio::test]
async fn a_limit_range_cannot_add_to_what_a_job_was_charged() {
    let namespace = Namespace::create().await;
    let limits = json!([{
        "type": "Container",
        "default": {"cpu": "400m"},
        "defaultRequest": {"cpu": "300m", "memory": "100Mi"},
    }]);
    namespace
        .call(
            Method::POST,
            "limitranges",
            json!({"metadata": {"name": "range"}, "spec": {"limits": limits}}),
        )
        .await;
    let server = namespace.server(json!({})).await;
    let container = |name: &str, resources: Value| {
        json!({
            "name": name,
            "image": IMAGE,
            "command": ["sleep", "600"],
            "resources": resources,
        })
    };
    let inits = [
        with(
            container("side", json!({})),
            json!({"restartPolicy": "Always"}),
        ),
        with(
            container("large", json!({"requests": {"cpu": "200m"}})),
            json!({"command": ["true"]}),
        ),
    ];
    let pod = json!({
        "initContainers": inits,
        "containers": [container("main", json!({"limits": {"cpu": "50m", "memory": "64Mi"}}))],
    });
    let id = server
        .submit(json!({"apiVersion": "v1", "kind": "Pod", "spec": pod}))
        .await;
    assert_eq!(
        server.reaches(&id, "running").await["requests"],
        json!({"cpu": "200m", "memory": "64Mi"})
    );
    let made = namespace.first("pods", &id, |_| true).await["spec"].take();
    let requests = json!([
        column(&made["initContainers"], "/resources/requests"),
        column(&made["containers"], "/resources/requests")
    ]);
    assert_eq!(
        requests,
        json!([
            [{"cpu": "0", "memory": "0"}, {"cpu": "200m", "memory": "0"}],
            [{"cpu": "50m", "memory": "64Mi"}],
        ])
    );
}

#[tokio::test]
async fn a_gang_is_admitted_only_where_all_of_its_pods_fit() {
    let namespace = Namespace::create().await;
    let nodes = Nodes::create(&namespace, &[("east", 8), ("west", 8), ("west", 8)]).await;
    let server = namespace.server(json!({})).await;
    server
        .patch("/pools/default", nodes.steering())
        .await
        .expect(200);
    for index in 0..3 {
        let container =
            json!({"name": "c", "image": IMAGE, "resources": {"limits": {"nvidia.com/gpu": 4}}});
        let spec =
            json!({"nodeName": format!("{}-{index}", namespace.name), "containers": [container]});
        namespace
            .call(
                Method::POST,
                "pods",
                json!({"metadata": {"name": format!("foreign-{index}")}, "spec": spec}),
            )
            .await;
    }
    server
        .patch("/queues/default", json!({"state": "held"}))
        .await
        .expect(200);
    let wide = server.submit(gang(1, 8, json!({}))).await;
    let four = server.submit(gang(4, 4, json!({}))).await;
    eventually(async || {
        let explanation = server.read(&format!("/jobs/{wide}/explain")).await;
        let of_four = server
            .read(&format!("/jobs/{four}/explain"))
            .await
            .to_string();
        check(
            explanation.to_string().contains("gpu=4") && of_four.contains("room for 3 of its 4"),
            explanation,
        )
    })
    .await;
    server
        .patch("/queues/default", json!({"state": "open"}))
        .await
        .expect(200);
    assert_holds(
        text(&server.until(&wide, "/reason/code", "no_nodes").await["reason"]["message"]),
        "room for 0 of its 1 main pods",
    );

    let zoned = server
        .submit(gang(
            2,
            4,
            json!({"annotations": {"kueue.x-k8s.io/podset-required-topology": "zone"}}),
        ))
        .await;
    let second = server.submit(gang(2, 4, json!({}))).await;
    assert_eq!(
        nodes_of(&namespace, &zoned).await,
        [1, 2].map(|index| format!("{}-{index}", namespace.name))
    );
    server.until(&second, "/reason/code", "no_room").await;
    assert_eq!(namespace.of_job("jobs", &second).await, json!([]));

    let urgent = server.submit(gang(3, 4, json!({"priority": "high"}))).await;
    server.reaches(&urgent, "starting").await;
    assert_eq!(
        server.history(&zoned, "runs").await[0]["outcome"]["verdict"],
        "preempted"
    );
}

#[tokio::test]
async fn a_gang_that_does_not_start_is_withdrawn_and_tries_again_later() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    server
        .patch("/pools/default", json!({"autoscaling": true}))
        .await
        .expect(200);
    server
        .patch(
            "/queues/default",
            json!({"readyTimeout": "6s", "requeueBackoff": "3s", "quota": {"example.com/tpu": 1}}),
        )
        .await
        .expect(200);
    let roles = json!({"chief": {}, "worker": {"resources": {"example.com/tpu": 1}}});
    let fields = json!({
        "framework": "tensorflow",
        "operator": "never",
        "roles": roles,
        "retry": {"infrastructure": 0},
    });
    let id = server.submit(with(job("exec sleep 600"), fields)).await;
    let waiting = eventually(async || {
        let job = server.job(&id).await;
        check(job["state"] == "queued" && job["attempts"] == 1, &job).map(|()| job)
    })
    .await;
    assert_holds(
        text(&waiting["reason"]["message"]),
        "It tries again after 3s. Not all of its pods started within 6s",
    );
    assert_holds(
        text(&waiting["reason"]["message"]),
        "Insufficient example.com/tpu",
    );
    assert_eq!(namespace.of_job("pods", &id).await, json!([]));
    server.until(&id, "/attempts", 2).await;
    let after_backoff = "SELECT count(*) FROM runs a, runs b
                         WHERE b.created_at >= a.finished_at + interval '3s'";
    assert_eq!(server.database.number(after_backoff).await, 1);
}

#[tokio::test]
async fn a_resumed_job_can_land_in_another_pool_with_nothing_of_the_first() {
    let namespace = Namespace::create().await;
    let nodes = Nodes::create(&namespace, &[("east", 0)]).await;
    let server = namespace.server(json!({})).await;
    server
        .post("/pools", with(json!({"name": "spot"}), nodes.steering()))
        .await
        .expect(201);
    server
        .patch("/queues/default", json!({"pools": [{"pool": "spot"}]}))
        .await
        .expect(200);
    let id = server.submit(job("exec sleep 600")).await;
    namespace
        .first("pods", &id, |pod| {
            pod["spec"]["nodeName"] == format!("{}-0", namespace.name)
        })
        .await;
    server
        .patch("/queues/default", json!({"pools": [{"pool": "default"}]}))
        .await
        .expect(200);
    assert_holds(
        text(&server.delete("/pools/spot").await.expect(409)["detail"]),
        &id,
    );

    server.act(&id, "suspend").await;
    server.reaches(&id, "suspended").await;
    server.act(&id, "resume").await;
    server.reaches(&id, "running").await;
    assert_eq!(
        column(&server.history(&id, "runs").await, "/pool"),
        json!(["spot", "default"])
    );
    let pod = namespace.first("pods", &id, |_| true).await["spec"].take();
    assert!(
        pod["nodeSelector"].is_null() && !pod["tolerations"].to_string().contains(&namespace.name)
    );
}

#[tokio::test]
async fn pods_that_have_finished_give_their_quota_to_the_next_job() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let quota = json!({"quota": {"cpu": "30m"}});
    server.patch("/queues/default", quota).await.expect(200);
    let container = json!({
        "name": "work",
        "image": IMAGE,
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "command": ["sh", "-c", "[ $JOB_COMPLETION_INDEX != 0 ] || exec sleep 600"],
    });
    for completions in [3, 5] {
        let spec = json!({
            "completionMode": "Indexed",
            "completions": completions,
            "parallelism": 3,
            "template": {"spec": {"restartPolicy": "Never", "containers": [container]}},
        });
        let manifest = json!({"apiVersion": "batch/v1", "kind": "Job", "spec": spec});
        let wide = server.submit(manifest).await;
        server
            .run(with(job("true"), json!({"resources": {"cpu": "20m"}})))
            .await;

        assert_eq!(server.job(&wide).await["state"], "running");
        let status = server.read("/queues/default/status").await;
        assert_eq!(status["used"]["default"]["cpu"], "10m");
        server.act(&wide, "cancel").await;
        server.reaches(&wide, "cancelled").await;
    }
}

#[tokio::test]
async fn claimed_devices_are_charged_and_a_claim_that_cannot_be_counted_is_refused() {
    let namespace = Namespace::create().await;
    let class = "gpu.example.com";
    for (name, request) in [
        (
            "two",
            json!({"exactly": {"deviceClassName": class, "count": 2}}),
        ),
        ("one", json!({"exactly": {"deviceClassName": class}})),
        (
            "all",
            json!({"exactly": {"deviceClassName": class, "allocationMode": "All"}}),
        ),
        (
            "either",
            json!({"firstAvailable": [{"name": "a", "deviceClassName": class}]}),
        ),
        (
            "other",
            json!({"exactly": {"deviceClassName": "nic.example.com"}}),
        ),
    ] {
        let requests = [with(request, json!({"name": "device"}))];
        let template = json!({"metadata": {"name": name}, "spec": {"spec": {"devices": {"requests": requests}}}});
        let resource = "resource.k8s.io/v1/resourceclaimtemplates";
        namespace.call(Method::POST, resource, template).await;
    }
    let settings = json!({"clusterSettings": {"deviceClasses": {class: "gpu"}}});
    let server = namespace.server(settings).await;
    let queue = json!({"quota": {"gpu": 7}, "state": "held"});
    server.patch("/queues/default", queue).await.expect(200);
    let submit = async |claim: Value| {
        let claims = [with(claim, json!({"name": "devices"}))];
        let fields = json!({"replicas": 3, "podTemplate": {"spec": {"resourceClaims": claims}}});
        server.post("/jobs", with(job("true"), fields)).await
    };
    let by_template = async |name: &str| submit(json!({"resourceClaimTemplateName": name})).await;

    eventually(async || {
        let reply = by_template("two").await;
        check(reply.status == 201, reply.text())?;
        assert_eq!(reply.expect(201)["requests"]["gpu"], "6");
        Ok(())
    })
    .await;
    assert_eq!(by_template("one").await.expect(201)["requests"]["gpu"], "3");
    assert_holds(&by_template("other").await.text(), "podPolicy.unchecked");

    let open_policy = json!({"podPolicy": {"unchecked": true}});
    server
        .patch("/queues/default", open_policy)
        .await
        .expect(200);
    by_template("other").await.expect(201);
    for name in ["all", "either", "missing"] {
        assert_holds(
            &by_template(name).await.text(),
            "queue default has a quota of gpu",
        );
    }
    let shared = json!({"resourceClaimName": "shared"});
    assert_holds(&submit(shared.clone()).await.text(), "has a quota of gpu");
    server
        .patch("/queues/default", json!({"quota": null}))
        .await
        .expect(200);
    submit(shared).await.expect(201);
}
