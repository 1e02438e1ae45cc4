//! Local transactions: what a client sends to the coordinator.

use fe2o3_amqp_types::definitions::AmqpError;
use fe2o3_amqp_types::transaction::{Declare, Declared, Discharge, TransactionId as WireId};
use ferrymq_core::Refusal;
use ferrymq_core::command::{Command, Reply, TransactionId};

use super::consumer::Held;
use super::producer::Receipt;
use super::{LinkId, Peer, Purpose};
use crate::Fault;
use crate::message::Sections;

#[derive(Default)]
pub(super) struct Transaction {
    /// It ends with the link that declared it.
    coordinator: LinkId,
    pub consumed: Vec<Held>,
}

enum Order {
    Declare,
    Commit(u64),
    RollBack(u64),
}

impl Peer {
    pub(super) fn open_transaction(&self, id: &WireId) -> Result<u64, Fault> {
        let number = <[u8; 8]>::try_from(&id[..]).ok().map(u64::from_be_bytes);
        number
            .filter(|number| self.transactions.contains_key(number))
            .ok_or_else(|| Refusal::UnknownTransaction.into())
    }

    /// The gateway has refused a part of it, so it must not commit.
    pub(super) fn doom(&mut self, id: Option<&WireId>, fault: &Fault) {
        if let Some(Ok(number)) = id.map(|id| self.open_transaction(id)) {
            self.tell(Command::Doom {
                transaction: TransactionId::Local(number),
                reason: fault.description.clone(),
            });
        }
    }

    fn order(&self, payload: &[u8]) -> Result<Order, Fault> {
        match Sections::of(payload)?.value() {
            Some(value) if value.is_described_as(0x31, "amqp:declare:list") => match value.decode()? {
                Declare { global_id: None } => Ok(Order::Declare),
                _ => Err(Fault::new(AmqpError::NotImplemented, "transactions over AMQP are local")),
            },
            Some(value) if value.is_described_as(0x32, "amqp:discharge:list") => {
                let Discharge { txn_id, fail } = value.decode()?;
                self.open_transaction(&txn_id).map(if fail == Some(true) {
                    Order::RollBack
                } else {
                    Order::Commit
                })
            }
            _ => Err(Fault::undecodable("a coordinator takes only declare and discharge")),
        }
    }

    pub(super) fn coordinate(&mut self, receipt: Receipt, payload: &[u8]) {
        // The settlements that came before belong to the transaction.
        self.flush();
        match self.order(payload) {
            Ok(Order::Declare) => {
                let number = self.next_number();
                self.transactions
                    .insert(number, Transaction { coordinator: receipt.link, consumed: Vec::new() });
                self.ask(Purpose::Declare(receipt, number), Command::Begin(TransactionId::Local(number)));
            }
            Ok(Order::Commit(number)) => {
                let transaction = self.transactions.remove(&number).unwrap_or_default();
                let command = Command::Commit { transaction: TransactionId::Local(number), one_phase: true };
                self.ask(Purpose::Discharge(receipt, transaction), command);
            }
            Ok(Order::RollBack(number)) => {
                self.ask(Purpose::Transfer(receipt), Command::Rollback(TransactionId::Local(number)));
                self.undo(number);
            }
            Err(fault) => self.answer(&receipt, Err(fault)),
        }
    }

    fn undo(&mut self, number: u64) {
        let transaction = self.transactions.remove(&number).unwrap_or_default();
        self.redeliver(transaction.consumed);
    }

    pub(super) fn roll_back_all(&mut self, coordinator: LinkId) {
        let declared = self.transactions.iter().filter(|(_, it)| it.coordinator == coordinator);
        for number in Vec::from_iter(declared.map(|(&number, _)| number)) {
            self.flush();
            self.tell(Command::Rollback(TransactionId::Local(number)));
            self.undo(number);
        }
    }

    pub(super) fn declared(&mut self, receipt: &Receipt, number: u64, result: Result<Reply, Refusal>) {
        if result.is_err() {
            self.transactions.remove(&number);
        }
        let declared = Declared { txn_id: WireId::from(number.to_be_bytes().to_vec()) };
        self.answer(receipt, result.map(|_| Some(declared)).map_err(Fault::from));
    }

    pub(super) fn discharged(
        &mut self,
        receipt: &Receipt,
        transaction: Transaction,
        result: Result<Reply, Refusal>,
    ) {
        if result.is_err() {
            self.redeliver(transaction.consumed);
        }
        self.answer(receipt, result.map(|_| None).map_err(Fault::from));
    }
}
