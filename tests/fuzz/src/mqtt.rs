//! The first byte picks the size of each read, and the rest is what a client sends.

use bytes::BytesMut;
use ferrymq_core::message::MessageId;
use ferrymq_mqtt::codec::{Decoder, encode};
use ferrymq_mqtt::message::{Publication, to_publish};
use ferrymq_mqtt::topic;
use mqtt_proto::Protocol;
use mqtt_proto::v5::{Packet, Publish};

const BYTES_MAX: usize = 1024;
const SEED_PACKETS: usize = 7;

pub fn seeds() -> Vec<Vec<u8>> {
    let sized = |bytes: &[u8]| [&[bytes.len() as u8], bytes].concat();
    let packet = |control: u8, fields: &[&[u8]]| [vec![control], sized(&fields.concat())].concat();
    let conversation = |protocol: &[u8]| {
        let properties = |bytes: &[u8]| if protocol.ends_with(&[5]) { sized(bytes) } else { Vec::new() };
        let terms = properties(b"\x11\0\0\0\x09\x21\0\x02");
        let message =
            properties(b"\x01\x01\x02\0\0\0\x09\x03\0\x01t\x08\0\x01r\x09\0\x01c\x26\0\x01k\0\x01v");
        let packets: [_; SEED_PACKETS] = [
            packet(
                0x10,
                &[protocol, b"\xce\0\x3c", &terms, b"\0\x01c", &message, b"\0\x01w\0\x01m\0\x01u\0\x01p"],
            ),
            packet(0x82, &[b"\0\x01", &properties(b"\x0b\x07"), b"\0\x03a/+\x01\0\x0a$share/g/#\x02"]),
            packet(0x35, &[b"\0\x09a/*/b.c,%\0\x02", &message, b"text"]),
            packet(0x62, &[b"\0\x02"]),
            packet(0xa2, &[b"\0\x03", &properties(b""), b"\0\x03a/+"]),
            packet(0xc0, &[]),
            packet(0xe0, &[]),
        ];
        [vec![2], packets.concat()].concat()
    };
    [&b"\0\x06MQIsdp\x03"[..], b"\0\x04MQTT\x04", b"\0\x04MQTT\x05"].map(conversation).into()
}

pub fn run(input: &[u8]) {
    let Some((&choice, input)) = input.split_first() else { return };
    let packets = decode(None, [input]);
    assert!(
        decode(None, input.chunks(usize::from(choice) + 1)) == packets,
        "how the bytes arrive makes no difference"
    );
    for packet in packets {
        if let Packet::Publish(publish) = packet {
            deliver(publish);
        }
    }
}

fn deliver(sent: Publish) {
    assert!(!topic::to_core(&sent.topic_name).is_pattern(), "no name passes for a wildcard");
    let Publish { topic_name: topic, qos_pid, retain, payload, mut properties, .. } = sent.clone();
    let publication =
        Publication { topic, qos: qos_pid.qos(), retain, payload, properties: properties.clone() };
    let Ok(mut message) = publication.into_message(MessageId::default()) else { return };
    let echo = to_publish(&message, true, BYTES_MAX).expect("MQTT can name its own topics");
    properties.message_expiry_interval = echo.properties.message_expiry_interval;
    assert!(
        (&echo.topic_name, &echo.payload) == (&sent.topic_name, &sent.payload),
        "it arrives as it was sent"
    );
    assert!(echo.properties == properties, "and so do its properties");

    message.head.extras = None;
    let translated = Packet::from(to_publish(&message, true, BYTES_MAX).expect("the topic is the same"));
    let bytes = encode(translated.clone(), Protocol::V500).expect("it is short");
    assert!(
        decode(Some(Protocol::V500), [&bytes[..]]) == [translated],
        "another protocol's message is sound too"
    );
}

/// The packets before the first fault.
fn decode<'a>(protocol: Option<Protocol>, reads: impl IntoIterator<Item = &'a [u8]>) -> Vec<Packet> {
    let (mut decoder, mut input, mut packets) = (Decoder::new(BYTES_MAX), BytesMut::new(), Vec::new());
    decoder.protocol = protocol;
    for read in reads {
        input.extend_from_slice(read);
        while let Some(packet) = decoder.decode(&mut input).transpose() {
            let Ok(packet) = packet else { return packets };
            packets.push(packet);
        }
    }
    packets
}

#[test]
fn the_seeds_are_sound() {
    for seed in seeds() {
        assert_eq!(decode(None, [&seed[1..]]).len(), SEED_PACKETS, "{}", seed.escape_ascii());
    }
}
