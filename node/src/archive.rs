//! The file of an export: JSON Lines, with a heading, one line for each message, and an end that counts them.
//!
//! A message is written as the store holds it, so nothing of any protocol is lost.

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrymq_core::admin::Import;
use ferrymq_core::message::{Envelope, Message};
use serde::{Deserialize, Serialize};

pub const MEDIA_TYPE: &str = "application/x-ndjson";
const VERSION: u32 = 1;
/// What a line may hold beside its message.
const MARGIN_BYTES: u64 = 1 << 20;
const ID_CHARS_MAX: usize = 1024;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Line {
    /// The id is only for people.
    Message {
        id: String,
        /// What an import under a key knows it by, in place of its position in the file.
        #[serde(skip_serializing_if = "Option::is_none")]
        number: Option<u64>,
        redeliveries: u32,
        crc32: u32,
        message: String,
    },
    Heading {
        ferrymq_export: u32,
        broker: String,
        source: String,
    },
    End {
        messages: u64,
    },
}

impl Line {
    fn into_bytes(self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(&self).expect("a line has only strings and numbers");
        bytes.push(b'\n');
        bytes
    }
}

pub fn heading(broker: String, source: String) -> Vec<u8> {
    Line::Heading { ferrymq_export: VERSION, broker, source }.into_bytes()
}

pub fn line(message: Message, redeliveries: u32) -> Vec<u8> {
    numbered_line(None, message, redeliveries)
}

pub fn numbered_line(number: Option<u64>, message: Message, redeliveries: u32) -> Vec<u8> {
    let id = message.head.id.to_string().chars().take(ID_CHARS_MAX).collect();
    let stored = Envelope::seal(message).into_bytes();
    let (crc32, message) = (crc32fast::hash(&stored), BASE64_STANDARD.encode(&stored));
    Line::Message { id, number, redeliveries, crc32, message }.into_bytes()
}

pub fn end(messages: u64) -> Vec<u8> {
    Line::End { messages }.into_bytes()
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it does not begin as the file of a FerryMQ export does")]
    Foreign,
    #[error("it is saved as UTF-16, as by a redirection in PowerShell; save it as UTF-8")]
    Utf16,
    #[error("it has format {0}, which a newer version wrote; use that version")]
    Newer(u32),
    #[error("line {0} is damaged")]
    Damaged(u64),
    #[error("line {0} is longer than the broker's limit on a message allows")]
    TooLong(u64),
    #[error("it is cut short: its last line does not count its messages")]
    CutShort,
    #[error(
        "it has {found} messages and its last line says {stated}; correct that if you removed some on purpose"
    )]
    Miscounted { found: u64, stated: u64 },
    #[error("line {0} follows the end of the export")]
    PastEnd(u64),
}

/// Takes a file in pieces of any size.
pub struct Reader {
    line_bytes_max: u64,
    line: Vec<u8>,
    lines: u64,
    messages: u64,
    begun: bool,
    ended: bool,
}

impl Reader {
    pub fn new(message_bytes_max: u64) -> Self {
        let line_bytes_max = (message_bytes_max.min(1 << 30) + MARGIN_BYTES) / 3 * 4;
        Self { line_bytes_max, line: Vec::new(), lines: 0, messages: 0, begun: false, ended: false }
    }

    /// Adds the messages that the piece completes.
    pub fn push(&mut self, piece: &[u8], messages: &mut Vec<Import>) -> Result<(), Error> {
        for part in piece.split_inclusive(|&byte| byte == b'\n') {
            let length = (self.line.len() + part.len()) as u64;
            match self.begun {
                false if length > MARGIN_BYTES => return Err(Error::Foreign),
                true if length > self.line_bytes_max => return Err(Error::TooLong(self.lines + 1)),
                _ => self.line.extend_from_slice(part),
            }
            if part.ends_with(b"\n") {
                messages.extend(self.take_line()?);
            }
        }
        Ok(())
    }

    /// Returns how many messages the file has, if it is whole.
    pub fn finish(mut self) -> Result<u64, Error> {
        match self.take_line() {
            Ok(_) if self.ended => Ok(self.messages),
            Ok(_) if !self.begun => Err(Error::Foreign),
            Ok(_) | Err(Error::Damaged(_)) => Err(Error::CutShort),
            Err(error) => Err(error),
        }
    }

