//! How commands call a running node: `--url`, requests and downloads. Every call blocks.

use std::io::{self, Read};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use ureq::SendBody;
pub use ureq::http::Method;
use ureq::http::{Request, Response, StatusCode, Uri};

use super::Failure;
use super::credentials::Credentials;
use super::trust::{self, Trust};

const DEFAULT_PORT: u16 = 8161;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// For a whole request, and for each piece of a download.
const PATIENCE: Duration = Duration::from_secs(60);
const ANSWER_BYTES_MAX: u64 = 256 << 20;
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_BYTES_MAX: u64 = 256;
const PIECE_BYTES: usize = 256 << 10;
const STOP_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "no answer from {url}: {source}; is the node running, and is this its listen.http port and scheme?"
    )]
    Unreachable { url: String, source: ureq::Error },
    #[error("no TLS connection with {url}: {cause}")]
    Tls { url: String, cause: String },
    #[error(transparent)]
    Trust(#[from] trust::Error),
    /// The text is the node's.
    #[error("{text}")]
    Refused { status: StatusCode, text: String },
    #[error("{url} does not answer as a FerryMQ node does ({status}); give --url a node's listen.http port")]
    Foreign { url: String, status: StatusCode },
}

impl Error {
    /// Whether the same call may work later.
    pub fn may_pass(&self) -> bool {
        use StatusCode as S;
        matches!(
            self,
            Self::Unreachable { .. } | Self::Refused { status: S::BAD_GATEWAY | S::SERVICE_UNAVAILABLE, .. }
        )
    }
}

#[derive(Clone, clap::Args)]
pub struct Remote {
    /// The address of a node: http://HOST:PORT, or https://.
    #[arg(long, global = true, env = "FERRYMQ_URL", default_value = "http://127.0.0.1:8161", value_parser = base_url)]
    url: String,
    #[command(flatten)]
    credentials: Credentials,
    #[command(flatten)]
    trust: Trust,
}

fn base_url(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    let uri = if text.contains("://") { text.parse() } else { format!("http://{text}").parse::<Uri>() };
    let wanted =
        "write http://HOST:PORT or https://HOST:PORT, with the node's listen.http port (8161 by default)";
    let uri = uri.ok().filter(|uri| uri.path() == "/").ok_or(wanted)?;
    let scheme = uri.scheme_str().filter(|scheme| ["http", "https"].contains(scheme)).ok_or(wanted)?;
    match uri.authority().map(|authority| (authority.as_str(), authority.host(), authority.port_u16())) {
        Some((whole, host, None)) if whole == host => Ok(format!("{scheme}://{host}:{DEFAULT_PORT}")),
        Some((whole, host, Some(port))) if whole == format!("{host}:{port}") => {
            Ok(format!("{scheme}://{whole}"))
        }
        _ => Err(wanted),
    }
}

/// A name as one segment of a path.
pub fn segment(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}

enum Payload<'a> {
    /// Null sends no body.
    Json(&'a Value),
    /// With its media type.
    Stream(&'a str, &'a mut dyn Read),
}

impl Remote {
    pub fn get(&self, path: &str) -> Result<Value, Error> {
        self.send(Method::GET, path, &Value::Null)
    }

    /// A null `body` sends none.
    pub fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, Error> {
        let response = self.call(method, path, Payload::Json(body), Some(PATIENCE))?;
        self.json(response)
    }

    /// Asks a route that answers in a line of text, and refuses with 503.
    pub fn probe(&self, path: &str) -> Result<String, Error> {
        let mut response =
            self.exchange(Method::GET, path, Payload::Json(&Value::Null), Some(PROBE_TIMEOUT))?;
        let (status, body) = (response.status(), response.body_mut());
        let is_text = body.mime_type() == Some("text/plain");
        let text = body.with_config().limit(PROBE_BYTES_MAX).read_to_string().ok().filter(|_| is_text);
        match (status, text.map(|text| text.trim().to_owned())) {
            (StatusCode::OK, Some(text)) => Ok(text),
            (StatusCode::SERVICE_UNAVAILABLE, Some(text)) => Err(Error::Refused { status, text }),
            _ => Err(Error::Foreign { url: self.url.clone(), status }),
        }
    }

    /// A POST whose answer takes as long as the node needs to read a backlog.
    pub fn wait_for(&self, path: &str, body: &Value) -> Result<Value, Error> {
        self.json(self.call(Method::POST, path, Payload::Json(body), None)?)
    }

    /// A POST of any size.
    pub fn upload(&self, path: &str, media_type: &str, from: &mut dyn Read) -> Result<Value, Error> {
        self.json(self.call(Method::POST, path, Payload::Stream(media_type, from), None)?)
    }

