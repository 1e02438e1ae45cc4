//! The commands' connection over the native API, whose client does the failing over.

use ferrymq_client::url::BrokerUrl;
use ferrymq_client::{Body, Client, Consumer, Delivery, Error, Message, Options, Subscription};
use tracing::warn;

use super::{Received, Wire, count_confirms};
use crate::cli::Failure;

/// A transaction that the broker itself rolls back would fail for ever.
const TRANSACTION_TRIES: u32 = 5;

pub(super) struct Native {
    client: Client,
    consumer: Option<Consumer>,
    unacknowledged: Vec<Delivery>,
}

impl Native {
    async fn send_in_transaction(&self, messages: &[Message]) -> Result<(), Error> {
        let mut transaction = self.client.begin().await?;
        for message in messages {
            transaction.send(message.clone()).await?;
        }
        transaction.commit().await
    }
}

impl Wire for Native {
    async fn connect(url: BrokerUrl, options: Options) -> Result<Self, Failure> {
        let client = Client::connect_with(url, options).await?;
        Ok(Self { client, consumer: None, unacknowledged: Vec::new() })
    }

    async fn send(
        &mut self,
        messages: Vec<Message>,
        transacted: bool,
        confirmed: &mut usize,
    ) -> Result<(), Failure> {
        if transacted {
            let mut tries = 1;
            loop {
                match self.send_in_transaction(&messages).await {
                    Err(Error::RolledBack(_)) if tries < TRANSACTION_TRIES => tries += 1,
                    result => return Ok(result.map(|()| *confirmed = messages.len())?),
                }
            }
        }
        let mut confirms = Vec::with_capacity(messages.len());
        for message in messages {
            confirms.push(self.client.publish(message).await?);
        }
        Ok(count_confirms(confirms, confirmed).await?)
    }

    async fn subscribe(&mut self, subscription: Subscription) -> Result<(), Failure> {
        self.consumer = Some(self.client.subscribe(subscription).await?);
        Ok(())
    }

    async fn receive(&mut self) -> Result<Received, Failure> {
        let mut delivery = self.consumer.as_mut().expect("subscribing comes first").recv().await?;
        let (text, bytes) = match std::mem::take(&mut delivery.message.body) {
            Body::Text(text) => (Some(text), None),
            Body::Bytes(bytes) => (None, Some(bytes)),
            _ => (None, None),
        };
        let (id, is_redelivered) = (delivery.message.id.clone(), delivery.redeliveries > 0);
        // A message that comes again after a reconnect counts once.
        self.unacknowledged.retain(|earlier| !is_redelivered || earlier.message.id != id);
        self.unacknowledged.push(delivery);
        Ok(Received { id, text, bytes, is_redelivered })
    }

    async fn acknowledge(&mut self, transacted: bool) -> Result<u64, Failure> {
        let count = self.unacknowledged.len() as u64;
        if !transacted {
            self.unacknowledged.drain(..).for_each(Delivery::ack);
            return Ok(count);
        }
        let mut transaction = self.client.begin().await?;
        self.unacknowledged.drain(..).for_each(|delivery| transaction.ack(delivery));
        match transaction.commit().await {
            Err(Error::RolledBack(reason)) => {
                warn!("{reason}");
                Ok(0)
            }
            result => Ok(result.map(|()| count)?),
        }
    }

    async fn close(self) -> Result<(), Failure> {
        Ok(self.client.close().await?)
    }
}
