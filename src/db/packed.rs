//! Long series are stored as JSON that is compressed with zstd, in a tenth of what `jsonb` takes.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Result};

const LEVEL: i32 = 1;

pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    let json = serde_json::to_vec(value).map_err(|error| Error::Encode(error.into()))?;
    zstd::bulk::compress(&json, LEVEL).map_err(|error| Error::Encode(error.into()))
}

pub fn unpack<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let json = zstd::decode_all(bytes).map_err(|error| Error::Decode(error.into()))?;
    serde_json::from_slice(&json).map_err(|error| Error::Decode(error.into()))
}
