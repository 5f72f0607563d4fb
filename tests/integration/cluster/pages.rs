//! The web pages, with jobs that run in real pods.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::browser::Browser;
use crate::support::cluster::Namespace;
use crate::support::project::Project;
use crate::support::relay::Relay;
use crate::support::server::PASSWORD;
use crate::support::{job, with};
use crate::web::browser;

#[tokio::test]
async fn the_menus_of_a_log_keep_their_choices_while_runs_and_tasks_appear() {
    let namespace = Namespace::create().await;
    let mut server = namespace.server(json!({})).await;
    server
        .patch("/queues/default", json!({"state": "held"}))
        .await
        .expect(200);
    let ranks = json!({"framework": "pytorch", "operator": "never", "replicas": 4});
    let id = server
        .submit(with(
            job("echo rank $RANK of run $REGATTA_ATTEMPT; exec sleep 600"),
            ranks,
        ))
        .await;
    let relay = Relay::to(&server.url).await;
    let browser = Browser::log_in(&relay.url, "root", PASSWORD).await;
    browser.visit(&format!("/jobs/{id}/log")).await;
    server.restart(Signal::SIGTERM).await;
    relay.lead_to(&server.url);
    server
        .patch("/queues/default", json!({"state": "open"}))
        .await
        .expect(200);
    browser.sees("#log-status", "4 lines").await;
    browser.sees("[name=task]", "worker-3").await;
    assert_eq!(browser.value("[name=task]").await, "");

    browser.choose("[name=run]", "1").await;
    server.act(&id, "preempt").await;
    server.logged(&id, "rank 2 of run 2").await;
    browser.sees("[name=run]", "Run 2").await;
    browser.choose("[name=task]", "worker-2").await;
    browser.refreshes().await;
    browser.fill("#search", "rank").await;
    browser
        .shows("#log-status", "1 hit. The log has ended.")
        .await;
    browser.shows("#log-lines", "rank 2 of run 1").await;
    assert_eq!(
        browser.evaluate("location.search").await,
        "?search=rank&run=1&task=worker-2"
    );
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_jobs_commit_curves_and_outputs_are_shown_and_no_output_runs() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let project = Project::with(&[("page.html", "<script>document.title = 'ran'</script>")]);
    let commit = project.shell(
        "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm first \
         && git rev-parse HEAD",
    );
    let script = "for step in 1 2 3; do echo step=$step loss=0.$((9 - step)); sleep 1; done
                  mkdir -p 'out/a #1/deep'; cp page.html 'out/a #1/'; cp page.html 'out/a #1/deep/x.png'";
    let id = project
        .submit(
            &server,
            "--code . --outputs out --metric loss --cpu 100m",
            script,
        )
        .await;
    server.reaches(&id, "succeeded").await;

    let browser = browser(&server).await;
    browser.visit(&format!("/jobs/{id}")).await;
    browser.refreshes().await;
    browser.sees("#code", commit.trim()).await;
    browser.click(".tabs a[href$=charts]").await;
    browser
        .sees("#metric-loss", "Last 0.6 · least 0.6 · most 0.8")
        .await;
    let curve = browser
        .evaluate("document.querySelector('#metric-loss .curve path').getAttribute('d')")
        .await;
    assert_eq!(curve.as_str().unwrap().matches('L').count(), 2);
    browser.sees("#efficiencies", "of 0.1").await;
    assert_eq!(
        browser
            .count("#cpu_usage_rate .curve, #memory_usage_rate .curve")
            .await,
        2
    );

    browser.click(".tabs a[href$=outputs]").await;
    for entries in ["out/", "a #1/"] {
        browser.shows("td.name a", entries).await;
        browser.click("td.name a").await;
    }
    browser.shows("td.name a", "deep/\npage.html").await;
    let download = "fetch(document.querySelector('td [download]').href).then(async answer => \
        [answer.headers.get('content-type'), answer.headers.get('content-disposition'), await answer.text()])";
    let expected = json!([
        "application/octet-stream",
        "attachment",
        project.read("page.html")
    ]);
    assert_eq!(browser.evaluate(download).await, expected);
    browser.click("td.name a").await;
    browser
        .until("document.querySelector('.preview')?.complete")
        .await;
    assert_ne!(browser.evaluate("document.title").await, "ran");
    browser
        .visit(&format!("/jobs/{id}/outputs?folder={}", "a/".repeat(600)))
        .await;
    browser.sees("#trouble", "at most 1024 bytes").await;
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}
