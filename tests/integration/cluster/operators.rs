//! Every kind against the real API server, with the test writing what its operator would.

use http::Method;
use serde_json::{Value, json};

use crate::support::cluster::{Namespace, call};
use crate::support::operators::{
    Crd, JOB_SET, MPI_CRD, MPI_V1, MPI_V2, PADDLE, PADDLE_PADDLE, RAY, SPARK, TRAIN_JOB, TRAINING,
    WORKFLOW, conditions, owned_by,
};
use crate::support::proxy::Fault;
use crate::support::server::Server;
use crate::support::{IMAGE, assert_holds, check, column, eventually, items, job, text, with};

fn manifest(crd: Crd) -> Value {
    let file = include_str!("../../fixtures/manifests.yaml").replace("value: no", "value: 'no'");
    let all: Value = serde_saphyr::from_str(&file).unwrap();
    items(&all)
        .iter()
        .find(|manifest| {
            manifest["kind"] == crd.kind && manifest["apiVersion"] == crd.api_version()
        })
        .unwrap()
        .clone()
}

/// Makes a job that uses as many of a job's fields as any kind can take.
fn rich_job(framework: &str) -> Value {
    let fields = json!({
        "framework": framework,
        "replicas": if framework == "argo" { 1 } else { 2 },
        "resources": {"memory": "1Gi", "gpu": 1},
        "env": {"PYTHONUNBUFFERED": "0"},
        "files": {"app.py": ""},
        "secrets": [{"name": "token", "env": "TOKEN", "path": "/token"}],
        "labels": {"team": "a"},
        "ports": [{"port": 6006}],
        "podTemplate": {"spec": {"tolerations": [{"operator": "Exists"}]}},
    });
    with(job(["app.py", "1"]), fields)
}

async fn availability(server: &Server, crd: Crd, wanted: bool) -> Value {
    eventually(async || {
        let runtimes = server.read("/clusters").await["items"][0]["runtimes"].take();
        let runtime = items(&runtimes)
            .iter()
            .find(|runtime| {
                runtime["kind"] == crd.kind && runtime["apiVersion"] == crd.api_version()
            })
            .unwrap();
        check(runtime["available"] == wanted, runtime).map(|()| runtime.clone())
    })
    .await
}

async fn released(namespace: &Namespace, crd: Crd, id: &str) -> Value {
    namespace
        .first(crd.resource, id, |object| {
            object["spec"]["suspend"] != true && object["spec"]["runPolicy"]["suspend"] != true
        })
        .await
}

/// The API server validates strictly, so a job that gets this far has objects that fit the schema.
async fn ends_with_its_status(
    server: &Server,
    namespace: &Namespace,
    crd: Crd,
    job: Value,
    status: Value,
    expected: &str,
) {
    let id = server.submit(job).await;
    server.until(&id, "/reason/code", "operator_silent").await;
    crd.set_status(namespace, &released(namespace, crd, &id).await, status)
        .await
        .unwrap();
    server.reaches(&id, expected).await;
    eventually(async || {
        check(
            namespace.of_job(crd.resource, &id).await == json!([]),
            "the object is left",
        )
    })
    .await;
}

/// A kind, the framework that makes it, and the statuses with which its operator ends it.
struct KindCase {
    crd: Crd,
    framework: &'static str,
    success: Value,
    failure: Value,
}

#[tokio::test]
async fn every_kind_is_accepted_and_ends_as_its_status_says() {
    let namespace = Namespace::create().await;
    let ray = |state| json!({"jobDeploymentStatus": state, "jobStatus": "SUCCEEDED"});
    let spark = |state| json!({"applicationState": {"state": state}, "driverInfo": {}});
    let cases = [
        KindCase {
            crd: TRAIN_JOB,
            framework: "trainjob",
            success: conditions(&["Complete"]),
            failure: conditions(&["Failed"]),
        },
        KindCase {
            crd: JOB_SET,
            framework: "jobset",
            success: conditions(&["Completed"]),
            failure: conditions(&["Failed"]),
        },
        KindCase {
            crd: RAY,
            framework: "ray",
            success: ray("Complete"),
            failure: ray("Failed"),
        },
        KindCase {
            crd: SPARK,
            framework: "spark",
            success: spark("COMPLETED"),
            failure: spark("FAILED"),
        },
        KindCase {
            crd: WORKFLOW,
            framework: "argo",
            success: json!({"phase": "Succeeded"}),
            failure: json!({"phase": "Error"}),
        },
        KindCase {
            crd: PADDLE_PADDLE,
            framework: "paddle",
            success: json!({"phase": "Completed"}),
            failure: json!({"phase": "Failed"}),
        },
    ];
    for case in &cases {
        case.crd.install(&namespace).await;
    }
    let (server, proxy) = namespace
        .server_behind_proxy(json!({"clusterSettings": {"operators": "always"}}))
        .await;
    proxy.always(&["GET /apis/kubeflow.org"], Fault::Refuse(404, "NotFound"));
    server
        .patch("/pools/default", json!({"autoscaling": true}))
        .await
        .expect(200);
    availability(&server, PADDLE, false).await;
    server
        .post("/secrets", json!({"name": "token", "value": "x"}))
        .await
        .expect(201);
    let checks = cases.map(async |case| {
        let KindCase {
            crd,
            framework,
            success,
            failure,
        } = case;
        ends_with_its_status(
            &server,
            &namespace,
            crd,
            rich_job(framework),
            success,
            "succeeded",
        )
        .await;
        ends_with_its_status(&server, &namespace, crd, manifest(crd), failure, "failed").await;
    });
    futures::future::join_all(checks).await;
}

