//! The commands' connection over OpenWire, and its failover.
//!
//! Messages keep their ids from one connection to the next, so a batch that is sent again is stored once. A failover
//! may undo the latest acknowledgements; their messages are then acknowledged again and not shown.

use std::collections::HashSet;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use ferrymq_client::tls::Tls;
use ferrymq_client::url::{Address, BrokerUrl, Scheme};
use ferrymq_client::{Body, Error, Message, Options, Subscription};
use ferrymq_core::message::{self as model, Content, Head, MessageId};
use ferrymq_core::{Destination, DestinationKind, Timestamp, command};
use ferrymq_openwire::client::{self as wire, Client, ClientError, Consumer, Login};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tracing::warn;

use super::{Received, Wire, count_confirms};
use crate::cli::Failure;

/// For a node to greet and accept a login. A standby holds a connection for up to 3 s while there is no master.
const PATIENCE: Duration = Duration::from_secs(5);
const INFLATED_BYTES_MAX: usize = 1 << 30;
const ACKS_REMEMBERED: usize = 1 << 16;

pub(super) struct OpenWire {
    url: BrokerUrl,
    tls: Option<Tls>,
    login: Login,
    node: Address,
    client: Client,
    last_id: MessageId,
    subscription: Option<command::Subscription>,
    /// On the current connection.
    consumer: Option<Consumer>,
    unacknowledged: Vec<wire::Received>,
    acknowledged: Acknowledged,
}

/// The latest copies that were acknowledged, in two generations.
#[derive(Default)]
struct Acknowledged([HashSet<(i64, String)>; 2]);

impl Acknowledged {
    fn key(received: &wire::Received) -> (i64, String) {
        (received.broker_sequence(), received.message.head.id.to_string())
    }

    fn insert(&mut self, received: &wire::Received) {
        if self.0[0].len() == ACKS_REMEMBERED {
            self.0[1] = std::mem::take(&mut self.0[0]);
        }
        self.0[0].insert(Self::key(received));
    }

    fn contains(&self, received: &wire::Received) -> bool {
        received.redeliveries > 0 && self.0.iter().any(|keys| keys.contains(&Self::key(received)))
    }
}

fn is_lost(error: &ClientError) -> bool {
    matches!(error, ClientError::Closed | ClientError::Stream(_))
}

/// Tries the nodes in rounds, and the one that was `lost` last.
async fn find(
    url: &BrokerUrl,
    tls: Option<&Tls>,
    login: &Login,
    lost: Option<(&Address, &ClientError)>,
) -> Result<(Address, Client), Failure> {
    let mut cause = lost.map(|(node, error)| format!("{}: {error}", url.of(node))).unwrap_or_default();
    let rounds = async {
        for round in 0..url.rounds_max(lost.is_none()).unwrap_or(u32::MAX) {
            if round > 0 {
                sleep(url.delay(round)).await;
            }
            let mut nodes = url.round();
            nodes.sort_by_key(|node| lost.is_some_and(|(lost, _)| lost == *node));
            for node in nodes {
                cause = match timeout(PATIENCE, dial(node, tls, login)).await {
                    Ok(Err(error)) if is_lost(&error) => format!("{}: {error}", url.of(node)),
                    Ok(result) => return Some(result.map(|client| (node.clone(), client))),
                    Err(_) => format!("{}: no answer for {PATIENCE:?}", url.of(node)),
                };
            }
            if (round + 1).is_power_of_two() && url.failover {
                warn!("no node answers; the last was {cause}");
            }
        }
        None
    };
    let found = timeout(url.timeout.unwrap_or(Duration::MAX), rounds).await.ok().flatten();
    Ok(found.ok_or(Error::Disconnected(cause))??)
}

async fn dial(node: &Address, tls: Option<&Tls>, login: &Login) -> Result<Client, ClientError> {
    let stream = TcpStream::connect(node.to_string()).await?;
    stream.set_nodelay(true)?;
    match tls {
        Some(tls) => Client::connect(tls.secure(stream, node, Scheme::Tcp).await?, login.clone()).await,
        None => Client::connect(stream, login.clone()).await,
    }
}

impl OpenWire {
    /// Connects again if that is the remedy.
    async fn recover(&mut self, error: ClientError) -> Result<(), Failure> {
        if !is_lost(&error) {
            return Err(error.into());
        }
        warn!("lost the connection to {}: {error}", self.url.of(&self.node));
        self.consumer = None;
        self.unacknowledged.clear();
        (self.node, self.client) =
            find(&self.url, self.tls.as_ref(), &self.login, Some((&self.node, &error))).await?;
        Ok(())
    }

