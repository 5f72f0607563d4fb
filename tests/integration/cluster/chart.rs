//! The Helm chart on the real cluster. Its pods have no image, so the binary runs outside with
//! their account's token.

use std::path::PathBuf;
use std::process::Command;

use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::cluster::{FIRST, Namespace, call, client_of};
use crate::support::process::{Process, regatta};
use crate::support::server::Server;
use crate::support::{check, clean_up, column, eventually, items, job, setting, text, with};

struct Release {
    own: Namespace,
    jobs: Namespace,
    objects: Vec<Value>,
    folder: TempDir,
}

/// The chart's objects for a release in this namespace.
async fn render(namespace: &str, values: Value) -> Vec<Value> {
    let defaults = json!({
        "image": {"repository": "local/regatta", "pullPolicy": "Never"},
        "existingSecret": "regatta",
        "resources": {"requests": {"cpu": "1m", "memory": "1Mi"}},
    });
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("values.json");
    std::fs::write(&file, with(defaults, values).to_string()).unwrap();
    let mut helm = Command::new(setting("REGATTA_TEST_HELM"));
    helm.args([
        "template",
        "regatta",
        concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/regatta"),
    ]);
    let rendered = Process::run(helm.args(["--namespace", namespace, "--values"]).arg(file)).await;
    assert_eq!(rendered.code, Some(0), "{}", rendered.stderr);
    rendered
        .stdout
        .split("\n---\n")
        .map(|document| serde_saphyr::from_str(document).unwrap())
        .collect()
}

impl Release {
    /// Installs the chart, and returns once Pod Security has admitted one of its pods.
    async fn install(jobs: Namespace, values: Value) -> Self {
        let own = Namespace::create().await;
        let folder = TempDir::new().unwrap();
        let restricted =
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        call(
            &own.client,
            Method::PATCH,
            &format!("/api/v1/namespaces/{}", own.name),
            restricted,
        )
        .await
        .unwrap();
        let objects = render(
            &own.name,
            with(json!({"jobNamespaces": [jobs.name]}), values),
        )
        .await;

        let release = Self {
            own,
            jobs,
            objects,
            folder,
        };
        for object in &release.objects {
            let path = format!("{}?fieldValidation=Strict", collection(object));
            call(&release.own.client, Method::POST, &path, object.clone())
                .await
                .unwrap();
        }
        eventually(async || {
            let events = column(&release.own.list("events").await, "/message");
            check(
                !items(&release.own.list("pods").await).is_empty(),
                format!("no pod was admitted: {events}"),
            )
        })
        .await;
        release
    }

    fn object(&self, kind: &str) -> &Value {
        self.objects
            .iter()
            .find(|object| object["kind"] == kind)
            .unwrap_or_else(|| panic!("there is no {kind}"))
    }

    fn pod(&self) -> &Value {
        &self.object("Deployment")["spec"]["template"]["spec"]
    }

    fn settings(&self) -> &str {
        text(&self.object("ConfigMap")["data"]["regatta.yaml"])
    }

    /// Writes a kubeconfig whose only credential is a token of the pods' service account.
    async fn kubeconfig(&self) -> PathBuf {
        let request = format!(
            "serviceaccounts/{}/token",
            text(&self.pod()["serviceAccountName"])
        );
        let token = self
            .own
            .call(Method::POST, &request, json!({"spec": {}}))
            .await;
        let mut kubeconfig = json!(Kubeconfig::read_from(setting(self.own.cluster)).unwrap());
        kubeconfig["users"] =
            json!([{"name": "chart", "user": {"token": token["status"]["token"]}}]);
        for context in kubeconfig["contexts"].as_array_mut().unwrap() {
            context["context"]["user"] = json!("chart");
        }
        let file = self.folder.path().join("kubeconfig");
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        file
    }

    async fn runs_and_cancels_jobs(&self, server: &Server, cluster: &str) {
        server.cluster_until(cluster, "/healthy", true).await;
        eventually(async || {
            let nodes = server.read(&format!("/clusters/{cluster}/nodes")).await;
            check(!items(&nodes).is_empty(), "no node is known")
        })
        .await;
        server
            .patch(
                "/queues/default",
                json!({"defaults": {"cpu": "10m", "memory": "64Mi"}}),
            )
            .await
            .expect(200);
        server
            .post("/secrets", json!({"name": "word", "value": "sesame"}))
            .await
            .expect(201);
        let parts = json!({
            "files": {"note": "from a file\n"},
            "secrets": [{"name": "word", "env": "WORD"}],
            "ports": [{"port": 8000}],
        });
        let id = server
            .run(with(job("cat note; echo ${#WORD}"), parts))
            .await;
        assert_eq!(server.log(&id, "").await, "from a file\n6\n");
        self.jobs.is_cleared_of(&id).await;

        let id = server.submit(job(["sleep", "600"])).await;
        server.reaches(&id, "running").await;
        server.act(&id, "cancel").await;
        server.reaches(&id, "cancelled").await;
        self.jobs.is_cleared_of(&id).await;
    }

