//! What scripts see, on the local back end.

use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::{output_of, reason_codes, sbatch};
use crate::support::marks::Marks;
use crate::support::server::Server;
use crate::support::{assert_holds, column, job};

/// `place OPTIONS` prints each task's number, node and number on that node.
const PLACE: &str = r#"place() { srun "$@" sh -c 'echo $SLURM_PROCID@${SLURMD_NODENAME##*.}.$SLURM_LOCALID' | sort | xargs; }"#;

#[tokio::test]
async fn a_script_and_its_tasks_get_slurms_variables() {
    let server = Server::local().await;
    let script = r#"
        show='echo $SLURM_JOB_NAME $SLURM_NNODES/$SLURM_JOB_NUM_NODES ${SLURM_NTASKS-none} $SLURM_TASKS_PER_NODE \
            ${SLURM_CPUS_PER_TASK-none} $SLURM_PROCID $SLURM_NODEID $SLURM_GTIDS ${SLURM_STEP_ID-none} ${SLURM_RESTART_COUNT-none}'
        sh -c "$show"
        srun sh -c "$show" | sort | tail -n 1
        srun -N1 -n1 -r1 sh -c "$show"
        scontrol show hostnames | xargs
        [ "$SLURM_JOB_ID" -gt 0 ] && [ "$SLURM_SUBMIT_DIR" = "$PWD" ]"#;
    assert_eq!(
        output_of(&server, "-N2 --ntasks-per-node=2 -c1 -J $x", script).await,
        "$x 2/2 4 2(x2) 1 0 0 0 none none\n\
         $x 2/2 4 2(x2) 1 3 1 2,3 0 none\n\
         $x 1/2 1 1 1 0 0 0 1 none\n\
         127.0.0.1 127.0.0.2\n"
    );
    let log = output_of(&server, "-N2", script).await;
    assert_holds(
        &log,
        "job.sh 2/2 none 1(x2) none 0 0 0 none none\njob.sh 2/2 2 1(x2) none 1 1 1 0 none\n",
    );

    let id = server.run(job("env | grep -c ^SLURM || true")).await;
    assert_eq!(server.log(&id, "").await, "0\n");
}

#[tokio::test]
async fn tasks_go_to_the_nodes_that_slurm_would_give_them() {
    let server = Server::local().await;
    let cases = [
        ("", "0@1.0 1@1.1 2@2.0 3@2.1"),
        ("-n1", "0@1.0"),
        ("-n2", "0@1.0 1@2.0"),
        ("-n3", "0@1.0 1@1.1 2@2.0"),
        ("-N1 -n2", "0@1.0 1@1.1"),
        ("-m cyclic", "0@1.0 1@2.0 2@1.1 3@2.1"),
        ("-n1 -w 127.0.0.2", "0@2.0"),
        ("-N1 -n1 -x 127.0.0.1", "0@2.0"),
        (
            "-n2 --ntasks-per-node=1 --jobid $SLURM_JOB_ID",
            "0@1.0 1@2.0",
        ),
    ];
    let calls = cases
        .map(|(options, _)| format!("place {options}"))
        .join("\n");
    let log = output_of(
        &server,
        "-N2 --ntasks-per-node=2",
        &format!("{PLACE}\n{calls}"),
    )
    .await;
    assert_eq!(
        log.lines().collect::<Vec<_>>(),
        cases.map(|(_, places)| places)
    );
}

