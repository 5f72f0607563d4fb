//! How long one job takes on an idle server. Regatta and the baseline take turns.

use std::time::{Duration, Instant};

use http::Method;
use serde_json::{Value, json};

use crate::figures::Goal::AtMost;
use crate::figures::{milliseconds, percentile, ratio};
use crate::rig::{Changes, Direct, Rig, clear, delete_job, settings, submit};
use crate::support::cluster::Namespace;
use crate::support::job;
use crate::support::nodes::made_up;

const RELEASES: usize = 40;
const ECHOES: usize = 20;

pub async fn measure() {
    releases().await;
    pods().await;
    echoes().await;
}

/// Lets the last job's objects go, and keeps out of step with the kubelet's rounds.
async fn rest(shortest: u64, longest: u64) {
    tokio::time::sleep(Duration::from_millis(fastrand::u64(shortest..longest))).await;
}

/// Starts one job at a time, through Regatta and directly in turns.
struct Race {
    rig: Rig,
    spec: Value,
    direct: Direct,
}

/// The median times, in milliseconds.
struct Medians {
    ours: f64,
    baseline: f64,
}

impl Race {
    async fn new() -> Self {
        let rig = Rig::new(0, 1).await;
        let spec = made_up(0.1, 0, json!({}));
        let direct = Direct::of(&rig.server, spec.clone(), rig.nodes.steering()).await;
        Self { rig, spec, direct }
    }

    /// Times each job until a watch on `resource` sees that its object `has_arrived`.
    /// `start_directly` returns the name of the baseline's Job.
    async fn run(
        &self,
        resource: &'static str,
        has_arrived: fn(&Value) -> bool,
        mut start_directly: impl AsyncFnMut() -> String,
    ) -> Medians {
        let rig = &self.rig;
        let mut changes = Changes::of(&rig.namespace, resource);
        let mut ours = Vec::new();
        let mut baseline = Vec::new();
        for _ in 0..RELEASES {
            rest(250, 350).await;
            let began = Instant::now();
            let id = submit(&rig.user, &self.spec).await;
            changes.until(&id[1..], has_arrived).await;
            ours.push(milliseconds(began.elapsed()));
            rig.user.reaches(&id, "succeeded").await;

            rest(250, 350).await;
            let began = Instant::now();
            let name = start_directly().await;
            changes.until(&name, has_arrived).await;
            baseline.push(milliseconds(began.elapsed()));
            rest(100, 101).await;
            delete_job(&rig.namespace, &name).await;
        }
        clear(&rig.namespace).await;
        Medians {
            ours: percentile(ours, 0.5),
            baseline: percentile(baseline, 0.5),
        }
    }
}

async fn releases() {
    let race = Race::new().await;
    let namespace = &race.rig.namespace;
    let database = &race.rig.server.database;
    let mut connection = database.connect().await;
    database
        .execute("CREATE TABLE baseline (name text PRIMARY KEY)")
        .await;
    let create_commit_and_release = async || {
        let name = race.direct.create(namespace, true).await;
        sqlx::query("INSERT INTO baseline VALUES ($1)")
            .bind(&name)
            .execute(&mut connection)
            .await
            .unwrap();
        let patch = json!({"spec": {"suspend": false}});
        namespace
            .call(Method::PATCH, &format!("jobs/{name}"), patch)
            .await;
        name
    };
    let is_released = |job: &Value| job["spec"]["suspend"] == false;
    let medians = race
        .run("jobs", is_released, create_commit_and_release)
        .await;
    ratio(
        "Submit until released, median (ms)",
        medians.ours,
        medians.baseline,
        AtMost(3.0),
    );
}

async fn pods() {
    let race = Race::new().await;
    let create = async || race.direct.create(&race.rig.namespace, false).await;
    let medians = race.run("pods", |_| true, create).await;
    ratio(
        "Submit until the pod exists, median (ms)",
        medians.ours,
        medians.baseline,
        AtMost(2.5),
    );
}

async fn echoes() {
    let namespace = Namespace::create().await;
    let server = namespace.server(settings()).await;
    let spec = job("echo hello");
    server.run(spec.clone()).await;
    let direct = Direct::of(&server, spec.clone(), json!({})).await;
    let mut pods = Changes::of(&namespace, "pods");
    let mut events = server.stream("/events?state=succeeded", None).await;
    let mut ours = 0.0;
    let mut baseline = 0.0;
    for _ in 0..ECHOES {
        rest(0, 1000).await;
        let began = Instant::now();
        let id = submit(&server, &spec).await;
        assert_eq!(events.next().await.unwrap()["jobId"], id);
        ours += milliseconds(began.elapsed()) / ECHOES as f64;
        assert_eq!(server.log(&id, "").await, "hello\n");

        rest(0, 1000).await;
        let began = Instant::now();
        let name = direct.create(&namespace, false).await;
        pods.until(&name, |pod| pod["status"]["phase"] == "Succeeded")
            .await;
        baseline += milliseconds(began.elapsed()) / ECHOES as f64;
        delete_job(&namespace, &name).await;
    }
    ratio(
        "Submit until an `echo` has succeeded, mean (ms)",
        ours,
        baseline,
        AtMost(1.1),
    );
    clear(&namespace).await;
}
