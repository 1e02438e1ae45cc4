//! The API's description, which comes from the annotations of its handlers.

use axum::Extension;
use axum::http::header;
use axum::response::IntoResponse;
use bytes::Bytes;
use serde_json::json;
use utoipa::openapi::OpenApi;
use utoipa_axum::routes;

use super::Routes;

pub(super) fn routes(routes: Routes) -> Routes {
    routes.here(routes!(description))
}

#[derive(Clone)]
pub(super) struct Description(Bytes);

impl Description {
    /// Adds what all operations have in common.
    pub fn new(gathered: &OpenApi) -> Self {
        let mut api = json!(gathered);
        api["info"] = json!({
            "title": "FerryMQ",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Any node answers. A Raft standby passes on what only the master knows.",
        });
        api["security"] = json!([{ "basic": [] }, {}]);
        api["components"]["securitySchemes"] = json!({ "basic": { "type": "http", "scheme": "basic" } });
        api["components"]["responses"] = json!({ "Refusal": {
            "description": "A refusal. After 502 the outcome is unknown; after 503 the same request may work later.",
            "content": { "application/json": { "schema": {
                "type": "object",
                "required": ["error"],
                "properties": { "error": { "type": "string" } },
            } } },
        } });
        for (path, mut item) in api["paths"].as_object_mut().map(std::mem::take).unwrap_or_default() {
            // The router writes `{*rest}` for a parameter that may hold slashes.
            let path = path.replace("{*", "{");
            let words = path.trim_start_matches("/api/v1").split(|c: char| !c.is_alphanumeric());
            let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
            for (method, operation) in item.as_object_mut().into_iter().flatten() {
                operation["operationId"] = json!(format!("{method}_{name}"));
                operation["responses"]["default"] = json!({ "$ref": "#/components/responses/Refusal" });
            }
            api["paths"][path] = item;
        }
        Self(api.to_string().into())
    }
}

/// This description of the API.
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "node",
    responses((status = 200, description = "An OpenAPI 3.1 document.", body = Object)))]
async fn description(Extension(Description(text)): Extension<Description>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, "application/json")], text)
}
