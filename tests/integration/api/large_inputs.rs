//! Long lists and maps. Work that grows with the square of one would outlast the client's patience.

use serde_json::{Value, json};

use crate::support::lists::{self, LONG_LISTS, LongList, Route, item_name};
use crate::support::server::Server;
use crate::support::{assert_holds, items, text, with};

#[tokio::test]
async fn every_kind_of_long_list_is_accepted_to_its_last_item() {
    let server = Server::idle().await;
    for LongList {
        name,
        length,
        route,
        body,
    } in LONG_LISTS
    {
        let answer = route.post(&server, &body(*length)).await.expect(200);
        let made = match route {
            Route::DryRun | Route::BatchDryRun => answer["objects"].to_string(),
            Route::PaddleFlow => server.job(text(&answer["id"])).await["spec"].to_string(),
        };
        let last = format!("{}\"", item_name(length - 1));
        assert!(made.contains(&last), "the last item of {name} is missing");
    }
}

#[tokio::test]
async fn a_long_list_that_sets_variables_again_leaves_one_of_each() {
    let server = Server::idle().await;
    let job = with(
        lists::env_of_template(30_000),
        json!({"env": {"n7": "old", "KEPT": "1"}}),
    );
    let answer = Route::DryRun.post(&server, &job).await.expect(200);
    let env = items(&answer["objects"][0]["spec"]["template"]["spec"]["containers"][0]["env"]);
    let (first, last) = env.split_at(env.len() - 30_000);
    let names: Vec<_> = first
        .iter()
        .map(|variable| text(&variable["name"]))
        .collect();
    assert_eq!(
        names,
        [
            "PYTHONUNBUFFERED",
            "REGATTA_JOB_ID",
            "REGATTA_ATTEMPT",
            "KEPT"
        ]
    );
    for (number, variable) in last.iter().enumerate() {
        assert_eq!(*variable, json!({"name": item_name(number), "value": "1"}));
    }
}

#[tokio::test]
async fn a_list_that_is_too_long_is_refused_with_its_limit() {
    let server = Server::idle().await;
    let copied =
        json!({"manifest": lists::replicated_jobs(1000), "env": {"LONG": "x".repeat(100_000)}});
    let cases = [
        (lists::env(100_000), "more than 256 KiB"),
        (lists::env_of_template(51_000), "more than 50000 maps"),
        (copied, "more than 1 MiB"),
    ];
    for (job, limit) in cases {
        let error = Route::DryRun.post(&server, &job).await.expect(422);
        assert_holds(&error["errors"].to_string(), limit);
    }
}

#[tokio::test]
async fn paddleflow_refuses_a_list_that_is_too_long_with_its_limit() {
    let server = Server::idle().await;
    let mounts = lists::list(
        50_000,
        |name| json!({"name": "d", "mountPath": format!("/{name}")}),
    );
    let cases = [
        (lists::paddleflow_env(100_000), "more than 256 KiB"),
        (
            lists::paddleflow_job(json!({"extraFS": mounts})),
            "the most is 10000",
        ),
    ];
    for (job, limit) in cases {
        let reply = Route::PaddleFlow.post(&server, &job).await;
        let error: Value = serde_json::from_slice(&reply.bytes).unwrap();
        assert_eq!(error["code"], "JobCreateFailed");
        assert_holds(text(&error["message"]), limit);
    }
}
