//! Creating, changing and deleting accounts, and reading the audit trail.

use std::net::IpAddr;

use regatta_model::auth::secret::SecretString;
use regatta_model::auth::{
    AuditEntry, AuditFilter, Caller, NewUser, ROOT, User, UserKind, UserPatch,
};
use regatta_model::names;
use regatta_model::page::{Page, Paging};
use regatta_model::problem::ValidationErrors;
use serde_json::json;

use super::Auth;
use crate::app::auth::authorize::{Action, Resource, authorize};
use crate::app::shared::crypto::random_bytes;
use crate::app::{Error, Result};
use crate::db::auth::{audit, tokens, users};
use crate::db::{self, Lock, Transaction};

const SHORTEST_PASSWORD: usize = 8;
const LONGEST_PASSWORD: usize = 1024;
const MAX_GROUPS: usize = 100;

/// How a user who changes their own password shows that they know the present one.
#[derive(Clone, Copy, PartialEq)]
enum Proof {
    /// They send it along with the new one.
    CurrentPassword,
    /// They logged in with it a moment ago.
    FreshLogin,
}

impl Auth {
    /// Makes the first administrator, unless there is one. Returns the password if it had to make
    /// one up.
    pub async fn ensure_root(&self, password: Option<SecretString>) -> Result<Option<String>> {
        if users::any_administrator(&mut *self.db.main.acquire().await?).await? {
            return Ok(None);
        }
        let invented = password
            .is_none()
            .then(|| hex::encode(random_bytes::<12>()));
        let password = password.or_else(|| invented.clone().map(SecretString));
        let hash = self.hash_password(password).await?;
        let root = NewUser {
            name: ROOT.to_owned(),
            kind: None,
            password: None,
            admin: true,
            groups: Vec::new(),
        };
        let mut connection = self.db.main.acquire().await?;
        match users::insert_if_new(&mut connection, &root, hash.as_deref()).await? {
            Some(_) => Ok(invented),
            // Another replica was first, so the password that was made up here is not the one.
            None => Ok(None),
        }
    }

    pub async fn create_user(&self, caller: &Caller, user: NewUser) -> Result<User> {
        authorize(caller, Action::Change, Resource::Installation)?;
        check_new_user(&user).into_result()?;
        let hash = self.hash_password(user.password.clone()).await?;
        let mut tx = self.db.main.begin().await?;
        let created = users::insert_if_new(&mut tx, &user, hash.as_deref())
            .await?
            .ok_or_else(|| Error::exists("user", &user.name))?;
        let detail = json!({
            "kind": created.kind,
            "admin": created.admin,
            "groups": created.groups,
        });
        audit::record(&mut tx, &caller.name, "user.create", &user.name, detail).await?;
        tx.commit().await?;
        Ok(created)
    }

    pub async fn user(&self, caller: &Caller, name: &str) -> Result<User> {
        authorize(caller, Action::Read, Resource::Account(name))?;
        users::get(&mut *self.db.main.acquire().await?, name)
            .await?
            .ok_or_else(|| Error::not_found("user", name))
    }

