//! What the executor and the agent say to each other.
//!
//! A message is a *frame*: its length in four bytes, a tag, and its fields. A newer executor has to
//! speak to the agents of running pods. So tags and fields are only ever added, and bytes after the
//! known fields are passed over.

use std::io::{self, Read};

/// No message is longer, which bounds the memory of both sides.
pub const LONGEST_FRAME: usize = 2 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Folder {
    /// The program's working directory.
    Work,
    Outputs,
    Checkpoints,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// Nothing has been sent yet.
    Waiting,
    Receiving,
    Running,
    /// The program has ended, and the container waits to be released.
    Ended,
}

/// A part of a file. The one at offset 0 begins the file anew.
#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub folder: Folder,
    pub path: String,
    pub is_executable: bool,
    pub offset: u64,
    pub bytes: Vec<u8>,
}

/// Each request is answered with [`Reply::Done`] at the last, but for `Write` and `Link`, which are
/// answered only if they fail.
#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    /// Waits until the program has ended, but no longer than this.
    AwaitEnd {
        seconds: u64,
    },
    Write(Piece),
    /// Makes a symbolic link in the working directory.
    Link {
        path: String,
        target: String,
    },
    /// Lets the program start.
    Start,
    /// Gives a reply for each entry at or below a path, down to a depth.
    List {
        folder: Folder,
        below: String,
        depth: u64,
    },
    /// Gives a file's [`Reply::Bytes`], and then its [`Reply::File`].
    Read {
        folder: Folder,
        path: String,
    },
    /// Lets the container end. `trouble` says what could not be moved, and is otherwise empty.
    Release {
        trouble: String,
    },
    /// Gives a [`Reply::Status`].
    Status,
    /// Stops the program's Python processes where they are.
    Freeze,
    /// Has those processes print their stacks and end.
    DumpStacks,
    /// Signals the program, unless it has been warned of the same timeout, which is in seconds.
    Warn {
        signal: u64,
        timeout: u64,
    },
}

/// The times count nanoseconds by the node's clock.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status {
    pub now: u64,
    /// Where the agent does not see the program's output, this is when the program started.
    pub printed_at: u64,
    pub held: Option<Held>,
}

/// The failure of a program whose container is kept for a shell.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Held {
    pub since: u64,
    pub exit_code: u8,
    pub is_out_of_memory: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub path: String,
    pub size: u64,
    /// When the file last changed in any way, in nanoseconds by the node's clock.
    pub changed_at: u64,
    pub is_executable: bool,
    /// The file is not a checkpoint just as the executor has put it there.
    pub is_programs: bool,
    /// A process has it open for writing, or died while it had.
    pub may_be_half_written: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Done(Stage),
    /// After this, the agent answers nothing more on this connection.
    Failed(String),
    File(Listed),
    Bytes(Vec<u8>),
    /// A folder at the greatest depth of a list.
    Folder(String),
    Unreadable {
        path: String,
        why: String,
    },
    Status(Status),
}

const FOLDERS: [Folder; 3] = [Folder::Work, Folder::Outputs, Folder::Checkpoints];
const STAGES: [Stage; 4] = [
    Stage::Waiting,
    Stage::Receiving,
    Stage::Running,
    Stage::Ended,
];

impl Request {
    pub fn encode(&self) -> Vec<u8> {
        let frame = match self {
            Self::AwaitEnd { seconds } => Frame::tagged(0).number(*seconds),
            Self::Write(piece) => Frame::tagged(1)
                .number(piece.folder as u64)
                .bytes(&piece.path)
                .number(piece.is_executable.into())
                .number(piece.offset)
                .bytes(&piece.bytes),
            Self::Link { path, target } => Frame::tagged(2).bytes(path).bytes(target),
            Self::Start => Frame::tagged(3),
            Self::List {
                folder,
                below,
                depth,
            } => Frame::tagged(4)
                .number(*folder as u64)
                .bytes(below)
                .number(*depth),
            Self::Read { folder, path } => Frame::tagged(5).number(*folder as u64).bytes(path),
            Self::Release { trouble } => Frame::tagged(6).bytes(trouble),
            Self::Status => Frame::tagged(7),
            Self::Freeze => Frame::tagged(8),
            Self::DumpStacks => Frame::tagged(9),
            Self::Warn { signal, timeout } => Frame::tagged(10).number(*signal).number(*timeout),
        };
        frame.finish()
    }

