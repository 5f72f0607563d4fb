//! Adding, changing and showing clusters.

mod view;

use std::sync::Arc;

use regatta_model::auth::Caller;
use regatta_model::auth::secret::SecretString;
use regatta_model::cluster::kubeconfig::Allowances;
use regatta_model::cluster::node::NodeStatus;
use regatta_model::cluster::{self, Cluster, ClusterSettings, JOBS_NAMESPACE, kubeconfig};
use regatta_model::input::Document;
use regatta_model::page::{Page, Paging};
use regatta_model::text::quoted;
use serde_json::json;
pub use view::views;

use super::{Error, Result};
use crate::app::SecretKey;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::catalogue::queues::remove_queue;
use crate::app::shared::crypto::{random_secret, sha256};
use crate::app::shared::named::{page_by_name, patched};
use crate::app::shared::searches::Searches;
use crate::app::shared::signals::Signals;
use crate::db::auth::audit;
use crate::db::catalogue::queues;
use crate::db::clusters::{self, ClusterRow, nodes};
use crate::db::runs::leases;
use crate::db::{self, Db, Lock, Transaction};

const TOKEN_PREFIX: &str = "rgx_";

/// A cluster's stored kubeconfig, after this server has tried to decrypt it.
pub struct OpenedKubeconfig {
    pub cluster: String,
    /// The kubeconfig's text, or the reason why this server cannot use it.
    pub text: std::result::Result<SecretString, String>,
}

pub struct Clusters {
    pub(super) db: Db,
    pub(super) searches: Searches,
    pub(super) signals: Arc<Signals>,
    pub(super) key: Arc<SecretKey>,
    pub(super) allowances: Allowances,
}

