//! Commands that run in a job while things break.

use serde_json::json;

use crate::support::process::Process;
use crate::support::server::Server;
use crate::support::{check, eventually, job, with};

const COUNT_SLOWLY: &str = "for i in $(seq 20); do echo $i; sleep 0.1; done";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Whole,
    Interrupted,
}

/// Starts a job that runs until it is cancelled, and returns its id.
pub async fn start_host(server: &Server) -> String {
    let spec = with(job("sleep 86400"), json!({"gracePeriod": "1s"}));
    let id = server.submit(spec).await;
    server.reaches(&id, "running").await;
    id
}

/// Returns once the command is under way, or has been refused.
pub async fn open(server: &Server, host: &str) -> Process {
    let mut command = server.command(&["exec", host, "--", "sh", "-c", COUNT_SLOWLY]);
    let session = Process::spawn(&mut command);
    eventually(async || {
        let is_silent = session.stdout().is_empty() && session.stderr().is_empty();
        check(!is_silent, "the session has not begun")
    })
    .await;
    session
}

/// Checks that a session either brought all of its output, or failed and said why.
pub async fn check_ending(mut session: Process) -> Ending {
    let finished = session.finish().await;
    let whole: String = (1..=20).map(|number| format!("{number}\n")).collect();
    if finished.code == Some(0) {
        assert_eq!(finished.stdout, whole, "{finished:#?}");
        return Ending::Whole;
    }
    assert!(whole.starts_with(&finished.stdout), "{finished:#?}");
    assert!(!finished.stderr.is_empty(), "{finished:#?}");
    Ending::Interrupted
}
