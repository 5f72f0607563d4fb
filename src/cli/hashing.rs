//! Hashes a file as the server stores it, blob by blob.

use std::io::{self, Read};

use regatta_model::storage::{BLOB_BYTES, Digest};

pub struct Hashed {
    pub size: u64,
    pub blobs: Vec<Digest>,
}

pub fn digests_of(mut file: impl Read) -> io::Result<Hashed> {
    let mut hashed = Hashed {
        size: 0,
        blobs: Vec::new(),
    };
    let mut blob = Vec::with_capacity(BLOB_BYTES);
    while (&mut file).take(BLOB_BYTES as u64).read_to_end(&mut blob)? > 0 {
        hashed.size += blob.len() as u64;
        hashed.blobs.push(Digest::of(&blob));
        blob.clear();
    }
    Ok(hashed)
}
