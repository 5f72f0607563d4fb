//! What the operator of a server relies on: probes, metrics, TLS, settings and shutdown.

use std::process::Command;

use nix::sys::signal::Signal;
use reqwest::Method;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::api::{Api, Reply};
use crate::support::database::Database;
use crate::support::process::{Process, regatta};
use crate::support::server::{PASSWORD, Server, serve};
use crate::support::{assert_holds, check, eventually, job};

#[tokio::test]
async fn the_committed_openapi_document_is_current() {
    let served = Server::idle()
        .await
        .get_public("/openapi.json")
        .await
        .text();
    let committed = include_str!("../../../openapi/openapi.json");
    assert!(
        served == committed,
        "it is stale; run `cargo run -- openapi > openapi/openapi.json`"
    );
    let document: serde_json::Value = serde_json::from_str(committed).unwrap();
    for reference in committed
        .split("\"$ref\": \"#")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap())
    {
        assert!(
            document.pointer(reference).is_some(),
            "{reference} is not defined"
        );
    }
}

#[tokio::test]
async fn without_its_database_the_server_is_alive_but_not_ready() {
    let server = Server::local().await;
    assert_eq!(server.get_public("/readyz").await.status, 200);
    server.database.set_reachable(false).await;
    assert_eq!(server.get_public("/healthz").await.status, 200);
    server.get_public("/readyz").await.expect(503);
    let refused = server.post("/jobs", job("true")).await;
    assert_eq!(refused.expect(503)["code"], "unavailable");
    assert_eq!(refused.header("retry-after"), "2");

    server.database.set_reachable(true).await;
    eventually(async || {
        check(
            server.get_public("/readyz").await.status == 200,
            "not ready",
        )
    })
    .await;
    server.run(job("true")).await;
}

