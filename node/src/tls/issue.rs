//! A CA, and the certificates that it issues to nodes and clients. Nothing here writes a file.

use std::path::Path;
use std::time::{Duration, SystemTime};

use ferrymq_client::tls::{Identity, TlsError};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose as Usage, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::{certificate, peer_name};

/// So that a machine whose clock is behind takes a new certificate.
const BACKDATED: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] TlsError),
    #[error("cannot issue with this CA: {0}")]
    Authority(String),
    #[error("cannot make a certificate: {0}")]
    Making(#[from] rcgen::Error),
}

/// Both as PEM.
pub struct Issued {
    pub cert: String,
    pub key: String,
    pub expiry: SystemTime,
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    expiry: SystemTime,
}

impl Authority {
    pub fn create(lifetime: Duration) -> Result<(Self, Issued), Error> {
        // Two CAs stand in one file while one replaces the other, and some clients tell them apart only by name.
        let name = format!("FerryMQ CA {:08x}", fastrand::u32(..));
        let (key, expiry) = (KeyPair::generate()?, SystemTime::now() + lifetime);
        let mut params = params(&name, Vec::new(), expiry)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issued = Issued { cert: params.self_signed(&key)?.pem(), key: key.serialize_pem(), expiry };
        Ok((Self { issuer: Issuer::new(params, key), expiry }, issued))
    }

    /// Of several CAs in `cert`, it is the one that `key` belongs to.
    pub fn read(cert: &Path, key: &Path) -> Result<Self, Error> {
        let identity = Identity::read(cert, key)?;
        let own = &identity.chain()[0];
        certificate::check(own, &[]).map_err(Error::Authority)?;
        if !X509Certificate::from_der(own).is_ok_and(|(_, parsed)| parsed.is_ca()) {
            return Err(Error::Authority(format!("{cert:?} is not the certificate of a CA")));
        }
        let key = KeyPair::try_from(identity.key()).map_err(|_| {
            Error::Authority(format!(
                "{key:?} is not PKCS #8; convert it with: openssl pkey -in FILE -out NEW"
            ))
        })?;
        let expiry = certificate::expiry(own).unwrap_or_else(SystemTime::now);
        Ok(Self { issuer: Issuer::from_ca_cert_der(own, key)?, expiry })
    }

    /// Serves clients at `hosts` and on loopback, passes as a peer in `broker`, and logs in to other brokers under
    /// that broker's name.
    pub fn node(
        &self,
        broker: &str,
        node: &str,
        hosts: &[String],
        lifetime: Duration,
    ) -> Result<Issued, Error> {
        let mut names = hosts.to_vec();
        let usual = ["localhost".to_owned(), "127.0.0.1".to_owned(), peer_name(broker)];
        names.extend(usual.into_iter().filter(|name| !hosts.contains(name)));
        self.issue(broker, names, lifetime, |params| {
            params.distinguished_name.push(DnType::OrganizationalUnitName, node);
            params.extended_key_usages.push(Usage::ServerAuth);
        })
    }

    /// Logs in as `user`, and is good for nothing else.
    pub fn client(&self, user: &str, lifetime: Duration) -> Result<Issued, Error> {
        self.issue(user, Vec::new(), lifetime, |_| {})
    }

    fn issue(
        &self,
        name: &str,
        hosts: Vec<String>,
        lifetime: Duration,
        adjust: impl FnOnce(&mut CertificateParams),
    ) -> Result<Issued, Error> {
        let (key, expiry) = (KeyPair::generate()?, self.expiry.min(SystemTime::now() + lifetime));
        let mut params = params(name, hosts, expiry)?;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![Usage::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        adjust(&mut params);
        Ok(Issued { cert: params.signed_by(&key, &self.issuer)?.pem(), key: key.serialize_pem(), expiry })
    }
}

fn params(name: &str, hosts: Vec<String>, expiry: SystemTime) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = (SystemTime::now() - BACKDATED).into();
    params.not_after = expiry.into();
    Ok(params)
}
