//! Packets of MQTT 3.1.1 and 5.

use crate::dice::{BODY, Dice};
use crate::{Protocol, Script};

#[derive(Default)]
pub struct Client {
    is_v5: bool,
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn sized(bytes: Vec<u8>) -> Vec<u8> {
    let length = match bytes.len() {
        length @ 0..128 => vec![length as u8],
        length => vec![length as u8 | 0x80, (length >> 7) as u8],
    };
    [length, bytes].concat()
}

fn packet(control: u8, fields: &[Vec<u8>]) -> Vec<u8> {
    [vec![control], sized(fields.concat())].concat()
}

impl Client {
    /// Some of the properties with these identifiers.
    fn properties(&self, dice: &mut Dice, identifiers: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for &identifier in identifiers {
            let value = match identifier {
                0x02 | 0x11 | 0x18 => (dice.number() as u32).to_be_bytes().into(),
                0x27 => dice.pick(&[1, 20, 60, u32::MAX]).to_be_bytes().into(),
                0x21..=0x23 => vec![0, 1 + dice.below(3)],
                0x0b => vec![1 + dice.below(3)],
                0x26 => [text(dice.property()), text(&dice.number().to_string())].concat(),
                _ => text(dice.pick(&["a", "b/c"])),
            };
            if dice.one_in(3) {
                bytes.push(identifier);
                bytes.extend(value);
            }
        }
        if self.is_v5 { sized(bytes) } else { Vec::new() }
    }
}

impl Script for Client {
    const PROTOCOL: Protocol = Protocol::Mqtt;

    fn greeting(&mut self, dice: &mut Dice) -> Vec<u8> {
        self.is_v5 = dice.one_in(2);
        let will_flags = dice.pick(&[0, 0, 0x04, 0x0c, 0x34]);
        let mut fields = vec![
            text("MQTT"),
            vec![4 + u8::from(self.is_v5), will_flags | dice.pick(&[0, 0, 2]), 0, 0],
            self.properties(dice, &[0x11, 0x21, 0x22, 0x27]),
            text(&dice.below(3).to_string()),
        ];
        if will_flags != 0 {
            fields.extend([self.properties(dice, &[0x18, 0x02, 0x26]), text(dice.name()), text(BODY)]);
        }
        packet(0x10, &fields)
    }

    fn command(&mut self, dice: &mut Dice) -> Vec<u8> {
        let number = vec![0, 1 + dice.below(6)];
        let filter = text(dice.pick(&["a", "a", "b", "#", "+", "$share/g/a", "$share/g/#", "ActiveMQ/#"]));
        match dice.below(40) {
            0..14 => {
                let qos = dice.below(3);
                let number = if qos == 0 { Vec::new() } else { number };
                let flags = u8::from(qos > 0 && dice.one_in(4)) << 3 | qos << 1 | u8::from(dice.one_in(4));
                let properties = self.properties(dice, &[0x02, 0x03, 0x08, 0x09, 0x23, 0x26]);
                let body = dice.pick(&[BODY, BODY, BODY, ""]).into();
                packet(0x30 | flags, &[text(dice.name()), number, properties, body])
            }
            14..21 => {
                let options =
                    dice.below(3) | if self.is_v5 { dice.pick(&[0, 0, 4, 8, 0x10, 0x20]) } else { 0 };
                packet(0x82, &[number, self.properties(dice, &[0x0b]), filter, vec![options]])
            }
            21..24 => packet(0xa2, &[number, self.properties(dice, &[]), filter]),
            24..38 => {
                let control = dice.pick(&[0x40, 0x50, 0x62, 0x70]);
                let refusal = (self.is_v5 && control < 0x60 && dice.one_in(4)).then_some(0x80);
                packet(control, &[number, Vec::from_iter(refusal)])
            }
            38 => packet(0xc0, &[]),
            _ if self.is_v5 => packet(0xe0, &[vec![dice.pick(&[0, 4])], self.properties(dice, &[0x11])]),
            _ => packet(0xe0, &[]),
        }
    }
}
