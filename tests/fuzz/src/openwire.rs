//! The first byte picks the encoding, and the rest is what a client sends.

use bytes::{Buf, BytesMut};
use ferrymq_core::message::{BodyEncoding, Head, Message};
use ferrymq_openwire::codec::{Command, Decoder, Encoder, Format, Offer, Output, properties};

const BYTES_MAX: usize = 1 << 20;

pub fn seeds() -> Vec<Vec<u8>> {
    let captures: [&[u8]; 4] = [
        include_bytes!("../../../gateway/openwire/tests/openwire/golden/v10-loose.bin"),
        include_bytes!("../../../gateway/openwire/tests/openwire/golden/v11-tight.bin"),
        include_bytes!("../../../gateway/openwire/tests/openwire/golden/v12-loose-cached.bin"),
        include_bytes!("../../../gateway/openwire/tests/openwire/golden/v12-tight-cached.bin"),
    ];
    (0..).zip(captures).map(|(encoding, capture)| [&[encoding], capture].concat()).collect()
}

pub fn run(input: &[u8]) {
    let Some((encoding, input)) = input.split_first() else { return };
    let format = Format { tight: encoding & 1 != 0, cache_slots: (encoding & 2 != 0).then_some(1024) };
    let mut input = BytesMut::from(input);
    if let Ok(Some(offer)) = Offer::decode(&mut input) {
        drop(Offer::default().agree(&offer));
    }
    let (mut decoder, mut echo) = (Decoder::new(format, BYTES_MAX), Decoder::new(format, BYTES_MAX));
    let (mut encoder, mut output) = (Encoder::new(format), Output::default());
    while let Ok(Some(command)) = decoder.decode(&mut input) {
        encoder.encode(&command, &mut output);
        let mut written = BytesMut::from(output.copy_to_bytes(output.remaining()));
        echo.decode(&mut written).expect("what was read can be written and read again");
        if let Command::Message(message) = command {
            drop(message.properties.as_ref().map(properties::decode));
            let body_encoding =
                if message.compressed { BodyEncoding::JavaDeflated } else { BodyEncoding::Java };
            let head = Head { body_kind: message.kind, body_encoding, ..Head::default() };
            drop(Message { head, body: message.content.unwrap_or_default() }.content(BYTES_MAX));
        }
    }
}
