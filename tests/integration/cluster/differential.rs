//! Runs the same Jobs through the API server alone and through Regatta. Kubernetes is right, so the
//! outcome and the starts of each index have to be the same.

use futures::StreamExt;
use http::Method;
use serde_json::{Value, json};

use crate::support::cluster::Namespace;
use crate::support::marks::Marks;
use crate::support::server::Server;
use crate::support::{IMAGE, eventually, items, text, with};

/// A program that does nothing until it is stopped, and then claims to have succeeded.
const IDLE: &str = "sleep 600 & wait";
const CASES_AT_ONCE: usize = 3;

struct Case {
    name: &'static str,
    spec: Value,
    script: String,
    /// The resource whose deadline is brought forward once the program runs. A deadline that is
    /// short from the beginning could pass before the start, on a busy machine.
    expiring: Option<&'static str>,
}

fn case(name: &'static str, spec: Value, script: &str) -> Case {
    Case {
        name,
        spec,
        script: script.to_owned(),
        expiring: None,
    }
}

fn indexed(completions: u32, parallelism: u32, fields: Value) -> Value {
    let counts = json!({"completionMode": "Indexed", "completions": completions, "parallelism": parallelism});
    with(counts, fields)
}

fn in_pod(fields: Value) -> Value {
    json!({"template": {"spec": fields}})
}

fn container(name: &str, script: &str) -> Value {
    json!({
        "name": name,
        "image": IMAGE,
        "command": ["sh", "-c", format!("trap 'exit 0' TERM; {script}")],
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
    })
}

fn cases() -> Vec<Case> {
    let all_but_one = "[ $INDEX != 1 ]";
    let three_have_started = "until [ $(wc -l < $MARKS) = 3 ]; do sleep 0.2; done";
    let first_alone = format!("{three_have_started}; [ $INDEX = 0 ] || {{ {IDLE}; exit 143; }}");
    let tolerant = |most: Value| json!({"backoffLimitPerIndex": 0, "maxFailedIndexes": most});
    let policy = |rule: Value| json!({"successPolicy": {"rules": [rule]}});
    let sidecar = with(
        container("side", "sleep 600 & wait; exit 1"),
        json!({"restartPolicy": "Always"}),
    );
    let an_hour = json!({"activeDeadlineSeconds": 3600});
    vec![
        case("success", json!({}), "true"),
        case("failure", json!({}), "exit 3"),
        case("in-turn", json!({"completions": 3}), "true"),
        case("work-queue", json!({"parallelism": 2}), "true"),
        case("stops-at-failure", indexed(3, 1, json!({})), all_but_one),
        case(
            "tolerates-all",
            indexed(3, 1, tolerant(Value::Null)),
            all_but_one,
        ),
        case(
            "tolerates-one",
            indexed(3, 1, tolerant(1.into())),
            all_but_one,
        ),
        case(
            "tolerates-none",
            indexed(3, 1, tolerant(0.into())),
            all_but_one,
        ),
        case("too-many-fail", indexed(4, 1, tolerant(1.into())), "false"),
        case(
            "leader-decides",
            indexed(3, 3, policy(json!({"succeededIndexes": "0"}))),
            &first_alone,
        ),
        case(
            "any-decides",
            indexed(3, 3, policy(json!({"succeededCount": 1}))),
            &first_alone,
        ),
        case(
            "success-despite-failure",
            indexed(
                3,
                1,
                with(tolerant(1.into()), policy(json!({"succeededIndexes": "2"}))),
            ),
            all_but_one,
        ),
        case(
            "init-fails",
            in_pod(json!({"initContainers": [container("init", "false")]})),
            "true",
        ),
        case(
            "sidecar-fails-last",
            in_pod(json!({"initContainers": [sidecar]})),
            "true",
        ),
        case(
            "second-fails",
            in_pod(json!({"containers": [container("second", "false")]})),
            "true",
        ),
        Case {
            expiring: Some("jobs"),
            ..case("job-deadline", an_hour.clone(), IDLE)
        },
        Case {
            expiring: Some("pods"),
            ..case("pod-deadline", in_pod(an_hour), IDLE)
        },
    ]
}

