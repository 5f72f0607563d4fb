//! The bucket in S3 that holds blobs and logs, where one is configured.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{ObjectStoreExt, RetryConfig};
use serde::Deserialize;
use url::Url;
use uuid::Uuid;

use crate::app::{Error, Result};

/// Callers repeat their requests anyway, and should hear of an outage soon.
const RETRY_FOR: Duration = Duration::from_secs(5);

/// The `storage` section of the settings.
#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Storage {
    pub url: String,
    #[serde(default)]
    pub endpoint: Option<String>,
}

#[derive(Clone)]
pub struct Objects {
    bucket: Arc<AmazonS3>,
    prefix: Path,
}

impl Objects {
    /// Takes credentials and the region from the usual `AWS_*` variables. It makes no request.
    pub fn new(storage: &Storage) -> anyhow::Result<Self> {
        let advice = "storage.url must be like s3://BUCKET/PREFIX";
        let url = Url::parse(&storage.url).context(advice)?;
        ensure!(url.scheme() == "s3", advice);
        let retry = RetryConfig {
            retry_timeout: RETRY_FOR,
            ..RetryConfig::default()
        };
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(url.host_str().context(advice)?)
            .with_retry(retry);
        if let Some(endpoint) = &storage.endpoint {
            builder = builder
                .with_endpoint(endpoint)
                .with_allow_http(endpoint.starts_with("http://"));
        }
        Ok(Self {
            bucket: Arc::new(
                builder
                    .build()
                    .context("cannot use the setting `storage`")?,
            ),
            prefix: Path::from_url_path(url.path()).context(advice)?,
        })
    }

    /// Each upload has a key of its own. So removing an old object can never remove a new one with
    /// the same content.
    pub(in crate::app) fn new_key(&self, folder: &str, stem: &str) -> String {
        let name = format!("{stem}-{}", Uuid::new_v4().simple());
        self.prefix.clone().join(folder).join(name).into()
    }

    pub(in crate::app) async fn put(&self, key: &str, content: Bytes) -> Result<()> {
        self.bucket
            .put(&path_of(key)?, content.into())
            .await
            .map_err(from_store)?;
        Ok(())
    }

    pub(super) async fn get(&self, key: &str) -> Result<Bytes> {
        let object = self.bucket.get(&path_of(key)?).await.map_err(from_store)?;
        object.bytes().await.map_err(from_store)
    }

    pub(in crate::app) async fn get_range(&self, key: &str, bytes: Range<u64>) -> Result<Bytes> {
        self.bucket
            .get_range(&path_of(key)?, bytes)
            .await
            .map_err(from_store)
    }

    pub(super) async fn delete(&self, key: &str) -> Result<()> {
        match self.bucket.delete(&path_of(key)?).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(error) => Err(from_store(error)),
        }
    }
}

fn path_of(key: &str) -> Result<Path> {
    Path::parse(key).map_err(Error::internal)
}

fn from_store(error: object_store::Error) -> Error {
    match error {
        object_store::Error::NotFound { .. } => Error::internal(error),
        _ => Error::unavailable(error),
    }
}
