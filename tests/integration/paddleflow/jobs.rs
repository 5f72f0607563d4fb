//! Submitting, listing, changing and watching jobs through PaddleFlow's API.

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;

use super::{Client, assert_keys, single};
use crate::support::server::Server;
use crate::support::{PATIENCE, assert_holds, column, items, job, text, with};

/// Asserts that a job has every key that PaddleFlow's clients read.
#[track_caller]
pub fn assert_readable(job: &Value) {
    assert_keys(
        job,
        "id name UserName labels{}? annotations{}? schedulingPolicy{} flavour{} limitFlavour{} \
         fs{} extraFS[]? image env{}? command",
    );
    assert_keys(
        job,
        "args[]? port# extensionTemplate{}? status message acceptTime startTime finishTime",
    );
    assert_keys(&job["schedulingPolicy"], "queue priority");
    assert_keys(&job["flavour"], "name cpu mem");
    chrono::NaiveDateTime::parse_from_str(text(&job["acceptTime"]), "%Y-%m-%d %H:%M:%S").unwrap();
    for member in job.get("members").map_or(&[][..], items) {
        assert_keys(
            member,
            "id name role replicas# fs{} flavour{} limitFlavour{} priority clusterID queueID \
             kindGroupVersion{} labels{} annotations{} image",
        );
    }
}

#[tokio::test]
async fn a_job_goes_from_login_to_deletion_and_shows_in_both_apis() {
    let server = Server::local().await;
    let client = Client::root(&server).await;
    let fields = json!({
        "id": "mine",
        "name": "A name",
        "labels": {"a": "1"},
        "env": {"X": "y"},
        "port": 80,
        "flavour": {"name": "flavour2", "cpu": ""},
    });
    let command = "false; echo $X $PF_JOB_NAMESPACE; seq 3; exec sleep 600";
    assert_eq!(
        client.post("/job/single", single(command, fields)).await,
        json!({"id": "mine"})
    );
    let running = client.until("mine", "running").await;
    assert_readable(&running);
    assert_eq!(
        running["flavour"],
        json!({
            "name": "flavour2",
            "cpu": "4",
            "mem": "8Gi",
            "scalarResources": {"nvidia.com/gpu": "1"},
        })
    );
    assert_eq!(running["command"], json!(command));
    assert_eq!(running["port"], 80);
    assert_eq!(running["framework"], "standalone");
    assert_keys(
        &running["runtime"],
        "id name namespace status nodeName role index#",
    );
    assert_eq!(
        serde_json::from_str::<Value>(text(&running["runtime"]["status"])).unwrap()["phase"],
        "Running"
    );
    let native = server.read("/jobs?alias=mine").await["items"][0].take();
    server
        .logged(text(&native["id"]), "y default\n1\n2\n3\n")
        .await;

    let answer = client
        .put(
            "/job/mine?action=modify",
            json!({"priority": "", "labels": {"b": "2"}, "annotations": null}),
        )
        .await;
    assert_eq!(answer, Value::Null);
    assert_eq!(
        server.job(text(&native["id"])).await["labels"],
        json!({"a": "1", "b": "2"})
    );
    let error = client
        .error("PUT /job/mine?action=modify", json!({"priority": "high"}))
        .await;
    assert_holds(&error, "403 ActionNotAllowed");
    assert_holds(
        &client.error("DELETE /job/mine", Value::Null).await,
        "403 ActionNotAllowed",
    );
    let error = client
        .error("POST /job/single", single("true", json!({"id": "mine"})))
        .await;
    assert_holds(&error, "400 JobCreateFailed: The job `mine` already");
    assert_eq!(
        client.put("/job/mine?action=stop", Value::Null).await,
        Value::Null
    );
    client.until("mine", "terminated").await;

    let pod = text(&running["runtime"]["name"]);
    for (query, lines, has_more) in [
        (
            "jobID=mine&framework=standalone".to_owned(),
            &["y default", "1", "2", "3"][..],
            false,
        ),
        (
            "jobID=mine&lineLimit=2&readFromTail=True".to_owned(),
            &["2", "3"],
            true,
        ),
        (
            "jobID=mine&lineLimit=2&sizeLimit=100MB".to_owned(),
            &["y default", "1"],
            true,
        ),
        (
            format!(
                "name={pod}&namespace=default&type=pod&clusterName=default-cluster\
                 &sizeLimit=40&readFromTail=yes"
            ),
            &["3"],
            true,
        ),
    ] {
        let log = client.get(&format!("/log/job?{query}")).await;
        assert_keys(&log, "jobID name type taskList[] eventList[]");
        let task = &log["taskList"][0];
        let info = &task["logInfo"];
        assert_eq!(
            task["taskID"],
            format!("{pod}_{}/main", text(&running["runtime"]["id"]))
        );
        let shown: Vec<&str> = text(&info["logContent"])
            .lines()
            .map(|line| line.split_once("Z ").unwrap().1)
            .collect();
        assert_eq!(shown.as_slice(), lines);
        assert_eq!(info["hasNextPage"], json!(has_more));
        assert_eq!(info["truncated"], json!(false));
    }
    client.delete("/job/mine").await;
    assert_holds(
        &client.error("GET /job/mine", Value::Null).await,
        "404 JobNotFound",
    );
    client
        .post("/job/single", single("true", json!({"id": "mine"})))
        .await;
}

