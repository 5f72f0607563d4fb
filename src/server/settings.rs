//! Settings: a file, then the environment. `config/regatta.yaml` explains each.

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

use crate::app::{Limits, Oidc};

/// Later ones win.
const VARIABLES: [(&str, &str); 6] = [
    ("DATABASE_URL", "databaseUrl"),
    ("REGATTA_DATABASE_URL", "databaseUrl"),
    ("REGATTA_MIGRATION_URL", "migrationUrl"),
    ("REGATTA_LISTEN", "listen"),
    ("REGATTA_ROOT_PASSWORD", "rootPassword"),
    ("REGATTA_SECRET_KEY", "secretKey"),
];

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    pub listen: String,
    pub public_url: Option<String>,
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
    pub limits: Limits,
    pub executor: regatta_executor::Options,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            listen: "127.0.0.1:8999".to_owned(),
            public_url: None,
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
        let mut node = Document::Map(Vec::new());
        if let Some(file) = file {
            let bytes =
                std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
            node =
                input::parse_one(&bytes).map_err(|error| anyhow!("{}: {error}", file.display()))?;
        }
        refuse_misspelt_variables()?;
        for (variable, setting) in VARIABLES {
            if let Some(value) = std::env::var(variable)
                .ok()
                .filter(|value| !value.is_empty())
            {
                // A file that is not a map is reported below, and must not be replaced here.
                if matches!(node, Document::Map(_)) {
                    node.merge(Document::Map(vec![(
                        setting.to_owned(),
                        Document::Text(value),
                    )]));
                }
            }
        }
        let mut settings = input::decode(&node)
            .and_then(Self::checked)
            .context("the settings are not valid")?;
        if let Some((oidc, secret)) = settings.oidc.as_mut().zip(
            std::env::var("REGATTA_OIDC_CLIENT_SECRET")
                .ok()
                .filter(|secret| !secret.is_empty()),
        ) {
            oidc.client_secret = Some(SecretString(secret));
        }
        Ok(settings)
    }

    fn checked(self) -> Result<Self, ValidationErrors> {
        let mut faults = ValidationErrors::default();
        let (limits, executor) = (&self.limits, &self.executor);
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
                faults.add(field, "must be at least 1s");
            }
        }
        for (field, value, least) in [
            (
                "databaseConnections",
                u64::from(self.database_connections),
                2,
            ),
            ("logConnections", self.log_connections.into(), 1),
            (
                "executor.callsPerSecond",
                executor.calls_per_second.into(),
                1,
            ),
            ("executor.parallelCalls", executor.parallel_calls.into(), 1),
            (
                "executor.parallelStarts",
                executor.parallel_starts.into(),
                1,
            ),
            ("limits.loginAttempts", limits.login_attempts.into(), 1),
            ("limits.runsPerCluster", limits.runs_per_cluster.into(), 1),
            (
                "limits.logBytesPerJob",
                limits.log_bytes_per_job.units(),
                4096,
            ),
        ] {
            if value < least {
                faults.add(field, format!("must be at least {least}"));
            }
        }
        for (index, origin) in self.cors_origins.iter().enumerate() {
            let is_origin = origin
                .parse::<reqwest::Url>()
                .is_ok_and(|url| url.origin().ascii_serialization() == *origin);
            if !is_origin && origin != "*" {
                faults.add(
                    format!("corsOrigins[{index}]"),
                    "must be `*` or an origin such as https://ui.example.com, with no path",
                );
            }
        }
        if let Some(namespace) = &self.cluster.namespace {
            faults.check("cluster.namespace", names::dns_label(namespace));
        }
        for (field, url) in [
            ("publicUrl", self.public_url.as_ref()),
            ("oidc.issuer", self.oidc.as_ref().map(|oidc| &oidc.issuer)),
        ] {
            faults.check(field, url.map_or(Ok(()), |url| names::url(url).map(drop)));
        }
        for (index, url) in self.webhooks.allow.iter().enumerate() {
            faults.check(
                format!("webhooks.allow[{index}]"),
                names::url(url).map(drop),
            );
        }
        faults.into_result().map(|()| self)
    }
}

/// Only near misses are refused: Kubernetes itself sets `REGATTA_PORT` and others beside a Service named `regatta`.
fn refuse_misspelt_variables() -> anyhow::Result<()> {
    for name in std::env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| name.starts_with("REGATTA_"))
    {
        if let Some((known, _)) = VARIABLES
            .iter()
            .find(|(known, _)| (1..=2).contains(&strsim::damerau_levenshtein(known, &name)))
        {
            bail!("unknown setting {name}; did you mean {known}?");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commented_file_states_the_defaults() {
        let node = input::parse_one(include_bytes!("../../config/regatta.yaml")).unwrap();
        assert_eq!(
            input::decode::<Settings>(&node).unwrap(),
            Settings::default()
        );
    }
}
