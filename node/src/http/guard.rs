//! Keeps other sites' pages away: one in an operator's browser can reach this port, and with the operator's login.
//!
//! The browser says where a request comes from. A page whose own host name was pointed at this node (DNS rebinding)
//! has no login to use, and while the port asks for none it is found out by that name.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::middleware::Next;
use axum::response::Response;

use super::caller::{is_jolokia, is_public};
use super::forward::Caller as Arrival;
use super::{View, refusal};

/// What monitors read, under whatever host name and origin they like: names and counts, but no messages.
const MONITORED: [&str; 6] = [
    "/metrics",
    "/api/v1/status",
    "/api/v1/queues",
    "/api/v1/cluster/members",
    "/api/v1/bridges",
    "/api/v1/storage",
];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Suspicion {
    #[error(
        "this route takes no requests from other sites' pages; use the console, the ferrymq command or curl"
    )]
    Page,
    #[error(
        "this route does not answer to the host name {0:?}; use the node's IP address, or add the name to \
         `http_hosts` at the top of its configuration"
    )]
    Host(String),
}

fn is_harmless(method: &Method, path: &str) -> bool {
    let is_one_queue = path.strip_prefix("/api/v1/queues/").is_some_and(|name| !name.contains('/'));
    is_public(method, path)
        || is_jolokia(path)
        || (method.is_safe() && (MONITORED.contains(&path) || is_one_queue))
}

pub(super) async fn admit(
    State(view): State<Arc<View>>,
    Extension(arrival): Extension<Arrival>,
    request: Request,
    next: Next,
) -> Response {
    let names = (!view.broker.logins().users().has_roles()).then_some(view.config.http_hosts.as_slice());
    match check(request.headers(), names) {
        Err(suspicion) if !arrival.relayed && !is_harmless(request.method(), request.uri().path()) => {
            refusal(StatusCode::FORBIDDEN, suspicion)
        }
        _ => next.run(request).await,
    }
}

/// With no `names`, any host name will do.
fn check(headers: &HeaderMap, names: Option<&[String]>) -> Result<(), Suspicion> {
    let authority = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let page = headers.get(header::ORIGIN).or(headers.get(header::REFERER));
    let is_own = match (headers.get("sec-fetch-site"), page) {
        // "none" is an address that the user typed.
        (Some(site), _) => site == "same-origin" || site == "none",
        (None, Some(page)) => Uri::try_from(page.as_bytes())
            .is_ok_and(|page| page.scheme().is_some() && page.authority() == authority.as_ref()),
        (None, None) => true,
    };
    if !is_own {
        return Err(Suspicion::Page);
    }
    let host = authority.as_ref().map_or("", Authority::host);
    let is_address = host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let is_known = |names: &[String]| {
        names.iter().map(String::as_str).chain(["localhost"]).any(|name| name.eq_ignore_ascii_case(host))
    };
    if is_address || names.is_none_or(is_known) { Ok(()) } else { Err(Suspicion::Host(host.to_owned())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(headers: &[(&'static str, &str)]) -> Result<(), Suspicion> {
        let header = |(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        check(&headers.iter().map(header).collect(), Some(&["mq-a".to_owned()]))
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
    fn only_the_nodes_own_pages_and_typed_addresses_are_answered() {
        let with = |header| verdict(&[("host", "127.0.0.1:8161"), header]);
        for sign in [
            ("origin", "null"),
            ("origin", "http://127.0.0.1:8080"),
            ("referer", "http://localhost/127.0.0.1:8161"),
            ("sec-fetch-site", "same-site"),
        ] {
            assert_eq!(with(sign), Err(Suspicion::Page), "{sign:?}");
        }
        for sign in [
            ("origin", "https://127.0.0.1:8161"),
            ("referer", "http://127.0.0.1:8161/?page"),
            ("sec-fetch-site", "same-origin"),
            ("sec-fetch-site", "none"),
        ] {
            assert_eq!(with(sign), Ok(()), "{sign:?}");
        }
    }
}
