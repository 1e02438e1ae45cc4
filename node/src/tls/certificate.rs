//! What a certificate says. Nothing here checks who signed it.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use humantime::format_rfc3339_seconds as date;
use rustls::pki_types::CertificateDer;
use x509_parser::prelude::{ASN1Time, FromDer, GeneralName, X509Certificate};

/// A certificate that has just been issued may come from a clock that is ahead.
pub(super) const CLOCK_SKEW: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub(super) enum Role {
    Server,
    Client,
}

fn parse<'a>(certificate: &'a CertificateDer) -> Option<X509Certificate<'a>> {
    X509Certificate::from_der(certificate).ok().map(|(_, parsed)| parsed)
}

fn time(time: ASN1Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(time.timestamp().try_into().unwrap_or(0))
}

pub(super) fn expiry(certificate: &CertificateDer) -> Option<SystemTime> {
    Some(time(parse(certificate)?.validity().not_after))
}

/// Now, or the beginning of its validity if that is later.
pub(super) fn first_use(certificate: &CertificateDer) -> SystemTime {
    let now = SystemTime::now();
    parse(certificate).map_or(now, |parsed| time(parsed.validity().not_before).max(now))
}

/// Why the other side would refuse it whatever CA it trusts.
pub(super) fn check(certificate: &CertificateDer, roles: &[Role]) -> Result<(), String> {
    let parsed = parse(certificate).ok_or("the certificate is damaged")?;
    let (start, end) = (time(parsed.validity().not_before), time(parsed.validity().not_after));
    if end < SystemTime::now() {
        return Err(format!("the certificate expired at {}; renew it", date(end)));
    } else if start > SystemTime::now() + CLOCK_SKEW {
        return Err(format!("the certificate is not valid before {}; check the clock", date(start)));
    }
    let Ok(Some(usage)) = parsed.extended_key_usage() else { return Ok(()) };
    let lacking = roles.iter().find_map(|role| match role {
        Role::Server => (!usage.value.server_auth).then_some("serverAuth"),
        Role::Client => (!usage.value.client_auth).then_some("clientAuth"),
    });
    lacking.map_or(Ok(()), |usage| {
        Err(format!(
            "the certificate lacks the extended key usage {usage}; `ferrymq certs node` makes one with it"
        ))
    })
}

/// `None` unless it has exactly one.
pub(super) fn common_name(certificate: &CertificateDer) -> Option<Arc<str>> {
    match Vec::from_iter(parse(certificate)?.subject().iter_common_name())[..] {
        [name] => name.as_str().ok().filter(|name| !name.is_empty()).map(Arc::from),
        _ => None,
    }
}

/// The host names, in lower case, and the addresses among its subject's alternative names.
pub(super) fn hosts(certificate: &CertificateDer) -> Vec<String> {
    let Some(parsed) = parse(certificate) else { return Vec::new() };
    let Ok(Some(names)) = parsed.subject_alternative_name() else { return Vec::new() };
    let host = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.to_ascii_lowercase()),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            Some(v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_string())
        }
        _ => None,
    };
    names.value.general_names.iter().filter_map(host).collect()
}
