//! Logging in and out.

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;

use regatta_client::{Client, Error};
use regatta_model::auth::secret::SecretString;
use regatta_model::auth::{self, Credentials, User};
use reqwest::Method;

use super::SavedLogins;
use super::output::note;

#[derive(clap::Args)]
pub struct Login {
    /// The server [default: REGATTA_URL, or the last one used]
    url: Option<String>,
    #[arg(short, long)]
    username: Option<String>,
    /// Read the password from stdin, as happens anyway when that is not a terminal
    #[arg(long)]
    password_stdin: bool,
    /// Read an API token in place of a name and password
    #[arg(long, conflicts_with = "username")]
    with_token: bool,
}

impl Login {
    pub async fn run(self, configured: &Client) -> anyhow::Result<ExitCode> {
        let anonymous = Client::new(self.url.as_deref().unwrap_or(configured.url()), None)?;
        let token = if self.with_token {
            self.ask_secret("Token: ")?
        } else {
            let username = self
                .username
                .clone()
                .map_or_else(|| ask("Username: "), Ok)?;
            let credentials = Credentials {
                username,
                password: SecretString(self.ask_secret("Password: ")?),
            };
            anonymous
                .fetch::<auth::Login>(anonymous.post(&["login"]).json(&credentials))
                .await?
                .token
        };
        let user: User = Client::new(anonymous.url(), Some(token.clone()))?
            .get(&["me"])
            .await?;
        SavedLogins::remember(anonymous.url(), Some(token))?;
        note(format!("logged in to {} as {}", anonymous.url(), user.name));
        Ok(ExitCode::SUCCESS)
    }

    fn ask_secret(&self, prompt: &str) -> std::io::Result<String> {
        if stdin().is_terminal() && !self.password_stdin {
            rpassword::prompt_password(prompt)
        } else {
            ask(prompt)
        }
    }
}

fn ask(prompt: &str) -> std::io::Result<String> {
    if stdin().is_terminal() {
        eprint!("{prompt}");
    }
    stdin().lines().next().unwrap_or(Ok(String::new()))
}

/// Only a saved token is revoked: one in `REGATTA_TOKEN` may be in use elsewhere.
pub async fn logout(configured: &Client) -> anyhow::Result<ExitCode> {
    if let Some(token) = SavedLogins::load()?.tokens.remove(configured.url()) {
        let client = Client::new(configured.url(), Some(token))?;
        match client
            .send(client.request(Method::DELETE, &["tokens", "current"]))
            .await
        {
            Err(Error::Refused(problem)) if problem.status == 401 => {}
            answer => drop(answer?),
        }
        SavedLogins::remember(client.url(), None)?;
    }
    note(format!("logged out of {}", configured.url()));
    Ok(ExitCode::SUCCESS)
}
