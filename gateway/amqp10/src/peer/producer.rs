//! Links on which the client sends: credit, the frames of a message, and its outcome.

use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use fe2o3_amqp_types::definitions::{AmqpError, LinkError, Role as Side};
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Outcome, Rejected};
use fe2o3_amqp_types::performatives::{Disposition, Transfer};
use fe2o3_amqp_types::transaction::{Declared, TransactionId as WireId, TransactionalState};
use ferrymq_core::Destination;
use ferrymq_core::command::{Command, LaneId, ProducerId, TransactionId};
use ferrymq_core::message::{Envelope, MessageId};

use super::{LinkId, Peer, Purpose, Role};
use crate::{Fault, message, now};

/// How many of a link's messages may be on their way or unanswered.
const CREDIT: u32 = 1000;
/// As the specification has it.
const TRANSACTION_ID_BYTES_MAX: usize = 32;
const PRODUCER_BYTES_MAX: usize = 256;

pub(super) enum Addressee {
    /// `None` if each message names its own.
    Node(Option<Destination>),
    Coordinator,
}

pub(super) struct Producer {
    addressee: Addressee,
    /// The client's name for it, if its messages' ids are that and a number.
    name: Option<Arc<str>>,
    pub count: u32,
    pub credit: u32,
    unanswered: u32,
    /// A message whose last frame is still to come.
    assembly: Option<(Receipt, BytesMut)>,
}

/// What it takes to answer a transfer.
pub(super) struct Receipt {
    pub link: LinkId,
    delivery: u32,
    is_settled: bool,
    transaction: Option<WireId>,
}

/// Qpid JMS names a link `qpid-jms:sender:PRODUCER:ADDRESS`. The producer is a unique text and the numbers of the
/// connection, the session and itself, and is the same after a reconnect.
fn jms_producer(link_name: &str) -> Option<Arc<str>> {
    let segments = Vec::from_iter(link_name.strip_prefix("qpid-jms:sender:")?.split(':'));
    let start = segments.windows(3).position(|three| three.iter().all(|it| it.parse::<u64>().is_ok()))?;
    Some(segments[..start + 3].join(":")).filter(|name| name.len() <= PRODUCER_BYTES_MAX).map(Arc::from)
}

/// The number in an id `PRODUCER-NUMBER`, by which the core knows a resend.
fn jms_sequence(producer: &str, id: &MessageId) -> Option<u64> {
    let number = id.text.as_deref()?.strip_prefix(producer)?.strip_prefix('-')?;
    number.parse::<i64>().ok()?.try_into().ok()
}

impl Producer {
    pub fn new(addressee: Addressee, count: u32, link_name: &str) -> Self {
        Self { addressee, name: jms_producer(link_name), count, credit: 0, unanswered: 0, assembly: None }
    }

    /// Counts a new delivery against the credit.
    fn admit(&mut self, link: LinkId, transfer: &Transfer) -> Result<Receipt, Fault> {
        let no_id =
            || Fault::new(AmqpError::InvalidField, "the first transfer of a message needs a delivery-id");
        let delivery = transfer.delivery_id.ok_or_else(no_id)?;
        if transfer.message_format.is_some_and(|format| format != 0) {
            return Err(Fault::new(AmqpError::NotImplemented, "the only message-format is 0"));
        }
        let no_credit = || Fault::new(LinkError::TransferLimitExceeded, "the link has no credit left");
        self.credit = self.credit.checked_sub(1).ok_or_else(no_credit)?;
        (self.count, self.unanswered) = (self.count.wrapping_add(1), self.unanswered + 1);
        Ok(Receipt { link, delivery, is_settled: false, transaction: None })
    }
}

