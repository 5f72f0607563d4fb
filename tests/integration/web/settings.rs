//! The forms that change queues, accounts, schedules and maintenance windows.

use serde_json::{Value, json};

use super::{browser, person};
use crate::support::api::Api;
use crate::support::browser::Browser;
use crate::support::server::{PASSWORD, Server};
use crate::support::{column, job, with};

#[tokio::test]
async fn an_administrator_sets_up_a_queue_a_user_and_a_grant() {
    let server = Server::idle().await;
    let browser = browser(&server).await;
    browser.visit("/new-queue").await;
    browser
        .send(
            "#common",
            &[
                ("name", "vision "),
                ("quota.memory", "6GiB"),
                ("quota.gpu", "8"),
            ],
        )
        .await;
    browser
        .sees("[data-field='quota.memory'] .error", "6Gi")
        .await;
    browser
        .send(
            "#common",
            &[("quota.memory", "6Gi"), ("budget.gpuHours", "100")],
        )
        .await;
    browser.sees("#budgets", "0 of 100 GPU-hours").await;

    // Another's change shows in the untouched fields, and is not undone by saving.
    browser.click("#settings").await;
    browser.sees("#definition", "gpuHours").await;
    browser.send("#common", &[("quota.memory", "512")]).await;
    let change = json!({"state": "held", "quota": {"gpu": 16, "memory": "1Ti"}});
    server.patch("/queues/vision", change).await.expect(200);
    browser.sees("#definition", "held").await;
    assert_eq!(browser.value("[name=state]").await, "held");
    assert_eq!(browser.value("[name='quota.gpu']").await, "16");
    assert_eq!(browser.value("[name='quota.memory']").await, "512");
    browser
        .sees("[data-field='quota.memory'] .error", "512Gi")
        .await;
    browser
        .send(
            "#common",
            &[
                ("quota.memory", ""),
                ("budget.gpuHours", ""),
                ("maxTimeout", "2d"),
            ],
        )
        .await;
    browser.sees("#notice", "The queue is saved.").await;
    browser.send("#any", &[("yaml", "weight: 3")]).await;
    browser.sees("#definition", "weight: 3").await;
    let queue = server.read("/queues/vision").await;
    assert_eq!(
        json!([queue["quota"], queue["budget"], queue["maxTimeout"]]),
        json!([{"gpu": "16"}, null, "2d"])
    );

    browser.visit("/users").await;
    browser
        .send(
            "#new-user",
            &[
                ("name", "student"),
                ("password", PASSWORD),
                ("groups", "lab, guests"),
            ],
        )
        .await;
    browser.sees("h1", "student").await;
    browser.visit("/queues/vision").await;
    browser.send("#grant", &[("group", "lba")]).await;
    browser.sees("#notice", "nobody is in the group").await;
    browser.click("#grants button").await;
    assert_eq!(
        browser.confirm().await,
        "Take the role submit on vision from group lba?"
    );
    browser.sees("#grants", "None have been granted.").await;
    browser.send("#grant", &[("group", "lab")]).await;
    browser.sees("#grants", "group lab").await;
    let student = Api::log_in(&server.url, "student", PASSWORD).await;
    student
        .submit(with(job("true"), json!({"queue": "vision"})))
        .await;

    browser.visit("/users/student").await;
    browser.sees("#grants", "group lab").await;
    browser.click("[name=disabled]").await;
    browser.send("#account", &[]).await;
    browser.sees("h1 .badge", "disabled").await;
    student.get("/me").await.expect(401);
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn a_user_changes_their_secrets_notifications_and_password() {
    let server = Server::local().await;
    let user = person(&server, "student", "submit").await;
    let browser = Browser::log_in(&server.url, "student", PASSWORD).await;
    browser.visit("/secrets").await;
    browser
        .send("#secret", &[("name", "key"), ("value", " two\nlines")])
        .await;
    browser.sees("#secrets", "key").await;
    assert_eq!(browser.value("[name=value]").await, "");
    let secrets = json!({"secrets": [{"name": "key", "env": "KEY"}]});
    let id = user.run(with(job("echo \"<$KEY>\""), secrets)).await;
    assert_eq!(user.log(&id, "").await, "< two\nlines>\n");
    browser.click("#secrets button").await;
    browser.confirm().await;
    browser.sees("#secrets", "No secrets").await;

    browser.visit("/notifications").await;
    browser.click("[value=fail]").await;
    browser
        .send("#notifications", &[("email", "student@example.com")])
        .await;
    browser
        .sees("[data-field=email] .error", "sends no mail")
        .await;
    browser.send("#notifications", &[("email", "")]).await;
    browser.sees("#notice", "saved").await;
    assert_eq!(
        user.read("/me/notifications").await["when"],
        json!(["fail"])
    );

    browser.visit("/password").await;
    let new = " battery staple";
    browser
        .send(
            "#password",
            &[
                ("currentPassword", "wrong"),
                ("password", new),
                ("repeated", "typo"),
            ],
        )
        .await;
    browser.sees("[data-field=repeated] .error", "differ").await;
    browser.send("#password", &[("repeated", new)]).await;
    browser
        .sees("[data-field=currentPassword] .error", "is wrong")
        .await;
    browser
        .send("#password", &[("currentPassword", PASSWORD)])
        .await;
    browser.sees("#notice", "Your password is changed").await;
    Api::log_in(&server.url, "student", new).await;
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn schedules_and_windows_are_planned_in_the_readers_own_time_zone() {
    let server = Server::idle().await;
    let browser = browser(&server).await;
    browser
        .devtools(
            "Emulation.setTimezoneOverride",
            json!({"timezoneId": "Asia/Tokyo"}),
        )
        .await;
    browser.visit("/schedules").await;
    browser.send("#new-schedule", &[]).await;
    browser.sees("#ticks", "11:00").await;
    browser.send("#times", &[("cron", "0 25 * * *")]).await;
    browser
        .until("document.querySelector('[name=cron][aria-invalid]')")
        .await;
    browser
        .send(
            "#times",
            &[("cron", "30 3 * * *"), ("timeZone", "Asia/Tokyo")],
        )
        .await;
    browser.sees("#ticks", "3:30").await;
    browser.click(".pause").await;
    browser.sees("h1 .badge", "paused").await;
    browser.click("#delete").await;
    browser.confirm().await;
    browser.sees(".empty", "No schedules").await;

    browser.visit("/windows").await;
    for (name, time) in [("start", "2099-01-09T08:00"), ("end", "2099-01-09T12:00")] {
        browser
            .evaluate(&format!(
                "document.querySelector('[name={name}]').value = '{time}'"
            ))
            .await;
    }
    browser
        .send(
            "#new-window",
            &[("name", "drivers"), ("message", "<b>New</b> drivers")],
        )
        .await;
    browser.sees("#window-drivers", "<b>New</b> drivers").await;
    let windows = server.read("/windows").await;
    assert_eq!(
        column(&windows["items"], "/start"),
        json!(["2099-01-08T23:00:00Z"])
    );
    browser.click("#window-drivers button").await;
    browser.confirm().await;
    browser.sees(".empty", "No maintenance is planned").await;
    assert_eq!(browser.errors().await, [Value::Null; 0]);
}

#[tokio::test]
async fn the_reference_marks_what_is_required_and_its_examples_run() {
    let server = Server::idle().await;
    let browser = Browser::open(&server.url).await;
    browser.visit("/docs").await;
    browser
        .shows("#NewUser td:has(.required) code", "name")
        .await;
    let find_example = "[...document.querySelectorAll('.example')].map(example => example.textContent)\
                        .find(text => text.startsWith('curl -X POST \"$REGATTA_URL/api/v1/jobs\"'))";
    let example = browser.evaluate(find_example).await;
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", example.as_str().unwrap()]);
    shell
        .env("REGATTA_URL", &server.url)
        .env("REGATTA_TOKEN", &server.token)
        .env("no_proxy", "*");
    crate::support::process::Process::run(&mut shell).await;
    let jobs = server.read("/jobs").await;
    assert_eq!(
        column(&jobs["items"], "/spec/command"),
        json!(["python -c 'print(6 * 7)'"])
    );
}
