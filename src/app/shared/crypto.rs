//! Hashes and random bytes for tokens and keys.

use aws_lc_rs::{digest, rand};

pub fn sha256(bytes: &[u8]) -> Vec<u8> {
    digest::digest(&digest::SHA256, bytes).as_ref().to_vec()
}

pub fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    rand::fill(&mut bytes).expect("the system gives random numbers");
    bytes
}

/// Makes a secret that cannot be guessed: 32 random bytes, written in hexadecimal.
pub fn random_secret() -> String {
    hex::encode(random_bytes::<32>())
}
