//! Released executors go on working when the server is upgraded under them.
//!
//! `executor.jsonl` begins at the moment of the dump, with one job running. A second executor takes
//! that job over and sees it to its end, and three more jobs run. Between the executors' messages
//! are the users' requests, which set those jobs off and read what has become of them.
//! `scripts/lib/release/conversation.py` has the steps.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::Release;
use super::comparison::Match;
use super::exchange::Exchange;
use crate::support::{check, eventually};

fn what_executors_need(field: &str, _: &Value) -> Match {
    match field {
        "namespaces" => Match::InAnyOrder,
        "fence" | "validFor" | "token" => Match::ByType,
        "message" | "detail" | "runtimes" => Match::ByType,
        "createdAt" | "finishedAt" | "ranSeconds" | "lastSeenAt" | "syncedAt" => Match::ByType,
        _ => Match::Exactly,
    }
}

/// A fence is the whole body of `resign`, and the first item of the other messages that have one.
fn translate_fence(body: &mut Value, fences: &HashMap<i64, i64>) {
    let fence = if body.is_array() { &mut body[0] } else { body };
    if let Some(current) = fence.as_i64().and_then(|released| fences.get(&released)) {
        *fence = json!(current);
    }
}

#[tokio::test]
async fn released_executors_carry_a_running_job_on_and_run_new_ones() {
    for release in Release::all() {
        // The recording leaves out the claims that only renew a hold.
        let server = release
            .upgraded(json!({"limits": {"executorHold": "1h"}}))
            .await;
        // The server's own cluster draws from the same sequence, so new fences are not the recorded
        // ones.
        let mut fences = HashMap::new();
        for mut exchange in release.lines::<Exchange>("executor.jsonl") {
            if let Some(body) = &mut exchange.body {
                translate_fence(body, &fences);
            }
            if exchange.method == "GET" {
                // The scheduler admits a job in its own time.
                eventually(async || {
                    let found = exchange
                        .differences(&exchange.send(&release, &server).await, what_executors_need);
                    check(found.is_empty(), found.join("\n"))
                })
                .await;
                continue;
            }
            let reply = exchange.send(&release, &server).await;
            release.assert_unbroken(&exchange.differences(&reply, what_executors_need));
            if let Some(released) = exchange
                .answer
                .as_ref()
                .and_then(|answer| answer["fence"].as_i64())
            {
                fences.insert(released, reply.expect(200)["fence"].as_i64().unwrap());
            }
        }

        let carried_on = release.job("running");
        assert_eq!(
            server.runs(carried_on, "/outcome/verdict").await,
            json!(["succeeded"])
        );
        assert_eq!(server.log(carried_on, "").await, "before\nafter\n");
    }
}
