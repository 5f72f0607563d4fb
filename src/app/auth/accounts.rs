//! Users, and the audit trail.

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

impl Auth {
    /// Makes the first administrator. Returns the password if it had to make one up.
    pub async fn ensure_root(&self, password: Option<SecretString>) -> Result<Option<String>> {
        if users::any_administrator(&mut *self.db.main.acquire().await?).await? {
            return Ok(None);
        }
        let invented = password
            .is_none()
            .then(|| hex::encode(random_bytes::<12>()));
        let hash = self
            .hash_password(password.or(invented.clone().map(SecretString)))
            .await?;
        let root = NewUser {
            name: ROOT.to_owned(),
            kind: None,
            password: None,
            admin: true,
            groups: Vec::new(),
        };
        let created =
            users::insert_if_new(&mut *self.db.main.acquire().await?, &root, hash.as_deref())
                .await?;
        Ok(created.and(invented))
    }

    pub async fn create_user(&self, caller: &Caller, user: NewUser) -> Result<User> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut faults = check(user.password.as_ref(), &user.groups);
        faults.check("name", names::account(&user.name));
        match (user.kind.unwrap_or(UserKind::Person), &user.password) {
            (UserKind::Person, None) => {
                faults.add("password", "a person needs one; for a bot, set `kind: bot`")
            }
            (UserKind::Bot, Some(_)) => {
                faults.add("password", "a bot has none; give it a token instead")
            }
            (UserKind::Sso, _) => faults.add(
                "kind",
                "such an account is made at its first single sign-on",
            ),
            _ => {}
        }
        faults.into_result()?;
        let hash = self.hash_password(user.password.clone()).await?;
        let mut tx = self.db.main.begin().await?;
        let created = users::insert_if_new(&mut tx, &user, hash.as_deref()).await?;
        let created = created.ok_or_else(|| Error::exists("user", &user.name))?;
        let detail =
            json!({"kind": created.kind, "admin": created.admin, "groups": created.groups});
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
        self.change_user(caller, name, patch, from, false).await
    }

    /// For clients that cannot send the current password: a login of a moment ago proves the same.
    pub async fn set_password(
        &self,
        caller: &Caller,
        name: &str,
        password: SecretString,
        from: IpAddr,
    ) -> Result<User> {
        let is_fresh =
            tokens::is_fresh_login(&mut *self.db.main.acquire().await?, caller.token).await?;
        if !is_fresh && authorize(caller, Action::Change, Resource::Installation).is_err() {
            return Err(Error::Forbidden(
                "Log in again, and change the password within five minutes.".to_owned(),
            ));
        }
        let patch = UserPatch {
            password: Some(password),
            current_password: None,
            admin: None,
            groups: None,
            disabled: None,
        };
        self.change_user(caller, name, patch, from, is_fresh).await
    }

    async fn change_user(
        &self,
        caller: &Caller,
        name: &str,
        patch: UserPatch,
        from: IpAddr,
        has_just_logged_in: bool,
    ) -> Result<User> {
        let user = self.user(caller, name).await?;
        if patch.admin.is_some() || patch.groups.is_some() || patch.disabled.is_some() {
            authorize(caller, Action::Change, Resource::Installation)?;
        }
        check(
            patch.password.as_ref(),
            patch.groups.as_deref().unwrap_or_default(),
        )
        .into_result()?;
        if patch.password.is_some() && user.kind != UserKind::Person {
            return Err(Error::invalid(
                "password",
                "a bot or a single sign-on account has none; use a token instead",
            ));
        }
        if patch.password.is_some()
            && authorize(caller, Action::Change, Resource::Installation).is_err()
            && !has_just_logged_in
        {
            let current = patch.current_password.clone();
            let current = current.ok_or_else(|| {
                Error::invalid("currentPassword", "is required to change the password")
            })?;
            if !self.check_password(name, current, from).await? {
                return Err(Error::invalid("currentPassword", "is wrong"));
            }
        }
        let hash = self.hash_password(patch.password.clone()).await?;
        let mut tx = self.db.main.begin().await?;
        db::lock(&mut tx, Lock::Administrators).await?;
        let updated = users::update(&mut tx, name, &patch, hash.as_deref()).await?;
        if hash.is_some() {
            tokens::delete_logins_except(&mut tx, name, caller.token).await?;
        }
        let detail = json!({"newPassword": hash.is_some(), "admin": patch.admin, "groups": patch.groups, "disabled": patch.disabled});
        audit::record(&mut tx, &caller.name, "user.update", name, detail).await?;
        let updated = updated.ok_or_else(|| Error::not_found("user", name))?;
        commit_unless_locked_out(tx).await.map(|()| updated)
    }

    pub async fn delete_user(&self, caller: &Caller, name: &str) -> Result<()> {
        authorize(caller, Action::Change, Resource::Installation)?;
        let mut tx = self.db.main.begin().await?;
        db::lock(&mut tx, Lock::Administrators).await?;
        let in_use = || Error::Conflict {
            code: "in_use",
            detail: "The user owns jobs. Delete them, or disable the account.".to_owned(),
        };
        if !users::delete(&mut tx, name)
            .await
            .map_err(|error| Error::on_broken_reference(error, in_use))?
        {
            return Err(Error::not_found("user", name));
        }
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
        let found = audit::list(
            &mut *self.searches.begin(&caller.name).await?,
            filter,
            &window,
        )
        .await?;
        Ok(window.page(found, |entry| entry.id))
    }
}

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

fn check(password: Option<&SecretString>, groups: &[String]) -> ValidationErrors {
    let mut faults = ValidationErrors::default();
    if password.is_some_and(|password| {
        !(SHORTEST_PASSWORD..=LONGEST_PASSWORD).contains(&password.0.chars().count())
    }) {
        faults.add(
            "password",
            format!("must have {SHORTEST_PASSWORD} to {LONGEST_PASSWORD} characters"),
        );
    }
    if groups.len() > MAX_GROUPS {
        faults.add("groups", format!("a user can be in {MAX_GROUPS} groups"));
    }
    for (index, group) in groups.iter().enumerate().take(MAX_GROUPS) {
        faults.check(format!("groups[{index}]"), names::account(group));
    }
    faults
}
