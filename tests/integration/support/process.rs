//! The `regatta` binary as a child process.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{check, eventually, unique};

pub const BINARY: &str = env!("CARGO_BIN_EXE_regatta");

/// Makes a command that has nothing of the user's own set-up in reach.
pub fn command_at(binary: &Path, home: &Path) -> Command {
    let mut command = Command::new(binary);
    command
        .env_clear()
        .env("HOME", home)
        // Without a key, S3's client would ask the cloud's metadata service for one.
        .envs([
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
        ])
        .current_dir(home)
        .stdin(Stdio::null());
    command.envs(
        std::env::vars()
            .filter(|(name, _)| matches!(name.as_str(), "PATH" | "REGATTA_POSTGRES_BIN")),
    );
    command
}

pub fn regatta(home: &Path) -> Command {
    command_at(Path::new(BINARY), home)
}

pub struct Process {
    child: Child,
    stdout: PathBuf,
    stderr: PathBuf,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let stdout = std::env::temp_dir().join(unique("regatta-stdout-"));
        let stderr = std::env::temp_dir().join(unique("regatta-stderr-"));
        let child = command
            .stdout(File::create(&stdout).unwrap())
            .stderr(File::create(&stderr).unwrap())
            .spawn()
            .unwrap();
        Self {
            child,
            stdout,
            stderr,
        }
    }

    pub async fn run(command: &mut Command) -> Finished {
        Self::spawn(command).finish().await
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stdout).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub async fn printed(&self, text: &str) {
        eventually(async || {
            check(
                self.stdout().contains(text),
                format!("{text:?} in {:?}", self.stdout()),
            )
        })
        .await;
    }

    /// Waits for a server to say where it listens.
    pub async fn url(&mut self) -> String {
        eventually(async || {
            assert_eq!(self.child.try_wait().unwrap(), None, "the server has ended");
            let stderr = self.stderr();
            let rest = stderr
                .split_once("Regatta is ready at ")
                .and_then(|(_, rest)| rest.split_once('\n'));
            rest.map(|(url, _)| url.to_owned())
                .ok_or("the server is not ready".to_owned())
        })
        .await
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.id() as i32), signal).unwrap();
    }

    pub async fn finish(&mut self) -> Finished {
        let status: ExitStatus = eventually(async || {
            self.child
                .try_wait()
                .unwrap()
                .ok_or("it is still running".to_owned())
        })
        .await;
        Finished {
            code: status.code(),
            stdout: self.stdout(),
            stderr: self.stderr(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("--- stderr of process {}\n{}", self.id(), self.stderr());
        }
        let _ = std::fs::remove_file(&self.stdout);
        let _ = std::fs::remove_file(&self.stderr);
    }
}
