//! Frames of AMQP 0-9-1, on two channels.

use crate::dice::{BODY, Dice};
use crate::{Protocol, Script};

const CONNECTION: u16 = 10;
const CHANNEL: u16 = 20;
const EXCHANGE: u16 = 40;
const QUEUE: u16 = 50;
const BASIC: u16 = 60;
const CONFIRM: u16 = 85;
const TX: u16 = 90;

#[derive(Default)]
pub struct Client {
    /// The channels that the broker has closed, and that await an answer.
    closed: Vec<u16>,
}

fn short(text: &str) -> Vec<u8> {
    [&[text.len() as u8], text.as_bytes()].concat()
}

fn long(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &long(payload), &[0xce]].concat()
}

fn method(channel: u16, class: u16, id: u16, arguments: &[&[u8]]) -> Vec<u8> {
    frame(1, channel, &[&class.to_be_bytes()[..], &id.to_be_bytes(), &arguments.concat()].concat())
}

fn open(channel: u16) -> Vec<u8> {
    method(channel, CHANNEL, 10, &[&short("")])
}

fn exchange(dice: &mut Dice) -> Vec<u8> {
    short(dice.pick(&["x", "y", "amq.fanout", "amq.topic"]))
}

/// Some of these entries.
fn table(dice: &mut Dice, names: &[&str]) -> Vec<u8> {
    let mut entries = Vec::new();
    for &name in names {
        let text = |text: &str| [&b"S"[..], &long(text.as_bytes())].concat();
        let value = match name {
            _ if dice.one_in(20) => dice.pick(&[&b"V"[..], b"t\x01", b"A\0\0\0\x01V", b"F\0\0\0\0"]).to_vec(),
            "x-dead-letter-exchange" | "alternate-exchange" => text(dice.pick(&["", "x", "amq.fanout"])),
            "x-dead-letter-routing-key" => text(dice.name()),
            "x-overflow" => text(dice.pick(&["drop-head", "reject-publish", "reject-publish-dlx"])),
            "x-queue-type" => text("quorum"),
            "x-match" => text("any"),
            _ => [&b"l"[..], &dice.number().to_be_bytes()].concat(),
        };
        if dice.one_in(5) {
            entries.extend([short(name), value].concat());
        }
    }
    long(&entries)
}

fn publish(dice: &mut Dice, channel: u16) -> Vec<u8> {
    let exchange = if dice.one_in(3) { exchange(dice) } else { short("") };
    let key = short(dice.pick(&["a", "a", "b", "c", "topic://a"]));
    let mut frames = method(channel, BASIC, 40, &[&[0, 0], &exchange, &key, &[dice.below(2)]]);
    let size = if dice.one_in(40) { dice.number() } else { BODY.len() as u64 };
    let names = [dice.property(), "n", "CC"];
    let mut properties = [table(dice, &names), vec![dice.below(3), dice.number() as u8]].concat();
    let mut flags = 0x3800_u16;
    if dice.one_in(4) {
        flags |= 0x0100;
        properties.extend(short(dice.pick(&["0", "1", "20", "315360000000"])));
    }
    let header = [&BASIC.to_be_bytes()[..], &[0, 0], &size.to_be_bytes(), &flags.to_be_bytes(), &properties];
    frames.extend(frame(2, channel, &header.concat()));
    frames.extend(frame(3, channel, BODY.as_bytes()));
    frames
}

impl Script for Client {
    const PROTOCOL: Protocol = Protocol::Amqp091;

    fn greeting(&mut self, _: &mut Dice) -> Vec<u8> {
        [
            b"AMQP\0\0\x09\x01".to_vec(),
            method(0, CONNECTION, 11, &[&long(b""), &short("PLAIN"), &long(b"\0u\0p"), &short("en_US")]),
            method(0, CONNECTION, 31, &[&[0, 9], &4096_u32.to_be_bytes(), &[0, 0]]),
            method(0, CONNECTION, 40, &[&short("/"), &short(""), &[0]]),
            open(1),
            open(2),
        ]
        .concat()
    }

