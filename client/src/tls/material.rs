//! Certificates and keys that have been read and found usable.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{Error, RootCertStore};

use super::{TlsError, explain, pem, provider};

/// The CAs that are trusted. Never none.
#[derive(Clone, Debug)]
pub struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
}

impl Authorities {
    /// Every certificate in a PEM file.
    pub fn read(file: impl AsRef<Path>) -> Result<Self, TlsError> {
        let certificates = pem::certificates(file.as_ref())?;
        let mut roots = RootCertStore::empty();
        for certificate in &certificates {
            roots.add(certificate.clone()).map_err(|_| pem::unusable(file.as_ref(), pem::DAMAGED))?;
        }
        Ok(Self { certificates, roots: roots.into() })
    }

    /// Those of the operating system, or of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
    pub fn system() -> Result<Self, TlsError> {
        let mut certificates = rustls_native_certs::load_native_certs().certs;
        let mut roots = RootCertStore::empty();
        certificates.retain(|certificate| roots.add(certificate.clone()).is_ok());
        if roots.is_empty() {
            return Err(TlsError::NoSystemAuthorities);
        }
        Ok(Self { certificates, roots: roots.into() })
    }

    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.certificates
    }

    /// For a rustls configuration.
    pub fn roots(&self) -> Arc<RootCertStore> {
        self.roots.clone()
    }
}

/// A certificate, the intermediates that lead to its CA, and its key.
#[derive(Clone, Debug)]
pub struct Identity {
    certified: Arc<CertifiedKey>,
    key: Arc<PrivateKeyDer<'static>>,
}

impl Identity {
    /// From PEM files, which may be one and the same. The key must not be encrypted.
    pub fn read(cert: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self, TlsError> {
        let (cert, key_file) = (cert.as_ref(), key.as_ref());
        let (mut chain, key) = (pem::certificates(cert)?, pem::key(key_file)?);
        let signer = provider().key_provider.load_private_key(key.clone_key()).map_err(|_| {
            pem::unusable(
                key_file,
                "the key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519",
            )
        })?;
        let mut failure = TlsError::Mismatch { cert: cert.into(), key: key_file.into() };
        // A chain is often saved with its CA first.
        for index in 0..chain.len() {
            match CertifiedKey::new(vec![chain[index].clone()], signer.clone()).keys_match() {
                Ok(()) => {
                    chain[..=index].reverse();
                    return Ok(Self { certified: CertifiedKey::new(chain, signer).into(), key: key.into() });
                }
                Err(Error::InconsistentKeys(_)) => {}
                Err(error) => failure = pem::unusable(cert, explain(&error)),
            }
        }
        Err(failure)
    }

    /// Its own certificate comes first.
    pub fn chain(&self) -> &[CertificateDer<'static>] {
        &self.certified.cert
    }

    pub fn key(&self) -> &PrivateKeyDer<'static> {
        &self.key
    }

    /// For a rustls configuration.
    pub fn resolver(&self) -> Arc<SingleCertAndKey> {
        Arc::new(self.certified.clone().into())
    }
}
