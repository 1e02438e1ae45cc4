//! Why a handshake failed, in words that hold for either end and say what to change.

use std::io;

use rustls::{AlertDescription as Alert, CertificateError as Flaw, Error, InvalidMessage};

/// For an error of a handshake on a socket.
pub fn explain_io(error: io::Error) -> io::Error {
    use io::ErrorKind::{ConnectionReset, UnexpectedEof};
    let text = match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(error) => explain(error),
        None if matches!(error.kind(), UnexpectedEof | ConnectionReset) => {
            "the other side hung up in the TLS handshake; check that it uses TLS on this port".to_owned()
        }
        None => return error,
    };
    io::Error::new(error.kind(), text)
}

pub fn explain(error: &Error) -> String {
    let text = match error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "the other side does not speak TLS on this port"
        }
        Error::NoCertificatesPresented => "the other side showed no certificate, and one is required",
        Error::InvalidCertificate(flaw) => return explain_flaw(flaw),
        Error::AlertReceived(Alert::CertificateRequired) => "the other side requires a client certificate",
        Error::AlertReceived(Alert::CertificateExpired) => {
            "the other side takes this side's certificate for expired; renew it, or check the clocks"
        }
        Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::CertificateUnknown
            | Alert::UnsupportedCertificate
            | Alert::DecryptError,
        ) => "the other side does not accept this side's certificate; check its CA file, and the names",
        Error::PeerIncompatible(why) => {
            return format!("the other side has no usable form of TLS 1.2 or 1.3 ({why:?})");
        }
        other => return format!("TLS: {other}"),
    };
    text.to_owned()
}

fn explain_flaw(flaw: &Flaw) -> String {
    // rustls passes these on from a crate whose types it does not export.
    let is = |name| matches!(flaw, Flaw::Other(other) if format!("{other:?}").contains(name));
    let text = match flaw {
        Flaw::UnknownIssuer | Flaw::BadSignature => {
            "is not from a trusted CA; check the CA file, and that intermediates follow the certificate"
        }
        Flaw::Expired | Flaw::ExpiredContext { .. } => "has expired; renew it",
        Flaw::NotValidYet | Flaw::NotValidYetContext { .. } => "is not valid yet; check the clocks",
        Flaw::NotValidForNameContext { expected, presented } => {
            // Each is written like `DnsName("a")`.
            let bare = |name: &String| name.split(['(', ')']).nth(1).unwrap_or(name).replace('"', "");
            let names = Vec::from_iter(presented.iter().map(bare));
            return format!("the certificate is not for the host {:?}, but for {names:?}", expected.to_str());
        }
        _ if is("CaUsedAsEndEntity") => "is a CA's own; use one that the CA has issued",
        _ if is("UnsupportedCertVersion") => "is of X.509 version 1; issue it again, with a subjectAltName",
        Flaw::Other(other) => return other.to_string(),
        other => return other.to_string(),
    };
    format!("the certificate {text}")
}
