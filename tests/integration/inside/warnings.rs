//! `warn`.

use serde_json::json;

use crate::support::server::Server;
use crate::support::{job, with};

pub async fn assert_a_warning_reaches_its_handler_once_and_kills_nothing(server: &Server) {
    let handler = r#"trap "echo warned" USR2; echo begun; while sleep 0.1; do :; done"#;
    let fields = json!({"timeout": "1h", "warn": {"signal": "USR2", "before": "10m"}});
    let script = format!("sh -c '{handler}'; echo the loop has ended");
    let id = server.submit(with(job(script), fields)).await;
    server.logged(&id, "begun").await;
    server.reaches(&id, "running").await;
    // Only now is the warning due.
    let path = format!("/jobs/{id}");
    server
        .patch(&path, json!({"timeout": "9m"}))
        .await
        .expect(200);
    server.logged(&id, "warned").await;
    server
        .patch(&path, json!({"timeout": "8m"}))
        .await
        .expect(200);
    server.logged(&id, "warned\nwarned").await;
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(server.log(&id, "").await, "begun\nwarned\nwarned\n");
    assert_eq!(server.job(&id).await["state"], "running");
}

#[tokio::test]
async fn a_warning_reaches_its_handler_once_and_kills_nothing() {
    assert_a_warning_reaches_its_handler_once_and_kills_nothing(&Server::local().await).await;
}

#[tokio::test]
async fn a_program_that_saves_when_it_is_warned_goes_on_in_its_next_turn() {
    let server = Server::local().await;
    let script = r#"cd "$REGATTA_CHECKPOINT_DIR"; [ ! -e saved ] || exit 0
        trap 'touch saved' USR1; while sleep 0.1; do :; done"#;
    let fields = json!({"timeout": "15s", "warn": {"before": "11s"}, "requeueOnTimeout": 1, "checkpoints": true});
    let id = server.run(with(job(script), fields)).await;
    assert_eq!(
        server.runs(&id, "/outcome/verdict").await,
        json!(["preempted", "succeeded"])
    );
}
