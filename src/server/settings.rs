//! The server's settings, which are read from a file and then overridden by the environment.
//! `config/regatta.yaml` explains each of them.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use regatta_model::auth::secret::SecretString;
use regatta_model::cluster::kubeconfig::Allowances;
use regatta_model::input::{self, Document};
use regatta_model::problem::ValidationErrors;
use regatta_model::units::duration::Period;
use regatta_model::webhook::Destinations;
use regatta_model::{names, word_enum};
use serde::Deserialize;

use crate::app::blobs::Storage;
use crate::app::events::mail::MailSettings;
use crate::app::{Limits, Oidc};

/// Each environment variable, with the setting that it overrides. Of two variables for the same
/// setting, the later one wins.
const VARIABLES: [(&str, &str); 7] = [
    ("DATABASE_URL", "databaseUrl"),
    ("REGATTA_DATABASE_URL", "databaseUrl"),
    ("REGATTA_MIGRATION_URL", "migrationUrl"),
    ("REGATTA_LISTEN", "listen"),
    ("REGATTA_PEER_ADDRESS", "peerAddress"),
    ("REGATTA_ROOT_PASSWORD", "rootPassword"),
    ("REGATTA_SECRET_KEY", "secretKey"),
];

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    pub listen: String,
    pub public_url: Option<String>,
    pub peer_address: Option<String>,
    pub oidc: Option<Oidc>,
    pub tls: Option<Tls>,
    pub cors_origins: Vec<String>,
    pub trust_forwarded_for: bool,
    pub heartbeat: Period,
    pub database_url: Option<SecretString>,
    pub migration_url: Option<SecretString>,
    pub database_connections: u32,
    pub log_connections: u32,
    pub root_password: Option<SecretString>,
    pub secret_key: Option<SecretString>,
    pub log_format: LogFormat,
    pub cluster: OwnCluster,
    pub kubeconfigs: Allowances,
    pub webhooks: Destinations,
    pub mail: Option<MailSettings>,
    pub storage: Option<Storage>,
    pub limits: Limits,
    pub executor: regatta_executor::Options,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:8999".to_owned(),
            public_url: None,
            peer_address: None,
            oidc: None,
            tls: None,
            cors_origins: Vec::new(),
            trust_forwarded_for: false,
            heartbeat: Period::seconds(15),
            database_url: None,
            migration_url: None,
            database_connections: 16,
            log_connections: 8,
            root_password: None,
            secret_key: None,
            log_format: LogFormat::Text,
            cluster: OwnCluster::default(),
            kubeconfigs: Allowances::default(),
            webhooks: Destinations::default(),
            mail: None,
            storage: None,
            limits: Limits::default(),
            executor: regatta_executor::Options::default(),
        }
    }
}

#[derive(Debug, PartialEq, Deserialize)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

