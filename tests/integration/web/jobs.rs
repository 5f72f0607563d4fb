//! The pages for listing, submitting and steering jobs.

use serde_json::{Value, json};

use super::browser;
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
    browser.click("#next-page").await;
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

    for state in ["suspended", "running"] {
        browser.click("#pause").await;
        browser.sees("h1 .badge", state).await;
    }
    browser.sees(".timeline", "Run 2 on default").await;
    browser.click("#cancel").await;
    browser.confirm().await;
    browser.sees("h1 .badge", "cancelled").await;
    browser.shows("#tasks .badge", "stopped").await;
    browser.shows(".why", "Cancelled by root.").await;
    browser.click("#rerun").await;
    browser.sees("dl", "Rerun of").await;

    browser.click("a[href^='/submit']").await;
    browser
        .until("document.querySelector('[name=yaml]')?.value.includes('6Gi')")
        .await;
    browser.press("[name=yaml]", "\nimgae: x").await;
    browser.click("#send").await;
    browser.sees(".errors", "imgae").await;
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn the_form_takes_what_people_type_and_a_preview_is_never_of_another_job() {
    let server = Server::idle().await;
    let browser = browser(&server).await;
    browser.visit("/submit").await;
    browser.fill("[name=image]", "busybox \n").await;
    browser
        .send("#submit", &[("command", "true"), ("timeout", "90")])
        .await;
    browser
        .sees("[data-field=timeout] .error", "Add a unit")
        .await;
    assert_eq!(server.job_count().await, 0);
    let variables = "A=1 B='x y'\nGREETING=hello world\nexport C=";
    browser
        .send("#submit", &[("timeout", "none"), ("env", variables)])
        .await;
    browser.sees("h1 .badge", "queued").await;
    let spec = &server.read("/jobs").await["items"][0]["spec"];
    assert_eq!(spec["image"], "busybox");
    assert_eq!(spec["timeout"], Value::Null);
    assert_eq!(
        spec["env"],
        json!({"A": "1", "B": "x y", "GREETING": "hello world", "C": ""})
    );

    let flavour = json!({"name": "small", "resources": {"memory": "2Gi"}});
    server.post("/flavours", flavour).await.expect(201);
    let id = server
        .submit(json!({"image": "busybox", "flavour": "small"}))
        .await;
    browser.visit(&format!("/submit?from={id}")).await;
    let edited = text(&browser.value("[name=yaml]").await).replace("2Gi", "3Gi");
    browser
        .fill("[name=yaml]", &format!("{edited}array: 100"))
        .await;
    let lines = edited.lines().count() + 1;
    browser
        .sees(".line-numbers", &format!("{}\n{lines}", lines - 1))
        .await;
    browser.click("#preview-button").await;
    browser.sees("#preview", "It would make 100 jobs.").await;
    browser.sees("#preview", "3Gi").await;
    browser.press("[name=yaml]", "\nimgae: x").await;
    browser.click("#preview-button").await;
    browser.sees(".errors", "imgae").await;
    assert_eq!(browser.count("#preview pre").await, 0);
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn jobs_are_found_by_loose_words_and_the_controls_say_what_the_address_does() {
    let server = Server::idle().await;
    let long_name = "a-sweep-whose-members-differ-only-at-the-very-end-of-their-long-names";
    let resources = json!({"cpu": 96, "memory": "900Gi", "gpu": 8, "ephemeral-storage": "2Ti", "example.com/fpga": 2});
    let fields =
        json!({"name": long_name, "jobSet": "Learning rates", "array": 2, "resources": resources});
    server.submit(with(job("true"), fields)).await;
    let needle = server
        .submit(with(job("true"), json!({"name": "needle"})))
        .await;
    let browser = browser(&server).await;
    for typed in [needle.as_str(), &needle[..9], "needle "] {
        browser.visit("/").await;
        browser.fill("#search", typed).await;
        browser.shows("tbody .name a", "needle").await;
    }
    assert_eq!(browser.value("#job-sets option").await, "Learning rates");
    browser.visit("/?jobSet=learn").await;
    browser.sees(".empty", "Did you mean Learning rates?").await;
    browser.click(".empty a").await;
    browser.sees("tbody", long_name).await;
    for width in [1024, 390] {
        browser.resize(width, 800).await;
        let is_readable = "[...document.querySelectorAll('td.name')].every(cell => \
            cell.clientWidth >= innerWidth / 4 && cell.firstChild.getBoundingClientRect().right <= cell.getBoundingClientRect().right)";
        assert_eq!(browser.evaluate(is_readable).await, true, "{width}");
    }

    browser.visit("/?state=failed,cancelled").await;
    assert_eq!(browser.value("[name=state]").await, "failed,cancelled");
    browser
        .visit(&format!("/jobs/{needle}/log?task=worker-9"))
        .await;
    assert_eq!(browser.value("[name=task]").await, "worker-9");
    browser.visit(&format!("/jobs/{needle}/log?run=9")).await;
    browser
        .sees("#trouble", "must be a number from 1 to 1")
        .await;
}
