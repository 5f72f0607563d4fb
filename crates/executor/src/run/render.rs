//! Renders a leased run into the objects that run it.

use std::sync::Arc;

use regatta_model::auth::secret::SecretString;
use regatta_model::cluster::ClusterInfo;
use regatta_model::problem::ValidationErrors;
use regatta_model::protocol::Lease;
use regatta_render::Rendered;
use tokio::sync::Semaphore;

use super::context::TermContext;

/// Each rendering takes a thread, and each thread has a heap of its own. So a burst of runs gets few.
static RENDERINGS: Semaphore = Semaphore::const_new(3);

/// Renders off the async threads, since a large job takes long.
pub(super) async fn render(
    context: Arc<TermContext>,
    lease: Arc<Lease>,
    info: ClusterInfo,
) -> Result<Rendered, ValidationErrors> {
    let turn = RENDERINGS.acquire().await;
    let rendering = tokio::task::spawn_blocking(move || {
        let _held_while_rendering = turn;
        // A lease carries the values of secrets only until the run's objects exist.
        let secret_values = if lease.objects.is_empty() {
            Some(lease.secret_values.as_slice())
        } else {
            None
        };
        // If an earlier try has made the run's Secret, that one stays, and this key is not used.
        let peer_key = SecretString(uuid::Uuid::new_v4().simple().to_string());
        let render_context = regatta_render::Context {
            run: &lease.run,
            owner: &lease.owner,
            installation: &context.installation,
            cluster: &context.cluster,
            info: &info,
            namespace: &lease.namespace,
            run_settings: &lease.run_settings,
            secret_values,
            peer_key: Some(&peer_key),
        };
        regatta_render::render(&lease.spec, &render_context)
    });
    match rendering.await {
        Ok(rendered) => rendered,
        Err(error) if error.is_panic() => {
            let message = format!("rendering it failed: {error}");
            Err(ValidationErrors::of("", message))
        }
        // The task was cancelled because the process is exiting, which says nothing of the job.
        Err(_) => std::future::pending().await,
    }
}