    /// Reads a frame that has lost its length.
    pub fn decode(frame: &[u8]) -> io::Result<Self> {
        let mut fields = Fields(frame);
        Ok(match fields.number()? {
            0 => Self::AwaitEnd {
                seconds: fields.number()?,
            },
            1 => Self::Write(Piece {
                folder: fields.one_of(&FOLDERS)?,
                path: fields.text()?,
                is_executable: fields.flag()?,
                offset: fields.number()?,
                bytes: fields.bytes()?,
            }),
            2 => Self::Link {
                path: fields.text()?,
                target: fields.text()?,
            },
            3 => Self::Start,
            4 => Self::List {
                folder: fields.one_of(&FOLDERS)?,
                below: fields.text()?,
                depth: fields.number()?,
            },
            5 => Self::Read {
                folder: fields.one_of(&FOLDERS)?,
                path: fields.text()?,
            },
            6 => Self::Release {
                trouble: fields.text()?,
            },
            7 => Self::Status,
            8 => Self::Freeze,
            9 => Self::DumpStacks,
            10 => Self::Warn {
                signal: fields.number()?,
                timeout: fields.number()?,
            },
            _ => return Err(malformed()),
        })
    }
}

impl Reply {
    pub fn encode(&self) -> Vec<u8> {
        let frame = match self {
            Self::Done(stage) => Frame::tagged(0).number(*stage as u64),
            Self::Failed(message) => Frame::tagged(1).bytes(message),
            Self::File(file) => Frame::tagged(2)
                .bytes(&file.path)
                .number(file.size)
                .number(file.changed_at)
                .number(file.is_executable.into())
                .number(file.is_programs.into())
                .number(file.may_be_half_written.into()),
            Self::Bytes(bytes) => Frame::tagged(3).bytes(bytes),
            Self::Folder(path) => Frame::tagged(4).bytes(path),
            Self::Unreadable { path, why } => Frame::tagged(5).bytes(path).bytes(why),
            Self::Status(status) => {
                let frame = Frame::tagged(6)
                    .number(status.now)
                    .number(status.printed_at);
                match status.held {
                    None => frame.number(0),
                    Some(held) => frame
                        .number(held.since)
                        .number(held.exit_code.into())
                        .number(held.is_out_of_memory.into()),
                }
            }
        };
        frame.finish()
    }

    /// Reads a frame that has lost its length.
    pub fn decode(frame: &[u8]) -> io::Result<Self> {
        let mut fields = Fields(frame);
        Ok(match fields.number()? {
            0 => Self::Done(fields.one_of(&STAGES)?),
            1 => Self::Failed(fields.text()?),
            2 => Self::File(Listed {
                path: fields.text()?,
                size: fields.number()?,
                changed_at: fields.number()?,
                is_executable: fields.flag()?,
                is_programs: fields.flag()?,
                may_be_half_written: fields.flag()?,
            }),
            3 => Self::Bytes(fields.bytes()?),
            4 => Self::Folder(fields.text()?),
            5 => Self::Unreadable {
                path: fields.text()?,
                why: fields.text()?,
            },
            6 => Self::Status(Status {
                now: fields.number()?,
                printed_at: fields.number()?,
                held: match fields.number()? {
                    0 => None,
                    since => Some(Held {
                        since,
                        exit_code: fields.number()? as u8,
                        is_out_of_memory: fields.flag()?,
                    }),
                },
            }),
            _ => return Err(malformed()),
        })
    }
}

/// Reads the next frame without its length, or returns `None` at the end of the input.
pub fn read_frame(input: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut length = [0; 4];
    match input.read_exact(&mut length) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
        other => other?,
    }
    let length = u32::from_be_bytes(length) as usize;
    if length > LONGEST_FRAME {
        return Err(malformed());
    }
    let mut frame = vec![0; length];
    input.read_exact(&mut frame)?;
    Ok(Some(frame))
}

pub(crate) fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the message is not understood")
}

pub(crate) struct Frame(Vec<u8>);

impl Frame {
    pub(crate) fn tagged(tag: u64) -> Self {
        Self(vec![0; 4]).number(tag)
    }

