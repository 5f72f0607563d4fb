//! `exec`, `run -it` and `cp`.

use std::fs::File;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::json;

use super::sleeper;
use crate::support::process::Process;
use crate::support::project::{Project, noise};
use crate::support::server::Server;
use crate::support::terminal::Terminal;
use crate::support::{IMAGE, assert_holds, check, column, eventually, job, text, with};

pub async fn assert_exec_has_clean_pipes(server: &Server, changes: serde_json::Value) {
    let id = sleeper(
        server,
        with(
            json!({"env": {"COLOUR": "$(teal)"}, "files": {"here": "found"}}),
            changes,
        ),
    )
    .await;
    let project = Project::with(&[]);
    let script = r#"cat here; echo " $COLOUR $1"; echo trouble >&2; cat; exit 7"#;
    let finished = project
        .cli(
            server,
            &["exec", &id, "--", "sh", "-c", script, "sh", "$(HOME) $$"],
        )
        .await;
    assert_eq!(finished.stdout, "found $(teal) $(HOME) $$\n");
    assert_eq!(
        (finished.code, finished.stderr.as_str()),
        (Some(7), "trouble\n")
    );

    let bytes = noise(5 << 20);
    project.write("in", &bytes);
    let mut command = project.command(server, &["exec", "-i", &id, "--", "cat"]);
    let output = command
        .stdin(File::open(project.path("in")).unwrap())
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stdout == bytes,
        "{:?}",
        output.status
    );

    let missing = project
        .cli(server, &["exec", &id, "--", "no-such-program"])
        .await;
    assert_ne!(missing.code, Some(0));
    assert_holds(&missing.stderr, "not found");
}

pub async fn assert_a_command_may_leave_its_input_unread(server: &Server) {
    let id = sleeper(server, json!({})).await;
    let script = "head -c 2; sleep 1; exit 3";
    let mut command = server.command(&["exec", "-i", &id, "--", "sh", "-c", script]);
    let endless = File::open("/dev/zero").unwrap();
    let finished = Process::run(command.stdin(endless)).await;
    assert_eq!((finished.code, finished.stdout.as_str()), (Some(3), "\0\0"));
}

pub async fn assert_terminal_resizes_interrupts_and_is_restored(server: &mut Server) {
    let id = sleeper(server, json!({})).await;
    let mut terminal = Terminal::run(&server.command(&[
        "exec",
        "-it",
        &id,
        "--",
        "stty size; echo $TERM; exit 3",
    ]));
    terminal.shows("30 100\r\nvt220").await;
    terminal.shows("restored, code 3.").await;

    let mut terminal = Terminal::run(&server.command(&["exec", &id]));
    terminal.has_shell().await;
    terminal.resize(41, 133);
    eventually(async || {
        terminal.type_in("stty size\r").await;
        terminal
            .shows_within("41 133", Duration::from_secs(1))
            .await
            .ok_or("the size is the old one".to_owned())
    })
    .await;
    terminal
        .type_in("sh -c 'echo $((1 + 1))-asleep; exec sleep 500'\r")
        .await;
    terminal.shows("2-asleep").await;
    terminal.type_in("\x03").await;
    terminal.shows("^C").await;
    terminal.type_in("echo ended-with-$?\r").await;
    terminal.shows("ended-with-130").await;

    server.stop(Signal::SIGKILL).await;
    terminal.shows("the connection to the job was lost").await;
    terminal.shows("restored, code 1.").await;
}

pub async fn assert_a_broken_session_leaves_no_process(server: &Server) {
    let id = sleeper(server, json!({})).await;
    let mut session = Process::spawn(&mut server.command(&[
        "exec",
        &id,
        "--",
        "sleep 500 & first=$!; setsid sleep 60 & sleep 1; echo $first $! started; wait",
    ]));
    session.printed("started").await;
    let said = session.stdout();
    let processes: Vec<&str> = said.split(' ').collect();
    let is_alive = async |process: &str| {
        let look = format!("grep -c sleep /proc/{process}/cmdline");
        server.cli(&["exec", &id, "--", &look]).await.stdout == "1\n"
    };
    assert!(is_alive(processes[0]).await);
    session.signal(Signal::SIGKILL);
    session.finish().await;
    eventually(async || check(!is_alive(processes[0]).await, "the process is still there")).await;
    assert!(is_alive(processes[1]).await, "a detached process was ended");
}

