//! The agent in real pods.

use http::Method;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::cluster::{Namespace, call};
use crate::support::gateway::{Gateway, Treatment};
use crate::support::marks::Marks;
use crate::support::process::Process;
use crate::support::project::{Project, noise};
use crate::support::proxy::Fault;
use crate::support::{assert_holds, check, eventually, job, text, with};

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
async fn a_pattern_may_search_a_whole_image_and_a_download_says_what_it_lacks_and_replaces() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let project = Project::with(&[("top.pt", "mine\n")]);
    let script = "pwd; echo 1 > top.pt; echo 2 > $REGATTA_OUTPUT_DIR/kept.pt";
    let id = project
        .submit(&server, "--outputs **/*.pt --outputs typo", script)
        .await;
    server.reaches(&id, "succeeded").await;
    assert_eq!(server.log(&id, "").await, "/\n");
    let notices = project.ok(&server, &["download", &id]).await.stderr;
    assert_holds(&notices, "no stored file matches `typo`");
    assert_holds(&notices, "replacing ./top.pt");
    assert_eq!(project.shell("ls; cat *"), "kept.pt\ntop.pt\n2\n1\n");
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

/// Lets a few calls of one route through, and refuses all later ones.
fn stall_after_a_few(gateway: &Gateway, route: &'static str) {
    let mut calls = 0;
    gateway.treat(move |path, _| {
        calls += usize::from(path.contains(route));
        match path.contains(route) && calls > 5 {
            true => Treatment::Refuse(503),
            false => Treatment::Pass,
        }
    });
}

/// Waits until the executor has complained of more transfers than `earlier`, and gives their number.
async fn stalls(executor: &Process, earlier: usize) -> usize {
    eventually(async || {
        let count = executor.stderr().matches("could not move files").count();
        check(count > earlier, executor.stderr()).map(|()| count)
    })
    .await
}

#[tokio::test]
async fn a_pod_that_is_killed_in_the_middle_of_a_transfer_leaves_nothing_half_written() {
    let namespace = Namespace::create().await;
    let (server, token) = namespace.remote_server(json!({})).await;
    let gateway = Gateway::before(&server.url).await;
    let executor = namespace.executor(&server, &gateway.url, &token);
    let kill_pods = async || {
        namespace
            .call(Method::DELETE, "pods", json!({"gracePeriodSeconds": 0}))
            .await;
    };
    let project = Project::with(&[]);
    project.write("data", noise(12 << 20));

    stall_after_a_few(&gateway, "read-blobs");
    let script = format!("{HASH}data; (echo shifted; cat data) > out");
    let id = project
        .submit(&server, "--code . --outputs out", &script)
        .await;
    stalls(&executor, 0).await;
    kill_pods().await;
    server.until(&id, "/attempts", 2).await;
    stall_after_a_few(&gateway, "write-blobs");
    let hash = project.shell(&format!("{HASH}data"));
    server.logged(&id, &hash).await;
    stalls(&executor, stalls(&executor, 0).await).await;
    kill_pods().await;
    server.until(&id, "/attempts", 3).await;
    assert_eq!(
        server.read(&format!("/jobs/{id}/outputs")).await["items"],
        json!([])
    );

    gateway.heal();
    server.reaches(&id, "succeeded").await;
    project.ok(&server, &["download", &id]).await;
    project.shell("(echo shifted; cat data) | cmp - out");
}

#[tokio::test]
async fn checkpoints_stay_on_the_queues_volume_and_a_rerun_resumes_from_a_copy() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let volume = Project::with(&[]);
    server
        .post(
            "/volumes",
            json!({"name": "shared", "hostPath": volume.root()}),
        )
        .await
        .expect(201);
    server
        .patch("/queues/default", json!({"checkpointVolume": "shared"}))
        .await
        .expect(200);

    let script = "cd $REGATTA_CHECKPOINT_DIR; mkdir -p steps; echo step >> steps/all; [ $(wc -l < steps/all) != 1 ]";
    let fields = json!({"checkpoints": true, "retry": {"limit": 1, "backoff": "1s"}});
    let first = server.run(with(job(script), fields)).await;
    let rerun = volume.ok(&server, &["rerun", "--resume", &first]).await;
    let second = rerun.stdout.trim();
    server.reaches(second, "succeeded").await;

    let steps_of = |id: &str| {
        volume
            .read(&format!("regatta-checkpoints/{id}/steps/all"))
            .lines()
            .count()
    };
    assert_eq!([steps_of(&first), steps_of(second)], [2, 3]);
    assert_eq!(
        server.database.number("SELECT count(*) FROM blobs").await,
        0
    );

    volume.shell("rm -r regatta-checkpoints");
    let rerun = volume.ok(&server, &["rerun", "--resume", &first]).await;
    let failed = server.reaches(rerun.stdout.trim(), "failed").await;
    assert_holds(
        text(&failed["reason"]["message"]),
        "that job has none on this volume",
    );
}

#[tokio::test]
async fn transfers_through_a_remote_executor_go_on_after_it_is_killed_in_the_middle() {
    let namespace = Namespace::create().await;
    let (server, token) = namespace.remote_server(json!({})).await;
    let gateway = Gateway::before(&server.url).await;
    let start_executor = || namespace.executor(&server, &gateway.url, &token);
    let kill_once_stalled = async |mut executor: Process| {
        stalls(&executor, 0).await;
        executor.signal(Signal::SIGKILL);
        executor.finish().await;
    };
    let project = Project::with(&[]);
    project.write("data", noise(12 << 20));

    stall_after_a_few(&gateway, "read-blobs");
    let executor = start_executor();
    let script = format!("{HASH}data; (echo shifted; cat data) > out");
    let id = project
        .submit(&server, "--code . --outputs out", &script)
        .await;
    kill_once_stalled(executor).await;
    assert_eq!(server.log(&id, "").await, "");

    stall_after_a_few(&gateway, "write-blobs");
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
