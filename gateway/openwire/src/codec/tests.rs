use bytes::{Buf, BufMut, Bytes, BytesMut};
use ferrymq_core::Destination;
use ferrymq_core::message::java::VALUES_MAX;
use ferrymq_core::message::{Properties, VALUE_DEPTH_MAX, Value};

use super::cache::READ_BYTES_MAX;
use super::sample::Source;
use super::*;

const LOOSE: Format = Format { tight: false, cache_slots: None };
const TIGHT: Format = Format { tight: true, cache_slots: Some(1024) };
const LIMIT: usize = 1 << 20;

/// Every format that a negotiation can end in, with a cache so small that its slots are always reused.
fn formats() -> impl Iterator<Item = Format> {
    let offers = (10..=12).flat_map(|version| {
        [(true, 1024), (true, 2), (false, 0)].into_iter().flat_map(move |(cache, cache_slots)| {
            [true, false].map(|tight| Offer { version, tight, cache, cache_slots, ..Offer::default() })
        })
    });
    offers.map(|offer| {
        let received = Offer::decode(&mut offer.encode().into()).unwrap().unwrap();
        assert_eq!(received, offer);
        Offer::default().agree(&received).unwrap().format
    })
}

fn encode(format: Format, commands: &[Command]) -> Vec<u8> {
    let (mut encoder, mut output) = (Encoder::new(format), Output::default());
    commands.iter().for_each(|command| encoder.encode(command, &mut output));
    output.copy_to_bytes(output.remaining()).into()
}

fn decode<'a>(
    format: Format,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> Result<Vec<Command>, CodecError> {
    let (mut decoder, mut input, mut commands) = (Decoder::new(format, LIMIT), BytesMut::new(), Vec::new());
    for piece in pieces {
        input.extend_from_slice(piece);
        while let Some(command) = decoder.decode(&mut input)? {
            commands.push(command);
        }
    }
    Ok(commands)
}

fn round_trip(format: Format, commands: &[Command]) -> Result<Vec<Command>, CodecError> {
    decode(format, [&encode(format, commands)[..]])
}

fn commands(seed: u64, count: usize) -> Vec<Command> {
    let mut source = Source::new(seed);
    (0..count).map(|_| source.sample()).collect()
}

#[test]
fn every_command_survives_every_format() {
    for (seed, format) in (0..).zip(formats()) {
        let commands = commands(seed, 500);
        assert!(round_trip(format, &commands) == Ok(commands), "seed {seed}, {format:?}");
    }
}

#[test]
fn a_stream_may_be_split_at_every_byte() {
    for (seed, format) in (0..).zip(formats()) {
        let commands = commands(seed, 30);
        assert!(
            decode(format, encode(format, &commands).chunks(1)) == Ok(commands),
            "seed {seed}, {format:?}"
        );
    }
}

#[test]
fn damaged_and_arbitrary_bytes_give_commands_or_errors() {
    let (mut accepted, mut refused) = (0, 0);
    for (seed, format) in (0..).zip(formats()) {
        let mut rng = fastrand::Rng::with_seed(seed);
        for round in 0..300 {
            let mut bytes = encode(format, &commands(rng.u64(..), 3));
            if round % 4 == 0 {
                rng.fill(&mut bytes[5..]);
            }
            for _ in 0..rng.usize(1..4) {
                let at = rng.usize(..bytes.len());
                bytes[at] = [0, 1, 0x7F, 0x80, 0xFF, rng.u8(..)][rng.usize(..6)];
            }
            let _ = Offer::decode(&mut BytesMut::from(&bytes[..]));
            let _ = properties::decode(&Bytes::copy_from_slice(&bytes));
            match decode(format, [&bytes[..]]) {
                Ok(_) => accepted += 1,
                Err(_) => refused += 1,
            }
        }
    }
    assert!(accepted > 500 && refused > 500, "{accepted} accepted and {refused} refused");
}

#[test]
fn every_property_survives_and_no_prefix_of_a_map_is_accepted() {
    for seed in 0..300 {
        let mut source = Source::new(seed);
        let map: Properties = source.sample();
        let bytes = properties::encode(&map);
        assert!(properties::decode(&bytes) == Ok(map), "seed {seed}");
        let cut = bytes.slice(..source.rng.usize(1..bytes.len()));
        assert_eq!(properties::decode(&cut), Err(CodecError::Truncated), "seed {seed}");
    }
}

#[test]
fn properties_are_limited_in_depth_and_number() {
    let decode = |value| properties::decode(&properties::encode(&Properties(vec![("p".to_owned(), value)])));
    let nest = |depth| (0..depth).fold(Value::Null, |value, _| Value::List(vec![value]));
    assert!(decode(nest(VALUE_DEPTH_MAX)).is_ok());
    assert_eq!(decode(nest(VALUE_DEPTH_MAX + 1)), Err(CodecError::TooDeep(VALUE_DEPTH_MAX)));
    assert_eq!(decode(Value::List(vec![Value::Null; VALUES_MAX])), Err(CodecError::TooMany(VALUES_MAX)));
}

