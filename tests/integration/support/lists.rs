//! Requests that each hold one kind of long list or map. The tests check the answers, and the
//! benchmark times them.

use reqwest::Method;
use serde_json::{Map, Value, json};

use super::api::{Api, Reply};
use super::{IMAGE, job, with};

#[derive(Clone, Copy)]
pub enum Route {
    DryRun,
    BatchDryRun,
    /// PaddleFlow's route has no dry run, so the job is stored.
    PaddleFlow,
}

impl Route {
    pub async fn post(self, api: &Api, body: &Value) -> Reply {
        let request = match self {
            Route::DryRun => api.request(Method::POST, "/jobs?dryRun=true"),
            Route::BatchDryRun => api.request(Method::POST, "/jobs/batch?dryRun=true"),
            Route::PaddleFlow => {
                let url = format!("{}/api/paddleflow/v1/job/single", api.url);
                api.http.post(url).header("x-pf-authorization", &api.token)
            }
        };
        Reply::to(request.json(body)).await
    }
}

pub struct LongList {
    pub name: &'static str,
    /// The length is close to the most items that the server accepts, or that are quick to test.
    pub length: usize,
    pub route: Route,
    /// Makes the request with so many items.
    pub body: fn(usize) -> Value,
}

pub const LONG_LISTS: &[LongList] = &[
    LongList {
        name: "env",
        length: 8000,
        route: Route::DryRun,
        body: env,
    },
    LongList {
        name: "a role's env over the job's",
        length: 8000,
        route: Route::DryRun,
        body: env_of_role,
    },
    LongList {
        name: "a sidecar's env over the job's",
        length: 8000,
        route: Route::DryRun,
        body: env_of_sidecar,
    },
    LongList {
        name: "command",
        length: 25_000,
        route: Route::DryRun,
        body: command,
    },
    LongList {
        name: "annotations",
        length: 2000,
        route: Route::DryRun,
        body: annotations,
    },
    LongList {
        name: "options",
        length: 20_000,
        route: Route::DryRun,
        body: options,
    },
    LongList {
        name: "a podTemplate's env",
        length: 30_000,
        route: Route::DryRun,
        body: env_of_template,
    },
    LongList {
        name: "a podTemplate's volumes and mounts",
        length: 9000,
        route: Route::DryRun,
        body: mounts,
    },
    LongList {
        name: "a role's tolerations over the job's",
        length: 24_000,
        route: Route::DryRun,
        body: tolerations,
    },
    LongList {
        name: "a podTemplate's containers",
        length: 8000,
        route: Route::DryRun,
        body: containers,
    },
    LongList {
        name: "a manifest's env under the job's",
        length: 20_000,
        route: Route::DryRun,
        body: env_of_manifest,
    },
    LongList {
        name: "a JobSet's Jobs",
        length: 1000,
        route: Route::DryRun,
        body: replicated_jobs,
    },
    LongList {
        name: "a Workflow's templates and steps",
        length: 3000,
        route: Route::DryRun,
        body: workflow_steps,
    },
    LongList {
        name: "a RayJob's groups",
        length: 1000,
        route: Route::DryRun,
        body: ray_groups,
    },
    LongList {
        name: "a batch's jobs and dependencies",
        length: 1000,
        route: Route::BatchDryRun,
        body: chain,
    },
    LongList {
        name: "PaddleFlow's env",
        length: 8000,
        route: Route::PaddleFlow,
        body: paddleflow_env,
    },
    LongList {
        name: "PaddleFlow's args",
        length: 20_000,
        route: Route::PaddleFlow,
        body: paddleflow_args,
    },
    LongList {
        name: "PaddleFlow's template",
        length: 20_000,
        route: Route::PaddleFlow,
        body: paddleflow_template,
    },
];

/// The name of an item in any of the lists.
pub fn item_name(number: usize) -> String {
    format!("n{number}")
}

pub fn list(count: usize, item: impl Fn(String) -> Value) -> Value {
    (0..count).map(item_name).map(item).collect()
}

fn map(count: usize, prefix: &str) -> Value {
    let entry = |name: String| (format!("{prefix}{name}"), json!("1"));
    (0..count)
        .map(item_name)
        .map(entry)
        .collect::<Map<String, Value>>()
        .into()
}

fn variables(count: usize) -> Value {
    list(count, |name| json!({"name": name, "value": "1"}))
}

fn plain_job(fields: Value) -> Value {
    with(job(json!(["true"])), fields)
}

