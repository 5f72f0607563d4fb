//! The client's end of a session that runs a command.

pub mod interactive;
pub mod terminal;

use std::io::{self, Read, Write};

use anyhow::bail;
use bytes::Bytes;
use regatta_model::session::{STDOUT, SessionEvent, SessionInput};
use regatta_model::text::printable;
use regatta_session::{Link, Message, Sender};
use terminal::RawMode;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::Receiver;

use super::output::note;

pub const BROKEN: &str = "the connection to the job was lost";
const READ_BYTES: usize = 64 << 10;

/// Returns the command that opens the best shell that an image has.
pub fn shell() -> Vec<String> {
    let script = "if command -v bash >/dev/null; then exec bash; else exec sh; fi";
    vec!["/bin/sh".to_owned(), "-c".to_owned(), script.to_owned()]
}

#[derive(Clone, Copy, PartialEq)]
pub enum Input {
    None,
    Pipe,
    Terminal,
}

/// Each case has the code for this process to exit with.
pub enum Ending {
    CommandExited(u8),
    /// This process has been told to stop. The session lasts until it does.
    Signalled(u8),
}

/// Joins this process's input and output to the command's.
pub async fn converse(link: Link, input: Input) -> anyhow::Result<Ending> {
    let Link {
        sender, receiver, ..
    } = link;
    // The handlers are in place before the terminal is changed, so that it is always restored.
    let mut terminations = signal(SignalKind::terminate())?;
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut resizes = signal(SignalKind::window_change())?;
    let mut raw_mode = (input == Input::Terminal)
        .then(RawMode::enter)
        .transpose()?;
    if input != Input::None {
        let writer = LinkWriter(sender.clone());
        std::thread::spawn(move || pass_input(writer));
    }
    let printing = tokio::task::spawn_blocking(move || {
        let mut reader = LinkReader::new(receiver);
        let mut stdout = io::stdout();
        while let Some(bytes) = reader.next_output() {
            stdout.write_all(&bytes)?;
            stdout.flush()?;
        }
        reader.finish()
    });
    let resizing = async {
        while resizes.recv().await.is_some() {
            let _ = sender
                .send(Message::json(&SessionInput::Resize {
                    size: terminal::size(),
                }))
                .await;
        }
    };
    let code = tokio::select! {
        ending = printing => ending??,
        () = resizing, if input == Input::Terminal => bail!(BROKEN),
        _ = interrupts.recv() => return Ok(Ending::Signalled(130)),
        _ = terminations.recv() => return Ok(Ending::Signalled(143)),
    };
    if let Some(raw_mode) = &mut raw_mode {
        // A command that was killed has had no time to put the screen back.
        raw_mode.has_command_ended = code != 137;
    }
    Ok(Ending::CommandExited(code))
}

fn pass_input(mut writer: LinkWriter) {
    let _ = io::copy(
        &mut io::BufReader::with_capacity(READ_BYTES, io::stdin()),
        &mut writer,
    );
    writer.finish();
}

/// A command's input, for a thread that may block.
pub struct LinkWriter(pub Sender);

impl LinkWriter {
    pub fn finish(self) {
        let _ = self.0.blocking_send(Message::json(&SessionInput::EndInput));
    }
}

impl Write for LinkWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let part = Bytes::copy_from_slice(&bytes[..bytes.len().min(READ_BYTES)]);
        let length = part.len();
        let sent = self.0.blocking_send(Message::Binary(part));
        sent.map(|()| length)
            .map_err(|_| io::ErrorKind::ConnectionAborted.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A command's standard output, for a thread that may block. Its other output goes to stderr.
pub struct LinkReader {
    receiver: Receiver<Message>,
    unread: Bytes,
    ending: Option<Result<i32, String>>,
}

impl LinkReader {
    pub fn new(receiver: Receiver<Message>) -> Self {
        Self {
            receiver,
            unread: Bytes::new(),
            ending: None,
        }
    }

    fn next_output(&mut self) -> Option<Bytes> {
        while self.ending.is_none() {
            match self.receiver.blocking_recv()? {
                Message::Binary(bytes) if bytes.first() == Some(&STDOUT) => {
                    return Some(bytes.slice(1..));
                }
                Message::Binary(bytes) => {
                    let _ = io::stderr().write_all(bytes.get(1..).unwrap_or_default());
                }
                Message::Text(text) => match serde_json::from_str(&text) {
                    Ok(SessionEvent::Notice { message }) => note(message),
                    Ok(SessionEvent::Exit { code }) => self.ending = Some(Ok(code)),
                    Ok(SessionEvent::Error { message }) => self.ending = Some(Err(message)),
                    Err(_) => {}
                },
            }
        }
        None
    }

    /// Waits for the command's end, and returns its exit code.
    pub fn finish(mut self) -> anyhow::Result<u8> {
        while self.next_output().is_some() {}
        match self.ending {
            Some(Ok(code)) => Ok(code.try_into().unwrap_or(u8::MAX)),
            Some(Err(message)) => bail!(printable(&message)),
            None => bail!(BROKEN),
        }
    }
}

impl Read for LinkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            match self.next_output() {
                Some(bytes) => self.unread = bytes,
                None => return Ok(0),
            }
        }
        let part = self.unread.split_to(buffer.len().min(self.unread.len()));
        buffer[..part.len()].copy_from_slice(&part);
        Ok(part.len())
    }
}
