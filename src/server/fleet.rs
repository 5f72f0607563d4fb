//! The executors that run inside a server: its own cluster's, and one for each stored kubeconfig.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use regatta_executor::{Executor, Kubernetes, Source};
use regatta_model::auth::secret::SecretString;
use tokio::task::JoinSet;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::app::App;

const PERIOD: Duration = Duration::from_secs(2);

/// By cluster. Dropping the guard stops the executor.
type Running = HashMap<String, (Result<SecretString, String>, DropGuard)>;

pub async fn run(
    app: Arc<App>,
    options: regatta_executor::Options,
    own: Option<Executor>,
    shutdown: CancellationToken,
) {
    let (mut running, mut tasks) = (Running::new(), JoinSet::new());
    own.into_iter()
        .for_each(|executor| drop(tasks.spawn(executor.run(shutdown.clone()))));
    let follow = async {
        loop {
            // While the database is away, the executors go on as they are.
            if let Ok(Ok(mut wanted)) =
                tokio::time::timeout(10 * PERIOD, app.clusters.stored_kubeconfigs()).await
            {
                running.retain(|name, (old, _)| {
                    wanted
                        .iter()
                        .any(|(other, new)| other == name && new == old)
                });
                wanted.retain(|(name, _)| !running.contains_key(name));
                for (name, kubeconfig) in wanted {
                    let stop = shutdown.child_token();
                    match &kubeconfig {
                        Ok(text) => {
                            let backend =
                                Arc::new(Kubernetes::new(Source::Text(text.clone()), &options));
                            let executor = Executor {
                                control: Arc::new(app.runs.control_of(&name)),
                                backend,
                                options: options.clone(),
                            };
                            tasks.spawn(executor.run(stop.clone()));
                        }
                        Err(why) => tracing::error!(
                            "this server cannot serve cluster {name}: its kubeconfig {why}"
                        ),
                    }
                    running.insert(name, (kubeconfig, stop.drop_guard()));
                }
            }
            if let Ok(Some(Err(crash))) = tokio::time::timeout(PERIOD, next_end(&mut tasks)).await {
                std::panic::resume_unwind(crash.into_panic());
            }
        }
    };
    shutdown.run_until_cancelled(follow).await;
    tasks.join_all().await;
}

async fn next_end<T: 'static>(tasks: &mut JoinSet<T>) -> Option<Result<T, tokio::task::JoinError>> {
    if tasks.is_empty() {
        std::future::pending().await
    } else {
        tasks.join_next().await
    }
}
