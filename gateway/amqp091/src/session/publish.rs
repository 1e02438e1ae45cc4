//! Publishing: confirms, returns and transactions.

use std::collections::BTreeSet;

use amq_protocol::protocol::basic::{self, AMQPMethod as Basic};
use amq_protocol::protocol::{AMQPClass, BasicProperties, confirm, tx};
use bytes::Bytes;
use ferrymq_core::command::{Command, Reply, TransactionId};
use ferrymq_core::message::Envelope;
use ferrymq_core::{DestinationKind, Refusal};

use super::channel::{Awaited, Channel, Step};
use super::consume::DIRECT_REPLY_TO;
use super::shared::Shared;
use crate::exception::{Code, Exception, MethodId};
use crate::message;
use crate::table::short;

pub(super) const BASIC_PUBLISH: MethodId = (60, 40);
const NO_ROUTE: u16 = 312;
/// Beyond this, the returns of a transaction go out before its commit.
const RETURNING_BYTES_MAX: usize = 16 << 20;

pub(super) struct Publication {
    pub publish: basic::Publish,
    pub properties: BasicProperties,
    pub body: Bytes,
}

#[derive(Default)]
pub(super) struct Publishing {
    mode: Mode,
    /// Counts from `confirm.select`.
    last_number: u64,
    unanswered: BTreeSet<u64>,
    /// The last publish before the last rollback. What becomes of those is nothing to a later transaction.
    last_rolled_back: u64,
    /// A confirm that has been put off, and whether it stands for several.
    confirmed: Option<(u64, bool)>,
}

#[derive(Default)]
enum Mode {
    #[default]
    Plain,
    Confirms,
    Transactions(Transaction),
}

#[derive(Default)]
struct Transaction {
    /// Once the core knows of it.
    id: Option<TransactionId>,
    /// Why it cannot commit.
    refusal: Option<Refusal>,
    /// Each as its frames.
    returns: Vec<u8>,
}

impl Publishing {
    pub fn is_answered(&self) -> bool {
        self.unanswered.is_empty()
    }

    pub fn is_transacted(&self) -> bool {
        matches!(self.mode, Mode::Transactions(_))
    }

    fn transaction(&mut self) -> Result<&mut Transaction, Exception> {
        match &mut self.mode {
            Mode::Transactions(transaction) => Ok(transaction),
            _ => Err(Code::PreconditionFailed.because("channel is not transactional")),
        }
    }
}

impl Transaction {
    fn begun(&mut self, shared: &mut Shared) -> TransactionId {
        let begin = || {
            let id = TransactionId::Local(shared.new_id());
            shared.tell(Command::Begin(id.clone()));
            id
        };
        self.id.get_or_insert_with(begin).clone()
    }

    fn take_returns(&mut self, shared: &mut Shared) -> Vec<u8> {
        shared.returning_bytes -= self.returns.len();
        std::mem::take(&mut self.returns)
    }
}

impl Channel {
    pub fn publish(&mut self, shared: &mut Shared, publication: Box<Publication>) -> Result<(), Exception> {
        self.try_publish(shared, publication).map_err(|exception| exception.during(BASIC_PUBLISH))
    }

    fn try_publish(
        &mut self,
        shared: &mut Shared,
        mut publication: Box<Publication>,
    ) -> Result<(), Exception> {
        let Publication { publish, properties, body } = &mut *publication;
        if publish.immediate {
            return Err(Code::NotImplemented.because("immediate=true"));
        }
        let user = &shared.terms.user;
        if let Some(claimed) = properties.user_id().as_ref().filter(|claimed| claimed.as_str() != user) {
            let text = format!("user_id property set to '{claimed}' but authenticated user was '{user}'");
            return Err(Code::PreconditionFailed.because(text));
        }
        if properties.reply_to().as_ref().is_some_and(|name| name.as_str() == DIRECT_REPLY_TO) {
            let missing = || Code::PreconditionFailed.because("fast reply consumer does not exist");
            *properties = std::mem::take(properties)
                .with_reply_to(short(self.consumers.reply_queue().ok_or_else(missing)?));
        }
        let message =
            message::from_wire(publish, properties, body.clone(), shared.new_message_id(), shared.now)?;
        // A temporary destination that has gone is then unroutable, rather than an error.
        let is_mandatory =
            publish.mandatory || message.head.destination.kind == DestinationKind::TemporaryQueue;
        let envelope = Envelope::seal(message);
        let message = Box::new(if is_mandatory { envelope.returnable() } else { envelope });

        let publishing = &mut self.publishing;
        let transaction = publishing.transaction().ok().map(|transaction| transaction.begun(shared));
        publishing.last_number += 1;
        publishing.unanswered.insert(publishing.last_number);
        let returnable = publish.mandatory.then_some(publication);
        let awaited = Awaited::Publish { number: publishing.last_number, returnable };
        shared.ask(self.number, self.lane, awaited, Command::Send { lane: self.lane, transaction, message });
        Ok(())
    }

