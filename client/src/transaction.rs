//! Sends and acks that happen together or not at all. A transaction lives on one connection and is never replayed.

use std::collections::VecDeque;

use ferrymq_proto::client as pb;
use ferrymq_proto::client::request::Kind;
use ferrymq_proto::client::settle::Outcome;
use futures_util::FutureExt;
use tokio::sync::OwnedSemaphorePermit;

use crate::consumer::Receipt;
use crate::state::{Generation, OnLoss};
use crate::{Client, Confirm, Delivery, Error, Message};

/// From [`Client::begin`]. Dropping it rolls it back. After a rollback, what it acked is delivered again.
///
/// ```no_run
/// # use ferrymq_client::{Client, Consumer, Error, Message};
/// # async fn run(client: Client, mut orders: Consumer) -> Result<(), Error> {
/// let order = orders.recv().await?;
/// let mut transaction = client.begin().await?;
/// transaction.send(Message::new("invoices", order.message.body.clone())).await?;
/// transaction.ack(order);
/// transaction.commit().await
/// # }
/// ```
#[derive(Debug)]
#[must_use = "a transaction that is dropped is rolled back"]
pub struct Transaction {
    client: Client,
    number: u64,
    connection: Generation,
    sends: VecDeque<Confirm>,
    acked: Vec<Receipt>,
    /// Why it cannot commit.
    doomed: Option<Error>,
    is_open: bool,
}

impl Transaction {
    pub(crate) async fn begin(client: &Client, connection: Generation) -> Result<Self, Error> {
        let number = client.state().next_number();
        let transaction = Self {
            client: client.clone(),
            number,
            connection,
            sends: VecDeque::new(),
            acked: Vec::new(),
            doomed: None,
            is_open: true,
        };
        transaction.ask(Kind::Begin(number), Error::interrupted(), None)?.await.map(|()| transaction)
    }

    /// Queues the message without waiting for the broker. If it is refused, a later send or the commit fails with
    /// [`Error::RolledBack`].
    pub async fn send(&mut self, message: Message) -> Result<(), Error> {
        let publish = pb::Publish { transaction: self.number, ..message.into_wire() };
        let room = self.client.room_for(&publish).await?;
        while let Some(answer) = self.sends.front_mut().and_then(FutureExt::now_or_never) {
            self.sends.pop_front();
            self.note(answer);
        }
        self.doomed.clone().map_or(Ok(()), Err)?;
        self.sends.push_back(self.ask(Kind::Publish(publish), Error::interrupted(), Some(room))?);
        Ok(())
    }

    /// Consumes the message when the transaction commits. It must have come to the same client.
    pub fn ack(&mut self, delivery: Delivery) {
        let (receipt, is_ours) = (delivery.receipt, delivery.client.is(&self.client));
        let state = self.client.state();
        if is_ours && receipt.is_held(&state) && state.connection() == Some(self.connection) {
            state.tell(Kind::Settle(pb::Settle { transaction: self.number, ..receipt.settle(Outcome::Ack) }));
            self.acked.push(receipt);
        } else {
            drop(state);
            delivery.nack();
            self.doomed.get_or_insert(rolled_back("it acked a message that its connection does not hold"));
        }
    }

    /// Returns once everything is durable.
    ///
    /// # Errors
    /// [`Error::OutcomeUnknown`] if the connection is lost while the commit is under way: then all of it has happened
    /// or none. To repeat such a transaction safely, give its messages a [`Message::deduplication_key`]. Any earlier
    /// loss is [`Error::RolledBack`].
    pub async fn commit(mut self) -> Result<(), Error> {
        // A message that was too large to send is one that the broker has not heard of.
        while let Some(send) = self.sends.pop_front() {
            self.note(send.await);
        }
        self.doomed.take().map_or(Ok(()), Err)?;
        let answer = self.ask(Kind::Commit(self.number), Error::OutcomeUnknown, None)?;
        self.is_open = false;
        answer.await.inspect(|()| self.acked.clear())
    }

    /// The same as dropping it.
    pub fn rollback(self) {}

    fn note(&mut self, answer: Result<(), Error>) {
        match answer {
            _ if self.doomed.is_some() => {}
            Err(Error::Refused { reason, .. }) => self.doomed = Some(rolled_back(&reason)),
            answer => self.doomed = answer.err(),
        }
    }

    fn ask(&self, kind: Kind, on_loss: Error, room: Option<OwnedSemaphorePermit>) -> Result<Confirm, Error> {
        let mut state = self.client.state();
        if state.connection() != Some(self.connection) {
            return Err(Error::interrupted());
        }
        Ok(Confirm(state.ask(kind, OnLoss::Fail(on_loss), room)))
    }
}

fn rolled_back(reason: &str) -> Error {
    Error::RolledBack(format!("the transaction was rolled back: {reason}"))
}

impl Drop for Transaction {
    fn drop(&mut self) {
        let state = self.client.state();
        if state.connection() != Some(self.connection) {
            return;
        }
        if self.is_open {
            state.tell(Kind::Rollback(self.number));
        }
        // Every send was answered before a commit, so these cannot overtake it; if it succeeds they match nothing.
        self.acked.iter().for_each(|receipt| state.tell(Kind::Settle(receipt.settle(Outcome::Nack))));
    }
}
