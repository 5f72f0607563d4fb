//! What the integration tests and the benchmark share: servers, clusters, proxies and small
//! helpers.

pub mod api;
pub mod browser;
pub mod cluster;
pub mod database;
pub mod executor;
pub mod gateway;
pub mod image;
pub mod kubelet;
pub mod lists;
pub mod marks;
pub mod nodes;
pub mod operators;
pub mod process;
pub mod project;
pub mod proxy;
pub mod pytorch;
pub mod relay;
pub mod s3;
pub mod server;
pub mod stand_ins;
pub mod terminal;

use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// How long a test waits for anything, which is enough for a loaded machine. A test that passes
/// never waits for it.
pub const PATIENCE: Duration = Duration::from_secs(90);
pub const IMAGE: &str = "local/busybox:1";

pub fn job(command: impl Into<Value>) -> Value {
    json!({"image": IMAGE, "command": command.into()})
}

/// Applies a merge patch.
pub fn with(mut base: Value, changes: Value) -> Value {
    match changes {
        Value::Object(changes) => {
            for (key, change) in changes {
                let old = match base.get(&key) {
                    Some(old) if old.is_object() => old.clone(),
                    _ => json!({}),
                };
                base[&key] = with(old, change);
            }
            base
        }
        other => other,
    }
}

pub fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("{value} is not a string"))
}

pub fn items(list: &Value) -> &[Value] {
    list.get("items")
        .unwrap_or(list)
        .as_array()
        .unwrap_or_else(|| panic!("{list} is not a list"))
}

/// Collects one field of each item.
pub fn column(list: &Value, pointer: &str) -> Value {
    items(list)
        .iter()
        .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

#[track_caller]
pub fn assert_holds(whole: &str, part: &str) {
    assert!(whole.contains(part), "expected {part:?} in: {whole}");
}

/// Polls until `look` gives `Ok`. Its last error explains a timeout.
pub async fn eventually<T>(mut look: impl AsyncFnMut() -> Result<T, String>) -> T {
    // A real Ray cluster takes a minute to start on a small machine.
    let patience = if stand_ins::are_operators_real() {
        PATIENCE * 4
    } else {
        PATIENCE
    };
    let began = Instant::now();
    loop {
        match look().await {
            Ok(found) => return found,
            Err(last) => assert!(began.elapsed() < patience, "gave up waiting: {last}"),
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub fn check(holds: bool, otherwise: impl ToString) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(otherwise.to_string())
    }
}

pub fn setting(name: &str) -> String {
    std::env::var(name)
        .unwrap_or_else(|_| panic!("{name} is not set; run the tests with scripts/test"))
}

pub fn unique(prefix: &str) -> String {
    let random = uuid::Uuid::new_v4().simple().to_string();
    format!("{prefix}{}", &random[..12])
}

/// Runs asynchronous clean-up from a `Drop`.
pub fn clean_up<F: Future<Output = ()>>(work: impl FnOnce() -> F + Send) {
    let runtime = || {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
    };
    let _ = std::thread::scope(|scope| scope.spawn(|| runtime().block_on(work())).join());
}
