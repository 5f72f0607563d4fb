//! Sending code and getting outputs back, beside `rsync` and `kubectl cp`.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use serde_json::json;

use crate::figures::Goal::{AtLeast, AtMost};
use crate::figures::{
    agents, bounded, milliseconds, peak_memory_so_far, percentile, ratio, take_peak_memory,
};
use crate::rig::{clear, settings, submit};
use crate::support::cluster::{FIRST, Namespace};
use crate::support::project::{Project, noise};
use crate::support::server::Server;
use crate::support::{IMAGE, job, setting, text, with};

const FILES: usize = 10_000;
const EDITS: usize = 11;
const COPIED_MEGABYTES: usize = 400;
const LARGE_MEGABYTES: usize = 2000;

pub async fn measure() {
    small_edits().await;
    rates().await;
    memory().await;
}

/// Runs a command that has to succeed, and gives the milliseconds that it took.
fn time(command: &mut Command) -> f64 {
    let began = Instant::now();
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    milliseconds(began.elapsed())
}

async fn small_edits() {
    let server = Server::with(with(settings(), json!({"cluster": {"backend": "none"}}))).await;
    let project = Project::with(&[]);
    for number in 0..FILES {
        let lines =
            (0..100).map(|line| format!("value_{number}_{line} = compute({line}, scale=0.5)\n"));
        project.write(
            &format!("code/part{}/module{number}.py", number / 50),
            lines.collect::<String>(),
        );
    }
    project.shell("cd code; git init -q; git add .; git -c user.name=bench -c user.email=bench@example.com commit -qm all");
    let run = |flags: &[&str]| {
        let arguments = [
            &["run", "--detach", "--image", IMAGE],
            flags,
            &["--", "true"],
        ]
        .concat();
        time(&mut project.command(&server, &arguments))
    };
    let rsync = || {
        let arguments = ["--archive", "--exclude=.git", "code/", "copy/"];
        time(
            Command::new("rsync")
                .args(arguments)
                .current_dir(project.root()),
        )
    };
    // Files that have only just been written are not yet trusted to stay as they are.
    tokio::time::sleep(Duration::from_secs(3)).await;
    project.shell("cd code; git status");
    run(&["--code", "code"]);
    rsync();
    let mut ours = Vec::new();
    let mut baseline = Vec::new();
    for edit in 0..EDITS {
        project.shell(&format!("echo 'edit = {edit}' >> code/part7/module350.py"));
        ours.push(run(&["--code", "code"]));
        baseline.push(rsync() + run(&[]));
    }
    let what = "A submit of 10,000 files after an edit, median (ms)";
    ratio(
        what,
        percentile(ours, 0.5),
        percentile(baseline, 0.5),
        AtMost(2.0),
    );
}

/// Gives the time of the first line of a job's log that holds this text.
async fn printed_at(server: &Server, id: &str, part: &str) -> DateTime<Utc> {
    let records = server.read(&format!("/jobs/{id}/logs?search={part}")).await;
    text(&records["items"][0]["time"]).parse().unwrap()
}

