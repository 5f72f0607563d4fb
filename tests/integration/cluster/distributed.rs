//! Distributed training with no operator.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::proxy::Fault;
use crate::support::{assert_holds, column, items, job, text, with};

/// Each pod serves its own name, and asks for that of every address in `$PEERS` until it has an
/// answer.
const MEETING: &str = r#"
nc -ll -p "$PORT" -e echo "$SELF" &
for peer in $PEERS; do
    until sleep 0.3 | nc -w 2 "${peer%:*}" "${peer#*:}" 2>/dev/null | grep .; do :; done
done
"#;

fn job_without_operator(framework: &str, command: &str, fields: Value) -> Value {
    let without_operator = json!({"framework": framework, "operator": "never"});
    with(with(job(command), without_operator), fields)
}

/// Runs [`MEETING`] in each pod of a job. `expected` pairs each task's name with what it must hear
/// from its peers.
async fn meet(framework: &str, prelude: &str, fields: Value, expected: &[(&str, &str)]) {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let id = server
        .submit(job_without_operator(
            framework,
            &format!("{prelude}{MEETING}echo met; exec sleep 600"),
            fields,
        ))
        .await;
    for (task, _) in expected {
        server.logged(&id, &format!("[{task}] met")).await;
    }
    for (task, heard) in expected {
        assert_eq!(
            server.log(&id, &format!("task={task}")).await,
            format!("{heard}\nmet\n"),
            "{task}"
        );
    }
    assert_eq!(
        items(&server.history(&id, "tasks").await).len(),
        expected.len()
    );
}

#[tokio::test]
async fn tensorflow_roles_reach_every_address_in_their_configuration() {
    let prelude = concat!(
        r#"PORT=2222 PEERS=$(echo "$TF_CONFIG" | grep -o '[a-z0-9.-]*:2222') "#,
        r#"SELF=$(echo "$TF_CONFIG" | sed 's/.*"type":"\([a-z]*\)","index":\([0-9]*\).*/\1\2/')"#,
    );
    let all = "ps0\nworker0\nworker1";
    meet(
        "tensorflow",
        prelude,
        json!({"roles": {"ps": {}, "worker": {"replicas": 2}}}),
        &[("ps-0", all), ("worker-0", all), ("worker-1", all)],
    )
    .await;
}

#[tokio::test]
async fn paddle_workers_reach_a_leader_that_is_given_its_own_address() {
    let prelude = concat!(
        r#"PORT=${PADDLE_MASTER#*:} PEERS=$PADDLE_MASTER SELF="leader of $PADDLE_NNODES"; "#,
        r#"[ "${PADDLE_MASTER%:*}" = "$(hostname -i)" ] || SELF=follower"#,
    );
    meet(
        "paddle",
        prelude,
        json!({"replicas": 3}),
        &[
            ("worker-0", "leader of 3"),
            ("worker-1", "leader of 3"),
            ("worker-2", "leader of 3"),
        ],
    )
    .await;
}

#[tokio::test]
async fn xgboost_ranks_reach_the_tracker_and_one_another() {
    let prelude = concat!(
        r#"PORT=$MASTER_PORT SELF=$RANK=$DMLC_TASK_ID "#,
        r#"PEERS="$DMLC_TRACKER_URI:$DMLC_TRACKER_PORT "#,
        r#"$(echo "$WORKER_ADDRS," | sed "s/,/:$WORKER_PORT /g")""#,
    );
    let roles = json!({"roles": {"master": {"env": {"A": "differs"}}, "worker": {"replicas": 2}}});
    let all = "0=0\n1=1\n2=2";
    meet(
        "xgboost",
        prelude,
        roles,
        &[("master-0", all), ("worker-0", all), ("worker-1", all)],
    )
    .await;
}

#[tokio::test]
async fn jax_processes_reach_the_coordinator_by_both_spellings() {
    let prelude = concat!(
        r#"PORT=$COORDINATOR_PORT SELF=$PROCESS_ID/$JAX_NUM_PROCESSES "#,
        r#"PEERS="$COORDINATOR_ADDRESS:$COORDINATOR_PORT $JAX_COORDINATOR_ADDRESS""#,
    );
    meet(
        "jax",
        prelude,
        json!({"replicas": 2}),
        &[("worker-0", "0/2\n0/2"), ("worker-1", "0/2\n0/2")],
    )
    .await;
}

#[tokio::test]
async fn a_rank_whose_container_outlives_its_program_is_still_the_first_to_fail() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    // Rank 0 dies of rank 1's death, and has nothing to store.
    let script = r#"case $RANK in
        0) nc -l -p 5000 -e true; sleep 1.1; exit 2;;
        1) head -c $WEIGHTS /dev/urandom > $REGATTA_OUTPUT_DIR/weights
           until nc $MASTER_ADDR 5000 2>/dev/null; do sleep 0.5; done
           seq 4000; exit 7;;
    esac"#;
    for bytes in ["1", "200000000"] {
        let fields = json!({"replicas": 2, "outputs": true, "env": {"WEIGHTS": bytes}});
        let id = server
            .submit(job_without_operator("pytorch", script, fields))
            .await;
        let failed = server.reaches(&id, "failed").await;
        assert_eq!(failed["exitCode"], 7, "{}", failed["reason"]);
    }
}

