//! Tests that today's protocol types read what released executors and servers said, and write it
//! again with nothing missing. This is what lets either side be upgraded first. The recorded
//! messages are in `tests/fixtures/releases/`.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Ack, Claim, ExecutorTerm, Fence, LeaseRequest, LeaseResponse, LogBatch, Report};

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/releases");

/// Whether `current` holds all that `released` does. It may have more fields, because a released
/// reader passes over those that it does not know.
fn says_as_much(current: &Value, released: &Value) -> bool {
    match (current, released) {
        (Value::Object(new_fields), Value::Object(old_fields)) => {
            old_fields
                .iter()
                .all(|(name, old)| match new_fields.get(name) {
                    Some(new) => says_as_much(new, old),
                    None => false,
                })
        }
        (Value::Array(new_items), Value::Array(old_items)) => {
            let mut pairs = new_items.iter().zip(old_items);
            new_items.len() == old_items.len() && pairs.all(|(new, old)| says_as_much(new, old))
        }
        _ => current == released,
    }
}

fn assert_survives<T: DeserializeOwned + Serialize>(released: &Value) {
    let message: T = serde_json::from_str(&released.to_string())
        .unwrap_or_else(|error| panic!("{error}: {released}"));
    let current = serde_json::to_value(message).unwrap();
    assert!(
        says_as_much(&current, released),
        "{released}\nhas become\n{current}"
    );
}

fn assert_both_survive<Request, Answer>(exchange: &Value)
where
    Request: DeserializeOwned + Serialize,
    Answer: DeserializeOwned + Serialize,
{
    assert_survives::<Request>(&exchange["body"]);
    assert_survives::<Answer>(&exchange["answer"]);
}

fn assert_exchange_survives(exchange: &Value) {
    let path = exchange["path"].as_str().unwrap();
    match path.trim_start_matches("/api/v1/executor/") {
        "claim" => assert_both_survive::<Claim, Option<ExecutorTerm>>(exchange),
        "resign" => assert_both_survive::<Fence, ()>(exchange),
        "lease" => assert_both_survive::<(Fence, LeaseRequest), LeaseResponse>(exchange),
        "report" => assert_both_survive::<(Fence, Vec<Report>), Vec<Ack>>(exchange),
        "logs" => assert_both_survive::<(Fence, LogBatch), Ack>(exchange),
        other => panic!("add the types of the route {other} to this test"),
    }
}

#[test]
fn released_messages_are_read_and_written_again_whole() {
    let mut checked = 0;
    for entry in std::fs::read_dir(RELEASES).unwrap() {
        let release = entry.unwrap().path();
        if !release.is_dir() {
            continue;
        }
        let recording = std::fs::read_to_string(release.join("executor.jsonl")).unwrap();
        for line in recording.lines() {
            let exchange: Value = serde_json::from_str(line).unwrap();
            if exchange["caller"] == "executor" && exchange["status"] == 200 {
                assert_exchange_survives(&exchange);
                checked += 1;
            }
        }
    }
    assert!(checked > 0, "no message has been recorded");
}
