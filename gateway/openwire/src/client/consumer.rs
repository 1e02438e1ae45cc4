//! Receiving and acknowledging messages.

use std::sync::Arc;

use ferrymq_core::Destination;
use ferrymq_core::command::Subscription;
use ferrymq_core::message::Message;
use tokio::sync::mpsc;

use super::driver::Driver;
use super::{ClientError, Transaction};
use crate::codec::{
    AckKind, Command, ConsumerId, MessageAck, MessageDispatch, MessageId, MessagePull, RemoveInfo,
};
use crate::message;

/// One that is dropped instead of closed keeps its prefetched messages until the connection ends.
pub struct Consumer {
    driver: Arc<Driver>,
    id: ConsumerId,
    destination: Destination,
    dispatches: mpsc::Receiver<MessageDispatch>,
    /// With a prefetch of 0, each message must be asked for.
    pulls: bool,
    is_pulling: bool,
    last_delivered: i64,
}

#[derive(Clone, Debug)]
pub struct Received {
    /// As the client that sent it wrote it: see [`super::text`].
    pub message: Message,
    /// How often it may have reached an application before.
    pub redeliveries: u32,
    /// When it came into its queue and when it was dispatched, in milliseconds by the clock of a broker that tells,
    /// as Classic does.
    pub broker_times: (i64, i64),
    id: Option<MessageId>,
    queue: Option<Destination>,
}

impl Received {
    /// The broker's number for this copy, the same when it is delivered again.
    pub fn broker_sequence(&self) -> i64 {
        self.id.as_ref().map_or(0, |id| id.broker_sequence)
    }
}

impl Consumer {
    pub(super) fn new(driver: Arc<Driver>, id: ConsumerId, subscription: &Subscription) -> Self {
        // Room for the whole prefetch and the end of a browse, so that an idle consumer holds up no response. Classic
        // widens the window by what an open transaction has acknowledged.
        let dispatches = driver.subscribe(id.value, 2 * subscription.prefetch as usize + 1);
        Self {
            driver,
            id,
            destination: subscription.destination.clone(),
            dispatches,
            pulls: subscription.prefetch == 0,
            is_pulling: false,
            last_delivered: RemoveInfo::NONE_DELIVERED,
        }
    }

    /// Waits for a message; `None` is the end of a browse. Cancel-safe. No more than the prefetch arrive until some
    /// are acknowledged, for a browser too.
    pub async fn next(&mut self) -> Result<Option<Received>, ClientError> {
        if self.pulls && !self.is_pulling {
            let (consumer, destination) = (self.id.clone(), Some(self.destination.clone()));
            self.driver.tell(MessagePull { consumer, destination, ..Default::default() }.into()).await?;
            self.is_pulling = true;
        }
        let dispatch = self.dispatches.recv().await.ok_or_else(|| self.driver.end())?;
        self.open(dispatch)
    }

    /// A message that has arrived already.
    pub fn try_next(&mut self) -> Result<Option<Received>, ClientError> {
        self.dispatches.try_recv().map_or(Ok(None), |dispatch| self.open(dispatch))
    }

    /// What the advisories that have arrived are about.
    pub(super) fn advised(&mut self) -> Vec<Command> {
        let arrived = std::iter::from_fn(|| self.dispatches.try_recv().ok());
        arrived.filter_map(|dispatch| Some(*dispatch.message?.data_structure?)).collect()
    }

    fn open(&mut self, dispatch: MessageDispatch) -> Result<Option<Received>, ClientError> {
        self.is_pulling = false;
        let Some(message) = dispatch.message else { return Ok(None) };
        let id = message.id.clone();
        self.last_delivered = id.as_ref().map_or(RemoveInfo::UNKNOWN_DELIVERED, |id| id.broker_sequence);
        Ok(Some(Received {
            broker_times: (message.broker_in_time, message.broker_out_time),
            message: message::from_wire(*message)?,
            redeliveries: dispatch.redelivery_counter.try_into().unwrap_or(0),
            id,
            queue: dispatch.destination,
        }))
    }

    /// Consumes this one message, now or when the transaction commits. Does not wait for the broker.
    pub async fn ack(
        &self,
        received: &Received,
        transaction: Option<&Transaction>,
    ) -> Result<(), ClientError> {
        let transaction = transaction.map(|transaction| transaction.0.clone());
        let ack = MessageAck {
            destination: received.queue.clone(),
            consumer: self.id.clone(),
            kind: AckKind::Individual,
            last: received.id.clone(),
            count: 1,
            transaction,
            ..Default::default()
        };
        self.driver.tell(ack.into()).await
    }

    /// Closes, and no message counts as redelivered: none has reached an application.
    pub async fn give_back(mut self) -> Result<(), ClientError> {
        self.last_delivered = RemoveInfo::NONE_DELIVERED;
        self.close().await
    }

    /// Gives back what is not acknowledged. Only messages that [`Self::next`] returned count as redelivered.
    pub async fn close(self) -> Result<(), ClientError> {
        self.driver.unsubscribe(self.id.value);
        let (object, last_delivered) = (Some(self.id.clone().into()), self.last_delivered);
        self.driver
            .request(RemoveInfo { object, last_delivered, ..Default::default() }.into())
            .await
            .map(drop)
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.driver.unsubscribe(self.id.value);
    }
}
