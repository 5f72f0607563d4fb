//! Sends e-mail through the server that the settings name.

use anyhow::Context;
use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::{Address, AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use regatta_model::auth::secret::SecretString;
use regatta_model::text::{list, quoted};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Debug, PartialEq, Deserialize)]
pub struct MailSettings {
    pub url: SecretString,
    pub from: String,
    /// Mail goes only to these domains, or to any if there are none.
    #[serde(default)]
    pub domains: Vec<String>,
}

#[derive(Clone)]
pub struct Mailer {
    transport: AsyncSmtpTransport<Tokio1Executor>,
    from: Mailbox,
    domains: Vec<String>,
}

/// A message as it waits in the queue.
#[derive(Serialize, Deserialize)]
pub struct Mail {
    pub to: String,
    pub subject: String,
    pub text: String,
}

pub fn address(text: &str) -> Result<Address, String> {
    text.parse()
        .map_err(|_| format!("{} is not one e-mail address", quoted(text)))
}

impl Mailer {
    pub fn new(settings: &MailSettings) -> anyhow::Result<Self> {
        let builder = AsyncSmtpTransport::<Tokio1Executor>::from_url(&settings.url.0).context(
            "mail.url must be like smtps://USER:PASSWORD@HOST or smtp://HOST:587?tls=required",
        )?;
        Ok(Self {
            transport: builder.build(),
            from: settings
                .from
                .parse()
                .context("mail.from is not an e-mail address")?,
            domains: settings.domains.clone(),
        })
    }

    /// Checks that mail may go to an address.
    pub fn admit(&self, text: &str) -> Result<Address, String> {
        let address = address(text)?;
        let is_allowed = |domain: &String| domain.eq_ignore_ascii_case(address.domain());
        if self.domains.is_empty() || self.domains.iter().any(is_allowed) {
            return Ok(address);
        }
        Err(format!(
            "this server sends mail only to {}",
            list(self.domains.iter().map(String::as_str))
        ))
    }

    /// The id is the same at each try, so that a reader's program can drop a second copy.
    pub async fn send(&self, id: Uuid, mail: Mail) -> Result<(), String> {
        let message = Message::builder()
            .message_id(Some(format!("<{id}@{}>", self.from.email.domain())))
            .from(self.from.clone())
            .to(self.admit(&mail.to)?.into())
            .subject(mail.subject)
            .header(ContentType::TEXT_PLAIN)
            .body(mail.text)
            .map_err(|error| error.to_string())?;
        self.transport
            .send(message)
            .await
            .map(drop)
            .map_err(|error| error.to_string())
    }
}
