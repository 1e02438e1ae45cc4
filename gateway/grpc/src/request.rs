//! A session's requests as the core's commands, and refusals as replies. No I/O.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use ferrymq_core::command::{
    Client, Command, ConsumerId, LaneId, Outcome, Rejection, Seen, Span, Subscription, TransactionId,
};
use ferrymq_core::message::{Envelope, MessageId};
use ferrymq_core::{Refusal, Sequence, Timestamp};
use ferrymq_proto::client as pb;
use ferrymq_proto::client::refusal::Code;
use ferrymq_proto::client::request::Kind;

use crate::message::{self, destination, header, optional_header};

const USUAL_CREDIT: u32 = 100;

/// A request that the core never sees.
pub(crate) struct Refused {
    pub id: u64,
    /// The one that must now fail, or 0.
    pub transaction: u64,
    pub refusal: Refusal,
}

pub(crate) struct Translator {
    /// As the client gave it; may be empty.
    session_id: String,
    /// Names this one stream.
    unique: String,
    unnumbered: u64,
    last_subscription: Option<u64>,
}

impl Translator {
    pub fn open(open: pb::Open, peer: SocketAddr) -> Result<(Self, Command), Refusal> {
        let unique = format!("ID:ferrymq-{:016x}-{}", fastrand::u64(..), now().0);
        let session_id = header("the session id", open.session_id)?;
        let client = Client {
            id: if session_id.is_empty() { unique.clone() } else { session_id.clone() },
            client_id: optional_header("the client id", open.client_id)?,
            user: optional_header("the user", open.user)?,
            address: peer.to_string(),
            protocol: "grpc",
            reconnects: !session_id.is_empty(),
            resumed: open.resumed,
            ..Client::default()
        };
        Ok((Self { session_id, unique, unnumbered: 0, last_subscription: None }, Command::Open(client)))
    }

    pub fn translate(&mut self, request: pb::Request) -> Result<(u64, Command), Refused> {
        let pb::Request { id, kind } = request;
        let transaction = match &kind {
            Some(Kind::Publish(publish)) => publish.transaction,
            Some(Kind::Settle(settle)) => settle.transaction,
            _ => 0,
        };
        self.command(kind).map(|command| (id, command)).map_err(|refusal| Refused {
            id,
            transaction,
            refusal,
        })
    }

    fn command(&mut self, kind: Option<Kind>) -> Result<Command, Refusal> {
        let named = |number| transaction(number).ok_or_else(|| invalid("a transaction's number cannot be 0"));
        let kind =
            kind.ok_or_else(|| invalid("the request is empty, or of a kind that this version lacks"))?;
        Ok(match kind {
            Kind::Open(_) => return Err(invalid("the session is already open")),
            Kind::Publish(publish) => self.publish(publish)?,
            Kind::Subscribe(subscribe) => self.subscribe(subscribe)?,
            Kind::Credit(pb::Credit { subscription, credit }) => {
                Command::SetPrefetch { consumer: ConsumerId(subscription), prefetch: credit }
            }
            Kind::Settle(settlement) => settle(settlement)?,
            Kind::Cancel(pb::Cancel { subscription, seen_tag }) => {
                let seen = match seen_tag {
                    None => Seen::Unknown,
                    Some(0) => Seen::None,
                    Some(tag) => Seen::Through(Sequence(tag)),
                };
                Command::RemoveConsumer { consumer: ConsumerId(subscription), seen }
            }
            Kind::Begin(number) => Command::Begin(named(number)?),
            Kind::Commit(number) => Command::Commit { transaction: named(number)?, one_phase: true },
            Kind::Rollback(number) => Command::Rollback(named(number)?),
            Kind::Unsubscribe(name) => Command::Unsubscribe { name: header("the name", name)? },
            Kind::CreateDestination(name) => Command::CreateDestination(destination(&name)?),
            Kind::DeleteDestination(name) => Command::DeleteDestination(destination(&name)?),
        })
    }

