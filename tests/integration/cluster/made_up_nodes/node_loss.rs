//! What becomes of a job whose node stops answering.

use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::nodes::{Nodes, made_up};
use crate::support::server::Server;
use crate::support::{assert_holds, column, items, job, text, with};

struct Setup {
    namespace: Namespace,
    nodes: Nodes,
    server: Server,
}

/// Starts a server with these `podIssues` settings on two nodes of one GPU each. The tests bind all
/// three fields, so that the server is dropped first and the namespace last.
async fn set_up(issues: Value) -> Setup {
    let namespace = Namespace::create().await;
    let nodes = Nodes::create(&namespace, &[("east", 1), ("east", 1)]).await;
    let server = namespace
        .server(json!({"clusterSettings": {"podIssues": issues}}))
        .await;
    server
        .patch("/pools/default", nodes.steering())
        .await
        .expect(200);
    Setup {
        namespace,
        nodes,
        server,
    }
}

#[tokio::test]
async fn a_job_on_a_node_that_is_powered_off_says_so_and_then_runs_elsewhere() {
    let Setup {
        namespace,
        nodes,
        server,
    } = set_up(json!({"nodeLossGrace": "8s"})).await;
    let id = server.submit(made_up(600.0, 0, json!({}))).await;
    server.logged(&id, "line 1").await;
    let node = text(&server.history(&id, "tasks").await[0]["node"]).to_owned();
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
    assert_eq!(lost["capacity"]["gpu"], json!("1"));
    assert_eq!(lost["free"]["cpu"], json!("63990m"));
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
    let Setup {
        namespace,
        nodes,
        server,
    } = set_up(json!({"terminatingGrace": "2s"})).await;
    let one = made_up(
        600.0,
        0,
        json!({"resources": {"gpu": 1}, "gracePeriod": "1s"}),
    );
    let two = made_up(600.0, 0, json!({"resources": {"gpu": 1}}));
    let id = server.submit(one).await;
    let neighbour = server.submit(two).await;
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
    let Setup {
        namespace: _namespace,
        nodes: _nodes,
        server,
    } = set_up(json!({"mountGrace": "2s"})).await;
    let id = server
        .submit(with(job("true"), json!({"retry": {"infrastructure": 1}})))
        .await;
    server.reaches(&id, "failed").await;
    assert_eq!(
        server.runs(&id, "/outcome/category").await,
        json!(["stuck_starting", "stuck_starting"])
    );
    let tried = column(&server.history(&id, "runs").await, "/outcome/node");
    assert!(tried[0].is_string() && tried[0] != tried[1], "{tried}");
}
