//! The input is read both as frames and as one message.

use bytes::{Buf, Bytes, BytesMut};
use ferrymq_amqp10::frame;
use ferrymq_amqp10::message::{from_wire, to_wire};
use ferrymq_core::message::{Extras, Message, MessageId};
use ferrymq_core::{Destination, Timestamp};

const NOW: Timestamp = Timestamp(1000);

pub fn seeds() -> Vec<Vec<u8>> {
    let described = |code: u8, fields: &[&[u8]]| {
        let bytes = fields.concat();
        [&[0, 0x53, code, 0xc0, bytes.len() as u8 + 1, fields.len() as u8], &bytes[..]].concat()
    };
    let frame = |kind: u8, body: Vec<u8>| {
        [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, kind, 0, 0], &body].concat()
    };
    let (null, zero, text, symbols) = (b"\x40", b"\x43", b"\xa1\x01q", b"\xe0\x06\x02\xa3\x01a\x01b");
    let filter = b"\xc1\x0a\x02\xa3\x01f\0\x53\x01\xa1\x01a";
    let source = described(0x28, &[text, zero, null, zero, null, null, null, filter, null, symbols]);
    let in_transaction = described(0x34, &[b"\xa0\x01t", &described(0x24, &[])]);
    let frames = [
        frame(1, described(0x41, &[b"\xa3\x05PLAIN", b"\xa0\x04\0a\0b"])),
        frame(0, described(0x10, &[text, null, null, null, zero, symbols])),
        frame(0, described(0x11, &[null, zero, zero, zero])),
        frame(0, described(0x12, &[text, zero, b"\x41", null, null, &source, &described(0x30, &[])])),
        frame(0, described(0x13, &[zero, zero, zero, zero])),
        frame(0, described(0x14, &[zero, zero, b"\xa0\x01t"])),
        frame(0, described(0x15, &[b"\x41", zero, null, b"\x41", &in_transaction])),
        frame(0, described(0x18, &[&described(0x1d, &[b"\xa3\x01x", text])])),
    ];
    let head = [
        &described(0x70, &[b"\x41", b"\x50\x07", b"\x52\x09"])[..],
        b"\0\x53\x72\xc1\x13\x02\xa3\x0ex-opt-jms-dest\x51\x01",
        &described(0x73, &[b"\x53\x01", null, text, text, text, b"\xa0\x01c", b"\xa3\x06text/a"]),
        b"\0\x53\x74\xc1\x0c\x04\xa1\x01a\x54\x01\xa1\x01b\xa3\x01s",
    ]
    .concat();
    let bodies: [&[u8]; 4] = [
        b"\0\x53\x75\xa0\x01a\0\x53\x75\xa0\x01b",
        b"\0\x53\x76\x45",
        b"\0\x53\x77\xa1\x02hi\0\x53\x78\xc1\x01\0",
        b"\0\x53\x77\xc1\x09\x02\x54\x01\xe0\x04\x02\x50\x01\x02",
    ];
    frames.into_iter().chain(bodies.map(|body| [&head, body].concat())).collect()
}

pub fn run(input: &[u8]) {
    let mut frames = BytesMut::from(input);
    while let Ok(Some(_)) = frame::decode(&mut frames, 4096) {}

    let read = |bytes: Bytes| from_wire(&bytes, Some(&Destination::queue("q")), MessageId::default(), NOW);
    let write = |message: &Message| {
        let mut payload = to_wire(message, 0, NOW, 4096);
        payload.copy_to_bytes(payload.remaining())
    };
    let input = Bytes::copy_from_slice(input);
    let mut imported = Message::default();
    imported.head.extras = Some(Extras::Amqp10(input.clone()));
    write(&imported);

    let Ok(mut message) = read(input) else { return };
    let mut echo = read(write(&message)).expect("what is delivered can be sent again");
    // The properties of a schedule are the broker's to add.
    let is_scheduled = message.head.properties.0.iter().any(|(name, _)| name.starts_with("AMQ_SCHEDULED"));
    assert!(is_scheduled || echo.head.extras == message.head.extras, "it arrives as it was sent");
    assert!(echo.body == message.body);
    message.head.extras = None;
    echo = read(write(&message)).expect("a message of another protocol is sound too");
    assert!(echo.head.correlation_id.is_some() == message.head.correlation_id.is_some());
}

#[test]
fn the_seeds_are_sound() {
    for seed in seeds() {
        let is_frame = frame::decode(&mut BytesMut::from(&seed[..]), 4096).is_ok_and(|frame| frame.is_some());
        let message = from_wire(&seed.clone().into(), None, MessageId::default(), NOW);
        assert!(is_frame || message.is_ok(), "{}", seed.escape_ascii());
    }
}
