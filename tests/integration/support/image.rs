//! Regatta's own image on the test cluster's node.

use std::process::Command;

use tokio::sync::OnceCell;

use super::process::{BINARY, Process};

/// Imports the binary under test, once for all tests, and returns the image's name.
pub async fn regatta_image() -> &'static str {
    static IMPORTED: OnceCell<()> = OnceCell::const_new();
    let import = async || {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/cluster"));
        let finished = Process::run(command.args(["import", BINARY])).await;
        assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    };
    IMPORTED.get_or_init(import).await;
    "local/regatta:1"
}
