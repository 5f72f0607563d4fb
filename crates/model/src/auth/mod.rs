//! Accounts, tokens, grants and the audit trail.

pub mod secret;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::auth::secret::SecretString;
use crate::units::duration::Period;
use crate::{DateTime, word_enum};

/// The name of the built-in administrator.
pub const ROOT: &str = "root";
/// The cookie that holds a browser's token.
pub const SESSION_COOKIE: &str = "regatta_session";
/// The prefix lets secret scanners recognise a leaked token.
pub const TOKEN_PREFIX: &str = "rgt_";

/// Returns the code by which a user sees that a page is about the terminal with this token's digest.
pub fn terminal_code(digest: &str) -> String {
    digest.chars().take(8).collect::<String>().to_uppercase()
}

/// Returns the value of the request's first cookie with this name.
pub fn cookie<'a>(headers: &'a http::HeaderMap, name: &str) -> Option<&'a str> {
    for header in headers.get_all(http::header::COOKIE) {
        let Ok(line) = header.to_str() else {
            continue;
        };
        for pair in line.split(';') {
            if let Some((key, value)) = pair.trim().split_once('=')
                && key == name
            {
                return Some(value);
            }
        }
    }
    None
}

word_enum!(
    /// A `bot` has no password and works through tokens alone. An `sso` account is made at its first single sign-on.
    UserKind { Person = "person", Bot = "bot", Sso = "sso" }
);

word_enum!(
    /// `submit`: one's own jobs. `view`: everyone's jobs and logs. `manage`: both, and changing everyone's jobs and the
    /// queue's grants and secrets.
    Role { Submit = "submit", View = "view", Manage = "manage" }
);

/// Who is making a request, and what they may do.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    pub name: String,
    pub admin: bool,
    /// The id of the token that the request came with.
    pub token: uuid::Uuid,
    /// The digest of that token, with which a long request can check it again.
    pub digest: Vec<u8>,
    /// When the token expires, if it comes from the single sign-on issuer. Regatta keeps no record
    /// of such tokens.
    pub vouched_until: Option<DateTime>,
    /// The caller's roles in each queue, whether granted to the user or to one of their groups.
    pub roles: std::sync::Arc<BTreeMap<String, Vec<Role>>>,
    /// The revision of the rights and the catalogue, if it was read for this request.
    pub revision: Option<uuid::Uuid>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"username": "root", "password": "the password"}))]
pub struct Credentials {
    pub username: String,
    pub password: SecretString,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    pub token: String,
    pub expires_at: Option<DateTime>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct User {
    pub name: String,
    pub kind: UserKind,
    pub admin: bool,
    pub groups: Vec<String>,
    /// A disabled account can neither log in nor use its tokens.
    pub disabled: bool,
    pub created_at: DateTime,
}

#[derive(Debug, Deserialize, ToSchema)]
#[schema(example = json!({"name": "nightly", "kind": "bot"}))]
pub struct NewUser {
    #[serde(alias = "username")]
    pub name: String,
    /// The default is `person`.
    pub kind: Option<UserKind>,
    /// At least 8 characters. A person needs one; a bot has none.
    pub password: Option<SecretString>,
    #[serde(default)]
    pub admin: bool,
    #[serde(default)]
    pub groups: Vec<String>,
}

/// Changes an account. People may change their own password; all else is for administrators.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"groups": ["vision"]}))]
pub struct UserPatch {
    /// Setting it ends the account's other logins. API tokens stay.
    pub password: Option<SecretString>,
    /// Needed to change one's own password, unless one is an administrator.
    pub current_password: Option<SecretString>,
    pub admin: Option<bool>,
    pub groups: Option<Vec<String>>,
    pub disabled: Option<bool>,
}

word_enum!(
    /// A `login` token comes from a password and expires; an `api` token is made on purpose.
    TokenKind { Login = "login", Api = "api" }
);

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Token {
    pub id: uuid::Uuid,
    pub name: String,
    pub user: String,
    pub kind: TokenKind,
    pub created_at: DateTime,
    pub expires_at: Option<DateTime>,
    /// Accurate to a minute.
    pub last_used_at: Option<DateTime>,
    /// The token itself, shown only when it is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"name": "nightly builds", "user": "nightly", "expiresIn": "90d"}))]
pub struct NewToken {
    /// What it is for.
    pub name: String,
    /// Administrators can make tokens for bots. The default is the caller.
    pub user: Option<String>,
    /// Without it, the token lasts until it is revoked. An API token makes none that expires later than itself.
    pub expires_in: Option<Period>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub id: i64,
    pub queue: String,
    pub user: Option<String>,
    pub group: Option<String>,
    pub role: Role,
    pub created_at: DateTime,
    /// In the answer that makes it: why it may not do what was meant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
}

/// Gives either a user or a group a role on a queue.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[schema(example = json!({"queue": "default", "group": "vision", "role": "submit"}))]
pub struct NewGrant {
    pub queue: String,
    pub user: Option<String>,
    pub group: Option<String>,
    pub role: Role,
}

/// One change, and who made it.
#[derive(Debug, Serialize, ToSchema)]
pub struct AuditEntry {
    pub id: i64,
    pub time: DateTime,
    pub actor: String,
    /// The kind of thing and the verb, such as `job.cancel`.
    pub action: String,
    /// The id or name of the thing.
    pub target: String,
    /// What was set. Never a password, token or secret.
    #[schema(value_type = Object)]
    pub detail: serde_json::Value,
}

#[derive(Debug, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct AuditFilter {
    pub actor: Option<String>,
    pub action: Option<String>,
    pub target: Option<String>,
}
