//! The OpenAPI document.

use axum::http::StatusCode;
use regatta_model::problem::Problem;
use serde_json::{Value, json};
use utoipa::OpenApi;

#[derive(OpenApi)]
#[openapi(info(title = "Regatta"), components(schemas(Problem)))]
struct Base;

const REFUSALS: [(u16, &str, &str); 12] = [
    (400, "malformed_request", "The request cannot be parsed."),
    (
        401,
        "unauthenticated",
        "The token is missing, unknown, revoked or expired.",
    ),
    (403, "forbidden", "The caller lacks the role for this."),
    (
        404,
        "not_found",
        "There is no such thing that the caller can see.",
    ),
    (
        409,
        "wrong_state",
        "It cannot be done as things stand. The `code` says why.",
    ),
    (410, "cursor_expired", "The cursor is too old."),
    (
        413,
        "body_too_large",
        "The body is larger than the route's limit.",
    ),
    (
        422,
        "invalid_input",
        "The input is not valid. `errors` names each field.",
    ),
    (
        429,
        "busy",
        "The server is busy with large requests, and this one has had no effect. See Retry-After.",
    ),
    (
        429,
        "too_many_attempts",
        "Too many passwords have been tried. See Retry-After.",
    ),
    (500, "internal", "The server failed."),
    (
        503,
        "unavailable",
        "The server is busy or cannot reach its database. See Retry-After.",
    ),
];

/// What the routes declare, with what holds for all of them added.
pub fn document() -> String {
    let mut document = json!(Base::openapi().merge_from(crate::http::routes().into_openapi()));
    document["components"]["securitySchemes"] =
        json!({"token": {"type": "http", "scheme": "bearer"}});
    document["security"] = json!([{"token": []}]);
    // Written out in each page, an item would become a second class in generated clients.
    for (name, schema) in document["components"]["schemas"]
        .as_object_mut()
        .into_iter()
        .flatten()
    {
        if let Some(item) = name.strip_prefix("Page_") {
            schema["properties"]["items"]["items"] =
                json!({"$ref": format!("#/components/schemas/{item}")});
        }
    }
    for (status, name, meaning) in REFUSALS {
        let example = json!({"title": StatusCode::from_u16(status).ok().and_then(|status| status.canonical_reason()), "status": status, "code": name, "detail": meaning});
        let content = json!({"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}, "example": example}});
        document["components"]["responses"][name] =
            json!({"description": meaning, "content": content});
    }
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for (method, operation) in item.as_object_mut().into_iter().flatten() {
            for response in members(&mut operation["responses"])
                .filter(|response| response["description"].as_str().is_none_or(str::is_empty))
            {
                response["description"] = "Done.".into();
            }
            let (id, has_body) = (
                operation["operationId"].clone(),
                operation.get("requestBody").is_some(),
            );
            let applies = |status: u16, code: &str| match status {
                404 => path.contains('{') || method != "get",
                409 => method != "get" || id == "get_statistics",
                410 => id == "follow_events",
                413 => has_body,
                429 => (code == "too_many_attempts") == (id == "login" || id == "update_user"),
                _ => true,
            };
            for (status, name, _) in REFUSALS
                .into_iter()
                .filter(|(status, code, _)| applies(*status, code))
            {
                operation["responses"][status.to_string()] =
                    json!({"$ref": format!("#/components/responses/{name}")});
            }
        }
    }
    format!("{document:#}\n")
}

fn members(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object
        .as_object_mut()
        .into_iter()
        .flat_map(|members| members.values_mut())
}
