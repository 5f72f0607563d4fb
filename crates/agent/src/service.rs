//! Answers the executor's requests.

use std::collections::HashSet;
use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::folders::{self, Entry, about};
use crate::state::{Mark, State};
use crate::wire::{self, Folder, Held, Listed, Piece, Reply, Request, Stage, Status};
use crate::{processes, writers};

const TICK: Duration = Duration::from_millis(50);
/// File times are only as fine as the kernel's timer, which ticks at least this often.
const FILE_TIME_STEP: Duration = Duration::from_millis(11);
const READ_BYTES: usize = 256 << 10;

pub struct Service<W: Write> {
    state: State,
    replies: BufWriter<W>,
}

impl<W: Write> Service<W> {
    pub fn new(state: State, replies: W) -> Self {
        Self {
            state,
            replies: BufWriter::new(replies),
        }
    }

    /// Serves until the requests end. After a failure it only drains them, so that a sender who is
    /// not yet listening is not left blocked.
    pub fn serve(mut self, mut requests: impl Read) -> io::Result<()> {
        while let Some(frame) = wire::read_frame(&mut requests)? {
            let result = Request::decode(&frame).and_then(|request| self.answer(request));
            if let Err(error) = result {
                self.reply(&Reply::Failed(error.to_string()))?;
                self.replies.flush()?;
                io::copy(&mut requests, &mut io::sink())?;
            }
            self.replies.flush()?;
        }
        Ok(())
    }

    fn reply(&mut self, reply: &Reply) -> io::Result<()> {
        self.replies.write_all(&reply.encode())
    }

    fn answer(&mut self, request: Request) -> io::Result<()> {
        match request {
            Request::AwaitEnd { seconds } => {
                let deadline = Instant::now() + Duration::from_secs(seconds);
                while self.state.stage() != Stage::Ended && Instant::now() < deadline {
                    thread::sleep(TICK);
                }
            }
            Request::Write(piece) => {
                return self
                    .write(&piece)
                    .map_err(|error| about(piece.path.as_ref(), error));
            }
            Request::Link { path, target } => {
                return self
                    .link(&path, &target)
                    .map_err(|error| about(path.as_ref(), error));
            }
            Request::Start if self.state.has(Mark::Ready) => {}
            Request::Start => {
                // What has been written so far must be older than the mark.
                if self.state.has(Mark::Receiving) {
                    thread::sleep(FILE_TIME_STEP);
                }
                self.state
                    .set_paths(Mark::Ready, &folders::checkpoints(|_| true))?;
            }
            Request::List {
                folder,
                below,
                depth,
            } => self.list(folder, &below, depth)?,
            Request::Read { folder, path } => self.read(folder, &path)?,
            Request::Release { trouble } => self.state.set(Mark::Released, &trouble)?,
            Request::Status => self.reply(&Reply::Status(self.status()))?,
            Request::Freeze => processes::freeze_pythons(),
            Request::DumpStacks => processes::dump_stacks(),
            Request::Warn { signal, timeout } => self.warn(signal, &timeout.to_string())?,
        }
        self.reply(&Reply::Done(self.state.stage()))
    }

    /// An executor that has taken over does not know that its predecessor has given the warning.
    fn warn(&self, signal: u64, timeout: &str) -> io::Result<()> {
        if self.state.read(Mark::Warned).as_deref() != Some(timeout) {
            self.state.set(Mark::Warned, timeout)?;
            processes::signal_handlers(signal.try_into().map_err(io::Error::other)?);
        }
        Ok(())
    }

    fn status(&self) -> Status {
        let held_as = |mark: Mark, is_out_of_memory: bool| {
            Some(Held {
                since: since_1970(self.state.time(mark)?),
                exit_code: self.state.read(mark)?.parse().ok()?,
                is_out_of_memory,
            })
        };
        Status {
            now: since_1970(SystemTime::now()),
            printed_at: self
                .state
                .time(Mark::Printed)
                .or(self.state.time(Mark::Ready))
                .map_or(0, since_1970),
            held: held_as(Mark::Held, false).or_else(|| held_as(Mark::HeldOutOfMemory, true)),
        }
    }

