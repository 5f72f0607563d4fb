//! PaddleFlow's REST API, translated onto the same application as Regatta's own.
//!
//! PaddleFlow's clients work against it unchanged. So everything that is peculiar to PaddleFlow
//! stays in this folder: its error codes, its names and formats, and the way Go decodes JSON.
//!
//! - The handlers are in `accounts`, `clusters`, `flavours`, `jobs`, `logs`, `nodes`, `queues`,
//!   `statistics` and `volumes`.
//! - `request`, `fields` and `paging` read requests. `code`, `failure` and `envelope` write errors.
//! - `translate` turns a PaddleFlow job into a Regatta job. `job_view` and `run_view` go the other
//!   way.
//! - `amounts`, `entity`, `notes`, `priority`, `quotas` and `times` convert single values.

mod accounts;
mod amounts;
mod clusters;
mod code;
mod entity;
mod envelope;
mod failure;
mod fields;
mod flavours;
mod job_view;
mod jobs;
mod logs;
mod nodes;
mod notes;
mod paging;
mod priority;
mod queues;
mod quotas;
mod request;
mod run_view;
mod statistics;
mod times;
mod translate;
mod volumes;

use axum::routing::{any, get, post, put};
use axum::{Json, Router};
use code::Code;
pub use envelope::with_envelope;
use failure::{Failure, Result};
use request::Call;
use serde_json::{Value, json};

use super::ApiState;

pub const PREFIX: &str = "/api/paddleflow/v1";

/// The parts of PaddleFlow's API that Regatta has no counterpart for.
const UNSUPPORTED_PATHS: [&str; 11] = [
    "pipeline",
    "run",
    "runjson",
    "runCache",
    "schedule",
    "artifact",
    "fsCache",
    "fsSts",
    "link",
    "resourcepool",
    "log/run",
];

/// What a handler returns if its response has a body.
type Reply = Result<Json<Value>>;

pub fn routes() -> Router<ApiState> {
    let mut router = Router::new()
        .route("/login", post(accounts::login))
        .route("/version", get(version))
        .route("/job", get(jobs::list))
        .route(
            "/job/{id}",
            get(jobs::get)
                .post(jobs::create)
                .put(jobs::update)
                .delete(jobs::delete),
        )
        .route("/wsjob", get(jobs::follow))
        .route("/log/job", get(logs::get))
        .route("/queue", get(queues::list).post(queues::create))
        .route(
            "/queue/{name}",
            get(queues::get).put(queues::update).delete(queues::delete),
        )
        .route("/flavour", get(flavours::list).post(flavours::create))
        .route(
            "/flavour/{name}",
            get(flavours::get)
                .put(flavours::update)
                .delete(flavours::delete),
        )
        .route("/cluster", get(clusters::list).post(clusters::create))
        .route(
            "/cluster/resource",
            get(nodes::resources).post(nodes::resources_by_node),
        )
        .route(
            "/cluster/{name}",
            get(clusters::get)
                .put(clusters::update)
                .delete(clusters::delete),
        )
        .route("/cluster/{name}/nodeInfos", get(nodes::list))
        .route("/cluster/{name}/k8s/object", any(raw_objects))
        .route(
            "/user",
            get(accounts::list_users).post(accounts::create_user),
        )
        .route(
            "/user/{name}",
            put(accounts::set_password).delete(accounts::delete_user),
        )
        .route(
            "/grant",
            get(accounts::list_grants)
                .post(accounts::create_grant)
                .delete(accounts::delete_grant),
        )
        .route("/fs", get(volumes::list).post(volumes::create))
        .route("/fs/{name}", get(volumes::get).delete(volumes::delete))
        .route("/statistics/job/{id}", get(statistics::averages))
        .route("/statistics/jobDetail/{id}", get(statistics::detail))
        .route("/statistics/cardTime", post(statistics::card_time))
        .route(
            "/statistics/cardTime/{queue}",
            get(statistics::card_time_of_queue),
        );
    for path in UNSUPPORTED_PATHS {
        router = router
            .route(&format!("/{path}"), any(unsupported))
            .route(&format!("/{path}/{{*rest}}"), any(unsupported));
    }
    router
}

async fn version(_: Call) -> Json<Value> {
    Json(json!({
        "gitVersion": concat!("regatta-v", env!("CARGO_PKG_VERSION")),
        "gitCommit": "",
        "gitBranch": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    }))
}

async fn raw_objects(_: Call) -> Failure {
    let message = "Regatta gives no access to a cluster's raw objects. Use kubectl.";
    Failure::new(Code::ActionNotAllowed, message)
}

async fn unsupported(_: Call) -> Failure {
    let message = "This server is Regatta, which manages jobs. It has no pipelines, schedules, \
                   resource pools or FUSE file system.";
    Failure::new(Code::PathNotFound, message)
}