    fn command(&mut self, dice: &mut Dice) -> Vec<u8> {
        if let Some(channel) = self.closed.pop() {
            return [method(channel, CHANNEL, 41, &[]), open(channel)].concat();
        }
        let channel = 1 + u16::from(dice.below(2));
        let queue = short(dice.pick(&["a", "a", "a", "b", "c", "c", "", "amq.rabbitmq.reply-to"]));
        let (key, tag) = (short(dice.name()), short(dice.pick(&["", "", "", "t"])));
        let delivery = if dice.one_in(10) { dice.number() } else { dice.below(4).into() }.to_be_bytes();
        let bits = [if dice.one_in(2) { dice.below(32) } else { 2 }];
        let ticket = &[0, 0];
        let call = |class, id, arguments: &[&[u8]]| method(channel, class, id, arguments);
        match dice.below(50) {
            0..14 => publish(dice, channel),
            14..19 => {
                let options = [
                    "x-message-ttl",
                    "x-expires",
                    "x-max-length",
                    "x-max-priority",
                    "x-overflow",
                    "x-queue-type",
                    "x-dead-letter-exchange",
                    "x-dead-letter-routing-key",
                ];
                call(QUEUE, 10, &[ticket, &queue, &bits, &table(dice, &options)])
            }
            19..21 => {
                let kind = short(dice.pick(&["direct", "fanout", "topic", "headers"]));
                call(
                    EXCHANGE,
                    10,
                    &[ticket, &exchange(dice), &kind, &bits, &table(dice, &["alternate-exchange"])],
                )
            }
            21..24 => call(
                QUEUE,
                20,
                &[ticket, &queue, &exchange(dice), &key, &bits, &table(dice, &["x-match", "n"])],
            ),
            24 => call(QUEUE, 50, &[ticket, &queue, &exchange(dice), &key, &long(b"")]),
            25 => call(QUEUE, dice.pick(&[30, 40]), &[ticket, &queue, &bits]),
            26 => call(EXCHANGE, 20, &[ticket, &exchange(dice), &bits]),
            27 => call(
                EXCHANGE,
                dice.pick(&[30, 40]),
                &[ticket, &exchange(dice), &exchange(dice), &key, &bits, &long(b"")],
            ),
            28..33 => {
                call(BASIC, 20, &[ticket, &queue, &tag, &[dice.below(16)], &table(dice, &["x-priority"])])
            }
            33 => call(BASIC, 30, &[&short("t"), &bits]),
            34..37 => call(BASIC, 70, &[ticket, &queue, &bits]),
            37..42 => call(BASIC, dice.pick(&[80, 90, 120]), &[&delivery, &[dice.below(4)]]),
            42 => call(BASIC, 10, &[&[0; 4], &(dice.number() as u16).to_be_bytes(), &bits]),
            43 => call(BASIC, dice.pick(&[100, 110]), &[&[1]]),
            44..47 => [call(TX, 10, &[]), call(TX, dice.pick(&[20, 20, 30]), &[])].concat(),
            47 => call(CONFIRM, 10, &[&bits]),
            48 => [call(CHANNEL, 40, &[&[0, 200], &short(""), &[0; 4]]), open(channel)].concat(),
            _ => dice.pick(&[
                call(CHANNEL, 20, &[&bits]),
                call(CHANNEL, 41, &[]),
                frame(3, channel, b""),
                method(0, CONNECTION, 50, &[&[0, 200], &short(""), &[0; 4]]),
            ]),
        }
    }

    fn hear(&mut self, input: &mut bytes::BytesMut) {
        while let Some(&[kind, _, channel, a, b, c, d]) = input.first_chunk()
            && let length = 8 + u32::from_be_bytes([a, b, c, d]) as usize
            && input.len() >= length
        {
            if input.split_to(length)[7..].starts_with(&[0, CHANNEL as u8, 0, 40]) && kind == 1 {
                self.closed.push(channel.into());
            }
        }
    }
}
