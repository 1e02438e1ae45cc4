//! Frames of AMQP 1.0, on one session at a time.

use crate::dice::{BODY, Dice};
use crate::{Protocol, Script};

const NULL: &[u8] = &[0x40];

#[derive(Clone, Copy, Default, PartialEq)]
enum Role {
    #[default]
    Sender,
    Receiver,
    Coordinator,
}

#[derive(Default)]
pub struct Client {
    /// By handle, which is never used again.
    links: Vec<Role>,
    transfers: u32,
    /// The ids that the broker has declared.
    transactions: Vec<Vec<u8>>,
}

fn variable(code: u8, bytes: &[u8]) -> Vec<u8> {
    [&[code, bytes.len() as u8], bytes].concat()
}

fn text(text: &str) -> Vec<u8> {
    variable(0xa1, text.as_bytes())
}

fn symbol(text: &str) -> Vec<u8> {
    variable(0xa3, text.as_bytes())
}

fn uint(number: u32) -> Vec<u8> {
    [&[0x70][..], &number.to_be_bytes()].concat()
}

fn flag(is_set: bool) -> Vec<u8> {
    vec![0x42 - u8::from(is_set)]
}

fn compound(code: u8, items: &[&[u8]]) -> Vec<u8> {
    let bytes = items.concat();
    [&[code][..], &(bytes.len() as u32 + 4).to_be_bytes(), &(items.len() as u32).to_be_bytes(), &bytes]
        .concat()
}

fn section(code: u8, value: &[u8]) -> Vec<u8> {
    [&[0, 0x53, code], value].concat()
}

fn described(code: u8, fields: &[&[u8]]) -> Vec<u8> {
    section(code, &compound(0xd0, fields))
}

fn frame(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32 + 8).to_be_bytes()[..], &[2, 0, 0, 0], body].concat()
}

fn begin(dice: &mut Dice) -> Vec<u8> {
    frame(&described(0x11, &[NULL, &uint(0), &uint(dice.pick(&[0, 2, 1000, u32::MAX])), &uint(1000)]))
}

fn message(dice: &mut Dice) -> Vec<u8> {
    let ttl = if dice.one_in(4) { uint(dice.number() as u32) } else { NULL.into() };
    let number = [&[0x81][..], &dice.number().to_be_bytes()].concat();
    let body = match dice.below(4) {
        0 => section(0x75, &variable(0xa0, BODY.as_bytes())),
        1 => section(0x77, &compound(0xd1, &[&text(BODY), &number])),
        _ => section(0x77, &text(BODY)),
    };
    [
        described(
            0x70,
            &[&flag(dice.one_in(2)), &[0x50, dice.number() as u8], &ttl, NULL, &uint(dice.number() as u32)],
        ),
        described(0x73, &[NULL, NULL, &text(&dice.destination())]),
        section(0x74, &compound(0xd1, &[&text(dice.property()), &number])),
        body,
    ]
    .concat()
}

impl Client {
    fn attach(&mut self, dice: &mut Dice, role: Role) -> Vec<u8> {
        let handle = self.links.len() as u32;
        self.links.push(role);
        let is_dynamic = dice.one_in(10);
        let address = if is_dynamic || dice.one_in(20) { NULL.into() } else { text(&dice.destination()) };
        let durable = uint(dice.pick(&[0, 0, 0, 2]));
        let mode = if dice.one_in(8) { symbol("copy") } else { NULL.into() };
        let filter = dice.selector().map_or(NULL.into(), |selector| {
            let name = symbol("apache.org:selector-filter:string");
            compound(0xd1, &[&symbol("f"), &[&[0][..], &name, &text(selector)].concat()])
        });
        let terminus: [&[u8]; 8] = [&address, &durable, NULL, NULL, &flag(is_dynamic), NULL, &mode, &filter];
        let (source, target) = match role {
            Role::Receiver if dice.one_in(12) => (NULL.into(), described(0x29, &[])),
            Role::Receiver => (described(0x28, &terminus), described(0x29, &[])),
            Role::Sender => (described(0x28, &[]), described(0x29, &terminus[..5])),
            Role::Coordinator => (described(0x28, &[]), described(0x30, &[])),
        };
        let (name, is_receiver) = (text(&dice.below(30).to_string()), flag(role == Role::Receiver));
        let settling = [0x50, dice.below(3)];
        frame(&described(
            0x12,
            &[&name, &uint(handle), &is_receiver, &settling, NULL, &source, &target, NULL, NULL, &uint(0)],
        ))
    }

