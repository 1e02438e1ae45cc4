//! PEM files as editors, YAML, environment variables and `cat` leave them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::TlsError;

const FILE_BYTES_MAX: u64 = 4 << 20;
pub(super) const DAMAGED: &str = "a PEM block in it is damaged or cut short; copy it again";

pub(super) fn unusable(file: &Path, reason: impl ToString) -> TlsError {
    TlsError::File { file: file.into(), reason: reason.to_string() }
}

pub(super) fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    find_certificates(&read(file)?).map_err(|reason| unusable(file, reason))
}

pub(super) fn key(file: &Path) -> Result<PrivateKeyDer<'static>, TlsError> {
    find_key(&read(file)?).map_err(|reason| unusable(file, reason))
}

fn read(file: &Path) -> Result<Vec<u8>, TlsError> {
    let mut bytes = Vec::new();
    let read = File::open(file).and_then(|opened| opened.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes));
    if read.map_err(|error| unusable(file, error))? as u64 > FILE_BYTES_MAX {
        return Err(unusable(file, "it is over 4 MiB, which no PEM file is"));
    }
    Ok(bytes)
}

fn find_certificates(bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let text = tidy(bytes)?;
    let found = Result::<Vec<_>, _>::from_iter(CertificateDer::pem_slice_iter(text.as_bytes()));
    match found.map_err(|_| DAMAGED)? {
        found if !found.is_empty() => Ok(found),
        _ if text.contains("PRIVATE KEY-") => Err("it holds a key, where a certificate is needed"),
        _ if text.contains("REQUEST-") => {
            Err("it holds a signing request; use the certificate that the CA gave")
        }
        _ => Err("it holds no block that begins with -----BEGIN CERTIFICATE-----"),
    }
}

fn find_key(bytes: &[u8]) -> Result<PrivateKeyDer<'static>, &'static str> {
    let text = tidy(bytes)?;
    if text.contains("ENCRYPTED PRIVATE KEY-") || text.contains("Proc-Type:4,ENCRYPTED") {
        return Err("the key has a passphrase; remove it with: openssl pkey -in FILE -out NEW");
    }
    let found = Result::<Vec<_>, _>::from_iter(PrivateKeyDer::pem_slice_iter(text.as_bytes()));
    match <[_; 1]>::try_from(found.map_err(|_| DAMAGED)?) {
        Ok([key]) => Ok(key),
        Err(keys) if !keys.is_empty() => Err("it holds several keys; keep only the certificate's"),
        _ if text.contains("CERTIFICATE-") => Err("it holds a certificate, where a key is needed"),
        _ => Err("it holds no block that begins with -----BEGIN PRIVATE KEY-----"),
    }
}

/// The blocks alone, each on three lines.
fn tidy(bytes: &[u8]) -> Result<String, &'static str> {
    // PEM is ASCII, so this leaves the same of UTF-16 and of a byte order mark.
    let ascii = bytes.iter().filter(|byte| (1..0x80).contains(*byte)).map(|byte| char::from(*byte));
    let text = String::from_iter(ascii).replace("\\n", "\n").replace("\\r", "");
    let mut tidy = String::new();
    for block in text.split("-----BEGIN ").skip(1) {
        let (label, rest) = block.split_once("-----").ok_or(DAMAGED)?;
        let (body, _) = rest.split_once(&format!("-----END {label}-----")).ok_or(DAMAGED)?;
        let body = String::from_iter(body.split_ascii_whitespace());
        tidy += &format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n");
    }
    match bytes {
        _ if !tidy.is_empty() => Ok(tidy),
        _ if text.trim().is_empty() => Err("it is empty"),
        _ if text.trim_start().starts_with("LS0tLS1") => {
            Err("it is PEM in base64; decode it with: base64 -d")
        }
        [0xfe, 0xed, 0xfe, 0xed, ..] => {
            Err("it is a Java keystore; convert it with keytool -importkeystore, then openssl pkcs12 -nodes")
        }
        [0x30, 0x80..=0x83, ..] => Err(
            "it is DER or PKCS #12, not PEM; convert it with openssl x509 -inform der, openssl pkey -inform der \
             or openssl pkcs12 -nodes",
        ),
        _ => Err("it is not PEM: no line begins with -----BEGIN"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = "-----BEGIN CERTIFICATE-----\nAQID\nBAUG\n-----END CERTIFICATE-----\n";
    const KEY: &str = "-----BEGIN EC PRIVATE KEY-----\nBwgJ\n-----END EC PRIVATE KEY-----\n";

    #[test]
    fn a_file_reads_the_same_however_it_was_saved() {
        let clean = format!("{ONE}{KEY}{ONE}");
        let utf16 =
            |encode: fn(u16) -> [u8; 2]| format!("\u{feff}{clean}").encode_utf16().flat_map(encode).collect();
        let texts = [
            clean.clone(),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\n', "\r"),
            clean.replace('\n', " \t\n\u{a0}   "),
            clean.replace('\n', " "),
            format!("\"{}\"", clean.replace('\n', "\\r\\n")),
            clean.replace("-\n-", "--"),
            format!("Bag Attributes\n  friendlyName: é\n{ONE}# the key\n{KEY}subject=CN = a\n{}", ONE.trim()),
            format!("-----BEGIN EC PARAMETERS-----\nBggq\n-----END EC PARAMETERS-----\n{clean}"),
        ];
        for bytes in texts
            .map(String::into_bytes)
            .into_iter()
            .chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)])
        {
            let expected = CertificateDer::from(vec![1, 2, 3, 4, 5, 6]);
            assert_eq!(find_certificates(&bytes), Ok(vec![expected; 2]), "{}", bytes.escape_ascii());
            assert_eq!(find_key(&bytes).unwrap().secret_der(), [7, 8, 9]);
        }
    }

    #[test]
    fn a_file_of_another_kind_is_named() {
        let (request, cut) = (ONE.replace("CATE", "CATE REQUEST"), format!("{ONE}{}", &ONE[..34]));
        for (bytes, words) in [
            (&b" \n"[..], "empty"),
            (KEY.as_bytes(), "holds a key"),
            (request.as_bytes(), "signing request"),
            (cut.as_bytes(), "cut short"),
            (ONE.replace("AQ", "A!").as_bytes(), "damaged"),
            (b"LS0tLS1CRUdJTi", "base64 -d"),
            (b"\x30\x82\x01\x0a", "DER or PKCS #12"),
            (b"\xfe\xed\xfe\xed\0\0\0\x02", "Java keystore"),
            (b"hello", "not PEM"),
        ] {
            assert!(find_certificates(bytes).unwrap_err().contains(words), "{words}");
        }
        for (text, words) in [
            (ONE.to_owned(), "holds a certificate"),
            (KEY.repeat(2), "several keys"),
            (KEY.replace("EC ", "ENCRYPTED "), "passphrase"),
            (KEY.replace("Bwg", "Proc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\nBwg"), "passphrase"),
        ] {
            assert!(find_key(text.as_bytes()).unwrap_err().contains(words), "{words}");
        }
    }
}