word_enum!(LogFormat { Text = "text", Json = "json" });

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BackendChoice {
    #[default]
    Kubernetes,
    Local,
    None,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OwnCluster {
    pub backend: BackendChoice,
    pub kubeconfig: Option<PathBuf>,
    pub namespace: Option<String>,
}

impl Settings {
    pub fn load(file: Option<&Path>) -> anyhow::Result<Self> {
        let mut document = match file {
            Some(file) => read_document(file)?,
            None => Document::Map(Vec::new()),
        };
        refuse_misspelt_variables()?;
        apply_variables(&mut document);
        let mut settings = input::decode(&document)
            .and_then(Self::validated)
            .context("the settings are not valid")?;
        if let Some(oidc) = &mut settings.oidc
            && let Some(secret) = non_empty_variable("REGATTA_OIDC_CLIENT_SECRET")
        {
            oidc.client_secret = Some(SecretString(secret));
        }
        Ok(settings)
    }

    fn validated(self) -> Result<Self, ValidationErrors> {
        let mut errors = ValidationErrors::default();
        self.check_periods(&mut errors);
        self.check_counts(&mut errors);
        self.check_cors_origins(&mut errors);
        if let Some(namespace) = &self.cluster.namespace {
            errors.check("cluster.namespace", names::dns_label(namespace));
        }
        self.check_urls(&mut errors);
        errors.into_result()?;
        Ok(self)
    }

    fn check_periods(&self, errors: &mut ValidationErrors) {
        let limits = &self.limits;
        let executor = &self.executor;
        for (field, period) in [
            ("heartbeat", self.heartbeat),
            ("limits.executorHold", limits.executor_hold),
            ("limits.loginWindow", limits.login_window),
            ("limits.loginLifetime", limits.login_lifetime),
            ("executor.logSilence", executor.log_silence),
            ("executor.watchTimeout", executor.watch_timeout),
            ("executor.resync", executor.resync),
            ("executor.callTimeout", executor.call_timeout),
        ] {
            if period < Period::seconds(1) {
                errors.add(field, "must be at least 1s");
            }
        }
    }

    fn check_counts(&self, errors: &mut ValidationErrors) {
        let limits = &self.limits;
        let executor = &self.executor;
        let mut at_least = |least: u64, field: &str, value: u64| {
            if value < least {
                errors.add(field, format!("must be at least {least}"));
            }
        };
        at_least(2, "databaseConnections", self.database_connections.into());
        at_least(1, "logConnections", self.log_connections.into());
        at_least(
            1,
            "executor.callsPerSecond",
            executor.calls_per_second.into(),
        );
        at_least(1, "executor.parallelCalls", executor.parallel_calls.into());
        at_least(
            1,
            "executor.parallelStarts",
            executor.parallel_starts.into(),
        );
        at_least(1, "limits.loginAttempts", limits.login_attempts.into());
        at_least(1, "limits.runsPerCluster", limits.runs_per_cluster.into());
        at_least(
            4096,
            "limits.logBytesPerJob",
            limits.log_bytes_per_job.units(),
        );
    }

    fn check_cors_origins(&self, errors: &mut ValidationErrors) {
        for (index, origin) in self.cors_origins.iter().enumerate() {
            let is_origin = origin
                .parse::<reqwest::Url>()
                .is_ok_and(|url| url.origin().ascii_serialization() == *origin);
            if !is_origin && origin != "*" {
                errors.add(
                    format!("corsOrigins[{index}]"),
                    "must be `*` or an origin such as https://ui.example.com, with no path",
                );
            }
        }
    }

    fn check_urls(&self, errors: &mut ValidationErrors) {
        let mut check_url = |field: &str, url: &str| errors.check(field, names::url(url).map(drop));
        if let Some(url) = &self.public_url {
            check_url("publicUrl", url);
        }
        if let Some(oidc) = &self.oidc {
            check_url("oidc.issuer", &oidc.issuer);
        }
        for (index, url) in self.webhooks.allow.iter().enumerate() {
            check_url(&format!("webhooks.allow[{index}]"), url);
        }
    }
}

fn read_document(file: &Path) -> anyhow::Result<Document> {
    let bytes = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    input::parse_one(&bytes).map_err(|error| anyhow!("{}: {error}", file.display()))
}

fn apply_variables(document: &mut Document) {
    // Merging would replace a document that is not a map, and decoding could then not report it.
    if !matches!(document, Document::Map(_)) {
        return;
    }
    for (variable, setting) in VARIABLES {
        if let Some(value) = non_empty_variable(variable) {
            let entry = (setting.to_owned(), Document::Text(value));
            document.merge(Document::Map(vec![entry]));
        }
    }
}

fn non_empty_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Refuses only near misses of known names, because Kubernetes itself sets `REGATTA_PORT` and
/// others beside a Service named `regatta`.
fn refuse_misspelt_variables() -> anyhow::Result<()> {
    let names = std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| name.starts_with("REGATTA_"));
    for name in names {
        for (known, _) in VARIABLES {
            let edits = strsim::damerau_levenshtein(known, &name);
            if (1..=2).contains(&edits) {
                bail!("unknown setting {name}; did you mean {known}?");
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commented_file_states_the_defaults() {
        let document = input::parse_one(include_bytes!("../../config/regatta.yaml")).unwrap();
        let settings = input::decode::<Settings>(&document).unwrap();
        assert_eq!(settings, Settings::default());
    }
}
