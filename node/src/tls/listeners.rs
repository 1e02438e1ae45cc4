//! TLS on the client ports and on HTTP.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_client::tls::{Identity, explain_io, provider};
use ferrymq_cluster::relay::Client;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use super::certificate::Role;
use super::connection::HANDSHAKE;
use super::threads::Threads;
use super::{Connection, ListenerSettings, Material, Tls, Unusable};

/// How long a caller that is refused has to read why.
const FAREWELL: Duration = Duration::from_secs(1);
const USE_HTTPS: &str = "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\nconnection: close\r\n\r\n\
                         {\"error\":\"this port has TLS; write https:// in place of http://\"}\n";

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("it began without TLS, which this port requires; have the client use {0}")]
    Plain(&'static str),
    #[error("it made no TLS handshake within {0:?}")]
    Slow(Duration),
    #[error("its TLS handshake failed: {0}")]
    Handshake(io::Error),
}

/// By whether a certificate is required, and then by whether the port is for gRPC.
pub(super) type Configs = [[Arc<ServerConfig>; 2]; 2];

pub(super) fn configure(material: &Material) -> Result<Configs, Unusable> {
    let identity = material.identity(&[Role::Server])?;
    let both = |is_required| {
        let verifier = match &material.authorities {
            Some(authorities) => verifier(authorities.roots(), is_required),
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let bare = server(identity, verifier)?;
        let mut grpc = bare.clone();
        grpc.alpn_protocols = vec![b"h2".to_vec()];
        Ok::<_, Unusable>([bare, grpc].map(Arc::new))
    };
    Ok([both(false)?, both(true)?])
}

pub(super) fn verifier(roots: Arc<RootCertStore>, is_required: bool) -> Arc<dyn ClientCertVerifier> {
    let builder = WebPkiClientVerifier::builder_with_provider(roots, provider());
    let builder = if is_required { builder } else { builder.allow_unauthenticated() };
    builder.build().expect("there is a CA, and no revocation list")
}

pub(super) fn server(
    identity: &Identity,
    verifier: Arc<dyn ClientCertVerifier>,
) -> Result<ServerConfig, rustls::Error> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(identity.resolver());
    // A resumed session would outlive its certificate.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

pub(super) struct Listeners {
    settings: ListenerSettings,
    current: watch::Receiver<Configs>,
    threads: Threads,
}

impl Listeners {
    pub fn new(settings: ListenerSettings, current: watch::Receiver<Configs>) -> Self {
        Self { settings, current, threads: Threads::default() }
    }

    /// `None` if the caller hangs up without a word, as a port check does.
    async fn accept(
        &self,
        listener: &'static str,
        stream: TcpStream,
        peer: SocketAddr,
    ) -> Result<Option<(Connection, Client)>, Refusal> {
        let mut first = [0];
        if !matches!(stream.peek(&mut first).await, Ok(1)) {
            return Ok(None);
        } else if first != [HANDSHAKE] && self.settings.allow_plain.contains(&listener) {
            return Ok(Some(Connection::plain(stream, peer, listener)));
        } else if first != [HANDSHAKE] {
            part(stream, if listener == "http" { USE_HTTPS } else { "" }).await;
            return Err(Refusal::Plain(match listener {
                "openwire" => "ssl://",
                "amqp" => "amqps://",
                "grpc" => "grpcs://",
                "http" => "https://",
                _ => "TLS",
            }));
        }
        let is_required = self.settings.require_certificate.contains(&listener);
        let config = self.current.borrow()[usize::from(is_required)][usize::from(listener == "grpc")].clone();
        let handshake = async {
            // A caller that has tired of waiting for its turn is not worth a signature.
            if stream.ready(Interest::READABLE).await?.is_read_closed() {
                return Err(io::Error::other("the client hung up before it was answered"));
            }
            Ok(TlsAcceptor::from(config).accept(stream).into_fallible().await)
        };
        match self.threads.run(handshake).await.map_err(Refusal::Handshake)? {
            Ok(stream) => Ok(Some(Connection::secured(stream, peer, listener))),
            Err((error, stream)) => {
                part(stream, "").await;
                Err(Refusal::Handshake(match error.kind() {
                    io::ErrorKind::InvalidData => explain_io(error),
                    _ => io::Error::other("the client hung up; it may not trust this node's certificate"),
                }))
            }
        }
    }
}

/// Closing with bytes unread would reset the connection, and the caller might lose the reason.
async fn part(mut stream: TcpStream, last_words: &str) {
    let parting = async {
        stream.write_all(last_words.as_bytes()).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    timeout(FAREWELL, parting).await.ok();
}

impl Tls {
    /// Takes a connection on `listener` through its handshake, if it has one. `None` if it has ended, for a cause that
    /// has been logged.
    pub async fn accept(
        &self,
        listener: &'static str,
        stream: TcpStream,
        peer: SocketAddr,
        limit: Duration,
    ) -> Option<(Connection, Client)> {
        let Some(listeners) = &self.listeners else { return Some(Connection::plain(stream, peer, listener)) };
        let accepted = timeout(limit, listeners.accept(listener, stream, peer)).await;
        accepted.unwrap_or(Err(Refusal::Slow(limit))).unwrap_or_else(|refusal| {
            self.handshakes_failed.fetch_add(1, Ordering::Relaxed);
            warn!(%peer, "closed a connection to listen.{listener}: {refusal}");
            None
        })
    }

    /// Whether `listener` takes nothing but TLS.
    pub fn is_required_on(&self, listener: &str) -> bool {
        self.settings.listeners.as_ref().is_some_and(|it| !it.allow_plain.contains(&listener))
    }
}