    /// A replaced executor may still be sending, and must not overwrite what the program has made.
    fn begin_receiving(&self) -> io::Result<()> {
        match self.state.stage() {
            Stage::Waiting => self.state.set(Mark::Receiving, ""),
            Stage::Receiving => Ok(()),
            Stage::Running | Stage::Ended => Err(io::Error::other("the program has started")),
        }
    }

    fn write(&self, piece: &Piece) -> io::Result<()> {
        self.begin_receiving()?;
        let path = folders::make_way(&folders::root(piece.folder)?, &piece.path)?;
        let mode = if piece.is_executable { 0o777 } else { 0o666 };
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(piece.offset == 0)
            .mode(mode)
            .open(path)?;
        file.write_all_at(&piece.bytes, piece.offset)
    }

    fn link(&self, path: &str, target: &str) -> io::Result<()> {
        self.begin_receiving()?;
        let root = folders::root(Folder::Work)?;
        if fs::read_link(root.join(path)).is_ok_and(|existing| existing == Path::new(target)) {
            return Ok(());
        }
        symlink(target, folders::make_way(&root, path)?)
    }

    fn list(&mut self, folder: Folder, below: &str, depth: u64) -> io::Result<()> {
        let root = match folders::root(folder)?.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            other => other?,
        };
        let circumstances = self.circumstances();
        folders::walk(&root.join(below), depth, &mut |whole, entry| {
            let relative = whole.strip_prefix(&root).map_err(io::Error::other)?;
            let path = relative.to_string_lossy().into_owned();
            let reply = match entry {
                _ if relative.to_str().is_none() => Reply::Unreadable {
                    path,
                    why: "the name is not UTF-8".to_owned(),
                },
                Entry::File(metadata) => {
                    Reply::File(circumstances.describe(path, whole, &metadata))
                }
                Entry::Folder => Reply::Folder(path),
                Entry::Unreadable(error) => Reply::Unreadable {
                    path,
                    why: error.to_string(),
                },
            };
            self.reply(&reply)
        })
    }

    /// Sends a file's bytes, and then its description as it is afterwards. A file that is gone has
    /// neither.
    fn read(&mut self, folder: Folder, path: &str) -> io::Result<()> {
        let whole = folders::root(folder)?.join(path);
        let file = match File::open(&whole) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            other => other.map_err(|error| about(&whole, error))?,
        };
        // A file that grows faster than it is read would otherwise never end.
        let mut rest = (&file).take(file.metadata()?.len());
        loop {
            let mut bytes = Vec::with_capacity(READ_BYTES);
            (&mut rest)
                .take(READ_BYTES as u64)
                .read_to_end(&mut bytes)?;
            if bytes.is_empty() {
                break;
            }
            self.reply(&Reply::Bytes(bytes))?;
        }
        let listed = Circumstances::default().describe(path.to_owned(), &whole, &file.metadata()?);
        self.reply(&Reply::File(listed))
    }

    fn circumstances(&self) -> Circumstances {
        let mut half_written = writers::open_files();
        half_written.extend(self.state.read_paths(Mark::Ended));

        Circumstances {
            half_written,
            restored: self.state.read_paths(Mark::Ready),
            ready_at: self.state.time(Mark::Ready).map_or(0, since_1970),
        }
    }
}

/// What is known of files beside their own metadata.
#[derive(Default)]
struct Circumstances {
    half_written: HashSet<PathBuf>,
    restored: HashSet<PathBuf>,
    ready_at: u64,
}

impl Circumstances {
    fn describe(&self, path: String, whole: &Path, metadata: &Metadata) -> Listed {
        // Unlike the time of modification, no program can set this one back.
        let changed_at = nanoseconds(metadata.ctime(), metadata.ctime_nsec());
        // A descriptor names its file without any link on the way.
        let real = whole.canonicalize().unwrap_or_default();
        Listed {
            path,
            size: metadata.len(),
            changed_at,
            is_executable: metadata.mode() & 0o100 != 0,
            // Renaming a folder changes the paths of its files, but not their times.
            is_programs: changed_at >= self.ready_at || !self.restored.contains(whole),
            may_be_half_written: self.half_written.contains(&real),
        }
    }
}

fn since_1970(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos() as u64
}

fn nanoseconds(seconds: i64, fraction: i64) -> u64 {
    (seconds * 1_000_000_000 + fraction) as u64
}
