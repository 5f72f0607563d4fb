//! Volumes, shared memory, other containers and ports.

use serde_json::json;

use super::CREATE;
use crate::support::cluster::Namespace;
use crate::support::proxy::Fault;
use crate::support::{IMAGE, assert_holds, column, job, text, with};

#[tokio::test]
async fn shared_memory_is_as_large_as_the_job_unless_it_says_otherwise() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let filling = with(
        job("dd if=/dev/zero of=/dev/shm/batch bs=1M count=100"),
        json!({"resources": {"memory": "256Mi"}}),
    );
    server
        .run(with(
            filling.clone(),
            json!({"framework": "pytorch", "operator": "never"}),
        ))
        .await;
    let id = server
        .submit(with(filling, json!({"sharedMemory": 0})))
        .await;
    assert_holds(
        &server.reaches(&id, "failed").await["failure"]["lastLines"].to_string(),
        "No space left",
    );
}

#[tokio::test]
async fn a_registered_volume_is_mounted_by_sub_path_and_read_only_if_either_side_says_so() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let folder = format!("/tmp/regatta-{}", namespace.name);
    for (name, read_only) in [("open", false), ("closed", true)] {
        server
            .post(
                "/volumes",
                json!({"name": name, "hostPath": folder, "readOnly": read_only}),
            )
            .await
            .expect(201);
    }
    server
        .run(with(
            job("mkdir /all/set; echo data > /all/set/file"),
            json!({"volumes": [{"name": "open", "path": "/all"}]}),
        ))
        .await;
    let volumes = json!([
        {"name": "closed", "path": "/a", "subPath": "set"},
        {"name": "open", "path": "/b", "readOnly": true},
        {"name": "open", "path": "/all"},
    ]);
    let id = server
        .run(with(
            job("cat /a/file; touch /a/x || touch /b/x || echo closed; rm -r /all/set"),
            json!({"volumes": volumes}),
        ))
        .await;
    assert_eq!(
        server
            .log(&id, "")
            .await
            .lines()
            .filter(|line| !line.contains("Read-only"))
            .collect::<Vec<_>>(),
        ["data", "closed"]
    );
    let _ = std::fs::remove_dir(folder);
}

#[tokio::test]
async fn init_containers_run_first_and_sidecars_end_with_the_command() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let init =
        json!([{"name": "fetch", "command": "echo fetching; echo $SET > /regatta/work/data"}]);
    let sidecars = json!([{
        "name": "board",
        "command": "echo watching; touch /regatta/work/up; exec sleep 600",
        "resources": {"cpu": "20m"},
    }]);
    let command = "until [ -e /regatta/work/up ]; do sleep 0.1; done; cat /regatta/work/data";
    let id = server
        .run(with(
            job(command),
            json!({"env": {"SET": "mnist"}, "initContainers": init, "sidecars": sidecars}),
        ))
        .await;
    for (container, expected) in [
        ("fetch", "fetching\n"),
        ("board", "watching\n"),
        ("main", "mnist\n"),
    ] {
        assert_eq!(
            server.log(&id, &format!("container={container}")).await,
            expected
        );
    }
    assert_eq!(server.job(&id).await["requests"]["cpu"], "30m");
}

#[tokio::test]
async fn an_injected_sidecar_that_never_ends_does_not_hold_the_job() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(
        CREATE,
        Fault::Rewrite(|job| {
            let proxy = json!({
                "name": "mesh",
                "image": IMAGE,
                "command": ["sh", "-c", "trap 'exit 9' TERM; sleep 600 & wait"],
            });
            job["spec"]["template"]["spec"]["containers"]
                .as_array_mut()
                .unwrap()
                .insert(0, proxy);
        }),
    );
    let id = server.run(job("echo done")).await;
    assert_eq!(server.log(&id, "").await, "done\n");
    assert_eq!(server.job(&id).await["exitCode"], json!(0));
    assert_eq!(namespace.of_job("pods", &id).await, json!([]));
}

#[tokio::test]
async fn ports_lead_to_the_first_task_and_go_with_the_run() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({
            "clusterSettings": {"ingress": {"domain": "jobs.example.com", "tlsSecret": "wildcard"}},
        }))
        .await;
    let ports = json!([{"name": "board", "port": 6006, "ingress": true}, {"port": 8000}]);
    let id = server
        .submit(with(
            job(["sleep", "600"]),
            json!({"replicas": 2, "ports": ports}),
        ))
        .await;
    let host = format!("regatta-{id}-1-ports.{}.svc", namespace.name);
    let expected = json!([
        {
            "name": "board",
            "address": format!("{host}:6006"),
            "url": format!("https://board-{id}.jobs.example.com"),
        },
        {"name": "port-8000", "address": format!("{host}:8000"), "url": null},
    ]);
    assert_eq!(server.reaches(&id, "running").await["endpoints"], expected);
    let slice = namespace
        .first("discovery.k8s.io/v1/endpointslices", &id, |slice| {
            slice["endpoints"].is_array()
        })
        .await;
    let targets = column(&slice["endpoints"], "/targetRef/name");
    let [target] = &targets.as_array().unwrap()[..] else {
        panic!("{slice}")
    };
    assert!(text(target).starts_with(&format!("regatta-{id}-1-0-")));
    assert_eq!(
        column(
            &namespace
                .of_job("networking.k8s.io/v1/ingresses", &id)
                .await,
            "/metadata/ownerReferences/0/kind"
        ),
        json!(["Job"])
    );

    server.act(&id, "cancel").await;
    let cancelled = server.reaches(&id, "cancelled").await;
    assert_eq!(cancelled["endpoints"], json!([]));
    assert_eq!(
        column(&server.history(&id, "tasks").await, "/exitCode"),
        json!([143, 143])
    );
    namespace.is_cleared_of(&id).await;
}

#[tokio::test]
async fn job_and_pod_manifests_keep_their_meaning() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let container = |name: &str, script: &str| {
        json!({
            "name": name,
            "image": IMAGE,
            "command": ["sh", "-c", script],
        })
    };
    let template = json!({
        "spec": {
            "restartPolicy": "OnFailure",
            "containers": [container("work", "echo item $(JOB_COMPLETION_INDEX)")],
        },
    });
    let spec = json!({
        "completionMode": "Indexed",
        "completions": 3,
        "parallelism": 1,
        "template": template,
    });
    let id = server
        .run(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "a"},
            "spec": spec,
        }))
        .await;
    assert_eq!(
        server.log(&id, "").await,
        "[main-0] item 0\n[main-1] item 1\n[main-2] item 2\n"
    );

    let pod = |containers| {
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": "b"},
            "spec": {"containers": containers},
        })
    };
    let id = server
        .submit(pod([
            container("good", "true"),
            container("bad", "sleep 1; exit 3"),
        ]))
        .await;
    assert_eq!(
        server.reaches(&id, "failed").await["failure"]["container"],
        "bad"
    );

    let containers = [
        container("quick", "true"),
        container("slow", "sleep 3; echo finished"),
    ];
    let id = server.run(pod(containers)).await;
    assert_eq!(server.log(&id, "").await, "finished\n");
}
