//! `regatta serve` on a database of its own.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::api::Api;
use super::database::Database;
use super::process::{BINARY, Finished, Process, command_at, regatta};
use super::with;

pub const PASSWORD: &str = "correct horse";

/// It derefs to the API as `root` sees it.
pub struct Server {
    pub process: Process,
    root: Api,
    binary: PathBuf,
    settings: Value,
    home: Arc<TempDir>,
    pub database: Arc<Database>,
}

impl Server {
    /// Runs jobs as local processes.
    pub async fn local() -> Self {
        Self::with(json!({})).await
    }

    /// Jobs stay queued.
    pub async fn idle() -> Self {
        Self::with(json!({"cluster": {"backend": "none"}})).await
    }

    pub async fn with(settings: Value) -> Self {
        Self::on(Database::create().await, settings).await
    }

    /// `clusterSettings` among the settings is a patch for the cluster `default`.
    pub async fn on(database: Database, settings: Value) -> Self {
        Self::first(Path::new(BINARY), database, settings).await
    }

    /// Starts another build of the server, which makes its own tables.
    pub async fn of_binary(binary: &Path, settings: Value) -> Self {
        Self::first(binary, Database::empty().await, settings).await
    }

    async fn first(binary: &Path, database: Database, mut settings: Value) -> Self {
        let patch = settings.as_object_mut().unwrap().remove("clusterSettings");
        let defaults = json!({
            "listen": "127.0.0.1:0",
            "databaseUrl": database.pooled_url(),
            "migrationUrl": database.url,
            "rootPassword": PASSWORD,
            "heartbeat": "1s",
            "cluster": {"backend": "local"},
            "limits": {"executorHold": "3s"},
        });
        let server = Self::start(
            binary,
            with(defaults, settings),
            Arc::new(TempDir::new().unwrap()),
            Arc::new(database),
        )
        .await;
        if let Some(patch) = patch {
            server.patch("/clusters/default", patch).await.expect(200);
        }
        server
    }

    async fn start(
        binary: &Path,
        settings: Value,
        home: Arc<TempDir>,
        database: Arc<Database>,
    ) -> Self {
        let mut process = Process::spawn(&mut serve_with(binary, home.path(), &settings));
        let root = Api::log_in(&process.url().await, "root", PASSWORD).await;
        Self {
            process,
            root,
            binary: binary.to_owned(),
            settings,
            home,
            database,
        }
    }

    pub async fn replica(&self) -> Self {
        self.replica_with(json!({})).await
    }

    pub async fn replica_with(&self, changes: Value) -> Self {
        Self::start(
            &self.binary,
            with(self.settings.clone(), changes),
            self.home.clone(),
            self.database.clone(),
        )
        .await
    }

    /// The highest fence with which it has served a cluster.
    pub fn fence(&self) -> Option<u64> {
        self.process
            .stderr()
            .split("fence=")
            .skip(1)
            .filter_map(|rest| rest.lines().next()?.parse().ok())
            .max()
    }

    /// The time of the last line of its log that says that it does the scheduling.
    pub fn began_scheduling_at(&self) -> Option<String> {
        let log = self.process.stderr();
        let line = log
            .lines()
            .rfind(|line| line.ends_with("does the scheduling"))?;
        line.split(' ').next().map(str::to_owned)
    }

    pub async fn metric(&self, series: &str) -> Option<f64> {
        let text = self.get_public("/metrics").await.text();
        text.lines()
            .find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }

    pub async fn stop(&mut self, signal: Signal) -> Finished {
        self.process.signal(signal);
        self.process.finish().await
    }

    /// Starts a stopped server again, on a new port.
    pub async fn resume(&mut self, changes: Value) {
        *self = self.replica_with(changes).await;
    }

    pub async fn restart(&mut self, signal: Signal) {
        self.stop(signal).await;
        self.resume(json!({})).await;
    }

    /// Replaces the server with the build that is under test.
    pub async fn upgrade(&mut self) {
        self.binary = BINARY.into();
        self.restart(Signal::SIGTERM).await;
    }

    /// Starts the server again, so that it finds programs in its home first.
    pub async fn restart_with_home_in_path(&mut self) {
        self.stop(Signal::SIGTERM).await;
        let path = format!("{}:/usr/bin:/bin", self.home().display());
        self.process = Process::spawn(serve(self.home(), &self.settings).env("PATH", path));
        self.root = Api::new(&self.process.url().await, &self.root.token);
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// The command line, logged in as `root`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = regatta(self.home());
        command
            .args(arguments)
            .env("REGATTA_URL", &self.url)
            .env("REGATTA_TOKEN", &self.token);
        command
    }

    pub async fn cli(&self, arguments: &[&str]) -> Finished {
        Process::run(&mut self.command(arguments)).await
    }
}

pub fn serve(home: &Path, settings: &Value) -> Command {
    serve_with(Path::new(BINARY), home, settings)
}

fn serve_with(binary: &Path, home: &Path, settings: &Value) -> Command {
    let file = home.join(super::unique("settings-"));
    std::fs::write(&file, settings.to_string()).unwrap();
    let mut command = command_at(binary, home);
    command.arg("serve").arg("--config").arg(file);
    command
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.root
    }
}
