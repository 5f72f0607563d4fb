//! The Helm chart on the real cluster, with its pods running the binary under test.

use std::path::PathBuf;
use std::process::Command;

use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};
use reqwest::Url;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::api::Api;
use crate::support::cluster::{FIRST, Namespace, call, client_of};
use crate::support::database::Database;
use crate::support::image::regatta_image;
use crate::support::process::Process;
use crate::support::project::Project;
use crate::support::relay::Relay;
use crate::support::server::{PASSWORD, Server};
use crate::support::{check, clean_up, column, eventually, items, job, setting, text, with};

/// Pods reach this machine only at the address of their bridge.
const BRIDGE: &str = "10.213.0.1";

struct Release {
    own: Namespace,
    jobs: Namespace,
    objects: Vec<Value>,
    folder: TempDir,
    _to_api_server: Relay,
}

/// Opens a way for pods to a server on loopback, and gives that server's URL for them.
async fn for_pods(url: &str) -> (Relay, Url) {
    let mut url: Url = url.parse().unwrap();
    let address = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap());
    let relay = Relay::listening_on(BRIDGE, &address).await;
    url.set_host(Some(BRIDGE)).unwrap();
    url.set_port(Some(relay.port)).unwrap();
    (relay, url)
}

/// The chart's objects for a release in this namespace.
async fn render(namespace: &str, values: Value) -> Vec<Value> {
    let defaults = json!({
        "image": {"repository": "local/regatta", "tag": "1", "pullPolicy": "Never"},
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
    /// Installs the chart under the strictest level of Pod Security, and waits until a pod is ready.
    async fn install(jobs: Namespace, secret: Value, values: Value) -> Self {
        regatta_image().await;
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
        let secret = json!({"metadata": {"name": "regatta"}, "stringData": secret});
        own.call(Method::POST, "secrets", secret).await;
        // The cluster has no kube-proxy, so the API server's Service leads nowhere.
        let kubeconfig = json!(Kubeconfig::read_from(setting(own.cluster)).unwrap());
        let (to_api_server, _) =
            for_pods(text(&kubeconfig["clusters"][0]["cluster"]["server"])).await;
        let env = json!([
            {"name": "KUBERNETES_SERVICE_HOST", "value": BRIDGE},
            {"name": "KUBERNETES_SERVICE_PORT", "value": to_api_server.port.to_string()},
        ]);
        let values = with(
            json!({"jobNamespaces": [jobs.name], "extraEnv": env}),
            values,
        );
        let objects = render(&own.name, values).await;

        let release = Self {
            own,
            jobs,
            objects,
            folder,
            _to_api_server: to_api_server,
        };
        for object in &release.objects {
            let path = format!("{}?fieldValidation=Strict", collection(object));
            call(&release.own.client, Method::POST, &path, object.clone())
                .await
                .unwrap();
        }
        release.ready_address().await;
        release
    }

    async fn ready_address(&self) -> String {
        eventually(async || {
            let pods = self.own.list("pods").await;
            let is_ready = |pod: &&Value| pod["status"]["containerStatuses"][0]["ready"] == true;
            match items(&pods).iter().find(is_ready) {
                Some(pod) => Ok(format!("http://{}:8999", text(&pod["status"]["podIP"]))),
                None => Err(column(&self.own.list("events").await, "/message").to_string()),
            }
        })
        .await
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

    async fn runs_and_cancels_jobs(&self, server: &Api, cluster: &str) {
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

        let project = Project::with(&[("src/word", "sent\n")]);
        let id = project
            .submit(server, "--code src --outputs out", "cat word word > out")
            .await;
        server.reaches(&id, "succeeded").await;
        project.ok(server, &["download", &id]).await;
        assert_eq!(project.read("out"), "sent\nsent\n");
        let status = server.read(&format!("/clusters/{cluster}")).await["agentStatus"].take();
        assert_eq!(status, json!({"available": true, "troubles": []}));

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
    let database = Database::create().await;
    let (_to_database, url) = for_pods(&database.url).await;
    let secret =
        json!({"databaseUrl": url.as_str(), "secretKey": "k".repeat(32), "rootPassword": PASSWORD});
    let ingress =
        json!({"enabled": true, "host": "regatta.example.com", "tlsSecret": "certificate"});
    let values = json!({"replicas": 2, "ingress": ingress});
    let release = Release::install(Namespace::create().await, secret, values).await;
    assert_eq!(
        release.object("PodDisruptionBudget")["spec"]["maxUnavailable"],
        1
    );

    let server = Api::log_in(&release.ready_address().await, "root", PASSWORD).await;
    release.runs_and_cancels_jobs(&server, "default").await;
    for (agent, installer) in [
        (json!(true), json!("regatta-agent")),
        (json!(null), json!(null)),
    ] {
        let id = server
            .submit(with(job(["sleep", "600"]), json!({"agent": agent})))
            .await;
        let pod = release.jobs.first("pods", &id, |_| true).await;
        assert_eq!(pod["spec"]["initContainers"][0]["name"], installer);
        assert_eq!(
            pod["spec"]["containers"][0]["command"][0],
            "/regatta/agent/regatta-agent"
        );
    }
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
    let (_to_server, url) = for_pods(&server.url).await;
    let values = json!({
        "mode": "executor",
        "serverUrl": url.as_str(),
        "agentFromImage": false,
        "settings": {"executor": {"resync": "5s", "watchTimeout": "2s"}},
    });
    let release = Release::install(jobs, json!({"token": cluster["token"]}), values).await;
    release.runs_and_cancels_jobs(&server, "west").await;
    eventually(async || {
        let agents = release
            .jobs
            .list("configmaps?labelSelector=regatta.dev%2Fagent")
            .await;
        check(items(&agents).is_empty(), "the agent's ConfigMaps are left")
    })
    .await;
    release.is_confined().await;

    // An installation whose roles are older than the agent still runs what it ran before.
    let role = release.object("Role");
    let mut rules = items(&role["rules"]).to_vec();
    rules.retain(|rule| rule["resources"] != json!(["pods/exec", "pods/portforward"]));
    let path = format!("{}/{}", collection(role), text(&role["metadata"]["name"]));
    call(
        &release.own.client,
        Method::PATCH,
        &path,
        json!({"rules": rules}),
    )
    .await
    .unwrap();
    eventually(async || {
        let status = server.read("/clusters/west").await["agentStatus"].to_string();
        check(status.contains("`create` and `get` on pods/exec"), status)
    })
    .await;
    server.run(job("true")).await;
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