impl Case {
    /// Makes the Job, whose program marks its starts in the file `marks`. Only Regatta retries, as
    /// it says in a warning, so Kubernetes is told not to.
    fn manifest(&self, marks: &str) -> Value {
        let mut spec = with(in_pod(json!({"restartPolicy": "Never"})), self.spec.clone());
        if spec["backoffLimitPerIndex"].is_null() {
            spec["backoffLimit"] = 0.into();
        }
        let script = format!(
            "MARKS=/marks/{marks} INDEX=${{JOB_COMPLETION_INDEX:-none}}; echo $INDEX >> $MARKS; {}",
            self.script
        );
        let pod = &mut spec["template"]["spec"];
        let mut containers = vec![container("main", &script)];
        containers.extend(pod["containers"].as_array().cloned().unwrap_or_default());
        pod["containers"] = containers.into();
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": self.name}, "spec": spec})
    }
}

#[derive(Debug, PartialEq)]
struct Observation {
    state: String,
    starts: Vec<String>,
}

struct Bench {
    namespace: Namespace,
    server: Server,
    marks: Marks,
}

impl Bench {
    async fn expire(&self, case: &Case, marks: &str, selector: &str) {
        let Some(resource) = case.expiring else {
            return;
        };
        self.marks.reach(marks, 1).await;
        let found = self
            .namespace
            .list(&format!("{resource}?labelSelector={selector}"))
            .await;
        let path = format!("{resource}/{}", text(&found[0]["metadata"]["name"]));
        let patch = json!({"spec": {"activeDeadlineSeconds": 1}});
        self.namespace.call(Method::PATCH, &path, patch).await;
    }

    async fn through_kubernetes(&self, case: &Case) -> Observation {
        let marks = format!("{}-direct", case.name);
        let mut job = case.manifest(&marks);
        self.marks.mount_in(&mut job["spec"]["template"]["spec"]);
        self.namespace.call(Method::POST, "jobs", job).await;
        self.expire(case, &marks, &format!("job-name%3D{}", case.name))
            .await;
        let state = eventually(async || {
            let path = format!("jobs/{}", case.name);
            let status =
                self.namespace.call(Method::GET, &path, Value::Null).await["status"].take();
            let last = status["conditions"].as_array().and_then(|all| all.last());
            match last.map(|condition| text(&condition["type"])) {
                Some("Complete") => Ok("succeeded"),
                Some("Failed") => Ok("failed"),
                _ => Err(format!("{} goes on: {status}", case.name)),
            }
        })
        .await;
        Observation {
            state: state.to_owned(),
            starts: self.marks.read(&marks),
        }
    }

    async fn through_regatta(&self, case: &Case) -> Observation {
        let job = json!({"manifest": case.manifest(case.name), "volumes": Marks::volumes()});
        let id = self.server.submit(job).await;
        self.expire(case, case.name, &format!("regatta.dev%2Fjob-id%3D{id}"))
            .await;
        let ended = eventually(async || {
            let job = self.server.job(&id).await;
            match job["finishedAt"] {
                Value::Null => Err(format!("{} goes on: {job:#}", case.name)),
                _ => Ok(job),
            }
        })
        .await;
        self.namespace.is_cleared_of(&id).await;
        let runs = self.server.history(&id, "runs").await;
        assert_eq!(items(&runs).len(), 1, "{}: {runs:#}", case.name);
        if case.expiring.is_some() {
            assert_eq!(ended["reason"]["code"], "timeout", "{}", case.name);
        }
        Observation {
            state: text(&ended["state"]).to_owned(),
            starts: self.marks.read(case.name),
        }
    }
}

#[tokio::test]
async fn a_job_has_the_outcome_and_the_starts_that_kubernetes_alone_gives_it() {
    let namespace = Namespace::create().await;
    let server = namespace.server(json!({})).await;
    let bench = Bench {
        marks: Marks::on(&server).await,
        namespace,
        server,
    };
    let compare = async |case: Case| {
        let (expected, found) = tokio::join!(
            bench.through_kubernetes(&case),
            bench.through_regatta(&case)
        );
        assert_eq!(found, expected, "{}", case.name);
    };
    futures::stream::iter(cases())
        .for_each_concurrent(CASES_AT_ONCE, compare)
        .await;
}
