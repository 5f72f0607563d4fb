//! Notifications, through a real SMTP server.

use std::net::TcpListener;
use std::process::Command;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::webhooks::Receiver;
use crate::support::process::Process;
use crate::support::server::Server;
use crate::support::{IMAGE, assert_holds, check, eventually, job, setting, text, with};

/// Prints the headers and the text of each message in a Maildir, as a reader's program would decode them.
const READ_MAIL: &str = "
import email, email.policy, glob, json, sys
read = [email.message_from_binary_file(open(path, 'rb'), policy=email.policy.default) for path in glob.glob(sys.argv[1] + '/new/*')]
print(json.dumps([dict(mail, text=mail.get_content()) for mail in read]))";

struct MailServer {
    folder: TempDir,
    port: u16,
    process: Option<Process>,
}

fn python() -> Command {
    Command::new(format!("{}/python", setting("REGATTA_TEST_TOOLS")))
}

impl MailServer {
    /// Picks a port below those that the kernel hands out, since it stays unused for a while.
    fn down() -> Self {
        let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
        Self {
            folder: TempDir::new().unwrap(),
            port: std::iter::repeat_with(|| fastrand::u16(30_000..32_000))
                .find(is_free)
                .unwrap(),
            process: None,
        }
    }

    fn start(&mut self) {
        let mut command = python();
        command.args([
            "-m",
            "aiosmtpd",
            "--nosetuid",
            "--listen",
            &format!("127.0.0.1:{}", self.port),
        ]);
        command
            .args(["--class", "aiosmtpd.handlers.Mailbox"])
            .arg(self.folder.path().join("mail"));
        self.process = Some(Process::spawn(&mut command));
    }

    fn settings(&self) -> Value {
        json!({
            "publicUrl": "https://regatta.example.org",
            "mail": {"url": format!("smtp://127.0.0.1:{}", self.port), "from": "regatta@example.org", "domains": ["example.org"]},
        })
    }

    /// Waits for this many messages and for the queue to be empty, and returns all by their subjects.
    async fn all_of(&self, server: &Server, count: usize) -> Vec<Value> {
        let mut mails = eventually(async || {
            let pending = server.read("/me/notifications").await["pending"].take();
            let listed = python()
                .args(["-c", READ_MAIL])
                .arg(self.folder.path().join("mail"))
                .output()
                .unwrap();
            let mails: Vec<Value> = serde_json::from_slice(&listed.stdout).unwrap();
            check(mails.len() >= count && pending == 0, json!(mails)).map(|()| mails)
        })
        .await;
        mails.sort_by_key(|mail| text(&mail["Subject"]).to_owned());
        mails
    }
}

fn subjects(mails: &[Value]) -> Vec<&str> {
    mails.iter().map(|mail| text(&mail["Subject"])).collect()
}

fn named(name: &str, command: &str, fields: Value) -> Value {
    with(with(job(command), json!({"name": name})), fields)
}

#[tokio::test]
async fn mail_tells_of_each_occasion_once_with_the_reason_and_a_link() {
    let mut mail = MailServer::down();
    mail.start();
    let server = Server::with(mail.settings()).await;
    let set = server
        .cli(&["notify", "--email", "root@example.org", "--when", "fail"])
        .await;
    assert_eq!(set.code, Some(0), "{set:#?}");

    let failing = server
        .submit(named("a", "exit 3", json!({"retry": {"limit": 1}})))
        .await;
    server.run(named("unremarkable", "true", json!({}))).await;
    let silenced = server
        .submit(named("silenced", "false", json!({"notify": []})))
        .await;
    server.reaches(&silenced, "failed").await;
    let notify = json!({"when": ["start", "end"], "email": "team@example.org"});
    let watched = server
        .submit(named("b", "sleep 600", json!({"notify": notify})))
        .await;
    server.reaches(&watched, "running").await;
    server.act(&watched, "cancel").await;
    let stall = json!({"notify": ["stall"], "stall": {"after": "5s", "action": "warn"}});
    server.submit(named("c", "sleep 600", stall)).await;
    server
        .submit(named(
            "d",
            "false",
            json!({"notify": ["hold"], "holdOnFailure": "10m"}),
        ))
        .await;
    let array = json!({"notify": ["fail", "end"], "array": {"size": 4, "parallelism": 1}});
    server
        .submit(named("e", "[ $REGATTA_ARRAY_INDEX = 0 ]", array))
        .await;

    let mails = mail.all_of(&server, 7).await;
    assert_eq!(
        subjects(&mails),
        [
            "Array e has ended",
            "Job a has ended as failed",
            "Job b has ended as cancelled",
            "Job b has started",
            "Job c has stalled",
            "Job d has failed, and is held",
            "Job e-1 has ended as failed, as the first of 4 in its array",
        ]
    );
    assert_holds(text(&mails[0]["text"]), "3 failed, 1 succeeded");
    assert_holds(text(&mails[1]["text"]), "exited with code 3");
    assert_holds(
        text(&mails[1]["text"]),
        &format!("https://regatta.example.org/jobs/{failing}"),
    );
    assert_eq!(
        [&mails[1]["X-RcptTo"], &mails[2]["X-RcptTo"]],
        ["root@example.org", "team@example.org"]
    );
}

