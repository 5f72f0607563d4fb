//! The OpenAPI document.

use serde_json::{Value, json};
use utoipa::OpenApi;

use crate::model::problem::Problem;

#[derive(OpenApi)]
#[openapi(info(title = "Regatta"), components(schemas(Problem)))]
struct Base;

/// What the routes declare, with what holds for all of them added.
pub fn document() -> String {
    let mut document = json!(Base::openapi().merge_from(super::routes().into_openapi()));
    document["components"]["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    document["security"] = json!([{"token": []}]);
    let problem = json!({"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}});
    for operation in members(&mut document["paths"]).flat_map(members) {
        for response in members(&mut operation["responses"]) {
            if response["description"].as_str().is_none_or(str::is_empty) {
                response["description"] = "Done.".into();
            }
        }
        operation["responses"]["default"] = json!({"description": "Refused or failed.", "content": problem});
    }
    format!("{document:#}\n")
}

fn members(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object.as_object_mut().into_iter().flat_map(|members| members.values_mut())
}
