//! An action happens once, is offered only where it can work, and a login may end at any time.

use serde_json::{Value, json};

use super::{browser, person};
use crate::support::api::Api;
use crate::support::browser::Browser;
use crate::support::gateway::{Gateway, Treatment};
use crate::support::server::{PASSWORD, Server};
use crate::support::{job, with};

const COUNT_LOGINS: &str = "SELECT count(*) FROM tokens WHERE kind = 'login'";

#[tokio::test]
async fn a_double_click_or_a_second_try_acts_once() {
    let server = Server::idle().await;
    let id = server.submit(job("true")).await;
    let gateway = Gateway::before(&server.url).await;
    let browser = Browser::open(&gateway.url).await;
    browser.visit(&format!("/login?next=/jobs/{id}")).await;
    browser.fill("#username", "root").await;
    browser.fill("#password", PASSWORD).await;
    browser
        .evaluate("[1, 2].map(() => document.querySelector('form').requestSubmit())")
        .await;
    browser.sees("h1 .badge", "queued").await;
    assert_eq!(server.database.number(COUNT_LOGINS).await, 2);

    // The second click comes as late as it can: when the button has become Resume.
    let pause = browser.place_of("#pause").await;
    browser.click_at(&pause, 1).await;
    browser.shows("#pause", "Resume").await;
    browser.click_at(&pause, 2).await;
    browser.refreshes().await;
    assert_eq!(server.job(&id).await["state"], "suspended");

    gateway.treat(|path, _| {
        if path.ends_with("/rerun") {
            Treatment::LoseAnswer
        } else {
            Treatment::Pass
        }
    });
    browser.click("#rerun").await;
    browser.sees("#notice", "Try again").await;
    browser
        .until("!document.querySelector('[aria-busy]')")
        .await;
    gateway.heal();
    browser.click("#rerun").await;
    browser.sees("#details", "Rerun of").await;
    assert_eq!(server.job_count().await, 2);

    browser.visit("/tokens").await;
    browser.fill("#token [name=name]", "laptop").await;
    let make = browser.place_of("#token button").await;
    browser.click_at(&make, 1).await;
    browser.click_at(&make, 2).await;
    browser.sees("tbody", "laptop").await;
    browser.refreshes().await;
    assert_eq!(browser.text("tbody").await.matches("laptop").count(), 1);
}

#[tokio::test]
async fn a_token_needs_a_unit_is_shown_once_and_is_gone_after_logging_out() {
    let server = Server::idle().await;
    let browser = browser(&server).await;
    browser.visit("/tokens").await;
    browser
        .send("#token", &[("name", "laptop"), ("expiresIn", "90")])
        .await;
    browser.sees("[data-field=expiresIn] .error", "90d").await;
    browser.send("#token", &[("expiresIn", "90d")]).await;
    browser.sees("tbody", "laptop").await;
    let made = Api::new(&server.url, browser.text("#new-token pre").await.trim());
    made.get("/me").await.expect(200);
    browser.click("tbody button").await;
    assert_eq!(browser.confirm().await, "Revoke the token laptop?");
    browser
        .until("!document.querySelector('tbody').innerText.includes('laptop')")
        .await;
    made.get("/me").await.expect(401);

    browser.click(".tools [data-call]").await;
    browser.sees("h1", "Log in").await;
    assert_eq!(server.database.number(COUNT_LOGINS).await, 1);
    browser.back().await;
    browser.until("location.search == '?next=%2Ftokens'").await;
    assert!(!browser.text("body").await.contains(&made.token));
}

#[tokio::test]
async fn a_draft_outlasts_its_login_and_logging_in_needs_no_script() {
    let server = Server::idle().await;
    let browser = browser(&server).await;
    browser.visit("/submit").await;
    browser.click("#as-yaml").await;
    let draft = "image: busybox\nname: my draft";
    browser.fill("[name=yaml]", draft).await;
    for button in ["#send", ".tools [data-call]"] {
        server.database.execute("DELETE FROM tokens").await;
        browser.click(button).await;
        browser.sees("h1", "Log in").await;
        browser
            .send(
                "form.login",
                &[("username", "root"), ("password", PASSWORD)],
            )
            .await;
        browser.sees("#editor", "Job").await;
        browser
            .until("document.getElementById('as-yaml').checked")
            .await;
        assert_eq!(browser.value("[name=yaml]").await, draft);
    }

    browser.devtools("Network.enable", json!({})).await;
    browser
        .devtools("Network.setBlockedURLs", json!({"urls": ["*.js"]}))
        .await;
    server.database.execute("DELETE FROM tokens").await;
    browser.visit("/queues").await;
    browser
        .send("form.login", &[("username", "root"), ("password", "wrong")])
        .await;
    browser.until("location.search.includes('refused')").await;
    browser
        .sees(".errors", "The name or password is wrong.")
        .await;
    browser
        .send(
            "form.login",
            &[("username", "root"), ("password", PASSWORD)],
        )
        .await;
    browser.sees("h1", "Queues").await;
}

#[tokio::test]
async fn only_controls_that_can_work_are_offered_and_every_error_has_a_way_on() {
    let server = Server::local().await;
    let fields = json!({"preemptible": false, "gracePeriod": "10m"});
    let id = server
        .submit(with(job("trap '' TERM; echo ready; sleep 600"), fields))
        .await;
    server.logged(&id, "ready").await;
    person(&server, "viewer", "view").await;
    let viewer = Browser::log_in(&server.url, "viewer", PASSWORD).await;
    viewer.sees("tbody", &id).await;
    assert_eq!(viewer.count(".jobs input").await, 0);
    for (page, trouble) in [
        ("/no/such/page", "There is no page at this address."),
        ("/users", "Only an administrator"),
        ("/users/root", "Only an administrator"),
        ("/queues/default/settings", "Only an administrator"),
        ("/secrets?queue=default", "needs the role manage"),
    ] {
        viewer.visit(page).await;
        viewer.sees("#trouble", trouble).await;
        viewer.sees(".top", "Queues").await;
    }
    assert_eq!(viewer.errors().await, [Value::Null; 0]);
    drop(viewer);

    let browser = browser(&server).await;
    browser.visit(&format!("/jobs/{id}")).await;
    browser.shows("#title button", "Cancel\nRerun").await;
    server.act(&id, "cancel").await;
    browser
        .shows("#pause[aria-disabled]:not([data-call])", "Stopping…")
        .await;
}