pub async fn assert_interactive_job_ends_with_its_terminal(server: &Server) {
    let project = Project::with(&[("notes", "my code\n")]);
    let latest = async || text(&server.read("/jobs").await["items"][0]["id"]).to_owned();
    let flags = [
        "run",
        "-it",
        "--image",
        IMAGE,
        "--code",
        ".",
        "--outputs",
        "made",
        "--setup",
        "echo set >up",
    ];
    let mut terminal = Terminal::run(&project.command(server, &flags));
    terminal.has_shell().await;
    terminal.type_in("cat notes up | tee made; exit 4\r").await;
    terminal.shows("my code\r\nset").await;
    terminal.shows("restored, code 4.").await;
    let id = latest().await;
    assert_eq!(server.job(&id).await["exitCode"], 4);
    assert_eq!(
        column(
            &server.read(&format!("/jobs/{id}/outputs")).await,
            "/file/path"
        ),
        json!(["made"])
    );

    let mut piped = project.command(
        server,
        &["run", "-i", "--image", IMAGE, "--", "tr", "a-z", "A-Z"],
    );
    let finished = Process::run(piped.stdin(File::open(project.path("notes")).unwrap())).await;
    assert_eq!(
        (finished.code, finished.stdout.as_str()),
        (Some(0), "MY CODE\n"),
        "{finished:?}"
    );

    let mut client = Process::spawn(&mut project.command(
        server,
        &["run", "-i", "--image", IMAGE, "--", "echo here; sleep 500"],
    ));
    client.printed("here").await;
    client.signal(Signal::SIGKILL);
    client.finish().await;
    assert_eq!(
        server.reaches(&latest().await, "cancelled").await["reason"]["code"],
        "terminal_closed"
    );

    let saving = "trap 'echo saved > made; exit 1' HUP; echo here; while :; do sleep 0.1; done";
    let client = Process::spawn(&mut project.command(
        server,
        &[
            "run",
            "-i",
            "--image",
            IMAGE,
            "--outputs",
            "made",
            "--",
            saving,
        ],
    ));
    client.printed("here").await;
    let id = latest().await;
    server.act(&id, "cancel").await;
    server.reaches(&id, "cancelled").await;
    assert_eq!(
        column(
            &server.read(&format!("/jobs/{id}/outputs")).await,
            "/file/path"
        ),
        json!(["made"])
    );
}

pub async fn assert_folders_are_copied_both_ways(server: &Server) {
    let id = sleeper(server, json!({"files": {"first": "1"}})).await;
    let project = Project::with(&[("data/deep/größe $(x).txt", "text"), ("data/empty", "")]);
    project.write("data/large", noise(3 << 20));
    project.shell("chmod +x data/empty; ln -s large data/link; mkdir data/bare back");
    project.ok(server, &["cp", "data", &format!("{id}:")]).await;
    project
        .ok(server, &["cp", &format!("{id}:data"), "back"])
        .await;
    project.shell("diff -r data back/data; test -x back/data/empty; test -L back/data/link");
    project
        .ok(server, &["cp", &format!("{id}:first"), "renamed"])
        .await;
    assert_eq!(project.read("renamed"), "1");

    let missing = project
        .cli(server, &["cp", &format!("{id}:nothing"), "."])
        .await;
    assert_eq!(missing.code, Some(1));
    assert_holds(&missing.stderr, "nothing: No such file");
    let blocked = project
        .cli(server, &["cp", "data/large", &format!("{id}:first/below")])
        .await;
    assert_eq!(blocked.code, Some(1));
    assert_holds(&blocked.stderr, "first/below: ");
}

#[tokio::test]
async fn exec_has_clean_pipes_the_jobs_folder_and_its_variables() {
    assert_exec_has_clean_pipes(&Server::local().await, json!({})).await;
}

#[tokio::test]
async fn a_command_may_leave_its_input_unread() {
    assert_a_command_may_leave_its_input_unread(&Server::local().await).await;
}

#[tokio::test]
async fn a_terminal_resizes_interrupts_and_is_restored() {
    assert_terminal_resizes_interrupts_and_is_restored(&mut Server::local().await).await;
}

#[tokio::test]
async fn a_broken_session_leaves_no_process() {
    assert_a_broken_session_leaves_no_process(&Server::local().await).await;
}

#[tokio::test]
async fn an_interactive_job_ends_with_its_terminal() {
    assert_interactive_job_ends_with_its_terminal(&Server::local().await).await;
}

#[tokio::test]
async fn folders_are_copied_both_ways() {
    assert_folders_are_copied_both_ways(&Server::local().await).await;
}

#[tokio::test]
async fn a_job_that_cannot_be_entered_says_what_to_do() {
    let server = Server::local().await;
    let refusal = async |arguments: &[&str]| {
        let finished = server
            .cli(&[&["exec"], arguments, &["--", "true"]].concat())
            .await;
        assert_eq!(finished.code, Some(1));
        finished.stderr
    };
    let pair = sleeper(&server, json!({"framework": "pytorch", "replicas": 2})).await;
    assert_holds(&refusal(&[&pair]).await, "worker-0, worker-1 with --task");
    assert_holds(&refusal(&["--task", "workr-1", &pair]).await, "`worker-1`");
    let rank = server
        .cli(&["exec", "--task", "worker-1", &pair, "--", "echo $RANK"])
        .await;
    assert_eq!(rank.stdout, "1\n");

    let waiting = server
        .submit(with(job("true"), json!({"dependsOn": [pair]})))
        .await;
    assert_holds(
        &refusal(&[&waiting]).await,
        "The job is queued. It can be entered once it runs.",
    );
    let failed = server.submit(job("false")).await;
    server.reaches(&failed, "failed").await;
    assert_holds(&refusal(&[&failed]).await, "--hold-on-failure");
}
