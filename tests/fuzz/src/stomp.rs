//! The first byte picks the version and the size of each read, and the rest is what a client sends.

use bytes::BytesMut;
use ferrymq_stomp::codec::{Decoder, Frame, Version};

pub fn seeds() -> Vec<Vec<u8>> {
    let stream = "CONNECT\naccept-version:1.2\nheart-beat:1,1\n\n\0\n\
        SEND\r\ndestination:/queue/a\r\nx\\c:\\n\\r\\\\\r\ncontent-length:3\r\n\r\na\0b\0\
        SUBSCRIBE\nid:1\nselector:a = 1\n\n\0ACK\nid:1\n\n\0BEGIN\ntransaction:t\n\n\0DISCONNECT\n\n\0";
    (0..3).map(|choice| [&[choice], stream.as_bytes()].concat()).collect()
}

pub fn run(input: &[u8]) {
    let Some((&choice, input)) = input.split_first() else { return };
    let (version, read_bytes) = (Version::ALL[usize::from(choice % 3)], usize::from(choice / 3) + 1);
    let frames = decode(version, [input]);
    assert!(decode(version, input.chunks(read_bytes)) == frames, "how the bytes arrive makes no difference");
    for mut frame in frames {
        frame.headers.retain(|(name, _)| name != "content-length");
        let length = frame.body.len();
        let frame = frame.with("content-length", length);
        let echo = decode(version, [&frame.encode(version)[..]]);
        assert!(echo.len() <= 1 && echo.iter().all(|echo| echo.body == frame.body), "no header ends a frame");
    }
}

/// The frames before the first fault.
fn decode<'a>(version: Version, reads: impl IntoIterator<Item = &'a [u8]>) -> Vec<Frame> {
    let (mut decoder, mut input, mut frames) = (Decoder::new(1024), BytesMut::new(), Vec::new());
    decoder.version = version;
    for read in reads {
        input.extend_from_slice(read);
        while let Some(frame) = decoder.decode(&mut input).transpose() {
            let Ok(frame) = frame else { return frames };
            frames.push(frame);
        }
    }
    frames
}
