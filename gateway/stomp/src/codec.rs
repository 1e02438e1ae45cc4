//! Frames, and their bytes. The decoder resumes at any byte, looks at each once, and allocates only what has come.
//!
//! ```text
//! COMMAND \n
//! name:value \n      any number; of two with one name the first counts
//! \n
//! body \0            up to the first \0, unless content-length says otherwise
//! ```
//!
//! A line may end in `\r\n`. Line breaks between frames are heart-beats.

#[cfg(test)]
mod tests;

use bytes::{Buf, Bytes, BytesMut};

const COMMAND_BYTES_MAX: usize = 32;
/// OpenWire can carry any text of this size as a name or a header.
const LINE_BYTES_MAX: usize = i16::MAX as usize;
const HEADERS_MAX: usize = 1000;
const HEAD_BYTES_MAX: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    #[default]
    V1_0,
    V1_1,
    V1_2,
}

impl Version {
    pub const ALL: [Self; 3] = [Self::V1_0, Self::V1_1, Self::V1_2];

    pub fn name(self) -> &'static str {
        ["1.0", "1.1", "1.2"][self as usize]
    }
}

/// A frame's command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Connect,
    Stomp,
    Send,
    Subscribe,
    Unsubscribe,
    Ack,
    Nack,
    Begin,
    Commit,
    Abort,
    Disconnect,
    Connected,
    Message,
    Receipt,
    Error,
}

/// Each verb's first name is the one written.
const VERBS: [(Verb, &str); 17] = [
    (Verb::Send, "SEND"),
    (Verb::Message, "MESSAGE"),
    (Verb::Ack, "ACK"),
    (Verb::Receipt, "RECEIPT"),
    (Verb::Nack, "NACK"),
    (Verb::Begin, "BEGIN"),
    (Verb::Commit, "COMMIT"),
    (Verb::Abort, "ABORT"),
    (Verb::Subscribe, "SUBSCRIBE"),
    (Verb::Subscribe, "SUB"),
    (Verb::Unsubscribe, "UNSUBSCRIBE"),
    (Verb::Unsubscribe, "UNSUB"),
    (Verb::Connect, "CONNECT"),
    (Verb::Stomp, "STOMP"),
    (Verb::Connected, "CONNECTED"),
    (Verb::Disconnect, "DISCONNECT"),
    (Verb::Error, "ERROR"),
];

impl Verb {
    pub fn name(self) -> &'static str {
        VERBS.iter().find(|(verb, _)| *verb == self).expect("every verb is listed").1
    }
}

/// It has no `Debug`, since it may hold a passcode.
#[derive(Clone, PartialEq, Eq)]
pub struct Frame {
    pub verb: Verb,
    pub headers: Vec<(String, String)>,
    pub body: Bytes,
}

impl Frame {
    pub fn new(verb: Verb) -> Self {
        Self { verb, headers: Vec::new(), body: Bytes::new() }
    }

    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.with_any(name, Some(value))
    }

    pub fn with_any(mut self, name: &str, value: Option<impl ToString>) -> Self {
        self.headers.extend(value.map(|value| (name.to_owned(), value.to_string())));
        self
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        let index = self.headers.iter().position(|(key, _)| key == name)?;
        Some(self.headers.remove(index).1)
    }

    /// Whatever the version, no header's text can end its line or the frame.
    pub fn encode(&self, version: Version) -> Vec<u8> {
        let version =
            if matches!(self.verb, Verb::Connect | Verb::Connected) { Version::V1_0 } else { version };
        let head: usize = self.headers.iter().map(|(name, value)| name.len() + value.len() + 2).sum();
        let mut bytes = Vec::with_capacity(64 + head + self.body.len());
        bytes.extend_from_slice(self.verb.name().as_bytes());
        bytes.push(b'\n');
        for (name, value) in &self.headers {
            escape(name, version, true, &mut bytes);
            bytes.push(b':');
            escape(value, version, false, &mut bytes);
            bytes.push(b'\n');
        }
        bytes.push(b'\n');
        bytes.extend_from_slice(&self.body);
        bytes.push(0);
        bytes
    }
}

fn escape(text: &str, version: Version, is_name: bool, bytes: &mut Vec<u8>) {
    for byte in text.bytes() {
        match byte {
            b'\n' => bytes.extend_from_slice(b"\\n"),
            b'\r' if version != Version::V1_1 => bytes.extend_from_slice(b"\\r"),
            b':' if is_name || version > Version::V1_0 => bytes.extend_from_slice(b"\\c"),
            b'\\' if version > Version::V1_0 => bytes.extend_from_slice(b"\\\\"),
            0 => bytes.extend_from_slice("\u{fffd}".as_bytes()),
            _ => bytes.push(byte),
        }
    }
}

/// As in Classic, a backslash that begins no escape stands for itself.
fn unescape(mut text: &str, version: Version) -> String {
    let mut plain = String::with_capacity(text.len());
    while let Some((before, after)) = text.split_once('\\').filter(|_| version > Version::V1_0) {
        let (meant, length) = match after.bytes().next() {
            Some(b'n') => ('\n', 1),
            Some(b'r') if version == Version::V1_2 => ('\r', 1),
            Some(b'c') => (':', 1),
            Some(b'\\') => ('\\', 1),
            _ => ('\\', 0),
        };
        plain.push_str(before);
        plain.push(meant);
        text = &after[length..];
    }
    plain + text
}