    pub async fn list_users(&self, caller: &Caller, paging: &Paging) -> Result<Page<User>> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let window = paging.window()?;
        let found = users::list(&mut *self.db.main.acquire().await?, &window).await?;
        Ok(window.page(found, |user| user.name.clone()))
    }

    pub async fn update_user(
        &self,
        caller: &Caller,
        name: &str,
        patch: UserPatch,
        from: IpAddr,
    ) -> Result<User> {
        self.change_user(caller, name, patch, from, Proof::CurrentPassword)
            .await
    }

    /// Changes a password for a client that cannot send the current one. A login of a moment ago
    /// proves the same.
    pub async fn set_password(
        &self,
        caller: &Caller,
        name: &str,
        password: SecretString,
        from: IpAddr,
    ) -> Result<User> {
        let is_fresh =
            tokens::is_fresh_login(&mut *self.db.main.acquire().await?, caller.token).await?;
        if !is_fresh && !may_change_any_account(caller) {
            let detail = "Log in again, and change the password within five minutes.";
            return Err(Error::Forbidden(detail.to_owned()));
        }
        let patch = UserPatch {
            password: Some(password),
            current_password: None,
            admin: None,
            groups: None,
            disabled: None,
        };
        self.change_user(caller, name, patch, from, Proof::FreshLogin)
            .await
    }

    async fn change_user(
        &self,
        caller: &Caller,
        name: &str,
        patch: UserPatch,
        from: IpAddr,
        proof: Proof,
    ) -> Result<User> {
        let user = self.user(caller, name).await?;
        let changes_rights =
            patch.admin.is_some() || patch.groups.is_some() || patch.disabled.is_some();
        if changes_rights {
            authorize(caller, Action::Change, Resource::Installation)?;
        }
        let groups = patch.groups.as_deref().unwrap_or_default();
        check_password_and_groups(patch.password.as_ref(), groups).into_result()?;
        if patch.password.is_some() {
            if user.kind != UserKind::Person {
                let message = "a bot or a single sign-on account has none; use a token instead";
                return Err(Error::invalid("password", message));
            }
            if proof == Proof::CurrentPassword && !may_change_any_account(caller) {
                self.require_current_password(name, &patch, from).await?;
            }
        }

        let hash = self.hash_password(patch.password.clone()).await?;
        let mut tx = self.db.main.begin().await?;
        db::lock(&mut tx, Lock::Administrators).await?;
        let updated = users::update(&mut tx, name, &patch, hash.as_deref()).await?;
        if hash.is_some() {
            tokens::delete_logins_except(&mut tx, name, caller.token).await?;
        }
        let detail = json!({
            "newPassword": hash.is_some(),
            "admin": patch.admin,
            "groups": patch.groups,
            "disabled": patch.disabled,
        });
        audit::record(&mut tx, &caller.name, "user.update", name, detail).await?;
        let updated = updated.ok_or_else(|| Error::not_found("user", name))?;
        commit_unless_locked_out(tx).await?;
        Ok(updated)
    }

    async fn require_current_password(
        &self,
        name: &str,
        patch: &UserPatch,
        from: IpAddr,
    ) -> Result<()> {
        let Some(current) = patch.current_password.clone() else {
            let message = "is required to change the password";
            return Err(Error::invalid("currentPassword", message));
        };
        if !self.check_password(name, current, from).await? {
            return Err(Error::invalid("currentPassword", "is wrong"));
        }
        Ok(())
    }

    pub async fn delete_user(&self, caller: &Caller, name: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.db.main.begin().await?;
        db::lock(&mut tx, Lock::Administrators).await?;
        let owns_jobs =
            || Error::in_use("The user owns jobs. Delete them, or disable the account.");
        let existed = users::delete(&mut tx, name)
            .await
            .map_err(|error| Error::on_broken_reference(error, owns_jobs))?;
        if !existed {
            return Err(Error::not_found("user", name));
        }
        db::blobs::disown(&mut tx, name).await?;
        audit::record(&mut tx, &caller.name, "user.delete", name, json!({})).await?;
        commit_unless_locked_out(tx).await
    }

    pub async fn audit_trail(
        &self,
        caller: &Caller,
        filter: &AuditFilter,
        paging: &Paging,
    ) -> Result<Page<AuditEntry>> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let window = paging.window()?;
        let mut search = self.searches.begin(&caller.name).await?;
        let found = audit::list(&mut search, filter, &window).await?;
        Ok(window.page(found, |entry| entry.id))
    }
}

fn may_change_any_account(caller: &Caller) -> bool {
    authorize(caller, Action::Change, Resource::Installation).is_ok()
}

/// Commits a change of accounts if it leaves an administrator. The transaction must hold
/// [`Lock::Administrators`], so that two changes cannot each remove one of the last two.
async fn commit_unless_locked_out(mut tx: Transaction) -> Result<()> {
    if !users::any_administrator(&mut tx).await? {
        let detail = "No administrator could log in after this. Make another one first.".to_owned();
        return Err(Error::Conflict {
            code: "last_administrator",
            detail,
        });
    }
    Ok(tx.commit().await?)
}

fn check_new_user(user: &NewUser) -> ValidationErrors {
    let mut errors = check_password_and_groups(user.password.as_ref(), &user.groups);
    errors.check("name", names::account(&user.name));
    match user.kind.unwrap_or(UserKind::Person) {
        UserKind::Person if user.password.is_none() => {
            errors.add("password", "a person needs one; for a bot, set `kind: bot`");
        }
        UserKind::Bot if user.password.is_some() => {
            errors.add("password", "a bot has none; give it a token instead");
        }
        UserKind::Sso => {
            let message = "such an account is made at its first single sign-on";
            errors.add("kind", message);
        }
        UserKind::Person | UserKind::Bot => {}
    }
    errors
}

fn check_password_and_groups(
    password: Option<&SecretString>,
    groups: &[String],
) -> ValidationErrors {
    let mut errors = ValidationErrors::default();
    if let Some(password) = password {
        let length = password.0.chars().count();
        if !(SHORTEST_PASSWORD..=LONGEST_PASSWORD).contains(&length) {
            let message = format!("must have {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters");
            errors.add("password", message);
        }
    }
    if groups.len() > MAX_GROUPS {
        errors.add("groups", format!("a user can be in {MAX_GROUPS} groups"));
    }
    for (index, group) in groups.iter().enumerate().take(MAX_GROUPS) {
        errors.check(format!("groups[{index}]"), names::account(group));
    }
    errors
}
