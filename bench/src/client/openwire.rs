//! OpenWire as the Java client speaks it: tight encoding, the marshal cache, and a standard ack for each message.
//!
//! A message's number is the id of the command that confirms it, so nothing is remembered about requests.

use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use ferrymq_core::Destination;
use ferrymq_core::message::BodyKind;
use ferrymq_openwire::codec::{
    Command, ConnectionId, ConnectionInfo, ConsumerId, ConsumerInfo, Decoder, DestinationInfo,
    DestinationOperation, Encoder, Exception, Header, KeepAliveInfo, Key, LocalTransactionId, Message,
    MessageAck, MessageDispatch, MessageId, Offer, Output, ProducerId, ProducerInfo, RemoveInfo,
    RemoveSubscriptionInfo, SessionId, SessionInfo, ShutdownInfo, TransactionId, TransactionInfo,
    TransactionOperation,
};

use super::socket::Socket;
use super::{Endpoint, Event, Identity, Route, patiently};
use crate::error::{Error, Result};

const SESSION: i64 = 1;
const DEFAULT_PRIORITY: i8 = 4;

pub struct OpenWire {
    socket: Socket<Output>,
    encoder: Encoder,
    decoder: Decoder,
    id: Arc<str>,
    client: String,
    targets: Vec<Destination>,
    /// A message, filled in anew for each publish.
    draft: Command,
    transacted: bool,
    transaction: Option<TransactionId>,
    /// Came while a request was waiting for its answer.
    early: Vec<MessageDispatch>,
}

impl OpenWire {
    pub async fn open(address: &str, endpoint: &Endpoint, identity: &Identity) -> Result<Self> {
        let (mut socket, ours) = (Socket::<Bytes>::connect(address).await?, Offer::default());
        socket.output = ours.encode();
        socket.flush().await?;
        let theirs = loop {
            socket.exchange().await?;
            if let Some(offer) = Offer::decode(&mut socket.input)? {
                break offer;
            }
        };
        let format = ours.agree(&theirs)?.format;
        let mut session = Self {
            socket: socket.with_output(),
            encoder: Encoder::new(format),
            decoder: Decoder::new(format, super::FRAME_BYTES_MAX),
            id: identity.connection.as_str().into(),
            client: identity.client.clone(),
            targets: Vec::new(),
            draft: Box::<Message>::default().into(),
            transacted: false,
            transaction: None,
            early: Vec::new(),
        };
        let login = ConnectionInfo {
            connection: session.connection(),
            client_id: Some(identity.client.clone()),
            user: endpoint.user.clone(),
            password: endpoint.password.clone(),
            fault_tolerant: identity.fails_over,
            failover_reconnect: identity.attempt > 0,
            ..Default::default()
        };
        session.call(login).await?;
        let id = SessionId { connection: session.id.clone(), value: SESSION };
        session.tell(SessionInfo { session: id, ..Default::default() });
        Ok(session)
    }

    pub async fn produce(&mut self, route: &Route, transacted: bool) -> Result<()> {
        (self.targets, self.transacted) = (destinations(route), transacted);
        let producer = ProducerId { connection: self.id.clone(), session: SESSION, value: 1 };
        self.draft = Box::new(Message {
            kind: BodyKind::Bytes,
            producer: Some(producer.clone()),
            id: Some(MessageId { producer: Some(producer.clone()), ..Default::default() }),
            persistent: true,
            priority: DEFAULT_PRIORITY,
            ..Default::default()
        })
        .into();
        let destination = self.targets.first().filter(|_| self.targets.len() == 1).cloned();
        self.call(ProducerInfo { producer, destination, ..Default::default() }).await
    }

    pub fn publish(&mut self, number: u32, body: Bytes) {
        let sequence = i64::from(number) + 1;
        if self.transacted && self.transaction.is_none() {
            let id = LocalTransactionId { value: sequence, connection: Some(self.connection()) };
            self.transaction = Some(id.into());
            self.tell(self.transact(TransactionOperation::Begin));
        }
        if let Command::Message(message) = &mut self.draft {
            message.header = Header { command_id: number as i32, response_required: !self.transacted };
            message.destination = Some(self.targets[number as usize % self.targets.len()].clone());
            message.transaction.clone_from(&self.transaction);
            message.id.iter_mut().for_each(|id| id.producer_sequence = sequence);
            message.timestamp = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
            message.content = Some(body);
        }
        self.encoder.encode(&self.draft, &mut self.socket.output);
    }

    pub fn commit(&mut self, last: u32) {
        let header = Header { command_id: last as i32, response_required: true };
        self.tell(TransactionInfo { header, ..self.transact(TransactionOperation::CommitOnePhase) });
        self.transaction = None;
    }