/// Why no more frames can be read. No text repeats a header.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CodecError {
    #[error("{0:?} is no STOMP command; if the client speaks another protocol, check its port")]
    Command(String),
    #[error("a header is longer than {LINE_BYTES_MAX} bytes")]
    LongHeader,
    #[error("a frame may have {HEADERS_MAX} headers, of {HEAD_BYTES_MAX} bytes in all")]
    LongHead,
    #[error("a header is not name:value in UTF-8; an empty line must follow the last")]
    Header,
    #[error("content-length is not a number of bytes")]
    Length,
    #[error("the body has more than {0} bytes, the broker's limit on a message")]
    LongBody(usize),
    #[error("no NUL follows the body; content-length must count its bytes, not its characters")]
    Unterminated,
}

pub struct Decoder {
    pub version: Version,
    body_bytes_max: usize,
    /// What has been read of the next frame.
    frame: Option<Frame>,
    part: Part,
    /// How much of the input is known not to hold the end of the line or the body.
    scanned: usize,
}

#[derive(Clone, Copy)]
enum Part {
    Head { bytes: usize },
    Body { length: Option<usize> },
}

impl Decoder {
    pub fn new(body_bytes_max: usize) -> Self {
        Self {
            version: Version::V1_0,
            body_bytes_max,
            frame: None,
            part: Part::Head { bytes: 0 },
            scanned: 0,
        }
    }

    /// What has been read of a frame that is unfinished or bad.
    pub fn partial(&self) -> Option<&Frame> {
        self.frame.as_ref()
    }

    /// Takes what it has read from `input`, and must be given the rest again.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<Frame>, CodecError> {
        loop {
            let progressed = match self.part {
                _ if self.frame.is_none() => self.command(input)?,
                Part::Head { bytes } => self.header(input, bytes)?,
                Part::Body { length } => return self.body(input, length),
            };
            if !progressed {
                return Ok(None);
            }
        }
    }

    fn command(&mut self, input: &mut BytesMut) -> Result<bool, CodecError> {
        input.advance(input.iter().take_while(|byte| b"\n\r\0 ".contains(byte)).count());
        let start = &input[..input.len().min(COMMAND_BYTES_MAX)];
        let end = memchr::memchr2(b'\n', 0, start);
        if end.is_none() && start.len() < COMMAND_BYTES_MAX {
            return Ok(false);
        }
        let word = start[..end.unwrap_or(start.len())].trim_ascii_end();
        let (Some(end), Some((verb, _))) = (end, VERBS.iter().find(|(_, name)| name.as_bytes() == word))
        else {
            // Only its first word: the rest may be a login.
            let word = word.split(|byte| b" :".contains(byte)).next().unwrap_or_default();
            return Err(CodecError::Command(String::from_utf8_lossy(word).into_owned()));
        };
        if start[end] == 0 {
            return Err(CodecError::Header);
        }
        input.advance(end + 1);
        (self.frame, self.part) = (Some(Frame::new(*verb)), Part::Head { bytes: 0 });
        Ok(true)
    }

    fn header(&mut self, input: &mut BytesMut, bytes: usize) -> Result<bool, CodecError> {
        let end = memchr::memchr2(b'\n', 0, &input[self.scanned..]).map(|found| self.scanned + found);
        self.scanned = if end.is_some() { 0 } else { input.len() };
        if end.unwrap_or(input.len()) > LINE_BYTES_MAX {
            return Err(CodecError::LongHeader);
        }
        let (Some(end), Some(frame)) = (end, &mut self.frame) else { return Ok(false) };
        let line = input.split_to(end + 1);
        let line =
            str::from_utf8(&line).ok().and_then(|line| line.strip_suffix('\n')).ok_or(CodecError::Header)?;
        let line = line.strip_suffix('\r').unwrap_or(line);
        if line.is_empty() {
            self.part = Part::Body { length: finish_head(frame, self.version)? };
            return Ok(true);
        }
        let (name, value) = line.split_once(':').ok_or(CodecError::Header)?;
        let version = match frame.verb {
            Verb::Connect | Verb::Connected => Version::V1_0,
            Verb::Stomp => Version::V1_2,
            _ => self.version,
        };
        let (name, bytes) = (unescape(name, version), bytes + end + 1);
        if frame.headers.len() == HEADERS_MAX || bytes > HEAD_BYTES_MAX {
            return Err(CodecError::LongHead);
        }
        if frame.get(&name).is_none() {
            frame.headers.push((name, unescape(value, version)));
        }
        self.part = Part::Head { bytes };
        Ok(true)
    }

    fn body(&mut self, input: &mut BytesMut, length: Option<usize>) -> Result<Option<Frame>, CodecError> {
        let length = length.or_else(|| Some(self.scanned + memchr::memchr(0, &input[self.scanned..])?));
        self.scanned = if length.is_some() { 0 } else { input.len() };
        if length.unwrap_or(input.len()) > self.body_bytes_max {
            return Err(CodecError::LongBody(self.body_bytes_max));
        }
        let Some(length) = length.filter(|length| *length < input.len()) else { return Ok(None) };
        if input[length] != 0 {
            return Err(CodecError::Unterminated);
        }
        let body = input.split_to(length).freeze();
        input.advance(1);
        Ok(self.frame.take().map(|frame| Frame { body, ..frame }))
    }
}

/// Returns the length of the body, if the frame states it.
fn finish_head(frame: &mut Frame, version: Version) -> Result<Option<usize>, CodecError> {
    // Clients of 1.0 may pad their values.
    if version == Version::V1_0 && frame.get("accept-version").is_none() {
        frame.headers.iter_mut().for_each(|(_, value)| *value = value.trim().to_owned());
    }
    frame.get("content-length").map(|text| text.trim().parse().map_err(|_| CodecError::Length)).transpose()
}
