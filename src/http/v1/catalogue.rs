//! The routes for queues, pools, flavours and volumes.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use regatta_model::auth::Caller;
use regatta_model::page::{Page, Paging};
use regatta_model::queue::volume::Volume;
use regatta_model::queue::{Flavour, Pool, Queue, QueueStatus};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::extract::{Body, Name, OneDocument};
use crate::http::problem::ApiResult;
use crate::http::query::{PagingQuery, Query};

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(create_queue, list_queues))
        .routes(routes!(get_queue, update_queue, delete_queue))
        .routes(routes!(get_queue_status))
        .routes(routes!(create_flavour, list_flavours))
        .routes(routes!(get_flavour, update_flavour, delete_flavour))
        .routes(routes!(create_volume, list_volumes))
        .routes(routes!(get_volume, update_volume, delete_volume))
        .routes(routes!(create_pool, list_pools))
        .routes(routes!(get_pool, update_pool, delete_pool))
}

/// Create a queue
#[utoipa::path(
    post,
    path = "/queues",
    tag = "queues",
    request_body = Queue,
    responses((status = 201, body = Queue))
)]
async fn create_queue(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(queue): Body<Queue>,
) -> ApiResult<(StatusCode, Json<Queue>)> {
    let created = app.catalogue.create_queue(&caller, queue).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List the queues on which the caller has a role
#[utoipa::path(
    get,
    path = "/queues",
    tag = "queues",
    params(Paging),
    responses((status = 200, body = Page<Queue>))
)]
async fn list_queues(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<Queue>>> {
    let page = app.catalogue.list_queues(&caller, &paging).await?;
    Ok(Json(page))
}

/// Get a queue
#[utoipa::path(
    get,
    path = "/queues/{name}",
    tag = "queues",
    params(("name" = String, Path)),
    responses((status = 200, body = Queue))
)]
async fn get_queue(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<Json<Queue>> {
    let queue = app.catalogue.queue(&caller, &name).await?;
    Ok(Json(queue))
}

/// Get what a queue's jobs hold, and how many wait
#[utoipa::path(
    get,
    path = "/queues/{name}/status",
    tag = "queues",
    params(("name" = String, Path)),
    responses((status = 200, body = QueueStatus))
)]
async fn get_queue_status(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<Json<QueueStatus>> {
    let queue = app.catalogue.queue(&caller, &name).await?;
    let mut statuses = app.catalogue.queue_statuses(&caller, &[queue]).await?;
    Ok(Json(statuses.remove(0)))
}

/// Change a queue with a merge patch
#[utoipa::path(
    patch,
    path = "/queues/{name}",
    tag = "queues",
    params(("name" = String, Path)),
    request_body(content = Object, example = json!({"quota": {"gpu": "16"}})),
    responses((status = 200, body = Queue))
)]
async fn update_queue(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    OneDocument(patch): OneDocument,
) -> ApiResult<Json<Queue>> {
    let queue = app.catalogue.update_queue(&caller, &name, patch).await?;
    Ok(Json(queue))
}

/// Delete a queue whose jobs have all ended
#[utoipa::path(
    delete,
    path = "/queues/{name}",
    tag = "queues",
    params(("name" = String, Path)),
    responses((status = 204))
)]
async fn delete_queue(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<StatusCode> {
    app.catalogue.delete_queue(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Create a flavour
#[utoipa::path(
    post,
    path = "/flavours",
    tag = "flavours",
    request_body = Flavour,
    responses((status = 201, body = Flavour))
)]
async fn create_flavour(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(flavour): Body<Flavour>,
) -> ApiResult<(StatusCode, Json<Flavour>)> {
    let created = app.catalogue.create_flavour(&caller, flavour).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List flavours
#[utoipa::path(
    get,
    path = "/flavours",
    tag = "flavours",
    params(Paging),
    responses((status = 200, body = Page<Flavour>))
)]
async fn list_flavours(
    State(app): State<Arc<App>>,
    _: Caller,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<Flavour>>> {
    let page = app.catalogue.list_flavours(&paging).await?;
    Ok(Json(page))
}

/// Get a flavour
#[utoipa::path(
    get,
    path = "/flavours/{name}",
    tag = "flavours",
    params(("name" = String, Path)),
    responses((status = 200, body = Flavour))
)]
async fn get_flavour(
    State(app): State<Arc<App>>,
    _: Caller,
    Name(name): Name,
) -> ApiResult<Json<Flavour>> {
    let flavour = app.catalogue.flavour(&name).await?;
    Ok(Json(flavour))
}

