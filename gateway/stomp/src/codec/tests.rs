use fastrand::Rng;

use super::*;

const BODY_BYTES_MAX: usize = 100;

/// Feeds `bytes` in pieces of `step`.
fn decode(bytes: &[u8], version: Version, step: usize) -> Result<Vec<Frame>, CodecError> {
    let mut decoder = Decoder { version, ..Decoder::new(BODY_BYTES_MAX) };
    let (mut input, mut frames) = (BytesMut::new(), Vec::new());
    for piece in bytes.chunks(step) {
        input.extend_from_slice(piece);
        while let Some(frame) = decoder.decode(&mut input)? {
            frames.push(frame);
        }
    }
    Ok(frames)
}

#[test]
fn each_version_reads_a_header_in_its_own_way() {
    let value = |verb: &str, version| {
        let bytes = format!("\n\r\n{verb}\r\nk: a\\cb:\\r\\t\\\r\nk:second\r\n\r\n\0");
        decode(bytes.as_bytes(), version, 1).unwrap()[0].headers.clone()
    };
    for (verb, version, expected) in [
        ("SEND", Version::V1_0, "a\\cb:\\r\\t\\"),
        ("SEND", Version::V1_1, " a:b:\\r\\t\\"),
        ("SEND", Version::V1_2, " a:b:\r\\t\\"),
        ("CONNECT", Version::V1_0, "a\\cb:\\r\\t\\"),
        ("STOMP\naccept-version:1.2", Version::V1_0, " a:b:\r\\t\\"),
    ] {
        assert_eq!(
            value(verb, version).last(),
            Some(&("k".to_owned(), expected.to_owned())),
            "{verb} {version:?}"
        );
    }
}

#[test]
fn a_bad_frame_is_named_without_waiting_for_its_end() {
    let headers =
        |count, length| (0..count).map(|n| format!("{n}:{}\n", "x".repeat(length))).collect::<String>();
    for (bytes, expected) in [
        ("POST /secret HTTP/1.1\r\n".to_owned(), CodecError::Command("POST".into())),
        ("AMQP\0".to_owned(), CodecError::Command("AMQP".into())),
        ("x".repeat(32), CodecError::Command("x".repeat(32))),
        (format!("SEND\n{}", "x".repeat(32_768)), CodecError::LongHeader),
        (format!("SEND\n{}", headers(1001, 1)), CodecError::LongHead),
        (format!("SEND\n{}", headers(9, 30_000)), CodecError::LongHead),
        (format!("SEND\n{}", "same:name\n".repeat(30_000)), CodecError::LongHead),
        ("SEND\nno colon\n".to_owned(), CodecError::Header),
        ("SEND\nk:v\n\0".to_owned(), CodecError::Header),
        ("SEND\ncontent-length:-1\n\n".to_owned(), CodecError::Length),
        ("SEND\ncontent-length:101\n\n".to_owned(), CodecError::LongBody(BODY_BYTES_MAX)),
        (format!("SEND\n\n{}", "x".repeat(101)), CodecError::LongBody(BODY_BYTES_MAX)),
        ("SEND\ncontent-length:1\n\né\0".to_owned(), CodecError::Unterminated),
    ] {
        for step in [7, usize::MAX] {
            assert_eq!(
                decode(bytes.as_bytes(), Version::V1_2, step).err(),
                Some(expected.clone()),
                "{bytes:.40}"
            );
        }
    }
}

fn text(rng: &mut Rng, parts: &[&str], count_max: usize) -> String {
    (0..rng.usize(..=count_max)).map(|_| parts[rng.usize(..parts.len())]).collect()
}

#[test]
fn frames_come_back_however_the_bytes_are_cut() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        let frames = [(); 3].map(|()| {
            let body = Bytes::from_iter((0..rng.usize(..=BODY_BYTES_MAX)).map(|_| rng.u8(..)));
            let mut word = || text(rng, &["a", ":", "\\", "\n", "\r", " ", "c", "n", "r", "é"], 8);
            let headers = Vec::from_iter((0..3).map(|index| (format!("{index}{}", word()), word())));
            let length = body.contains(&0).then_some(body.len());
            Frame { verb: Verb::Send, headers, body }.with_any("content-length", length)
        });
        let bytes = frames.each_ref().map(|frame| frame.encode(Version::V1_2)).join(&b'\n');
        assert!(decode(&bytes, Version::V1_2, rng.usize(1..200)) == Ok(frames.into()), "seed {seed}");
    }
}

#[test]
fn no_text_adds_a_header_or_ends_a_frame() {
    for (seed, version) in (0..600).zip(Version::ALL.into_iter().cycle()) {
        let rng = &mut Rng::with_seed(seed);
        let [name, value] = [(); 2].map(|()| text(rng, &["a", ":", "\n", "\r", "\0"], 6));
        let frames =
            decode(&Frame::new(Verb::Message).with(&name, value).encode(version), version, 99).unwrap();
        assert!(
            frames.len() == 1 && frames[0].headers.len() == 1 && frames[0].body.is_empty(),
            "seed {seed}"
        );
    }
}

#[test]
fn garbage_gives_the_same_whole_or_byte_by_byte() {
    let parts = ["\0SEND\n", "content-length:", "2", "a:", "\\", "\n", "\n\n", "\r", "\0", "é"];
    for seed in 0..5000 {
        let bytes = format!("SEND\n{}", text(&mut Rng::with_seed(seed), &parts, 20));
        let [bytewise, whole] = [1, usize::MAX].map(|step| decode(bytes.as_bytes(), Version::V1_2, step));
        assert!(bytewise == whole, "seed {seed}");
    }
}
