//! Outputs, inputs and checkpoints.

use serde_json::{Value, json};

use crate::support::project::Project;
use crate::support::server::Server;
use crate::support::{assert_holds, check, column, eventually, job, text, with};

async fn paths(server: &Server, id: &str, kind: &str) -> Value {
    let listed = server
        .read(&format!("/jobs/{id}/outputs?kind={kind}"))
        .await;
    column(&listed, "/file/path")
}

async fn content(server: &Server, id: &str, query: &str) -> String {
    server
        .get(&format!("/jobs/{id}/outputs/content?{query}"))
        .await
        .text()
}

#[tokio::test]
async fn outputs_are_stored_however_the_run_ends() {
    let server = Server::local().await;
    let project = Project::with(&[]);
    let writing = "mkdir -p out/deep; echo weights > out/deep/model.pt; : > out/empty; echo no > other
        echo report > $REGATTA_OUTPUT_DIR/report.txt; printf '#!/bin/sh' > out/run; chmod +x out/run";
    for (ending, state) in [
        ("true", "succeeded"),
        ("exit 3", "failed"),
        ("echo written; sleep 600", "cancelled"),
    ] {
        let id = project
            .submit(&server, "--outputs out", &format!("{writing}; {ending}"))
            .await;
        if state == "cancelled" {
            server.logged(&id, "written").await;
            server.act(&id, "cancel").await;
        }
        server.reaches(&id, state).await;
        project.ok(&server, &["download", &id, "--to", state]).await;
        assert_eq!(
            project.shell(&format!(
                "cd {state}; test -x out/run; find . -type f | sort; cat out/deep/*"
            )),
            "./out/deep/model.pt\n./out/empty\n./out/run\n./report.txt\nweights\n"
        );
        assert_holds(
            &project.ok(&server, &["outputs", &id]).await.stdout,
            "out/deep/model.pt",
        );
    }
}

#[tokio::test]
async fn tasks_that_write_one_path_lose_nothing_and_a_later_job_takes_it_as_input() {
    let server = Server::local().await;
    let project = Project::with(&[]);
    let script = "echo $JOB_COMPLETION_INDEX > rank.txt; echo same > shared.txt";
    let id = project
        .submit(&server, "--replicas 2 --outputs *.txt", script)
        .await;
    let flags = format!("--input {id}:earlier");
    let reader = project
        .submit(
            &server,
            &flags,
            "cd earlier; cat shared.txt by-task/*/rank.txt",
        )
        .await;
    server.reaches(&reader, "succeeded").await;
    assert_eq!(server.log(&reader, "").await, "same\n0\n1\n");

    project.ok(&server, &["download", &id, "rank.txt"]).await;
    assert_eq!(
        project.shell("ls; cat by-task/main-1/rank.txt"),
        "by-task\n1\n"
    );
    let ambiguous = server
        .get(&format!("/jobs/{id}/outputs/content?path=rank.txt"))
        .await;
    assert_eq!(ambiguous.faulty_fields(), json!(["task"]));
    assert_eq!(
        content(&server, &id, "path=shared.txt&offset=2").await,
        "me\n"
    );

    let stranger = server.user("stranger", &[]).await;
    stranger
        .get(&format!("/jobs/{id}/outputs"))
        .await
        .expect(404);
    stranger
        .get(&format!("/jobs/{id}/outputs/content?path=shared.txt"))
        .await
        .expect(404);
}

#[tokio::test]
async fn a_running_jobs_outputs_are_stored_meanwhile_and_follow_its_deletions() {
    let server = Server::with(json!({"executor": {"resultsInterval": "1s"}})).await;
    let project = Project::with(&[]);
    let go = project.path("go");
    let script = format!(
        "echo 1 > a.txt; until [ -e {} ]; do sleep 0.1; done; mv a.txt b.txt",
        go.display()
    );
    let id = project.submit(&server, "--outputs *.txt", &script).await;
    eventually(async || {
        check(
            paths(&server, &id, "output").await == json!(["a.txt"]),
            "nothing is stored",
        )
    })
    .await;
    project.write("go", "");
    server.reaches(&id, "succeeded").await;
    assert_eq!(paths(&server, &id, "output").await, json!(["b.txt"]));
}

