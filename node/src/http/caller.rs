//! Who is calling, and whether their role allows the request. No handler needs to check.
//!
//! The node that is asked checks the login. If it forwards the request it names the user in a header, which counts
//! only on a relayed connection, and the master looks the role up again.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use base64::prelude::{BASE64_STANDARD, Engine};
use ferrymq_broker::{Credentials, Role};

use super::forward::Caller as Arrival;
use super::{View, refusal, session};

const ANONYMOUS: &str = "anonymous";
const FORWARDED_USER: &str = "ferrymq-user";
/// No other site's page can send it. The console does, and has a login form of its own.
const FROM_SCRIPT: &str = "x-requested-with";
/// What gives out the contents of messages.
const CONFIDENTIAL: [&str; 4] =
    ["/api/v1/backup", "/api/v1/messages", "/api/v1/schedules", "/api/v1/dead-letters"];

/// In the extensions of every request that needs a role.
#[derive(Clone, Debug)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    pub address: SocketAddr,
    logged_in: bool,
}

impl Caller {
    /// `None` while the port asks for no login.
    pub fn user(&self) -> Option<&str> {
        self.logged_in.then_some(&self.name)
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Rejection {
    #[error(
        "log in as a user who has a role: the ferrymq command takes --user and --password-file, and curl -u"
    )]
    NoLogin,
    #[error(transparent)]
    Wrong(#[from] ferrymq_broker::LoginRefused),
    #[error("user {0:?} has no role; give it role = \"viewer\" or \"admin\" in its [[user]]")]
    NoRole(String),
    #[error("user {0:?} is a viewer, and this takes role = \"admin\"")]
    Viewer(String),
    #[error("a request that changes something on a session needs the header X-Requested-With")]
    NotFromScript,
}

impl Rejection {
    pub fn answer(self, asked: &HeaderMap) -> Response {
        if !matches!(self, Self::NoLogin | Self::Wrong(_)) {
            return refusal(StatusCode::FORBIDDEN, self);
        }
        let mut response = refusal(StatusCode::UNAUTHORIZED, self);
        if !asked.contains_key(FROM_SCRIPT) {
            let challenge = HeaderValue::from_static("Basic realm=\"FerryMQ\", charset=\"UTF-8\"");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

/// Probes, and the files of the console, which hold its login form.
pub(super) fn is_public(method: &Method, path: &str) -> bool {
    method.is_safe() && (matches!(path, "/healthz" | "/readyz" | "/") || path.starts_with("/console/"))
}

/// It only reads, whatever the method.
pub(super) fn is_jolokia(path: &str) -> bool {
    path == "/api/jolokia" || path.starts_with("/api/jolokia/")
}

/// `None` for what anybody may ask.
fn role_for(method: &Method, path: &str) -> Option<Role> {
    match () {
        () if is_public(method, path) || (path == session::PATH && !method.is_safe()) => None,
        () if is_jolokia(path) => Some(Role::Viewer),
        () if method.is_safe() && !CONFIDENTIAL.iter().any(|route| path.starts_with(route)) => {
            Some(Role::Viewer)
        }
        () => Some(Role::Admin),
    }
}

pub(super) async fn admit(
    State(view): State<Arc<View>>,
    Extension(arrival): Extension<Arrival>,
    mut request: Request,
    next: Next,
) -> Response {
    let (method, path) = (request.method(), request.uri().path());
    let Some(needed) = role_for(method, path).filter(|_| !(arrival.relayed && path == session::SHARING_PATH))
    else {
        return next.run(request).await;
    };
    let changes = needed == Role::Admin && !method.is_safe();
    let caller = match identify(&view, &arrival, request.headers(), changes).await {
        Ok(caller) if caller.role < needed => {
            return Rejection::Viewer(caller.name).answer(request.headers());
        }
        Ok(caller) => caller,
        Err(rejection) => return rejection.answer(request.headers()),
    };
    let headers = request.headers_mut();
    for name in [header::AUTHORIZATION.as_str(), header::COOKIE.as_str(), FORWARDED_USER] {
        headers.remove(name);
    }
    if let Some(Ok(user)) = caller.user().map(|user| BASE64_STANDARD.encode(user).try_into()) {
        headers.insert(FORWARDED_USER, user);
    }
    request.extensions_mut().insert(caller);
    let mut response = next.run(request).await;
    response.headers_mut().entry(header::CACHE_CONTROL).or_insert(HeaderValue::from_static("no-store"));
    response
}

fn decoded(base64: &[u8]) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(base64.trim_ascii()).ok()?).ok()
}

fn basic(headers: &HeaderMap) -> Option<String> {
    let (scheme, login) = headers.get(header::AUTHORIZATION)?.as_bytes().split_at_checked("Basic ".len())?;
    decoded(login).filter(|_| scheme.eq_ignore_ascii_case(b"Basic "))
}

async fn identify(
    view: &View,
    arrival: &Arrival,
    headers: &HeaderMap,
    changes: bool,
) -> Result<Caller, Rejection> {
    let (logins, certified) = (view.broker.logins(), arrival.certified.as_deref());
    let name = if !logins.users().has_roles() {
        return Ok(anonymous(arrival.address));
    } else if arrival.relayed {
        headers.get(FORWARDED_USER).and_then(|user| decoded(user.as_bytes())).ok_or(Rejection::NoLogin)?
    } else if let Some(user) = session::user(view, headers).await {
        (!changes || headers.contains_key(FROM_SCRIPT)).then_some(user).ok_or(Rejection::NotFromScript)?
    } else {
        let login = basic(headers);
        let (user, password) = login.as_deref().and_then(|login| login.split_once(':')).unzip();
        user.or(certified).ok_or(Rejection::NoLogin)?;
        logins.check(arrival.address, Credentials { user, password, certified }).await?.user
    };
    named(view, name, arrival.address)
}

pub(super) fn anonymous(address: SocketAddr) -> Caller {
    Caller { name: ANONYMOUS.to_owned(), role: Role::Admin, address, logged_in: false }
}

pub(super) fn named(view: &View, name: String, address: SocketAddr) -> Result<Caller, Rejection> {
    match view.broker.logins().users().role(&name) {
        Some(role) => Ok(Caller { name, role, address, logged_in: true }),
        None => Err(Rejection::NoRole(name)),
    }
}
