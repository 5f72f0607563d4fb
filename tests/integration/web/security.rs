//! The pages refuse requests from other sites, escape what users write, and hide private jobs.

use reqwest::Method;
use serde_json::{Value, json};

use super::browser;
use crate::support::api::{Api, Reply};
use crate::support::process::{Process, regatta};
use crate::support::server::{PASSWORD, Server};
use crate::support::{assert_holds, check, eventually, job, with};

#[tokio::test]
async fn a_cookie_changes_nothing_unless_the_request_comes_from_our_own_page() {
    let server = Server::idle().await;
    let nobody = Api::new(&server.url, "");
    let login = || {
        nobody
            .http
            .post(format!("{}/session", server.url))
            .json(&json!({"username": "root", "password": PASSWORD}))
    };
    Reply::to(login()).await.expect(403);
    let reply = Reply::to(
        login()
            .header("x-regatta-page", "1")
            .header("x-forwarded-proto", "https"),
    )
    .await;
    let (cookie, attributes) = reply.header("set-cookie").split_once(';').unwrap();
    assert_holds(attributes, "HttpOnly; SameSite=Lax; Secure");
    let submit = || {
        nobody
            .request(Method::POST, "/jobs")
            .header("cookie", cookie)
            .json(&job("true"))
    };
    Reply::to(submit()).await.expect(403);
    Reply::to(
        submit()
            .header("x-regatta-page", "1")
            .header("sec-fetch-site", "same-site"),
    )
    .await
    .expect(403);
    Reply::to(submit().header("x-regatta-page", "1"))
        .await
        .expect(201);

    for (origin, status) in [
        ("https://example.com", 403),
        ("null", 403),
        (server.url.as_str(), 200),
    ] {
        let form = nobody
            .http
            .post(format!("{}/login", server.url))
            .header("origin", origin);
        let reply = Reply::to(form.body("username=root&password=wrong")).await;
        assert_eq!(reply.status, status, "{origin}");
    }

    for next in [
        "//example.com",
        "/%5Cexample.com",
        "javascript:alert(1)",
        "/%09/example.com",
    ] {
        assert_holds(
            &nobody
                .get_public(&format!("/login?next={next}"))
                .await
                .text(),
            r#"data-then="/""#,
        );
    }
    let page = nobody.get_public("/queues").await;
    assert_holds(&page.text(), r#"data-then="/queues""#);
    assert_holds(
        page.header("content-security-policy"),
        "default-src 'none'; script-src 'self'",
    );
}

#[tokio::test]
async fn what_users_write_stays_text_and_others_jobs_stay_hidden() {
    let server = Server::local().await;
    let markup = r#"</textarea></pre>"'><img id=x src=x>"#;
    let fields = json!({
        "name": markup,
        "jobSet": markup,
        "env": {"A": markup},
        "annotations": {"a": markup},
    });
    let id = server
        .submit(with(job("echo \"$A\"; exit 1"), fields))
        .await;
    server.reaches(&id, "failed").await;
    let browser = browser(&server).await;
    let set_name: String = form_urlencoded::byte_serialize(markup.as_bytes()).collect();
    let set_page = format!("/set?owner=root&name={set_name}");
    for page in [
        "/".to_owned(),
        "/sets".to_owned(),
        set_page.clone(),
        format!("/jobs/{id}"),
        format!("/jobs/{id}/log"),
        format!("/jobs/{id}/spec"),
        format!("/submit?from={id}"),
    ] {
        browser.visit(&page).await;
        let shows_markup = "(document.querySelector('[name=yaml]')?.value \
            ?? document.querySelector('#log, #objects, .why, tbody').innerText)\
            .includes('<img id=x')";
        browser.until(shows_markup).await;
        assert_eq!(
            browser.evaluate("document.getElementById('x')").await,
            Value::Null,
            "{page}"
        );
    }
    let stranger = server.user("stranger", &[("submit", "default")]).await;
    for page in [
        format!("/jobs/{id}"),
        format!("/jobs/{id}/log"),
        format!("/jobs/{id}/spec"),
        format!("/jobs/{id}/charts"),
        format!("/jobs/{id}/outputs"),
        format!("/submit?from={id}"),
        set_page,
    ] {
        let request = stranger
            .http
            .get(format!("{}{page}", server.url))
            .header("cookie", format!("regatta_session={}", stranger.token));
        assert_eq!(Reply::to(request).await.status, 404, "{page}");
    }
    let held_list = stranger
        .http
        .get(&server.url)
        .header("cookie", format!("regatta_session={}", stranger.token))
        .header("x-regatta-held-rows", &id);
    assert_holds(&Reply::to(held_list).await.text(), "No jobs yet");
}

#[tokio::test]
async fn a_terminal_is_logged_in_only_once_its_user_has_agreed_in_the_browser() {
    let server = Server::idle().await;
    let home = tempfile::TempDir::new().unwrap();

    let mut login = Process::spawn(regatta(home.path()).args(["login", "--sso", &server.url]));
    let said = eventually(async || {
        let said = login.stderr();
        check(said.matches('\n').count() == 2, &said).map(|()| said)
    })
    .await;
    let link = said
        .split_whitespace()
        .find(|word| word.contains("/terminal?"))
        .unwrap();
    let code = said.split_whitespace().last().unwrap();

    let browser = browser(&server).await;
    browser.visit(link.strip_prefix(&server.url).unwrap()).await;
    browser.sees("#code", code).await;
    assert_eq!(login.stderr(), said);
    browser.click("form.login button").await;
    browser.sees(".empty", "Go back to your terminal").await;
    assert_eq!(login.finish().await.code, Some(0));
    let whoami = Process::run(regatta(home.path()).arg("whoami")).await;
    assert!(whoami.stdout.contains("root"), "{whoami:#?}");
}
