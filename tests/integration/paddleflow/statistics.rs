use std::fmt::Write;
use std::process::Command;

use serde_json::{Value, json};

use super::{Client, assert_keys, single};
use crate::support::process::Process;
use crate::support::server::Server;
use crate::support::{assert_holds, check, column, eventually, items, setting, text};

/// The start of a run of ten minutes.
const START: i64 = 1_767_225_600;

/// A real Prometheus with made-up samples of one pod, and of a neighbour that must not be counted.
async fn prometheus(home: &std::path::Path, pod: &str) -> (Process, String) {
    let mut samples = String::new();
    for (name, first, rise) in [
        ("container_cpu_usage_seconds_total", 1000.0, 1.0),
        ("container_spec_cpu_shares", 4096.0, 0.0),
        ("container_memory_working_set_bytes", 1024.0, 0.0),
        ("container_spec_memory_limit_bytes", 2048.0, 0.0),
        ("container_network_receive_bytes_total", 9e6, 500.0),
        ("DCGM_FI_DEV_GPU_UTIL", 80.0, 0.0),
    ] {
        let prefix = if name.starts_with("DCGM") { "exported_" } else { "" };
        for (pod, factor) in [(pod, 1.0), ("neighbour", 7.0)] {
            for second in (-300..=600).step_by(15) {
                let (value, time) = (factor * (first + rise * second as f64), START + second);
                writeln!(
                    samples,
                    r#"{name}{{{prefix}namespace="default",{prefix}pod="{pod}",container="main"}} {value} {time}"#
                )
                .unwrap();
            }
        }
    }
    std::fs::write(home.join("samples"), samples + "# EOF\n").unwrap();
    std::fs::write(home.join("prometheus.yml"), "{}").unwrap();
    let tool = |name: &str, arguments: &str| {
        let mut command = Command::new(format!("{}/{name}", setting("REGATTA_TEST_TOOLS")));
        command.args(arguments.split(' ')).current_dir(home);
        command
    };
    assert_eq!(
        Process::run(&mut tool("promtool", "tsdb create-blocks-from openmetrics samples data")).await.code,
        Some(0)
    );
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let process = Process::spawn(&mut tool("prometheus", &format!("--web.listen-address={address}")));
    eventually(async || check(process.stderr().contains("ready to receive"), process.stderr())).await;
    (process, format!("http://{address}"))
}

#[tokio::test]
async fn statistics_come_from_the_clusters_prometheus_and_card_time_from_the_usage_records() {
    let server = Server::local().await;
    let client = Client::root(&server).await;
    let id = client.post("/job/single", single("true", json!({"flavour": {"name": "flavour3"}}))).await["id"].take();
    let (id, job) = (text(&id), client.until(text(&id), "succeeded").await);
    let dating = format!("UPDATE runs SET started_at = to_timestamp({START}), finished_at = to_timestamp({START} + 600);
                          UPDATE usage SET admitted_at = to_timestamp({START} - 3600), ended_at = to_timestamp({START} + 600)");
    server.database.execute(&dating).await;
    assert_holds(
        &client.refusal(&format!("GET /statistics/job/{id}"), Value::Null).await,
        "cluster default names none",
    );
    assert_eq!(server.get(&format!("/jobs/{id}/statistics")).await.expect(409)["code"], "no_prometheus");

    let (process, url) = prometheus(server.home(), text(&job["runtime"]["name"])).await;
    server.patch("/clusters/default", json!({"prometheus": url})).await.expect(200);
    let averages = json!({"cpu_usage_rate": "25.00%", "memory_usage_rate": "50.00%", "memory_usage": "1024.00(Bytes)", "net_receive_bytes": "500.00(B/s)", "gpu_util": "80.00%"});
    assert_eq!(client.get(&format!("/statistics/job/{id}")).await["metricsInfo"], averages);
    let detail = client.get(&format!("/statistics/jobDetail/{id}?start={}", START + 540)).await;
    assert_keys(&detail, "truncated! result[]");
    assert_eq!(
        detail["result"][0]["taskInfo"][0],
        json!({"metric": "cpu_usage_rate", "values": [[START + 540, 0.25], [START + 600, 0.25]]})
    );
    let native = server.read(&format!("/jobs/{id}/statistics?step=5m")).await;
    assert_eq!(column(&items(&native).last().unwrap()["points"], "/value"), json!([0.8, 0.8, 0.8]));
    drop(process);
    assert_eq!(server.get(&format!("/jobs/{id}/statistics")).await.expect(409)["code"], "prometheus_failed");

    client.delete(&format!("/job/{id}")).await;
    let window = json!({"queueNames": ["default-queue", "unknown"], "startTime": "2026-01-01 00:00:00", "endTime": "2026-01-02 00:00:00"});
    let report = client.post("/statistics/cardTime", window).await;
    assert_eq!(
        report,
        client
            .get("/statistics/cardTime/default-queue?startTime=2026-01-01+00:00:00&endTime=2026-01-02%2000:00:00")
            .await
    );
    let (queue, user) = (&report["data"][0], &report["data"][0]["detail"][0]);
    assert_eq!(
        json!([column(&report["data"], "/queueName"), queue["cardTime"], user["jobCount"], user["totalCardTime"]]),
        json!([["default-queue"], 0.33, 1, 0.33])
    );
    assert_keys(&user["jobInfoList"][0], "jobId cardTime# createTime startTime finishTime deviceCount#");
}