    fn take_line(&mut self) -> Result<Option<Import>, Error> {
        self.lines += 1;
        let (bytes, damaged) = (std::mem::take(&mut self.line), Error::Damaged(self.lines));
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        match (serde_json::from_slice(text), self.begun) {
            _ if text.is_empty() => {}
            _ if self.ended => return Err(Error::PastEnd(self.lines)),
            (Ok(Line::Heading { ferrymq_export: VERSION, .. }), false) => self.begun = true,
            (Ok(Line::Heading { ferrymq_export: version, .. }), false) => return Err(Error::Newer(version)),
            (_, false) if text.starts_with(b"\xff\xfe") => return Err(Error::Utf16),
            (_, false) => return Err(Error::Foreign),
            (Ok(Line::End { messages }), _) if messages == self.messages => self.ended = true,
            (Ok(Line::End { messages }), _) => {
                return Err(Error::Miscounted { found: self.messages, stated: messages });
            }
            (Ok(Line::Message { number, redeliveries, crc32, message, .. }), _) => {
                let stored =
                    BASE64_STANDARD.decode(message).ok().filter(|stored| crc32fast::hash(stored) == crc32);
                let message = stored.and_then(|stored| Message::decode(stored.into()).ok()).ok_or(damaged)?;
                self.messages += 1;
                return Ok(Some(Import {
                    number: number.unwrap_or(self.messages),
                    message: Envelope::seal(message),
                    redeliveries,
                }));
            }
            _ => return Err(damaged),
        }
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use ferrymq_core::message::{Extras, Head};

    use super::*;

    fn message() -> Message {
        let head = Head { extras: Some(Extras::Amqp091("\0\u{1}".into())), priority: 200, ..Head::default() };
        Message { head, body: "\n\0".into() }
    }

    fn file() -> String {
        let lines = [heading("b".into(), "queue://q".into()), line(message(), 2), line(message(), 0), end(2)];
        String::from_utf8(lines.concat()).unwrap()
    }

    fn read(file: &[u8]) -> Result<Vec<(Message, u32)>, Error> {
        let (mut reader, mut read) = (Reader::new(100), Vec::new());
        file.chunks(7).try_for_each(|piece| reader.push(piece, &mut read))?;
        assert_eq!(reader.finish()?, read.len() as u64);
        let open = |one: Import| (Message::decode(one.message.into_bytes()).unwrap(), one.redeliveries);
        Ok(read.into_iter().map(open).collect())
    }

    #[test]
    fn a_file_reads_the_same_however_an_editor_has_saved_it() {
        let saved = format!("\u{feff}{}", file().replace('\n', "\r\n\r\n").trim_end());
        for text in [file(), saved] {
            assert_eq!(read(text.as_bytes()), Ok(vec![(message(), 2), (message(), 0)]));
        }
    }

    #[test]
    fn a_file_that_is_cut_or_changed_is_refused_with_the_cause() {
        let whole = file();
        for length in 0..whole.len() - 1 {
            let error = read(&whole.as_bytes()[..length]).unwrap_err();
            assert!(matches!(error, Error::CutShort | Error::Foreign), "{error} at {length}");
        }
        let utf16 = format!("\u{feff}{whole}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let cases: [(Vec<u8>, _); 6] = [
            (whole.replacen("\"crc32\":", "\"crc32\":1,\"x\":", 1).into(), Error::Damaged(2)),
            (
                whole.replace("\"messages\":2", "\"messages\":3").into(),
                Error::Miscounted { found: 2, stated: 3 },
            ),
            (whole.replace("export\":1", "export\":2").into(), Error::Newer(2)),
            (whole.replacen("\"id\"", &" ".repeat(2 << 20), 1).into(), Error::TooLong(2)),
            (whole.repeat(2).into(), Error::PastEnd(5)),
            (utf16, Error::Utf16),
        ];
        for (file, error) in cases {
            assert_eq!(read(&file), Err(error));
        }
    }
}
