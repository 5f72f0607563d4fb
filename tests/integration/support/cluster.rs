//! A namespace for each test on the real cluster.

use std::path::{Path, PathBuf};

use futures::{AsyncBufReadExt, StreamExt};
use http::{Method, Request};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use super::database::Database;
use super::process::{BINARY, Process, command_at};
use super::proxy::Proxy;
use super::server::Server;
use super::{check, clean_up, column, eventually, items, setting, unique, with};

pub const FIRST: &str = "REGATTA_TEST_KUBECONFIG";
/// The second cluster has no node of its own.
pub const SECOND: &str = "REGATTA_TEST_SECOND_KUBECONFIG";

pub async fn client_of(cluster: &str) -> kube::Client {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let file = Kubeconfig::read_from(setting(cluster)).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .unwrap();
    config.default_retry = false;
    config.try_into().unwrap()
}

pub async fn call(
    client: &kube::Client,
    method: Method,
    path: &str,
    body: Value,
) -> kube::Result<Value> {
    let content_type = if method == Method::PATCH {
        "application/merge-patch+json"
    } else {
        "application/json"
    };
    let body = if body.is_null() {
        Vec::new()
    } else {
        body.to_string().into_bytes()
    };
    let request = Request::builder()
        .method(method)
        .uri(path)
        .header("content-type", content_type)
        .body(body)
        .unwrap();
    client.request(request).await
}

/// One event of a watch.
pub struct Change {
    pub object: Value,
    pub is_removal: bool,
}

#[derive(Clone)]
pub struct Namespace {
    pub name: String,
    pub cluster: &'static str,
    pub client: kube::Client,
    _removal: std::sync::Arc<Removal>,
}

/// Deletes a namespace and its pods once the last clone of its [`Namespace`] is dropped.
struct Removal {
    namespace: String,
    cluster: &'static str,
}

impl Drop for Removal {
    fn drop(&mut self) {
        clean_up(async || {
            let client = client_of(self.cluster).await;
            let path = format!("/api/v1/namespaces/{}", self.namespace);
            let _ = call(&client, Method::DELETE, &path, Value::Null).await;
            let _ = call(
                &client,
                Method::DELETE,
                &format!("{path}/pods"),
                json!({"gracePeriodSeconds": 1}),
            )
            .await;
        });
    }
}

impl Namespace {
    pub async fn create() -> Self {
        Self::create_in(FIRST).await
    }

    pub async fn create_in(cluster: &'static str) -> Self {
        let name = unique("test-");
        let client = client_of(cluster).await;
        call(
            &client,
            Method::POST,
            "/api/v1/namespaces",
            json!({"metadata": {"name": name}}),
        )
        .await
        .unwrap();
        let removal = Removal {
            namespace: name.clone(),
            cluster,
        };
        let namespace = Self {
            _removal: removal.into(),
            cluster,
            name,
            client,
        };
        eventually(async || {
            check(
                !items(&namespace.list("serviceaccounts").await).is_empty(),
                "no service account",
            )
        })
        .await;
        namespace
    }

    /// `resource` is `pods`, `jobs/NAME`, or for other groups `kubeflow.org/v1/tfjobs`.
    pub fn path(&self, resource: &str) -> String {
        match resource.splitn(3, '/').collect::<Vec<_>>()[..] {
            [group, version, rest] if group.contains('.') => {
                format!("/apis/{group}/{version}/namespaces/{}/{rest}", self.name)
            }
            _ if resource.starts_with("jobs") => {
                format!("/apis/batch/v1/namespaces/{}/{resource}", self.name)
            }
            _ => format!("/api/v1/namespaces/{}/{resource}", self.name),
        }
    }

    pub async fn call(&self, method: Method, resource: &str, body: Value) -> Value {
        call(&self.client, method, &self.path(resource), body)
            .await
            .unwrap()
    }

    pub async fn list(&self, resource: &str) -> Value {
        self.call(Method::GET, resource, Value::Null).await["items"].take()
    }

    pub async fn of_job(&self, resource: &str, id: &str) -> Value {
        self.list(&format!(
            "{resource}?labelSelector=regatta.dev%2Fjob-id%3D{id}"
        ))
        .await
    }

    /// Waits for the job's first object of a kind to satisfy `ready`.
    pub async fn first(&self, resource: &str, id: &str, ready: impl Fn(&Value) -> bool) -> Value {
        eventually(async || {
            let found = self.of_job(resource, id).await;
            items(&found)
                .iter()
                .find(|object| ready(object))
                .cloned()
                .ok_or(format!("{resource} of {id}: {found:#}"))
        })
        .await
    }

