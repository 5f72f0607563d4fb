//! A refresh leaves alone what the reader is doing, and a page says when it is out of date.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::browser;
use crate::support::browser::Browser;
use crate::support::relay::Relay;
use crate::support::server::{PASSWORD, Server};
use crate::support::{assert_holds, job, with};

#[tokio::test]
async fn rows_stand_still_under_the_pointer_and_ticks_outlast_new_jobs() {
    let server = Server::idle().await;
    server
        .submit(with(job("true"), json!({"name": "mine", "array": 10})))
        .await;
    let browser = browser(&server).await;
    for row in 1..=10 {
        let place = browser
            .place_of(&format!("tbody tr:nth-child({row}) input"))
            .await;
        browser.point_at(&place).await;
        if row <= 2 {
            server
                .submit(with(job("true"), json!({"name": "other", "array": 45})))
                .await;
            browser
                .sees(
                    "#unseen",
                    if row == 1 {
                        "45 more jobs"
                    } else {
                        "50 more jobs"
                    },
                )
                .await;
        }
        browser.click_at(&place, 1).await;
    }

    // The ticked rows are no longer on the first page, and must not go stale for that.
    browser.point_at(&json!({"x": 1, "y": 1})).await;
    let first = browser.value("tbody input").await;
    server.act(first.as_str().unwrap(), "suspend").await;
    browser.sees("tbody tr:first-child", "suspended").await;
    browser.click("#cancel-selected").await;
    let question = browser.confirm().await;
    assert_holds(&question, "Cancel 10 jobs?\n\nmine-9\nmine-8");
    browser.sees("tbody tr:first-child", "other-44").await;
    let cancelled = server.read("/jobs?state=cancelled&name=mine").await;
    assert_eq!(cancelled["items"].as_array().unwrap().len(), 10);
    assert_eq!(
        server.read("/jobs?state=cancelled&name=other").await["items"],
        json!([])
    );
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn scroll_selection_and_focus_outlast_changes_of_the_job() {
    let server = Server::local().await;
    let id = server.submit(job("exec sleep 600")).await;
    server.reaches(&id, "running").await;
    let browser = browser(&server).await;
    browser.resize(390, 800).await;
    browser.visit(&format!("/jobs/{id}")).await;
    let tasks = "document.querySelector('#tasks .scroll')";
    browser.evaluate(&format!("{tasks}.scrollLeft = 60")).await;
    browser.press("#pause", "\n").await;
    browser
        .evaluate("getSelection().selectAllChildren(document.querySelector('dd code'))")
        .await;

    browser.sees("h1 .badge", "suspended").await;
    browser.shows("#tasks .badge", "stopped").await;
    let doings =
        format!("[{tasks}.scrollLeft, document.activeElement.innerText, String(getSelection())]");
    assert_eq!(browser.evaluate(&doings).await, json!([60, "Resume", id]));
    let details = browser.text("#details").await;
    assert_holds(&details, "Ran for");
    browser.refreshes().await;
    assert_eq!(browser.text("#details").await, details);
}

#[tokio::test]
async fn a_page_says_that_it_is_out_of_date_until_it_is_not() {
    let mut server = Server::idle().await;
    let id = server.submit(job("true")).await;
    let relay = Relay::to(&server.url).await;
    let browser = Browser::log_in(&relay.url, "root", PASSWORD).await;
    let is_current = "document.getElementById('stale').hidden";
    let job_page = format!("/jobs/{id}");
    for page in ["/clusters", "/usage", &job_page] {
        browser.visit(page).await;
        assert_eq!(browser.evaluate(is_current).await, true);
        relay.cut();
        browser.until(&format!("!{is_current}")).await;
        browser.sees("#stale", "The server cannot be reached").await;
        relay.lead_to(&server.url);
    }
    browser.until(is_current).await;

    server.act(&id, "cancel").await;
    server.delete(&job_page).await.expect(204);
    browser.sees("#stale", "There is no job").await;

    browser.visit("/").await;
    server.stop(Signal::SIGKILL).await;
    browser.choose("[name=state]", "failed").await;
    browser.sees("#stale", "This page is out of date").await;
    server.resume(json!({})).await;
    relay.lead_to(&server.url);
    browser.sees(".empty", "No job matches").await;
    assert_eq!(browser.evaluate(is_current).await, true);
}
