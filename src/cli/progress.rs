//! A line of progress on stderr: redrawn in a terminal, and elsewhere printed when it changes.

use std::io::IsTerminal;
use std::time::Instant;

use regatta_model::text::{printable, shorten};
use regatta_model::units::duration::Period;

use super::output::note;

pub struct Progress {
    began: Instant,
    shown: String,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            began: Instant::now(),
            shown: String::new(),
        }
    }
}

impl Progress {
    pub fn show(&mut self, text: String) {
        if std::io::stderr().is_terminal() {
            // With wrapping turned off, so that a long line is still one line to redraw.
            eprint!(
                "\r\x1b[K\x1b[?7l[{}] {}\x1b[?7h",
                Period::seconds(self.began.elapsed().as_secs()),
                shorten(&printable(&text), 400)
            );
        } else if text != self.shown {
            note(&text);
        }
        self.shown = text;
    }

    pub fn is_blank(&self) -> bool {
        self.shown.is_empty()
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if !self.is_blank() && std::io::stderr().is_terminal() {
            eprint!("\r\x1b[K");
        }
    }
}