#[tokio::test]
async fn the_training_operators_kinds_fit_their_schemas() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"clusterSettings": {"operators": "always"}}))
        .await;
    server
        .post("/secrets", json!({"name": "token", "value": "x"}))
        .await
        .expect(201);
    for (crd, framework) in
        TRAINING
            .into_iter()
            .zip(["pytorch", "tensorflow", "paddle", "xgboost", "jax"])
    {
        crd.install(&namespace).await;
        availability(&server, crd, true).await;
        let elastic = with(
            rich_job(framework),
            json!({
                "elastic": (framework == "pytorch").then(|| json!({"minReplicas": 1})),
                "sidecars": [{"name": "side"}],
            }),
        );
        for job in [rich_job(framework), elastic, manifest(crd)] {
            let object = server.post("/jobs?dryRun", job).await.expect(200)["objects"][0].take();
            namespace
                .call(
                    Method::POST,
                    &format!("{}?dryRun=All&fieldValidation=Strict", crd.resource),
                    object,
                )
                .await;
        }
    }
}

#[tokio::test]
async fn a_crd_is_noticed_when_it_comes_changes_or_is_closed_to_us() {
    let _crd = MPI_CRD.lock().await;
    let namespace = Namespace::create().await;
    MPI_V1.uninstall(&namespace).await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    server
        .post("/secrets", json!({"name": "token", "value": "x"}))
        .await
        .expect(201);
    server
        .patch("/pools/default", json!({"autoscaling": true}))
        .await
        .expect(200);
    for crd in [MPI_V1, MPI_V2] {
        assert_holds(
            text(&availability(&server, crd, false).await["reason"]),
            "is not installed",
        );
        let waiting = server.submit(manifest(crd)).await;
        assert_holds(
            text(&server.until(&waiting, "/reason/code", "no_operator").await["reason"]["message"]),
            crd.api_version(),
        );
        crd.install(&namespace).await;
        let done = with(
            conditions(&["Created", "Succeeded"]),
            json!({"replicaStatuses": {}}),
        );
        crd.set_status(
            &namespace,
            &released(&namespace, crd, &waiting).await,
            done.clone(),
        )
        .await
        .unwrap();
        server.reaches(&waiting, "succeeded").await;
        ends_with_its_status(&server, &namespace, crd, rich_job("mpi"), done, "succeeded").await;
        if crd.resource == MPI_V1.resource {
            crd.uninstall(&namespace).await;
            availability(&server, crd, false).await;
        }
    }

    proxy.always(&["/mpijobs"], Fault::Refuse(403, "Forbidden"));
    let before = proxy.count(&["/mpijobs"]);
    let began = std::time::Instant::now();
    proxy.cut_streams();
    assert_holds(
        text(&availability(&server, MPI_V2, false).await["reason"]),
        "Forbidden",
    );
    server.run(job("true")).await;
    assert!(
        proxy.count(&["/mpijobs"]) - before <= 3 + 2 * began.elapsed().as_secs() as usize,
        "the watch does not back off"
    );
    proxy.heal();
    availability(&server, MPI_V2, true).await;
}

