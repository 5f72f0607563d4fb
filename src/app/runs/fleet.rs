//! Giving each kind of executor the [`ClusterControl`] of its cluster.

use regatta_model::cluster::{ClusterSettings, Connection};

use super::Runs;
use crate::app::shared::crypto::sha256;
use crate::app::{ClusterControl, Error, Result};
use crate::db::{self, Lock, clusters};

impl Runs {
    /// Registers the cluster that the server's own settings name.
    pub async fn attach_cluster(&self, name: &str, namespace: &str) -> Result<ClusterControl> {
        let mut tx = self.db.main.begin().await?;
        db::lock(&mut tx, Lock::Scheduler).await?;
        let known = clusters::named(&mut tx, Some(name)).await?.pop();
        if let Some(row) = &known
            && row.connection != Connection::Server
        {
            let detail = format!(
                "The cluster `{name}` was added through the API. \
                 Set cluster.backend to `none`, or delete it first."
            );
            return Err(Error::Conflict {
                code: "already_exists",
                detail,
            });
        }
        let old_settings = known.map(|row| row.settings).unwrap_or_default();
        let settings = ClusterSettings {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            ..old_settings
        };
        if !clusters::insert_if_new(&mut tx, &settings).await? {
            clusters::update(&mut tx, &settings).await?;
        }
        tx.commit().await?;
        Ok(self.control_of(name))
    }

    /// Finds the cluster of a remote executor by its token.
    pub async fn authenticate_executor(&self, token: &str) -> Result<ClusterControl> {
        let mut connection = self.db.main.acquire().await?;
        match clusters::with_token(&mut connection, &sha256(token.as_bytes())).await? {
            Some(name) => Ok(self.control_of(&name)),
            None => Err(Error::Unauthenticated(
                "This is not the token of any cluster. `regatta cluster token NAME` makes one.",
            )),
        }
    }

    /// Returns the control of a cluster without any check, for an executor inside this server.
    pub fn control_of(&self, cluster: &str) -> ClusterControl {
        ClusterControl {
            runs: self.clone(),
            cluster: cluster.to_owned(),
        }
    }
}