    fn transfer(&mut self, dice: &mut Dice, handle: u32, state: &[u8], payload: &[u8]) -> Vec<u8> {
        let (handle, id, tag) =
            (uint(handle), uint(self.transfers), variable(0xa0, &self.transfers.to_be_bytes()));
        self.transfers += 1;
        let (settled, more, aborted) = (flag(dice.one_in(6)), flag(dice.one_in(25)), flag(dice.one_in(25)));
        let fields: [&[u8]; 10] =
            [&handle, &id, &tag, &uint(0), &settled, &more, NULL, state, NULL, &aborted];
        frame(&[&described(0x14, &fields), payload].concat())
    }
}

impl Script for Client {
    const PROTOCOL: Protocol = Protocol::Amqp10;

    fn greeting(&mut self, dice: &mut Dice) -> Vec<u8> {
        let open = described(0x10, &[&text(&dice.client_id()), NULL, &uint(dice.pick(&[512, u32::MAX]))]);
        [b"AMQP\0\x01\0\0".to_vec(), frame(&open), begin(dice)].concat()
    }

    fn command(&mut self, dice: &mut Dice) -> Vec<u8> {
        let choice = dice.below(40);
        let role = match choice {
            0..12 => Role::Sender,
            12..17 => Role::Coordinator,
            _ => Role::Receiver,
        };
        let is_careless = dice.one_in(40);
        let fitting = (0..).zip(&self.links).filter(|&(_, &own)| own == role || is_careless);
        let handles: Vec<u32> = fitting.map(|(handle, _)| handle).collect();
        if handles.is_empty() || dice.one_in(8) {
            return self.attach(dice, role);
        }
        let handle = dice.recent(&handles);
        let transaction = variable(0xa0, &dice.recent(&self.transactions));
        match choice {
            0..12 => {
                let state = if dice.one_in(5) { described(0x34, &[&transaction]) } else { NULL.into() };
                let message = message(dice);
                self.transfer(dice, handle, &state, &message)
            }
            12..17 => {
                let discharge = described(0x32, &[&transaction, &flag(dice.one_in(3))]);
                let request = dice.pick(&[described(0x31, &[]), discharge]);
                self.transfer(dice, handle, NULL, &section(0x77, &request))
            }
            17..28 => {
                let [window, credit] = [(); 2].map(|()| uint(dice.number() as u32));
                let count = if dice.one_in(4) { uint(dice.number() as u32) } else { NULL.into() };
                let (drain, echo, next) = (flag(dice.one_in(4)), flag(dice.one_in(4)), uint(self.transfers));
                let session: [&[u8]; 4] = [&uint(0), &window, &next, &uint(1000)];
                frame(&described(
                    0x13,
                    &[&session[..], &[&uint(handle), &count, &credit, NULL, &drain, &echo]].concat(),
                ))
            }
            28..37 => {
                let modified = described(0x27, &[&flag(dice.one_in(2)), &flag(dice.one_in(2))]);
                let outcome =
                    dice.pick(&[described(0x24, &[]), described(0x25, &[]), described(0x26, &[]), modified]);
                let state = if dice.one_in(4) { described(0x34, &[&transaction, &outcome]) } else { outcome };
                let (first, last) = (uint(dice.below(4).into()), uint(dice.number() as u32));
                frame(&described(
                    0x15,
                    &[&flag(!dice.one_in(10)), &first, &last, &flag(dice.one_in(2)), &state],
                ))
            }
            37..39 => frame(&described(0x16, &[&uint(handle), &flag(dice.one_in(2))])),
            _ if dice.one_in(4) => frame(&described(0x18, &[])),
            _ => {
                self.links.clear();
                self.transfers = 0;
                [frame(&described(0x17, &[])), begin(dice)].concat()
            }
        }
    }

    fn hear(&mut self, input: &mut bytes::BytesMut) {
        let input = input.split();
        for start in 0..input.len() {
            if let [0, 0x53, 0x33, 0xc0, _, 1, 0xa0, length, ref rest @ ..] = input[start..] {
                self.transactions.extend(rest.get(..length.into()).map(Vec::from));
            }
        }
    }
}