#[tokio::test]
async fn a_step_passes_on_input_output_variables_and_exit_codes() {
    let server = Server::local().await;
    let script = r#"
        seq 100000 | srun wc -l | xargs
        seq 1000000 | srun true; echo unread $?
        srun -l sh -c 'printf "a b"' | sort
        srun sh -c 'echo out; echo error >&2' 2>/dev/null
        A=1 B=2 srun -n1 --export=A,C=3,PATH sh -c 'echo $A-$B-$C'
        A='$(x) "y"' srun -n1 sh -c 'echo "$A" "$1"' sh '* ;'
        srun sh -c 'exit $((3 - SLURM_PROCID))' 2>/dev/null; echo highest $?
        srun -n1 sh -c 'kill -9 $$'; echo killed $?
        srun -n1 no-such-program 2>/dev/null; echo missing $?
        srun -K sh -c '[ $SLURM_PROCID = 1 ] && exit 5; sleep 600' 2>/dev/null; echo first $?
        srun -W1 sh -c '[ $SLURM_PROCID = 1 ] || sleep 600' 2>/dev/null; echo waited $?
        srun yes 2>/dev/null | head -n 1
        srun -N3 true; srun --bogus true; srun -w elsewhere true; echo refused $?"#;
    assert_eq!(
        output_of(&server, "-N2", script).await,
        "100000 100000\nunread 0\n0: a b\n1: a b\nout\nout\n1--3\n$(x) \"y\" * ;\nhighest 3\n\
         srun: error: 127.0.0.1: task 0: Killed by signal 9\nkilled 137\nmissing 2\nfirst 5\nwaited 137\ny\n\
         srun: error: the step needs 3 nodes, and the job has 2 for it\n\
         srun: error: unknown option `--bogus`\n\
         srun: error: `elsewhere` is not a node of this job\nrefused 1\n"
    );
}

#[tokio::test]
async fn exact_steps_in_the_background_spread_out_and_take_turns() {
    let server = Server::local().await;
    // A task fails if its node's folder exists, and each of the first two waits for the other.
    let script = r#"
        cd "$REGATTA_ROOT"
        srun --overlap sleep 600 &
        monitor=$!
        for turn in 1 2 3 4 5 6; do
            srun --exact -n1 sh -ec 'mkdir $SLURMD_NODENAME; touch seen-$SLURMD_NODENAME
                until [ $(ls | grep -c seen-) = 2 ]; do sleep 0.05; done
                sleep 0.1; rmdir $SLURMD_NODENAME; echo done' 2>/dev/null &
            steps="$steps $!"
        done
        wait $steps; kill -9 $monitor"#;
    assert_eq!(
        output_of(&server, "-N2 -c1", script).await,
        "done\n".repeat(6)
    );
}

#[tokio::test]
async fn a_job_that_names_no_cpus_runs_as_many_exact_steps_as_it_has_tasks() {
    let server = Server::local().await;
    let script = r#"
        cd "$REGATTA_ROOT"; export REGATTA_OWN=met
        for task in 1 2 3 4; do
            srun --exact -n1 sh -c "touch here-$task; until [ \$(ls | grep -c here-) = 4 ]; do sleep 0.05; done; echo \$REGATTA_OWN" &
        done
        wait"#;
    assert_eq!(output_of(&server, "-n4", script).await, "met\n".repeat(4));
}

#[tokio::test]
async fn strangers_that_hold_connections_keep_no_step_out() {
    let server = Server::local().await;
    let marks = Marks::on(&server).await;
    let script = r#"cd "$REGATTA_ROOT/marks"; echo $REGATTA_PEER_PORT >port
        until [ "$(srun echo step)" = step ] && [ -e go ]; do sleep 0.1; done"#;
    let id = sbatch(&server, "--volume marks=/marks", script).await;
    marks.reach("port", 1).await;
    let address = format!("127.0.0.1:{}", marks.read("port")[0]);
    let mut strangers = Vec::new();
    for _ in 0..300 {
        let mut stranger = TcpStream::connect(&address).await.unwrap();
        // Each is greeted at once, however many are there before it.
        stranger.read_u8().await.unwrap();
        strangers.push(stranger);
    }
    server
        .cli(&["exec", &id, "--", "touch $REGATTA_ROOT/marks/go"])
        .await;
    server.reaches(&id, "succeeded").await;
}

#[tokio::test]
async fn nothing_outlives_its_step_even_if_srun_is_killed() {
    let server = Server::local().await;
    let script = r#"
        cd "$REGATTA_ROOT"
        leave='setsid sh -c "echo \$\$ >>left; exec sleep 600" & until [ $(wc -l <left) -ge $1 ]; do sleep 0.05; done'
        alive() { for process in $(cat left); do kill -0 $process 2>/dev/null && return; done; false; }
        : >left
        srun sh -c "$leave" sh 2
        alive || echo gone with the step
        srun sh -c "$leave; sleep 600" sh 4 &
        until [ $(wc -l <left) = 4 ]; do sleep 0.05; done
        alive && kill -9 $!
        while alive; do sleep 0.05; done; echo gone with srun
        srun sh -c "$leave; exec sleep 600" sh 6 2>/dev/null &
        until [ $(wc -l <left) = 6 ]; do sleep 0.05; done
        kill $!; wait $!; alive || echo gone after SIGTERM"#;
    let log = output_of(&server, "-N2", script).await;
    assert_holds(&log, "gone with the step\n");
    assert_holds(&log, "gone with srun\n");
    assert_holds(&log, "gone after SIGTERM\n");
}

