//! The routes for clusters.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use regatta_model::auth::Caller;
use regatta_model::cluster::node::NodeStatus;
use regatta_model::cluster::{Cluster, ClusterSettings};
use regatta_model::page::{Page, Paging};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::app::App;
use crate::http::ApiState;
use crate::http::extract::{Body, Name, OneDocument};
use crate::http::problem::ApiResult;
use crate::http::query::{PagingQuery, Query};

pub fn routes() -> OpenApiRouter<ApiState> {
    OpenApiRouter::new()
        .routes(routes!(create_cluster, list_clusters))
        .routes(routes!(get_cluster, update_cluster, delete_cluster))
        .routes(routes!(list_nodes))
        .routes(routes!(restore_node))
        .routes(routes!(renew_cluster_token))
}

/// Add a cluster
#[utoipa::path(
    post,
    path = "/clusters",
    tag = "clusters",
    request_body = ClusterSettings,
    responses((status = 201, body = Cluster))
)]
async fn create_cluster(
    State(app): State<Arc<App>>,
    caller: Caller,
    Body(settings): Body<ClusterSettings>,
) -> ApiResult<(StatusCode, Json<Cluster>)> {
    let created = app.clusters.create_cluster(&caller, settings).await?;
    Ok((StatusCode::CREATED, Json(created)))
}

/// List clusters, with their health, their free resources and the kinds that each can run
#[utoipa::path(
    get,
    path = "/clusters",
    tag = "clusters",
    params(Paging),
    responses((status = 200, body = Page<Cluster>))
)]
async fn list_clusters(
    State(app): State<Arc<App>>,
    caller: Caller,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<Cluster>>> {
    let page = app.clusters.list_clusters(&caller, &paging).await?;
    Ok(Json(page))
}

/// Get a cluster
#[utoipa::path(
    get,
    path = "/clusters/{name}",
    tag = "clusters",
    params(("name" = String, Path)),
    responses((status = 200, body = Cluster))
)]
async fn get_cluster(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<Json<Cluster>> {
    let cluster = app.clusters.cluster(&caller, &name).await?;
    Ok(Json(cluster))
}

/// Change a cluster's settings with a merge patch
#[utoipa::path(
    patch,
    path = "/clusters/{name}",
    tag = "clusters",
    params(("name" = String, Path)),
    request_body(content = Object, example = json!({"cordoned": true})),
    responses((status = 200, body = Cluster))
)]
async fn update_cluster(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    OneDocument(patch): OneDocument,
) -> ApiResult<Json<Cluster>> {
    let cluster = app.clusters.update_cluster(&caller, &name, patch).await?;
    Ok(Json(cluster))
}

/// Remove a cluster that holds no run
#[utoipa::path(
    delete,
    path = "/clusters/{name}",
    tag = "clusters",
    params(("name" = String, Path)),
    responses((status = 204))
)]
async fn delete_cluster(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<StatusCode> {
    app.clusters.delete_cluster(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List a cluster's nodes
#[utoipa::path(
    get,
    path = "/clusters/{name}/nodes",
    tag = "clusters",
    params(("name" = String, Path), Paging),
    responses((status = 200, body = Page<NodeStatus>))
)]
async fn list_nodes(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    Query { paging, .. }: PagingQuery,
) -> ApiResult<Json<Page<NodeStatus>>> {
    let page = app.clusters.list_nodes(&caller, &name, &paging).await?;
    Ok(Json(page))
}

#[derive(Deserialize, ToSchema)]
#[schema(example = json!({"node": "gpu-17"}))]
struct NodeToRestore {
    node: String,
}

/// Put a node that is set aside back into use
#[utoipa::path(
    post,
    path = "/clusters/{name}/restore",
    tag = "clusters",
    params(("name" = String, Path)),
    request_body = NodeToRestore,
    responses((status = 204))
)]
async fn restore_node(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
    Body(body): Body<NodeToRestore>,
) -> ApiResult<StatusCode> {
    app.clusters
        .restore_node(&caller, &name, &body.node)
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Replace the token of a cluster's executor
#[utoipa::path(
    post,
    path = "/clusters/{name}/token",
    tag = "clusters",
    params(("name" = String, Path)),
    responses((status = 200, body = Cluster))
)]
async fn renew_cluster_token(
    State(app): State<Arc<App>>,
    caller: Caller,
    Name(name): Name,
) -> ApiResult<Json<Cluster>> {
    let cluster = app.clusters.renew_cluster_token(&caller, &name).await?;
    Ok(Json(cluster))
}
