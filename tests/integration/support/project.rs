//! A folder on a user's machine, from which the command line is run.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::api::Api;
use super::process::{Finished, Process, regatta};

pub struct Project {
    folder: TempDir,
    home: TempDir,
}

impl Project {
    /// Makes a folder with these paths and contents.
    pub fn with(files: &[(&str, &str)]) -> Self {
        let project = Self {
            folder: TempDir::new().unwrap(),
            home: TempDir::new().unwrap(),
        };
        for (path, content) in files {
            project.write(path, content);
        }
        project
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Runs a script here, and returns its output.
    pub fn shell(&self, script: &str) -> String {
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(self.root())
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn command(&self, server: &Api, arguments: &[&str]) -> Command {
        let mut command = regatta(self.home.path());
        command
            .args(arguments)
            .current_dir(self.root())
            .env("REGATTA_URL", &server.url)
            .env("REGATTA_TOKEN", &server.token);
        command
    }

    pub async fn cli(&self, server: &Api, arguments: &[&str]) -> Finished {
        Process::run(&mut self.command(server, arguments)).await
    }

    /// Runs a command that has to succeed.
    pub async fn ok(&self, server: &Api, arguments: &[&str]) -> Finished {
        let finished = self.cli(server, arguments).await;
        assert_eq!(finished.code, Some(0), "{arguments:?}: {finished:#?}");
        finished
    }

    /// Submits a script with these flags of `run`, and returns the job's id.
    pub async fn submit(&self, server: &Api, flags: &str, script: &str) -> String {
        let mut arguments = vec!["run", "--detach", "--image", super::IMAGE];
        arguments.extend(flags.split_whitespace());
        arguments.extend(["--", script]);
        self.ok(server, &arguments).await.stdout.trim().to_owned()
    }
}

/// Returns bytes that do not repeat, so that no two blobs of them are alike.
pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::fill(&mut bytes);
    bytes
}
