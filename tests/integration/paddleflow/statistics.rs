//! A job's statistics from Prometheus, and card time from the usage records.

use std::fmt::Write;
use std::process::Command;

use serde_json::{Value, json};

use super::{Client, assert_keys, single};
use crate::support::process::Process;
use crate::support::server::Server;
use crate::support::{assert_holds, check, column, eventually, items, job, setting, text, with};

const NEW_YEAR: i64 = 1_767_225_600;
const GIB: f64 = 1_073_741_824.0;

/// A real Prometheus with made-up samples of these pods, and of a neighbour that must not be
/// counted.
///
/// Each pod uses one core and 4 GiB. As with kube-prometheus-stack, there are no `container_spec_*`
/// series.
async fn prometheus(home: &std::path::Path, pods: &[&str], start: i64) -> (Process, String) {
    let mut samples = String::new();
    for (name, first, rise) in [
        ("container_cpu_usage_seconds_total", 1000.0, 1.0),
        ("container_memory_working_set_bytes", 4.0 * GIB, 0.0),
        ("container_network_receive_bytes_total", 9e6, 500.0),
        ("DCGM_FI_DEV_GPU_UTIL", 80.0, 0.0),
    ] {
        let prefix = if name.starts_with("DCGM") {
            "exported_"
        } else {
            ""
        };
        for (pod, factor) in pods
            .iter()
            .map(|pod| (*pod, 1.0))
            .chain([("neighbour", 7.0)])
        {
            for second in (-300..=600).step_by(15) {
                let value = factor * (first + rise * second as f64);
                let time = (start + second) * 1000;
                let labels = format!(r#"{prefix}namespace="default",{prefix}pod="{pod}""#);
                let series = format!(r#"{name}{{{labels},container="main"}}"#);
                writeln!(samples, "{series} {value} {time}").unwrap();
            }
        }
    }
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let targets = json!([{"targets": [listener.local_addr().unwrap()]}]);
    let exporter = axum::Router::new().fallback(move || std::future::ready(samples.clone()));
    tokio::spawn(axum::serve(listener, exporter).into_future());
    let scraping = json!({
        "scrape_configs": [
            {"job_name": "pods", "scrape_interval": "2s", "static_configs": targets},
        ],
    });
    std::fs::write(home.join("prometheus.yml"), scraping.to_string()).unwrap();
    let address = std::net::TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut command = Command::new(format!("{}/prometheus", setting("REGATTA_TEST_TOOLS")));
    let process = Process::spawn(
        command
            .arg(format!("--web.listen-address={address}"))
            .current_dir(home),
    );
    eventually(async || {
        let answer = reqwest::get(format!("http://{address}/api/v1/query?query=up==1")).await;
        check(
            answer
                .map_err(|error| error.to_string())?
                .text()
                .await
                .unwrap()
                .contains("pods"),
            process.stderr(),
        )
    })
    .await;
    (process, format!("http://{address}"))
}

#[tokio::test]
async fn statistics_come_from_the_clusters_prometheus_and_card_time_from_the_usage_records() {
    let server = Server::local().await;
    let client = Client::root(&server).await;
    let id = client
        .post(
            "/job/single",
            single("true", json!({"flavour": {"name": "flavour3"}})),
        )
        .await["id"]
        .take();
    let id = text(&id);
    let job = client.until(id, "succeeded").await;
    // Prometheus takes only recent samples.
    let start = chrono::Utc::now().timestamp() - 900;
    let dating = format!(
        "UPDATE runs SET started_at = to_timestamp({start}),
                         finished_at = to_timestamp({start} + 600);
         UPDATE usage SET admitted_at = to_timestamp({NEW_YEAR} - 3600),
                          ended_at = to_timestamp({NEW_YEAR} + 600)"
    );
    server.database.execute(&dating).await;
    let error = client
        .error(&format!("GET /statistics/job/{id}"), Value::Null)
        .await;
    assert_holds(&error, "unless an administrator sets its `prometheus`");
    let reply = server.get(&format!("/jobs/{id}/statistics")).await;
    assert_eq!(reply.expect(409)["code"], "no_prometheus");

    let (process, url) = prometheus(server.home(), &[text(&job["runtime"]["name"])], start).await;
    server
        .patch("/clusters/default", json!({"prometheus": url}))
        .await
        .expect(200);
    let averages = json!({
        "cpu_usage_rate": "25.00%",
        "memory_usage_rate": "50.00%",
        "memory_usage": "4294967296.00(Bytes)",
        "net_receive_bytes": "500.00(B/s)",
        "gpu_util": "80.00%",
    });
    assert_eq!(
        client.get(&format!("/statistics/job/{id}")).await["metricsInfo"],
        averages
    );
    let detail = client
        .get(&format!("/statistics/jobDetail/{id}?start={}", start + 540))
        .await;
    assert_keys(&detail, "truncated! result[]");
    assert_eq!(
        detail["result"][0]["taskInfo"][0],
        json!({"metric": "cpu_usage_rate", "values": [[start + 540, 0.25], [start + 600, 0.25]]})
    );
    let native = server.read(&format!("/jobs/{id}/statistics?step=5m")).await;
    assert_eq!(
        column(&items(&native).last().unwrap()["points"], "/value"),
        json!([0.8, 0.8, 0.8])
    );
    drop(process);
    let reply = server.get(&format!("/jobs/{id}/statistics")).await;
    assert_eq!(reply.expect(409)["code"], "prometheus_failed");

    client.delete(&format!("/job/{id}")).await;
    let window = json!({
        "queueNames": ["default-queue", "unknown"],
        "startTime": "2026-01-01 00:00:00",
        "endTime": "2026-01-02 00:00:00",
    });
    let report = client.post("/statistics/cardTime", window).await;
    let path = "/statistics/cardTime/default-queue\
                ?startTime=2026-01-01+00:00:00&endTime=2026-01-02%2000:00:00";
    assert_eq!(report, client.get(path).await);
    let queue = &report["data"][0];
    let user = &queue["detail"][0];
    assert_eq!(
        column(&report["data"], "/queueName"),
        json!(["default-queue"])
    );
    assert_eq!(queue["cardTime"], 0.33);
    assert_eq!(user["jobCount"], 1);
    assert_eq!(user["totalCardTime"], 0.33);
    assert_keys(
        &user["jobInfoList"][0],
        "jobId cardTime# createTime startTime finishTime deviceCount#",
    );
}

/// Dates every run back to the made-up samples, and gives the cluster a Prometheus that has them
/// for the job's pods.
async fn monitor(server: &Server, id: &str) -> Process {
    let start = chrono::Utc::now().timestamp() - 900;
    let dating = format!(
        "UPDATE runs SET started_at = to_timestamp({start}),
                         finished_at = to_timestamp({start} + 600)"
    );
    server.database.execute(&dating).await;
    let tasks = server.read(&format!("/jobs/{id}/tasks")).await;
    let pods: Vec<_> = items(&tasks)
        .iter()
        .map(|task| text(&task["pod"]))
        .collect();
    let (process, url) = prometheus(server.home(), &pods, start).await;
    server
        .patch("/clusters/default", json!({"prometheus": url}))
        .await
        .expect(200);
    process
}

/// The first value of one metric, by task.
async fn first_values(server: &Server, id: &str, run: u32, metric: &str) -> Value {
    let statistics = server
        .read(&format!("/jobs/{id}/statistics?run={run}"))
        .await;
    let series = items(&statistics)
        .iter()
        .filter(|series| series["metric"] == metric);
    series
        .map(|series| (text(&series["task"]), series["points"][0]["value"].clone()))
        .collect()
}

#[tokio::test]
async fn each_pods_use_is_divided_by_the_requests_of_its_role() {
    let server = Server::local().await;
    let roles = json!({
        "master": {"resources": {"cpu": "500m", "memory": "8Gi"}},
        "worker": {"resources": {"cpu": 2, "memory": "16Gi"}},
    });
    let id = server
        .run(with(
            job("true"),
            json!({"framework": "pytorch", "roles": roles}),
        ))
        .await;
    let _prometheus = monitor(&server, &id).await;
    assert_eq!(
        first_values(&server, &id, 1, "cpu_usage_rate").await,
        json!({"master-0": 2.0, "worker-0": 0.5})
    );
    assert_eq!(
        first_values(&server, &id, 1, "memory_usage_rate").await,
        json!({"master-0": 0.5, "worker-0": 0.25})
    );
}

#[tokio::test]
async fn a_run_from_before_memory_was_raised_is_measured_by_what_it_had() {
    let server = Server::local().await;
    let retried = json!({"resources": {"memory": "8Gi"}, "retry": {"limit": 1, "memoryFactor": 2}});
    let id = server
        .run(with(job("test $REGATTA_ATTEMPT = 2"), retried))
        .await;
    // A local process has no memory limit, so the record is made to say that the first run had 4
    // GiB and ran out.
    let history = r#"
        UPDATE runs SET outcome = jsonb_set(outcome, '{reason,code}', '"out_of_memory"')
        WHERE attempt = 1;
        UPDATE jobs SET memory_factor = 2"#;
    server.database.execute(history).await;
    let _prometheus = monitor(&server, &id).await;
    assert_eq!(
        first_values(&server, &id, 1, "memory_usage_rate").await,
        json!({"main": 1.0})
    );
    assert_eq!(
        first_values(&server, &id, 2, "memory_usage_rate").await,
        json!({"main": 0.5})
    );
}
