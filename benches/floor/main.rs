//! Regatta beside the floor: what PostgreSQL and Kubernetes cost by themselves. Run it with
//! `scripts/benchmark`.

mod agent;
mod backlog;
mod figures;
mod files;
mod inside;
mod lists;
mod lives;
mod logs;
mod reading;
mod replay;
mod rig;
mod scheduler;
mod starts;
mod steps;
mod submits;
#[path = "../../tests/integration/support/mod.rs"]
pub mod support;

use std::time::Duration;

use futures::FutureExt;

const LONGEST_PART: Duration = Duration::from_secs(40 * 60);

#[tokio::main]
async fn main() {
    let wanted: Vec<String> = std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with('-'))
        .collect();
    // The backlog comes last, because it leaves thousands of pods to be cleared away.
    let parts = [
        ("submits", submits::measure().boxed_local()),
        ("lists", lists::measure().boxed_local()),
        ("starts", starts::measure().boxed_local()),
        ("logs", logs::measure().boxed_local()),
        ("agent", agent::measure().boxed_local()),
        ("files", files::measure().boxed_local()),
        ("inside", inside::measure().boxed_local()),
        ("steps", steps::measure().boxed_local()),
        ("shipping", inside::measure_shipping().boxed_local()),
        ("reading", reading::measure().boxed_local()),
        ("lives", lives::measure().boxed_local()),
        ("replay", replay::measure().boxed_local()),
        ("scheduler", scheduler::measure().boxed_local()),
        ("backlog", backlog::measure().boxed_local()),
    ];
    for name in &wanted {
        assert!(
            parts.iter().any(|(known, _)| known == name),
            "there is no part named {name}"
        );
    }
    figures::header();
    for (name, part) in parts {
        if wanted.is_empty() || wanted.iter().any(|word| word == name) {
            tokio::time::timeout(LONGEST_PART, part)
                .await
                .unwrap_or_else(|_| panic!("{name} took too long"));
        }
    }
}