impl Clusters {
    pub async fn list_clusters(&self, caller: &Caller, paging: &Paging) -> Result<Page<Cluster>> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        let all = self.clusters_for(caller, None).await?;
        page_by_name(all, paging, |cluster| &cluster.settings.name)
    }

    pub async fn cluster(&self, caller: &Caller, name: &str) -> Result<Cluster> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        self.clusters_for(caller, Some(name))
            .await?
            .pop()
            .ok_or_else(|| Error::not_found("cluster", name))
    }

    async fn clusters_for(&self, caller: &Caller, name: Option<&str>) -> Result<Vec<Cluster>> {
        let mut found = views(&mut *self.db.main.acquire().await?, name).await?;
        // The default environment can hold credentials, such as a proxy's password, so only
        // administrators see it.
        if authorize(caller, Action::Change, Resource::Installation).is_err() {
            for cluster in &mut found {
                cluster.settings.pod_defaults.env.clear();
            }
        }
        Ok(found)
    }

    pub async fn list_nodes(
        &self,
        caller: &Caller,
        cluster: &str,
        paging: &Paging,
    ) -> Result<Page<NodeStatus>> {
        // This fails if the cluster does not exist, or if the caller may not see it.
        self.cluster(caller, cluster).await?;
        let window = paging.window::<String>()?;
        let mut search = self.searches.begin(&caller.name).await?;
        let found = nodes::page(&mut search, cluster, &window).await?;
        let mut set_aside = nodes::all_set_aside(&mut search, cluster).await?;
        let page = window.page(found, |node| node.name.clone());
        Ok(page.map(|node| NodeStatus {
            set_aside: set_aside.remove(&node.name),
            ..NodeStatus::from(node)
        }))
    }

    /// Puts a node that is set aside back into use.
    pub async fn restore_node(&self, caller: &Caller, cluster: &str, node: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let (mut tx, _) = self.lock_cluster(cluster).await?;
        if !nodes::restore(&mut tx, cluster, node).await? {
            return Err(Error::Conflict {
                code: "wrong_state",
                detail: format!("No node named {} is set aside.", quoted(node)),
            });
        }
        let detail = json!({"node": node});
        audit::record(&mut tx, &caller.name, "cluster.restore", cluster, detail).await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        Ok(())
    }

    /// Adds a cluster. Without a kubeconfig it needs an executor of its own, whose token only this
    /// answer shows.
    pub async fn create_cluster(
        &self,
        caller: &Caller,
        mut settings: ClusterSettings,
    ) -> Result<Cluster> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let sealed_kubeconfig = self.prepare_settings(&mut settings)?;
        let name = &settings.name;
        let mut tx = self.db.main.begin().await?;
        if !clusters::insert_if_new(&mut tx, &settings).await? {
            return Err(Error::exists("cluster", name));
        }
        let token = match sealed_kubeconfig {
            Some(sealed) => {
                clusters::set_kubeconfig(&mut tx, name, &sealed).await?;
                None
            }
            None => Some(issue_token(&mut tx, name).await?),
        };
        let detail = json!(settings);
        audit::record(&mut tx, &caller.name, "cluster.create", name, detail).await?;
        tx.commit().await?;

        let mut cluster = self.cluster(caller, name).await?;
        cluster.token = token;
        Ok(cluster)
    }

    pub async fn update_cluster(
        &self,
        caller: &Caller,
        name: &str,
        patch: Document,
    ) -> Result<Cluster> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let (mut tx, old) = self.lock_cluster(name).await?;
        let mut settings = patched(&old.settings, patch)?;
        let sealed_kubeconfig = self.prepare_settings(&mut settings)?;
        let changes_namespace = settings.namespace != old.settings.namespace;
        if changes_namespace && old.connection == cluster::Connection::Server {
            let message = "comes from the server's own settings; change cluster.namespace there";
            return Err(Error::invalid("namespace", message));
        }
        if let Some(sealed) = &sealed_kubeconfig {
            if old.connection != cluster::Connection::Kubeconfig {
                let message = "cannot be given to a cluster that was added without one";
                return Err(Error::invalid("kubeconfig", message));
            }
            clusters::set_kubeconfig(&mut tx, name, sealed).await?;
        }
        clusters::update(&mut tx, &settings).await?;
        let detail = json!({"settings": settings, "newKubeconfig": sealed_kubeconfig.is_some()});
        audit::record(&mut tx, &caller.name, "cluster.update", name, detail).await?;
        tx.commit().await?;

        self.signals.jobs_changed();
        self.signals.leases.send_replace(());
        self.cluster(caller, name).await
    }

    /// Gives a cluster's executor a new token. The old one stops working.
    pub async fn renew_cluster_token(&self, caller: &Caller, name: &str) -> Result<Cluster> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let (mut tx, old) = self.lock_cluster(name).await?;
        if old.connection != cluster::Connection::Executor {
            let detail = "The server reaches this cluster itself, so it has no token.".to_owned();
            return Err(Error::Conflict {
                code: "wrong_state",
                detail,
            });
        }
        let token = Some(issue_token(&mut tx, name).await?);
        audit::record(&mut tx, &caller.name, "cluster.token", name, json!({})).await?;
        tx.commit().await?;
        Ok(Cluster {
            token,
            ..self.cluster(caller, name).await?
        })
    }

    pub async fn delete_cluster(&self, caller: &Caller, name: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let (tx, old) = self.lock_cluster(name).await?;
        remove_cluster(tx, caller, &old).await
    }

    /// Deletes a cluster along with the queues that have no other. Either all of them go, or none.
    pub async fn delete_cluster_and_queues(&self, caller: &Caller, name: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let (mut tx, old) = self.lock_cluster(name).await?;
        let all_queues = queues::named(&mut tx, None).await?;
        for queue in &all_queues {
            if queue.clusters == [name] {
                remove_queue(&mut tx, caller, &queue.name).await?;
            }
        }
        remove_cluster(tx, caller, &old).await
    }

    /// Gives the kubeconfig of each cluster that was added by one.
    pub async fn stored_kubeconfigs(&self) -> Result<Vec<OpenedKubeconfig>> {
        let rows = clusters::kubeconfigs(&mut *self.db.main.acquire().await?).await?;
        let mut kubeconfigs = Vec::new();
        for row in rows {
            let opened = self.open_kubeconfig(&row.cluster, &row.sealed);
            kubeconfigs.push(OpenedKubeconfig {
                cluster: row.cluster,
                text: opened,
            });
        }
        Ok(kubeconfigs)
    }

    fn open_kubeconfig(
        &self,
        cluster: &str,
        sealed: &[u8],
    ) -> std::result::Result<SecretString, String> {
        let Some(text) = self.key.open(&sealing_label(cluster), sealed) else {
            return Err("was encrypted with another secretKey".to_owned());
        };
        // The server's settings may allow less than they did when the kubeconfig was stored.
        let vetted = kubeconfig::vet(&SecretString(text), &self.allowances)?;
        Ok(vetted.text)
    }

    /// Begins a transaction during which no scheduler pass commits, and reads the cluster in it.
    async fn lock_cluster(&self, name: &str) -> Result<(Transaction, ClusterRow)> {
        let mut tx = self.db.main.begin().await?;
        db::lock(&mut tx, Lock::Scheduler).await?;
        let row = clusters::named(&mut tx, Some(name))
            .await?
            .pop()
            .ok_or_else(|| Error::not_found("cluster", name))?;
        Ok((tx, row))
    }

    /// Fills in the namespace and checks the settings. If they hold a kubeconfig, it is taken out
    /// and returned encrypted.
    fn prepare_settings(&self, settings: &mut ClusterSettings) -> Result<Option<Vec<u8>>> {
        let mut default_namespace = JOBS_NAMESPACE.to_owned();
        let mut sealed = None;
        if let Some(text) = settings.kubeconfig.take() {
            let vetted = kubeconfig::vet(&text, &self.allowances)
                .map_err(|message| Error::invalid("kubeconfig", message))?;
            let label = sealing_label(&settings.name);
            sealed = Some(self.key.seal(&label, &vetted.text.0));
            if let Some(namespace) = vetted.namespace {
                default_namespace = namespace;
            }
        }
        if settings.namespace.is_empty() {
            settings.namespace = default_namespace;
        }
        settings.validate()?;
        Ok(sealed)
    }
}

