//! Keeps web pages away from the routes that change something or give out messages.
//!
//! The port has no logins, and a page in an operator's browser can reach it. The browser says when a request comes
//! from a page. A page whose own host name was pointed at this node (DNS rebinding) is found out by that name.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::forward::Caller;
use super::{View, refusal};

/// What may be read under any host name: names and counts, but no messages.
const OPEN: [&str; 7] = [
    "/healthz",
    "/readyz",
    "/api/v1/status",
    "/api/v1/queues",
    "/api/v1/cluster/members",
    "/api/v1/bridges",
    "/api/v1/storage",
];
const OPEN_BY_NAME: &str = "/api/v1/queues/";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Suspicion {
    #[error("this route takes no requests from web pages; use the ferrymq command or curl")]
    Page,
    #[error(
        "this route does not answer to the host name {0:?}; use the node's IP address, or add the name to \
         `http_hosts` at the top of its configuration"
    )]
    Host(String),
}

pub(super) async fn admit(
    State(view): State<Arc<View>>,
    Extension(caller): Extension<Caller>,
    request: Request,
    next: Next,
) -> Response {
    let path = request.uri().path();
    let open = request.method().is_safe() && (OPEN.contains(&path) || path.starts_with(OPEN_BY_NAME));
    match check(request.headers(), &view.config.http_hosts) {
        Err(suspicion) if !open && !caller.relayed => refusal(StatusCode::FORBIDDEN, suspicion),
        _ => next.run(request).await,
    }
}

fn check(headers: &HeaderMap, names: &[String]) -> Result<(), Suspicion> {
    // "none" is an address that the user typed.
    let from_page = headers.get("sec-fetch-site").is_some_and(|site| site != "none");
    if from_page || headers.contains_key(header::ORIGIN) || headers.contains_key(header::REFERER) {
        return Err(Suspicion::Page);
    }
    let authority = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let host = authority.as_ref().map_or("", Authority::host);
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let mut names = names.iter().map(String::as_str).chain(["localhost"]);
    if is_address || names.any(|name| name.eq_ignore_ascii_case(host)) {
        return Ok(());
    }
    Err(Suspicion::Host(host.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(headers: &[(&'static str, &str)]) -> Result<(), Suspicion> {
        let header = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        check(&headers.iter().map(header).collect(), &["mq-a".to_owned()])
    }

    #[test]
    fn only_addresses_and_known_names_are_answered() {
        for host in ["127.0.0.1:8161", "[::1]:8161", "localhost", "MQ-A:8161"] {
            assert_eq!(verdict(&[("host", host)]), Ok(()), "{host}");
        }
        for host in ["page.example", "localhost.page.example", "127.0.0.1.page.example", "mq-a.example", ""] {
            assert_eq!(verdict(&[("host", host)]), Err(Suspicion::Host(host.to_owned())));
        }
    }

    #[test]
    fn a_request_from_any_page_is_refused_but_a_typed_address_is_not() {
        let with = |header| verdict(&[("host", "127.0.0.1:8161"), header]);
        for sign in [("origin", "null"), ("referer", "http://localhost/"), ("sec-fetch-site", "same-site")] {
            assert_eq!(with(sign), Err(Suspicion::Page));
        }
        assert_eq!(with(("sec-fetch-site", "none")), Ok(()));
    }
}