    fn publish(&mut self, publish: pb::Publish) -> Result<Command, Refusal> {
        let id = match publish.sequence {
            0 => {
                self.unnumbered += 1;
                MessageId { producer: self.unique.clone(), sequence: self.unnumbered, text: None }
            }
            _ if self.session_id.is_empty() => return Err(invalid("a sequence needs a session_id in Open")),
            sequence => MessageId { producer: self.session_id.clone(), sequence, text: None },
        };
        let now = now();
        let message = publish.message.ok_or_else(|| invalid("the publish has no message"))?;
        let mut message = message::from_wire(message, id, now)?;
        if publish.ttl_ms > 0 {
            message.head.expires = Some(now + Duration::from_millis(publish.ttl_ms));
        }
        let envelope = Envelope::seal(message);
        let message = Box::new(if publish.mandatory { envelope.mandatory() } else { envelope });
        Ok(Command::Send { lane: LaneId(0), transaction: transaction(publish.transaction), message })
    }

    fn subscribe(&mut self, subscribe: pb::Subscribe) -> Result<Command, Refusal> {
        let number = subscribe.subscription;
        if let Some(last) = self.last_subscription.filter(|last| number <= *last) {
            return Err(invalid(&format!("the next subscription's number must be greater than {last}")));
        }
        self.last_subscription = Some(number);
        let subscription = Subscription {
            name: format!("{}:1:{number}", self.unique),
            destination: destination(&subscribe.destination)?,
            selector: optional_header("the selector", subscribe.selector)?,
            durable: optional_header("the durable name", subscribe.durable)?,
            prefetch: subscribe.credit.unwrap_or(USUAL_CREDIT),
            priority: (subscribe.priority.try_into())
                .map_err(|_| invalid("a subscription's priority is from -128 to 127"))?,
            exclusive: subscribe.exclusive,
            no_local: subscribe.no_local,
            browser: false,
        };
        Ok(Command::AddConsumer { consumer: ConsumerId(number), subscription: subscription.into() })
    }
}

fn settle(settle: pb::Settle) -> Result<Command, Refusal> {
    use pb::settle::Outcome::{Ack, Nack, Reject};
    let outcome = match (settle.outcome.try_into(), transaction(settle.transaction), settle.cause.is_empty())
    {
        (Ok(Ack), transaction, true) => Outcome::Consumed(transaction),
        (Ok(Nack), None, true) => Outcome::Released,
        (Ok(Reject), None, _) => {
            Outcome::Rejected(Rejection { cause: header("the cause", settle.cause)?, ..Rejection::default() })
        }
        (Ok(_), ..) => return Err(invalid("only ACK takes a transaction, and only REJECT a cause")),
        (Err(_), ..) => return Err(invalid("the outcome is not ACK, NACK or REJECT")),
    };
    let (consumer, span) = (ConsumerId(settle.subscription), Span::One(Sequence(settle.tag)));
    Ok(Command::Settle { consumer, span, outcome })
}

pub(crate) fn transaction(number: u64) -> Option<TransactionId> {
    (number != 0).then_some(TransactionId::Local(number))
}

fn invalid(reason: &str) -> Refusal {
    Refusal::IllegalState(reason.to_owned())
}

fn now() -> Timestamp {
    Timestamp(0) + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub(crate) fn reply(id: u64, refusal: Option<Refusal>) -> pb::response::Kind {
    let refusal =
        refusal.map(|refusal| pb::Refusal { code: code(&refusal).into(), reason: refusal.to_string() });
    pb::response::Kind::Reply(pb::Reply { id, refusal })
}

fn code(refusal: &Refusal) -> Code {
    match refusal {
        Refusal::IllegalState(_) | Refusal::Forbidden(_) => Code::InvalidRequest,
        Refusal::Denied(_) => Code::PermissionDenied,
        Refusal::InvalidDestination(_) => Code::InvalidDestination,
        Refusal::InvalidSelector(_) => Code::InvalidSelector,
        Refusal::InvalidMessage(_) => Code::InvalidMessage,
        Refusal::Unroutable(_) => Code::Unroutable,
        Refusal::Full { .. } => Code::Full,
        Refusal::OverLimit(_) => Code::OverLimit,
        Refusal::InUse(_) | Refusal::Locked(_) | Refusal::ClientIdInUse { .. } => Code::InUse,
        Refusal::RolledBack(_) | Refusal::UnknownTransaction => Code::RolledBack,
    }
}
