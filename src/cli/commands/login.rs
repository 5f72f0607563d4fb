//! `regatta login`, `logout`, `whoami` and `passwd`.

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::ensure;
use regatta_client::{Client, Error};
use regatta_model::auth::secret::SecretString;
use regatta_model::auth::{self, Credentials, TOKEN_PREFIX, User, terminal_code};
use regatta_model::storage::Digest;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cli::output::{Output, note};
use crate::cli::saved_logins::SavedLogins;
use crate::cli::table::{align, cell};

const LONGEST_WAIT_FOR_BROWSER: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Login {
    /// The server [default: REGATTA_URL, or the last one used]
    url: Option<String>,
    /// Your name, which is otherwise asked for
    #[arg(short, long)]
    username: Option<String>,
    /// Read the password from stdin, as happens anyway when that is not a terminal
    #[arg(long)]
    password_stdin: bool,
    /// Read an API token in place of a name and password
    #[arg(long, conflicts_with = "username")]
    with_token: bool,
    /// Log in through a browser, on any machine, as single sign-on needs
    #[arg(long, conflicts_with_all = ["username", "with_token", "password_stdin"])]
    sso: bool,
}

impl Login {
    pub async fn run(self, configured: &Client) -> anyhow::Result<ExitCode> {
        let anonymous = Client::new(self.url.as_deref().unwrap_or(configured.url()), None)?;
        let url = anonymous.url();
        let token = if self.with_token {
            self.ask_secret("Token: ")?
        } else if self.sso {
            log_in_through_browser(url).await?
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

    fn ask_secret(&self, prompt: &str) -> std::io::Result<String> {
        if self.password_stdin {
            ask(prompt)
        } else {
            ask_unseen(prompt)
        }
    }
}

/// Makes a token, and waits until its user has approved that token's digest in a browser. The token itself
/// is never in a link.
async fn log_in_through_browser(url: &str) -> anyhow::Result<String> {
    let mut secret = [0; 32];
    aws_lc_rs::rand::fill(&mut secret)?;
    let token = format!("{TOKEN_PREFIX}{}", hex::encode(secret));
    let digest = Digest::of(token.as_bytes());
    let client = Client::new(url, Some(token.clone()))?;
    note(format!("open {url}/terminal?digest={}", digest.as_str()));
    note(format!(
        "that page has to show the code {}",
        terminal_code(digest.as_str())
    ));
    let began = Instant::now();
    loop {
        match client.get::<User>(&["me"]).await {
            Ok(_) => return Ok(token),
            Err(Error::Refused(problem)) if problem.status == 401 => {}
            Err(error) => return Err(error.into()),
        }
        ensure!(
            began.elapsed() < LONGEST_WAIT_FOR_BROWSER,
            "nobody has approved the login within ten minutes"
        );
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Reads a line, which a terminal does not echo.
fn ask_unseen(prompt: &str) -> std::io::Result<String> {
    if stdin().is_terminal() {
        rpassword::prompt_password(prompt)
    } else {
        ask(prompt)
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

pub async fn whoami(client: &Client, output: &Output) -> anyhow::Result<ExitCode> {
    let answer: Value = client.get(&["me"]).await?;
    let user = User::deserialize(&answer)?;
    let grants: Vec<Value> = client.list(&["grants"], &(), usize::MAX).await?;
    let is_own = |grant: &&Value| {
        grant["user"] == *user.name || user.groups.iter().any(|group| grant["group"] == **group)
    };
    let describe = |grant: &Value| format!("{} on {}", cell(&grant["role"]), cell(&grant["queue"]));
    let mut roles: Vec<String> = grants.iter().filter(is_own).map(describe).collect();
    roles.extend(user.admin.then(|| "administrator".to_owned()));
    output.print(&answer, || {
        Ok(align(&[
            vec!["User:".to_owned(), user.name.clone()],
            vec!["Server:".to_owned(), client.url().to_owned()],
            vec!["Groups:".to_owned(), cell(&answer["groups"])],
            vec!["Roles:".to_owned(), cell(&json!(roles))],
        ]))
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Without a terminal, this reads the present password and the new one as two lines.
pub async fn change_password(client: &Client) -> anyhow::Result<ExitCode> {
    let user: User = client.get(&["me"]).await?;
    let present = ask_unseen("Present password: ")?;
    let new = ask_unseen("New password: ")?;
    if stdin().is_terminal() {
        ensure!(
            ask_unseen("New password again: ")? == new,
            "the two differ, so nothing is changed"
        );
    }
    let request = client.request(Method::PATCH, &["users", &user.name]);
    client
        .send(request.json(&json!({"currentPassword": present, "password": new})))
        .await?;
    note(format!(
        "the password of {} is changed, and its other logins have ended",
        user.name
    ));
    Ok(ExitCode::SUCCESS)
}
