//! The settings of single sign-on, and how they turn a token's claims into an identity.

use regatta_model::auth::secret::SecretString;
use regatta_model::names;
use regatta_render::Json;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::app::{Error, Result};

/// The `oidc` section of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<SecretString>,
    pub audience: Option<String>,
    pub username_claim: Option<String>,
    pub subject_claim: Option<String>,
    pub groups_claim: Option<String>,
    pub admin_group: Option<String>,
    pub scopes: Option<String>,
}

/// Who the issuer says that someone is.
pub(super) struct Identity {
    pub name: String,
    /// The subjects that their account may be tied to. A new account is tied to the first.
    pub subjects: Vec<String>,
    pub groups: Vec<String>,
    /// This is `None` without an `adminGroup`, and the account then keeps what it has.
    pub admin: Option<bool>,
}

impl Oidc {
    /// Reads the claims of a token that has been verified.
    pub(super) fn identity(&self, claims: &Value) -> Result<Identity> {
        let name = self.account_name(claims)?;
        let groups = self.groups(claims);
        let admin_group = self.admin_group.as_deref().map(group_name);
        Ok(Identity {
            name,
            subjects: self.subjects(claims),
            admin: admin_group.map(|group| groups.contains(&group)),
            groups,
        })
    }

    fn account_name(&self, claims: &Value) -> Result<String> {
        let claim = self.username_claim.as_deref().unwrap_or("email");
        // Some issuers write this flag as a string.
        let verified = &claims["email_verified"];
        let is_unverified = claim == "email"
            && (verified.as_bool() == Some(false) || verified.as_str() == Some("false"));
        match claims[claim].as_str() {
            Some(name) if names::account(name).is_ok() && !is_unverified => Ok(name.to_owned()),
            _ => Err(Error::Forbidden(format!(
                "The issuer gives no usable, verified `{claim}` for you."
            ))),
        }
    }

    /// Groups whose names Regatta cannot use are left out.
    fn groups(&self, claims: &Value) -> Vec<String> {
        let claim = self.groups_claim.as_deref().unwrap_or("groups");
        claims[claim]
            .items()
            .iter()
            .map(|group| group_name(group.text()))
            .filter(|group| names::account(group).is_ok())
            .collect()
    }

    /// `sub` is always among the subjects. Some issuers put the chosen claim in only one kind of
    /// token, and accounts that were made before `subjectClaim` was set are tied to their `sub`.
    fn subjects(&self, claims: &Value) -> Vec<String> {
        let subject = |value: &Value| json!([self.issuer, value]).to_string();
        let mut subjects = Vec::new();
        if let Some(claim) = self.subject_claim.as_deref() {
            let chosen = &claims[claim];
            if chosen.is_number() || !chosen.text().is_empty() {
                subjects.push(subject(chosen));
            }
        }
        subjects.push(subject(&claims["sub"]));
        subjects
    }
}

/// Keycloak writes a group as its path, so `/ml/vision` becomes `ml:vision`.
fn group_name(path: &str) -> String {
    path.trim_start_matches('/').replace('/', ":")
}
