//! The HTTP client for calls to webhooks, Prometheus and the issuer of single sign-on.

use std::sync::{Arc, OnceLock};

use reqwest::Client;
use reqwest::redirect::Policy;

/// The client is made on first use, since loading certificates takes time.
#[derive(Clone, Default)]
pub struct OutboundHttp(Arc<OnceLock<Result<Client, String>>>);

impl OutboundHttp {
    pub fn client(&self) -> Result<&Client, String> {
        let client = self.0.get_or_init(|| {
            // A redirect could lead anywhere, so none is followed.
            let builder = Client::builder()
                .redirect(Policy::none())
                .user_agent("regatta");
            builder.build().map_err(|error| error.to_string())
        });
        client.as_ref().map_err(String::clone)
    }
}

/// Says why a request got no answer. The outer errors are left out, since they repeat the URL.
pub fn root_cause(error: reqwest::Error) -> String {
    anyhow::Error::from(error).root_cause().to_string()
}
