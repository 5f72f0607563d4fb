//! Logging in, users and grants.

use axum::extract::{Request, State};
use regatta_model::auth::secret::SecretString;
use regatta_model::auth::{Credentials, Grant, NewGrant, NewUser, ROOT, Role, User};
use regatta_model::names;
use serde_json::json;

use super::failure::Recode;
use super::fields::Fields;
use super::request::{Call, Posted, all};
use super::words::{order, our_name, their_name};
use super::{Answer, Failure, Reply};
use crate::http::ApiState;
use crate::http::extract::{ClientAddress, LOGIN_LIMIT, read};

const ONLY_ROOT: (&str, &str) = ("AccessDenied", "OnlyRootAllowed");
const NO_USER: (&str, &str) = ("RecordNotFound", "UserNotExist");
const WEAK: (&str, &str) = ("InvalidArguments", "UserPasswordWeak");

/// An unknown name is answered like a wrong password.
pub async fn login(
    State(api): State<ApiState>,
    ClientAddress(from): ClientAddress,
    request: Request,
) -> Reply {
    let fields = Fields::parse(&read(request, LOGIN_LIMIT).await?)?;
    let credentials = Credentials {
        username: fields.text("username")?,
        password: SecretString(fields.text("password")?),
    };
    let login = api
        .app
        .auth
        .login(credentials, from)
        .await
        .recode(&[("AuthInvalidToken", "AuthFailed")])?;
    Ok(json!({"authorization": login.token}).into())
}

pub async fn create_user(Posted(call, fields): Posted) -> Reply {
    let (name, password) = (
        fields.text("username")?,
        Some(SecretString(fields.text("password")?)),
    );
    names::account(&name).map_err(|why| Failure::of("InvalidNamePattern", why))?;
    let user = NewUser {
        name,
        kind: None,
        password,
        admin: false,
        groups: Vec::new(),
    };
    let created = call
        .app
        .auth
        .create_user(&call.caller, user)
        .await
        .recode(&[ONLY_ROOT, WEAK, ("DuplicatedName", "UserNameDuplicated")])?;
    Ok(json!({"username": created.name}).into())
}

pub async fn list_users(call: Call) -> Reply {
    call.require_admin("OnlyRootAllowed")?;
    let view = |user: &User| json!({"name": user.name, "createTime": user.created_at});
    if let Some(name) = call.query("user") {
        return Ok(view(
            &call
                .app
                .auth
                .user(&call.caller, name)
                .await
                .recode(&[NO_USER])?,
        )
        .into());
    }
    let users = all(async |paging| call.app.auth.list_users(&call.caller, &paging).await).await?;
    call.page_of(
        "userList",
        users
            .iter()
            .filter(|user| user.name != ROOT)
            .map(|user| (order(user.created_at, &user.name), view(user)))
            .collect(),
    )
}

pub async fn set_password(
    ClientAddress(from): ClientAddress,
    Posted(call, fields): Posted,
) -> Answer<()> {
    call.app
        .auth
        .set_password(
            &call.caller,
            &call.name,
            SecretString(fields.text("password")?),
            from,
        )
        .await
        .recode(&[NO_USER, WEAK])
        .map(drop)
}

pub async fn delete_user(call: Call) -> Answer<()> {
    if call.name == ROOT {
        return Err(Failure::of(
            "AccessDenied",
            "The user root cannot be deleted here.",
        ));
    }
    call.app
        .auth
        .delete_user(&call.caller, &call.name)
        .await
        .recode(&[ONLY_ROOT, NO_USER])
}

fn queue_of(kind: &str, resource: &str) -> Answer<String> {
    match (kind, resource) {
        ("queue", "") => Err(Failure::of(
            "RequiredFieldEmpty",
            "`resourceID` must name a queue.",
        )),
        ("queue", name) => Ok(our_name("queue", name)),
        _ => Err(Failure::of(
            "GrantResourceTypeNotFound",
            "Only `queue` can be granted. A volume is open to the users of its queues.",
        )),
    }
}

fn id_of(grant: &Grant) -> String {
    format!("grant-{:08x}", grant.id)
}

async fn grants(call: &Call, user: Option<&str>) -> Answer<Vec<Grant>> {
    let mut grants =
        all(async |paging| call.app.auth.list_grants(&call.caller, &paging).await).await?;
    // PaddleFlow knows no groups, and its grant is the right to submit.
    grants.retain(|grant| {
        grant.role != Role::View
            && grant
                .user
                .as_deref()
                .is_some_and(|name| user.is_none_or(|user| user == name))
    });
    Ok(grants)
}

pub async fn grant(Posted(call, fields): Posted) -> Reply {
    call.require_admin("OnlyRootAllowed")?;
    let (user, queue) = (
        fields.text("userName")?,
        queue_of(&fields.text("resourceType")?, &fields.text("resourceID")?)?,
    );
    if call
        .app
        .auth
        .user(&call.caller, &user)
        .await
        .recode(&[NO_USER])?
        .admin
    {
        return Err(Failure::of(
            "GrantRootActionNotSupport",
            "An administrator may use every queue already.",
        ));
    }
    call.app
        .catalogue
        .queue(&call.caller, &queue)
        .await
        .recode(&[("RecordNotFound", "QueueNameNotFound")])?;
    if grants(&call, Some(&user))
        .await?
        .iter()
        .any(|grant| grant.queue == queue)
    {
        return Err(Failure::of(
            "GrantAlreadyExist",
            "The user may use this queue already.",
        ));
    }
    let grant = call
        .app
        .auth
        .grant(
            &call.caller,
            NewGrant {
                queue,
                user: Some(user),
                group: None,
                role: Role::Submit,
            },
        )
        .await?;
    Ok(json!({"grantID": id_of(&grant)}).into())
}

pub async fn revoke(call: Call) -> Answer<()> {
    call.require_admin("OnlyRootAllowed")?;
    let [user, kind, resource] =
        ["username", "resourceType", "resourceID"].map(|name| call.query(name).unwrap_or_default());
    let (queue, mut held) = (queue_of(kind, resource)?, grants(&call, Some(user)).await?);
    held.retain(|grant| grant.queue == queue);
    if held.is_empty() {
        return Err(Failure::of(
            "GrantNotFound",
            "The user has no grant on this queue.",
        ));
    }
    for grant in held {
        call.app
            .auth
            .revoke_grant(&call.caller, &grant.id.to_string())
            .await?;
    }
    Ok(())
}

pub async fn list_grants(call: Call) -> Reply {
    let view = |grant: &Grant| {
        let (queue, time) = (their_name("queue", &grant.queue), grant.created_at);
        let item = json!({"grantID": id_of(grant), "userName": grant.user, "resourceType": "queue", "resourceID": queue, "createTime": time, "updateTime": time});
        (format!("{:020}", grant.id), item)
    };
    call.page_of(
        "grantList",
        grants(&call, call.query("username"))
            .await?
            .iter()
            .map(view)
            .collect(),
    )
}