#[tokio::test]
async fn the_go_sdks_zero_values_and_any_case_of_a_key_mean_what_they_do_in_go() {
    let server = Server::idle().await;
    let client = Client::root(&server).await;
    let blank = json!({"cpu": "", "mem": "", "name": ""});
    let zeros = json!({
        "id": "",
        "name": "",
        "labels": null,
        "annotations": null,
        "UserName": "",
        "fs": {"name": "", "type": ""},
        "extraFS": null,
        "port": 0,
        "flavour": blank,
        "limitFlavour": blank,
        "extensionTemplate": null,
        "env": null,
        "args": null,
        "unheardOf": [1],
    });
    let id = client
        .post(
            "/job/single",
            with(
                zeros.clone(),
                json!({"IMAGE": "x", "schedulingpolicy": {"Queue": "", "priority": "low"}}),
            ),
        )
        .await["id"]
        .take();
    let job = server.job(text(&id)).await;
    assert_eq!(job["queue"], "default");
    assert_eq!(job["priority"], -100);
    assert_eq!(job["requests"], json!({"cpu": "1", "memory": "1Gi"}));
    let member = |role, queue| {
        with(
            zeros.clone(),
            json!({
                "role": role,
                "replicas": 2,
                "image": "x",
                "schedulingPolicy": {"queue": queue},
            }),
        )
    };
    let members = [member("pserver", json!("")), member("pworker", Value::Null)];
    let id = client
        .post(
            "/job/distributed",
            json!({"framework": "paddle", "members": members, "extensionTemplate": {}}),
        )
        .await["id"]
        .take();
    let job = client.get(&format!("/job/{}", text(&id))).await;
    assert_readable(&job);
    assert_eq!(
        column(&job["members"], "/role"),
        json!(["pserver", "worker"])
    );
    assert_eq!(job["status"], "pending");
    assert_eq!(
        client.get("/job?maxKeys=0&timestamp=0").await["maxKeys"],
        50
    );
}

