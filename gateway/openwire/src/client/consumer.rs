//! Receiving and acknowledging messages.

use std::sync::Arc;

use ferrymq_core::Destination;
use ferrymq_core::command::Subscription;
use ferrymq_core::message::Message;
use tokio::sync::mpsc;

use super::driver::Driver;
use super::{ClientError, Transaction};
use crate::codec::{AckKind, ConsumerId, MessageAck, MessageDispatch, MessageId, MessagePull, RemoveInfo};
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
        // Room for the whole prefetch and the end of a browse, so that an idle consumer holds up no response.
        let dispatches = driver.subscribe(id.value, subscription.prefetch as usize + 1);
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
        self.is_pulling = false;
        let Some(message) = dispatch.message else { return Ok(None) };
        let id = message.id.clone();
        self.last_delivered = id.as_ref().map_or(RemoveInfo::UNKNOWN_DELIVERED, |id| id.broker_sequence);
        Ok(Some(Received {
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
        let ack = MessageAck {
            destination: received.queue.clone(),
            transaction: transaction.map(|transaction| transaction.0.clone()),
            consumer: self.id.clone(),
            kind: AckKind::Individual,
            last: received.id.clone(),
            count: 1,
            ..Default::default()
        };
        self.driver.tell(ack.into()).await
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
