//! `regatta login` and `regatta logout`.

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;

use regatta_client::{Client, Error};
use regatta_model::auth::secret::SecretString;
use regatta_model::auth::{self, Credentials, User};
use reqwest::Method;

use crate::cli::output::note;
use crate::cli::saved_logins::SavedLogins;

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
        let url = anonymous.url();
        let token = if self.with_token {
            self.ask_secret("Token: ")?
        } else {
            self.log_in_with_password(&anonymous).await?
        };

        // The token is saved only once the server has accepted it.
        let logged_in = Client::new(url, Some(token.clone()))?;
        let user: User = logged_in.get(&["me"]).await?;
        SavedLogins::remember(url, Some(token))?;
        note(format!("logged in to {url} as {}", user.name));
        Ok(ExitCode::SUCCESS)
    }

    /// Asks for the credentials that the arguments do not give, and trades them for a token.
    async fn log_in_with_password(&self, anonymous: &Client) -> anyhow::Result<String> {
        let username = match &self.username {
            Some(username) => username.clone(),
            None => ask("Username: ")?,
        };
        let password = SecretString(self.ask_secret("Password: ")?);
        let credentials = Credentials { username, password };
        let request = anonymous.post(&["login"]).json(&credentials);
        let login: auth::Login = anonymous.fetch(request).await?;
        Ok(login.token)
    }

    /// Reads a line, which a terminal does not echo.
    fn ask_secret(&self, prompt: &str) -> std::io::Result<String> {
        if stdin().is_terminal() && !self.password_stdin {
            rpassword::prompt_password(prompt)
        } else {
            ask(prompt)
        }
    }
}

/// Reads a line from stdin. The prompt is shown only if that is a terminal.
fn ask(prompt: &str) -> std::io::Result<String> {
    if stdin().is_terminal() {
        eprint!("{prompt}");
    }
    let line = stdin().lines().next().transpose()?;
    Ok(line.unwrap_or_default())
}

/// Revokes and forgets the saved token. One in `REGATTA_TOKEN` is left alone, since it may be in
/// use elsewhere.
pub async fn logout(configured: &Client) -> anyhow::Result<ExitCode> {
    let mut saved = SavedLogins::load()?;
    if let Some(token) = saved.tokens.remove(configured.url()) {
        let client = Client::new(configured.url(), Some(token))?;
        let request = client.request(Method::DELETE, &["tokens", "current"]);
        match client.send(request).await {
            Ok(_) => {}
            // The token has expired, or has been revoked already.
            Err(Error::Refused(problem)) if problem.status == 401 => {}
            Err(error) => return Err(error.into()),
        }
        SavedLogins::remember(client.url(), None)?;
    }
    note(format!("logged out of {}", configured.url()));
    Ok(ExitCode::SUCCESS)
}