#[tokio::test]
async fn lists_filter_page_and_show_only_what_the_caller_may_see() {
    let server = Server::local().await;
    let root = Client::root(&server).await;
    server
        .post("/queues", json!({"name": "held", "state": "held"}))
        .await
        .expect(201);
    let user = root.user("alice", &["default-queue"]).await;
    let native = server.run(job("true")).await;
    server
        .database
        .execute("UPDATE events SET time = '2020-01-01'; UPDATE jobs SET started_at = '2020-01-01'")
        .await;
    user.post(
        "/job/single",
        single(
            "exit 1",
            json!({"id": "a", "labels": {"team": "x", "n": "1"}}),
        ),
    )
    .await;
    user.until("a", "failed").await;
    root.post(
        "/job/single",
        single(
            "true",
            json!({"id": "b", "labels": {"team": "x"}, "schedulingPolicy": {"queue": "held"}}),
        ),
    )
    .await;
    for (query, ids) in [
        ("labels=%7B%7D", json!(["b", "a", native])),
        ("status=pending", json!(["b"])),
        ("status=unheard-of", json!([])),
        ("queue=default-queue", json!(["a", native])),
        (
            "labels=%7B%22team%22:+%22x%22,%22n%22:%221%22%7D",
            json!(["a"]),
        ),
        ("timestamp=1700000000", json!(["b", "a"])),
        ("startTime=2021-01-01+00:00:00", json!(["a"])),
    ] {
        let page = root.get(&format!("/job?{query}")).await;
        for listed in items(&page["jobList"]) {
            assert_readable(listed);
        }
        assert_eq!(column(&page["jobList"], "/id"), ids, "{query}");
        assert_eq!(page.get("nextMarker"), None, "{query}");
    }
    let first = root.get("/job?maxKeys=2").await;
    let second = root
        .get(&format!(
            "/job?maxKeys=2&marker={}",
            text(&first["nextMarker"])
        ))
        .await;
    assert_eq!(first["isTruncated"], true);
    assert_eq!(second["isTruncated"], false);
    assert_eq!(second["jobList"][0]["command"], "true");

    assert_eq!(
        column(&user.get("/job").await["jobList"], "/id"),
        json!(["a"])
    );
    for call in [
        "GET /job/b",
        "PUT /job/b?action=stop",
        "DELETE /job/b",
        "GET /log/job?jobID=b",
        "GET /statistics/job/b",
    ] {
        let error = user.error(call, Value::Null).await;
        assert_eq!(
            error,
            "404 JobNotFound: There is no job `b` that you can see."
        );
    }
    let error = user
        .error(
            "POST /job/single",
            single("true", json!({"schedulingPolicy": {"queue": "held"}})),
        )
        .await;
    assert_holds(&error, "JobCreateFailed");
    root.put("/job/b?action=modify", json!({"priority": "very_high"}))
        .await;
    let answer = root.get("/job/b").await;
    assert_eq!(
        answer["schedulingPolicy"],
        json!({"queue": "held", "priority": "VERY_HIGH"})
    );
}

#[tokio::test]
async fn the_websocket_echoes_and_sends_only_the_callers_jobs() {
    let server = Server::local().await;
    let user = Client::root(&server)
        .await
        .user("alice", &["default-queue"])
        .await;
    let mut request = format!(
        "{}/api/paddleflow/v1/wsjob",
        server.url.replace("http", "ws")
    )
    .into_client_request()
    .unwrap();
    request
        .headers_mut()
        .insert("x-pf-authorization", user.api.token.parse().unwrap());
    let (mut socket, _) = tokio_tungstenite::connect_async(request).await.unwrap();
    socket.send(Message::text("beat")).await.unwrap();
    let mut next = async || {
        tokio::time::timeout(PATIENCE, socket.next())
            .await
            .unwrap()
            .unwrap()
            .unwrap()
            .into_text()
            .unwrap()
    };
    assert_eq!(next().await, "beat");
    server.run(job("true")).await;
    user.post("/job/single", single("true", json!({"id": "own"})))
        .await;
    loop {
        let job: Value = serde_json::from_str(&next().await).unwrap();
        assert_eq!(job["id"], "own");
        if job["status"] == "succeeded" {
            return assert_keys(&job, "runtime{}");
        }
    }
}
