//! The WebSocket handshake: which subprotocol is spoken, and which web pages may connect.
//!
//! A browser lets any page open a WebSocket to any host, this machine's loopback included. Where no login would stop
//! such a page, its origin must.

use std::net::IpAddr;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::header::{HOST, ORIGIN, SEC_WEBSOCKET_PROTOCOL};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode, Uri};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::{WebSocketStream, accept_hdr_async_with_config};

use crate::{Settings, SocketError};

const READ_BYTES: usize = 8 << 10;
/// What a frame may have beyond its body.
const HEAD_BYTES: usize = 1 << 20;

/// The web pages that may connect, beside those from a loopback address or from the IP address that they dial.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origins {
    Any,
    /// Each as a browser names it: `https://app.example.com`.
    Listed(Vec<String>),
}

impl Origins {
    fn admit(&self, origin: &str, host: &str) -> bool {
        let Self::Listed(listed) = self else { return true };
        let host_of =
            |text: &str| Some(text.parse::<Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned());
        let is_near = |page: String| match page.parse::<IpAddr>() {
            Ok(address) => address.is_loopback() || Some(page) == host_of(host),
            Err(_) => page == "localhost",
        };
        listed.iter().any(|it| it.eq_ignore_ascii_case(origin)) || host_of(origin).is_some_and(is_near)
    }
}

struct Greeter<'a> {
    origins: &'a Origins,
    subprotocols: &'static [&'static str],
    refused: &'a mut Option<String>,
}

impl Callback for Greeter<'_> {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let [origin, host] = [ORIGIN, HOST].map(|name| request.headers().get(name).map(text));
        if let Some(origin) = origin.filter(|origin| !self.origins.admit(origin, &host.unwrap_or_default())) {
            *self.refused = Some(origin);
            let mut refusal =
                ErrorResponse::new(Some("this origin is not in websocket_origins\n".to_owned()));
            *refusal.status_mut() = StatusCode::FORBIDDEN;
            return Err(refusal);
        }
        let offered =
            Vec::from_iter(request.headers().get_all(SEC_WEBSOCKET_PROTOCOL).iter().map(text)).join(",");
        if let Some(best) =
            self.subprotocols.iter().copied().find(|name| offered.split(',').any(|it| it.trim() == *name))
        {
            response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, HeaderValue::from_static(best));
        }
        Ok(response)
    }
}

pub(crate) async fn accept<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    settings: &Settings,
    subprotocols: &'static [&'static str],
) -> Result<WebSocketStream<S>, SocketError> {
    let limit = Some(settings.message_bytes_max.saturating_add(HEAD_BYTES));
    let config =
        WebSocketConfig::default().read_buffer_size(READ_BYTES).max_frame_size(limit).max_message_size(limit);
    let mut refused = None;
    let greeter = Greeter { origins: &settings.origins, subprotocols, refused: &mut refused };
    let accepted = accept_hdr_async_with_config(stream, greeter, Some(config)).await;
    accepted.map_err(|error| refused.map_or_else(|| error.into(), SocketError::Origin))
}

/// One message in frames of at most `bytes_max`. The WebSocket copies each frame, and keeps the room of its largest.
pub(crate) fn fragments(mut rest: Bytes, is_text: bool, bytes_max: usize) -> impl Iterator<Item = Message> {
    let mut kind = if is_text { Data::Text } else { Data::Binary };
    std::iter::from_fn(move || {
        let piece = Some(rest.split_to(rest.len().min(bytes_max))).filter(|piece| !piece.is_empty())?;
        let code = OpCode::Data(std::mem::replace(&mut kind, Data::Continue));
        Some(Message::Frame(Frame::message(piece, code, rest.is_empty())))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_and_local_pages_are_admitted() {
        let origins = Origins::Listed(vec!["https://app.example".to_owned()]);
        for (origin, host, expected) in [
            ("https://app.example", "mq:61613", true),
            ("http://app.example", "mq:61613", false),
            ("https://app.example.other.example", "mq:61613", false),
            ("http://localhost:3000", "mq:61613", true),
            ("http://[::1]:3000", "mq:61613", true),
            ("http://192.0.2.1", "192.0.2.1:61613", true),
            ("http://192.0.2.2", "192.0.2.1:61613", false),
            ("http://rebound.example:61613", "rebound.example:61613", false),
            ("null", "localhost:61613", false),
        ] {
            assert_eq!(origins.admit(origin, host), expected, "{origin}");
        }
    }
}
