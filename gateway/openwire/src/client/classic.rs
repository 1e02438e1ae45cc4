//! Asks an ActiveMQ Classic broker what it has, with nothing but OpenWire.
//!
//! Classic answers these questions while it handles the request, so each answer is complete when the response comes.

use ferrymq_core::command::Subscription;
use ferrymq_core::message::{Head, Message, Properties};
use ferrymq_core::{Destination, DestinationKind};
use tokio::io::{AsyncRead, AsyncWrite};

use super::{Client, ClientError, Consumer, Login};
use crate::codec::{
    BrokerId, BrokerInfo, Command, ConsumerInfo, DestinationInfo, TransactionInfo, TransactionOperation,
};

const ADVISORIES_MAX: u32 = 1 << 24;
const SCHEDULER: &str = "ActiveMQ.Scheduler.Management";
/// The options of a network connector that wants to hear of every durable subscription.
const CONNECTOR: &str =
    "name=ferrymq-survey\nsyncDurableSubs=true\nnetworkTTL=-1\ndynamicallyIncludedDestinations=[topic://>]\n";

/// Every durable subscription, idle ones too, exactly as it is defined. `None` from a version that cannot tell.
///
/// Classic lists them only for a network connector, so this connection opens as one, and forwards nothing. `url` is the
/// broker's own, since the broker may pass it on to its clients.
pub async fn durable_subscriptions<S>(
    stream: S,
    login: Login,
    url: &str,
) -> Result<Option<Vec<ConsumerInfo>>, ClientError>
where
    S: AsyncRead + AsyncWrite + Send + 'static,
{
    let connector = BrokerInfo {
        broker: Some(BrokerId { value: format!("ID:ferrymq-{:016x}", fastrand::u64(..)).into() }),
        name: Some("ferrymq-survey".to_owned()),
        url: Some(url.to_owned()),
        network_connection: true,
        network_properties: Some(CONNECTOR.to_owned()),
        ..Default::default()
    };
    let client = Client::connect_after(Some(connector.into()), stream, login).await?;
    let subscriptions = client.driver.take_durable_subscriptions();
    client.close().await?;
    Ok(subscriptions)
}

impl Client {
    /// A consumer to which Classic writes from the thread that dispatches. For a topic that is the thread of the
    /// request which made room, so the messages arrive before that request's response.
    pub async fn consume_in_step(&self, subscription: Subscription) -> Result<Consumer, ClientError> {
        self.add_consumer(subscription, false).await
    }

    /// Returns once the broker has handled everything that was sent before.
    pub async fn round_trip(&self) -> Result<(), ClientError> {
        self.request(self.session()).await.map(drop)
    }

    /// The connections, destinations or consumers that a new listener to `ActiveMQ.Advisory.TOPIC` is told of.
    pub async fn advised(&self, topic: &str) -> Result<Vec<Command>, ClientError> {
        let destination = Destination::topic(format!("ActiveMQ.Advisory.{topic}"));
        let subscription = Subscription { destination, prefetch: ADVISORIES_MAX, ..Default::default() };
        let mut listener = self.consume_in_step(subscription).await?;
        let advised = listener.advised();
        listener.close().await?;
        Ok(advised)
    }

    /// How many XA branches wait for their transaction manager.
    pub async fn prepared_branches(&self) -> Result<usize, ClientError> {
        let (connection, operation) = (Some(self.connection()), TransactionOperation::Recover);
        match self.request(TransactionInfo { connection, operation, ..Default::default() }.into()).await? {
            Command::DataArrayResponse(response) => Ok(response.transactions.unwrap_or_default().len()),
            _ => Ok(0),
        }
    }

    /// Calls `found` with the destination of each scheduled message.
    pub async fn scheduled(&self, mut found: impl FnMut(Destination)) -> Result<(), ClientError> {
        let name = format!("{}:{}", self.id, self.next_number());
        let replies = Destination::new(DestinationKind::TemporaryQueue, name);
        let (connection, destination) = (Some(self.connection()), Some(replies.clone()));
        self.request(DestinationInfo { connection, destination, ..Default::default() }.into()).await?;
        let subscription = Subscription { destination: replies.clone(), prefetch: 100, ..Default::default() };
        let mut consumer = self.consume(subscription).await?;
        let browse = Head {
            destination: Destination::topic(SCHEDULER),
            reply_to: Some(replies.clone()),
            properties: Properties(vec![("AMQ_SCHEDULER_ACTION".to_owned(), "BROWSE".into())]),
            ..Head::default()
        };
        let send = async |head| self.send(Message { head, ..Message::default() }, None).await;
        send(browse).await?.await?;
        // It follows the copies, each of which names where it was going.
        let last = send(Head { destination: replies, ..Head::default() }).await?;
        let listing = async {
            while let Some(copy) = consumer.next().await? {
                consumer.ack(&copy, None).await?;
                let Some(destination) = copy.message.head.original_destination else { break };
                found(destination);
            }
            Ok(())
        };
        tokio::try_join!(last, listing)?;
        consumer.close().await
    }
}
