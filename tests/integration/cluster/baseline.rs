//! The pod policy beside Kubernetes' own baseline Pod Security Standard. No pod is created: all are
//! dry runs.

use std::collections::BTreeMap;

use http::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::support::cluster::{Namespace, call};
use crate::support::server::Server;
use crate::support::{IMAGE, assert_holds, job, with};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Case {
    annotations: Map<String, Value>,
    spec: Map<String, Value>,
    container: Map<String, Value>,
    needs: Option<String>,
    exception: Option<String>,
}

impl Case {
    /// Makes two pods: one with the case's container as its main one, and one with it as a sidecar.
    fn pods(&self) -> [Value; 2] {
        let container = with(
            json!({"name": "main", "image": IMAGE}),
            json!(self.container),
        );
        let sidecar = with(container.clone(), json!({"restartPolicy": "Always"}));
        let as_main = json!({"containers": [container]});
        let as_sidecar =
            json!({"initContainers": [sidecar], "containers": [{"name": "other", "image": IMAGE}]});
        [as_main, as_sidecar].map(|containers| {
            let metadata = json!({"name": "case", "annotations": self.annotations});
            json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": metadata,
                "spec": with(containers, json!(self.spec)),
            })
        })
    }
}

async fn kubernetes_refuses(namespace: &Namespace, pod: &Value) -> bool {
    match call(
        &namespace.client,
        Method::POST,
        &namespace.path("pods?dryRun=All"),
        pod.clone(),
    )
    .await
    {
        Ok(_) => false,
        Err(kube::Error::Api(status)) if status.message.contains("violates PodSecurity") => true,
        // An API server without `--allow-privileged` refuses such pods before it applies the
        // standard.
        Err(kube::Error::Api(status))
            if status.message.contains("disallowed by cluster policy") =>
        {
            true
        }
        Err(error) => panic!("{pod} is refused for another reason: {error}"),
    }
}

#[tokio::test]
async fn the_default_policy_refuses_what_the_baseline_standard_refuses() {
    let namespace = Namespace::create().await;
    let enforcing =
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}});
    call(
        &namespace.client,
        Method::PATCH,
        &format!("/api/v1/namespaces/{}", namespace.name),
        enforcing,
    )
    .await
    .unwrap();
    let server = Server::idle().await;
    let controls: BTreeMap<String, Vec<Case>> =
        serde_saphyr::from_str(include_str!("../../fixtures/baseline.yaml")).unwrap();

    for (control, cases) in controls {
        let mut violations = 0;
        for case in &cases {
            for pod in case.pods() {
                let is_violation = kubernetes_refuses(&namespace, &pod).await;
                violations += usize::from(is_violation);
                let reply = server.post("/jobs", json!({"manifest": pod})).await;
                if case.needs.is_some() {
                    assert_eq!(reply.status, 422, "{control}: {pod}");
                    // A field that is newer than the cluster may be refused as unknown instead.
                    if is_violation {
                        assert_holds(&reply.text(), "podPolicy.");
                    }
                } else {
                    assert_eq!(
                        is_violation,
                        case.exception.is_some(),
                        "Kubernetes' verdict on {pod}"
                    );
                    assert_eq!(reply.status, 201, "{control}: {}", reply.text());
                }
            }
        }
        assert!(
            violations > 0,
            "Kubernetes refuses no pod of the control {control}"
        );
    }
}

#[tokio::test]
async fn a_jobs_own_annotations_cannot_lift_confinement_at_submission_or_later() {
    let server = Server::idle().await;
    let lifting = json!({
        "annotations": {"container.apparmor.security.beta.kubernetes.io/main": "unconfined"},
    });
    let field = json!(["annotations.container.apparmor.security.beta.kubernetes.io/main"]);
    assert_eq!(
        server
            .post("/jobs", with(job("true"), lifting.clone()))
            .await
            .faulty_fields(),
        field
    );

    let path = format!("/jobs/{}", server.submit(job("true")).await);
    assert_eq!(
        server.patch(&path, lifting.clone()).await.faulty_fields(),
        field
    );

    server
        .patch(
            "/queues/default",
            json!({"podPolicy": {"privileged": true}}),
        )
        .await
        .expect(200);
    server.patch(&path, lifting).await.expect(200);
}