    pub fn published(
        &mut self,
        shared: &mut Shared,
        number: u64,
        returnable: Option<Box<Publication>>,
        result: Result<Reply, Refusal>,
    ) -> Result<(), Exception> {
        self.publishing.unanswered.remove(&number);
        let is_rolled_back = number <= self.publishing.last_rolled_back;
        match (result, &mut self.publishing.mode) {
            (Ok(_), _) => {}
            (Err(Refusal::Unroutable(_) | Refusal::Full { .. }), _) if is_rolled_back => {}
            (Err(Refusal::Unroutable(_)), _) => {
                returnable.into_iter().for_each(|one| self.give_return(shared, *one))
            }
            (Err(Refusal::Full { .. }), Mode::Plain) => {}
            (Err(Refusal::Full { .. }), Mode::Confirms) => {
                let nack = basic::Nack { delivery_tag: number, multiple: false, requeue: false };
                shared.output.method(self.number, AMQPClass::Basic(Basic::Nack(nack)));
                return Ok(());
            }
            (Err(full @ Refusal::Full { .. }), Mode::Transactions(transaction)) => {
                transaction.refusal = Some(full)
            }
            (Err(refusal), _) => return Err(Exception::from(refusal).during(BASIC_PUBLISH)),
        }
        let Publishing { mode: Mode::Confirms, unanswered, confirmed, .. } = &mut self.publishing else {
            return Ok(());
        };
        if unanswered.first().is_none_or(|&oldest| oldest > number) {
            *confirmed = Some((number, confirmed.is_some()));
            shared.unflushed.insert(self.number);
        } else {
            self.confirm(shared, number, false);
        }
        Ok(())
    }

    fn confirm(&self, shared: &mut Shared, delivery_tag: u64, multiple: bool) {
        shared
            .output
            .method(self.number, AMQPClass::Basic(Basic::Ack(basic::Ack { delivery_tag, multiple })));
    }

    pub fn flush_confirms(&mut self, shared: &mut Shared) {
        if let Some((number, multiple)) = self.publishing.confirmed.take() {
            self.confirm(shared, number, multiple);
        }
    }

    fn give_return(&mut self, shared: &mut Shared, Publication { publish, properties, body }: Publication) {
        let basic::Publish { exchange, routing_key, .. } = publish;
        let method =
            basic::Return { reply_code: NO_ROUTE, reply_text: "NO_ROUTE".into(), exchange, routing_key };
        let start = shared.output.unwritten().len();
        shared.output.method(self.number, AMQPClass::Basic(Basic::Return(method)));
        shared.output.content(self.number, message::returned(&properties), &body);
        if let Mode::Transactions(transaction) = &mut self.publishing.mode
            && shared.returning_bytes + body.len() < RETURNING_BYTES_MAX
        {
            let frames = shared.output.take_back(start);
            shared.returning_bytes += frames.len();
            transaction.returns.extend(frames);
        }
    }

    pub fn select_confirms(&mut self, shared: &mut Shared, nowait: bool) -> Result<Step, Exception> {
        match self.publishing.mode {
            Mode::Plain => self.publishing = Publishing { mode: Mode::Confirms, ..Publishing::default() },
            Mode::Confirms => {}
            Mode::Transactions(_) => {
                return Err(Code::PreconditionFailed.because("cannot switch from tx to confirm mode"));
            }
        }
        if nowait {
            return Ok(None);
        }
        self.answer(shared, AMQPClass::Confirm(confirm::AMQPMethod::SelectOk(confirm::SelectOk {})))
    }

    pub fn select_transactions(&mut self, shared: &mut Shared) -> Result<Step, Exception> {
        match self.publishing.mode {
            Mode::Plain => self.publishing.mode = Mode::Transactions(Transaction::default()),
            Mode::Confirms => {
                return Err(Code::PreconditionFailed.because("cannot switch from confirm to tx mode"));
            }
            Mode::Transactions(_) => {}
        }
        self.answer(shared, AMQPClass::Tx(tx::AMQPMethod::SelectOk(tx::SelectOk {})))
    }

    pub fn commit(&mut self, shared: &mut Shared) -> Result<Step, Exception> {
        let transaction = self.publishing.transaction()?;
        if let Some(refusal) = &transaction.refusal {
            return Err(
                Code::PreconditionFailed.because(format!("the transaction was rolled back: {refusal}"))
            );
        }
        let id = transaction.begun(shared);
        transaction.id = None;
        let returns = transaction.take_returns(shared);
        shared.output.put_back(&returns);
        self.settle_deferred(shared, &id);
        let commit_ok = AMQPClass::Tx(tx::AMQPMethod::CommitOk(tx::CommitOk {}));
        Ok(Some((
            Awaited::Done(Some(Box::new(commit_ok))),
            Command::Commit { transaction: id, one_phase: true },
        )))
    }

    pub fn rollback(&mut self, shared: &mut Shared) -> Result<Step, Exception> {
        self.publishing.transaction()?;
        self.abandon_transaction(shared);
        self.answer(shared, AMQPClass::Tx(tx::AMQPMethod::RollbackOk(tx::RollbackOk {})))
    }

    pub fn abandon_transaction(&mut self, shared: &mut Shared) {
        let Ok(transaction) = self.publishing.transaction() else { return };
        transaction.take_returns(shared);
        std::mem::take(transaction).id.into_iter().for_each(|id| shared.tell(Command::Rollback(id)));
        self.publishing.last_rolled_back = self.publishing.last_number;
        self.deliveries.restore_deferred();
    }
}
