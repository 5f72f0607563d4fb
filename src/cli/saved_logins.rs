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
    /// The token for each server's URL.
    pub tokens: BTreeMap<String, String>,
}

impl SavedLogins {
    /// Reads the saved logins. There are none if the file, or even the home folder, is missing.
    pub fn load() -> anyhow::Result<Self> {
        let Ok(path) = path() else {
            return Ok(Self::default());
        };
        let bytes = match std::fs::read(&path) {
            Ok(bytes) => bytes,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            Err(error) => return Err(error.into()),
        };
        serde_json::from_slice(&bytes)
            .with_context(|| format!("{} is damaged; delete it and log in again", path.display()))
    }

    /// Makes `url` the server that commands talk to, and saves its token. `None` forgets the token.
    pub fn remember(url: &str, token: Option<String>) -> anyhow::Result<()> {
        let mut saved = Self::load()?;
        saved.current = Some(url.to_owned());
        if let Some(token) = token {
            saved.tokens.insert(url.to_owned(), token);
        } else {
            saved.tokens.remove(url);
        }
        files::write_private(&path()?, &serde_json::to_string_pretty(&saved)?)
    }
}

fn path() -> anyhow::Result<PathBuf> {
    Ok(files::config_folder()?.join("logins.json"))
}

/// A client for `REGATTA_URL` and `REGATTA_TOKEN`, or else for what a login has saved. A saved
/// token is sent only to its own server.
pub fn client_from_environment() -> anyhow::Result<Client> {
    let url = non_empty_variable("REGATTA_URL");
    let token = non_empty_variable("REGATTA_TOKEN");
    // With both variables set the file is not needed, so it does no harm if it is damaged.
    let saved = if url.is_some() && token.is_some() {
        SavedLogins::default()
    } else {
        SavedLogins::load()?
    };

    let url = url.or(saved.current);
    let client = Client::new(url.as_deref().unwrap_or(DEFAULT_URL), None)?;
    let token = token.or_else(|| saved.tokens.get(client.url()).cloned());
    Ok(client.with_token(token))
}

fn non_empty_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
