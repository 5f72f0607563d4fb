//! The log viewer follows a log, draws it as a terminal would, and copes with a long one.

use serde_json::{Value, json};

use super::browser;
use crate::support::browser::Browser;
use crate::support::gateway::{Gateway, Treatment};
use crate::support::relay::Relay;
use crate::support::server::{PASSWORD, Server};
use crate::support::{job, with};

#[tokio::test]
async fn the_viewer_follows_and_draws_as_a_terminal_would() {
    let server = Server::local().await;
    let flag = server.home().join("go");
    let drawing = concat!(
        r"\033[31mred\nstill red\033[0m <b>\n",
        r" 10%%\r 55%%\r100%%\n",
        r"long old text\r\033[Knew\n",
        r"a 1\nb 1\n\033[2Aa 2\nb 2\n",
    );
    let script = format!(
        "printf '{drawing}'\nuntil [ -e {} ]; do sleep 0.1; done; echo later",
        flag.display()
    );
    let id = server.submit(job(script)).await;
    let browser = browser(&server).await;
    browser.visit(&format!("/jobs/{id}/log")).await;
    browser
        .sees("#log-lines", "red\nstill red <b>\n100%\nnew\na 2\nb 2")
        .await;
    let colours = "[...document.querySelectorAll('#log-lines > div:nth-child(2) span')]\
                   .map(span => span.style.color)";
    assert_eq!(
        browser.evaluate(colours).await,
        json!(["rgb(255, 123, 114)", ""])
    );
    std::fs::write(flag, "").unwrap();
    browser.sees("#log-lines", "later").await;
    browser.sees("#log-status", "The log has ended").await;

    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn each_rank_has_its_own_cursor_and_colours() {
    let server = Server::local().await;
    let script = r"printf '\033[47mon white\033[0m\n'; [ $RANK != 0 ] || printf '\033[31m'
        for i in 1 2 3 4 5 6 7 8; do printf '\rbar %s' $i; sleep 0.2; done; printf '\ndone\n'";
    let id = server
        .run(with(
            job(script),
            json!({"framework": "pytorch", "replicas": 4}),
        ))
        .await;
    let browser = browser(&server).await;
    browser.visit(&format!("/jobs/{id}/log")).await;
    browser
        .shows("#log-status", "12 lines. The log has ended.")
        .await;
    assert_eq!(
        browser.text("#log-lines").await.matches("] bar 8").count(),
        4
    );
    let coloured = "[...document.querySelectorAll('#log-lines span')].filter(span => span.style.color.startsWith('rgb'))\
                    .map(span => span.parentElement.innerText)";
    assert_eq!(
        browser.evaluate(coloured).await,
        json!(["[worker-0] bar 8", "[worker-0] done"])
    );
    let on_white =
        "getComputedStyle(document.querySelector('#log-lines [style*=background]')).color";
    assert_eq!(browser.evaluate(on_white).await, "lab(0 0 0)");
}

#[tokio::test]
async fn the_start_of_a_log_shows_though_nested_bars_fill_its_tail() {
    let server = Server::local().await;
    let script = r"echo the start; printf '\router'; printf '\n\rinner %s\033[A' $(seq 15000); printf '\n\nthe end\n'";
    let id = server.run(job(script)).await;
    let browser = browser(&server).await;
    browser.visit(&format!("/jobs/{id}/log")).await;
    browser
        .shows("#log-lines", "the start\nouter\ninner 15000\nthe end")
        .await;
    browser
        .shows("#log-status", "4 lines. The log has ended.")
        .await;
}

#[tokio::test]
async fn a_long_log_is_widened_in_place_and_a_hit_is_shown_among_its_neighbours() {
    let server = Server::local().await;
    let script = r"seq 99999; printf 'Loss \033[32m0.000008\033[0m\n'; seq 100001 500000";
    let id = server.run(job(script)).await;
    let browser = browser(&server).await;
    browser.visit(&format!("/jobs/{id}/log")).await;
    browser
        .shows(
            "#log-status",
            "10,000 lines, from line 490,001 on. The log has ended.",
        )
        .await;
    browser.sees("#log-lines", "499999\n500000").await;
    browser
        .evaluate("document.getElementById('log').scrollTop = 0")
        .await;
    browser.shows("#log-lines > :first-child", "490001").await;
    browser.click("#load-earlier").await;
    browser
        .shows(
            "#log-status",
            "40,000 lines, from line 460,001 on. The log has ended.",
        )
        .await;
    assert_eq!(browser.text("#log-lines > :first-child").await, "490001");
    assert!(browser.count("*").await.as_u64() < Some(400));

    browser.fill("#search", "loss 0.000008").await;
    browser
        .shows("#log-status", "0 hits. The log has ended.")
        .await;
    browser.click("[name=ignoreCase]").await;
    browser
        .shows("#log-status", "1 hit. The log has ended.")
        .await;
    assert_eq!(browser.text("mark").await, "Loss \n0.000008");
    let downloaded = "fetch(document.getElementById('download').href)\
                      .then(answer => answer.text()).then(text => text.split('\\n').length - 1)";
    assert_eq!(browser.evaluate(downloaded).await, 500_000);

    browser.click("#log-lines a").await;
    browser.shows(".linked", "Loss 0.000008").await;
    browser
        .sees("#log-lines", "99999\nLoss 0.000008\n100001")
        .await;
    assert_eq!(browser.evaluate("location.search").await, "?line=100000");
    browser
        .sees(
            "#log-status",
            "from line 99,000 on. Later lines are not loaded.",
        )
        .await;
    let status = browser.text("#log-status").await;
    browser.click("#load-later").await;
    let has_grown = format!(
        "(text => text != {} && text.includes('not loaded'))(document.getElementById('log-status').innerText)",
        json!(status)
    );
    browser.until(&has_grown).await;
    browser.shows(".linked", "Loss 0.000008").await;
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn selected_lines_stay_while_more_come_and_a_reconnect_goes_on_from_the_cursor() {
    let server = Server::local().await;
    let flag = server.home().join("go");
    let script = format!(
        "echo first of $REGATTA_ATTEMPT; echo second; [ $REGATTA_ATTEMPT = 2 ] || exit 1
         until [ -e {} ]; do sleep 0.1; done; seq 500",
        flag.display()
    );
    let id = server
        .submit(with(job(script), json!({"retry": {"limit": 1}})))
        .await;
    let relay = Relay::to(&server.url).await;
    let browser = Browser::log_in(&relay.url, "root", PASSWORD).await;
    browser.visit(&format!("/jobs/{id}/log")).await;
    browser
        .shows(
            "#log-lines",
            "first of 1\nsecond\nRun 2\nfirst of 2\nsecond",
        )
        .await;
    let select = "(lines => getSelection().setBaseAndExtent(lines[0], 1, lines[1], 2))\
                  (document.getElementById('log-lines').children)";
    browser.evaluate(select).await;

    relay.cut();
    browser.sees("#log-status", "The connection was lost").await;
    std::fs::write(flag, "").unwrap();
    relay.lead_to(&server.url);
    browser
        .shows("#log-status", "504 lines. The log has ended.")
        .await;
    browser.sees("#log-lines", "second\n1\n2\n").await;
    assert_eq!(
        browser.evaluate("String(getSelection())").await,
        "first of 1\nsecond"
    );
    browser.evaluate("getSelection().removeAllRanges()").await;
    browser.sees("#log-lines", "499\n500").await;
}

#[tokio::test]
async fn a_stream_that_goes_silent_is_opened_again() {
    let server = Server::local().await;
    let id = server.run(job("seq 5000")).await;
    let gateway = Gateway::before(&server.url).await;
    let mut is_first = true;
    gateway.treat(move |path, _| {
        if path.ends_with("/logs") && std::mem::take(&mut is_first) {
            Treatment::FallSilent
        } else {
            Treatment::Pass
        }
    });
    let browser = Browser::log_in(&gateway.url, "root", PASSWORD).await;
    browser.visit(&format!("/jobs/{id}/log")).await;
    browser
        .shows("#log-status", "5,000 lines. The log has ended.")
        .await;
}

#[tokio::test]
async fn hidden_logs_leave_their_connections_to_other_tabs() {
    let server = Server::local().await;
    let id = server.submit(job("echo ready; exec sleep 600")).await;
    let browser = browser(&server).await;
    for _ in 0..6 {
        browser.visit(&format!("/jobs/{id}/log")).await;
        browser.shows("#log-lines", "ready").await;
        browser.new_tab().await;
    }
    browser.visit("/").await;
    browser.sees("tbody", &id).await;
}
