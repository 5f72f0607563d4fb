//! Adding, changing and showing clusters.

use std::sync::Arc;

use chrono::TimeDelta;
use regatta_model::auth::Caller;
use regatta_model::auth::secret::SecretString;
use regatta_model::cluster::kubeconfig::Allowances;
use regatta_model::cluster::node::NodeStatus;
use regatta_model::cluster::{
    self, Cluster, ClusterInfo, ClusterSettings, JOBS_NAMESPACE, RuntimeSupport, kubeconfig,
};
use regatta_model::input::Document;
use regatta_model::page::{Page, Paging};
use regatta_render::kinds;
use serde_json::json;

use super::{Error, Result};
use crate::app::SecretKey;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::catalogue::queues::remove_queue;
use crate::app::shared::crypto::{random_bytes, sha256};
use crate::app::shared::named::{page_by_name, patched};
use crate::app::shared::searches::Searches;
use crate::app::shared::signals::Signals;
use crate::db::auth::audit;
use crate::db::catalogue::queues;
use crate::db::clusters::{self, ClusterRow};
use crate::db::{self, Connection, Db, Lock, Transaction, runs};

const TOKEN_PREFIX: &str = "rgx_";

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
        page_by_name(self.clusters_for(caller, None).await?, paging, |cluster| {
            &cluster.settings.name
        })
    }

    pub async fn cluster(&self, caller: &Caller, name: &str) -> Result<Cluster> {
        authorize(caller, Action::Read, Resource::Infrastructure)?;
        self.clusters_for(caller, Some(name))
            .await?
            .pop()
            .ok_or_else(|| Error::not_found("cluster", name))
    }

    async fn clusters_for(&self, caller: &Caller, name: Option<&str>) -> Result<Vec<Cluster>> {
        let mut all = views(&mut *self.db.main.acquire().await?, name).await?;
        // A proxy's password, say.
        all.iter_mut()
            .filter(|_| authorize(caller, Action::Change, Resource::Installation).is_err())
            .for_each(|cluster| cluster.settings.pod_defaults.env.clear());
        Ok(all)
    }

    pub async fn list_nodes(
        &self,
        caller: &Caller,
        cluster: &str,
        paging: &Paging,
    ) -> Result<Page<NodeStatus>> {
        self.cluster(caller, cluster).await?;
        let nodes = clusters::nodes(
            &mut *self.searches.begin(&caller.name).await?,
            Some(cluster),
        )
        .await?;
        page_by_name(
            nodes
                .into_values()
                .flatten()
                .map(NodeStatus::from)
                .collect(),
            paging,
            |node| &node.name,
        )
    }

    pub async fn create_cluster(
        &self,
        caller: &Caller,
        mut settings: ClusterSettings,
    ) -> Result<Cluster> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let (sealed, mut token) = (self.settle_cluster(&mut settings)?, None);
        let mut tx = self.db.main.begin().await?;
        if !clusters::insert_if_new(&mut tx, &settings).await? {
            return Err(Error::exists("cluster", &settings.name));
        }
        match sealed {
            Some(sealed) => clusters::set_kubeconfig(&mut tx, &settings.name, &sealed).await?,
            None => token = Some(issue_token(&mut tx, &settings.name).await?),
        }
        audit::record(
            &mut tx,
            &caller.name,
            "cluster.create",
            &settings.name,
            json!(settings),
        )
        .await?;
        tx.commit().await?;
        Ok(Cluster {
            token,
            ..self.cluster(caller, &settings.name).await?
        })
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
        let sealed = self.settle_cluster(&mut settings)?;
        if old.connection == cluster::Connection::Server
            && settings.namespace != old.settings.namespace
        {
            return Err(Error::invalid(
                "namespace",
                "comes from the server's own settings; change cluster.namespace there",
            ));
        }
        if let Some(sealed) = &sealed {
            if old.connection != cluster::Connection::Kubeconfig {
                return Err(Error::invalid(
                    "kubeconfig",
                    "cannot be given to a cluster that was added without one",
                ));
            }
            clusters::set_kubeconfig(&mut tx, name, sealed).await?;
        }
        clusters::update(&mut tx, &settings).await?;
        let detail = json!({"settings": settings, "newKubeconfig": sealed.is_some()});
        audit::record(&mut tx, &caller.name, "cluster.update", name, detail).await?;
        tx.commit().await?;
        self.signals.jobs_changed();
        self.signals.leases.send_replace(());
        self.cluster(caller, name).await
    }

    /// The old token stops working.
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
        self.remove_cluster(caller, tx, &old).await
    }

    /// With the queues that have no other cluster. All go, or none.
    pub async fn delete_cluster_and_queues(&self, caller: &Caller, name: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let (mut tx, old) = self.lock_cluster(name).await?;
        for queue in queues::named(&mut tx, None)
            .await?
            .iter()
            .filter(|queue| queue.clusters == [name])
        {
            remove_queue(&mut tx, caller, &queue.name).await?;
        }
        self.remove_cluster(caller, tx, &old).await
    }

    async fn remove_cluster(
        &self,
        caller: &Caller,
        mut tx: Transaction,
        old: &ClusterRow,
    ) -> Result<()> {
        let name = &old.settings.name;
        let in_use = |detail| {
            Err(Error::Conflict {
                code: "in_use",
                detail,
            })
        };
        let queues = queues::named(&mut tx, None)
            .await?
            .into_iter()
            .filter(|queue| queue.clusters.contains(&old.settings.name));
        let queues = Vec::from_iter(queues.map(|queue| queue.name)).join(", ");
        if !queues.is_empty() {
            return in_use(format!("The cluster is listed by these queues: {queues}."));
        } else if let Some((run, ..)) = crate::db::runs::leases::revisions(&mut tx, name)
            .await?
            .first()
        {
            return in_use(format!(
                "The cluster holds runs, such as that of job {}. Cordon it and let them end, or if it is gone for good, set its leaseExpiry.",
                run.job
            ));
        } else if old.connection == cluster::Connection::Server && old.is_held {
            return in_use(
                "The server's own settings name this cluster. Set cluster.backend to `none` there first.".to_owned(),
            );
        }
        clusters::delete(&mut tx, name).await?;
        audit::record(&mut tx, &caller.name, "cluster.delete", name, json!({})).await?;
        Ok(tx.commit().await?)
    }

    /// The clusters that were added by kubeconfig, each with that or with why this server cannot use it.
    pub async fn stored_kubeconfigs(
        &self,
    ) -> Result<Vec<(String, std::result::Result<SecretString, String>)>> {
        let open = |(name, sealed): (String, Vec<u8>)| {
            let text = self
                .key
                .open(&place(&name), &sealed)
                .ok_or_else(|| "was encrypted with another secretKey".to_owned());
            // The server's settings may allow less than they did when it was stored.
            (
                name,
                text.and_then(|text| kubeconfig::vet(&SecretString(text), &self.allowances))
                    .map(|vetted| vetted.text),
            )
        };
        Ok(clusters::kubeconfigs(&mut *self.db.main.acquire().await?)
            .await?
            .into_iter()
            .map(open)
            .collect())
    }

    async fn lock_cluster(&self, name: &str) -> Result<(Transaction, ClusterRow)> {
        let mut tx = self.db.main.begin().await?;
        db::lock(&mut tx, Lock::Scheduler).await?;
        let row = clusters::named(&mut tx, Some(name))
            .await?
            .pop()
            .ok_or_else(|| Error::not_found("cluster", name))?;
        Ok((tx, row))
    }

    /// Checks the settings and takes the kubeconfig out of them, to give it back encrypted.
    fn settle_cluster(&self, settings: &mut ClusterSettings) -> Result<Option<Vec<u8>>> {
        let vetted = settings
            .kubeconfig
            .take()
            .map(|text| kubeconfig::vet(&text, &self.allowances));
        let vetted = vetted
            .transpose()
            .map_err(|message| Error::invalid("kubeconfig", message))?;
        if settings.namespace.is_empty() {
            let of_context = vetted
                .as_ref()
                .and_then(|vetted| vetted.namespace.as_deref());
            settings.namespace = of_context.unwrap_or(JOBS_NAMESPACE).to_owned();
        }
        settings.validate()?;
        Ok(vetted.map(|vetted| self.key.seal(&place(&settings.name), &vetted.text.0)))
    }
}

