//! The pages of a job's progress and expected start, and of a set's results.

use serde_json::{Value, json};

use super::browser;
use crate::support::server::Server;
use crate::support::{job, with};

#[tokio::test]
async fn a_running_job_shows_its_time_left_and_a_waiting_one_its_start() {
    let server = Server::local().await;
    server
        .patch("/queues/default", json!({"quota": {"gpu": 1}}))
        .await
        .expect(200);
    let fields = json!({"resources": {"gpu": 1}, "timeout": "3h"});
    let bar = "echo 'Epoch 3:  45%|####  | 450/1000 [00:10<2:30:00, 1.0it/s]'; exec sleep 600";
    let running = server.submit(with(job(bar), fields.clone())).await;
    server.logged(&running, "Epoch 3").await;
    let waiting = server.submit(with(job("true"), fields)).await;

    let browser = browser(&server).await;
    browser.shows(".jobs .progress", "45%").await;
    browser.visit(&format!("/jobs/{running}")).await;
    browser
        .sees("#progress", "45% (Epoch 3: 450 of 1000), with about 2h ")
        .await;
    browser.visit(&format!("/jobs/{waiting}")).await;
    browser
        .sees("#expected-start", "It is expected to start in about")
        .await;
    assert_eq!(browser.count("#expected-start time").await, 1);
}

#[tokio::test]
async fn a_set_is_sorted_by_any_column_and_its_curves_lie_over_each_other() {
    let server = Server::local().await;
    let fields = json!({
        "name": "try",
        "jobSet": "widths / depths",
        "metrics": ["loss"],
        "array": {"grid": {"WIDTH": ["128", "16", "9", "nan"]}},
    });
    let script = "echo step=1 loss=500; echo step=2 loss=$WIDTH; [ $WIDTH != nan ]";
    server.submit(with(job(script), fields)).await;
    let browser = browser(&server).await;
    browser.visit("/sets").await;
    browser.sees("tbody", "3 succeeded 1 failed").await;
    browser.click("td.name a").await;
    browser.shows("td.number", "128\n16\n9\nnot finite").await;
    assert_eq!(browser.count("#metric-loss .curve").await, 4);

    let names = "#results td:first-child a";
    for (heading, order) in [
        ("parameter", "try-2\ntry-1\ntry-0\ntry-3"),
        ("metric", "try-2\ntry-1\ntry-0\ntry-3"),
        ("metric", "try-0\ntry-1\ntry-2\ntry-3"),
    ] {
        browser
            .click(&format!("th a[href*='sort={heading}']"))
            .await;
        browser
            .until(&format!(
                "document.querySelector(\"[aria-sort] a[href*='sort={heading}']\")"
            ))
            .await;
        browser.shows(names, order).await;
    }
    browser.point_at(&browser.place_of(names).await).await;
    let pointed = "document.querySelector('.curve[data-pointed]')?.textContent == 'try-0'";
    browser.until(pointed).await;

    browser.click("#rerun").await;
    browser
        .until("document.querySelector('#notice').innerText.includes('submitted again')")
        .await;
    assert_eq!(server.job_count().await, 5);
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}
