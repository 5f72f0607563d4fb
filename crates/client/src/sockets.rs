//! Opens the WebSockets of sessions, with the same certificates and proxy as other requests.

use regatta_model::session::{SessionQuery, SessionRequest};
use regatta_session::{Link, Message, socket_config};
use reqwest::{Method, RequestBuilder, StatusCode, header};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use crate::{Client, Error, Failure, Result};

impl Client {
    /// Opens a session in a job's task, and sends its request.
    pub async fn open_session(
        &self,
        job: &str,
        task: Option<String>,
        wanted: &SessionRequest,
    ) -> Result<Link> {
        let request = self
            .request(Method::GET, &["jobs", job, "session"])
            .query(&SessionQuery { task });
        let link = self
            .open_link(request)
            .await
            .map_err(|failure| failure.error)?;
        // If the link has broken already, its receiver tells.
        let _ = link.sender.send(Message::json(wanted)).await;
        Ok(link)
    }

    pub(crate) async fn open_link(
        &self,
        request: RequestBuilder,
    ) -> std::result::Result<Link, Failure> {
        let broken = |error| Error::from_transport(error, self.url());
        let (_, request) = request
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key())
            .build_split();
        let response = self
            .for_sockets()?
            .execute(request.map_err(broken)?)
            .await
            .map_err(broken)?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(Failure::from_response(response, self.url()).await);
        }
        let stream = response.upgrade().await.map_err(broken)?;
        Ok(Link::over(
            WebSocketStream::from_raw_socket(stream, Role::Client, Some(socket_config())).await,
        ))
    }

    /// Only HTTP/1.1 can be upgraded, and the usual client may agree on HTTP/2 with a proxy.
    fn for_sockets(&self) -> Result<reqwest::Client> {
        if self.base.scheme() == "http" {
            return Ok(self.http.clone());
        }
        let built =
            crate::http_builder(&self.base).and_then(|builder| Ok(builder.http1_only().build()?));
        built.map_err(|error| Error::Unexpected(format!("{error:#}")))
    }
}
