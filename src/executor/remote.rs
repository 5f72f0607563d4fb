//! The server, reached over HTTP.

use async_trait::async_trait;
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::client::{Client, Error};
use crate::model::protocol::{
    Ack, Claim, ControlPlane, Fence, LeaseRequest, LeaseResponse, LogBatch, ProtocolError, Report, Tenure,
};

pub struct Remote(pub Client);

impl Remote {
    async fn call<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T, ProtocolError> {
        let request = self.0.request(Method::POST, &["executor", route]).json(body);
        let response = self.0.send_once(request).await.map_err(|error| match error {
            Error::Refused(problem) if problem.code == "fenced" => ProtocolError::Fenced,
            Error::Refused(problem) if ["unauthenticated", "executor_refused"].contains(&problem.code.as_str()) => {
                ProtocolError::Refused(problem.detail)
            }
            other => ProtocolError::Unavailable(other.to_string()),
        })?;
        response.json().await.map_err(|error| ProtocolError::Unavailable(format!("{:#}", anyhow::Error::from(error))))
    }
}

#[async_trait]
impl ControlPlane for Remote {
    async fn claim(&self, request: &Claim) -> Result<Option<Tenure>, ProtocolError> {
        self.call("claim", request).await
    }

    async fn resign(&self, fence: Fence) -> Result<(), ProtocolError> {
        self.call("resign", &fence).await
    }

    async fn lease(&self, fence: Fence, request: &LeaseRequest) -> Result<LeaseResponse, ProtocolError> {
        self.call("lease", &(fence, request)).await
    }

    async fn report(&self, fence: Fence, reports: &[Report]) -> Result<Vec<Ack>, ProtocolError> {
        self.call("report", &(fence, reports)).await
    }

    async fn append_logs(&self, fence: Fence, batch: &LogBatch) -> Result<Ack, ProtocolError> {
        self.call("logs", &(fence, batch)).await
    }
}