    /// A body of any size. Reading it fails if it breaks off, if the node falls silent, or on `stop`.
    pub fn download(&self, path: &str, stop: CancellationToken) -> Result<Download, Failure> {
        let ((began, beginning), (sender, pieces)) = (mpsc::sync_channel(1), mpsc::sync_channel(4));
        let (remote, path) = (self.clone(), path.to_owned());
        // A read from a socket cannot be interrupted, so it is left to a thread that nobody waits for.
        thread::Builder::new().name("download".to_owned()).spawn(move || {
            let mut body = match remote.call(Method::GET, &path, Payload::Json(&Value::Null), None) {
                Ok(response) => response.into_body().into_reader(),
                Err(error) => return began.send(Err(error)).ok(),
            };
            began.send(Ok(())).ok()?;
            loop {
                let mut piece = vec![0; PIECE_BYTES];
                let read = body.read(&mut piece).inspect(|&bytes| piece.truncate(bytes));
                let more = matches!(read, Ok(1..));
                sender.send(read.map(|_| piece)).ok().filter(|()| more)?;
            }
        })?;
        receive(&beginning, &stop)??;
        Ok(Download { pieces, piece: io::Cursor::default(), ended: false, stop })
    }

    fn call(
        &self,
        method: Method,
        path: &str,
        body: Payload,
        limit: Option<Duration>,
    ) -> Result<Response<ureq::Body>, Error> {
        let response = self.exchange(method, path, body, limit)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match self.json(response)?["error"].as_str() {
            Some(text) => Err(Error::Refused { status, text: text.to_owned() }),
            None => Err(Error::Foreign { url: self.url.clone(), status }),
        }
    }

    fn exchange(
        &self,
        method: Method,
        path: &str,
        body: Payload,
        limit: Option<Duration>,
    ) -> Result<Response<ureq::Body>, Error> {
        let config = ureq::config::Config::builder().proxy(None).max_redirects(0).http_status_as_error(false);
        let config = config.tls_config(self.trust.for_http(&self.url)?);
        let agent = config.timeout_connect(Some(CONNECT_TIMEOUT)).timeout_global(limit).build().new_agent();
        let request = Request::builder().method(&method).uri(format!("{}{path}", self.url));
        let request =
            self.credentials.basic().into_iter().fold(request, |it, login| it.header("authorization", login));
        let response = match body {
            Payload::Json(Value::Null) => request.body(()).map(|request| agent.run(request)),
            // The node can then refuse a login before any of it is sent.
            Payload::Stream(kind, from) => {
                (request.header("content-type", kind).header("expect", "100-continue"))
                    .body(SendBody::from_reader(from))
                    .map(|request| agent.run(request))
            }
            Payload::Json(body) => {
                (request.header("content-type", "application/json").body(body.to_string()))
                    .map(|request| agent.run(request))
            }
        };
        response.unwrap_or_else(|error| Err(error.into())).map_err(|error| self.unreachable(error))
    }

    fn json(&self, mut response: Response<ureq::Body>) -> Result<Value, Error> {
        let bytes = response.body_mut().with_config().limit(ANSWER_BYTES_MAX).read_to_vec();
        serde_json::from_slice(&bytes.map_err(|error| self.unreachable(error))?)
            .map_err(|_| Error::Foreign { url: self.url.clone(), status: response.status() })
    }

    fn unreachable(&self, source: ureq::Error) -> Error {
        let url = self.url.clone();
        let tls = match &source {
            ureq::Error::Rustls(error) => Some(error),
            ureq::Error::Io(error) => error.get_ref().and_then(|inner| inner.downcast_ref()),
            _ => None,
        };
        match tls {
            Some(error) => Error::Tls { url, cause: ferrymq_client::tls::explain(error) },
            None => Error::Unreachable { url, source },
        }
    }
}

pub struct Download {
    /// An empty one is the end.
    pieces: mpsc::Receiver<io::Result<Vec<u8>>>,
    piece: io::Cursor<Vec<u8>>,
    ended: bool,
    stop: CancellationToken,
}

fn receive<T>(from: &mpsc::Receiver<T>, stop: &CancellationToken) -> io::Result<T> {
    let started = Instant::now();
    while !stop.is_cancelled() {
        match from.recv_timeout(STOP_POLL) {
            Ok(received) => return Ok(received),
            Err(RecvTimeoutError::Timeout) if started.elapsed() < PATIENCE => {}
            Err(RecvTimeoutError::Timeout) => {
                return Err(io::Error::other(format!("the node has sent nothing for {PATIENCE:?}")));
            }
            Err(RecvTimeoutError::Disconnected) => return Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
    Err(io::Error::other("interrupted"))
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.ended && self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece = io::Cursor::new(receive(&self.pieces, &self.stop)??);
            self.ended = self.piece.get_ref().is_empty();
        }
        self.piece.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_leave_out_the_obvious_but_not_name_another_protocol() {
        for typed in ["http://mq:8161", "http://mq:8161/", " mq:8161 ", "mq", "HTTP://mq"] {
            assert_eq!(base_url(typed).as_deref(), Ok("http://mq:8161"), "{typed}");
        }
        assert_eq!(base_url("https://mq").as_deref(), Ok("https://mq:8161"));
        for typed in ["tcp://mq:61616", "http://mq/admin", "mq:99999", "u:p@mq:8161", ""] {
            assert!(base_url(typed).is_err(), "{typed}");
        }
    }
}
