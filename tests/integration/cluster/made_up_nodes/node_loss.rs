use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::nodes::{Nodes, made_up};
use crate::support::server::Server;
use crate::support::{assert_holds, column, items, text};

async fn setting(issues: Value) -> (Namespace, Nodes, Server) {
    let namespace = Namespace::create().await;
    let nodes = Nodes::create(&namespace, &[("east", 1), ("east", 1)]).await;
    let server = namespace
        .server(json!({"clusterSettings": {"podIssues": issues}}))
        .await;
    server
        .patch("/pools/default", nodes.steering())
        .await
        .expect(200);
    (namespace, nodes, server)
}

async fn running_on(server: &Server) -> (String, String) {
    let id = server.submit(made_up(600.0, 0, json!({}))).await;
    server.logged(&id, "line 1").await;
    let node = text(&server.history(&id, "tasks").await[0]["node"]).to_owned();
    (id, node)
}

#[tokio::test]
async fn a_job_on_a_node_that_is_powered_off_says_so_and_then_runs_elsewhere() {
    let (namespace, nodes, server) = setting(json!({"nodeLossGrace": "8s"})).await;
    let (id, node) = running_on(&server).await;
    nodes.power_off(&node);
    assert_holds(
        text(&server.until(&id, "/reason/code", "node_unreachable").await["reason"]["message"]),
        &node,
    );
    let listed = server.read("/clusters/default/nodes?limit=1000").await;
    let lost = items(&listed)
        .iter()
        .find(|listed| listed["name"] == node)
        .unwrap();
    assert_eq!(
        (&lost["capacity"]["gpu"], &lost["free"]["cpu"]),
        (&json!("1"), &json!("63990m"))
    );
    server.until(&id, "/attempts", 2).await;
    server.reaches(&id, "running").await;

    assert_eq!(
        server.runs(&id, "/outcome/reason/code").await,
        json!(["node_lost", null])
    );
    let pods = namespace.of_job("pods", &id).await;
    assert!(
        items(&pods).len() == 1 && pods[0]["spec"]["nodeName"] != node,
        "{pods}"
    );
    assert!(
        items(&pods[0]["spec"]["containers"][0]["env"])
            .contains(&json!({"name": "REGATTA_ATTEMPT", "value": "2"}))
    );
    assert_holds(&server.log(&id, "run=1").await, "may be missing");
}

#[tokio::test]
async fn a_pod_stuck_terminating_is_forced_and_its_node_avoided_even_if_that_means_waiting() {
    let (namespace, nodes, server) = setting(json!({"terminatingGrace": "2s"})).await;
    let (one, two) = (
        made_up(
            600.0,
            0,
            json!({"resources": {"gpu": 1}, "gracePeriod": "1s"}),
        ),
        made_up(600.0, 0, json!({"resources": {"gpu": 1}})),
    );
    let (id, neighbour) = (server.submit(one).await, server.submit(two).await);
    server.reaches(&neighbour, "running").await;
    let pod = namespace
        .first("pods", &id, |pod| pod["status"]["phase"] == "Running")
        .await;
    nodes.power_off(text(&pod["spec"]["nodeName"]));
    namespace.delete("pods", &pod).await;
    server.until(&id, "/reason/code", "no_room").await;
    assert_eq!(
        server.runs(&id, "/outcome/category").await,
        json!(["stuck_terminating"])
    );

    server.act(&neighbour, "cancel").await;
    let next = namespace
        .first("pods", &id, |pod| pod["status"]["phase"] == "Running")
        .await;
    assert_ne!(next["spec"]["nodeName"], pod["spec"]["nodeName"]);
    assert_holds(
        &next["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
            .to_string(),
        text(&pod["spec"]["nodeName"]),
    );
}

#[tokio::test]
async fn a_pod_that_its_node_never_takes_up_is_tried_on_another() {
    let (_namespace, _nodes, server) = setting(json!({"mountGrace": "2s"})).await;
    let id = server
        .submit(crate::support::with(
            crate::support::job("true"),
            json!({"retry": {"infrastructure": 1}}),
        ))
        .await;
    server.reaches(&id, "failed").await;
    assert_eq!(
        server.runs(&id, "/outcome/category").await,
        json!(["stuck_starting", "stuck_starting"])
    );
    let tried = column(&server.history(&id, "runs").await, "/outcome/node");
    assert!(tried[0].is_string() && tried[0] != tried[1], "{tried}");
}
