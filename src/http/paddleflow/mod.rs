//! PaddleFlow's API, as a translation onto the same service.

mod accounts;
mod clusters;
mod failure;
mod fields;
mod flavours;
mod job_view;
mod jobs;
mod logs;
mod queues;
mod request;
mod statistics;
mod translate;
mod volumes;
mod words;

use axum::http::StatusCode;
use axum::routing::{any, get, post, put};
use axum::{Json, Router};
pub use failure::envelope;
use failure::{Answer, Failure};
use request::Call;
use serde_json::{Value, json};

use super::ApiState;

pub const PREFIX: &str = "/api/paddleflow/v1";

type Reply = Answer<Json<Value>>;

pub fn routes() -> Router<ApiState> {
    let router = Router::new()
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
        .route("/log/job", get(logs::of_job))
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
            get(clusters::resources).post(clusters::resources_by_node),
        )
        .route(
            "/cluster/{name}",
            get(clusters::get)
                .put(clusters::update)
                .delete(clusters::delete),
        )
        .route("/cluster/{name}/nodeInfos", get(clusters::nodes))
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
                .post(accounts::grant)
                .delete(accounts::revoke),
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
    let absent = [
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
    absent.iter().fold(router, |router, name| {
        router
            .route(&format!("/{name}"), any(out_of_scope))
            .route(&format!("/{name}/{{*rest}}"), any(out_of_scope))
    })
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
    Failure::new(
        StatusCode::FORBIDDEN,
        "ActionNotAllowed",
        "Regatta gives no access to a cluster's raw objects. Use kubectl.",
    )
}

async fn out_of_scope(_: Call) -> Failure {
    let message = "This server is Regatta, which manages jobs. It has no pipelines, schedules, resource pools or FUSE file system.";
    Failure::new(StatusCode::NOT_FOUND, "PathNotFound", message)
}
