//! Slurm scripts on several real pods.

mod training_libraries;

use http::Method;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{output_of, reason_codes, sbatch};
use crate::support::cluster::Namespace;
use crate::support::marks::Marks;
use crate::support::{assert_holds, items, text};

const SMALL: &str = "--cpu=50m --mem=64M";

#[tokio::test]
async fn pods_know_each_other_by_the_names_that_scripts_pass_around() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let script = r#"
        [ "$(srun hostname | sort)" = "$(scontrol show hostnames "$SLURM_JOB_NODELIST")" ] && echo same names
        [ "$(srun -n1 -r1 sh -c 'echo $HOSTNAME')" != "$HOSTNAME" ] && echo own variables
        nc -ll -p 5000 -e echo reached &
        srun -n1 -r1 sh -c "until sleep 0.3 | nc -w 2 $(hostname) 5000 2>/dev/null | grep .; do :; done"
        (PATH=/usr/local/bin:/bin; module purge 2>/dev/null && srun -n1 echo found after a login)
        mkdir /tmp/only-here; cd /tmp/only-here; srun -n1 -r1 true"#;
    let log = output_of(&server, &format!("-N2 {SMALL}"), script).await;
    assert_holds(
        &log,
        "same names\nown variables\nreached\nfound after a login\n",
    );
    assert_holds(&log, "this pod has no folder /tmp/only-here");
}

#[tokio::test]
async fn an_agent_refuses_another_job_on_the_same_network() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let marks = Marks::on(&server).await;
    let options = format!("{SMALL} --volume marks=/marks");
    let script = "echo $SLURM_NODELIST $REGATTA_PEER_DOMAIN >/marks/address
        until [ -e /marks/tried ]; do sleep 0.1; done; srun sh -c 'echo own >>/marks/ran'";
    let target = sbatch(&server, &options, script).await;
    marks.reach("address", 1).await;

    let script =
        "read REGATTA_PEER_NAMES REGATTA_PEER_DOMAIN </marks/address; unset REGATTA_PEER_ADDRESSES
        srun sh -c 'echo stranger >>/marks/ran'; touch /marks/tried";
    assert_holds(
        &output_of(&server, &options, script).await,
        "it is not of this run",
    );
    server.reaches(&target, "succeeded").await;
    assert_eq!(marks.read("ran"), ["own"]);
}

#[tokio::test]
async fn a_lost_pod_ends_the_step_with_its_cause_and_the_job_runs_again() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let marks = Marks::on(&server).await;
    // The script would succeed. Its tasks outlast the second pod's grace period, and hide a process in a
    // session of its own.
    let script = r#"
        [ -z "$SLURM_RESTART_COUNT" ] || exit 0
        srun sh -c '[ $SLURM_PROCID = 0 ] || trap "" TERM; setsid sleep 601 & echo >>/marks/ready; sleep 602'
        echo "srun $? left $(ps | grep -c '[s]leep 60[12]$')" >>/marks/after"#;
    let id = sbatch(
        &server,
        &format!("-N2 {SMALL} --volume marks=/marks"),
        script,
    )
    .await;
    marks.reach("ready", 2).await;

    // With no executor to stop the first pod, the step has to notice the loss by itself.
    server.process.signal(Signal::SIGSTOP);
    let pods = namespace.of_job("pods", &id).await;
    let is_second = |pod: &&Value| text(&pod["spec"]["hostname"]).ends_with("-1");
    let second = items(&pods).iter().find(is_second).unwrap();
    let path = format!("pods/{}", text(&second["metadata"]["name"]));
    namespace
        .call(Method::DELETE, &path, json!({"gracePeriodSeconds": 1}))
        .await;
    marks.reach("after", 1).await;
    server.process.signal(Signal::SIGCONT);

    assert_eq!(marks.read("after"), ["srun 255 left 0"]);
    server.reaches(&id, "succeeded").await;
    assert_eq!(
        reason_codes(&server, &id).await,
        json!(["pod_deleted", "succeeded"])
    );
    let log = server.log(&id, "run=1&task=node-0").await;
    assert_holds(&log, "-node-1 is lost (");
    assert_holds(&log, "so the step is ended");
}

#[tokio::test]
async fn preemption_gives_each_task_one_sigterm_and_the_time_to_save() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let marks = Marks::on(&server).await;
    let script = r#"
        [ -z "$SLURM_RESTART_COUNT" ] || exit 0
        srun -K sh -c 'trap "echo signal >>/marks/stops; stop=1" TERM; echo >>/marks/ready
            until [ "$stop" ]; do sleep 0.1; done
            sleep $((SLURM_PROCID * 2)); echo saved >>/marks/stops; exit 1'"#;
    let id = sbatch(
        &server,
        &format!("-N2 {SMALL} --volume marks=/marks"),
        script,
    )
    .await;
    marks.reach("ready", 2).await;
    server.act(&id, "preempt").await;
    server.reaches(&id, "succeeded").await;
    assert_eq!(
        reason_codes(&server, &id).await,
        json!(["preempted", "succeeded"])
    );
    assert_eq!(marks.read("stops"), ["saved", "saved", "signal", "signal"]);
    namespace.is_cleared_of(&id).await;
}