fn pod_template() -> Value {
    json!({"spec": {"containers": [{"name": "main", "image": IMAGE}]}})
}

fn pod_with_variables(count: usize) -> Value {
    let container = json!({"name": "main", "image": IMAGE, "env": variables(count)});
    json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container]}})
}

pub fn env(count: usize) -> Value {
    plain_job(json!({"env": map(count, "")}))
}

fn env_of_role(count: usize) -> Value {
    with(
        env(count),
        json!({"roles": {"main": {"env": map(count, "")}}}),
    )
}

fn env_of_sidecar(count: usize) -> Value {
    with(
        env(count),
        json!({"sidecars": [{"name": "helper", "env": map(count, "")}]}),
    )
}

fn command(count: usize) -> Value {
    job(list(count, Value::from))
}

fn annotations(count: usize) -> Value {
    plain_job(json!({"annotations": map(count, "")}))
}

fn options(count: usize) -> Value {
    with(
        job(json!(["app.py"])),
        json!({"framework": "spark", "options": map(count, "spark.")}),
    )
}

pub fn env_of_template(count: usize) -> Value {
    plain_job(json!({"podTemplate": {"spec": {"containers": [{"env": variables(count)}]}}}))
}

fn mounts(count: usize) -> Value {
    let volumes = list(count, |name| json!({"name": name}));
    let mounts = list(
        count,
        |name| json!({"name": name, "mountPath": format!("/{name}")}),
    );
    plain_job(json!({
        "podTemplate": {"spec": {"volumes": volumes, "containers": [{"volumeMounts": mounts}]}},
    }))
}

fn tolerations(count: usize) -> Value {
    let template = json!({"spec": {"tolerations": list(count, |name| json!({"key": name}))}});
    plain_job(json!({"podTemplate": template, "roles": {"main": {"podTemplate": template}}}))
}

fn containers(count: usize) -> Value {
    let containers = list(count, |name| json!({"name": name, "image": "x"}));
    plain_job(json!({"podTemplate": {"spec": {"containers": containers}}}))
}

fn env_of_manifest(count: usize) -> Value {
    json!({"manifest": pod_with_variables(count), "env": map(count / 4, "own_")})
}

pub fn replicated_jobs(count: usize) -> Value {
    let jobs = list(
        count,
        |name| json!({"name": name, "template": {"spec": {"template": pod_template()}}}),
    );
    let policy = json!({"operator": "All", "targetReplicatedJobs": list(count, Value::from)});
    let spec = json!({"replicatedJobs": jobs, "successPolicy": policy});
    json!({"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "spec": spec})
}

fn workflow_steps(count: usize) -> Value {
    let steps = list(count, |name| json!({"name": name, "template": name}));
    let mut templates = vec![json!({"name": "all", "steps": [steps]})];
    for number in 0..count {
        templates.push(json!({"name": item_name(number), "container": {"image": "x"}}));
    }
    let spec = json!({"entrypoint": "all", "parallelism": 1, "templates": templates});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "spec": spec})
}

/// The RayJob has a name, so that every text in it is searched for the host names of its groups.
fn ray_groups(count: usize) -> Value {
    let groups = list(
        count,
        |name| json!({"groupName": name, "replicas": 1, "template": pod_template()}),
    );
    let cluster =
        json!({"headGroupSpec": {"template": pod_template()}, "workerGroupSpecs": groups});
    let spec = json!({"entrypoint": "true", "rayClusterSpec": cluster});
    json!({"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "ray"}, "spec": spec})
}

fn chain(count: usize) -> Value {
    let link = |number: usize| {
        let earlier = match number {
            0 => Vec::new(),
            _ => vec![item_name(number - 1)],
        };
        plain_job(json!({"name": item_name(number), "dependsOn": earlier}))
    };
    (0..count).map(link).collect()
}

pub fn paddleflow_job(fields: Value) -> Value {
    with(
        json!({"schedulingPolicy": {"queue": "default-queue"}, "image": IMAGE, "command": "true"}),
        fields,
    )
}

pub fn paddleflow_env(count: usize) -> Value {
    paddleflow_job(json!({"env": map(count, "")}))
}

fn paddleflow_args(count: usize) -> Value {
    paddleflow_job(json!({"args": list(count, Value::from)}))
}

fn paddleflow_template(count: usize) -> Value {
    paddleflow_job(
        json!({"extensionTemplate": pod_with_variables(count), "env": map(count / 4, "own_")}),
    )
}