#[tokio::test]
async fn a_job_whose_outputs_pass_a_limit_has_not_succeeded_and_keeps_those_that_fit() {
    for (limits, cause) in [
        (
            json!({"resultBytesPerJob": "10Ki"}),
            "`large` has 20480 bytes",
        ),
        (json!({"storedBytesPerUser": "10Ki"}), "that a user may"),
    ] {
        let server = Server::with(json!({"limits": limits})).await;
        let project = Project::with(&[]);
        let script = "echo fits > small; head -c 20480 /dev/urandom > large";
        let id = project
            .submit(&server, "--outputs . --retries 2", script)
            .await;
        let failed = server.reaches(&id, "failed").await;
        assert_eq!(failed["reason"]["code"], "not_stored");
        assert_eq!(failed["attempts"], 1);
        assert_holds(text(&failed["reason"]["message"]), cause);

        let download = project.cli(&server, &["download", &id]).await;
        assert_eq!(download.code, Some(1));
        assert_holds(&download.stderr, cause);
        assert_eq!(
            project.path("small").exists(),
            limits["resultBytesPerJob"].is_string()
        );
    }
}

#[tokio::test]
async fn each_rank_gets_the_leaders_latest_checkpoint_and_its_own_shard() {
    let server = Server::local().await;
    let script = "cd $REGATTA_CHECKPOINT_DIR; rank=$JOB_COMPLETION_INDEX; run=$REGATTA_ATTEMPT
        echo run $run rank $rank finds $(cat all-* shard 2>/dev/null)
        echo shard-$rank-$run > shard
        if [ $rank = 0 ]; then rm -f all-*; echo all-$run > all-$run; fi
        [ $run = 3 ] || { echo saved $run $rank; sleep 600; }";
    let id = server
        .submit(with(
            job(script),
            json!({"replicas": 2, "checkpoints": true}),
        ))
        .await;
    for run in [1, 2] {
        for rank in [0, 1] {
            server.logged(&id, &format!("saved {run} {rank}")).await;
        }
        server.act(&id, "preempt").await;
    }
    server.reaches(&id, "succeeded").await;
    let log = server.log(&id, "").await;
    assert_holds(&log, "run 3 rank 0 finds all-2 shard-0-2\n");
    assert_holds(&log, "run 3 rank 1 finds all-2 shard-1-2\n");
    assert_eq!(
        paths(&server, &id, "checkpoint").await,
        json!(["all-3", "shard", "shard"])
    );
}

#[tokio::test]
async fn a_checkpoint_that_is_caught_half_written_does_not_replace_a_whole_one() {
    let server = Server::local().await;
    // The first run saves as it is stopped, the second is stopped as it saves, and the third crashes.
    let script = "cd $REGATTA_CHECKPOINT_DIR
        case $REGATTA_ATTEMPT in
            1) trap 'sleep 0.3; echo whole > last; sleep 0.3; exit 143' TERM; echo ready 1; sleep 600 & wait;;
            2) exec 3> last; printf ha >&3; echo ready 2; sleep 600;;
            3) printf ha > last; kill -KILL $$;;
            4) cat last;;
        esac";
    let fields = json!({"checkpoints": true, "retry": {"limit": 1}});
    let id = server.submit(with(job(script), fields)).await;
    for run in [1, 2] {
        server.logged(&id, &format!("ready {run}")).await;
        server.act(&id, "preempt").await;
    }
    assert_eq!(server.reaches(&id, "succeeded").await["attempts"], 4);
    assert_eq!(server.log(&id, "").await, "whole\n");
}

#[tokio::test]
async fn the_agent_leaves_exit_codes_signals_and_the_grace_period_as_they_are() {
    let server = Server::local().await;
    let ending = async |command: Value, fields: Value| {
        let spec = with(
            with(job(command), json!({"gracePeriod": "1s", "timeout": "3s"})),
            fields,
        );
        let failed = server.reaches(&server.submit(spec).await, "failed").await;
        [failed["exitCode"].clone(), failed["reason"]["code"].clone()]
    };
    let comparisons = [
        json!("exit 7"),
        json!(["sh", "-c", "kill -SEGV $$"]),
        json!(["no-such-program"]),
        json!(["sleep", "600"]),
        json!(["sh", "-c", "trap '' TERM; while :; do sleep 0.1; done"]),
        json!([
            "sh",
            "-c",
            "trap 'exit 9' TERM; while :; do sleep 0.1; done"
        ]),
    ]
    .map(async |command| {
        let (without, with) = tokio::join!(
            ending(command.clone(), json!({})),
            ending(command.clone(), json!({"outputs": true})),
        );
        assert_eq!(with, without, "{command}");
    });
    futures::future::join_all(comparisons).await;
}