#[tokio::test]
async fn the_rank_that_failed_first_is_named_and_the_whole_gang_runs_again() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    // Rank 0 dies of rank 1's death, and rank 2 hangs.
    let script = r#"case $RANK in
        0) nc -l -p 5000 -e true; sleep 0.3; echo connection reset; exit 2;;
        1) sleep 3; until nc $MASTER_ADDR 5000 2>/dev/null; do sleep 0.5; done
           echo bad batch; exit 7;;
        2) echo waiting; exec sleep 600;;
    esac"#;
    let id = server
        .submit(job_without_operator(
            "pytorch",
            script,
            json!({"replicas": 3, "retry": {"limit": 1}}),
        ))
        .await;
    let failed = server.reaches(&id, "failed").await;
    assert_holds(
        text(&failed["reason"]["message"]),
        "Task worker-1 failed first",
    );
    assert_eq!(failed["exitCode"], json!(7));
    assert_eq!(failed["failure"]["lastLines"], json!(["bad batch"]));
    assert_eq!(failed["attempts"], json!(2));
    assert_eq!(
        server.log(&id, "task=worker-2&run=all").await,
        "waiting\nwaiting\n"
    );

    let runs = server.history(&id, "runs").await;
    let tasks = server.history(&id, "tasks").await;
    assert_eq!(items(&tasks).len(), 6);
    assert_eq!(column(&runs, "/logsComplete"), json!([true, true]));
    assert!(text(&runs[0]["finishedAt"]) < text(&runs[1]["createdAt"]));
    assert_eq!(namespace.of_job("pods", &id).await, json!([]));
}

#[tokio::test]
async fn parameter_servers_are_stopped_when_the_chief_has_finished() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let id = server
        .run(job_without_operator(
            "tensorflow",
            "sleep 1",
            json!({"roles": {"chief": {}, "ps": {"command": "exec sleep 600"}}}),
        ))
        .await;
    assert_eq!(namespace.of_job("pods", &id).await, json!([]));
}

/// The chief ends only after a restart of the server, by when the job may no longer mount its
/// volume.
async fn assert_ends_after_a_takeover(statement_meanwhile: Option<&str>) {
    let namespace = Namespace::create().await;
    let mut server = namespace.server(json!({})).await;
    let folder = tempfile::TempDir::new().unwrap();
    server
        .post(
            "/volumes",
            json!({"name": "signals", "hostPath": folder.path()}),
        )
        .await
        .expect(201);
    let fields = json!({
        "roles": {"chief": {}, "ps": {"command": "exec sleep 600"}},
        "volumes": [{"name": "signals", "path": "/signals"}],
    });
    let id = server
        .submit(job_without_operator(
            "tensorflow",
            "until [ -e /signals/go ]; do sleep 0.2; done",
            fields,
        ))
        .await;
    server.reaches(&id, "running").await;
    server
        .patch("/volumes/signals", json!({"queues": ["another"]}))
        .await
        .expect(200);
    server.stop(Signal::SIGTERM).await;
    if let Some(statement) = statement_meanwhile {
        server.database.execute(statement).await;
    }
    server.resume(json!({})).await;
    std::fs::write(folder.path().join("go"), "").unwrap();
    assert_eq!(server.reaches(&id, "succeeded").await["attempts"], 1);
}

#[tokio::test]
async fn a_successor_knows_when_a_run_is_over_though_its_volume_is_gone() {
    assert_ends_after_a_takeover(None).await;
}

#[tokio::test]
async fn a_successor_works_out_the_completion_rule_that_an_older_version_did_not_record() {
    assert_ends_after_a_takeover(Some("UPDATE runs SET completion = NULL")).await;
}

#[tokio::test]
async fn each_start_of_an_elastic_worker_has_its_own_log() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let script = "echo x >> /regatta/work/starts; n=$(wc -l < /regatta/work/starts); \
                  echo start $n; sleep 2; echo end $n; [ $n = 3 ]";
    let id = server
        .run(job_without_operator(
            "pytorch",
            script,
            json!({"elastic": {"minReplicas": 1, "maxRestarts": 5}, "files": {"a": ""}}),
        ))
        .await;
    assert_eq!(
        server.log(&id, "task=worker-0").await,
        "start 1\nend 1\nstart 2\nend 2\nstart 3\nend 3\n"
    );
    assert_eq!(
        server.history(&id, "tasks").await[0]["containers"][0]["restarts"],
        2
    );
}

#[tokio::test]
async fn starts_that_were_missed_are_marked_and_the_last_but_one_is_still_read() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(&["/log?"], Fault::Refuse(503, "ServiceUnavailable"));
    let script = "echo x >> /regatta/work/starts; n=$(wc -l < /regatta/work/starts); \
                  echo start $n; [ $n = 3 ]; exec sleep 600";
    let id = server
        .submit(job_without_operator(
            "pytorch",
            script,
            json!({"elastic": {"minReplicas": 1, "maxRestarts": 5}, "files": {"a": ""}}),
        ))
        .await;
    let is_third =
        |status: &Value| status["restartCount"] == 2 && status["state"]["running"].is_object();
    namespace
        .first("pods", &id, |pod| {
            is_third(&pod["status"]["containerStatuses"][0])
        })
        .await;
    proxy.heal();
    for part in [
        "start 2\n",
        "start 3\n",
        "the container was removed before it was read",
    ] {
        server.logged(&id, part).await;
    }
    assert_eq!(server.log(&id, "").await.lines().count(), 3);
}