    pub async fn subscribe(&mut self, route: &Route, queues: &[&str], prefetch: u16) -> Result<()> {
        for (value, &queue) in (1..).zip(queues) {
            let info = ConsumerInfo {
                consumer: ConsumerId { connection: self.id.clone(), session: SESSION, value },
                destination: Some(
                    route.topic.as_deref().map_or(Destination::queue(queue), Destination::topic),
                ),
                client_id: Some(self.client.clone()),
                subscription: route.topic.as_ref().map(|_| queue.to_owned()),
                prefetch: prefetch.into(),
                dispatch_async: true,
                ..Default::default()
            };
            self.call(info).await?;
        }
        Ok(())
    }

    pub async fn exchange(&mut self, on: &mut impl FnMut(Event)) -> Result<()> {
        let mut is_news = !self.early.is_empty();
        std::mem::take(&mut self.early).into_iter().for_each(|dispatch| self.deliver(dispatch, on));
        loop {
            while let Some(command) = self.decode()? {
                match command {
                    Command::Response(response) if self.transacted => {
                        on(Event::ConfirmedThrough(response.correlation_id as u32));
                    }
                    Command::Response(response) => on(Event::Confirmed(response.correlation_id as u32)),
                    Command::MessageDispatch(dispatch) => self.deliver(dispatch, on),
                    _ => continue,
                }
                is_news = true;
            }
            if is_news {
                return Ok(());
            }
            self.socket.exchange().await?;
        }
    }

    pub async fn unsubscribe(&mut self, name: &str) -> Result<()> {
        self.call(RemoveSubscriptionInfo {
            connection: Some(self.connection()),
            subscription: Some(name.to_owned()),
            client_id: Some(self.client.clone()),
            ..Default::default()
        })
        .await
    }

    pub async fn delete(&mut self, route: &Route) -> Result<()> {
        for destination in destinations(route) {
            self.call(DestinationInfo {
                connection: Some(self.connection()),
                destination: Some(destination),
                operation: DestinationOperation::Remove,
                ..Default::default()
            })
            .await?;
        }
        Ok(())
    }

    pub async fn close(mut self) -> Result<()> {
        let (object, last_delivered) =
            (Some(Key::Connection(self.connection())), RemoveInfo::UNKNOWN_DELIVERED);
        self.call(RemoveInfo { object, last_delivered, ..Default::default() }).await?;
        self.tell(ShutdownInfo::default());
        self.socket.flush().await
    }

    fn deliver(&mut self, dispatch: MessageDispatch, on: &mut impl FnMut(Event)) {
        let MessageDispatch { consumer, destination, message: Some(message), .. } = dispatch else { return };
        on(Event::Delivered(message.content.as_deref().unwrap_or_default()));
        let (first, last) = (message.id.clone(), message.id);
        self.tell(MessageAck { destination, consumer, first, last, count: 1, ..Default::default() });
    }

    /// The next command that has come. Keep-alives are answered, which is as often as the broker needs them.
    fn decode(&mut self) -> Result<Option<Command>> {
        match self.decoder.decode(&mut self.socket.input)? {
            Some(Command::ExceptionResponse(response)) => Err(refusal(response.exception)),
            Some(Command::ConnectionError(error)) => Err(refusal(error.exception)),
            command => {
                if let Some(Command::KeepAliveInfo(_)) = command {
                    self.tell(KeepAliveInfo::default());
                }
                Ok(command)
            }
        }
    }

    fn tell(&mut self, command: impl Into<Command>) {
        self.encoder.encode(&command.into(), &mut self.socket.output);
    }

    /// No other request may be under way.
    async fn call(&mut self, command: impl Into<Command>) -> Result<()> {
        let mut command = command.into();
        command.header_mut().response_required = true;
        self.tell(command);
        patiently(async {
            loop {
                match self.decode()? {
                    Some(Command::Response(_)) => return Ok(()),
                    Some(Command::MessageDispatch(dispatch)) => self.early.push(dispatch),
                    Some(_) => {}
                    None => self.socket.exchange().await?,
                }
            }
        })
        .await
    }

    fn transact(&self, operation: TransactionOperation) -> TransactionInfo {
        let (connection, transaction) = (Some(self.connection()), self.transaction.clone());
        TransactionInfo { connection, transaction, operation, ..Default::default() }
    }

    fn connection(&self) -> ConnectionId {
        ConnectionId { value: self.id.clone() }
    }
}

fn destinations(route: &Route) -> Vec<Destination> {
    let named = if route.topic.is_some() { Destination::topic } else { Destination::queue };
    route.targets().iter().map(|name| named(name.as_str())).collect()
}

fn refusal(exception: Option<Exception>) -> Error {
    let Exception { class, message } = exception.unwrap_or_default();
    Error::Refused(message.or(class).unwrap_or_default())
}