async fn until_succeeded(server: &Server, id: &str) {
    loop {
        let job = server.job(id).await;
        if job["finishedAt"].is_string() {
            return assert_eq!(job["state"], "succeeded", "{job}");
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn rates() {
    let namespace = Namespace::create().await;
    let server = namespace.server(settings()).await;
    let roomy = json!({"defaults": {"memory": "1Gi"}});
    server.patch("/queues/default", roomy).await.expect(200);
    let project = Project::with(&[]);
    project.write("code/data", noise(COPIED_MEGABYTES * 1_000_000));
    let rate = |milliseconds: f64| COPIED_MEGABYTES as f64 * 1000.0 / milliseconds;
    let between = |from: DateTime<Utc>, to: DateTime<Utc>| (to - from).as_seconds_f64() * 1000.0;

    let sleeper = submit(
        &server,
        &with(job(["sleep", "600"]), json!({"agent": false})),
    )
    .await;
    let pod = namespace
        .first("pods", &sleeper, |pod| pod["status"]["phase"] == "Running")
        .await;
    let in_pod = format!("{}:/tmp/data", text(&pod["metadata"]["name"]));
    let copy = |from: &str, to: &str| {
        let mut kubectl = Command::new("kubectl");
        kubectl.args([
            "--kubeconfig",
            &setting(FIRST),
            "-n",
            &namespace.name,
            "cp",
            from,
            to,
        ]);
        rate(time(kubectl.current_dir(project.root())))
    };
    let inwards = copy("code/data", &in_pod);
    let outwards = copy(&in_pod, "copy");
    server.act(&sleeper, "cancel").await;
    server.reaches(&sleeper, "cancelled").await;

    // The output shares no blob with the code, and so all of it has to be stored.
    let script = "echo begun; (echo shifted; cat data) > out; echo ended";
    let began = Instant::now();
    let id = project
        .submit(&server, "--code code --outputs out", script)
        .await;
    let upload = milliseconds(began.elapsed());
    namespace
        .first("pods", &id, |pod| pod["status"]["phase"] == "Running")
        .await;
    let running_at = Utc::now();
    until_succeeded(&server, &id).await;
    let stored = server.read(&format!("/jobs/{id}/outputs")).await;
    let stored_at = text(&stored["items"][0]["storedAt"]).parse().unwrap();
    let delivery = between(running_at, printed_at(&server, &id, "begun").await);
    let collection = between(printed_at(&server, &id, "ended").await, stored_at);
    let download = time(&mut project.command(&server, &["download", &id]));

    ratio(
        "Code to the server (MB a second)",
        rate(upload),
        inwards,
        AtLeast(0.8),
    );
    ratio(
        "Code into the pod (MB a second)",
        rate(delivery),
        inwards,
        AtLeast(0.8),
    );
    ratio(
        "Outputs to the server (MB a second)",
        rate(collection),
        outwards,
        AtLeast(0.8),
    );
    ratio(
        "Outputs to the user (MB a second)",
        rate(download),
        outwards,
        AtLeast(0.8),
    );
    clear(&namespace).await;
}

/// Runs a command that has to succeed, and gives its peak memory.
async fn peak_of(command: &mut Command) -> f64 {
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut peak = 0.0;
    while let Some(so_far) = peak_memory_so_far(child.id()) {
        peak = so_far;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(child.wait().unwrap().success());
    peak
}

async fn memory() {
    let namespace = Namespace::create().await;
    let (server, token) = namespace
        .remote_server(with(settings(), json!({"limits": {"codeBytes": "4Gi"}})))
        .await;
    let executor = namespace.executor(&server, &server.url, &token);
    let project = Project::with(&[]);
    project.shell(&format!(
        "mkdir code; head -c {LARGE_MEGABYTES}000000 /dev/urandom > code/data"
    ));
    server.run(job("true")).await;
    // Logging in takes memory for a moment, which would hide what the transfers take.
    tokio::time::sleep(Duration::from_secs(10)).await;
    let processes = [server.process.id(), executor.id()];
    let _ = processes.map(take_peak_memory);
    let before = processes.map(take_peak_memory);

    let script = "(echo shifted; cat data) > out";
    let arguments = [
        "run",
        "--detach",
        "--image",
        IMAGE,
        "--memory",
        "1Gi",
        "--code",
        "code",
        "--outputs",
        "out",
        "--",
        script,
    ];
    let sending = peak_of(&mut project.command(&server, &arguments)).await;
    let id = text(&server.read("/jobs").await["items"][0]["id"]).to_owned();
    let mut of_agents = 0.0_f64;
    while server.job(&id).await["finishedAt"].is_null() {
        of_agents = of_agents.max(agents().into_iter().filter_map(peak_memory_so_far).sum());
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    let fetching = peak_of(&mut project.command(&server, &["download", &id])).await;
    project.shell("(echo shifted; cat code/data) | cmp - out");

    let after = processes.map(take_peak_memory);
    bounded(
        "Moving 2 GB each way adds to the server (MB)",
        after[0] - before[0],
        50.0,
    );
    bounded("The same, to a remote executor", after[1] - before[1], 50.0);
    bounded("The same, all that the agent takes", of_agents, 50.0);
    bounded(
        "The same, all that the command line takes",
        sending.max(fetching),
        50.0,
    );
    clear(&namespace).await;
}
