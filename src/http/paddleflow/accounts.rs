//! The routes for logging in, users and grants.

use std::sync::Arc;

use axum::Json;
use axum::extract::{Request, State};
use regatta_model::auth::secret::SecretString;
use regatta_model::auth::{Credentials, Grant, NewGrant, NewUser, ROOT, Role, User};
use regatta_model::names;
use serde_json::{Value, json};

use super::entity::Entity;
use super::failure::Recode;
use super::fields::Fields;
use super::paging::{self, ListItem, all_pages};
use super::request::{Call, Posted};
use super::{Code, Failure, Reply, Result};
use crate::app::App;
use crate::http::extract::ClientAddress;
use crate::http::upload::{LOGIN_LIMIT, read_body};

/// An unknown name is answered like a wrong password, so that names cannot be guessed.
pub async fn login(
    State(app): State<Arc<App>>,
    ClientAddress(address): ClientAddress,
    request: Request,
) -> Reply {
    let body = read_body(request, LOGIN_LIMIT).await?;
    let fields = Fields::parse(&body)?;
    let credentials = Credentials {
        username: fields.text("username")?,
        password: SecretString(fields.text("password")?),
    };
    let outcome = app.auth.login(credentials, address).await;
    let login = outcome.recode(Code::AuthInvalidToken, Code::AuthFailed)?;
    Ok(Json(json!({"authorization": login.token})))
}

async fn find_user(call: &Call, name: &str) -> Result<User> {
    let found = call.app.auth.user(&call.caller, name).await;
    found.recode(Code::RecordNotFound, Code::UserNotExist)
}

fn user_view(user: &User) -> Value {
    json!({"name": user.name, "createTime": user.created_at})
}

pub async fn create_user(Posted { call, fields }: Posted) -> Reply {
    let name = fields.text("username")?;
    let password = SecretString(fields.text("password")?);
    names::account(&name).map_err(|why| Failure::new(Code::InvalidNamePattern, why))?;
    let user = NewUser {
        name,
        kind: None,
        password: Some(password),
        admin: false,
        groups: Vec::new(),
    };
    let outcome = call.app.auth.create_user(&call.caller, user).await;
    let created = outcome
        .recode(Code::AccessDenied, Code::OnlyRootAllowed)
        .recode(Code::InvalidArguments, Code::UserPasswordWeak)
        .recode(Code::DuplicatedName, Code::UserNameDuplicated)?;
    Ok(Json(json!({"username": created.name})))
}

/// Lists all users but root. With the parameter `user`, it gives that one user and no list.
pub async fn list_users(call: Call) -> Reply {
    call.require_admin(Code::OnlyRootAllowed)?;
    if let Some(name) = call.query("user") {
        let user = find_user(&call, name).await?;
        return Ok(Json(user_view(&user)));
    }
    let Call { app, caller, .. } = &call;
    let users = all_pages(async |page| app.auth.list_users(caller, &page).await).await?;
    let items = users
        .iter()
        .filter(|user| user.name != ROOT)
        .map(|user| ListItem::by_age(user.created_at, &user.name, user_view(user)))
        .collect();
    paging::reply_from_list(&call, "userList", items)
}

pub async fn set_password(
    ClientAddress(address): ClientAddress,
    Posted { call, fields }: Posted,
) -> Result<()> {
    let password = SecretString(fields.text("password")?);
    call.app
        .auth
        .set_password(&call.caller, &call.name, password, address)
        .await
        .recode(Code::RecordNotFound, Code::UserNotExist)
        .recode(Code::InvalidArguments, Code::UserPasswordWeak)?;
    Ok(())
}

pub async fn delete_user(call: Call) -> Result<()> {
    if call.name == ROOT {
        let message = "The user root cannot be deleted here.";
        return Err(Failure::new(Code::AccessDenied, message));
    }
    let deleted = call.app.auth.delete_user(&call.caller, &call.name).await;
    deleted
        .recode(Code::AccessDenied, Code::OnlyRootAllowed)
        .recode(Code::RecordNotFound, Code::UserNotExist)
}