#[test]
fn commands_are_limited_in_depth() {
    let wrap =
        |inner| Box::new(Message { data_structure: Some(Box::new(inner)), ..Message::default() }).into();
    let command = (0..100).fold(Command::from(KeepAliveInfo::default()), |inner, _| wrap(inner));
    assert!(matches!(round_trip(TIGHT, &[command]), Err(CodecError::TooDeep(_))));
}

#[test]
fn an_oversized_frame_is_refused_before_room_is_made() {
    let mut input = BytesMut::new();
    input.put_u32(u32::MAX);
    let result = Decoder::new(LOOSE, LIMIT).decode(&mut input);
    assert_eq!(result, Err(CodecError::FrameTooLarge { size: u32::MAX as usize, limit: LIMIT }));
    assert!(input.capacity() < 100);
}

#[test]
fn a_slot_that_was_never_filled_is_an_error() {
    let session = Command::from(SessionInfo::default());
    let first = encode(TIGHT, std::slice::from_ref(&session));
    let both = encode(TIGHT, &[session.clone(), session]);
    assert!(both.len() < 2 * first.len(), "the second frame names a slot");
    assert!(matches!(decode(TIGHT, [&both[first.len()..]]), Err(CodecError::BadCacheSlot(_))));
}

#[test]
fn the_cache_keeps_a_bounded_number_of_bytes() {
    let frame = |slot: i16| {
        let mut frame = vec![0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 1];
        frame.put_i16(slot);
        frame.put_slice(&[1, 121, 1]);
        frame.put_u16(60_000);
        frame.put_bytes(b'x', 60_000);
        frame.put_i64(1);
        let size = frame.len() as u32 - 4;
        frame[..4].copy_from_slice(&size.to_be_bytes());
        frame
    };
    let fill = |slots: Vec<i16>| {
        let frames: Vec<_> = slots.into_iter().map(frame).collect();
        decode(Format { tight: false, ..TIGHT }, frames.iter().map(Vec::as_slice)).map(|all| all.len())
    };
    assert_eq!(fill(vec![7; 100]), Ok(100));
    assert_eq!(fill((0..100).collect()), Err(CodecError::CacheTooLarge(READ_BYTES_MAX)));
    assert_eq!(fill(vec![1024]), Err(CodecError::BadCacheSlot(1024)));
}

#[test]
fn a_large_body_is_copied_in_neither_direction() {
    let body = Bytes::from(vec![7; 100_000]);
    let command = Box::new(Message { content: Some(body.clone()), ..Message::default() }).into();
    let mut output = Output::default();
    Encoder::new(TIGHT).encode(&command, &mut output);
    let mut slices = [std::io::IoSlice::new(&[]); 4];
    assert_eq!(output.chunks_vectored(&mut slices), 3);
    assert_eq!(slices[1].as_ptr(), body.as_ptr());

    let mut input = BytesMut::from(output.copy_to_bytes(output.remaining()));
    let buffer = input.as_ptr_range();
    let Ok(Some(Command::Message(message))) = Decoder::new(TIGHT, LIMIT).decode(&mut input) else { panic!() };
    assert!(buffer.contains(&message.content.unwrap().as_ptr()));
}

#[test]
fn many_flags_take_the_longer_counts() {
    for count in [150, 1000] {
        let transactions = Some(vec![XaTransactionId::default().into(); count]);
        let commands = vec![DataArrayResponse { transactions, ..Default::default() }.into()];
        assert_eq!(round_trip(TIGHT, &commands), Ok(commands));
    }
}

#[test]
fn a_string_too_long_for_its_field_is_cut_at_a_character() {
    let info = |name: String| {
        let destination = Some(Destination::queue(name));
        vec![Command::from(DestinationInfo { destination, ..Default::default() })]
    };
    assert!(round_trip(TIGHT, &info("🚢".repeat(20_000))) == Ok(info("🚢".repeat(65_535 / 6))));
}

#[test]
fn other_protocols_and_old_versions_are_named() {
    for (bytes, protocol) in [
        (&b"GET / HTTP/1.1\r\n"[..], "HTTP"),
        (b"\x16\x03\x01\x02\x00", "TLS"),
        (b"AMQP\0\0\x09\x01", "AMQP"),
        (b"CONNECT\n", "STOMP"),
        (b"\x10\x10\0\x04MQTT", "MQTT"),
    ] {
        assert_eq!(Offer::decode(&mut bytes.into()), Err(CodecError::WrongProtocol(protocol)));
    }
    let keep_alive = encode(LOOSE, &[KeepAliveInfo::default().into()]);
    assert_eq!(Offer::decode(&mut keep_alive[..].into()), Err(CodecError::NoGreeting));
    let old = Offer { version: 9, ..Offer::default() };
    assert_eq!(Offer::default().agree(&old), Err(CodecError::OldVersion(9)));
}

#[test]
fn only_the_exact_text_of_an_id_parses() {
    let id = ConsumerId { connection: "ID:host-1:1".into(), session: -1, value: 0 };
    assert_eq!(ConsumerId::parse(&id.to_string()), Some(id));
    for text in ["", "a:1", "a:b:1", "a:01:1", "a:1:+1", "a:-0:1"] {
        assert_eq!(ProducerId::parse(text), None, "{text:?}");
    }
}