    pub async fn delete(&self, resource: &str, object: &Value) {
        let path = format!("{resource}/{}", super::text(&object["metadata"]["name"]));
        self.call(
            Method::DELETE,
            &path,
            json!({"propagationPolicy": "Background"}),
        )
        .await;
    }

    pub async fn is_cleared_of(&self, id: &str) {
        for resource in ["jobs", "pods", "configmaps", "secrets", "services"] {
            eventually(async || {
                let left = column(&self.of_job(resource, id).await, "/metadata/name");
                check(
                    items(&left).is_empty(),
                    format!("{resource} are left: {left}"),
                )
            })
            .await;
        }
    }

    /// Gives a `User`, `Group` or `ServiceAccount` every right in this namespace.
    pub async fn admit(&self, kind: &str, name: &str) {
        let role = json!({
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": "ClusterRole",
            "name": "cluster-admin",
        });
        let binding = json!({
            "metadata": {"name": name},
            "roleRef": role,
            "subjects": [{"kind": kind, "name": name}],
        });
        self.call(
            Method::POST,
            "rbac.authorization.k8s.io/v1/rolebindings",
            binding,
        )
        .await;
    }

    /// Calls `seen` with each object that exists and then with each change, until the future is
    /// dropped.
    pub async fn watch(&self, resource: &str, mut seen: impl FnMut(Change)) {
        let list = self.call(Method::GET, resource, Value::Null).await;
        for object in items(&list) {
            seen(Change {
                object: object.clone(),
                is_removal: false,
            });
        }
        let mut version = super::text(&list["metadata"]["resourceVersion"]).to_owned();
        loop {
            let request = Request::get(format!(
                "{}?watch=true&allowWatchBookmarks=true&resourceVersion={version}",
                self.path(resource)
            ));
            let mut lines = self
                .client
                .request_stream(request.body(Vec::new()).unwrap())
                .await
                .unwrap()
                .lines();
            while let Some(Ok(line)) = lines.next().await {
                let mut event: Value = serde_json::from_str(&line).unwrap();
                assert_ne!(event["type"], "ERROR", "{event}");
                version = super::text(&event["object"]["metadata"]["resourceVersion"]).to_owned();
                if event["type"] != "BOOKMARK" {
                    seen(Change {
                        object: event["object"].take(),
                        is_removal: event["type"] == "DELETED",
                    });
                }
            }
        }
    }

    /// Starts a server that runs its jobs here, with small default sizes.
    pub async fn server(&self, settings: Value) -> Server {
        self.server_through(
            Database::create().await,
            Path::new(&setting(self.cluster)),
            settings,
        )
        .await
    }

    /// Starts `regatta executor` for this namespace's cluster.
    pub fn executor(&self, server: &Server, url: &str, token: &Value) -> Process {
        self.executor_of_binary(Path::new(BINARY), server, url, token)
    }

    pub fn executor_of_binary(
        &self,
        binary: &Path,
        server: &Server,
        url: &str,
        token: &Value,
    ) -> Process {
        let mut command = command_at(binary, server.home());
        command
            .arg("executor")
            .env("REGATTA_URL", url)
            .env("REGATTA_TOKEN", super::text(token));
        Process::spawn(command.env("KUBECONFIG", setting(self.cluster)))
    }

    /// Starts a server that leaves this namespace's cluster to a remote executor, whose token it gives.
    pub async fn remote_server(&self, settings: Value) -> (Server, Value) {
        let server = Server::with(with(json!({"cluster": {"backend": "none"}}), settings)).await;
        let cluster = json!({"name": "far", "namespace": self.name, "operators": "never"});
        let token = server.post("/clusters", cluster).await.expect(201)["token"].take();
        let defaults = json!({"defaults": {"cpu": "10m", "memory": "128Mi"}});
        server.patch("/queues/default", defaults).await.expect(200);
        (server, token)
    }

    pub async fn server_behind_proxy(&self, settings: Value) -> (Server, Proxy) {
        let proxy = Proxy::start(self.client.clone()).await;
        let server = self
            .server_through(Database::create().await, &proxy.kubeconfig(), settings)
            .await;
        // A fault that came before the executor's first look at the nodes would keep every job
        // waiting.
        server.cluster_until("default", "/healthy", true).await;
        (server, proxy)
    }

    pub async fn server_through(
        &self,
        database: Database,
        kubeconfig: &Path,
        settings: Value,
    ) -> Server {
        let cluster = json!({
            "backend": "kubernetes",
            "kubeconfig": PathBuf::from(kubeconfig),
            "namespace": self.name,
        });
        let server = Server::on(database, with(json!({"cluster": cluster}), settings)).await;
        server
            .patch(
                "/queues/default",
                json!({"defaults": {"cpu": "10m", "memory": "128Mi"}}),
            )
            .await
            .expect(200);
        server
    }
}
