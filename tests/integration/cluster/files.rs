//! The agent in real pods.

use http::Method;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::cluster::{Namespace, call};
use crate::support::gateway::{Gateway, Treatment};
use crate::support::marks::Marks;
use crate::support::process::{Process, regatta};
use crate::support::project::{Project, noise};
use crate::support::proxy::Fault;
use crate::support::server::Server;
use crate::support::{assert_holds, check, eventually, job, setting, text, with};

const HASH: &str = "sha256sum < ";

#[tokio::test]
async fn code_and_outputs_move_in_a_restricted_pod_with_a_read_only_root() {
    let namespace = Namespace::create().await;
    let enforcing =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    let path = format!("/api/v1/namespaces/{}", namespace.name);
    call(&namespace.client, Method::PATCH, &path, enforcing)
        .await
        .unwrap();
    let server = namespace.server(json!({})).await;
    let confinement = json!({
        "runAsUser": 1234,
        "runAsNonRoot": true,
        "readOnlyRootFilesystem": true,
        "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    });
    let defaults =
        json!({"podTemplate": {"spec": {"containers": [{"securityContext": confinement}]}}});
    let project = Project::with(&[(".regatta.yaml", &defaults.to_string())]);
    project.write("pkg/data", noise(5 << 20));

    let script = "stat -c %u pkg pkg/data; mkdir pkg/out; cat pkg/data pkg/data > pkg/out/twice";
    let id = project
        .submit(&server, "--code . --outputs pkg/out", script)
        .await;
    server.reaches(&id, "succeeded").await;
    assert_eq!(server.log(&id, "").await, "1234\n1234\n");
    project.ok(&server, &["download", &id]).await;
    project.shell("cat pkg/data pkg/data | cmp - pkg/out/twice");
    namespace.is_cleared_of(&id).await;
}

#[tokio::test]
async fn a_pod_that_somebody_deletes_still_hands_over_the_checkpoint_that_it_saves() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let script = "cd $REGATTA_CHECKPOINT_DIR; [ ! -e last ] || exec cat last
        sh -c 'trap \"sleep 1; echo saved > last; exit 0\" TERM; echo ready; sleep 600 & wait' & wait";
    let id = server
        .submit(with(job(script), json!({"checkpoints": true})))
        .await;
    server.logged(&id, "ready").await;
    namespace
        .delete("pods", &namespace.first("pods", &id, |_| true).await)
        .await;
    assert_eq!(server.reaches(&id, "succeeded").await["attempts"], 2);
    assert_eq!(server.log(&id, "").await, "saved\n");
}

#[tokio::test]
async fn a_pod_whose_program_ends_while_the_server_is_down_waits_for_it() {
    let namespace = Namespace::create().await;
    let mut server = namespace.server(json!({})).await;
    let marks = Marks::on(&server).await;
    let script = "echo start >> /marks/starts; sleep 3; echo result > a; echo end >> /marks/starts";
    let fields = json!({"outputs": ["a"], "workingDir": "/tmp", "volumes": Marks::volumes()});
    let id = server.submit(with(job(script), fields)).await;
    marks.reach("starts", 1).await;
    server.stop(Signal::SIGKILL).await;
    marks.reach("starts", 2).await;
    server.resume(json!({})).await;
    server.reaches(&id, "succeeded").await;
    let stored = server
        .get(&format!("/jobs/{id}/outputs/content?path=a"))
        .await;
    assert_eq!(stored.text(), "result\n");
    assert_eq!(marks.read("starts"), ["end", "start"]);
}

#[tokio::test]
async fn what_keeps_the_agent_from_its_work_is_named() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(&["/exec?"], Fault::Refuse(403, "Forbidden"));
    let id = server
        .submit(with(job("true"), json!({"outputs": true})))
        .await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(failed["reason"]["code"], "agent_unreachable");
    assert_holds(text(&failed["reason"]["message"]), "pods/exec");
    server.run(job("true")).await;
}

