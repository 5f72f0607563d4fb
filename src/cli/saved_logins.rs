//! The tokens that `regatta login` and `regatta dev` have saved.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Context;
use regatta_client::{Client, DEFAULT_URL};
use serde::{Deserialize, Serialize};

use crate::files;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedLogins {
    /// The URL of the latest login.
    pub current: Option<String>,
    /// By URL.
    pub tokens: BTreeMap<String, String>,
}

fn path() -> anyhow::Result<PathBuf> {
    Ok(files::config_folder()?.join("logins.json"))
}

impl SavedLogins {
    pub fn load() -> anyhow::Result<Self> {
        let Ok(path) = path() else {
            return Ok(Self::default());
        };
        match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Self::default()),
            bytes => serde_json::from_slice(&bytes?).with_context(|| {
                format!("{} is damaged; delete it and log in again", path.display())
            }),
        }
    }

    /// Makes `url` the server that commands talk to. `None` forgets its token.
    pub fn remember(url: &str, token: Option<String>) -> anyhow::Result<()> {
        let mut saved = Self::load()?;
        saved.current = Some(url.to_owned());
        saved.tokens.remove(url);
        saved
            .tokens
            .extend(token.map(|token| (url.to_owned(), token)));
        files::write_private(&path()?, &serde_json::to_string_pretty(&saved)?)
    }
}

/// Uses `REGATTA_URL` and `REGATTA_TOKEN`, or else what a login saved. A saved token goes only to its own server.
pub fn client_from_environment() -> anyhow::Result<Client> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let url = variable("REGATTA_URL");
    let token = variable("REGATTA_TOKEN");
    let saved = if url.is_some() && token.is_some() {
        SavedLogins::default()
    } else {
        SavedLogins::load()?
    };
    let client = Client::new(
        url.or(saved.current).as_deref().unwrap_or(DEFAULT_URL),
        None,
    )?;
    let token = token.or_else(|| saved.tokens.get(client.url()).cloned());
    Ok(client.with_token(token))
}
