//! Logging in and out for the console, whose session is a cookie.
//!
//! Standbys exchange their [`Keyring`] with the master's over the relay. So a session is good on every node, and goes
//! on through a failover and while there is no master.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use ferrymq_broker::{Credentials, Role};
use ferrymq_cluster::relay::Route;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};
use utoipa_axum::routes;

use super::caller::{self, Rejection};
use super::forward::{self, Caller as Arrival};
use super::server::REQUEST_BODY_BYTES;
use super::tokens::{Keyring, LIFETIME, Session};
use super::{Caller, Routes, View, refusal};

pub(super) const PATH: &str = "/api/v1/session";
/// Answers only a peer.
pub(super) const SHARING_PATH: &str = "/peer/sessions";
const SHARING_PAUSE: Duration = Duration::from_secs(2);
const SHARING_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Sessions(Mutex<Keyring>);

pub(super) fn routes(routes: Routes) -> Routes {
    routes.here(routes!(whoami, log_in, log_out)).undescribed(SHARING_PATH, post(exchange))
}

#[derive(Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
struct Login {
    user: String,
    password: String,
}

#[derive(Serialize, utoipa::ToSchema)]
struct Identity {
    user: String,
    /// `viewer` or `admin`.
    role: &'static str,
    /// False while the port asks for no login.
    login: bool,
}

fn identity(caller: Caller) -> Json<Identity> {
    let role = if caller.role == Role::Admin { "admin" } else { "viewer" };
    Json(Identity { login: caller.user().is_some(), user: caller.name, role })
}

/// Who the caller is.
#[utoipa::path(get, path = "/api/v1/session", tag = "session",
    responses((status = 200, description = "The caller.", body = Identity)))]
async fn whoami(Extension(caller): Extension<Caller>) -> Json<Identity> {
    identity(caller)
}

/// Starts a session, as a cookie.
#[utoipa::path(post, path = "/api/v1/session", tag = "session", request_body = Login,
    responses((status = 200, description = "The caller.", body = Identity)))]
async fn log_in(
    State(view): State<Arc<View>>,
    Extension(arrival): Extension<Arrival>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    // The parser's own message could quote the password.
    let Ok(Login { user, password }) = serde_json::from_slice(&body) else {
        return refusal(StatusCode::BAD_REQUEST, r#"send {"user": "...", "password": "..."}"#);
    };
    let logins = view.broker.logins();
    if !logins.users().has_roles() {
        return identity(caller::anonymous(arrival.address)).into_response();
    }
    let started = async {
        let shown = Credentials { user: Some(&user), password: Some(&password), certified: None };
        let edition = logins.check(arrival.address, shown).await?.edition.ok_or(Rejection::NoLogin)?;
        let caller = caller::named(&view, user.clone(), arrival.address)?;
        tracing::info!(peer = %caller.address, user, "logged in to the console");
        share(&view).await;
        let token = view.sessions.0.lock().issue(&user, edition);
        Ok::<_, Rejection>((cookie(&view, &arrival, &token, LIFETIME), identity(caller)))
    };
    started.await.map_or_else(|rejection| rejection.answer(&headers), IntoResponse::into_response)
}

/// Ends the session.
#[utoipa::path(delete, path = "/api/v1/session", tag = "session",
    responses((status = 204, description = "It has ended.")))]
async fn log_out(
    State(view): State<Arc<View>>,
    Extension(arrival): Extension<Arrival>,
    headers: HeaderMap,
) -> Response {
    if let Some((_, session)) = find(&view, &headers).await {
        view.sessions.0.lock().end(session);
        share(&view).await;
    }
    (StatusCode::NO_CONTENT, cookie(&view, &arrival, "", Duration::ZERO)).into_response()
}

/// A browser sends a host's cookies to all its ports, so each broker has a name of its own.
fn cookie_prefix(view: &View) -> String {
    format!("ferrymq-{}=", BASE64_URL_SAFE_NO_PAD.encode(&view.config.broker.broker_name))
}

fn cookie(view: &View, arrival: &Arrival, token: &str, age: Duration) -> [(header::HeaderName, String); 1] {
    let (prefix, age, secure) =
        (cookie_prefix(view), age.as_secs(), if arrival.tls { "; Secure" } else { "" });
    [(
        header::SET_COOKIE,
        format!("{prefix}{token}; Max-Age={age}; Path=/; HttpOnly; SameSite=Strict{secure}"),
    )]
}

async fn find(view: &View, headers: &HeaderMap) -> Option<(String, Session)> {
    let prefix = cookie_prefix(view);
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let cookies = Vec::from_iter(lines).join(";");
    let token = cookies.split(';').find_map(|cookie| cookie.trim().strip_prefix(&prefix))?;
    let open = || view.sessions.0.lock().open(token, &view.broker.logins().users());
    if open().is_none() {
        share(view).await;
    }
    open()
}

/// Whose session the request belongs to.
pub(super) async fn user(view: &View, headers: &HeaderMap) -> Option<String> {
    Some(find(view, headers).await?.0)
}

/// Never returns.
pub(super) async fn keep_sharing(view: Arc<View>) {
    loop {
        if view.broker.logins().users().has_roles() {
            share(&view).await;
        }
        sleep(SHARING_PAUSE).await;
    }
}

/// Does nothing unless another node is master and answers soon.
async fn share(view: &View) -> Option<()> {
    let relay = view.standing.get()?.relay().filter(|_| !view.is_master() && view.master().is_some())?;
    let own = serde_json::to_vec(&*view.sessions.0.lock()).ok()?;
    let request = Request::post(SHARING_PATH).header(header::CONTENT_TYPE, "application/json");
    let asking = async {
        let route = relay.route(&forward::own_client(), std::future::pending::<()>()).await;
        let Ok(Route::Master(upstream)) = route else { return None };
        let response = forward::send(upstream, request.body(Body::from(own)).ok()?).await.ok()?;
        serde_json::from_slice(&to_bytes(response.into_body(), REQUEST_BODY_BYTES).await.ok()?).ok()
    };
    let masters = timeout(SHARING_TIMEOUT, asking).await.ok()??;
    view.sessions.0.lock().absorb(masters, true);
    Some(())
}

async fn exchange(
    State(view): State<Arc<View>>,
    Extension(arrival): Extension<Arrival>,
    Json(standbys): Json<Keyring>,
) -> Response {
    if !arrival.relayed {
        return refusal(StatusCode::NOT_FOUND, "this route is for the broker's own nodes");
    }
    let mut keyring = view.sessions.0.lock();
    keyring.absorb(standbys, false);
    Json(keyring.clone()).into_response()
}
