//! The console's files, from `node/console`. They hold nothing of the broker, so they need no login.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use include_dir::{Dir, include_dir};

use super::{Routes, refusal};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/console");

/// Only this node's files run, nothing is sent elsewhere, and the browser refuses to parse any string as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; \
    trusted-types 'none'";

const TYPES: [(&str, &str); 4] = [
    (".html", "text/html; charset=utf-8"),
    (".js", "text/javascript; charset=utf-8"),
    (".css", "text/css; charset=utf-8"),
    (".svg", "image/svg+xml"),
];

pub(super) fn routes(routes: Routes) -> Routes {
    routes
        .undescribed("/", get(async || file("index.html")))
        .undescribed("/console/{*file}", get(async |Path(name): Path<String>| file(&name)))
}

fn file(name: &str) -> Response {
    let kind = TYPES.into_iter().find(|(ending, _)| name.ends_with(ending));
    let (Some(file), Some((_, kind))) = (FILES.get_file(name), kind) else {
        return refusal(StatusCode::NOT_FOUND, "the console has no such file; it starts at /");
    };
    let headers = [
        (CONTENT_TYPE, kind),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        // After an upgrade, no old module may meet a new one.
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, file.contents()).into_response()
}
