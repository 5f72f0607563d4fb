//! The agent of a job that moves no files: what it adds to logs, and that it changes nothing else.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::proxy::Fault;
use crate::support::server::Server;
use crate::support::{assert_holds, check, column, eventually, items, job, text, with};

const AGENT: &str = "/regatta/agent/regatta-agent";

async fn program_of(namespace: &Namespace, id: &str) -> Value {
    let pod = namespace.first("pods", id, |_| true).await;
    pod["spec"]["containers"][0]["command"][0].clone()
}

async fn agent_troubles(server: &Server, part: &str) {
    eventually(async || {
        let troubles =
            server.read("/clusters/default").await["agentStatus"]["troubles"].to_string();
        check(troubles.contains(part), troubles)
    })
    .await;
}

#[tokio::test]
async fn a_program_fares_with_the_agent_as_it_does_without() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    let shell = |script: &str| json!(["sh", "-c", script]);
    let cases = [
        shell("echo out; exit 3"),
        shell(
            "env | grep -v -e HOSTNAME -e JOB_ID | sort; pwd; umask; ulimit -n; cat; ls /proc/self/fd",
        ),
        // The signals above 28 include those that the C library keeps for itself.
        shell("grep -E '^Sig(Blk|Ign)' /proc/self/status | cut -c 1-7,18-"),
        shell("trap '' TERM; kill 0; sleep 3; echo survived > /dev/stderr"),
        json!("trap 'echo saving' USR1; kill -USR1 0; sleep 1; echo done"),
        shell("sleep 600 & echo left behind"),
        shell("printf 'own words' > /dev/termination-log; exit 1"),
        json!(["tail", "/dev/zero"]),
        json!(["no-such-program"]),
        json!(["/tmp"]),
    ];
    for command in cases {
        let spec = with(
            job(command.clone()),
            json!({"name": "same", "gracePeriod": "1s", "resources": {"memory": "32Mi"}}),
        );
        let mut ids = Vec::new();
        for agent in [json!(null), json!(false)] {
            ids.push(
                server
                    .submit(with(spec.clone(), json!({"agent": agent})))
                    .await,
            );
        }
        let mut fates = Vec::new();
        for id in &ids {
            let ended = eventually(async || {
                let job = server.job(id).await;
                check(job["finishedAt"].is_string(), &job).map(|()| job)
            })
            .await;
            let mut fate = json!([ended["exitCode"], ended["reason"], server.log(id, "").await]);
            if ended["reason"]["code"] == "start_error" {
                let message = text(&ended["reason"]["message"]);
                assert_holds(message, text(&command[0]));
                assert!(
                    !message.contains("not found")
                        && !message.to_lowercase().contains("no such file")
                        || message.ends_with("` is not found."),
                    "{message}"
                );
                fate[1]["message"].take();
            }
            fates.push(fate);
        }
        assert_eq!(fates[0], fates[1], "{command}");
    }
    assert_eq!(proxy.count(&["/exec?"]), 0);
}

#[tokio::test]
async fn bursts_before_the_exit_are_stored_whole_and_the_nodes_log_stays_readable() {
    let namespace = Namespace::create().await;
    let keep = json!({"clusterSettings": {"keepFinished": {"succeeded": "10m"}}});
    let server = namespace.server(keep).await;
    let mut ids = Vec::new();
    for _ in 0..6 {
        ids.push(server.submit(job(["seq", "50000"])).await);
    }
    let printed: String = (1..=50_000).map(|number| format!("{number}\n")).collect();
    for id in &ids {
        server.reaches(id, "succeeded").await;
        let log = server.log(id, "").await;
        assert!(log == printed, "it ends in {:?}", log.lines().last());
    }

    let pod = namespace.first("pods", &ids[0], |_| true).await;
    let path = namespace.path(&format!("pods/{}/log", text(&pod["metadata"]["name"])));
    let request = http::Request::get(path).body(Vec::new()).unwrap();
    let on_node = namespace.client.request_text(request).await.unwrap();
    let (own, programs): (Vec<_>, Vec<_>) = on_node
        .lines()
        .partition(|line| line.starts_with("regatta-agent: "));
    assert!(own.len() < 20, "{own:?}");
    assert_eq!(programs.len(), 50_000);
}

#[tokio::test]
async fn an_unfinished_line_shows_and_all_bytes_are_stored_in_their_order() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let script = r"trap 'printf \\r100%%' TERM; echo 1; echo 2 >&2; printf 'dos\r\nmark\342\201\243\n\r5%%'; sleep 600 & wait";
    let id = server.submit(job(["sh", "-c", script])).await;
    server.logged(&id, "\r5%").await;
    server.act(&id, "cancel").await;
    server.reaches(&id, "cancelled").await;
    assert_eq!(
        server.log(&id, "").await,
        "1\n2\ndos\r\nmark\u{2063}\n\r5%\r100%"
    );
    assert_eq!(server.log(&id, "tail=1").await, "\r5%\r100%");
}

