//! A private PostgreSQL that lives no longer than this process.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::unistd::{Uid, User};
use tokio::process::{Child, Command};

use super::postgres_programs;
use crate::app::SecretKey;
use crate::files;

/// The guard is a shell that asks PostgreSQL for a fast shutdown when its own input closes. This
/// process holds the other end of that pipe, so the input closes however this process ends.
const GUARD_SCRIPT: &str = r#"read -r line; kill -s INT "$1" 2>/dev/null"#;
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// A failed start is retried for this long, since after a crash the previous server may still be
/// shutting down.
const RETRY_WINDOW: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const READINESS_POLL: Duration = Duration::from_millis(50);
/// How many of the log's last lines an error quotes.
const LOG_LINES_QUOTED: usize = 5;
/// The index of the line in `postmaster.pid` that holds the server's status.
const STATUS_LINE: usize = 7;

pub struct Postgres {
    pub url: String,
    server: Child,
    guard: Child,
    log: PathBuf,
}

/// Where and as whom PostgreSQL's programs run.
struct Home {
    programs: PathBuf,
    path: PathBuf,
    /// The path by which the programs reach the same folder.
    path_for_programs: PathBuf,
    /// The user whom the programs run as, if this process runs as root.
    user: Option<User>,
    /// The open folder that `path_for_programs` refers to, which the programs inherit.
    _inherited: Option<File>,
}

impl Postgres {
    pub async fn start(folder: &Path) -> anyhow::Result<Self> {
        let home = Home::prepare(folder.join("postgres"))?;
        let password =
            files::read_or_create(&folder.join("postgres.password"), SecretKey::generate)?;
        if !home.path.join("data").exists() {
            home.initialise(&password).await?;
        }
        let began = Instant::now();
        loop {
            let mut postgres = home.launch(&password, folder.join("postgres.log"))?;
            let pid = postgres.server.id().unwrap_or_default();
            while postgres.server.try_wait()?.is_none() && began.elapsed() < START_TIMEOUT {
                if home.is_ready(pid) {
                    return Ok(postgres);
                }
                tokio::time::sleep(READINESS_POLL).await;
            }
            let error = postgres.error_with_log("did not start");
            postgres.stop().await;
            if began.elapsed() >= RETRY_WINDOW {
                return Err(error);
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Waits for the server to end by itself.
    pub async fn failure(&mut self) -> anyhow::Error {
        let _ = self.server.wait().await;
        self.error_with_log("has stopped")
    }

    pub async fn stop(mut self) {
        // Waiting for the guard closes its input, which makes it stop the server.
        let _ = self.guard.wait().await;
        let _ = self.server.wait().await;
    }

    fn error_with_log(&self, what_happened: &str) -> anyhow::Error {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let first_quoted = lines.len().saturating_sub(LOG_LINES_QUOTED);
        anyhow!(
            "PostgreSQL {what_happened}. The end of {}:\n{}",
            self.log.display(),
            lines[first_quoted..].join("\n")
        )
    }
}

impl Home {
    fn prepare(path: PathBuf) -> anyhow::Result<Self> {
        fs::create_dir_all(&path)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
        let version = fs::read_to_string(path.join("data/PG_VERSION"))
            .ok()
            .and_then(|text| text.trim().parse().ok());
        let mut home = Self {
            programs: postgres_programs::find(version)?,
            path_for_programs: path.clone(),
            path,
            user: None,
            _inherited: None,
        };
        if Uid::effective().is_root() {
            home.hand_to_unprivileged_user()?;
        }
        Ok(home)
    }

    fn hand_to_unprivileged_user(&mut self) -> anyhow::Result<()> {
        let user = ["postgres", "nobody"]
            .iter()
            .find_map(|name| User::from_name(name).ok().flatten())
            .context(
                "PostgreSQL refuses to run as root, and there is no user `postgres` or `nobody`",
            )?;
        chown(&self.path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
        if cfg!(target_os = "linux") {
            // That user cannot pass through root's home, but can use a folder that is already open.
            let folder = File::open(&self.path)?;
            fcntl(&folder, FcntlArg::F_SETFD(FdFlag::empty()))?;
            self.path_for_programs = format!("/proc/self/fd/{}", folder.as_raw_fd()).into();
            self._inherited = Some(folder);
        }
        self.user = Some(user);
        Ok(())
    }

    /// Prepares to run one of PostgreSQL's programs. It gets a process group of its own, so that
    /// Ctrl-C does not stop the database before the server.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command
            .current_dir("/")
            .stdin(Stdio::null())
            .process_group(0)
            .env("LC_ALL", "C");
        if let Some(user) = &self.user {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    /// Creates the database in a draft folder and then renames that, so that a start that is cut
    /// short leaves no half-made database.
    async fn initialise(&self, password: &str) -> anyhow::Result<()> {
        let draft = self.path.join("draft");
        let password_file = self.path.join("password");
        let _ = fs::remove_dir_all(&draft);
        fs::write(&password_file, password)?;
        fs::set_permissions(&password_file, fs::Permissions::from_mode(0o644))?;
        let output = self
            .command("initdb")
            .arg("--username=regatta")
            .arg("--auth=scram-sha-256")
            .arg("--encoding=UTF8")
            .arg("--locale=C")
            .arg("--pwfile")
            .arg(self.path_for_programs.join("password"))
            .arg("--pgdata")
            .arg(self.path_for_programs.join("draft"))
            .output()
            .await
            .with_context(|| format!("cannot run initdb in {}", self.programs.display()))?;
        fs::remove_file(password_file)?;
        ensure!(
            output.status.success(),
            "initdb failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        fs::rename(draft, self.path.join("data"))?;
        Ok(())
    }

    fn launch(&self, password: &str, log: PathBuf) -> anyhow::Result<Postgres> {
        let port = free_port()?;
        let output = File::create(&log)?;
        let server = self
            .command("postgres")
            .arg("-D")
            .arg(self.path_for_programs.join("data"))
            .args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""])
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .context("cannot run postgres")?;
        let Some(pid) = server.id() else {
            bail!("postgres ended at once")
        };
        let guard = spawn_guard(pid)?;
        let url =
            format!("postgres://regatta:{password}@127.0.0.1:{port}/postgres?sslmode=disable");
        Ok(Postgres {
            url,
            server,
            guard,
            log,
        })
    }

    /// Reads the server's status from its pid file, as `pg_ctl` does.
    fn is_ready(&self, pid: u32) -> bool {
        let text = fs::read_to_string(self.path.join("data/postmaster.pid")).unwrap_or_default();
        let pid = pid.to_string();
        let is_this_server = text.lines().next() == Some(pid.as_str());
        let status = text.lines().nth(STATUS_LINE).unwrap_or_default();
        is_this_server && status.trim() == "ready"
    }
}

fn free_port() -> std::io::Result<u16> {
    let socket = std::net::TcpListener::bind("127.0.0.1:0")?;
    Ok(socket.local_addr()?.port())
}

fn spawn_guard(server_pid: u32) -> std::io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", GUARD_SCRIPT, "regatta-guard", &server_pid.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}
