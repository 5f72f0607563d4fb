//! A *bundle* carries several blobs in one body, so that small files do not cost a request each.
//!
//! Each blob is its length in four bytes, most significant first, and then its bytes.

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::BLOB_BYTES;

pub const BUNDLE_BYTES: usize = 1_000_000;
pub const MOST_BLOBS: usize = 2000;
const LENGTH_BYTES: usize = 4;

/// Counts what a bundle holds so far.
#[derive(Default)]
pub struct Room {
    bytes: usize,
    blobs: usize,
}

impl Room {
    /// Counts a blob in, if it fits. Any blob fits in an empty bundle.
    pub fn take(&mut self, size: usize) -> bool {
        let bytes = self.bytes + LENGTH_BYTES + size;
        let fits = bytes <= BUNDLE_BYTES && self.blobs < MOST_BLOBS;
        if fits {
            self.bytes = bytes;
            self.blobs += 1;
        }
        fits
    }
}

/// Divides items, in their order, into groups whose blobs fit in one bundle each.
pub fn group<T>(items: impl IntoIterator<Item = T>, size_of: impl Fn(&T) -> u64) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    let mut room = Room::default();
    for item in items {
        let size = size_of(&item) as usize;
        match groups.last_mut() {
            Some(last) if room.take(size) => last.push(item),
            _ => {
                room = Room::default();
                room.take(size);
                groups.push(vec![item]);
            }
        }
    }
    groups
}

pub fn pack(blobs: &[Bytes]) -> Bytes {
    let size = blobs.iter().map(|blob| LENGTH_BYTES + blob.len()).sum();
    let mut bundle = BytesMut::with_capacity(size);
    for blob in blobs {
        bundle.put_u32(blob.len() as u32);
        bundle.put_slice(blob);
    }
    bundle.freeze()
}

pub fn unpack(mut bundle: Bytes) -> Result<Vec<Bytes>, String> {
    let mut blobs = Vec::new();
    while !bundle.is_empty() {
        let length = bundle
            .try_get_u32()
            .map_or(usize::MAX, |length| length as usize);
        if length > bundle.len() || !(1..=BLOB_BYTES).contains(&length) {
            return Err(format!(
                "each blob must be its length in four bytes, and then 1 to {BLOB_BYTES} bytes"
            ));
        }
        if blobs.len() == MOST_BLOBS {
            return Err(format!("one request can hold {MOST_BLOBS} blobs"));
        }
        blobs.push(bundle.split_to(length));
    }
    Ok(blobs)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, ..crate::seeded() })]

        #[test]
        fn blobs_arrive_in_order_in_bundles_that_fit(
            sizes in prop::collection::vec(prop_oneof![1..100_usize, 1..=BLOB_BYTES], 0..12),
        ) {
            let numbered = sizes.iter().enumerate();
            let blobs: Vec<Bytes> = numbered.map(|(index, size)| vec![index as u8; *size].into()).collect();
            let mut arrived = Vec::new();
            for group in group(blobs.clone(), |blob| blob.len() as u64) {
                let bundle = pack(&group);
                prop_assert!(bundle.len() <= BUNDLE_BYTES);
                prop_assert!(unpack(bundle.slice(..bundle.len() - 1)).is_err());
                arrived.extend(unpack(bundle).unwrap());
            }
            prop_assert!(arrived == blobs);
        }
    }
}
