//! How each kind of executor comes by its cluster.

use regatta_model::auth::secret::SecretString;
use regatta_model::cluster::{ClusterSettings, Connection, kubeconfig};

use crate::app::clusters::place;
use crate::app::{ClusterControl, Error, Result, Service, sha256};
use crate::db::{self, Lock, clusters};

impl Service {
    /// Registers the cluster that the server's own settings name.
    pub async fn attach_cluster(&self, name: &str, namespace: &str) -> Result<ClusterControl> {
        let mut tx = self.db.main.begin().await?;
        db::lock(&mut tx, Lock::Scheduler).await?;
        let known = clusters::named(&mut tx, Some(name)).await?.pop();
        if known
            .as_ref()
            .is_some_and(|row| row.connection != Connection::Server)
        {
            let detail = format!(
                "The cluster `{name}` was added through the API. Set cluster.backend to `none`, or delete it first."
            );
            return Err(Error::Conflict {
                code: "already_exists",
                detail,
            });
        }
        let known = known.map(|row| row.settings).unwrap_or_default();
        let settings = ClusterSettings {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            ..known
        };
        if !clusters::insert_if_new(&mut tx, &settings).await? {
            clusters::update(&mut tx, &settings).await?;
        }
        tx.commit().await?;
        Ok(self.control_of(name))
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
                text.and_then(|text| {
                    kubeconfig::vet(&SecretString(text), &self.permits.kubeconfigs)
                })
                .map(|vetted| vetted.text),
            )
        };
        Ok(clusters::kubeconfigs(&mut *self.db.main.acquire().await?)
            .await?
            .into_iter()
            .map(open)
            .collect())
    }

    pub async fn authenticate_executor(&self, token: &str) -> Result<ClusterControl> {
        let name = clusters::with_token(
            &mut *self.db.main.acquire().await?,
            &sha256(token.as_bytes()),
        )
        .await?;
        let unknown = Error::Unauthenticated(
            "This is not the token of any cluster. `regatta cluster token NAME` makes one.",
        );
        Ok(self.control_of(&name.ok_or(unknown)?))
    }

    pub fn control_of(&self, cluster: &str) -> ClusterControl {
        ClusterControl {
            service: self.clone(),
            cluster: cluster.to_owned(),
        }
    }
}