#[tokio::test]
async fn the_scripts_exit_code_is_the_jobs_and_other_pods_end_with_it() {
    let server = Server::local().await;
    let id = sbatch(&server, "-N3", "srun true").await;
    assert_eq!(
        server.reaches(&id, "succeeded").await["reason"]["message"],
        "It finished successfully."
    );
    assert_eq!(
        column(&server.history(&id, "tasks").await, "/state"),
        json!(["succeeded", "succeeded", "succeeded"])
    );

    let id = sbatch(
        &server,
        "-N2",
        "false; srun sh -c 'exit $((SLURM_PROCID * 7))'",
    )
    .await;
    let failed = server.reaches(&id, "failed").await;
    assert_eq!(failed["exitCode"], 7);
    assert_eq!(failed["attempts"], 1);
}

#[tokio::test]
async fn a_warning_goes_to_the_tasks_or_with_b_to_the_script() {
    let server = Server::local().await;
    let marks = Marks::on(&server).await;
    let script = r#"
        marks=$REGATTA_ROOT/marks/$SLURM_JOB_NAME; export marks
        trap 'echo script >>$marks' USR1
        srun sh -c 'trap "echo task >>$marks" USR1; echo >>$marks.ready; while :; do sleep 0.1; done' &
        while :; do sleep 0.1; done"#;
    for (name, signal, expected) in [
        ("steps", "USR1@600", &["task", "task"][..]),
        ("batch", "B:USR1@600", &["script"]),
    ] {
        let options = format!("-N2 -t60 -J {name} --signal={signal} --volume marks=/marks");
        let id = sbatch(&server, &options, script).await;
        marks.reach(&format!("{name}.ready"), 2).await;
        server
            .patch(&format!("/jobs/{id}"), json!({"timeout": "9m"}))
            .await
            .expect(200);
        marks.reach(name, expected.len()).await;
        server.act(&id, "cancel").await;
        server.reaches(&id, "cancelled").await;
        assert_eq!(marks.read(name), expected);
    }
}

#[tokio::test]
async fn sigterm_as_a_warning_to_the_script_leaves_its_children_and_steps_alone() {
    let server = Server::local().await;
    let script = r#"
        trap 'warned=1' TERM
        sleep 600 & child=$!
        srun sleep 600 & step=$!
        echo begun; until [ "$warned" ]; do sleep 0.1; done
        sleep 1; jobs >/dev/null; kill -9 $child $step && echo both were alive"#;
    let id = sbatch(&server, "-t60 --signal=B:TERM@600", script).await;
    server.logged(&id, "begun").await;
    server
        .patch(&format!("/jobs/{id}"), json!({"timeout": "9m"}))
        .await
        .expect(200);
    server.reaches(&id, "succeeded").await;
    assert_holds(&server.log(&id, "").await, "both were alive");
}

#[tokio::test]
async fn a_job_that_requeues_itself_from_any_pod_starts_again_with_its_checkpoints() {
    let server = Server::local().await;
    let script = r#"
        echo restart ${SLURM_RESTART_COUNT:-0} $(cat "$REGATTA_CHECKPOINT_DIR/saved" 2>/dev/null)
        case $SLURM_RESTART_COUNT in
        '') scontrol requeue 1; echo kept >"$REGATTA_CHECKPOINT_DIR/saved"; scontrol requeue $SLURM_JOB_ID ;;
        1) srun -n1 -r1 sh -c 'scontrol requeue $SLURM_JOB_ID; sleep 600' 2>/dev/null ;;
        esac"#;
    let id = sbatch(&server, "-N2 --checkpoints", script).await;
    server.reaches(&id, "succeeded").await;
    assert_eq!(
        reason_codes(&server, &id).await,
        json!(["requeued", "requeued", "succeeded"])
    );
    assert_holds(
        &server.log(&id, "run=1").await,
        "a job can requeue only itself",
    );
    assert_eq!(server.log(&id, "task=node-0").await, "restart 2 kept\n");
}
