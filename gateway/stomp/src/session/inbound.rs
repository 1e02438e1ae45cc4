//! Translates what a client sends. As in Classic, a frame that is refused gets an ERROR and the connection lives on.

use ferrymq_core::Refusal;
use ferrymq_core::command::{self, Command, ConsumerId, LaneId, Outcome, Rejection, TransactionId};
use ferrymq_core::message::{Envelope, MessageId};

use super::subscriptions::{AckMode, Subscription};
use super::{Purpose, Session, Step, Transaction, error, receipt_frame};
use crate::codec::{Frame, Verb, Version};
use crate::destination::split_options;
use crate::message::{self, flag, number};

const USUAL_PREFETCH: u64 = 1000;
/// Headers are text, so a selector must be able to compare text with numbers.
const CONVERT_STRINGS: &str = "convert_string_expressions:";

type Translated = Result<(Purpose, Command), Refusal>;

fn invalid(reason: impl Into<String>) -> Refusal {
    Refusal::IllegalState(reason.into())
}

fn required<'a>(frame: &'a Frame, name: &str) -> Result<&'a str, Refusal> {
    frame.get(name).ok_or_else(|| invalid(format!("{} needs the header {name}", frame.verb.name())))
}

fn not_begun(name: &str) -> Refusal {
    invalid(format!("no transaction {name:?} has begun on this connection"))
}

/// Classic also knows it by an old misspelling.
fn durable_name(frame: &Frame) -> Option<String> {
    frame.get("activemq.subscriptionName").or(frame.get("activemq.subcriptionName")).map(str::to_owned)
}

impl Session {
    pub fn receive(&mut self, mut frame: Frame) {
        let receipt = frame.take("receipt");
        let doomed =
            matches!(frame.verb, Verb::Send | Verb::Ack | Verb::Nack).then(|| self.transaction(&frame));
        let translated = match frame.verb {
            Verb::Send => self.send(frame),
            Verb::Ack | Verb::Nack => self.settle(&frame),
            Verb::Subscribe => self.subscribe(&frame),
            Verb::Unsubscribe => self.unsubscribe(&frame),
            Verb::Begin => self.begin(&frame),
            Verb::Commit | Verb::Abort => self.end(&frame),
            Verb::Disconnect => return self.leave(receipt.map(receipt_frame)),
            Verb::Connect | Verb::Stomp => Err(invalid("the client is already connected")),
            verb => Err(invalid(format!("only a broker may send {}", verb.name()))),
        };
        for destination in std::mem::take(&mut self.names.new) {
            self.ask(None, Purpose::Create(destination.clone()), Command::CreateDestination(destination));
        }
        match translated {
            Ok((purpose, command)) => self.ask(receipt, purpose, command),
            Err(refusal) => {
                if let Some(Ok(Some(transaction))) = doomed {
                    self.steps
                        .push(Step::Tell(None, Command::Doom { transaction, reason: refusal.to_string() }));
                }
                self.steps.push(Step::Answer(error(refusal, receipt)));
            }
        }
    }

    fn transaction(&self, frame: &Frame) -> Result<Option<TransactionId>, Refusal> {
        let Some(name) = frame.get("transaction") else { return Ok(None) };
        Ok(Some(TransactionId::Local(self.transactions.get(name).ok_or_else(|| not_begun(name))?.number)))
    }

    fn send(&mut self, frame: Frame) -> Translated {
        let transaction = self.transaction(&frame)?;
        let id = MessageId { producer: format!("{}:1:1", self.id), sequence: self.sent + 1, text: None };
        let message = Box::new(Envelope::seal(message::from_frame(frame, id, &mut self.names)?));
        self.sent += 1;
        Ok((Purpose::Plain, Command::Send { lane: LaneId(0), transaction, message }))
    }

    fn settle(&mut self, frame: &Frame) -> Translated {
        let outcome = match (frame.verb, self.transaction(frame)?) {
            (Verb::Ack, transaction) => Outcome::Consumed(transaction),
            _ if self.version == Version::V1_0 => return Err(invalid("NACK needs STOMP 1.1 or later")),
            (_, Some(_)) => return Err(invalid("NACK cannot be part of a transaction")),
            (_, None) => {
                Outcome::Rejected(Rejection { cause: "the client sent NACK".into(), ..Default::default() })
            }
        };
        let name = required(frame, if self.version == Version::V1_2 { "id" } else { "message-id" })?;
        let found = self.subscriptions.acknowledge(name, frame.get("subscription"), frame.verb == Verb::Ack);
        let (consumer, span, taken) = found.ok_or_else(|| {
            invalid(format!("no message {name:?} awaits an acknowledgement on this connection"))
        })?;
        if let Some(transaction) = frame.get("transaction").and_then(|name| self.transactions.get_mut(name)) {
            transaction.acknowledged.extend(taken);
        }
        Ok((Purpose::Plain, Command::Settle { consumer, span, outcome }))
    }

