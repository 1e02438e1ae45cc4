//! STOMP frames.

use bytes::BytesMut;

use crate::dice::{BODY, Dice};
use crate::{Protocol, Script};

#[derive(Default)]
pub struct Client {
    /// The headers that name each delivery, as an `ACK` has them.
    deliveries: Vec<String>,
}

impl Script for Client {
    const PROTOCOL: Protocol = Protocol::Stomp;

    fn greeting(&mut self, dice: &mut Dice) -> Vec<u8> {
        let version = dice.pick(&["1.0", "1.1", "1.2"]);
        format!("CONNECT\naccept-version:{version}\nclient-id:{}\n\n\0", dice.client_id()).into()
    }

    fn command(&mut self, dice: &mut Dice) -> Vec<u8> {
        let destination = format!("destination:/{}\n", dice.destination().replace("://", "/"));
        let transaction = format!("transaction:{}\n", dice.below(2));
        let mut body = "";
        let (verb, mut headers, options): (_, _, &[&str]) = match dice.below(20) {
            0..7 => {
                body = BODY;
                let property =
                    format!("{}:{}\npersistent:{}\n", dice.property(), dice.number(), dice.one_in(2));
                (
                    "SEND",
                    destination + &property,
                    &["expires", "priority", "timestamp", "reply-to", "transaction"],
                )
            }
            7..11 => {
                let mode = dice.pick(&["auto", "client", "client-individual"]);
                let selector = dice.selector().map(|text| format!("selector:{text}\n")).unwrap_or_default();
                let options = &["activemq.prefetchSize", "activemq.subscriptionName", "activemq.priority"];
                let flag = dice.pick(&["browser", "activemq.exclusive", "activemq.noLocal", "a", "b", "c"]);
                let headers =
                    format!("{destination}id:{}\nack:{mode}\n{flag}:true\n{selector}", dice.below(6));
                ("SUBSCRIBE", headers, options)
            }
            11 => ("UNSUBSCRIBE", format!("id:{}\n", dice.below(6)), &["activemq.subscriptionName"]),
            12..16 => (dice.pick(&["ACK", "ACK", "NACK"]), dice.recent(&self.deliveries), &["transaction"]),
            _ if dice.one_in(20) => (dice.pick(&["DISCONNECT", "CONNECT"]), String::new(), &[]),
            _ => (dice.pick(&["BEGIN", "BEGIN", "COMMIT", "ABORT"]), transaction, &[]),
        };
        for option in options.iter().chain(&["receipt"]) {
            if dice.one_in(5) {
                headers += &format!("{option}:{}\n", dice.number());
            }
        }
        format!("{verb}\n{headers}\n{body}\0").into()
    }

    fn hear(&mut self, input: &mut BytesMut) {
        for frame in String::from_utf8_lossy(&input.split()).split("MESSAGE\n").skip(1) {
            let header = |name| frame.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default();
            let (ack, id, subscription) = (header("ack:"), header("message-id:"), header("subscription:"));
            self.deliveries.push(format!("id:{ack}\nmessage-id:{id}\nsubscription:{subscription}\n"));
        }
    }
}