#[tokio::test]
async fn a_job_or_a_cluster_can_turn_the_agent_off_and_a_manifest_can_turn_it_on() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let sleeper = job(["sleep", "600"]);
    let container =
        json!({"name": "main", "image": sleeper["image"], "command": sleeper["command"]});
    let template = json!({"spec": {"restartPolicy": "Never", "containers": [container]}});
    let manifest = json!({"manifest": {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}}});
    for (spec, agent, program) in [
        (&sleeper, json!(null), AGENT),
        (&sleeper, json!(false), "sleep"),
        (&manifest, json!(null), "sleep"),
        (&manifest, json!(true), AGENT),
    ] {
        let id = server
            .submit(with(spec.clone(), json!({"agent": agent})))
            .await;
        assert_eq!(
            program_of(&namespace, &id).await,
            program,
            "{spec} with {agent}"
        );
    }
    let status = server.read("/clusters/default").await["agentStatus"].take();
    assert_eq!(status["available"], true);
    let contradiction = with(sleeper.clone(), json!({"agent": false, "outputs": true}));
    assert_eq!(
        server.post("/jobs", contradiction).await.faulty_fields(),
        json!(["outputs"])
    );

    server
        .patch("/clusters/default", json!({"agent": false}))
        .await
        .expect(200);
    agent_troubles(&server, "`agent: false`").await;
    let id = server.submit(sleeper.clone()).await;
    assert_eq!(program_of(&namespace, &id).await, "sleep");
    let refused = server
        .post("/jobs", with(sleeper, json!({"checkpoints": true})))
        .await;
    assert_eq!(refused.faulty_fields(), json!(["checkpoints"]));
    assert_holds(&refused.text(), "`agent: false`");
}

#[tokio::test]
async fn where_the_agents_config_maps_are_refused_jobs_run_without_it_and_the_cluster_says_so() {
    let namespace = Namespace::create().await;
    let submission = json!({"clusterSettings": {"submission": {"grace": "1s"}}});
    let (server, proxy) = namespace.server_behind_proxy(submission).await;
    proxy.always(&["POST", "/configmaps"], Fault::Refuse(403, "Forbidden"));
    let id = server.run(job("echo plain")).await;
    assert_eq!(server.log(&id, "").await, "plain\n");
    agent_troubles(&server, "`create` and `get` on configmaps").await;
}

#[tokio::test]
async fn a_quota_that_is_too_small_for_the_agent_is_left_to_the_jobs() {
    let namespace = Namespace::create().await;
    let hard = json!({"configmaps": "3"});
    let quota = json!({"metadata": {"name": "few"}, "spec": {"hard": hard}});
    namespace.call(Method::POST, "resourcequotas", quota).await;
    eventually(async || {
        let status = namespace.list("resourcequotas").await[0]["status"].take();
        check(status["used"]["configmaps"] == "1", status)
    })
    .await;
    let server = namespace.server(json!({})).await;
    let files = json!({"files": {"note": "room\n"}});
    let id = server.run(with(job("cat note"), files)).await;
    assert_eq!(server.log(&id, "").await, "room\n");
    agent_troubles(&server, "exceeded quota").await;
}

#[tokio::test]
async fn a_broken_webhook_for_config_maps_stops_no_job_that_can_do_without_the_agent() {
    let namespace = Namespace::create().await;
    let (server, proxy) = namespace.server_behind_proxy(json!({})).await;
    proxy.always(
        &["POST", "/configmaps"],
        Fault::Refuse(500, "InternalError"),
    );
    let id = server.run(job("echo plain")).await;
    assert_eq!(server.log(&id, "").await, "plain\n");
}

#[tokio::test]
async fn the_agents_config_maps_stay_while_a_run_uses_them_and_no_longer() {
    let namespace = Namespace::create().await;
    let server = namespace
        .server(json!({"executor": {"resync": "3s", "watchTimeout": "1s"}}))
        .await;
    let versions = async || {
        let config_maps = namespace
            .list("configmaps?labelSelector=regatta.dev%2Fagent")
            .await;
        column(&config_maps, "/metadata/labels")
    };
    let id = server.submit(job(["sleep", "600"])).await;
    server.reaches(&id, "running").await;
    let in_use = versions().await;
    let older = with(in_use[0].clone(), json!({"regatta.dev/agent": "older"}));
    namespace
        .call(
            Method::POST,
            "configmaps",
            json!({"metadata": {"name": "older", "labels": older}}),
        )
        .await;
    eventually(async || check(versions().await == in_use, "the older version is left")).await;
    tokio::time::sleep(Duration::from_secs(7)).await;
    assert_eq!(versions().await, in_use);

    server.act(&id, "cancel").await;
    eventually(async || check(items(&versions().await).is_empty(), "some are left")).await;
    server.run(job("true")).await;
}
