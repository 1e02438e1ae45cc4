//! A [`Session`] over AMQP 0-9-1, as a careful RabbitMQ application has it: confirms or transactions, mandatory
//! publishes with an `x-deduplication-id`, and manual acknowledgements.
//!
//! A new connection does not end the older one. So consumers are exclusive, which keeps their messages in order.

mod wire;

use std::collections::HashSet;
use std::time::Duration;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame};
use amq_protocol::protocol::{AMQPClass, BasicProperties, basic, channel, confirm, connection, queue, tx};
use amq_protocol::types::{AMQPValue, FieldTable};
use ferrymq_core::{Destination, DestinationKind};
use futures_util::future;

use self::wire::{CHANNEL, FRAME_BYTES, Wire};
use super::session::{
    Answer, Broken, Delivery, Identity, Outgoing, PREFETCH, Protocol, RUN_PROPERTY, Session, Source,
};
use crate::history::Outcome;

const HEARTBEAT_SECONDS: u16 = 1;
const BASIC_CLASS: u16 = 60;

/// A method of a class, with the fields that are not the default.
macro_rules! method {
    ($class:ident $module:ident $method:ident $($field:ident: $value:expr),*) => {{
        #[allow(clippy::needless_update)]
        let method = $module::$method { $($field: $value,)* ..Default::default() };
        AMQPClass::$class($module::AMQPMethod::$method(method))
    }};
}

#[derive(PartialEq)]
enum Mode {
    Undecided,
    Confirms,
    Transactions,
}

pub struct Amqp {
    wire: Wire,
    name: String,
    mode: Mode,
    declared: HashSet<String>,
    published: u64,
}

impl Amqp {
    /// Returns the key by which the default exchange leads there.
    async fn declare(&mut self, destination: &Destination) -> Result<String, Broken> {
        if destination.kind == DestinationKind::Topic {
            return Ok(destination.to_string());
        }
        let name = destination.name.to_string();
        if self.declared.insert(name.clone()) {
            self.wire
                .call(CHANNEL, method!(Queue queue Declare queue: name.as_str().into(), durable: true))
                .await?;
        }
        Ok(name)
    }
}

impl Session for Amqp {
    const PROTOCOL: Protocol = Protocol::Amqp;
    type Receipt = u64;

    async fn open(address: &str, identity: &Identity) -> Result<Self, Broken> {
        let mut wire = Wire::connect(address, Duration::from_secs(HEARTBEAT_SECONDS.into())).await?;
        let (user, password) =
            identity.login.as_ref().map_or(("guest", "guest"), |it| (&it.user, &it.password));
        let response = format!("\0{user}\0{password}").into();
        wire.call(0, method!(Connection connection StartOk mechanism: "PLAIN".into(), response: response))
            .await?;
        let tune = method!(Connection connection TuneOk
            channel_max: CHANNEL, frame_max: FRAME_BYTES as u32, heartbeat: HEARTBEAT_SECONDS);
        wire.write([AMQPFrame::Method(0, tune)]).await?;
        wire.call(0, method!(Connection connection Open virtual_host: "/".into())).await?;
        wire.call(CHANNEL, method!(Channel channel Open)).await?;
        Ok(Self {
            wire,
            name: identity.name.clone(),
            mode: Mode::Undecided,
            declared: HashSet::new(),
            published: 0,
        })
    }

    async fn send(&mut self, outgoing: Outgoing<'_>) -> Result<Answer, Broken> {
        if self.mode == Mode::Undecided {
            self.wire.call(CHANNEL, method!(Confirm confirm Select)).await?;
            self.mode = Mode::Confirms;
        }
        // What no queue takes is returned.
        let key = self.declare(outgoing.destination).await?;
        let routing_key = if outgoing.unacceptable { format!("{}.nowhere", self.name) } else { key }.into();
        let mut headers = FieldTable::default();
        let id = format!("{}:{}", self.name, outgoing.sequence);
        for (name, text) in [(RUN_PROPERTY, outgoing.run), ("x-deduplication-id", &id)] {
            headers.insert(name.into(), AMQPValue::LongString(text.into()));
        }
        self.published += 1;
        let properties = BasicProperties::default().with_delivery_mode(2).with_headers(headers);
        let properties = properties.with_correlation_id(self.published.to_string().into());
        let header =
            AMQPContentHeader { class_id: BASIC_CLASS, body_size: outgoing.body.len() as u64, properties };
        let publish = method!(Basic basic Publish routing_key: routing_key, mandatory: true);
        let pieces =
            outgoing.body.chunks(FRAME_BYTES / 2).map(|piece| AMQPFrame::Body(CHANNEL, piece.to_vec()));
        let frames = [AMQPFrame::Method(CHANNEL, publish), AMQPFrame::Header(CHANNEL, header)]
            .into_iter()
            .chain(pieces);
        let answer = match self.mode {
            Mode::Confirms => self.wire.confirm_of(self.published)?,
            _ => Box::pin(future::pending()),
        };
        self.wire.write(Vec::from_iter(frames)).await.map(|()| answer)
    }

    async fn subscribe(&mut self, source: &Source) -> Result<(), Broken> {
        assert!(source.durable.is_none() && source.selector.is_none(), "AMQP readers take whole queues");
        let queue = self.declare(&source.destination).await?.into();
        self.wire.call(CHANNEL, method!(Basic basic Qos prefetch_count: PREFETCH as u16)).await?;
        self.wire.call(CHANNEL, method!(Basic basic Consume queue: queue, exclusive: true)).await
    }

    async fn next(&mut self) -> Result<Delivery<u64>, Broken> {
        self.wire.deliveries.recv().await.ok_or(Broken)
    }

    async fn settle(&mut self, &tag: &u64, reject: bool) -> Result<Option<Answer>, Broken> {
        assert!(!reject, "only native readers reject");
        let ack = method!(Basic basic Ack delivery_tag: tag);
        self.wire.write([AMQPFrame::Method(CHANNEL, ack)]).await.map(|()| None)
    }

    async fn begin(&mut self) -> Result<(), Broken> {
        if std::mem::replace(&mut self.mode, Mode::Transactions) != Mode::Transactions {
            self.wire.call(CHANNEL, method!(Tx tx Select)).await?;
        }
        Ok(())
    }

    /// A commit that fails closes the channel, which leaves its outcome unknown.
    async fn commit(&mut self) -> Result<Outcome, Broken> {
        self.wire.call(CHANNEL, method!(Tx tx Commit)).await.map(|()| Outcome::Confirmed)
    }

    async fn rollback(&mut self) -> Result<(), Broken> {
        self.wire.call(CHANNEL, method!(Tx tx Rollback)).await
    }

    async fn delete(&mut self, source: &Source) -> Result<Outcome, Broken> {
        let delete = method!(Queue queue Delete queue: source.destination.name.as_ref().into());
        self.wire.call(CHANNEL, delete).await.map(|()| Outcome::Confirmed)
    }
}
