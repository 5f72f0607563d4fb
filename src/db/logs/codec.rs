//! The format of a chunk of log entries.
//!
//! A chunk is a version byte, followed by these parts in one zstd frame:
//!
//! 1. The number of entries.
//! 2. For each entry, its stream and its kind, in one number.
//! 3. For each entry, how far its time is from that of the one before.
//! 4. For each entry, its length.
//! 5. The bytes of all entries, end to end.
//!
//! All numbers are varints. They are stored in columns, which compress far better than rows.

use std::io;

use bytes::{Buf, Bytes};
use regatta_model::job::log::{Entry, EntryKind};

const VERSION: u8 = 1;
const COMPRESSION_LEVEL: i32 = 3;
/// An entry's kind is stored as its index in [`KINDS`], in this many bits below its stream.
const KIND_BITS: u32 = 2;
const KIND_MASK: u64 = (1 << KIND_BITS) - 1;
const KINDS: [EntryKind; 3] = [EntryKind::Line, EntryKind::Continuation, EntryKind::Gap];

pub fn encode(entries: &[Entry]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::with_capacity(entries.iter().map(|entry| entry.bytes.len() + 8).sum());
    put_varint(&mut plain, entries.len() as u64);
    for entry in entries {
        put_varint(&mut plain, stream_and_kind(entry));
    }
    let mut previous_time = 0;
    for entry in entries {
        put_varint(&mut plain, zigzag(entry.time.wrapping_sub(previous_time)));
        previous_time = entry.time;
    }
    for entry in entries {
        put_varint(&mut plain, entry.bytes.len() as u64);
    }
    for entry in entries {
        plain.extend_from_slice(&entry.bytes);
    }

    let mut chunk = vec![VERSION];
    chunk.extend(zstd::bulk::compress(&plain, COMPRESSION_LEVEL)?);
    Ok(chunk)
}

pub fn decode(chunk: &[u8]) -> io::Result<Vec<Entry>> {
    let [VERSION, compressed @ ..] = chunk else {
        return Err(damaged());
    };
    let mut plain = Bytes::from(zstd::decode_all(compressed)?);
    let count = take_varint(&mut plain)?;
    let streams_and_kinds = take_column(&mut plain, count)?;
    let time_steps = take_column(&mut plain, count)?;
    let lengths = take_column(&mut plain, count)?;

    let mut entries = Vec::with_capacity(lengths.len());
    let mut time = 0i64;
    for (index, length) in lengths.into_iter().enumerate() {
        let packed = streams_and_kinds[index];
        let kind = *KINDS
            .get((packed & KIND_MASK) as usize)
            .ok_or_else(damaged)?;
        time = time.wrapping_add(unzigzag(time_steps[index]));
        if length > plain.len() as u64 {
            return Err(damaged());
        }
        entries.push(Entry {
            stream: (packed >> KIND_BITS) as i32,
            kind,
            time,
            bytes: plain.split_to(length as usize),
        });
    }
    Ok(entries)
}

fn stream_and_kind(entry: &Entry) -> u64 {
    let stream = u64::from(entry.stream.cast_unsigned());
    let kind = KINDS.iter().position(|kind| *kind == entry.kind);
    (stream << KIND_BITS) | kind.unwrap_or_default() as u64
}

/// Maps 0, -1, 1, -2 to 0, 1, 2, 3, so that a small step back in time is a short varint too.
fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}

fn unzigzag(value: u64) -> i64 {
    (value >> 1).cast_signed() ^ -(value & 1).cast_signed()
}

fn damaged() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "a log chunk is damaged or from a newer version",
    )
}

/// Writes seven bits a byte, the lowest first. The top bit of a byte says that another follows.
fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn take_varint(input: &mut Bytes) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.try_get_u8().map_err(|_| damaged())?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(damaged())
}

fn take_column(input: &mut Bytes, count: u64) -> io::Result<Vec<u64>> {
    (0..count).map(|_| take_varint(input)).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_entry() -> impl Strategy<Value = Entry> {
        any::<(i32, u8, i64, Vec<u8>)>().prop_map(|(stream, kind, time, bytes)| Entry {
            stream,
            kind: KINDS[usize::from(kind) % KINDS.len()],
            time,
            bytes: bytes.into(),
        })
    }

    proptest! {
        #![proptest_config(regatta_model::seeded())]

        #[test]
        fn entries_survive_whatever_they_hold(
            entries in prop::collection::vec(any_entry(), 0..20)
        ) {
            let chunk = encode(&entries).unwrap();
            prop_assert_eq!(decode(&chunk).unwrap(), entries);
        }

        #[test]
        fn a_chunk_cut_short_is_an_error(length in 0..40usize) {
            let entry = Entry {
                stream: 1,
                kind: EntryKind::Line,
                time: 5,
                bytes: Bytes::from_static(&[7; 40]),
            };
            let whole = encode(&[entry]).unwrap();
            let plain = zstd::decode_all(&whole[1..]).unwrap();
            let mut cut_short = vec![VERSION];
            cut_short.extend(zstd::encode_all(&plain[..length], 1).unwrap());
            prop_assert!(decode(&cut_short).is_err());
        }
    }
}
