//! How fast jobs are accepted, singly and in batches.

use std::process::Command;
use std::time::{Duration, Instant};

use futures::StreamExt;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::figures::Goal::AtLeast;
use crate::figures::{beside, bounded, peak_memory, ratio};
use crate::rig::{BATCH, CONNECTIONS, Direct, Rig, clear, settle};
use crate::support::database::Database;
use crate::support::process::Process;
use crate::support::{setting, unique};

const PERIOD: Duration = Duration::from_secs(10);
const BATCHES: usize = 100;
const CREATES: usize = 2000;
const EVENT: &str = concat!(
    r#"{"type": "submitted", "state": "queued", "#,
    r#""reason": {"code": "queued", "message": "Waiting in its queue."}}"#,
);

pub async fn measure() {
    let mut rig = Rig::new(10, 1).await;
    tokio::time::sleep(Duration::from_secs(15)).await;
    // The first reading only resets the peak.
    peak_memory(&rig.server);
    bounded("Memory, idle (MB)", peak_memory(&rig.server), 30.0);
    rig.post_batches([rig.batch(0)].into_iter(), 1).await;
    rig.until_running(rig.queues).await;

    let row = rig
        .user
        .post("/jobs", rig.job(0))
        .await
        .expect(201)
        .to_string();
    let singles = single_submits(&rig).await;
    let batched_on_one = batches(&rig, 1).await;
    let batched_on_two = batches(&rig, 2).await;

    // The baselines get a machine on which nothing is left to do.
    let direct = Direct::of(&rig.server, rig.job(0), rig.nodes.steering()).await;
    rig.server.stop(nix::sys::signal::Signal::SIGTERM).await;
    settle(&rig.server.database).await;
    let floor = Database::empty().await;
    let tables = "CREATE TABLE jobs (id text PRIMARY KEY, job jsonb);
                  CREATE TABLE events (
                      job_id text, sequence int, event jsonb, PRIMARY KEY (job_id, sequence)
                  )";
    floor.execute(tables).await;
    let pgbench = pgbench(&floor, &row).await;
    let inserts = set_inserts(&floor, &row).await;
    settle(&floor).await;
    let began = Instant::now();
    futures::stream::iter(0..CREATES)
        .for_each_concurrent(CONNECTIONS, async |_| {
            drop(direct.create(&rig.namespace, true).await)
        })
        .await;
    ratio(
        "Single submits a second, beside suspended Jobs",
        singles,
        CREATES as f64 / began.elapsed().as_secs_f64(),
        AtLeast(10.0),
    );
    ratio(
        "Single submits a second, beside pgbench",
        singles,
        pgbench,
        AtLeast(0.8),
    );
    ratio(
        "Jobs a second in batches, one connection",
        batched_on_one,
        inserts,
        AtLeast(0.5),
    );
    beside(
        "Jobs a second in batches, two connections",
        batched_on_two,
        None,
    );
    clear(&rig.namespace).await;
}

/// Gives the rate of single submits. It speaks HTTP itself, since a client library would take a
/// good part of the cores.
async fn single_submits(rig: &Rig) -> f64 {
    let address = rig.user.url.trim_start_matches("http://");
    let began = Instant::now();
    let bodies: Vec<String> = (0..900).map(|number| rig.job(number).to_string()).collect();
    let client = async |client: usize| {
        let mut stream = BufReader::new(TcpStream::connect(address).await.unwrap());
        let mut done = 0;
        while began.elapsed() < PERIOD {
            let body = &bodies[(done * CONNECTIONS + client) % bodies.len()];
            let token = &rig.user.token;
            let request = format!(
                "POST /api/v1/jobs HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {token}\r\n\
                 idempotency-key: {client}-{done}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            );
            stream.write_all(request.as_bytes()).await.unwrap();
            let mut head = String::new();
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            assert!(head.starts_with("HTTP/1.1 201"), "{head}");
            let length = head
                .lines()
                .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
                .unwrap();
            stream.read_exact(&mut vec![0; length]).await.unwrap();
            done += 1;
        }
        done
    };
    let count = async || {
        rig.server
            .database
            .number("SELECT count(*) FROM jobs")
            .await as usize
    };
    let before = count().await;
    let done: usize = futures::future::join_all((0..CONNECTIONS).map(client))
        .await
        .into_iter()
        .sum();
    let rate = done as f64 / began.elapsed().as_secs_f64();
    assert_eq!(count().await - before, done);
    rate
}

async fn pgbench(floor: &Database, row: &str) -> f64 {
    let script = tempfile::NamedTempFile::new().unwrap();
    let statements = "\\set id random(1, 1000000000000000000)\n\
                      BEGIN;\n\
                      INSERT INTO jobs VALUES (:id, :job);\n\
                      INSERT INTO events VALUES (:id, 1, :event);\n\
                      COMMIT;\n";
    std::fs::write(&script, statements).unwrap();
    let mut command = Command::new(format!("{}/pgbench", setting("REGATTA_POSTGRES_BIN")));
    command.args(
        format!(
            "-n -M prepared -j 2 -c {CONNECTIONS} -T {}",
            PERIOD.as_secs()
        )
        .split(' '),
    );
    command
        .args([format!("-Djob={row}"), format!("-Devent={EVENT}")])
        .arg("-f")
        .arg(script.path())
        .arg(&floor.url);
    let output = Process::run(&mut command).await;
    output
        .stdout
        .split("tps = ")
        .nth(1)
        .and_then(|rest| rest.split(' ').next()?.parse().ok())
        .expect(&output.stderr)
}

async fn batches(rig: &Rig, at_once: usize) -> f64 {
    let bodies: Vec<String> = (0..BATCHES)
        .map(|number| rig.batch(number * BATCH))
        .collect();
    let began = Instant::now();
    rig.post_batches(bodies.into_iter(), at_once).await;
    (BATCHES * BATCH) as f64 / began.elapsed().as_secs_f64()
}

async fn set_inserts(floor: &Database, row: &str) -> f64 {
    const INSERT: &str = "
        WITH jobs AS (
            INSERT INTO jobs
            SELECT id, job::jsonb FROM unnest($1::text[], $2::text[]) given (id, job)
        )
        INSERT INTO events SELECT unnest($1), 1, $3::text::jsonb";
    let mut connection = floor.connect().await;
    let rows = vec![row; BATCH];
    let ids: Vec<String> = (0..BATCHES * BATCH).map(|_| unique("")).collect();
    let began = Instant::now();
    for ids in ids.chunks(BATCH) {
        sqlx::query(INSERT)
            .bind(ids)
            .bind(&rows)
            .bind(EVENT)
            .execute(&mut connection)
            .await
            .unwrap();
    }
    ids.len() as f64 / began.elapsed().as_secs_f64()
}
