//! Requests of the native API, on one stream of HTTP/2.

use bytes::{Buf, BytesMut};
use ferrymq_proto::client::{self as pb, request::Kind};
use prost::Message as _;

use crate::dice::{BODY, Dice};
use crate::{Protocol, Script};

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const END_HEADERS: u8 = 4;

#[derive(Default)]
pub struct Client {
    requests: u64,
    responses: BytesMut,
    /// The subscription and the tag of each.
    deliveries: Vec<(u64, u64)>,
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

fn open(dice: &mut Dice) -> Kind {
    let (session_id, client_id) = (format!("session-{}", dice.below(3)), Some(dice.client_id()));
    Kind::Open(pb::Open { session_id, client_id, resumed: dice.one_in(2), ..Default::default() })
}

fn message(dice: &mut Dice) -> pb::Message {
    let value = pb::Value { kind: Some(pb::value::Kind::Long(dice.number() as i64)) };
    let map = pb::Map { entries: [(BODY.to_owned(), value.clone())].into() };
    let bodies = [pb::message::Body::Text(BODY.into()), pb::message::Body::Map(map)];
    pb::Message {
        destination: dice.destination(),
        body: Some(dice.pick(&bodies)),
        properties: [(dice.property().to_owned(), value)].into(),
        transient: dice.one_in(3),
        priority: dice.one_in(6).then(|| dice.number() as u32),
        reply_to: dice.one_in(6).then(|| dice.destination()),
        group: dice.one_in(4).then(|| dice.name().into()),
        group_sequence: dice.number() as i32,
        timestamp_ms: dice.one_in(4).then(|| dice.number()),
        expires_ms: if dice.one_in(6) { dice.number() } else { 0 },
        ..Default::default()
    }
}

impl Client {
    fn request(&mut self, dice: &mut Dice, kind: Kind) -> Vec<u8> {
        self.requests += 1;
        let id = if dice.one_in(10) { dice.number() } else { self.requests };
        let request = pb::Request { id, kind: Some(kind) }.encode_to_vec();
        frame(DATA, 0, 1, &[&[0][..], &(request.len() as u32).to_be_bytes(), &request].concat())
    }
}

impl Script for Client {
    const PROTOCOL: Protocol = Protocol::Grpc;

    fn greeting(&mut self, dice: &mut Dice) -> Vec<u8> {
        let mut headers = Vec::new();
        for (name, value) in [
            (":method", "POST"),
            (":scheme", "http"),
            (":path", "/ferrymq.client.Broker/Session"),
            ("content-type", "application/grpc"),
        ] {
            headers.extend(
                [&[0, name.len() as u8], name.as_bytes(), &[value.len() as u8], value.as_bytes()].concat(),
            );
        }
        let open = open(dice);
        [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            frame(SETTINGS, 0, 0, &[]),
            frame(HEADERS, END_HEADERS, 1, &headers),
            self.request(dice, open),
        ]
        .concat()
    }

    fn command(&mut self, dice: &mut Dice) -> Vec<u8> {
        let subscription = dice.below(4).into();
        let transaction = if dice.one_in(4) { dice.below(3).into() } else { 0 };
        let (holder, tag) =
            if dice.one_in(8) { (subscription, dice.number()) } else { dice.recent(&self.deliveries) };
        let kind = match dice.below(40) {
            0..13 => Kind::Publish(pb::Publish {
                message: (!dice.one_in(30)).then(|| message(dice)),
                sequence: if dice.one_in(4) { dice.number() } else { self.requests },
                mandatory: dice.one_in(4),
                ttl_ms: if dice.one_in(4) { dice.number() } else { 0 },
                transaction,
            }),
            13..19 => Kind::Subscribe(pb::Subscribe {
                subscription,
                destination: dice.destination(),
                selector: dice.selector().map(Into::into),
                durable: dice.one_in(5).then(|| dice.name().into()),
                credit: dice.one_in(2).then(|| dice.number() as u32),
                exclusive: dice.one_in(8),
                no_local: dice.one_in(8),
                priority: if dice.one_in(4) { dice.number() as i32 } else { 0 },
            }),
            19..21 => Kind::Credit(pb::Credit { subscription, credit: dice.number() as u32 }),
            21..28 => {
                let outcome = dice.pick(&[0, 0, 0, 1, 2, 9]);
                Kind::Settle(pb::Settle {
                    subscription: holder,
                    tag,
                    outcome,
                    transaction,
                    cause: String::new(),
                })
            }
            28..31 => Kind::Cancel(pb::Cancel { subscription, seen_tag: dice.one_in(2).then_some(tag) }),
            31..36 => {
                dice.pick(&[Kind::Begin, Kind::Begin, Kind::Commit, Kind::Rollback])(dice.below(3).into())
            }
            36 => Kind::Unsubscribe(dice.name().into()),
            37 => Kind::CreateDestination(dice.destination()),
            38 => Kind::DeleteDestination(dice.destination()),
            _ => open(dice),
        };
        self.request(dice, kind)
    }

    fn hear(&mut self, input: &mut BytesMut) {
        while let Some(&[a, b, c, kind]) = input.first_chunk()
            && let length = 9 + u32::from_be_bytes([0, a, b, c]) as usize
            && input.len() >= length
        {
            let frame = input.split_to(length);
            if kind == DATA {
                self.responses.extend_from_slice(&frame[9..]);
            }
        }
        while let Some(length) = self.responses.get(1..5).map(|mut length| 5 + length.get_u32() as usize)
            && self.responses.len() >= length
        {
            let response = pb::Response::decode(&self.responses.split_to(length)[5..]).unwrap();
            if let Some(pb::response::Kind::Delivery(delivery)) = response.kind {
                self.deliveries.push((delivery.subscription, delivery.tag));
            }
        }
    }
}
