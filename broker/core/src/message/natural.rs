//! Bodies in plain forms, for the protocols that did not write them.
//!
//! A body is stored as it arrived; this is the one mapping between that and what it means. Serialized objects are
//! never opened. Inflating takes time, so gateways do this and not the core's thread.

use std::io::{self, Read};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flate2::bufread::ZlibDecoder;

use super::java::{self, JavaError};
use super::{BodyEncoding, BodyKind, Head, Message, Properties, Value};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Content {
    /// Also a text message whose text is null.
    #[default]
    Empty,
    Text(String),
    Bytes(Bytes),
    Map(Properties),
    Stream(Vec<Value>),
    /// In Java's serialization.
    Object(Bytes),
}

/// A body for a protocol that has only text and bytes.
#[derive(Clone, Debug, PartialEq)]
pub enum Flat {
    Empty,
    Text(Bytes),
    Bytes(Bytes),
    /// A map or a stream.
    Json(Bytes),
    /// In Java's serialization.
    Object(Bytes),
}

/// Deflating shrinks nothing by more than this factor.
const DEFLATE_RATIO_MAX: usize = 1032;
/// JSON writes a control character as six.
const JSON_GROWTH_MAX: usize = 6;
/// Converting a body of up to this size takes about a millisecond.
const QUICK_BYTES: usize = 256 << 10;

