//! Copies a file or a folder through a stream, for `regatta cp`. Both ends run this code.
//!
//! The stream is made of [`wire`] frames. A path in it is relative to what is copied, whose own path
//! is empty. So the receiver alone chooses where things go, and need not trust the sender.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use crate::folders::{about, make_way};
use crate::wire::{self, Fields, Frame};

const FOLDER: u64 = 0;
const FILE: u64 = 1;
const BYTES: u64 = 2;
const LINK: u64 = 3;
const END: u64 = 4;
const READ_BYTES: u64 = 256 << 10;

/// Sends what is at `source`. Returns a sentence for each thing inside it that was left out.
pub fn send(source: &Path, output: &mut impl Write) -> io::Result<Vec<String>> {
    let mut sender = Sender {
        source,
        output,
        left_out: Vec::new(),
    };
    let metadata = fs::metadata(source).map_err(|error| about(source, error))?;
    let opened = open(source, &metadata).map_err(|error| about(source, error))?;
    sender.send(Path::new(""), opened)?;
    sender.write(Frame::tagged(END))?;
    sender.output.flush()?;
    Ok(sender.left_out)
}

enum Opened {
    Folder { names: Vec<PathBuf>, mode: u32 },
    File { file: File, metadata: Metadata },
    Link(PathBuf),
}

fn open(path: &Path, metadata: &Metadata) -> io::Result<Opened> {
    if metadata.is_symlink() {
        Ok(Opened::Link(fs::read_link(path)?))
    } else if metadata.is_dir() {
        let names = fs::read_dir(path)?.map(|entry| Ok(entry?.file_name().into()));
        Ok(Opened::Folder {
            names: names.collect::<io::Result<_>>()?,
            mode: metadata.mode(),
        })
    } else if metadata.is_file() {
        Ok(Opened::File {
            file: File::open(path)?,
            metadata: metadata.clone(),
        })
    } else {
        Err(io::Error::other("it is neither a file nor a folder"))
    }
}

struct Sender<'a, W> {
    source: &'a Path,
    output: W,
    left_out: Vec<String>,
}

impl<W: Write> Sender<'_, W> {
    fn write(&mut self, frame: Frame) -> io::Result<()> {
        self.output.write_all(&frame.finish())
    }

    fn send(&mut self, path: &Path, opened: Opened) -> io::Result<()> {
        let named = |tag: u64| Frame::tagged(tag).bytes(&path.as_os_str().as_bytes());
        match opened {
            Opened::Link(target) => self.write(named(LINK).bytes(&target.as_os_str().as_bytes())),
            Opened::File { file, metadata } => {
                self.write(named(FILE).number(u64::from(metadata.mode() & 0o777)))?;
                self.send_content(file, metadata.len())
            }
            Opened::Folder { names, mode } => {
                self.write(named(FOLDER).number(u64::from(mode & 0o777)))?;
                for name in names {
                    let inner = path.join(name);
                    let whole = self.source.join(&inner);
                    match fs::symlink_metadata(&whole).and_then(|metadata| open(&whole, &metadata))
                    {
                        Ok(opened) => self.send(&inner, opened)?,
                        Err(error) => self.left_out.push(about(&whole, error).to_string()),
                    }
                }
                Ok(())
            }
        }
    }

    fn send_content(&mut self, file: File, size: u64) -> io::Result<()> {
        // A file that keeps growing would never end. Those of `/proc` have content, and no size.
        let mut rest = file.take(size.max(READ_BYTES));
        loop {
            let mut bytes = Vec::with_capacity(size.min(READ_BYTES) as usize);
            if (&mut rest).take(READ_BYTES).read_to_end(&mut bytes)? == 0 {
                return Ok(());
            }
            self.write(Frame::tagged(BYTES).bytes(&bytes))?;
        }
    }
}

/// Says where a copy goes, as `cp` does: into a folder that exists, and otherwise to that path.
/// `name` is the last part of the source's path.
pub fn target(destination: &Path, name: &OsStr) -> PathBuf {
    let is_folder = destination.is_dir() || destination.as_os_str().as_bytes().ends_with(b"/");
    match Path::new(name).file_name() {
        Some(name) if is_folder => destination.join(name),
        _ => destination.to_owned(),
    }
}

/// Writes what the stream holds at or below `target`, and nowhere else.
pub fn receive(target: &Path, input: &mut impl Read) -> io::Result<()> {
    let mut unfinished: Option<Draft> = None;
    while let Some(frame) = wire::read_frame(input)? {
        let mut fields = Fields(&frame);
        let tag = fields.number()?;
        if tag == BYTES {
            let draft = unfinished.as_mut().ok_or_else(wire::malformed)?;
            let written = draft.file.write_all(&fields.bytes()?);
            written.map_err(|error| about(&draft.place, error))?;
            continue;
        }
        if let Some(draft) = unfinished.take() {
            fs::rename(&draft.path, &draft.place).map_err(|error| about(&draft.place, error))?;
        }
        if tag == END {
            return Ok(());
        }
        let path = PathBuf::from(OsStr::from_bytes(&fields.bytes()?));
        let whole: PathBuf = target.join(&path).components().collect();
        unfinished = create(target, &path, tag, fields).map_err(|error| about(&whole, error))?;
    }
    Err(io::Error::new(
        io::ErrorKind::UnexpectedEof,
        "the copy broke off",
    ))
}