impl Peer {
    pub(super) fn transfer(&mut self, channel: u16, transfer: Transfer, payload: Bytes) -> Result<(), Fault> {
        let session = self.session(channel)?;
        session.next_incoming = session.next_incoming.wrapping_add(1);
        let id = session.link(&transfer.handle)?;
        let transaction = match &transfer.state {
            Some(DeliveryState::TransactionalState(state)) => Some(state.txn_id.clone()),
            _ => None,
        };
        if transaction.as_ref().is_some_and(|id| id.len() > TRANSACTION_ID_BYTES_MAX) {
            let text = format!("a transaction's id has at most {TRANSACTION_ID_BYTES_MAX} bytes");
            return Err(Fault::undecodable(text));
        }
        if let Err(fault) = self.assemble(id, &transfer, transaction.clone(), payload) {
            self.doom(transaction.as_ref(), &fault);
            self.expel(id, fault);
        }
        Ok(())
    }

    /// A fault here ends the link.
    fn assemble(
        &mut self,
        id: LinkId,
        transfer: &Transfer,
        transaction: Option<WireId>,
        payload: Bytes,
    ) -> Result<(), Fault> {
        let Some(Role::Producer(producer)) = self.links.get_mut(&id).map(|link| &mut link.role) else {
            return Err(Fault::new(
                AmqpError::IllegalState,
                "the link is not one that the client can send on",
            ));
        };
        let (mut receipt, mut bytes) = match producer.assembly.take() {
            Some(assembly) => assembly,
            None => (producer.admit(id, transfer)?, BytesMut::new()),
        };
        self.assembling_bytes -= bytes.len();
        receipt.is_settled |= transfer.settled == Some(true);
        receipt.transaction = transaction.or(receipt.transaction);
        let (size, limit) = (bytes.len() + payload.len(), self.terms.message_bytes_max);
        let fault = if transfer.delivery_id.is_some_and(|delivery| delivery != receipt.delivery) {
            Some(Fault::new(AmqpError::InvalidField, "a message began before the one before it had ended"))
        } else if size > limit {
            let text = format!("the message has more than {limit} bytes, the broker's limit");
            Some(Fault::new(LinkError::MessageSizeExceeded, text))
        } else if transfer.more && self.assembling_bytes + size > 2 * limit {
            let text =
                format!("the connection's unfinished messages have more than {} bytes together", 2 * limit);
            Some(Fault::new(AmqpError::ResourceLimitExceeded, text))
        } else {
            None
        };
        if let Some(fault) = fault {
            self.doom(receipt.transaction.as_ref(), &fault);
            return Err(fault);
        }
        if transfer.aborted {
            self.answer(&Receipt { is_settled: true, ..receipt }, Ok(None));
            return Ok(());
        }
        let payload = if bytes.is_empty() && !transfer.more {
            payload
        } else {
            bytes.extend_from_slice(&payload);
            if transfer.more {
                self.assembling_bytes += size;
                producer.assembly = Some((receipt, bytes));
                return Ok(());
            }
            bytes.freeze()
        };
        let Addressee::Node(target) = &producer.addressee else {
            self.coordinate(receipt, &payload);
            return Ok(());
        };
        let (target, name) = (target.clone(), producer.name.clone());
        match self.send_command(&receipt, target.as_ref(), name.as_deref(), &payload) {
            Ok(command) => self.ask(Purpose::Transfer(receipt), command),
            Err(fault) => {
                self.doom(receipt.transaction.as_ref(), &fault);
                self.answer(&receipt, Err(fault));
            }
        }
        Ok(())
    }

    fn send_command(
        &mut self,
        receipt: &Receipt,
        target: Option<&Destination>,
        producer: Option<&str>,
        payload: &Bytes,
    ) -> Result<Command, Fault> {
        let transaction = receipt.transaction.as_ref().map(|id| self.open_transaction(id)).transpose()?;
        let id =
            MessageId { producer: format!("{}:1:1", self.terms.id), sequence: self.sent + 1, text: None };
        let mut message = message::from_wire(payload, target, id, now())?;
        if let Some((claimed, user)) = message.head.user.as_ref().zip(self.terms.user.as_ref())
            && claimed != user
        {
            let text = format!("the message's user-id is {claimed:?}, but the connection's user is {user:?}");
            return Err(Fault::new(AmqpError::UnauthorizedAccess, text));
        }
        let id = &mut message.head.id;
        match producer.and_then(|name| Some((name, jms_sequence(name, id)?))) {
            Some((name, sequence)) => (id.producer, id.sequence) = (name.to_owned(), sequence),
            None => self.sent += 1,
        }
        Ok(Command::Send {
            lane: LaneId(receipt.link),
            transaction: transaction.map(TransactionId::Local),
            message: Box::new(Envelope::seal(message)),
        })
    }

