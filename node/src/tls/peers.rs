//! Mutual TLS between the nodes of one broker.
//!
//! The CA of the nodes often signs for clients and for other brokers too, so being signed is not enough: in both
//! directions, a peer's certificate must have one of the broker's peer names. The address that was dialled plays no
//! part, so nodes can be added and moved without touching the others.

use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use ferrymq_client::tls::{explain, explain_io, provider};
use ferrymq_cluster::PeerTls;
use ferrymq_host::Socket;
use futures_util::future::BoxFuture;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, OtherError,
    RootCertStore, SignatureScheme,
};
use tokio::sync::watch;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::certificate::{self, Role};
use super::threads::Threads;
use super::{Material, Unusable, listeners};

/// The name that marks a certificate as that of a node of this broker, unless `tls.peers.names` gives others.
pub fn peer_name(broker: &str) -> String {
    let label = broker.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' });
    let label = String::from_iter(label.take(63));
    let label = Some(label.trim_matches('-')).filter(|label| !label.is_empty()).unwrap_or("broker");
    format!("{label}.peers.ferrymq.internal")
}

pub(super) type Sides = (TlsConnector, TlsAcceptor);

pub(super) fn configure(material: &Material, names: &[String]) -> Result<Sides, Unusable> {
    let identity = material.identity(&[Role::Server, Role::Client])?;
    let roots = material.authorities.as_ref().ok_or(Unusable::Missing("ca"))?.roots();
    let signed = listeners::verifier(roots.clone(), true);
    let verifier = Arc::new(Verifier { names: names.to_vec(), roots, signed });

    // What this node would refuse, its peers would.
    let (own, intermediates) = (&identity.chain()[0], &identity.chain()[1..]);
    let time = certificate::first_use(own).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let verdict = verifier.verify_client_cert(own, intermediates, UnixTime::since_unix_epoch(time));
    verdict.map_err(|error| material.unusable(explain(&error)))?;

    let client = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(verifier.clone())
        .with_client_cert_resolver(identity.resolver());
    Ok((Arc::new(client).into(), Arc::new(listeners::server(identity, verifier)?).into()))
}

pub(super) struct Peers {
    current: watch::Receiver<Sides>,
    /// Apart from those of the listeners, so that no crowd of clients delays a peer.
    threads: Threads,
}

impl std::fmt::Debug for Peers {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Peers(..)")
    }
}

impl Peers {
    pub fn new(current: watch::Receiver<Sides>) -> Self {
        Self { current, threads: Threads::default() }
    }
}

impl PeerTls for Peers {
    fn connect(&self, socket: Socket) -> BoxFuture<'_, io::Result<Socket>> {
        let connector = self.current.borrow().0.clone();
        Box::pin(self.threads.run(async move {
            // With an address for a name, none is sent.
            let nameless = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
            Ok(Box::new(connector.connect(nameless, socket).await.map_err(explain_io)?) as Socket)
        }))
    }

    fn accept(&self, socket: Socket) -> BoxFuture<'_, io::Result<Socket>> {
        let acceptor = self.current.borrow().1.clone();
        Box::pin(
            self.threads.run(async move {
                Ok(Box::new(acceptor.accept(socket).await.map_err(explain_io)?) as Socket)
            }),
        )
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the certificate is not that of a node of this broker: it needs one of the names {wanted:?} and has {found:?}; \
     make it with `ferrymq certs node`, or set tls.peers.names"
)]
struct NotAPeer {
    wanted: Vec<String>,
    found: Vec<String>,
}

#[derive(Debug)]
struct Verifier {
    names: Vec<String>,
    roots: Arc<RootCertStore>,
    /// Checks a caller's chain, and the signatures in any handshake.
    signed: Arc<dyn ClientCertVerifier>,
}

impl Verifier {
    /// Letter for letter, so that no wildcard certificate passes for a node.
    fn check_name(&self, certificate: &CertificateDer) -> Result<(), Error> {
        let found = certificate::hosts(certificate);
        if found.iter().any(|name| self.names.contains(name)) {
            return Ok(());
        }
        Err(CertificateError::Other(OtherError(Arc::new(NotAPeer { wanted: self.names.clone(), found })))
            .into())
    }
}

/// What rustls asks of the verifier of either side.
macro_rules! signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.signed.verify_tls12_signature(message, certificate, signature)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.signed.verify_tls13_signature(message, certificate, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.signed.supported_verify_schemes()
        }
    };
}

impl ClientCertVerifier for Verifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verified = self.signed.verify_client_cert(certificate, intermediates, now)?;
        self.check_name(certificate).map(|()| verified)
    }

    signatures!();
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, algorithms) =
            (ParsedCertificate::try_from(certificate)?, provider().signature_verification_algorithms);
        verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, algorithms.all)?;
        self.check_name(certificate).map(|()| ServerCertVerified::assertion())
    }

    signatures!();
}
