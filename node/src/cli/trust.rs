//! The flags with which a command trusts a node's certificate, and shows its own.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ferrymq_client::tls::{Authorities, Identity, Tls, TlsError, provider};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] TlsError),
    #[error("the --tls flags have no effect on this URL; write {0}")]
    Unused(&'static str),
}

#[derive(Clone, clap::Args)]
pub struct Trust {
    /// The CA of the nodes, as PEM [env: FERRYMQ_TLS_CA] [default: the system's CAs].
    #[arg(long, global = true, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// A client certificate, as PEM [env: FERRYMQ_TLS_CERT].
    #[arg(long, global = true, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// Its key [env: FERRYMQ_TLS_KEY] [default: in the certificate's file].
    #[arg(long, global = true, value_name = "FILE")]
    tls_key: Option<PathBuf>,
}

impl Trust {
    /// `None` for a URL without TLS, which the environment has no say in. `secure` is how one with TLS begins.
    fn read(
        &self,
        has_tls: bool,
        secure: &'static str,
    ) -> Result<Option<(Authorities, Option<Identity>)>, Error> {
        let flags = [&self.tls_ca, &self.tls_cert, &self.tls_key];
        if !has_tls {
            return if flags.iter().any(|flag| flag.is_some()) {
                Err(Error::Unused(secure))
            } else {
                Ok(None)
            };
        }
        let variable = |name| std::env::var_os(name).filter(|file| !file.is_empty()).map(PathBuf::from);
        let ca = self.tls_ca.clone().or_else(|| variable("FERRYMQ_TLS_CA"));
        let (cert, key) = match (self.tls_cert.clone(), self.tls_key.clone()) {
            (None, key) => (variable("FERRYMQ_TLS_CERT"), key.or_else(|| variable("FERRYMQ_TLS_KEY"))),
            given => given,
        };
        let pair = cert.as_ref().or(key.as_ref()).zip(key.as_ref().or(cert.as_ref()));
        let identity = pair.map(|(cert, key)| Identity::read(cert, key)).transpose()?;
        Ok(Some((ca.map_or_else(Authorities::system, Authorities::read)?, identity)))
    }

    pub fn for_broker(&self, has_tls: bool) -> Result<Option<Tls>, Error> {
        let read = self.read(has_tls, "ssl:// or grpcs://")?;
        Ok(read.map(|(authorities, identity)| Tls::new(&authorities, identity.as_ref())))
    }

    pub fn for_http(&self, url: &str) -> Result<TlsConfig, Error> {
        let Some((authorities, identity)) = self.read(url.starts_with("https:"), "https://")? else {
            return Ok(TlsConfig::default());
        };
        let convert = |all: &[CertificateDer]| {
            Vec::from_iter(all.iter().map(|it| Certificate::from_der(it).to_owned()))
        };
        let shown =
            identity.map(|it| ClientCert::new_with_certs(&convert(it.chain()), convert_key(it.key())));
        let roots = RootCerts::new_with_certs(&convert(authorities.certificates()));
        let config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider());
        Ok(config.root_certs(roots).client_cert(shown).build())
    }
}

/// ureq learns a key's kind only from PEM.
fn convert_key(key: &PrivateKeyDer) -> PrivateKey<'static> {
    let kind = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA ",
        PrivateKeyDer::Sec1(_) => "EC ",
        _ => "",
    };
    let body = STANDARD.encode(key.secret_der());
    let pem = format!("-----BEGIN {kind}PRIVATE KEY-----\n{body}\n-----END {kind}PRIVATE KEY-----\n");
    PrivateKey::from_pem(pem.as_bytes()).expect("it is a key")
}