/// Why a body has no plain form.
#[derive(Debug, thiserror::Error)]
pub enum ContentError {
    #[error("the body cannot be read: {0}")]
    Malformed(#[from] JavaError),
    #[error("the body cannot be inflated: {0}")]
    Inflate(#[from] io::Error),
    #[error("converted, the body has more than {0} bytes, the broker's limit on a message")]
    TooLarge(usize),
    #[error("the body is a blob, which is kept outside the broker")]
    Blob,
}

impl Message {
    /// Stores `content` so that every protocol can deliver it.
    pub fn with_content(head: Head, content: Content) -> Self {
        use BodyEncoding::{Java, Plain};
        let (body_kind, body_encoding, body) = match content {
            Content::Empty => (BodyKind::Empty, Plain, Bytes::new()),
            Content::Text(text) => (BodyKind::Text, Plain, text.into()),
            Content::Bytes(bytes) => (BodyKind::Bytes, Plain, bytes),
            Content::Map(entries) => (BodyKind::Map, Java, java::encode_map(&entries)),
            Content::Stream(values) => (BodyKind::Stream, Java, java::encode_stream(&values)),
            Content::Object(bytes) => (BodyKind::Object, Java, bytes),
        };
        Self { head: Head { body_kind, body_encoding, ..head }, body }
    }

    /// Whether reading its [content](Self::content) may take so long that other connections should not wait for it.
    pub fn is_slow_to_convert(&self) -> bool {
        match self.head.body_encoding {
            BodyEncoding::JavaDeflated => self.body.len() > QUICK_BYTES / DEFLATE_RATIO_MAX,
            BodyEncoding::Java => self.body.len() > QUICK_BYTES,
            BodyEncoding::Plain => self.body.len() > 4 * QUICK_BYTES,
        }
    }

    /// The most that a compressed body becomes for another protocol, up to `bytes_max`; 0 if it is not compressed.
    /// Finding that takes as long as inflating so much, but no memory.
    pub fn inflated_bytes(&self, bytes_max: usize) -> usize {
        let (deflated, growth) = match self.head.body_kind {
            _ if self.head.body_encoding != BodyEncoding::JavaDeflated => return 0,
            BodyKind::Bytes => (self.body.get(size_of::<u32>()..).unwrap_or_default(), 1),
            BodyKind::Map | BodyKind::Stream => (&self.body[..], JSON_GROWTH_MAX),
            _ => (&self.body[..], 1),
        };
        let mut rest = ZlibDecoder::new(deflated).take(bytes_max as u64);
        // A damaged body counts as far as it can be inflated.
        let _ = io::copy(&mut rest, &mut io::sink());
        (bytes_max - rest.limit() as usize).saturating_mul(growth).min(bytes_max)
    }

    /// The content as text or bytes. What is inflated or written as JSON has at most `bytes_max`.
    pub fn flat(&self, bytes_max: usize) -> Result<Flat, ContentError> {
        Ok(match self.content(bytes_max)? {
            Content::Empty => Flat::Empty,
            Content::Text(text) => Flat::Text(text.into()),
            Content::Bytes(bytes) => Flat::Bytes(bytes),
            Content::Map(entries) => Flat::Json(Value::Map(entries).into_json_text(bytes_max)?),
            Content::Stream(values) => Flat::Json(Value::List(values).into_json_text(bytes_max)?),
            Content::Object(bytes) => Flat::Object(bytes),
        })
    }

    /// What the body means. A compressed one is inflated no further than `bytes_max`.
    pub fn content(&self, bytes_max: usize) -> Result<Content, ContentError> {
        let Head { body_kind, body_encoding, .. } = self.head;
        let body = match (body_encoding, body_kind) {
            _ if self.body.is_empty() => Bytes::new(),
            // Only a bytes message states its length first. The client deflates its whole buffer, spare room too.
            (BodyEncoding::JavaDeflated, BodyKind::Bytes) => {
                let (length, deflated) = self.body.split_first_chunk().ok_or(JavaError::Truncated)?;
                inflate(ZlibDecoder::new(deflated).take(u32::from_be_bytes(*length).into()), bytes_max)?
            }
            (BodyEncoding::JavaDeflated, _) => inflate(ZlibDecoder::new(&self.body[..]), bytes_max)?,
            _ => self.body.clone(),
        };
        // A byte that is not UTF-8 becomes three, so text can grow as it is decoded.
        let text_bytes_max = bytes_max.max(self.body.len().saturating_mul(3));
        Ok(match body_kind {
            BodyKind::Empty => Content::Empty,
            BodyKind::Text if body_encoding == BodyEncoding::Plain => {
                Content::Text(String::from_utf8_lossy(&body).into_owned())
            }
            BodyKind::Text => java::decode_text(&body, text_bytes_max)?.map_or(Content::Empty, Content::Text),
            BodyKind::Bytes => Content::Bytes(body),
            BodyKind::Map => Content::Map(java::decode_map_within(&body, text_bytes_max)?),
            BodyKind::Stream => Content::Stream(java::decode_stream(&body, text_bytes_max)?),
            BodyKind::Object => Content::Object(body),
            BodyKind::Blob => return Err(ContentError::Blob),
        })
    }
}

impl Value {
    /// For protocols without maps or streams. Bytes become Base64 text.
    pub fn into_json(self) -> serde_json::Value {
        // By way of its text, 0.1 as a float stays 0.1.
        let real = |text: String| text.parse().map_or(text.into(), serde_json::Value::Number);
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(value) => value.into(),
            Self::Byte(value) => value.into(),
            Self::Short(value) => value.into(),
            Self::Int(value) => value.into(),
            Self::Long(value) => value.into(),
            Self::Float(value) => real(format!("{value:?}")),
            Self::Double(value) => {
                serde_json::Number::from_f64(value).map_or(value.to_string().into(), Into::into)
            }
            Self::Char(unit) => String::from_utf16_lossy(&[unit]).into(),
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
            Self::List(values) => values.into_iter().map(Self::into_json).collect(),
            Self::Map(entries) => {
                entries.0.into_iter().map(|(name, value)| (name, value.into_json())).collect()
            }
        }
    }
}

fn inflate(decoder: impl Read, bytes_max: usize) -> Result<Bytes, ContentError> {
    let mut body = Vec::new();
    decoder.take((bytes_max as u64).saturating_add(1)).read_to_end(&mut body)?;
    if body.len() > bytes_max { Err(ContentError::TooLarge(bytes_max)) } else { Ok(body.into()) }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::bufread::ZlibEncoder;

    use super::*;

    fn stored(body_kind: BodyKind, body_encoding: BodyEncoding, body: &[u8]) -> Message {
        let head = Head { body_kind, body_encoding, ..Head::default() };
        Message { head, body: Bytes::copy_from_slice(body) }
    }

    fn deflate(bytes: &[u8]) -> Vec<u8> {
        let mut deflated = Vec::new();
        ZlibEncoder::new(bytes, Compression::fast()).read_to_end(&mut deflated).unwrap();
        deflated
    }

    #[test]
    fn content_comes_back_as_it_was_stored() {
        let values = vec![Value::Null, Value::Int(-1), "a\0🚢".into(), Value::List(vec![Value::Bool(true)])];
        for content in [
            Content::Empty,
            Content::Text(String::new()),
            Content::Text("a\0🚢".to_owned()),
            Content::Bytes("\0".into()),
            Content::Map(Properties(vec![("all".to_owned(), Value::List(values.clone()))])),
            Content::Stream(values),
            Content::Object("not even an object".into()),
        ] {
            assert_eq!(Message::with_content(Head::default(), content.clone()).content(0).unwrap(), content);
        }
    }

    #[test]
    fn json_keeps_each_value_readable() {
        let values = vec![Value::Float(0.1), Value::Double(f64::NAN), Value::Bytes("\0".into()), Value::Null];
        assert_eq!(Value::List(values).into_json().to_string(), r#"[0.1,"NaN","AA==",null]"#);
    }

    #[test]
    fn java_text_becomes_utf8_and_null_text_no_body() {
        let text = |body| stored(BodyKind::Text, BodyEncoding::Java, body).content(0).unwrap();
        assert_eq!(text(b"\0\0\0\x09a\xC0\x80\xED\xA0\xBD\xED\xBA\xA2"), Content::Text("a\0🚢".to_owned()));
        assert_eq!([text(b""), text(b"\xFF\xFF\xFF\xFF")], [Content::Empty, Content::Empty]);
    }

    #[test]
    fn a_body_inflates_up_to_its_stated_length_or_the_limit_and_no_further() {
        let body = [&1000_u32.to_be_bytes(), &deflate(&[7; 1024])[..]].concat();
        let message = stored(BodyKind::Bytes, BodyEncoding::JavaDeflated, &body);
        assert_eq!(message.content(1000).unwrap(), Content::Bytes(vec![7; 1000].into()));
        assert!(matches!(message.content(999), Err(ContentError::TooLarge(999))));
    }

    #[test]
    fn a_small_compressed_body_gives_nothing_past_the_limit() {
        let map = java::encode_map(&Properties(vec![("a".to_owned(), Value::Text("\u{1}".repeat(9000)))]));
        let escaped = stored(BodyKind::Map, BodyEncoding::JavaDeflated, &deflate(&map));
        assert_eq!([10_000, 60_000].map(|limit| escaped.inflated_bytes(limit)), [10_000, 6 * map.len()]);
        assert!(matches!(escaped.flat(10_000), Err(ContentError::TooLarge(10_000))));
        assert!(matches!(escaped.flat(60_000), Ok(Flat::Json(text)) if text.len() == 54_008));

        let text = [&9000_u32.to_be_bytes()[..], &[0xff; 9000]].concat();
        let mended = stored(BodyKind::Text, BodyEncoding::JavaDeflated, &deflate(&text));
        assert!(matches!(mended.flat(10_000), Err(ContentError::Malformed(JavaError::TooMuchText))));
        assert!(matches!(mended.flat(27_000), Ok(Flat::Text(text)) if text.len() <= 27_000));
    }

    #[test]
    fn a_body_cut_anywhere_is_an_error() {
        let map = java::encode_map(&Properties(vec![("name".to_owned(), "value".into())]));
        for (kind, encoding, body) in [
            (BodyKind::Map, BodyEncoding::Java, map.to_vec()),
            (BodyKind::Text, BodyEncoding::Java, java::encode_text("text").to_vec()),
            (BodyKind::Object, BodyEncoding::JavaDeflated, deflate(&map)),
        ] {
            for length in 1..body.len() {
                assert!(stored(kind, encoding, &body[..length]).content(99).is_err(), "{kind:?} of {length}");
            }
        }
    }
}