    /// Gives a transfer its outcome. Only a declaration has more to say than that it is accepted.
    pub(super) fn answer(&mut self, receipt: &Receipt, result: Result<Option<Declared>, Fault>) {
        let Some(link) = self.links.get_mut(&receipt.link).filter(|_| self.failure.is_none()) else { return };
        let (channel, delivery) = (link.channel, receipt.delivery);
        if let Role::Producer(producer) = &mut link.role {
            producer.unanswered -= 1;
        }
        let state = match (result, &receipt.transaction) {
            // The client wants no outcome, so only the end of the link can bring the news.
            (Err(fault), _) if receipt.is_settled => return self.expel(receipt.link, fault),
            (Ok(_), _) if receipt.is_settled => None,
            (Ok(Some(declared)), _) => Some(DeliveryState::Declared(declared)),
            (Ok(None), None) => {
                match &mut self.accepted {
                    Some((own, _, last)) if *own == channel && last.checked_add(1) == Some(delivery) => {
                        *last = delivery
                    }
                    _ => {
                        self.flush_accepted();
                        self.accepted = Some((channel, delivery, delivery));
                    }
                }
                None
            }
            (Err(fault), None) => Some(DeliveryState::Rejected(Rejected { error: Some(fault.into()) })),
            (result, Some(id)) => {
                let rejected = |fault: Fault| Outcome::Rejected(Rejected { error: Some(fault.into()) });
                let outcome = result.map_or_else(rejected, |_| Outcome::Accepted(Accepted {}));
                Some(DeliveryState::TransactionalState(TransactionalState {
                    txn_id: id.clone(),
                    outcome: Some(outcome),
                }))
            }
        };
        if state.is_some() {
            self.flush_accepted();
            self.settle_with_client(channel, Side::Receiver, delivery, delivery, state);
        }
        self.renew_credit(receipt.link);
    }

    pub(super) fn flush_accepted(&mut self) {
        if let Some((channel, first, last)) = self.accepted.take() {
            self.settle_with_client(
                channel,
                Side::Receiver,
                first,
                last,
                Some(DeliveryState::Accepted(Accepted {})),
            );
        }
    }

    pub(super) fn settle_with_client(
        &mut self,
        channel: u16,
        role: Side,
        first: u32,
        last: u32,
        state: Option<DeliveryState>,
    ) {
        let last = Some(last).filter(|&last| last != first);
        self.output
            .frame(channel, &Disposition { role, first, last, settled: true, state, batchable: false });
    }

    /// Credit comes back as the core answers, so a held producer runs out of it.
    pub(super) fn renew_credit(&mut self, id: LinkId) {
        if let Some(link) = self.links.get_mut(&id)
            && let Role::Producer(producer) = &mut link.role
            && producer.credit + producer.unanswered <= CREDIT / 2
            && let Some(session) = self.sessions.get(&link.channel)
        {
            producer.credit = CREDIT - producer.unanswered;
            self.output
                .frame(link.channel, &session.link_flow(&link.handle, producer.count, producer.credit));
        }
    }

    pub(super) fn remove_producer(&mut self, id: LinkId, producer: Producer) -> Vec<Command> {
        self.assembling_bytes -= producer.assembly.map_or(0, |(_, bytes)| bytes.len());
        match producer.addressee {
            Addressee::Node(_) => vec![Command::RemoveProducer(ProducerId(id))],
            Addressee::Coordinator => {
                self.roll_back_all(id);
                Vec::new()
            }
        }
    }
}
