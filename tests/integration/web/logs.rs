//! The log viewer follows a log, draws it as a terminal would, and copes with a long one.

use serde_json::{Value, json};

use super::browser;
use crate::support::server::Server;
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

    let ranks = server
        .run(with(
            job(r"printf '0%%\rrank %s\n' $RANK; sleep 1"),
            json!({"framework": "pytorch", "replicas": 2}),
        ))
        .await;
    browser.visit(&format!("/jobs/{ranks}/log")).await;
    browser.sees("#log-lines", "[worker-1] rank 1").await;
    browser.press("[name=task]", "worker-0").await;
    browser
        .until("document.getElementById('log-lines').innerText.trim() == 'rank 0'")
        .await;
    assert_eq!(
        browser
            .evaluate(
                "fetch(document.getElementById('download').href).then(answer => answer.text())"
            )
            .await,
        "0%\rrank 0\n"
    );
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_million_lines_can_be_scrolled_and_searched() {
    let server = Server::local().await;
    let id = server.run(job("seq 1000000")).await;
    let browser = browser(&server).await;
    browser.visit(&format!("/jobs/{id}/log")).await;
    browser.sees("#log-lines", "1000000").await;
    browser.click("#load-all").await;
    browser
        .sees("#log-status", "1,000,000 lines. The log has ended")
        .await;
    for (part, shown) in [
        (0.0, "1\n2\n3\n"),
        (0.5, "\n500000\n"),
        (1.0, "999999\n1000000"),
    ] {
        let scroll = format!(
            "(log => log.scrollTop = {part} * (log.scrollHeight - log.clientHeight))\
             (document.getElementById('log'))"
        );
        browser.evaluate(&scroll).await;
        browser.sees("#log-lines", shown).await;
    }
    let elements = browser
        .evaluate("document.querySelectorAll('*').length")
        .await;
    assert!(elements.as_u64() < Some(300));
    browser.fill("#search", "777777").await;
    browser
        .sees("#log-status", "1 line. The log has ended")
        .await;
    assert_eq!(browser.text("mark").await, "777777");
}