/// The label under which a cluster's kubeconfig is sealed.
fn sealing_label(cluster: &str) -> String {
    format!("cluster/{cluster}")
}

async fn issue_token(tx: &mut Transaction, cluster: &str) -> Result<String> {
    let token = format!("{TOKEN_PREFIX}{}", random_secret());
    clusters::set_token(tx, cluster, &sha256(token.as_bytes())).await?;
    Ok(token)
}

async fn remove_cluster(mut tx: Transaction, caller: &Caller, row: &ClusterRow) -> Result<()> {
    let name = &row.settings.name;
    check_unused(&mut tx, row).await?;
    clusters::delete(&mut tx, name).await?;
    audit::record(&mut tx, &caller.name, "cluster.delete", name, json!({})).await?;
    Ok(tx.commit().await?)
}

async fn check_unused(tx: &mut Transaction, row: &ClusterRow) -> Result<()> {
    let name = &row.settings.name;
    let mut listing_queues = Vec::new();
    for queue in queues::named(tx, None).await? {
        if queue.clusters.contains(name) {
            listing_queues.push(queue.name);
        }
    }
    if !listing_queues.is_empty() {
        let names = listing_queues.join(", ");
        let detail = format!("The cluster is listed by these queues: {names}.");
        return Err(Error::in_use(detail));
    }

    let live_runs = leases::revisions(tx, name).await?;
    if let Some(oldest) = live_runs.first() {
        return Err(Error::in_use(format!(
            "The cluster holds runs, such as that of job {}. Cordon it and let them end, or if it \
             is gone for good, set its leaseExpiry.",
            oldest.run.job
        )));
    }

    if row.connection == cluster::Connection::Server && row.is_held {
        return Err(Error::in_use(
            "The server's own settings name this cluster. Set cluster.backend to `none` there \
             first.",
        ));
    }
    Ok(())
}