    fn translate(&mut self, message: Message) -> model::Message {
        let time = |time: SystemTime| Timestamp(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default();
        self.last_id.sequence += 1;
        let head = Head {
            id: self.last_id.clone(),
            destination: Destination::parse(&message.destination, DestinationKind::Queue),
            persistent: message.persistent,
            priority: message.priority,
            timestamp: message.timestamp.map(time),
            expires: message.expires.map(time),
            group: message.group,
            ..Head::default()
        };
        let content = match message.body {
            Body::Text(text) => Content::Text(text),
            body => Content::Bytes(Bytes::copy_from_slice(body.as_bytes().unwrap_or_default())),
        };
        model::Message::with_content(head, content)
    }

    async fn try_send(
        &self,
        messages: &[model::Message],
        transacted: bool,
        confirmed: &mut usize,
    ) -> Result<(), ClientError> {
        let transaction = if transacted { Some(self.client.begin().await?) } else { None };
        let mut confirms = Vec::with_capacity(messages.len());
        for message in messages {
            confirms.push(self.client.send_with_id(message.clone(), transaction.as_ref()).await?);
        }
        *confirmed = 0;
        let Some(transaction) = transaction else { return count_confirms(confirms, confirmed).await };
        count_confirms(confirms, &mut 0).await?;
        self.client.commit(transaction).await.map(|()| *confirmed = messages.len())
    }

    async fn consumer(&mut self) -> Result<&mut Consumer, Failure> {
        loop {
            let subscription = self.subscription.as_ref().expect("subscribing comes first");
            let consumer = match self.consumer.take() {
                Some(consumer) => Ok(consumer),
                None => self.client.consume(subscription.clone()).await,
            };
            match consumer {
                Ok(consumer) => return Ok(self.consumer.insert(consumer)),
                Err(error) => self.recover(error).await?,
            }
        }
    }
}

impl Wire for OpenWire {
    async fn connect(url: BrokerUrl, options: Options) -> Result<Self, Failure> {
        let Options { client_id, user, password, tls, .. } = options;
        let login = Login { user, password, client_id, ..Login::default() };
        let (node, client) = find(&url, tls.as_ref(), &login, None).await?;
        let producer = format!("ID:ferrymq-{:032x}:1:1:1", fastrand::u128(..));
        let last_id = MessageId { producer, ..MessageId::default() };
        Ok(Self {
            url,
            tls,
            login,
            node,
            client,
            last_id,
            subscription: None,
            consumer: None,
            unacknowledged: Vec::new(),
            acknowledged: Acknowledged::default(),
        })
    }

    async fn send(
        &mut self,
        messages: Vec<Message>,
        transacted: bool,
        confirmed: &mut usize,
    ) -> Result<(), Failure> {
        let messages = Vec::from_iter(messages.into_iter().map(|message| self.translate(message)));
        while let Err(error) = self.try_send(&messages, transacted, confirmed).await {
            self.recover(error).await?;
        }
        Ok(())
    }

    async fn subscribe(&mut self, subscription: Subscription) -> Result<(), Failure> {
        self.subscription = Some(command::Subscription {
            destination: Destination::parse(&subscription.destination, DestinationKind::Queue),
            selector: subscription.selector,
            durable: subscription.durable,
            prefetch: subscription.credit,
            ..Default::default()
        });
        self.consumer().await.map(drop)
    }

    async fn receive(&mut self) -> Result<Received, Failure> {
        let received = loop {
            match self.consumer().await?.next().await {
                Ok(Some(received)) if self.acknowledged.contains(&received) => {
                    // If the connection is lost, the next call says so.
                    let _ = self.consumer().await?.ack(&received, None).await;
                }
                Ok(Some(received)) => break received,
                Ok(None) => {}
                Err(error) => self.recover(error).await?,
            }
        };
        let (text, bytes) = match received.message.content(INFLATED_BYTES_MAX) {
            Ok(Content::Text(text)) => (Some(text), None),
            Ok(Content::Bytes(bytes)) => (None, Some(bytes)),
            _ => (None, None),
        };
        let (id, is_redelivered) = (received.message.head.id.to_string(), received.redeliveries > 0);
        self.unacknowledged.push(received);
        Ok(Received { id, text, bytes, is_redelivered })
    }

    async fn acknowledge(&mut self, transacted: bool) -> Result<u64, Failure> {
        let (batch, client) = (std::mem::take(&mut self.unacknowledged), &self.client);
        let Some(consumer) = &self.consumer else { return Ok(0) };
        let acknowledge = async {
            let transaction = if transacted { Some(client.begin().await?) } else { None };
            for received in &batch {
                consumer.ack(received, transaction.as_ref()).await?;
            }
            Ok(transaction)
        };
        match acknowledge.await {
            Ok(None) => batch.iter().for_each(|received| self.acknowledged.insert(received)),
            Ok(Some(transaction)) => {
                client.commit(transaction).await.map_err(|error| match is_lost(&error) {
                    true => Failure::new(format!("the outcome of the last commit is unknown: {error}")),
                    false => error.into(),
                })?
            }
            Err(error) => return self.recover(error).await.map(|()| 0),
        }
        Ok(batch.len() as u64)
    }

    async fn close(self) -> Result<(), Failure> {
        if let Some(consumer) = self.consumer {
            consumer.close().await?;
        }
        Ok(self.client.close().await?)
    }
}
