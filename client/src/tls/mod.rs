//! TLS for `grpcs://` URLs: whom a client trusts, and the certificate that it logs in with.
//!
//! ```no_run
//! use ferrymq_client::tls::{Authorities, Identity, Tls};
//! use ferrymq_client::{Client, Options};
//!
//! # async fn run() -> Result<(), ferrymq_client::Error> {
//! let identity = Identity::read("certs/client-orders-app.pem", "certs/client-orders-app.key")?;
//! let tls = Tls::new(&Authorities::read("certs/ca.pem")?, Some(&identity));
//! let options = Options { tls: Some(tls), ..Options::default() };
//! let client = Client::connect_with("failover:(grpcs://a,grpcs://b)".parse()?, options).await?;
//! # client.close().await
//! # }
//! ```

mod explain;
mod material;
mod pem;

use std::path::PathBuf;
use std::sync::Arc;
use std::{fmt, io};

use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

#[doc(hidden)]
pub use self::explain::{explain, explain_io};
pub use self::material::{Authorities, Identity};
use crate::url::{Address, Scheme};

/// Why certificates or a key cannot be used. No text repeats any of a file's contents.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TlsError {
    #[error("cannot use {file:?}: {reason}")]
    File { file: PathBuf, reason: String },
    #[error("the key in {key:?} belongs to no certificate in {cert:?}; give both files of one pair")]
    Mismatch { cert: PathBuf, key: PathBuf },
    #[error("this system trusts no CA; name a CA file, or install the package ca-certificates")]
    NoSystemAuthorities,
}

/// The cryptography of every TLS connection in FerryMQ.
#[doc(hidden)]
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but is small and quick to build")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// How a client makes TLS connections. A node's certificate must name the host in the URL.
#[derive(Clone)]
pub struct Tls(Arc<ClientConfig>);

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Tls(..)")
    }
}

/// For what files cannot express, such as a key in a hardware module.
impl From<Arc<ClientConfig>> for Tls {
    fn from(config: Arc<ClientConfig>) -> Self {
        Self(config)
    }
}

impl Tls {
    /// Trusts the nodes that `authorities` vouch for, and shows them `identity` if they ask.
    pub fn new(authorities: &Authorities, identity: Option<&Identity>) -> Self {
        let config = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring has every version")
            .with_root_certificates(authorities.roots());
        Self(Arc::new(match identity {
            Some(identity) => config.with_client_cert_resolver(identity.resolver()),
            None => config.with_no_client_auth(),
        }))
    }

    pub fn config(&self) -> &Arc<ClientConfig> {
        &self.0
    }

    /// Makes the handshake on a connection to `node`, with no time limit. An error names the cause.
    pub async fn secure<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
        node: &Address,
        scheme: Scheme,
    ) -> io::Result<TlsStream<S>> {
        let name = ServerName::try_from(node.host.trim_matches(['[', ']']).to_owned());
        let protocols = Vec::from_iter((scheme == Scheme::Grpc).then(|| b"h2".to_vec()));
        let connector = TlsConnector::from(self.0.clone());
        let connecting = connector.with_alpn(protocols).connect(name.map_err(io::Error::other)?, stream);
        connecting.await.map_err(explain_io)
    }
}