#[tokio::test]
async fn a_full_disk_and_a_lack_of_memory_are_named() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let small = json!({"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}});
    let mount = json!({"name": "small", "mountPath": "/regatta/work/data"});
    let template = json!({"spec": {"volumes": [small], "containers": [{"volumeMounts": [mount]}]}});
    let project = Project::with(&[(
        ".regatta.yaml",
        &json!({"podTemplate": template}).to_string(),
    )]);
    project.write("data/large", noise(3 << 20));
    let id = project.submit(&server, "--code .", "echo never").await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(failed["reason"]["code"], "start_error");
    assert_holds(
        text(&failed["reason"]["message"]),
        "data/large: No space left on device",
    );

    let greedy = with(
        job(["tail", "/dev/zero"]),
        json!({"outputs": true, "resources": {"memory": "32Mi"}}),
    );
    let id = server.submit(greedy).await;
    assert_eq!(
        server.reaches(&id, "failed").await["reason"]["code"],
        "out_of_memory"
    );
}

#[tokio::test]
async fn transfers_through_a_remote_executor_go_on_after_it_is_killed_in_the_middle() {
    let namespace = Namespace::create().await;
    let server = Server::idle().await;
    let created = server
        .post("/clusters", json!({"name": "far"}))
        .await
        .expect(201);
    let defaults =
        json!({"namespace": namespace.name, "defaults": {"cpu": "10m", "memory": "128Mi"}});
    server.patch("/queues/default", defaults).await.expect(200);
    let gateway = Gateway::before(&server.url).await;
    let start_executor = || {
        let mut command = regatta(server.home());
        command
            .arg("executor")
            .env("REGATTA_URL", &gateway.url)
            .env("REGATTA_TOKEN", text(&created["token"]))
            .env("KUBECONFIG", setting(namespace.cluster));
        Process::spawn(&mut command)
    };
    let stall_after_a_few = |route: &'static str| {
        let mut calls = 0;
        gateway.treat(move |path, _| {
            calls += usize::from(path.contains(route));
            match path.contains(route) && calls > 5 {
                true => Treatment::Refuse(503),
                false => Treatment::Pass,
            }
        });
    };
    let kill_once_stalled = async |mut executor: Process| {
        eventually(async || {
            check(
                executor.stderr().contains("could not move files"),
                executor.stderr(),
            )
        })
        .await;
        executor.signal(Signal::SIGKILL);
        executor.finish().await;
    };
    let project = Project::with(&[]);
    project.write("data", noise(12 << 20));

    stall_after_a_few("read-blobs");
    let executor = start_executor();
    let script = format!("{HASH}data; (echo shifted; cat data) > out");
    let id = project
        .submit(&server, "--code . --outputs out", &script)
        .await;
    kill_once_stalled(executor).await;
    assert_eq!(server.log(&id, "").await, "");

    stall_after_a_few("write-blobs");
    kill_once_stalled(start_executor()).await;
    assert_eq!(
        server.read(&format!("/jobs/{id}/outputs")).await["items"],
        Value::Array(Vec::new())
    );

    gateway.heal();
    let _executor = start_executor();
    assert_eq!(server.reaches(&id, "succeeded").await["attempts"], 1);
    assert_eq!(
        server.log(&id, "").await,
        project.shell(&format!("{HASH}data"))
    );
    project.ok(&server, &["download", &id]).await;
    project.shell("(echo shifted; cat data) | cmp - out");
}

#[tokio::test]
async fn the_folders_that_are_made_for_files_are_open_to_the_containers_user() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let fields = json!({
        "files": {"lib/net/a.py": "sent"},
        "podTemplate": {"spec": {"securityContext": {"runAsUser": 1234}}},
    });
    let id = server
        .run(with(
            job("mkdir lib/cache lib/net/cache; cat lib/net/a.py"),
            fields,
        ))
        .await;
    assert_eq!(server.log(&id, "").await, "sent");
}