    pub(crate) fn number(mut self, number: u64) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub(crate) fn bytes(self, bytes: &impl AsRef<[u8]>) -> Self {
        let mut frame = self.number(bytes.as_ref().len() as u64);
        frame.0.extend_from_slice(bytes.as_ref());
        frame
    }

    pub(crate) fn finish(mut self) -> Vec<u8> {
        let length = self.0.len() as u32 - 4;
        self.0[..4].copy_from_slice(&length.to_be_bytes());
        self.0
    }
}

pub(crate) struct Fields<'a>(pub &'a [u8]);

impl Fields<'_> {
    pub(crate) fn number(&mut self) -> io::Result<u64> {
        let (number, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(u64::from_be_bytes(*number))
    }

    pub(crate) fn flag(&mut self) -> io::Result<bool> {
        Ok(self.number()? != 0)
    }

    /// Reads a count, and then that many items.
    pub(crate) fn list<T>(&mut self, item: fn(&mut Self) -> io::Result<T>) -> io::Result<Vec<T>> {
        (0..self.number()?).map(|_| item(self)).collect()
    }

    pub(crate) fn one_of<T: Copy>(&mut self, values: &[T]) -> io::Result<T> {
        values
            .get(self.number()? as usize)
            .copied()
            .ok_or_else(malformed)
    }

    pub(crate) fn bytes(&mut self) -> io::Result<Vec<u8>> {
        let length = self.number()? as usize;
        let (bytes, rest) = self.0.split_at_checked(length).ok_or_else(malformed)?;
        self.0 = rest;
        Ok(bytes.to_vec())
    }

    fn text(&mut self) -> io::Result<String> {
        String::from_utf8(self.bytes()?).map_err(|_| malformed())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn through_a_pipe(encoded: Vec<u8>, added: &[u8]) -> Vec<u8> {
        let mut frame = read_frame(&mut encoded.as_slice()).unwrap().unwrap();
        frame.extend_from_slice(added);
        frame
    }

    proptest! {
        #![proptest_config(regatta_model::seeded())]

        #[test]
        fn a_message_is_read_as_it_was_written_whatever_a_newer_version_adds(
            text: String, bytes: Vec<u8>, number: u64, flag: bool, added: Vec<u8>,
            folder in prop::sample::select(&FOLDERS[..]),
            stage in prop::sample::select(&STAGES[..]),
        ) {
            let path = || text.clone();
            let piece = Piece { folder, path: path(), is_executable: flag, offset: number, bytes: bytes.clone() };
            for request in [
                Request::AwaitEnd { seconds: number },
                Request::Write(piece),
                Request::Link { path: path(), target: "a".to_owned() },
                Request::Start,
                Request::List { folder, below: path(), depth: number },
                Request::Read { folder, path: path() },
                Request::Release { trouble: path() },
                Request::Status,
                Request::Freeze,
                Request::DumpStacks,
                Request::Warn { signal: 10, timeout: 3600 },
            ] {
                prop_assert_eq!(Request::decode(&through_a_pipe(request.encode(), &added))?, request);
            }
            let file = Listed {
                path: path(),
                size: number,
                changed_at: !number,
                is_executable: flag,
                is_programs: !flag,
                may_be_half_written: flag,
            };
            for reply in [
                Reply::Done(stage),
                Reply::Failed(path()),
                Reply::File(file),
                Reply::Bytes(bytes),
                Reply::Folder(path()),
                Reply::Unreadable { path: path(), why: "a".to_owned() },
                Reply::Status(Status { now: 3, printed_at: 2, held: None }),
                Reply::Status(Status { now: 3, printed_at: 0, held: Some(Held { since: 1, exit_code: 137, is_out_of_memory: true }) }),
            ] {
                prop_assert_eq!(Reply::decode(&through_a_pipe(reply.encode(), &added))?, reply);
            }
        }

        #[test]
        fn a_frame_that_is_cut_short_is_refused(text: String, cut: prop::sample::Index) {
            let frame = through_a_pipe(Request::Link { path: text.clone(), target: text }.encode(), &[]);
            prop_assert!(Request::decode(&frame[..cut.index(frame.len())]).is_err());
        }
    }
}
