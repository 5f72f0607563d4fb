//! Today's protocol types read what released executors and servers said, and say it again with nothing missing.
//! So either side can be upgraded first. The messages are in `tests/fixtures/releases/`.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Ack, Claim, ExecutorTerm, Fence, LeaseRequest, LeaseResponse, LogBatch, Report};

/// A released reader passes over fields that it does not know.
fn says_as_much(current: &Value, released: &Value) -> bool {
    match (current, released) {
        (Value::Object(new), Value::Object(old)) => old
            .iter()
            .all(|(name, old)| new.get(name).is_some_and(|new| says_as_much(new, old))),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| says_as_much(new, old))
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

#[test]
fn released_messages_are_read_and_written_again_whole() {
    let mut checked = 0;
    for entry in std::fs::read_dir(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../tests/fixtures/releases"
    ))
    .unwrap()
    {
        let folder = entry.unwrap().path();
        if !folder.is_dir() {
            continue;
        }
        for line in std::fs::read_to_string(folder.join("executor.jsonl"))
            .unwrap()
            .lines()
        {
            let exchange: Value = serde_json::from_str(line).unwrap();
            if exchange["caller"] != "executor" || exchange["status"] != 200 {
                continue;
            }
            match exchange["path"]
                .as_str()
                .unwrap()
                .trim_start_matches("/api/v1/executor/")
            {
                "claim" => assert_both_survive::<Claim, Option<ExecutorTerm>>(&exchange),
                "resign" => assert_both_survive::<Fence, ()>(&exchange),
                "lease" => assert_both_survive::<(Fence, LeaseRequest), LeaseResponse>(&exchange),
                "report" => assert_both_survive::<(Fence, Vec<Report>), Vec<Ack>>(&exchange),
                "logs" => assert_both_survive::<(Fence, LogBatch), Ack>(&exchange),
                other => panic!("add the types of the route {other} to this test"),
            }
            checked += 1;
        }
    }
    assert!(checked > 0, "no message has been recorded");
}