#[tokio::test]
async fn an_object_that_cannot_be_understood_spoils_no_list_and_a_silent_operator_fails_the_job() {
    let namespace = Namespace::create().await;
    WORKFLOW.install(&namespace).await;
    let server = namespace
        .server(json!({
            "clusterSettings": {"podIssues": {"startGrace": "3s"}},
            "executor": {"resync": "1s"},
        }))
        .await;
    let id = server.submit(manifest(WORKFLOW)).await;
    let mut labels = released(&namespace, WORKFLOW, &id).await["metadata"]["labels"].take();
    labels["regatta.dev/attempt"] = "first".into();
    let odd = json!({
        "apiVersion": WORKFLOW.api_version(),
        "kind": WORKFLOW.kind,
        "metadata": {"name": "odd", "labels": labels},
        "spec": {},
        "status": {"phase": "?"},
    });
    namespace.call(Method::POST, WORKFLOW.resource, odd).await;
    assert_holds(
        text(&server.reaches(&id, "failed").await["reason"]["message"]),
        "Argo Workflows to take it up",
    );
    assert_eq!(
        column(&namespace.list(WORKFLOW.resource).await, "/metadata/name"),
        json!(["odd"])
    );
}

fn pod(command: &str, cpu: &str) -> Value {
    json!({
        "restartPolicy": "Never",
        "containers": [{
            "name": "main",
            "image": IMAGE,
            "command": ["sh", "-c", command],
            "resources": {"requests": {"cpu": cpu}},
        }],
    })
}

#[tokio::test]
async fn what_a_train_job_spawns_is_traced_through_its_owners() {
    let namespace = Namespace::create().await;
    for crd in [TRAIN_JOB, JOB_SET] {
        crd.install(&namespace).await;
    }
    let server = namespace.server(json!({})).await;
    let id = server.submit(manifest(TRAIN_JOB)).await;
    let parent = released(&namespace, TRAIN_JOB, &id).await;
    let name = text(&parent["metadata"]["name"]);
    let metadata = json!({
        "name": name,
        "ownerReferences": owned_by(&parent, TRAIN_JOB.api_version(), TRAIN_JOB.kind),
    });
    let set = namespace
        .call(
            Method::POST,
            JOB_SET.resource,
            json!({
                "apiVersion": JOB_SET.api_version(),
                "kind": JOB_SET.kind,
                "metadata": metadata,
                "spec": {},
            }),
        )
        .await;
    let labels = json!({
        "jobset.sigs.k8s.io/jobset-name": name,
        "jobset.sigs.k8s.io/replicatedjob-name": "fetch",
    });
    let spec = json!({
        "completionMode": "Indexed",
        "completions": 1,
        "template": {"metadata": {"labels": labels}, "spec": pod("echo fetched", "10m")},
    });
    let metadata = json!({
        "name": format!("{name}-fetch-0"),
        "ownerReferences": owned_by(&set, JOB_SET.api_version(), JOB_SET.kind),
    });
    namespace
        .call(
            Method::POST,
            "jobs",
            json!({"metadata": metadata, "spec": spec}),
        )
        .await;
    namespace
        .call(
            Method::POST,
            "pods",
            json!({
                "metadata": {"name": "namesake", "labels": labels},
                "spec": pod("echo foreign", "10m"),
            }),
        )
        .await;

    server.logged(&id, "[fetch-0] fetched\n").await;
    TRAIN_JOB
        .set_status(&namespace, &parent, conditions(&["Complete"]))
        .await
        .unwrap();
    server.reaches(&id, "succeeded").await;
    assert_eq!(
        column(&server.history(&id, "tasks").await, "/name"),
        json!(["fetch-0"])
    );
    call(
        &namespace.client,
        Method::GET,
        &namespace.path("pods/namesake"),
        Value::Null,
    )
    .await
    .unwrap();
}

#[tokio::test]
async fn a_workflow_that_spawns_more_than_it_was_charged_is_stopped() {
    let namespace = Namespace::create().await;
    WORKFLOW.install(&namespace).await;
    let server = namespace.server(json!({})).await;
    let id = server.submit(manifest(WORKFLOW)).await;
    let parent = released(&namespace, WORKFLOW, &id).await;
    let spawn = async |step: &str, cpu: &str| {
        let name = text(&parent["metadata"]["name"]);
        let owners = owned_by(&parent, WORKFLOW.api_version(), WORKFLOW.kind);
        let metadata = json!({
            "name": format!("{name}-{step}"),
            "labels": {"workflows.argoproj.io/workflow": name},
            "ownerReferences": owners,
        });
        namespace
            .call(
                Method::POST,
                "pods",
                json!({
                    "metadata": metadata,
                    "spec": pod("trap exit TERM; echo up; sleep 600 & wait", cpu),
                }),
            )
            .await;
    };
    spawn("modest", "10m").await;
    server.logged(&id, "modest] up").await;
    spawn("greedy", "50m").await;
    assert_holds(
        text(&server.reaches(&id, "failed").await["reason"]["message"]),
        "ask for 60m cpu, and it was admitted for 20m",
    );
    assert_eq!(namespace.list("pods").await, json!([]));
}