/// What a cluster's kubeconfig is sealed to.
pub fn place(cluster: &str) -> String {
    format!("cluster/{cluster}")
}

async fn issue_token(tx: &mut Transaction, cluster: &str) -> Result<String> {
    let token = format!("{TOKEN_PREFIX}{}", hex::encode(random_bytes::<32>()));
    clusters::set_token(tx, cluster, &sha256(token.as_bytes())).await?;
    Ok(token)
}

pub async fn views(connection: &mut Connection, name: Option<&str>) -> Result<Vec<Cluster>> {
    let counts = runs::count_live(connection).await?;
    let view = |row: ClusterRow| {
        let synced = row.synced.iter().filter_map(|(kind, age)| {
            Some((
                kind.clone(),
                row.seen_at? - TimeDelta::seconds((*age).into()),
            ))
        });
        let (trouble, stale_since) = match (row.trouble(), &row.failure) {
            (Some(trouble), _) => (Some(trouble), Some(row.healthy_at)),
            (None, Some(failure)) => (Some(failure.clone()), row.failing_since),
            (None, None) => (None, None),
        };
        Cluster {
            connection: row.connection,
            token: None,
            healthy: trouble.is_none(),
            stale_since,
            trouble,
            last_seen_at: row.seen_at,
            synced_at: synced.collect(),
            runs: counts.get(&row.settings.name).copied().unwrap_or(0),
            capacity: row.capacity,
            runtimes: runtimes(&row.info),
            settings: row.settings,
        }
    };
    Ok(clusters::named(connection, name)
        .await?
        .into_iter()
        .map(view)
        .collect())
}

fn runtimes(info: &ClusterInfo) -> Vec<RuntimeSupport> {
    let support = kinds::ALL.iter().map(|runtime| {
        let (kind, id) = (runtime.kind(), runtime.kind().id());
        let missing = runtime
            .operator()
            .filter(|_| !info.kinds.contains(&id))
            .map(|operator| format!("{operator} is not installed"));
        let reason = info.broken_kinds.get(&id).cloned().or(missing);
        RuntimeSupport {
            kind: kind.name.to_owned(),
            api_version: kind.api_version.to_owned(),
            available: reason.is_none(),
            reason,
        }
    });
    support.collect()
}
