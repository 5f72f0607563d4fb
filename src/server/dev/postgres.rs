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

/// Asks for a fast shutdown when its own input closes, which it does however this process ends.
const GUARD: &str = r#"read -r line; kill -s INT "$1" 2>/dev/null"#;
const START: Duration = Duration::from_secs(120);
/// After a crash, the previous server can take this long to shut down.
const PREDECESSOR: Duration = Duration::from_secs(10);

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
    /// The same folder as those programs reach it.
    path_for_programs: PathBuf,
    user: Option<User>,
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
            while postgres.server.try_wait()?.is_none() && began.elapsed() < START {
                if home.is_ready(pid) {
                    return Ok(postgres);
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            let error = postgres.explain("did not start");
            postgres.stop().await;
            if began.elapsed() >= PREDECESSOR {
                return Err(error);
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// Waits for the server to end by itself.
    pub async fn failure(&mut self) -> anyhow::Error {
        let _ = self.server.wait().await;
        self.explain("has stopped")
    }

    pub async fn stop(mut self) {
        // Waiting closes the guard's input.
        let _ = self.guard.wait().await;
        let _ = self.server.wait().await;
    }

    fn explain(&self, what: &str) -> anyhow::Error {
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        anyhow!(
            "PostgreSQL {what}. The end of {}:\n{}",
            self.log.display(),
            lines[lines.len().saturating_sub(5)..].join("\n")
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
        if !Uid::effective().is_root() {
            return Ok(home);
        }
        let user = ["postgres", "nobody"]
            .iter()
            .find_map(|name| User::from_name(name).ok().flatten());
        let user = user.context(
            "PostgreSQL refuses to run as root, and there is no user `postgres` or `nobody`",
        )?;
        chown(&home.path, Some(user.uid.as_raw()), Some(user.gid.as_raw()))?;
        if cfg!(target_os = "linux") {
            // That user cannot pass through root's home, but can use a folder that it is handed open.
            let folder = File::open(&home.path)?;
            fcntl(&folder, FcntlArg::F_SETFD(FdFlag::empty()))?;
            home.path_for_programs = format!("/proc/self/fd/{}", folder.as_raw_fd()).into();
            home._inherited = Some(folder);
        }
        Ok(Self {
            user: Some(user),
            ..home
        })
    }

    /// In a process group of its own, so that Ctrl-C does not stop the database before the server.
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

    /// Works in a folder of its own, so that a start that is cut short leaves no half-made database.
    async fn initialise(&self, password: &str) -> anyhow::Result<()> {
        let (draft, password_file) = (self.path.join("draft"), self.path.join("password"));
        let _ = fs::remove_dir_all(&draft);
        fs::write(&password_file, password)?;
        fs::set_permissions(&password_file, fs::Permissions::from_mode(0o644))?;
        let mut initdb = self.command("initdb");
        initdb.args([
            "--username=regatta",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
        ]);
        initdb
            .arg("--pwfile")
            .arg(self.path_for_programs.join("password"))
            .arg("--pgdata")
            .arg(self.path_for_programs.join("draft"));
        let output = initdb
            .output()
            .await
            .with_context(|| format!("cannot run initdb in {}", self.programs.display()))?;
        fs::remove_file(password_file)?;
        ensure!(
            output.status.success(),
            "initdb failed: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        );
        Ok(fs::rename(draft, self.path.join("data"))?)
    }

    fn launch(&self, password: &str, log: PathBuf) -> anyhow::Result<Postgres> {
        let port = std::net::TcpListener::bind("127.0.0.1:0")?
            .local_addr()?
            .port();
        let output = File::create(&log)?;
        let mut server = self.command("postgres");
        server
            .arg("-D")
            .arg(self.path_for_programs.join("data"))
            .args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""]);
        let server = server
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()
            .context("cannot run postgres")?;
        let Some(pid) = server.id() else {
            bail!("postgres ended at once")
        };
        let mut guard = Command::new("/bin/sh");
        guard
            .args(["-c", GUARD, "regatta-guard", &pid.to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let url =
            format!("postgres://regatta:{password}@127.0.0.1:{port}/postgres?sslmode=disable");
        Ok(Postgres {
            url,
            server,
            guard: guard.process_group(0).spawn()?,
            log,
        })
    }

    /// This is how pg_ctl tells.
    fn is_ready(&self, pid: u32) -> bool {
        let text = fs::read_to_string(self.path.join("data/postmaster.pid")).unwrap_or_default();
        text.lines().next() == Some(&pid.to_string())
            && text
                .lines()
                .nth(7)
                .is_some_and(|status| status.trim() == "ready")
    }
}