#[tokio::test]
async fn a_rerun_starts_afresh_unless_it_is_to_resume() {
    let server = Server::local().await;
    let project = Project::with(&[]);
    let script = "cd $REGATTA_CHECKPOINT_DIR; echo step >> steps; wc -l < steps";
    let first = project.submit(&server, "--checkpoints", script).await;
    server.reaches(&first, "succeeded").await;
    assert_eq!(
        project
            .ok(&server, &["rerun", &first, "-f", "--resume"])
            .await
            .stdout,
        "2\n"
    );
    let resumed = server.read("/jobs").await["items"][0]["id"].take();
    assert_eq!(
        project
            .ok(&server, &["rerun", text(&resumed), "-f"])
            .await
            .stdout,
        "1\n"
    );

    let other = server.user("other", &[("manage", "default")]).await;
    let borrowed = other
        .submit(with(
            job(script),
            json!({"checkpoints": true, "resumeFrom": first}),
        ))
        .await;
    assert_holds(
        text(&server.reaches(&borrowed, "failed").await["reason"]["message"]),
        "you have no job",
    );
}

#[tokio::test]
async fn a_loss_is_told_however_the_run_ends_and_the_other_outputs_are_kept() {
    let server = Server::local().await;
    let losing = "mkdir out; echo 1 > out/kept; touch \"out/$(printf 'caf\\351')\"; echo written";
    let outliving = format!("{losing}; sleep 600");
    let project = Project::with(&[]);
    let go = project.path("go");
    let led = json!({
        "framework": "tensorflow",
        "peerTimeout": "1s",
        "roles": {"chief": {"command": format!("until [ -e {} ]; do sleep 0.1; done", go.display())}, "worker": {}},
    });
    let submit = async |script: &str, fields: Value| {
        let id = server
            .submit(with(with(job(script), json!({"outputs": ["out"]})), fields))
            .await;
        server.logged(&id, "written").await;
        id
    };
    let stopped = submit(&outliving, led).await;
    let cancelled = submit(&outliving, json!({})).await;
    let failed = submit(&format!("{losing}; exit 3"), json!({})).await;
    project.write("go", "");
    server.act(&cancelled, "cancel").await;

    for (id, state, code) in [
        (stopped, "failed", "not_stored"),
        (cancelled, "cancelled", "cancelled"),
        (failed, "failed", "failed"),
    ] {
        assert_eq!(server.reaches(&id, state).await["reason"]["code"], code);
        let download = project.cli(&server, &["download", &id, "--to", &id]).await;
        assert_eq!(download.code, Some(1), "{code}");
        assert_holds(&download.stderr, "the name is not UTF-8");
        assert_eq!(project.read(&format!("{id}/out/kept")), "1\n");
    }
}

#[tokio::test]
async fn links_count_as_what_they_lead_to_and_what_matches_no_pattern_does_no_harm() {
    let server = Server::local().await;
    let script =
        "mkdir -p data out runs/3; echo 1 > scores.csv; echo 2 > runs/3/weights; ln -s x data/x
        touch \"data/$(printf 'caf\\351')\"; ln -s ../runs/3 out/best; ln -s . out/again
        (for line in $(seq 200); do echo $line >> out/log; sleep 0.01; done) & sleep 0.2";
    let id = server
        .run(with(job(script), json!({"outputs": ["*.csv", "out"]})))
        .await;
    assert_eq!(
        paths(&server, &id, "output").await,
        json!(["out/best/weights", "out/log", "scores.csv"])
    );
}

#[tokio::test]
async fn checkpoints_follow_a_renamed_folder_and_a_save_in_the_last_moment() {
    let server = Server::local().await;
    let script = "cd $REGATTA_CHECKPOINT_DIR
        case $REGATTA_ATTEMPT in
            1) mkdir latest; echo old > latest/w; exit 1;;
            2) mv latest previous; exit 1;;
            3) trap 'sh -c \"exec > new; echo new; sleep 0.3\"; exit 1' TERM; echo ready; sleep 600 & wait;;
            4) cat previous/w new; test ! -e latest;;
        esac";
    let id = server
        .submit(with(
            job(script),
            json!({"checkpoints": true, "retry": {"limit": 2}}),
        ))
        .await;
    server.logged(&id, "ready").await;
    server.act(&id, "preempt").await;
    server.reaches(&id, "succeeded").await;
    assert_eq!(server.log(&id, "").await, "old\nnew\n");
}
