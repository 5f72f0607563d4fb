//! The pages for listing, submitting and steering jobs, and the page of tokens.

use serde_json::{Value, json};

use super::browser;
use crate::support::api::Api;
use crate::support::server::Server;
use crate::support::{job, text, with};

#[tokio::test]
async fn the_list_is_live_keeps_its_filters_in_the_url_pages_and_cancels_a_selection() {
    let server = Server::idle().await;
    let browser = browser(&server).await;
    browser.sees(".empty", "No jobs yet").await;
    server
        .submit(with(job("true"), json!({"name": "sweep", "array": 60})))
        .await;
    let needle = server
        .submit(with(job("true"), json!({"name": "needle"})))
        .await;
    browser.sees("tbody", "needle").await;
    browser.press("body", "jj").await;
    browser
        .until("document.activeElement.innerText == 'sweep-59'")
        .await;
    browser.click("#older").await;
    browser.sees("tbody tr:last-child", "sweep-0").await;

    browser.press("body", "/").await;
    browser.press(":focus", "sweep-5").await;
    let is_filtered =
        "location.search == '?name=sweep-5' && document.querySelectorAll('tbody tr').length == 11";
    browser.until(is_filtered).await;
    browser.visit("/?name=sweep-5").await;
    browser.click("#select-all").await;
    browser.sees("#cancel-selected", "Cancel 11 selected").await;
    browser.click("#cancel-selected").await;
    browser.confirm().await;
    browser
        .until("document.querySelectorAll('[data-state=cancelled]').length == 11")
        .await;
    assert_eq!(server.job(&needle).await["state"], "queued");
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_job_is_submitted_with_errors_beside_their_fields_and_steered_from_its_page() {
    let server = Server::local().await;
    let browser = browser(&server).await;
    browser.click("a[href='/submit']").await;
    for (field, value) in [
        ("image", "busybox"),
        ("command", "echo $A; exec sleep 600"),
        ("resources.memory", "6GiB"),
        ("env", "A=b=c"),
    ] {
        browser.fill(&format!("[name='{field}']"), value).await;
    }
    browser.click("#send").await;
    browser
        .sees("[data-field='resources.memory'] .error", "6Gi")
        .await;
    browser.screenshot("submit-error").await;
    browser.fill("[name='resources.memory']", "6Gi").await;
    browser.click("#preview-button").await;
    browser.sees("#preview", r#""memory": "6Gi""#).await;
    assert_eq!(server.job_count().await, 0);
    browser.click("#send").await;
    browser.sees("h1 .badge", "running").await;
    let id = text(&server.read("/jobs").await["items"][0]["id"]).to_owned();
    server.logged(&id, "b=c").await;

    for (button, state) in [("#suspend", "suspended"), ("#resume", "running")] {
        browser.click(button).await;
        browser.sees("h1 .badge", state).await;
    }
    browser.sees(".timeline", "Run 2 on default").await;
    browser.click("#cancel").await;
    browser.confirm().await;
    browser.sees(".why", "Cancelled by root").await;
    browser.click("#rerun").await;
    browser.sees("dl", "Rerun of").await;

    browser.click("a[href^='/submit']").await;
    browser
        .until("document.getElementById('yaml')?.value.includes('6Gi')")
        .await;
    browser.press("#yaml", "\nimgae: x").await;
    browser.click("#send").await;
    browser.sees("#errors", "imgae").await;
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_token_is_shown_once_and_can_be_revoked_and_logging_out_ends_the_session() {
    let server = Server::idle().await;
    let browser = browser(&server).await;
    browser.visit("/tokens").await;
    browser.fill("#name", "laptop\n").await;
    browser.sees("tbody", "laptop").await;
    let made = Api::new(&server.url, browser.text("#new-token pre").await.trim());
    made.get("/me").await.expect(200);
    browser.click("tbody button").await;
    browser.confirm().await;
    browser
        .until("!document.querySelector('tbody').innerText.includes('laptop')")
        .await;
    made.get("/me").await.expect(401);
    browser.click(".tools [data-call]").await;
    browser.sees("h1", "Log in").await;
    assert_eq!(
        server.database.number("SELECT count(*) FROM tokens").await,
        1
    );
}
