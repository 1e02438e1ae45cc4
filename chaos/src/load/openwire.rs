//! A [`Session`] over OpenWire, which logs in and resends as Classic's failover transport does.

use ferrymq_core::command::Subscription;
use ferrymq_core::message::{BodyKind, Head, Message, Properties, Value};
use ferrymq_openwire::client::{Client, ClientError, Consumer, Failover, Login, Received, Transaction};
use ferrymq_openwire::codec::{DestinationInfo, DestinationOperation, RemoveSubscriptionInfo};
use tokio::net::TcpStream;

use super::session::{Answer, Broken, Delivery, Identity, Outgoing, PREFETCH, Protocol, Session, Source};
use crate::history::Outcome;

pub struct OpenWire {
    client: Client,
    consumer: Option<Consumer>,
    transaction: Option<Transaction>,
}

impl From<ClientError> for Broken {
    fn from(_: ClientError) -> Self {
        Self
    }
}

fn outcome<T>(answer: Result<T, ClientError>) -> Result<Outcome, Broken> {
    match answer {
        Ok(_) => Ok(Outcome::Confirmed),
        Err(ClientError::Refused { .. }) => Ok(Outcome::Refused),
        Err(_) => Err(Broken),
    }
}

impl Session for OpenWire {
    const PROTOCOL: Protocol = Protocol::OpenWire;
    type Receipt = Received;

    async fn open(address: &str, identity: &Identity) -> Result<Self, Broken> {
        let stream = TcpStream::connect(address).await.map_err(|_| Broken)?;
        stream.set_nodelay(true).map_err(|_| Broken)?;
        let failover =
            Failover { connection_id: format!("ID:{}:1", identity.name), resumed: identity.resumed };
        let mut login =
            Login { client_id: Some(identity.name.clone()), failover: Some(failover), ..Login::default() };
        (login.user, login.password) = identity.login.clone().map(|it| (it.user, it.password)).unzip();
        if identity.patient {
            login.offer.inactivity = Default::default();
        }
        Ok(Self { client: Client::connect(stream, login).await?, consumer: None, transaction: None })
    }

    async fn send(&mut self, outgoing: Outgoing<'_>) -> Result<Answer, Broken> {
        let head = Head {
            destination: outgoing.destination.clone(),
            persistent: true,
            priority: 4,
            body_kind: BodyKind::Bytes,
            properties: Properties(
                outgoing.properties().map(|(name, text)| (name, Value::Text(text))).collect(),
            ),
            ..Head::default()
        };
        let (sequence, message) = (outgoing.sequence, Message { head, body: outgoing.body });
        let confirm = self.client.send_numbered(sequence, message, self.transaction.as_ref()).await?;
        Ok(Box::pin(async { outcome(confirm.await) }))
    }

    async fn subscribe(&mut self, source: &Source) -> Result<(), Broken> {
        let Source { destination, durable, selector } = source.clone();
        let subscription =
            Subscription { destination, durable, selector, prefetch: PREFETCH, ..Default::default() };
        self.consumer = Some(self.client.consume(subscription).await?);
        Ok(())
    }

    async fn next(&mut self) -> Result<Delivery<Received>, Broken> {
        let received = self.consumer.as_mut().ok_or(Broken)?.next().await?.ok_or(Broken)?;
        Ok(Delivery {
            body: received.message.body.clone(),
            flagged: received.redeliveries > 0,
            receipt: received,
        })
    }

    async fn settle(&mut self, received: &Received, reject: bool) -> Result<Option<Answer>, Broken> {
        assert!(!reject, "only native readers reject");
        self.consumer.as_ref().ok_or(Broken)?.ack(received, self.transaction.as_ref()).await?;
        Ok(None)
    }

    async fn begin(&mut self) -> Result<(), Broken> {
        self.transaction = Some(self.client.begin().await?);
        Ok(())
    }

    async fn commit(&mut self) -> Result<Outcome, Broken> {
        outcome(self.client.commit(self.transaction.take().ok_or(Broken)?).await)
    }

    async fn rollback(&mut self) -> Result<(), Broken> {
        Ok(self.client.rollback(self.transaction.take().ok_or(Broken)?).await?)
    }

    async fn delete(&mut self, source: &Source) -> Result<Outcome, Broken> {
        let (destination, operation) = (Some(source.destination.clone()), DestinationOperation::Remove);
        let command = match source.durable.clone() {
            None => DestinationInfo { destination, operation, ..Default::default() }.into(),
            subscription => RemoveSubscriptionInfo { subscription, ..Default::default() }.into(),
        };
        outcome(self.client.request(command).await)
    }
}
