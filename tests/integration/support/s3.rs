//! A real S3 server on loopback, which is SeaweedFS. It has the bucket `regatta`.

use std::net::TcpListener;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::process::Process;
use super::{eventually, setting};

const PORT_FLAGS: [&str; 8] = [
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
    "s3.port.grpc",
    "s3.port",
];

pub struct S3 {
    pub url: String,
    http: reqwest::Client,
    _process: Process,
    _folder: TempDir,
}

impl S3 {
    pub async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let listeners = PORT_FLAGS.map(|_| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port());
        let key = json!({"accessKey": "test", "secretKey": "test"});
        let identities = json!({"identities": [
        {"name": "anonymous", "actions": ["Admin"]},
        {"name": "regatta", "credentials": [key], "actions": ["Read", "Write", "List"]},
        ]});
        std::fs::write(folder.path().join("s3.json"), identities.to_string()).unwrap();
        let mut command = Command::new(format!("{}/weed", setting("REGATTA_TEST_TOOLS")));
        command
            .env_clear()
            .current_dir(&folder)
            .args([
                "server",
                "-s3",
                "-dir=.",
                "-ip=127.0.0.1",
                "-ip.bind=127.0.0.1",
            ])
            .args([
                "-master.telemetry=false",
                "-s3.port.iceberg=0",
                "-s3.config=s3.json",
            ])
            .args(["-master.volumeSizeLimitMB=64", "-volume.max=20"])
            .args(
                PORT_FLAGS
                    .iter()
                    .zip(ports)
                    .map(|(flag, port)| format!("-{flag}={port}")),
            );
        let s3 = Self {
            url: format!("http://127.0.0.1:{}", ports.last().unwrap()),
            http: reqwest::Client::builder()
                .no_proxy()
                .tls_certs_only([])
                .build()
                .unwrap(),
            _process: Process::spawn(&mut command),
            _folder: folder,
        };
        for path in ["regatta", "regatta/ready"] {
            eventually(async || {
                let answer = s3
                    .http
                    .put(format!("{}/{path}", s3.url))
                    .body("")
                    .send()
                    .await;
                answer
                    .and_then(reqwest::Response::error_for_status)
                    .map_err(|error| error.to_string())
            })
            .await;
        }
        s3
    }

    pub async fn count_objects(&self, prefix: &str) -> usize {
        let url = format!("{}/regatta?list-type=2&prefix={prefix}", self.url);
        let listing = self
            .http
            .get(url)
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap();
        listing.text().await.unwrap().matches("<Key>").count()
    }
}
