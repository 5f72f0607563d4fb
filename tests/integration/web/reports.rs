//! The pages of usage, queues and clusters give true figures.

use chrono::{Days, Utc};
use regatta_model::cluster::node::{Capacity, Node};
use serde_json::{Value, json};

use super::{browser, person};
use crate::support::browser::Browser;
use crate::support::executor::IdleExecutor;
use crate::support::server::{PASSWORD, Server};
use crate::support::{assert_holds, column, job, text, with};

fn sized(name: &str, resources: Value) -> Value {
    with(job("true"), json!({"name": name, "resources": resources}))
}

#[tokio::test]
async fn usage_is_reported_for_any_days_with_all_rows_and_its_period() {
    let server = Server::idle().await;
    // One run crosses a midnight, and has used half of what it held.
    let runs = "
        INSERT INTO usage
        SELECT 'old', 1, 'queue-' || number, 'root', '{}', ARRAY[1, 1, 10.51],
               '2025-03-04 08:00Z', '2025-03-04 09:00Z'
        FROM generate_series(1, 24) number;
        INSERT INTO usage VALUES
            ('old', 1, 'night', 'root', '{}', ARRAY[1, 1, 2], '2025-03-08 18:00Z', '2025-03-09 02:00Z', ARRAY[4, 4, 8]),
            ('old', 1, 'later', 'root', '{}', ARRAY[1, 1, 1], '2025-03-10 00:00Z', '2025-03-10 01:00Z', NULL)";
    server.database.execute(runs).await;
    let by_day = server
        .read("/usage?groupBy=day&queue=night&since=2025-03-01T00:00:00Z")
        .await;
    assert_eq!(
        column(&by_day["items"], "/day"),
        json!(["2025-03-08", "2025-03-09"])
    );
    assert_eq!(column(&by_day["items"], "/gpuHours"), json!([12.0, 4.0]));
    assert_eq!(column(&by_day["items"], "/usedGpuHours"), json!([6.0, 2.0]));
    let printed = server
        .cli(&["usage", "--by", "day", "--since", "2025-03-01"])
        .await
        .stdout;
    assert!(
        printed.starts_with("DAY") && printed.contains("2025-03-09"),
        "{printed}"
    );

    let browser = browser(&server).await;
    browser
        .visit("/usage?since=2025-03-03&until=2025-03-09")
        .await;
    let period = "From the start of Mon 3 Mar 2025 to the end of Sun 9 Mar 2025, in UTC.";
    browser.shows("#period", period).await;
    assert_eq!(browser.count("#ranking tbody tr").await, 25);
    assert_eq!(
        browser.text("#ranking tbody tr:first-child .figure").await,
        "night\n16.00\n8.00\n50%"
    );
    browser.sees("#ranking tbody tr:last-child", "10.51").await;
    let last_column = browser
        .evaluate("[...document.querySelectorAll('.column')].at(-1).textContent")
        .await;
    assert_eq!(last_column, "Sun 9 Mar 2025: 4.00 requested, 2.00 used");
    let csv = browser
        .evaluate("fetch(document.getElementById('csv').href).then(answer => answer.text())")
        .await;
    assert_holds(text(&csv), ",since,until\r\nnight,,,1,");
    assert_holds(text(&csv), ",2025-03-03T00:00:00Z,2025-03-10T00:00:00Z\r\n");

    let week_ago = || json!((Utc::now().date_naive() - Days::new(7)).to_string());
    let before_midnight = week_ago();
    browser.visit("/usage?days=7").await;
    let first_day = browser.value("[name=since]").await;
    assert!(
        [before_midnight, week_ago()].contains(&first_day),
        "{first_day}"
    );
    browser.visit("/usage?since=yesterday").await;
    browser.sees("#trouble", "is no date").await;
}

