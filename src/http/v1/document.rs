//! Builds the OpenAPI document from what the routes declare, and adds what holds for all of them.

use axum::http::StatusCode;
use regatta_model::job::statistics::StatisticsSource;
use regatta_model::problem::Problem;
use regatta_model::session::{SessionEvent, SessionInput, SessionRequest};
use regatta_model::storage::ResultKind;
use serde_json::{Value, json};
use utoipa::OpenApi;

#[derive(OpenApi)]
#[openapi(
    info(title = "Regatta"),
    components(schemas(
        Problem,
        ResultKind,
        SessionEvent,
        SessionInput,
        SessionRequest,
        StatisticsSource
    ))
)]
struct Base;

/// An error response, which the document describes once and refers to from each operation.
struct ErrorResponse {
    status: StatusCode,
    code: &'static str,
    description: &'static str,
    applies_to: fn(&Operation) -> bool,
}

/// What decides which errors an operation can give.
struct Operation {
    id: String,
    is_get: bool,
    has_path_parameter: bool,
    has_body: bool,
}

impl Operation {
    fn checks_password(&self) -> bool {
        self.id == "login" || self.id == "update_user"
    }
}

const ERROR_RESPONSES: [ErrorResponse; 12] = [
    ErrorResponse {
        status: StatusCode::BAD_REQUEST,
        code: "malformed_request",
        description: "The request cannot be parsed.",
        applies_to: |_| true,
    },
    ErrorResponse {
        status: StatusCode::UNAUTHORIZED,
        code: "unauthenticated",
        description: "The token is missing, unknown, revoked or expired.",
        applies_to: |_| true,
    },
    ErrorResponse {
        status: StatusCode::FORBIDDEN,
        code: "forbidden",
        description: "The caller lacks the role for this.",
        applies_to: |_| true,
    },
    ErrorResponse {
        status: StatusCode::NOT_FOUND,
        code: "not_found",
        description: "There is no such thing that the caller can see.",
        applies_to: |operation| operation.has_path_parameter || !operation.is_get,
    },
    ErrorResponse {
        status: StatusCode::CONFLICT,
        code: "wrong_state",
        description: "It cannot be done as things stand. The `code` says why.",
        applies_to: |operation| {
            !operation.is_get || operation.id == "get_statistics" || operation.id == "open_session"
        },
    },
    ErrorResponse {
        status: StatusCode::GONE,
        code: "cursor_expired",
        description: "The cursor is too old.",
        applies_to: |operation| operation.id == "follow_events",
    },
    ErrorResponse {
        status: StatusCode::PAYLOAD_TOO_LARGE,
        code: "body_too_large",
        description: "The body is larger than the route's limit.",
        applies_to: |operation| operation.has_body,
    },
    ErrorResponse {
        status: StatusCode::UNPROCESSABLE_ENTITY,
        code: "invalid_input",
        description: "The input is not valid. `errors` names each field.",
        applies_to: |_| true,
    },
    // An operation can list only one response for a status, so these two exclude each other.
    ErrorResponse {
        status: StatusCode::TOO_MANY_REQUESTS,
        code: "busy",
        description: "The server is busy with large requests, and this one has had no effect. \
                      See Retry-After.",
        applies_to: |operation| !operation.checks_password(),
    },
    ErrorResponse {
        status: StatusCode::TOO_MANY_REQUESTS,
        code: "too_many_attempts",
        description: "Too many passwords have been tried. See Retry-After.",
        applies_to: Operation::checks_password,
    },
    ErrorResponse {
        status: StatusCode::INTERNAL_SERVER_ERROR,
        code: "internal",
        description: "The server failed.",
        applies_to: |_| true,
    },
    ErrorResponse {
        status: StatusCode::SERVICE_UNAVAILABLE,
        code: "unavailable",
        description: "The server is busy or cannot reach its database. See Retry-After.",
        applies_to: |_| true,
    },
];

/// Returns the document as indented JSON.
pub fn document() -> String {
    let declared = Base::openapi().merge_from(super::routes().into_openapi());
    let mut document = json!(declared);
    document["security"] = json!([{"token": []}]);

    let components = &mut document["components"];
    components["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    refer_to_page_items(&mut components["schemas"]);
    for error in &ERROR_RESPONSES {
        components["responses"][error.code] = describe_error(error);
    }

    for (path, methods) in entries(&mut document["paths"]) {
        for (method, operation) in entries(methods) {
            fill_empty_descriptions(&mut operation["responses"]);
            add_error_responses(operation, path, method);
        }
    }
    format!("{document:#}\n")
}

/// Goes through the entries of a JSON object. Any other value has none.
fn entries(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    object.as_object_mut().into_iter().flatten()
}

/// Has each `Page_X` refer to the schema `X`. If that were written out in the page, it would become
/// a second class in generated clients.
fn refer_to_page_items(schemas: &mut Value) {
    for (name, schema) in entries(schemas) {
        if let Some(item) = name.strip_prefix("Page_") {
            let reference = format!("#/components/schemas/{item}");
            schema["properties"]["items"]["items"] = json!({"$ref": reference});
        }
    }
}

fn describe_error(error: &ErrorResponse) -> Value {
    json!({
        "description": error.description,
        "content": {
            "application/problem+json": {
                "schema": {"$ref": "#/components/schemas/Problem"},
                "example": {
                    "title": error.status.canonical_reason(),
                    "status": error.status.as_u16(),
                    "code": error.code,
                    "detail": error.description,
                },
            },
        },
    })
}

/// OpenAPI requires a description of every response, and most routes give none for their success.
fn fill_empty_descriptions(responses: &mut Value) {
    for (_, response) in entries(responses) {
        if response["description"].as_str().is_none_or(str::is_empty) {
            response["description"] = "Done.".into();
        }
    }
}

fn add_error_responses(declared: &mut Value, path: &str, method: &str) {
    let id = declared["operationId"].as_str().unwrap_or_default();
    let operation = Operation {
        id: id.to_owned(),
        is_get: method == "get",
        has_path_parameter: path.contains('{'),
        has_body: declared.get("requestBody").is_some(),
    };
    for error in &ERROR_RESPONSES {
        if (error.applies_to)(&operation) {
            let reference = format!("#/components/responses/{}", error.code);
            declared["responses"][error.status.as_str()] = json!({"$ref": reference});
        }
    }
}
