//! Transfers of the command line that break off.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use regatta_model::storage::BLOB_BYTES;

use crate::support::gateway::{Gateway, Treatment};
use crate::support::process::Process;
use crate::support::project::{Project, noise};
use crate::support::server::Server;
use crate::support::{assert_holds, text};

#[tokio::test]
async fn an_upload_that_breaks_off_goes_on_after_what_has_arrived() {
    let server = Server::idle().await;
    let project = Project::with(&[]);
    project.write("weights", noise(10 * BLOB_BYTES));
    let gateway = Gateway::before(&server.url).await;
    let submit_with_room_for = async |allowed: usize| {
        let uploads = Arc::new(AtomicUsize::new(0));
        gateway.treat(move |path, _| {
            match path.ends_with("/blobs") && uploads.fetch_add(1, Ordering::SeqCst) >= allowed {
                true => Treatment::Refuse(400),
                false => Treatment::Pass,
            }
        });
        let mut command = project.command(
            &server,
            &["run", "-d", "--image", "x", "--code", ".", "--", "true"],
        );
        Process::run(command.env("REGATTA_URL", &gateway.url))
            .await
            .code
    };
    assert_eq!(submit_with_room_for(6).await, Some(1));
    assert_eq!(server.job_count().await, 0);
    let arrived = server.database.number("SELECT count(*) FROM blobs").await as usize;
    assert!(arrived >= 4, "{arrived}");
    assert_eq!(submit_with_room_for(10 - arrived).await, Some(0));
}

#[tokio::test]
async fn a_file_that_changes_during_the_upload_is_named() {
    let server = Server::idle().await;
    let project = Project::with(&[("log.txt", "one")]);
    let gateway = Gateway::before(&server.url).await;
    let file = project.path("log.txt");
    gateway.treat(move |path, _| {
        if path.ends_with("/snapshots") {
            std::fs::write(&file, "two").unwrap();
        }
        Treatment::Pass
    });
    let mut command = project.command(
        &server,
        &["run", "--image", "x", "--code", ".", "--", "true"],
    );
    let finished = Process::run(command.env("REGATTA_URL", &gateway.url)).await;
    assert_holds(&finished.stderr, "log.txt changed while it was being sent");
    assert_eq!(server.job_count().await, 0);
}

#[tokio::test]
async fn a_download_shows_no_damaged_file_and_goes_on_from_its_last_good_blob() {
    let server = Server::local().await;
    let project = Project::with(&[]);
    let weights = noise(3 * BLOB_BYTES + 5);
    project.write("src/weights", &weights);
    let id = project
        .submit(&server, "--code src --outputs weights", "echo kept")
        .await;
    server.reaches(&id, "succeeded").await;
    let blobs =
        server.read(&format!("/jobs/{id}/outputs")).await["items"][0]["file"]["blobs"].take();
    let flip_first_byte_of = async |index: usize| {
        let statement = format!(
            "UPDATE blobs SET content = set_byte(content, 0, 255 - get_byte(content, 0)) WHERE digest = '{}'",
            text(&blobs[index])
        );
        server.database.execute(&statement).await;
    };

    flip_first_byte_of(2).await;
    assert_holds(
        &project.cli(&server, &["download", &id]).await.stderr,
        "does not match its hash",
    );
    assert!(!project.path("weights").exists());

    // Only a download that asks for nothing before the third blob can now succeed.
    flip_first_byte_of(2).await;
    flip_first_byte_of(1).await;
    project.ok(&server, &["download", &id]).await;
    assert!(std::fs::read(project.path("weights")).unwrap() == weights);
    assert_eq!(project.shell("ls -A"), "src\nweights\n");
}
