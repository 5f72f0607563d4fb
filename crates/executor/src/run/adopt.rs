//! The phase `Adopt`: takes over a run whose objects an earlier driver has recorded.

use std::sync::Arc;

use regatta_model::cluster::ClusterInfo;
use regatta_model::protocol::Lease;
use regatta_render::Completion;

use super::driver::Driver;
use super::render::render;

impl Driver {
    pub(super) async fn adopt(&mut self, lease: &Lease) {
        self.completion = match &lease.completion {
            Some(recorded) => recorded.clone(),
            None => self.recover_completion(lease).await,
        };
        self.read_directly().await;
        // A pod that was reported earlier and is gone now still counts towards the outcome.
        self.view.remember(&lease.tasks);
        self.note_unwatched_removal();
    }

    /// Works out the completion rule of a run whose objects were recorded without one.
    ///
    /// The run is rendered again as the kind that its objects are, whatever the cluster serves by
    /// now. Its volumes are left out, since they may have gone and do not affect the rule.
    async fn recover_completion(&self, lease: &Lease) -> Completion {
        let mut info = ClusterInfo::default();
        if let Some(workload) = lease.objects.first() {
            let kind = format!("{}/{}", workload.api_version, workload.kind);
            info.kinds.push(kind);
        }
        let _turn = self.context.submitter.turn().await;
        let mut lease = lease.clone();
        lease.spec.volumes.clear();
        match render(self.context.clone(), Arc::new(lease), info).await {
            Ok(rendered) => rendered.completion,
            Err(errors) => {
                tracing::error!(
                    %errors,
                    "the run cannot be rendered again, so only its workloads' status can end it"
                );
                Completion::default()
            }
        }
    }
}
