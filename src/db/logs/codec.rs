//! The format of a chunk of log entries.
//!
//! A version byte, then zstd over: the number of entries; a column each of streams with kinds, time differences and
//! lengths, all as varints; and the entries' bytes end to end. Columns compress far better than rows.

use std::io;

use bytes::{Buf, Bytes};
use regatta_model::job::log::{Entry, EntryKind};

const VERSION: u8 = 1;
const KINDS: [EntryKind; 3] = [EntryKind::Line, EntryKind::Continuation, EntryKind::Gap];

pub fn encode(entries: &[Entry]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::with_capacity(entries.iter().map(|entry| entry.bytes.len() + 8).sum());
    put(&mut plain, entries.len() as u64);
    for entry in entries {
        let kind = KINDS
            .iter()
            .position(|kind| *kind == entry.kind)
            .unwrap_or_default();
        put(
            &mut plain,
            u64::from(entry.stream.cast_unsigned()) << 2 | kind as u64,
        );
    }
    let mut previous = 0;
    for entry in entries {
        let step = entry
            .time
            .wrapping_sub(std::mem::replace(&mut previous, entry.time));
        put(&mut plain, ((step << 1) ^ (step >> 63)).cast_unsigned());
    }
    entries
        .iter()
        .for_each(|entry| put(&mut plain, entry.bytes.len() as u64));
    entries
        .iter()
        .for_each(|entry| plain.extend_from_slice(&entry.bytes));

    let mut chunk = vec![VERSION];
    chunk.extend(zstd::bulk::compress(&plain, 3)?);
    Ok(chunk)
}

pub fn decode(chunk: &[u8]) -> io::Result<Vec<Entry>> {
    let [VERSION, compressed @ ..] = chunk else {
        return Err(damaged());
    };
    let mut plain = Bytes::from(zstd::decode_all(compressed)?);
    let count = take(&mut plain)?;
    let mut column = || {
        (0..count)
            .map(|_| take(&mut plain))
            .collect::<io::Result<Vec<_>>>()
    };
    let (streams, steps, lengths) = (column()?, column()?, column()?);

    let mut time = 0i64;
    let entry = |((stream, step), length): ((u64, u64), u64)| {
        time = time.wrapping_add((step >> 1).cast_signed() ^ -(step & 1).cast_signed());
        let kind = *KINDS.get(stream as usize & 3).ok_or_else(damaged)?;
        let bytes = (length <= plain.len() as u64)
            .then(|| plain.split_to(length as usize))
            .ok_or_else(damaged)?;
        Ok(Entry {
            stream: (stream >> 2) as i32,
            kind,
            time,
            bytes,
        })
    };
    streams
        .into_iter()
        .zip(steps)
        .zip(lengths)
        .map(entry)
        .collect()
}

fn damaged() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "a log chunk is damaged or from a newer version",
    )
}

fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn take(input: &mut Bytes) -> io::Result<u64> {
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(regatta_model::seeded())]

        #[test]
        fn entries_survive_whatever_they_hold(raw in prop::collection::vec(any::<(i32, u8, i64, Vec<u8>)>(), 0..20)) {
            let entry = |(stream, kind, time, bytes): (i32, u8, i64, Vec<u8>)| {
                Entry { stream, kind: KINDS[usize::from(kind) % 3], time, bytes: bytes.into() }
            };
            let entries: Vec<_> = raw.into_iter().map(entry).collect();
            prop_assert_eq!(decode(&encode(&entries).unwrap()).unwrap(), entries);
        }

        #[test]
        fn a_chunk_cut_short_is_an_error(length in 0..40usize) {
            let entry = Entry { stream: 1, kind: EntryKind::Line, time: 5, bytes: Bytes::from_static(&[7; 40]) };
            let plain = zstd::decode_all(&encode(&[entry]).unwrap()[1..]).unwrap();
            let chunk = [vec![VERSION], zstd::encode_all(&plain[..length], 1).unwrap()].concat();
            prop_assert!(decode(&chunk).is_err());
        }
    }
}