/// Returns Regatta's name for the queue that a grant's `resourceType` and `resourceID` name.
fn granted_queue(resource_type: &str, resource_id: &str) -> Result<String> {
    if resource_type != "queue" {
        let message = "Only `queue` can be granted. A volume is open to the users of its queues.";
        return Err(Failure::new(Code::GrantResourceTypeNotFound, message));
    }
    if resource_id.is_empty() {
        let message = "`resourceID` must name a queue.";
        return Err(Failure::new(Code::RequiredFieldEmpty, message));
    }
    Ok(Entity::Queue.regatta_name(resource_id))
}

fn grant_id(grant: &Grant) -> String {
    format!("grant-{:08x}", grant.id)
}

/// Lists the grants of one user or of all. PaddleFlow knows no groups, and its grant is the right
/// to submit, so grants to groups and grants to view are left out.
async fn visible_grants(call: &Call, user: Option<&str>) -> Result<Vec<Grant>> {
    let Call { app, caller, .. } = call;
    let mut grants = all_pages(async |page| app.auth.list_grants(caller, &page).await).await?;
    grants.retain(|grant| grant.role != Role::View && grant.user.is_some());
    if user.is_some() {
        grants.retain(|grant| grant.user.as_deref() == user);
    }
    Ok(grants)
}

pub async fn create_grant(Posted { call, fields }: Posted) -> Reply {
    call.require_admin(Code::OnlyRootAllowed)?;
    let user = fields.text("userName")?;
    let queue = granted_queue(&fields.text("resourceType")?, &fields.text("resourceID")?)?;
    if find_user(&call, &user).await?.admin {
        let message = "An administrator may use every queue already.";
        return Err(Failure::new(Code::GrantRootActionNotSupport, message));
    }
    let found = call.app.catalogue.queue(&call.caller, &queue).await;
    found.recode(Code::RecordNotFound, Code::QueueNameNotFound)?;
    let existing = visible_grants(&call, Some(&user)).await?;
    if existing.iter().any(|grant| grant.queue == queue) {
        let message = "The user may use this queue already.";
        return Err(Failure::new(Code::GrantAlreadyExist, message));
    }

    let grant = NewGrant {
        queue,
        user: Some(user),
        group: None,
        role: Role::Submit,
    };
    let created = call.app.auth.grant(&call.caller, grant).await?;
    Ok(Json(json!({"grantID": grant_id(&created)})))
}

pub async fn delete_grant(call: Call) -> Result<()> {
    call.require_admin(Code::OnlyRootAllowed)?;
    let user = call.query("username").unwrap_or_default();
    let resource_type = call.query("resourceType").unwrap_or_default();
    let resource_id = call.query("resourceID").unwrap_or_default();
    let queue = granted_queue(resource_type, resource_id)?;

    let mut grants = visible_grants(&call, Some(user)).await?;
    grants.retain(|grant| grant.queue == queue);
    if grants.is_empty() {
        let message = "The user has no grant on this queue.";
        return Err(Failure::new(Code::GrantNotFound, message));
    }
    for grant in grants {
        let id = grant.id.to_string();
        call.app.auth.revoke_grant(&call.caller, &id).await?;
    }
    Ok(())
}

pub async fn list_grants(call: Call) -> Reply {
    let grants = visible_grants(&call, call.query("username")).await?;
    let items = grants.iter().map(grant_item).collect();
    paging::reply_from_list(&call, "grantList", items)
}

fn grant_item(grant: &Grant) -> ListItem {
    let view = json!({
        "grantID": grant_id(grant),
        "userName": grant.user,
        "resourceType": "queue",
        "resourceID": Entity::Queue.paddleflow_name(&grant.queue),
        "createTime": grant.created_at,
        "updateTime": grant.created_at,
    });
    ListItem {
        sort_key: format!("{:020}", grant.id),
        view,
    }
}
