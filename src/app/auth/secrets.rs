//! Write-only values of users and queues.

use regatta_model::auth::Caller;
use regatta_model::auth::secret::{
    MAX_SECRET_BYTES, NewSecret, Secret, SecretRef, SecretSource, SecretString,
};
use regatta_model::job::spec::JobSpec;
use regatta_model::names;
use regatta_model::page::{Page, Paging};
use regatta_model::problem::ValidationErrors;
use serde_json::json;

use super::Auth;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::{Error, Result, SecretKey};
use crate::db::Connection;
use crate::db::auth::secrets::SecretOwner;
use crate::db::auth::{audit, secrets};

impl Auth {
    pub async fn put_secret(&self, caller: &Caller, secret: NewSecret) -> Result<Secret> {
        let holder = holder(caller, secret.queue.as_deref(), Action::Change)?;
        let mut faults = ValidationErrors::default();
        faults.check("name", names::word(&secret.name));
        if secret.value.0.len() > MAX_SECRET_BYTES {
            faults.add(
                "value",
                format!("is longer than {} KiB", MAX_SECRET_BYTES >> 10),
            );
        }
        faults.into_result()?;
        let place = place(holder, &secret.name);
        let mut tx = self.db.main.begin().await?;
        let stored = secrets::put(
            &mut tx,
            holder,
            &secret.name,
            &self.key.seal(&place, &secret.value.0),
        )
        .await;
        let stored = stored.map_err(|error| {
            Error::on_broken_reference(error, || Error::invalid("queue", "there is no such queue"))
        })?;
        audit::record(&mut tx, &caller.name, "secret.put", &place, json!({})).await?;
        tx.commit().await?;
        Ok(stored)
    }

    pub async fn list_secrets(
        &self,
        caller: &Caller,
        queue: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<Secret>> {
        let (holder, window) = (holder(caller, queue, Action::Submit)?, paging.window()?);
        let found = secrets::list(&mut *self.db.main.acquire().await?, holder, &window).await?;
        Ok(window.page(found, |secret| secret.name.clone()))
    }

    pub async fn delete_secret(
        &self,
        caller: &Caller,
        queue: Option<&str>,
        name: &str,
    ) -> Result<()> {
        let holder = holder(caller, queue, Action::Change)?;
        let mut tx = self.db.main.begin().await?;
        if !secrets::delete(&mut tx, holder, name).await? {
            return Err(Error::not_found("secret", name));
        }
        audit::record(
            &mut tx,
            &caller.name,
            "secret.delete",
            &place(holder, name),
            json!({}),
        )
        .await?;
        Ok(tx.commit().await?)
    }
}

/// The values for a job's references, by position. One that is gone or will not open is `None`.
pub async fn secret_values(
    key: &SecretKey,
    connection: &mut Connection,
    owner: &str,
    spec: &JobSpec,
) -> Result<Vec<Option<SecretString>>> {
    let mut values = Vec::new();
    for SecretRef { name, source, .. } in &spec.secrets {
        let holder = match source {
            Some(SecretSource::User) => SecretOwner::User(owner),
            Some(SecretSource::Queue) => SecretOwner::Queue(spec.queue()),
            Some(SecretSource::Cluster) | None => {
                values.push(None);
                continue;
            }
        };
        let sealed = secrets::sealed(connection, holder, name).await?;
        values.push(
            sealed
                .and_then(|sealed| key.open(&place(holder, name), &sealed))
                .map(SecretString),
        );
    }
    Ok(values)
}

fn holder<'a>(
    caller: &'a Caller,
    queue: Option<&'a str>,
    action: Action,
) -> Result<SecretOwner<'a>> {
    match queue {
        None => Ok(SecretOwner::User(&caller.name)),
        Some(queue) => {
            authorize(caller, action, Resource::Queue(queue))?;
            Ok(SecretOwner::Queue(queue))
        }
    }
}

fn place(holder: SecretOwner<'_>, name: &str) -> String {
    match holder {
        SecretOwner::User(user) => format!("user/{user}/{name}"),
        SecretOwner::Queue(queue) => format!("queue/{queue}/{name}"),
    }
}
