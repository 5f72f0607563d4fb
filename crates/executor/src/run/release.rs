//! The phase `Release`: lets the recorded workloads make pods.

use regatta_model::protocol::{Lease, RunSettings};
use regatta_render::{handover, kinds};

use super::driver::{Driver, Halt};
use super::retries::Retries;
use crate::backend;

impl Driver {
    pub(super) async fn release(&mut self, lease: &Lease) -> Result<(), Halt> {
        self.check_for_stop()?;
        if lease.released {
            return Ok(());
        }
        let mut retries = Retries::default();
        while let Err(error) = self.try_to_release(&lease.run_settings).await {
            // A run that the cluster turns away must not keep other runs from being leased.
            self.start_permit = None;
            self.wait_to_retry(error, &mut retries).await?;
        }
        Ok(())
    }

    /// Patches each workload by its recorded UID, so that no other object of that name can start.
    async fn try_to_release(&self, run_settings: &RunSettings) -> backend::Result<()> {
        let backend = &self.context.backend;
        let objects = self.view.objects();
        for workload in &self.workloads {
            // Kueue's webhook has claimed it, so Kueue would stop whatever another has started.
            let view = objects.workloads.get(&workload.uid);
            if run_settings.kueue.is_none() && view.is_some_and(|view| view.kueue_queue.is_some()) {
                continue;
            }
            let patch = kinds::find(&workload.api_version, &workload.kind)
                .and_then(|runtime| handover::release(runtime, run_settings));
            if let Some(patch) = patch {
                backend.patch(&self.namespace, workload, &patch).await?;
            }
        }
        Ok(())
    }
}