    async fn is_confined(&self) {
        let file = Kubeconfig::read_from(self.kubeconfig().await).unwrap();
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
            .await
            .unwrap();
        let account = kube::Client::try_from(config).unwrap();
        self.own
            .call(
                Method::POST,
                "secrets",
                json!({"metadata": {"name": "private"}}),
            )
            .await;
        for (method, path, body) in [
            (Method::GET, self.own.path("secrets/private"), Value::Null),
            (Method::GET, self.own.path("secrets"), Value::Null),
            (Method::GET, self.jobs.path("secrets"), Value::Null),
            (Method::POST, self.own.path("jobs"), json!({})),
            (Method::POST, self.jobs.path("pods"), json!({})),
        ] {
            let answer = call(&account, method, &path, body).await;
            assert!(
                matches!(&answer, Err(kube::Error::Api(status)) if status.code == 403),
                "{path}: {answer:?}"
            );
        }
    }
}

impl Drop for Release {
    fn drop(&mut self) {
        let unscoped = self
            .objects
            .iter()
            .filter(|object| object["metadata"]["namespace"].is_null());
        let paths: Vec<_> = unscoped
            .map(|object| {
                format!(
                    "{}/{}",
                    collection(object),
                    text(&object["metadata"]["name"])
                )
            })
            .collect();
        clean_up(async || {
            let client = client_of(FIRST).await;
            for path in &paths {
                let _ = call(&client, Method::DELETE, path, Value::Null).await;
            }
        });
    }
}

/// The path at which objects like this one are created.
fn collection(object: &Value) -> String {
    let version = text(&object["apiVersion"]);
    let kind = text(&object["kind"]).to_lowercase();
    let root = if version.contains('/') { "apis" } else { "api" };
    let scope = object["metadata"]["namespace"]
        .as_str()
        .map(|name| format!("/namespaces/{name}"))
        .unwrap_or_default();
    let ending = if kind.ends_with('s') { "es" } else { "s" };
    format!("/{root}/{version}{scope}/{kind}{ending}")
}

#[tokio::test]
async fn a_server_runs_jobs_with_only_the_rights_that_the_chart_gives() {
    let ingress =
        json!({"enabled": true, "host": "regatta.example.com", "tlsSecret": "certificate"});
    let release = Release::install(
        Namespace::create().await,
        json!({"replicas": 2, "ingress": ingress}),
    )
    .await;
    assert_eq!(
        release.object("PodDisruptionBudget")["spec"]["maxUnavailable"],
        1
    );
    let settings: Value = serde_saphyr::from_str(release.settings()).unwrap();
    let server = Server::with(with(
        settings,
        json!({"cluster": {"kubeconfig": release.kubeconfig().await}}),
    ))
    .await;
    release.runs_and_cancels_jobs(&server, "default").await;
    release.is_confined().await;
}

#[tokio::test]
async fn an_executor_runs_jobs_with_only_the_rights_that_the_chart_gives() {
    let server = Server::idle().await;
    let jobs = Namespace::create().await;
    let cluster = server
        .post("/clusters", json!({"name": "west", "namespace": jobs.name}))
        .await
        .expect(201);
    let release =
        Release::install(jobs, json!({"mode": "executor", "serverUrl": server.url})).await;
    let settings = release.folder.path().join("regatta.yaml");
    std::fs::write(&settings, release.settings()).unwrap();
    let mut command = regatta(release.folder.path());
    for argument in items(&release.pod()["containers"][0]["args"])
        .iter()
        .map(text)
    {
        match argument.split_once('=') {
            Some(("--config", _)) => command.arg("--config").arg(&settings),
            Some(("--listen", _)) => command.arg("--listen=127.0.0.1:0"),
            _ => command.arg(argument),
        };
    }
    command
        .env("KUBECONFIG", release.kubeconfig().await)
        .env("REGATTA_TOKEN", text(&cluster["token"]));
    let _executor = Process::spawn(&mut command);
    release.runs_and_cancels_jobs(&server, "west").await;
    release.is_confined().await;
}

async fn ingress_annotations(own: Value) -> Value {
    let ingress = json!({"enabled": true, "host": "regatta.example.com", "annotations": own});
    let objects = render("regatta", json!({"ingress": ingress})).await;
    let ingress = objects
        .iter()
        .find(|object| object["kind"] == "Ingress")
        .unwrap();
    ingress["metadata"]["annotations"].clone()
}

#[tokio::test]
async fn the_ingress_lets_the_largest_body_through_unless_the_user_says_otherwise() {
    const INGRESS_NGINX: &str = "nginx.ingress.kubernetes.io/proxy-body-size";
    const F5_NGINX: &str = "nginx.org/client-max-body-size";
    let added = ingress_annotations(json!({"team": "vision"})).await;
    assert_eq!(
        added,
        json!({INGRESS_NGINX: "64m", F5_NGINX: "64m", "team": "vision"})
    );
    let overridden = ingress_annotations(json!({INGRESS_NGINX: "8m", F5_NGINX: null})).await;
    assert_eq!(overridden, json!({INGRESS_NGINX: "8m"}));
}