    /// Only 1.0 lets a subscription go without one.
    fn subscription_id<'a>(&self, frame: &'a Frame) -> Result<Option<&'a str>, Refusal> {
        if self.version == Version::V1_0 { Ok(frame.get("id")) } else { required(frame, "id").map(Some) }
    }

    fn subscribe(&mut self, frame: &Frame) -> Translated {
        let id = self.subscription_id(frame)?;
        if let Some(id) = id.filter(|id| self.subscriptions.with_id(id).is_some()) {
            return Err(invalid(format!("the subscription id {id:?} is in use on this connection")));
        }
        let mode = match frame.get("ack") {
            None | Some("auto") => AckMode::Auto,
            Some("client") => AckMode::Cumulative,
            Some("client-individual") => AckMode::Individual,
            Some(_) => return Err(invalid("ack must be auto, client or client-individual")),
        };
        let text = required(frame, "destination")?;
        let option = |name: &str| {
            let mut options = split_options(text).1.split('&');
            let in_name = options
                .find_map(|pair| pair.strip_prefix("consumer.")?.strip_prefix(name)?.strip_prefix('='));
            frame.get(&format!("activemq.{name}")).or(in_name)
        };
        let prefetch = number("activemq.prefetchSize", option("prefetchSize"))?.unwrap_or(USUAL_PREFETCH);
        if prefetch == 0 {
            return Err(invalid(
                "activemq.prefetchSize must be at least 1, since STOMP cannot ask for a message",
            ));
        }
        let selector = frame.get("selector").filter(|selector| !selector.trim().is_empty());
        let consumer = ConsumerId(self.next_number());
        let wanted = command::Subscription {
            name: format!("{}:1:{}", self.id, consumer.0),
            selector: selector.map(|selector| format!("{CONVERT_STRINGS}{selector}")),
            durable: durable_name(frame),
            prefetch: prefetch.min(u16::MAX.into()) as u32,
            priority: number("activemq.priority", option("priority"))?.unwrap_or(0),
            exclusive: flag("activemq.exclusive", option("exclusive"))?,
            no_local: flag("activemq.noLocal", option("noLocal"))?,
            browser: frame.get("browser") == Some("true"),
            destination: self.names.read(text)?,
        };
        let wants_transformation = frame.get("transformation").is_some();
        let subscription = Subscription::new(id, wanted.destination.clone(), mode, wants_transformation);
        self.subscriptions.add(consumer, subscription);
        Ok((Purpose::Subscribe(consumer), Command::AddConsumer { consumer, subscription: wanted.into() }))
    }

    fn unsubscribe(&mut self, frame: &Frame) -> Translated {
        if let Some(name) = durable_name(frame) {
            return Ok((Purpose::Plain, Command::Unsubscribe { name }));
        }
        let consumer = match self.subscription_id(frame)? {
            Some(id) => self.subscriptions.with_id(id),
            None => self.subscriptions.to(&self.names.read(required(frame, "destination")?)?),
        };
        let consumer = consumer.ok_or_else(|| invalid("this connection has no such subscription"))?;
        Ok((Purpose::Plain, self.remove(consumer)))
    }

    fn begin(&mut self, frame: &Frame) -> Translated {
        let name = required(frame, "transaction")?.to_owned();
        if self.transactions.contains_key(&name) {
            return Err(invalid(format!("the transaction {name:?} has already begun")));
        }
        let number = self.next_number();
        self.transactions.insert(name.clone(), Transaction { number, acknowledged: Vec::new() });
        Ok((Purpose::Begin(name, number), Command::Begin(TransactionId::Local(number))))
    }

    fn end(&mut self, frame: &Frame) -> Translated {
        let name = required(frame, "transaction")?;
        let Transaction { number, acknowledged } =
            self.transactions.remove(name).ok_or_else(|| not_begun(name))?;
        let transaction = TransactionId::Local(number);
        if frame.verb == Verb::Commit {
            return Ok((Purpose::Commit(acknowledged), Command::Commit { transaction, one_phase: true }));
        }
        self.subscriptions.restore(acknowledged);
        Ok((Purpose::Plain, Command::Rollback(transaction)))
    }
}