/// Change a flavour with a merge patch
///
/// Jobs that are already submitted keep their size.
#[utoipa::path(
    patch,
    path = "/flavours/{name}",
    tag = "flavours",
    params(("name" = String, Path)),
    request_body(content = Object, example = json!({"resources": {"memory": "32Gi"}})),
    responses((status = 200, body = Flavour))
)]
async fn update_flavour(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    OneDocument(patch): OneDocument,
) -> ApiResult<Json<Flavour>> {
    let flavour = app.catalogue.update_flavour(&caller, &name, patch).await?;
    Ok(Json(flavour))
}

/// Delete a flavour
#[utoipa::path(
    delete,
    path = "/flavours/{name}",
    tag = "flavours",
    params(("name" = String, Path)),
    responses((status = 204))
)]
async fn delete_flavour(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<StatusCode> {
    app.catalogue.delete_flavour(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Register a volume
#[utoipa::path(
    post,
    path = "/volumes",
    tag = "volumes",
    request_body = Volume,
    responses((status = 201, body = Volume))
)]
async fn create_volume(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(volume): Body<Volume>,
) -> ApiResult<(StatusCode, Json<Volume>)> {
    let created = app.catalogue.create_volume(&caller, volume).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List the volumes that the caller can use
#[utoipa::path(
    get,
    path = "/volumes",
    tag = "volumes",
    params(Paging),
    responses((status = 200, body = Page<Volume>))
)]
async fn list_volumes(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<Volume>>> {
    let page = app.catalogue.list_volumes(&caller, &paging).await?;
    Ok(Json(page))
}

/// Get a volume
#[utoipa::path(
    get,
    path = "/volumes/{name}",
    tag = "volumes",
    params(("name" = String, Path)),
    responses((status = 200, body = Volume))
)]
async fn get_volume(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<Json<Volume>> {
    let volume = app.catalogue.volume(&caller, &name).await?;
    Ok(Json(volume))
}

/// Change a volume with a merge patch
///
/// Runs that have started keep what they have mounted.
#[utoipa::path(
    patch,
    path = "/volumes/{name}",
    tag = "volumes",
    params(("name" = String, Path)),
    request_body(content = Object, example = json!({"readOnly": true})),
    responses((status = 200, body = Volume))
)]
async fn update_volume(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    OneDocument(patch): OneDocument,
) -> ApiResult<Json<Volume>> {
    let volume = app.catalogue.update_volume(&caller, &name, patch).await?;
    Ok(Json(volume))
}

/// Delete a volume
#[utoipa::path(
    delete,
    path = "/volumes/{name}",
    tag = "volumes",
    params(("name" = String, Path)),
    responses((status = 204))
)]
async fn delete_volume(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<StatusCode> {
    app.catalogue.delete_volume(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Create a pool
#[utoipa::path(
    post,
    path = "/pools",
    tag = "pools",
    request_body = Pool,
    responses((status = 201, body = Pool))
)]
async fn create_pool(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(pool): Body<Pool>,
) -> ApiResult<(StatusCode, Json<Pool>)> {
    let created = app.catalogue.create_pool(&caller, pool).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List pools
#[utoipa::path(
    get,
    path = "/pools",
    tag = "pools",
    params(Paging),
    responses((status = 200, body = Page<Pool>))
)]
async fn list_pools(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<Pool>>> {
    let page = app.catalogue.list_pools(&caller, &paging).await?;
    Ok(Json(page))
}

/// Get a pool
#[utoipa::path(
    get,
    path = "/pools/{name}",
    tag = "pools",
    params(("name" = String, Path)),
    responses((status = 200, body = Pool))
)]
async fn get_pool(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<Json<Pool>> {
    let pool = app.catalogue.pool(&caller, &name).await?;
    Ok(Json(pool))
}

/// Change a pool with a merge patch
///
/// Runs that have started stay where they are.
#[utoipa::path(
    patch,
    path = "/pools/{name}",
    tag = "pools",
    params(("name" = String, Path)),
    request_body(content = Object, example = json!({"autoscaling": true})),
    responses((status = 200, body = Pool))
)]
async fn update_pool(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    OneDocument(patch): OneDocument,
) -> ApiResult<Json<Pool>> {
    let pool = app.catalogue.update_pool(&caller, &name, patch).await?;
    Ok(Json(pool))
}

/// Delete a pool
#[utoipa::path(
    delete,
    path = "/pools/{name}",
    tag = "pools",
    params(("name" = String, Path)),
    responses((status = 204))
)]
async fn delete_pool(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<StatusCode> {
    app.catalogue.delete_pool(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
