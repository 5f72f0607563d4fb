//! Webhooks, which call users' services when jobs change state, and the URLs that they may call.

use serde::{Deserialize, Serialize};
use url::Url;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::job::JobState;
use crate::{DateTime, names};

#[derive(Debug, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(example = json!({"url": "https://hooks.example.com/regatta", "states": ["failed"]}))]
pub struct NewWebhook {
    pub url: String,
    /// Only changes to these states. The default is all.
    #[serde(default)]
    pub states: Vec<JobState>,
    /// Only jobs of this queue. The default is every job that the caller may see.
    pub queue: Option<String>,
    /// Only jobs of this owner.
    pub job_owner: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    pub id: Uuid,
    pub owner: String,
    pub url: String,
    pub states: Vec<JobState>,
    pub queue: Option<String>,
    pub job_owner: Option<String>,
    /// The key of its signatures. It is shown only when it is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Calls that have not succeeded yet.
    pub pending: i64,
    /// Calls that were given up on.
    pub abandoned: i64,
    /// Why the latest call failed, if it did.
    pub last_error: Option<String>,
    pub created_at: DateTime,
}

/// The `webhooks` section of the settings.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Destinations {
    /// Each entry allows its own URL and those below it.
    pub allow: Vec<String>,
}

impl Destinations {
    /// Parses a webhook's URL, and refuses it unless the settings allow it.
    pub fn admit(&self, text: &str) -> Result<Url, String> {
        let url = names::url(text)?;
        for entry in &self.allow {
            if let Ok(allowed) = names::url(entry)
                && is_at_or_below(&url, &allowed)
            {
                return Ok(url);
            }
        }
        Err(
            "is not an allowed destination; an administrator can add it to webhooks.allow"
                .to_owned(),
        )
    }
}

/// Paths are compared by whole steps, so `/teams` is not below `/team`.
fn is_at_or_below(url: &Url, base: &Url) -> bool {
    if url.origin() != base.origin() {
        return false;
    }
    let base_path = base.path().trim_end_matches('/');
    match url.path().strip_prefix(base_path) {
        Some(rest) => rest.is_empty() || rest.starts_with('/'),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_urls_below_an_allowed_one_pass() {
        let destinations = Destinations {
            allow: vec!["https://hooks.example.com/team".to_owned()],
        };
        for url in [
            "https://hooks.example.com/team",
            "https://HOOKS.example.com:443/team/a?b=c",
        ] {
            assert!(destinations.admit(url).is_ok(), "{url}");
        }
        for url in [
            "http://hooks.example.com/team",
            "https://hooks.example.com:444/team",
            "https://hooks.example.com/teams",
            "https://hooks.example.com/team/../admin",
            "https://hooks.example.com/team/%2e%2e/admin",
            "https://hooks.example.com/team/..%2Fadmin",
            "https://hooks.example.com.example.net/team",
            "https://hooks.example.com@example.net/team",
        ] {
            assert!(destinations.admit(url).is_err(), "{url}");
        }
    }
}
