//! The command line on a real pseudo-terminal.

use std::process::Command;
use std::time::Duration;

use pty_process::{Pty, Size};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::Child;

use super::PATIENCE;

/// The shell around the command tells its exit code, and whether the terminal's modes are as before.
const AROUND: &str = r#"before=$(stty -g); "$@"; code=$?
[ "$(stty -g)" = "$before" ] && echo "restored, code $code." || echo "left raw, code $code.""#;

pub struct Terminal {
    pty: Pty,
    unread: String,
    _shell: Child,
}

impl Terminal {
    /// The terminal has 30 rows and 100 columns.
    pub fn run(command: &Command) -> Self {
        let (pty, for_child) = pty_process::open().unwrap();
        pty.resize(Size::new(30, 100)).unwrap();
        let shell = pty_process::Command::new("sh")
            .args(["-c", AROUND, "sh"])
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(
                command
                    .get_envs()
                    .filter_map(|(name, value)| Some((name, value?))),
            )
            .env("TERM", "vt220")
            .current_dir(command.get_current_dir().unwrap())
            .kill_on_drop(true)
            .spawn(for_child)
            .unwrap();
        Self {
            pty,
            unread: String::new(),
            _shell: shell,
        }
    }

    pub async fn type_in(&mut self, keys: &str) {
        self.pty.write_all(keys.as_bytes()).await.unwrap();
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        self.pty.resize(Size::new(rows, columns)).unwrap();
    }

    /// Waits for a text, and returns all that was shown up to its end.
    pub async fn shows(&mut self, text: &str) -> String {
        let shown = self.shows_within(text, PATIENCE).await;
        shown.unwrap_or_else(|| panic!("expected {text:?} in: {:?}", self.unread))
    }

    pub async fn shows_within(&mut self, text: &str, patience: Duration) -> Option<String> {
        let mut buffer = [0; 4096];
        loop {
            if let Some(start) = self.unread.find(text) {
                return Some(self.unread.drain(..start + text.len()).collect());
            }
            let read = tokio::time::timeout(patience, self.pty.read(&mut buffer)).await;
            let length = read.ok()?.ok().filter(|length| *length > 0)?;
            self.unread += &String::from_utf8_lossy(&buffer[..length]);
        }
    }

    /// Waits until a shell in the job answers, which shows that keys reach it.
    pub async fn has_shell(&mut self) {
        self.type_in("echo $((6 * 7))-ready\r").await;
        self.shows("42-ready").await;
    }
}
