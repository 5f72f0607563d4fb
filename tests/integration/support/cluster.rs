//! A namespace for each test on the real cluster.

use std::path::{Path, PathBuf};

use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use super::proxy::Proxy;
use super::server::Server;
use super::{check, clean_up, column, eventually, items, setting, unique, with};

pub async fn client() -> kube::Client {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let file = Kubeconfig::read_from(setting("REGATTA_TEST_KUBECONFIG")).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
    config.default_retry = false;
    config.try_into().unwrap()
}

pub async fn call(client: &kube::Client, method: Method, path: &str, body: Value) -> kube::Result<Value> {
    let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
    client
        .request(Request::builder().method(method).uri(path).header("content-type", content_type).body(body).unwrap())
        .await
}

#[derive(Clone)]
pub struct Namespace {
    pub name: String,
    pub client: kube::Client,
    _removal: std::sync::Arc<Removal>,
}

struct Removal(String);

impl Drop for Removal {
    fn drop(&mut self) {
        clean_up(async || {
            let (client, path) = (client().await, format!("/api/v1/namespaces/{}", self.0));
            let _ = call(&client, Method::DELETE, &path, Value::Null).await;
            let _ = call(&client, Method::DELETE, &format!("{path}/pods"), json!({"gracePeriodSeconds": 1})).await;
        });
    }
}

impl Namespace {
    pub async fn create() -> Self {
        let (name, client) = (unique("test-"), client().await);
        call(&client, Method::POST, "/api/v1/namespaces", json!({"metadata": {"name": name}})).await.unwrap();
        let namespace = Self { _removal: Removal(name.clone()).into(), name, client };
        eventually(async || check(!items(&namespace.list("serviceaccounts").await).is_empty(), "no service account"))
            .await;
        namespace
    }

    /// `resource` is `pods`, `jobs/NAME`, or for other groups `kubeflow.org/v1/tfjobs`.
    pub fn path(&self, resource: &str) -> String {
        match resource.splitn(3, '/').collect::<Vec<_>>()[..] {
            [group, version, rest] if group.contains('.') => {
                format!("/apis/{group}/{version}/namespaces/{}/{rest}", self.name)
            }
            _ if resource.starts_with("jobs") => format!("/apis/batch/v1/namespaces/{}/{resource}", self.name),
            _ => format!("/api/v1/namespaces/{}/{resource}", self.name),
        }
    }

    pub async fn call(&self, method: Method, resource: &str, body: Value) -> Value {
        call(&self.client, method, &self.path(resource), body).await.unwrap()
    }

    pub async fn list(&self, resource: &str) -> Value {
        self.call(Method::GET, resource, Value::Null).await["items"].take()
    }

    pub async fn of_job(&self, resource: &str, id: &str) -> Value {
        self.list(&format!("{resource}?labelSelector=regatta.dev%2Fjob-id%3D{id}")).await
    }

    /// Waits for the job's first object of a kind to satisfy `ready`.
    pub async fn first(&self, resource: &str, id: &str, ready: impl Fn(&Value) -> bool) -> Value {
        eventually(async || {
            let found = self.of_job(resource, id).await;
            items(&found).iter().find(|object| ready(object)).cloned().ok_or(format!("{resource} of {id}: {found:#}"))
        })
        .await
    }

    pub async fn delete(&self, resource: &str, object: &Value) {
        let path = format!("{resource}/{}", super::text(&object["metadata"]["name"]));
        self.call(Method::DELETE, &path, json!({"propagationPolicy": "Background"})).await;
    }

    pub async fn is_cleared_of(&self, id: &str) {
        for resource in ["jobs", "pods", "configmaps", "secrets", "services"] {
            eventually(async || {
                let left = column(&self.of_job(resource, id).await, "/metadata/name");
                check(items(&left).is_empty(), format!("{resource} are left: {left}"))
            })
            .await;
        }
    }

    /// A server that runs its jobs here, with small default sizes.
    pub async fn server(&self, settings: Value) -> Server {
        self.server_through(Path::new(&setting("REGATTA_TEST_KUBECONFIG")), settings).await
    }

    pub async fn server_behind_proxy(&self, settings: Value) -> (Server, Proxy) {
        let proxy = Proxy::start(self.client.clone()).await;
        (self.server_through(&proxy.kubeconfig(), settings).await, proxy)
    }

    async fn server_through(&self, kubeconfig: &Path, settings: Value) -> Server {
        let cluster = json!({"backend": "kubernetes", "kubeconfig": PathBuf::from(kubeconfig), "namespace": self.name});
        let server = Server::with(with(json!({"cluster": cluster}), settings)).await;
        server.patch("/queues/default", json!({"defaults": {"cpu": "10m", "memory": "128Mi"}})).await.expect(200);
        server
    }
}
