//! `regatta dev` runs its own PostgreSQL, keeps its data and leaves no process behind.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use tempfile::TempDir;

use crate::support::process::{BINARY, Process, command_at};
use crate::support::{assert_holds, check, eventually};

/// A home folder in which `regatta dev` runs, as `user` if one is given.
struct Machine {
    home: TempDir,
    binary: PathBuf,
    user: Option<User>,
}

impl Machine {
    /// The home folder is closed to everyone else, as root's is.
    fn new(user: Option<User>) -> Self {
        let home = TempDir::new().unwrap();
        let mut binary = PathBuf::from(BINARY);
        std::fs::set_permissions(&home, std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .unwrap();
        if let Some(user) = &user {
            let copied = Command::new("cp")
                .arg(&binary)
                .arg(home.path())
                .status()
                .unwrap();
            assert!(copied.success());
            std::os::unix::fs::chown(&home, Some(user.uid.as_raw()), None).unwrap();
            binary = home.path().join("regatta");
        }
        Self { home, binary, user }
    }

    fn regatta(&self, arguments: &[&str]) -> Command {
        let mut command = command_at(&self.binary, self.home.path());
        // A kubeconfig that is lying about must not be picked up.
        command
            .args(arguments)
            .env("REGATTA_LISTEN", "127.0.0.1:0")
            .env("KUBECONFIG", "/no/such/file");
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    async fn start(&self) -> Process {
        let mut server = Process::spawn(&mut self.regatta(&["dev"]));
        server.url().await;
        server
    }

    /// Starts a job that leaves a child behind, and gives that child's id and PostgreSQL's.
    async fn busy_processes(&self) -> [Pid; 2] {
        let file = self.home.path().join("child");
        let _ = std::fs::remove_file(&file);
        let script = format!(
            "[ $REGATTA_ATTEMPT = 1 ] || exit 0; sleep 600 & echo $! > {}; wait",
            file.display()
        );
        let finished =
            Process::run(&mut self.regatta(&["run", "-d", "--image", "x", &script])).await;
        assert_eq!(finished.code, Some(0));
        [
            read_pid(&file).await,
            read_pid(
                &self
                    .home
                    .path()
                    .join(".local/share/regatta/dev/postgres/data/postmaster.pid"),
            )
            .await,
        ]
    }
}

/// Waits until a file has a process id on its first line.
async fn read_pid(file: &Path) -> Pid {
    let read = || {
        std::fs::read_to_string(file)
            .ok()?
            .lines()
            .next()?
            .parse()
            .ok()
    };
    Pid::from_raw(
        eventually(async || read().ok_or(format!("{} is not written", file.display()))).await,
    )
}

/// An orphan stays a zombie where the first process reaps none.
fn is_running(pid: Pid) -> bool {
    kill(pid, None).is_ok()
        && !std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .is_ok_and(|stat| stat.contains(") Z "))
}

async fn keeps_data_and_leaves_nothing_running(machine: Machine) {
    let mut server = machine.start().await;
    assert_holds(&server.stderr(), "images and resource limits do not apply");
    let first = Process::run(&mut machine.regatta(&[
        "run",
        "--image",
        "x",
        "--name",
        "first job",
        "echo",
        "hello",
    ]))
    .await;
    assert_eq!(first.stdout, "hello\n");
    assert_eq!(first.code, Some(0));
    let finished = Process::run(&mut machine.regatta(&["dev"])).await;
    assert_holds(&finished.stderr, "another `regatta dev`");

    for signal in [Signal::SIGKILL, Signal::SIGINT] {
        let processes = machine.busy_processes().await;
        server.signal(signal);
        assert_eq!(
            server.finish().await.code,
            (signal == Signal::SIGINT).then_some(0)
        );
        eventually(async || {
            check(
                !processes.into_iter().any(is_running),
                format!("{processes:?} outlive {signal}"),
            )
        })
        .await;
        server = machine.start().await;
        assert_holds(
            &Process::run(&mut machine.regatta(&["list"])).await.stdout,
            "first job",
        );
    }
    server.signal(Signal::SIGTERM);
    assert_eq!(server.finish().await.code, Some(0));
}

#[tokio::test]
async fn it_keeps_its_data_and_leaves_nothing_running() {
    keeps_data_and_leaves_nothing_running(Machine::new(None)).await;
}

#[tokio::test]
async fn it_does_the_same_for_a_user_who_is_not_root() {
    let other = Uid::effective()
        .is_root()
        .then(|| User::from_name("nobody").unwrap().unwrap());
    keeps_data_and_leaves_nothing_running(Machine::new(other)).await;
}

#[tokio::test]
async fn it_says_what_to_do_when_postgresql_is_missing() {
    let machine = Machine::new(None);
    let finished = Process::run(
        machine
            .regatta(&["dev"])
            .env("REGATTA_POSTGRES_BIN", "/no/such/folder"),
    )
    .await;
    assert_holds(&finished.stderr, "scripts/quickstart");
}
