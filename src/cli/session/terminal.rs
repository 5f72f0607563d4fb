//! The user's own terminal, while a command in a job has it.

use std::io::{self, IsTerminal, Write};

use crossterm::terminal;
use regatta_model::session::{Terminal, TerminalSize};

use crate::cli::output::note;

/// A full-screen program that is cut off leaves these modes on: the other screen, reports of the
/// mouse, bracketed paste, a hidden cursor and colours.
const RESET_MODES: &str =
    "\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[?25h\x1b[0m\r\n";

/// Describes the terminal for a session that wants one, if there is one.
pub fn describe(is_wanted: bool) -> Option<Terminal> {
    if is_wanted && !io::stdin().is_terminal() {
        note("the input is not a terminal, so the command gets none");
        return None;
    }
    is_wanted.then(|| Terminal {
        size: size(),
        term: std::env::var("TERM").ok(),
    })
}

pub fn size() -> TerminalSize {
    let (columns, rows) = terminal::size().unwrap_or((80, 24));
    TerminalSize { columns, rows }
}

/// While this lives, each key goes to the job as it is typed, Ctrl-C included.
pub struct RawMode {
    pub has_command_ended: bool,
}

impl RawMode {
    pub fn enter() -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        Ok(Self {
            has_command_ended: false,
        })
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        if !self.has_command_ended && io::stdout().is_terminal() {
            let _ = io::stdout().write_all(RESET_MODES.as_bytes());
        }
        let _ = terminal::disable_raw_mode();
    }
}
