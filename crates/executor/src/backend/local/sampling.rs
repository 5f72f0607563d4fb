//! Measures a local process as the agent measures a container.

use std::sync::Arc;

use parking_lot::Mutex;
use regatta_agent::meter::Meter;
use regatta_agent::sampler::{Sample, Sampler};

/// The samples that have not been taken yet.
pub type Outbox = Arc<Mutex<Vec<Sample>>>;

/// Samples until it is dropped, and then gives out the rest.
pub struct Sampling {
    sampler: Sampler,
    outbox: Outbox,
}

impl Sampling {
    pub fn start(process: u32, has_gpus: bool, outbox: Outbox) -> Self {
        let sampler = Sampler::start(Meter::Processes(process), has_gpus);
        Self { sampler, outbox }
    }

    pub async fn run(mut self) -> std::convert::Infallible {
        loop {
            tokio::time::sleep_until(self.sampler.due().into()).await;
            let samples = self.sampler.tick();
            self.outbox.lock().extend(samples);
        }
    }
}

impl Drop for Sampling {
    fn drop(&mut self) {
        let samples = self.sampler.finish();
        self.outbox.lock().extend(samples);
    }
}
