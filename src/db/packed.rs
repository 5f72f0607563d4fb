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

#[cfg(test)]
mod tests {
    use regatta_model::job::log::{Entry, EntryKind, Stream};
    use regatta_model::job::metrics::MetricBook;
    use regatta_model::job::samples::{Curve, GpuSample, Sample};

    use super::*;

    #[test]
    fn days_of_training_on_gpus_with_two_metrics_never_take_more_than_20_kb() {
        let mut random = fastrand::Rng::with_seed(7);
        let names = ["loss".to_owned(), "accuracy".to_owned()];
        let mut curve = Curve::default();
        let mut book = MetricBook::default();
        for minute in 0..4000 {
            let end = 1_800_000_000_000 + minute * 60_000 + random.i64(0..1000);
            let gpus = GpuSample {
                count: 8,
                mean_percent: random.u8(..100),
                peak_percent: 100,
                peak_memory: random.u64(..80_000) << 20,
                capacity: 640 << 30,
            };
            curve.add(Sample {
                end,
                milliseconds: random.u64(60_000..61_000),
                mean_millicores: random.u32(..32_000),
                peak_millicores: random.u32(..32_000),
                peak_memory: random.u64(..1 << 24) << 12,
                gpus: Some(gpus),
            });
            let line = format!(
                "step={} loss={} accuracy={}\n",
                minute * 50,
                random.f32(),
                random.f32()
            );
            let entry = Entry {
                stream: 0,
                kind: EntryKind::Line,
                time: end * 1_000_000,
                bytes: line.into(),
            };
            assert!(book.read(&names, 1, &[Stream::unseen(0)], &[entry]));
            if minute % 20 == 0 {
                let bytes = pack(&curve).unwrap().len() + pack(&book).unwrap().len();
                assert!(bytes < 20_000, "{bytes} bytes after {minute} minutes");
            }
        }
    }
}