#[tokio::test]
async fn metrics_count_requests_by_route_and_jobs_by_state() {
    let server = Server::idle().await;
    let id = server.submit(job("true")).await;
    server.job(&id).await;
    let metrics = server.get_public("/metrics").await.text();
    assert_holds(
        &metrics,
        r#"regatta_http_requests_total{method="GET",route="/api/v1/jobs/{id}",status="200"} 1"#,
    );
    assert_holds(&metrics, r#"regatta_jobs{state="queued"} 1"#);
}

#[tokio::test]
async fn responses_carry_a_request_id_and_allow_only_listed_origins() {
    let server = Server::with(json!({"corsOrigins": ["https://ui.example.com"]})).await;
    assert_eq!(
        server.get("/nowhere").await.header("x-request-id").len(),
        36
    );
    assert_eq!(
        Reply::to(
            server
                .request(Method::GET, "/me")
                .header("x-request-id", "mine")
        )
        .await
        .header("x-request-id"),
        "mine"
    );
    for (origin, allowed) in [
        ("https://ui.example.com", "https://ui.example.com"),
        ("https://other.example.com", ""),
    ] {
        let preflight = Api::new(&server.url, "")
            .request(Method::OPTIONS, "/jobs")
            .header("origin", origin);
        let preflight = preflight
            .header("access-control-request-method", "POST")
            .header("access-control-request-headers", "authorization");
        let reply = Reply::to(preflight).await;
        assert_eq!(reply.status, 200);
        assert_eq!(reply.header("access-control-allow-origin"), allowed);
        assert_eq!(
            reply.header("access-control-allow-headers"),
            "authorization"
        );
    }
}

#[tokio::test]
async fn it_speaks_tls_to_its_clients_and_its_database() {
    let home = TempDir::new().unwrap();
    let database = Database::empty().await;
    let request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -days 1 \
                   -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 \
                   -addext basicConstraints=critical,CA:FALSE";
    let openssl = Command::new("openssl")
        .args(request.split_whitespace())
        .current_dir(&home)
        .output()
        .unwrap();
    assert!(openssl.status.success());
    let mode = match std::env::var("REGATTA_TEST_DATABASE_CA") {
        Ok(ca) => format!("verify-full&sslrootcert={ca}"),
        Err(_) => "require".to_owned(),
    };
    let settings = json!({
        "listen": "127.0.0.1:0",
        "tls": {"certificate": "cert.pem", "key": "key.pem"},
        "rootPassword": PASSWORD,
    });
    let mut server = Process::spawn(
        serve(home.path(), &settings)
            .env("DATABASE_URL", format!("{}?sslmode={mode}", database.url)),
    );
    let url = server.url().await;
    assert!(url.starts_with("https://"));
    let _silent = tokio::net::TcpStream::connect(&url["https://".len()..])
        .await
        .unwrap();

    std::fs::write(home.path().join("password"), PASSWORD).unwrap();
    let mut login = regatta(home.path());
    login
        .args(["login", &url, "-u", "root"])
        .stdin(std::fs::File::open(home.path().join("password")).unwrap());
    let finished = Process::run(login.env("REGATTA_CA_FILE", "cert.pem")).await;
    assert_holds(&finished.stderr, "logged in");
    let encrypted_sessions = "
        SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
        WHERE datname = current_database() AND application_name = 'regatta' AND ssl";
    assert!(database.number(encrypted_sessions).await > 0);
}

#[tokio::test]
async fn a_request_in_flight_is_answered_before_the_server_stops() {
    let mut server = Server::idle().await;
    let address = server.url["http://".len()..].to_owned();
    let body = job("true").to_string();
    let mut connection = tokio::net::TcpStream::connect(&address).await.unwrap();
    let head = format!(
        "POST /api/v1/jobs HTTP/1.1\r\n\
         Host: x\r\n\
         Authorization: Bearer {}\r\n\
         Expect: 100-continue\r\n\
         Content-Length: {}\r\n\r\n",
        server.token,
        body.len()
    );
    connection.write_all(head.as_bytes()).await.unwrap();
    connection
        .read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()])
        .await
        .unwrap();
    server.process.signal(Signal::SIGTERM);
    eventually(async || {
        check(
            tokio::net::TcpStream::connect(&address).await.is_err(),
            "it still accepts connections",
        )
    })
    .await;

    let mut answer = String::new();
    connection.write_all(body.as_bytes()).await.unwrap();
    connection.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 201"), "{answer}");
    assert_eq!(server.process.finish().await.code, Some(0));
}

#[tokio::test]
async fn a_wrong_setting_is_named_and_nothing_starts() {
    let home = TempDir::new().unwrap();
    for (settings, variable, named) in [
        (
            json!({"limits": {"logRetension": "1d"}}),
            "UNUSED",
            "limits.logRetension: unknown field `logRetension`; did you mean `logRetention`?",
        ),
        (
            json!({"heartbeat": "0s"}),
            "UNUSED",
            "heartbeat: must be at least 1s",
        ),
        (json!({}), "REGATTA_LISTN", "did you mean REGATTA_LISTEN?"),
        (
            json!({"listen": "127.0.0.1:0"}),
            "UNUSED",
            "set REGATTA_DATABASE_URL",
        ),
    ] {
        let finished = Process::run(serve(home.path(), &settings).env(variable, "x")).await;
        assert_eq!(finished.code, Some(1));
        assert_holds(&finished.stderr, named);
    }
}

#[tokio::test]
async fn without_a_set_password_root_gets_a_random_one_that_is_shown_once() {
    let home = TempDir::new().unwrap();
    let database = Database::empty().await;
    let start = || {
        Process::spawn(
            regatta(home.path())
                .arg("serve")
                .env("REGATTA_DATABASE_URL", &database.url)
                .env("REGATTA_LISTEN", "127.0.0.1:0"),
        )
    };
    let mut first = start();
    first.url().await;
    let password = first
        .stderr()
        .split("has the password ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap()
        .to_owned();
    let mut second = start();
    Api::log_in(&second.url().await, "root", &password).await;
    assert!(!second.stderr().contains("password"));
}