#[tokio::test]
async fn a_queue_shows_what_it_holds_borrows_and_lends() {
    let server = Server::idle().await;
    let _cluster = IdleExecutor::attach(&server, "west", Value::Null).await;
    server
        .post("/pools", json!({"name": "spot"}))
        .await
        .expect(201);
    let member = json!({"cohort": "lab", "quota": {"gpu": 4}, "lendingLimit": {"gpu": 2}});
    for queue in [
        with(
            member.clone(),
            json!({"name": "borrower", "budget": {"gpuHours": 100}, "defaultTimeout": "1h"}),
        ),
        with(member, json!({"name": "lender"})),
        json!({"name": "alone", "quota": {"gpu": 8}}),
        json!({"name": "moved", "pools": [{"pool": "spot"}]}),
    ] {
        server.post("/queues", queue).await.expect(201);
    }
    for (queue, resources) in [
        ("borrower", json!({"gpu": 6})),
        ("alone", json!({"gpu": 6, "amd.com/gpu": 2})),
        ("moved", json!({"gpu": 3})),
    ] {
        let id = server
            .submit(with(sized(queue, resources), json!({"queue": queue})))
            .await;
        server.reaches(&id, "starting").await;
    }
    server
        .patch("/queues/alone", json!({"quota": {"gpu": 4}}))
        .await
        .expect(200);
    server
        .patch("/queues/moved", json!({"pools": []}))
        .await
        .expect(200);

    let browser = browser(&server).await;
    browser.visit("/queues").await;
    browser.shows("#queue-borrower .remark", "2 borrowed").await;
    browser.shows("#queue-lender .remark", "2 lent").await;
    browser
        .shows("#queue-alone .remark", "2 over its quota")
        .await;
    browser.sees("#queue-alone", "It holds 2 AMD GPU").await;
    browser.sees("#queue-moved", "Runs still hold 3 GPU").await;
    browser
        .shows(
            "#tree .figure",
            "6 of 8\n6 of 4, 2 borrowed\n0 of 4, 2 lent",
        )
        .await;
    browser.click("#tree a").await;
    browser.sees("#budgets", "of 100 GPU-hours").await;
    browser.shows("#shares .bar", "root\n100%").await;
}

#[tokio::test]
async fn the_line_is_in_the_order_of_turns_and_counts_jobs_that_are_hidden() {
    let server = Server::idle().await;
    let _cluster = IdleExecutor::attach(&server, "west", Value::Null).await;
    let limits = json!({"quota": {"gpu": 4}, "userQuota": {"gpu": 3}});
    server.patch("/queues/default", limits).await.expect(200);
    let first = person(&server, "first", "submit").await;
    let second = person(&server, "second", "submit").await;
    let running = server.submit(sized("running", json!({"gpu": 3}))).await;
    server.reaches(&running, "starting").await;
    let blocked = server
        .submit(sized("over the user's quota", json!({"gpu": 1})))
        .await;
    server.until(&blocked, "/reason/code", "user_quota").await;
    for (owner, name) in [(&first, "one"), (&first, "two"), (&second, "three")] {
        owner.submit(sized(name, json!({"gpu": 2}))).await;
    }

    let browser = browser(&server).await;
    browser.visit("/queues").await;
    browser
        .shows(".line a", "one\ntwo\nthree\nover the user's quota")
        .await;
    drop(browser);
    let browser = Browser::log_in(&server.url, "second", PASSWORD).await;
    browser.visit("/queues").await;
    browser.shows(".line li:nth-child(3) a", "three").await;
    assert_eq!(browser.count(".line a").await, 1);
}

#[tokio::test]
async fn only_gpus_that_can_be_had_are_free_whatever_their_make() {
    let server = Server::idle().await;
    let node = |name: &str, state: &str, gpu: &str, free: u32| json!({"name": name, "state": state, "capacity": {gpu: "8"}, "room": {gpu: free.to_string()}});
    let nodes = json!([
        node("a-cordoned", "cordoned", "gpu", 8),
        node("b-nvidia", "ready", "gpu", 1),
        node("c-amd", "ready", "amd.com/gpu", 3),
    ]);
    let capacity = Capacity::of(&serde_json::from_value::<Vec<Node>>(nodes.clone()).unwrap());
    let cluster = IdleExecutor::attach(&server, "west", Value::Null).await;
    cluster
        .lease(json!({"inventory": {"nodes": nodes, "capacity": capacity}}))
        .await;
    let browser = browser(&server).await;
    browser.visit("/clusters").await;
    browser
        .shows(
            "#cluster-west td:first-child",
            "c-amd\nb-nvidia\na-cordoned",
        )
        .await;
    browser
        .sees("#cluster-west", "with 4 of its GPUs free")
        .await;
    browser
        .sees("#cluster-west tbody tr:last-child", "– of 8")
        .await;

    drop(cluster);
    browser.sees("#cluster-west h2", "unhealthy").await;
    let card = browser.text("#cluster-west").await;
    assert!(
        !card.contains("GPUs free") && !card.contains("3 of 8"),
        "{card}"
    );
}
