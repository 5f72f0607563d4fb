//! The secrets of users and queues, which jobs can use but nobody can read back.

use regatta_model::auth::Caller;
use regatta_model::auth::secret::{
    MAX_SECRET_BYTES, NewSecret, Secret, SecretSource, SecretString,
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
        let owner = authorized_owner(caller, secret.queue.as_deref(), Action::Change)?;
        let mut errors = ValidationErrors::default();
        errors.check("name", names::word(&secret.name));
        if secret.value.0.len() > MAX_SECRET_BYTES {
            let message = format!("is longer than {} KiB", MAX_SECRET_BYTES >> 10);
            errors.add("value", message);
        }
        errors.into_result()?;

        let label = sealing_label(owner, &secret.name);
        let sealed = self.key.seal(&label, &secret.value.0);
        let no_queue = || Error::invalid("queue", "there is no such queue");
        let mut tx = self.db.main.begin().await?;
        let stored = secrets::put(&mut tx, owner, &secret.name, &sealed)
            .await
            .map_err(|error| Error::on_broken_reference(error, no_queue))?;
        audit::record(&mut tx, &caller.name, "secret.put", &label, json!({})).await?;
        tx.commit().await?;
        Ok(stored)
    }

    pub async fn list_secrets(
        &self,
        caller: &Caller,
        queue: Option<&str>,
        paging: &Paging,
    ) -> Result<Page<Secret>> {
        let owner = authorized_owner(caller, queue, Action::Submit)?;
        let window = paging.window()?;
        let found = secrets::list(&mut *self.db.main.acquire().await?, owner, &window).await?;
        Ok(window.page(found, |secret| secret.name.clone()))
    }

    pub async fn delete_secret(
        &self,
        caller: &Caller,
        queue: Option<&str>,
        name: &str,
    ) -> Result<()> {
        let owner = authorized_owner(caller, queue, Action::Change)?;
        let mut tx = self.db.main.begin().await?;
        if !secrets::delete(&mut tx, owner, name).await? {
            return Err(Error::not_found("secret", name));
        }
        let label = sealing_label(owner, name);
        audit::record(&mut tx, &caller.name, "secret.delete", &label, json!({})).await?;
        Ok(tx.commit().await?)
    }
}

/// Gives one value for each of `spec.secrets`, in the same order. A value is `None` if its secret
/// is the cluster's own, is gone, or was sealed with another key.
pub async fn secret_values(
    key: &SecretKey,
    connection: &mut Connection,
    job_owner: &str,
    spec: &JobSpec,
) -> Result<Vec<Option<SecretString>>> {
    let mut values = Vec::new();
    for reference in &spec.secrets {
        let owner = match reference.source {
            Some(SecretSource::User) => SecretOwner::User(job_owner),
            Some(SecretSource::Queue) => SecretOwner::Queue(spec.queue()),
            Some(SecretSource::Cluster) | None => {
                values.push(None);
                continue;
            }
        };
        let label = sealing_label(owner, &reference.name);
        let sealed = secrets::sealed(connection, owner, &reference.name).await?;
        let value = sealed.and_then(|sealed| key.open(&label, &sealed));
        values.push(value.map(SecretString));
    }
    Ok(values)
}

/// Decides whose secrets a request means: the queue's if it names one, and else the caller's.
fn authorized_owner<'a>(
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

/// The label under which a secret is sealed, and by which the audit trail names it.
fn sealing_label(owner: SecretOwner<'_>, name: &str) -> String {
    match owner {
        SecretOwner::User(user) => format!("user/{user}/{name}"),
        SecretOwner::Queue(queue) => format!("queue/{queue}/{name}"),
    }
}
