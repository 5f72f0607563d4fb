//! The executors that run inside a server: its own cluster's, and one for each stored kubeconfig.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use regatta_executor::{Executor, Kubernetes, Source};
use regatta_model::auth::secret::SecretString;
use regatta_model::protocol::ProtocolError;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::app::App;
use crate::app::clusters::OpenedKubeconfig;

/// How often the stored kubeconfigs are read again.
const POLL_PERIOD: Duration = Duration::from_secs(2);
const READ_TIMEOUT: Duration = Duration::from_secs(20);

/// A stored kubeconfig's text, or the reason why this server cannot use it.
type Kubeconfig = Result<SecretString, String>;

/// A cluster with a stored kubeconfig. One whose kubeconfig is unusable has no executor, but is
/// remembered all the same, so that its error is logged only once.
struct StoredCluster {
    kubeconfig: Kubeconfig,
    /// Dropping this guard stops the cluster's executor.
    _stop: DropGuard,
}

struct Fleet {
    app: Arc<App>,
    options: regatta_executor::Options,
    shutdown: CancellationToken,
    clusters_by_name: HashMap<String, StoredCluster>,
    executors: JoinSet<Result<(), ProtocolError>>,
}

/// Runs the executors until `shutdown` is cancelled, and then waits for them to stop.
pub async fn run(
    app: Arc<App>,
    options: regatta_executor::Options,
    own_executor: Option<Executor>,
    shutdown: CancellationToken,
) {
    let mut fleet = Fleet {
        app,
        options,
        shutdown: shutdown.clone(),
        clusters_by_name: HashMap::new(),
        executors: JoinSet::new(),
    };
    if let Some(executor) = own_executor {
        fleet.executors.spawn(executor.run(shutdown.clone()));
    }
    shutdown.run_until_cancelled(fleet.follow_database()).await;
    fleet.executors.join_all().await;
}

impl Fleet {
    async fn follow_database(&mut self) {
        loop {
            let reading = self.app.clusters.stored_kubeconfigs();
            let stored = tokio::time::timeout(READ_TIMEOUT, reading).await;
            // While the database is away, the executors go on as they are.
            if let Ok(Ok(stored)) = stored {
                self.reconcile(stored);
            }
            self.pause().await;
        }
    }

    /// Stops the executors whose kubeconfig has changed or gone, and starts the missing ones.
    fn reconcile(&mut self, stored: Vec<OpenedKubeconfig>) {
        self.clusters_by_name.retain(|name, cluster| {
            stored
                .iter()
                .any(|opened| opened.cluster == *name && opened.text == cluster.kubeconfig)
        });
        for opened in stored {
            if !self.clusters_by_name.contains_key(&opened.cluster) {
                self.add_cluster(opened.cluster, opened.text);
            }
        }
    }

    fn add_cluster(&mut self, name: String, kubeconfig: Kubeconfig) {
        let stop = self.shutdown.child_token();
        match &kubeconfig {
            Ok(text) => {
                let backend = Kubernetes::new(Source::Text(text.clone()), &self.options);
                let executor = Executor::new(
                    self.app.runs.control_of(&name),
                    Arc::new(backend),
                    self.options.clone(),
                );
                self.executors.spawn(executor.run(stop.clone()));
            }
            Err(reason) => {
                tracing::error!("this server cannot serve cluster {name}: its kubeconfig {reason}");
            }
        }
        let cluster = StoredCluster {
            kubeconfig,
            _stop: stop.drop_guard(),
        };
        self.clusters_by_name.insert(name, cluster);
    }

    /// Waits for one period, or until an executor ends. An executor's panic is passed on, so that
    /// it takes the server down.
    async fn pause(&mut self) {
        if self.executors.is_empty() {
            tokio::time::sleep(POLL_PERIOD).await;
            return;
        }
        let ended = tokio::time::timeout(POLL_PERIOD, self.executors.join_next()).await;
        if let Ok(Some(Err(crash))) = ended {
            std::panic::resume_unwind(crash.into_panic());
        }
    }
}