fn create(
    target: &Path,
    path: &Path,
    tag: u64,
    mut fields: Fields<'_>,
) -> io::Result<Option<Draft>> {
    let is_root = path.as_os_str().is_empty();
    match tag {
        FOLDER => {
            // The owner has to be able to fill it.
            let mode = fields.number()? as u32 & 0o777 | 0o700;
            DirBuilder::new()
                .recursive(true)
                .mode(mode)
                .create(make_way(target, path)?)?;
        }
        FILE if is_root => return Draft::create(follow(target)?, fields.number()?).map(Some),
        FILE => return Draft::create(place_of(target, path)?, fields.number()?).map(Some),
        LINK if !is_root => {
            let place = place_of(target, path)?;
            let _ = fs::remove_file(&place);
            symlink(OsStr::from_bytes(&fields.bytes()?), place)?;
        }
        _ => return Err(wire::malformed()),
    }
    Ok(None)
}

/// The user has named this path, so a link there is followed. A device must not be replaced.
fn follow(target: &Path) -> io::Result<PathBuf> {
    match fs::metadata(target) {
        Ok(old) if old.is_file() => target.canonicalize(),
        Ok(_) => Err(io::Error::other(
            "something other than a file is in the way",
        )),
        Err(_) => Ok(target.to_owned()),
    }
}

/// Returns where a file or a link goes. A link that is there will be replaced, and not followed.
fn place_of(target: &Path, path: &Path) -> io::Result<PathBuf> {
    let name = path.file_name().ok_or_else(wire::malformed)?;
    let folder = make_way(target, path.parent().ok_or_else(wire::malformed)?)?;
    Ok(folder.join(name))
}

/// A file has another name until it is whole, so that a broken copy replaces nothing.
struct Draft {
    file: File,
    path: PathBuf,
    place: PathBuf,
}

impl Draft {
    fn create(place: PathBuf, mode: u64) -> io::Result<Self> {
        let path = place.with_file_name(format!(".regatta-cp-{}", std::process::id()));
        fs::create_dir_all(path.parent().unwrap_or(Path::new("")))?;
        let mut options = File::options();
        options
            .write(true)
            .create_new(true)
            .mode(mode as u32 & 0o777);
        let file = options.open(&path)?;
        Ok(Self { file, path, place })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn stream_of(source: &Path) -> Vec<u8> {
        let mut stream = Vec::new();
        assert_eq!(send(source, &mut stream).unwrap(), [""; 0]);
        stream
    }

    #[test]
    fn a_folder_arrives_with_its_modes_links_and_empty_things() {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("source");
        fs::create_dir_all(source.join("leer/空")).unwrap();
        fs::write(source.join("empty"), "").unwrap();
        fs::write(source.join("large"), vec![7; 600_000]).unwrap();
        File::options()
            .create_new(true)
            .write(true)
            .mode(0o700)
            .open(source.join("run"))
            .unwrap();
        symlink("large", source.join("link")).unwrap();

        let copy = folder.path().join("new/copy");
        for _ in 0..2 {
            receive(&copy, &mut stream_of(&source).as_slice()).unwrap();
        }
        assert!(copy.join("leer/空").is_dir());
        assert_eq!(fs::read(copy.join("empty")).unwrap(), b"");
        assert_eq!(fs::read(copy.join("large")).unwrap(), vec![7; 600_000]);
        assert_eq!(
            fs::metadata(copy.join("run")).unwrap().mode() & 0o777,
            0o700
        );
        assert_eq!(
            fs::read_link(copy.join("link")).unwrap(),
            Path::new("large")
        );
        assert_eq!(fs::read_dir(&copy).unwrap().count(), 5);
    }

    #[test]
    fn a_link_that_the_user_names_is_followed_and_a_device_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        fs::write(at("source"), "new").unwrap();
        fs::write(at("real"), "old").unwrap();
        symlink("real", at("link")).unwrap();
        symlink("/dev/null", at("device")).unwrap();
        receive(&at("link"), &mut stream_of(&at("source")).as_slice()).unwrap();
        assert_eq!(fs::read(at("real")).unwrap(), b"new");
        receive(&at("device"), &mut stream_of(&at("source")).as_slice()).unwrap_err();
        assert!(at("link").is_symlink() && at("device").is_symlink());
    }

    #[test]
    fn a_copy_that_breaks_off_replaces_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let source = folder.path().join("source");
        let old = folder.path().join("old");
        fs::write(&source, "new").unwrap();
        fs::write(&old, "old").unwrap();
        let stream = stream_of(&source);
        for length in 0..stream.len() {
            receive(&old, &mut &stream[..length]).unwrap_err();
            assert_eq!(fs::read(&old).unwrap(), b"old");
            assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
        }
    }

    proptest! {
        #![proptest_config(regatta_model::seeded())]

        #[test]
        fn no_stream_writes_outside_its_target(
            items in prop::collection::vec(
                (
                    prop::sample::select(vec![FOLDER, FILE, LINK]),
                    prop::sample::select(vec!["", "a", "a/x", "a/..", "..", "../x", "a/../../x", "./x"]),
                    prop::sample::select(vec!["..", "../x", "."]),
                ),
                1..6,
            ),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let mut stream = Vec::new();
            for (tag, path, target) in items {
                let frame = Frame::tagged(tag).bytes(&path);
                stream.extend(if tag == LINK { frame.bytes(&target) } else { frame.number(0o644) }.finish());
            }
            stream.extend(Frame::tagged(END).finish());
            let target = folder.path().join("target");
            let _ = receive(&target, &mut stream.as_slice());
            prop_assert!(!target.is_symlink());
            for entry in fs::read_dir(folder.path()).unwrap() {
                prop_assert_eq!(entry.unwrap().path(), target.clone());
            }
        }
    }
}
