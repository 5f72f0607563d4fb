//! A line of progress on stderr. A terminal has it redrawn in place, and cleared when it is
//! dropped. A file or a pipe gets a new line whenever the text changes.

use indicatif::{ProgressBar, ProgressStyle};
use regatta_model::text::printable;
use regatta_model::units::duration::Period;

use super::output::note;

/// The prefix is the time so far. The message is cut to the terminal's width.
const TEMPLATE: &str = "[{prefix}] {wide_msg}";

pub struct Progress {
    /// The bar hides itself where stderr cannot be redrawn.
    bar: ProgressBar,
    last_text: Option<String>,
}

impl Progress {
    pub fn start() -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
        Self {
            bar: ProgressBar::no_length().with_style(style),
            last_text: None,
        }
    }

    pub fn show(&mut self, text: String) {
        if !self.bar.is_hidden() {
            let elapsed = Period::seconds(self.bar.elapsed().as_secs());
            self.bar.set_prefix(elapsed.to_string());
            self.bar.set_message(printable(&text));
        } else if self.last_text.as_ref() != Some(&text) {
            note(&text);
        }
        self.last_text = Some(text);
    }

    pub fn has_been_shown(&self) -> bool {
        self.last_text.is_some()
    }

    /// Prints a line that stays, above the line of progress.
    pub fn note(&self, text: String) {
        if self.has_been_shown() {
            self.bar.suspend(|| note(text));
        } else {
            note(text);
        }
    }
}

/// Makes a bar for a transfer. It shows only in a terminal, and is cleared when it is dropped.
pub fn byte_bar(title: &'static str, bytes: u64) -> indicatif::ProgressBar {
    let template = "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}";
    let bar = indicatif::ProgressBar::new(bytes).with_message(title);
    match indicatif::ProgressStyle::with_template(template) {
        Ok(style) => bar.with_style(style),
        Err(_) => bar,
    }
}
