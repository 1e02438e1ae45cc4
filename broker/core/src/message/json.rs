//! Maps and streams as JSON text, which can be six times their size: its length is known before it is allocated.

use std::io::{self, Write};

use bytes::Bytes;

use super::{ContentError, Value};

/// A text of up to this length is written once. A longer one is measured first.
const SHORT_BYTES: usize = 256 << 10;

/// Counts what is written, keeps it while it is short, and fails once it is too long.
struct Draft {
    text: Vec<u8>,
    length: usize,
    bytes_max: usize,
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.length += bytes.len();
        if self.length > self.bytes_max {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        if self.length <= SHORT_BYTES {
            self.text.extend_from_slice(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Value {
    /// The text of [`Self::into_json`], unless that has more than `bytes_max`.
    pub fn into_json_text(self, bytes_max: usize) -> Result<Bytes, ContentError> {
        let json = self.into_json();
        let too_large = |_| ContentError::TooLarge(bytes_max);
        let mut draft = Draft { text: Vec::new(), length: 0, bytes_max };
        serde_json::to_writer(&mut draft, &json).map_err(too_large)?;
        if draft.length > SHORT_BYTES {
            draft.text = Vec::with_capacity(draft.length);
            serde_json::to_writer(&mut draft.text, &json).map_err(too_large)?;
        }
        Ok(draft.text.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_counts_the_text_with_its_escapes() {
        for count in [10, SHORT_BYTES] {
            let value = Value::Text("\u{1}".repeat(count));
            let text = format!("\"{}\"", "\\u0001".repeat(count));
            assert!(value.clone().into_json_text(text.len()).unwrap() == text);
            assert!(matches!(value.into_json_text(text.len() - 1), Err(ContentError::TooLarge(_))));
        }
    }
}
