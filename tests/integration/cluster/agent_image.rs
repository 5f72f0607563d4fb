//! The agent as an init container copies it from Regatta's image.

use serde_json::json;

use crate::support::cluster::Namespace;
use crate::support::image::regatta_image;
use crate::support::{assert_holds, column, job, text, with};

#[tokio::test]
async fn the_agent_comes_from_the_clusters_image_and_an_image_that_cannot_be_pulled_is_named() {
    let namespace = Namespace::create().await;
    let settings = json!({"agentImage": regatta_image().await, "podIssues": {"startGrace": "2s"}});
    let server = namespace.server(json!({"clusterSettings": settings})).await;
    let script = r"printf 'dos\r\n'; echo kept > $REGATTA_OUTPUT_DIR/a";
    let id = server
        .run(with(job(script), json!({"outputs": true})))
        .await;
    assert_eq!(server.log(&id, "").await, "dos\r\n");
    assert_eq!(
        server
            .get(&format!("/jobs/{id}/outputs/content?path=a"))
            .await
            .text(),
        "kept\n"
    );
    assert_eq!(
        column(&namespace.list("configmaps").await, "/metadata/name"),
        json!(["kube-root-ca.crt"])
    );

    server
        .patch(
            "/clusters/default",
            json!({"agentImage": "local/missing:1"}),
        )
        .await
        .expect(200);
    let id = server.submit(job("true")).await;
    assert_holds(
        text(&server.reaches(&id, "failed").await["reason"]["message"]),
        "local/missing:1",
    );
}
