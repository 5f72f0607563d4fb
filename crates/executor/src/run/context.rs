//! What all drivers of one term share.

use std::sync::Arc;

use parking_lot::RwLock;
use regatta_model::cluster::{ClusterInfo, ClusterSettings};
use tokio::sync::watch;

use super::submitter::Submitter;
use crate::backend::Backend;
use crate::cache::Cache;
use crate::clock::Clock;
use crate::contact::Contact;
use crate::logs::LogContext;
use crate::reporter::Reporter;
use crate::sessions::Terminals;
use crate::transfer::TransferContext;

pub struct TermContext {
    pub installation: String,
    pub cluster: String,
    pub backend: Arc<dyn Backend>,
    pub cache: Arc<Cache>,
    pub clock: Arc<dyn Clock>,
    pub contact: Arc<Contact>,
    pub reporter: Reporter,
    pub submitter: Submitter,
    pub logs: Arc<LogContext>,
    pub transfers: Arc<TransferContext>,
    pub terminals: Arc<Terminals>,
    /// What the latest probe has said of the cluster.
    pub info: watch::Receiver<ClusterInfo>,
    /// The cluster's settings as the server last sent them.
    pub latest_settings: RwLock<Arc<ClusterSettings>>,
}

impl TermContext {
    pub fn settings(&self) -> Arc<ClusterSettings> {
        self.latest_settings.read().clone()
    }

    pub fn set_settings(&self, settings: ClusterSettings) {
        *self.latest_settings.write() = Arc::new(settings);
    }

    /// Returns why the cluster cannot be used, if it cannot.
    pub fn cluster_trouble(&self) -> Option<String> {
        self.info.borrow().trouble.clone()
    }

    /// Returns what rendering needs to know of the cluster.
    pub fn info_for_rendering(&self) -> ClusterInfo {
        let mut info = self.info.borrow().clone();
        info.preferences = self.settings().preferences();
        if let Some(agent) = &mut info.agent {
            agent.carried = self.backend.carried_agent();
        }
        info
    }
}