#[tokio::test]
async fn a_mail_server_that_is_down_loses_no_message_and_delays_no_job() {
    let mut mail = MailServer::down();
    let mut server = Server::with(mail.settings()).await;
    let options = [
        "sbatch",
        "--image",
        IMAGE,
        "--mail-type=END",
        "--mail-user=me@example.org",
        "--wait",
        "--wrap=true",
    ];
    let finished = server.cli(&options).await;
    assert_eq!(finished.code, Some(0), "{finished:#?}");
    eventually(async || {
        let settings = server.read("/me/notifications").await;
        check(
            settings["pending"] == 1 && settings["lastError"].is_string(),
            settings,
        )
    })
    .await;
    server
        .delete(&format!("/jobs/{}", finished.stdout.trim()))
        .await
        .expect(204);
    server.restart(Signal::SIGKILL).await;
    mail.start();
    assert_eq!(
        subjects(&mail.all_of(&server, 1).await),
        ["Job wrap has ended as succeeded"]
    );
}

#[tokio::test]
async fn names_and_addresses_inject_no_header_and_no_mention() {
    let mut mail = MailServer::down();
    mail.start();
    let slack = Receiver::start(200).await;
    let server = Server::with(with(
        mail.settings(),
        json!({"webhooks": {"allow": [slack.url]}}),
    ))
    .await;
    for (field, value) in [
        ("email", "me@example.org\r\nBcc: other@example.org"),
        ("email", "me@example.net"),
        ("slackUrl", "http://127.0.0.1:1/hook"),
    ] {
        let refused = server
            .patch("/me/notifications", json!({field: value}))
            .await;
        assert_eq!(refused.faulty_fields(), json!([field]));
    }
    let settings = json!({"email": "me@example.org", "slackUrl": format!("{}/secret-hook", slack.url), "when": ["end"]});
    let shown = server
        .patch("/me/notifications", settings)
        .await
        .expect(200);
    assert!(shown["hasSlack"] == true && !shown.to_string().contains("secret-hook"));
    assert_eq!(server.read("/webhooks").await["items"], json!([]));

    let name = "<!channel> @here é\u{2028}Bcc: other@example.org";
    server.run(named(name, "true", json!({}))).await;
    let [received] = &mail.all_of(&server, 1).await[..] else {
        panic!("there is more than one")
    };
    assert_eq!(received["X-RcptTo"], "me@example.org");
    assert_holds(text(&received["Subject"]), "<!channel> @here é");
    let message: Value =
        serde_json::from_str(&slack.until_called("/secret-hook", 1).await[0].body).unwrap();
    assert_holds(text(&message["text"]), "Job &lt;!channel&gt; @\u{200b}here");
}

#[tokio::test]
async fn a_low_budget_is_told_and_a_flood_is_cut_off() {
    let slack = Receiver::start(200).await;
    let server = Server::with(json!({"webhooks": {"allow": [slack.url]}})).await;
    let undeliverable = server
        .post("/jobs?dryRun", with(job("true"), json!({"notify": "end"})))
        .await
        .expect(200);
    assert_holds(text(&undeliverable["warnings"][0]), "you have no address");
    server
        .patch(
            "/me/notifications",
            json!({"slackUrl": slack.url, "when": ["budget"]}),
        )
        .await
        .expect(200);

    server
        .patch("/queues/default", json!({"budget": {"gpuHours": 10}}))
        .await
        .expect(200);
    let running = server
        .submit(with(
            job("sleep 600"),
            json!({"resources": {"gpu": 1}, "timeout": "1h"}),
        ))
        .await;
    server.reaches(&running, "running").await;
    let spend = "INSERT INTO usage (job_id, attempt, queue, owner, labels, amounts, admitted_at, ended_at)
                 VALUES ('gone', 1, 'default', 'root', '{}', ARRAY[0, 0, 8 * 3600], now() - interval '1s', now())";
    server.database.execute(spend).await;
    assert_holds(
        &slack.until_called("/", 1).await[0].body,
        "draws on a budget that is running out",
    );

    let tomorrow = chrono::Utc::now() + chrono::TimeDelta::days(1);
    let waiting = with(
        job("true"),
        json!({"notify": "end", "jobSet": "flood", "notBefore": tomorrow}),
    );
    server
        .post("/jobs/batch", json!(vec![waiting; 250]))
        .await
        .expect(201);
    server
        .post("/jobsets/flood/cancel", json!({}))
        .await
        .expect(200);
    slack.until_called("/", 200).await;
    eventually(async || {
        check(
            server.read("/me/notifications").await["pending"] == 0,
            "some are pending",
        )
    })
    .await;
    let calls = slack.until_called("/", 200).await;
    assert_eq!(calls.len(), 200);
    assert_eq!(
        calls
            .iter()
            .filter(|call| call.body.contains("Further ones are left out"))
            .count(),
        1
    );
}
