//! AMQP 0-9-1 on one channel: quorum queues, publisher confirms or transactions, and manual acknowledgements.
//!
//! Methods go through the codec. The frames around a body are cut and joined here, since the codec copies bodies.

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, WriteContext, gen_frame};
use amq_protocol::protocol::constants::{FRAME_BODY, FRAME_END, FRAME_HEADER, FRAME_METHOD};
use amq_protocol::protocol::{
    AMQPClass, BasicProperties, basic, channel, confirm, connection, exchange, parse_class, queue, tx,
};
use amq_protocol::types::{AMQPValue, FieldTable};
use bytes::{Buf, BufMut, BytesMut};

use super::socket::Socket;
use super::{Endpoint, Event, FRAME_BYTES_MAX, Route, patiently};
use crate::error::{Error, Result};

const CHANNEL: u16 = 1;
const BASIC_CLASS: u16 = 60;
const PERSISTENT: u8 = 2;
/// Type, channel and size.
const FRAME_START_BYTES: usize = 7;
/// Where a content header's payload has the size of the body, after the class and the weight.
const BODY_SIZE_AT: usize = 4;
const FRAME_BYTES_WANTED: u32 = 128 << 10;
const FRAME_BYTES_MIN: u32 = 4096;

/// A method of a class, with the fields that are not the default.
macro_rules! method {
    ($class:ident $module:ident $method:ident $($field:ident: $value:expr),*) => {{
        #[allow(clippy::needless_update)]
        let method = $module::$method { $($field: $value,)* ..Default::default() };
        AMQPClass::$class($module::AMQPMethod::$method(method))
    }};
}

enum Incoming {
    Method(AMQPClass),
    /// A delivery's tag and body.
    Delivery(u64, BytesMut),
}

/// A delivery whose body is still coming.
#[derive(Default)]
struct Assembly {
    tag: u64,
    size: u64,
    body: BytesMut,
}

pub struct Amqp {
    socket: Socket<BytesMut>,
    scratch: Vec<u8>,
    piece_bytes: usize,
    /// The encoded `basic.publish` for each target.
    publishes: Vec<Vec<u8>>,
    /// The encoded content header, and the size of body that it is for.
    header: (usize, Vec<u8>),
    /// The message whose confirm has the tag 1.
    first: u32,
    committing: u32,
    assembly: Assembly,
    /// Came while a call was waiting for its answer.
    early: Vec<(u64, BytesMut)>,
}

impl Amqp {
    pub async fn open(address: &str, endpoint: &Endpoint) -> Result<Self> {
        let mut session = Self {
            socket: Socket::connect(address).await?,
            scratch: Vec::new(),
            piece_bytes: 0,
            publishes: Vec::new(),
            header: Default::default(),
            first: 0,
            committing: 0,
            assembly: Assembly::default(),
            early: Vec::new(),
        };
        session.socket.output.put_slice(b"AMQP\0\0\x09\x01");
        session.answer().await?;
        let [user, password] =
            [&endpoint.user, &endpoint.password].map(|it| it.as_deref().unwrap_or("guest"));
        // So that a refused login, or the loss of a consumer, is told.
        let capabilities = ["authentication_failure_close", "consumer_cancel_notify"];
        let capabilities = table(capabilities.map(|name| (name, AMQPValue::Boolean(true))));
        let login = method!(Connection connection StartOk
            client_properties: table([("capabilities", AMQPValue::FieldTable(capabilities))]),
            mechanism: "PLAIN".into(), response: format!("\0{user}\0{password}").into(), locale: "en_US".into());
        let AMQPClass::Connection(connection::AMQPMethod::Tune(tune)) = session.call(0, login).await? else {
            return Err(Error::NotAmqp);
        };
        let frame_max = match tune.frame_max {
            0 => FRAME_BYTES_WANTED,
            theirs => theirs.clamp(FRAME_BYTES_MIN, FRAME_BYTES_WANTED),
        };
        session.piece_bytes = frame_max as usize - FRAME_START_BYTES - 1;
        session.tell(0, method!(Connection connection TuneOk channel_max: CHANNEL, frame_max: frame_max));
        session.call(0, method!(Connection connection Open virtual_host: "/".into())).await?;
        session.call(CHANNEL, method!(Channel channel Open)).await?;
        Ok(session)
    }

    pub async fn declare(&mut self, route: &Route) -> Result<()> {
        if let Some(topic) = route.topic.as_deref() {
            let declare = method!(Exchange exchange Declare exchange: topic.into(), kind: "fanout".into(), durable: true);
            self.call(CHANNEL, declare).await?;
        }
        for name in route.queues.iter().map(String::as_str) {
            let arguments = table([("x-queue-type", AMQPValue::LongString("quorum".into()))]);
            let declare =
                method!(Queue queue Declare queue: name.into(), durable: true, arguments: arguments);
            self.call(CHANNEL, declare).await?;
            if let Some(topic) = route.topic.as_deref() {
                self.call(CHANNEL, method!(Queue queue Bind queue: name.into(), exchange: topic.into()))
                    .await?;
            }
        }
        Ok(())
    }

    pub async fn produce(&mut self, route: &Route, first: u32, transacted: bool) -> Result<()> {
        let publish = |name: &String| match route.topic {
            Some(_) => method!(Basic basic Publish exchange: name.as_str().into()),
            None => method!(Basic basic Publish routing_key: name.as_str().into()),
        };
        let frames = route.targets().iter().map(|name| AMQPFrame::Method(CHANNEL, publish(name)));
        (self.publishes, self.first) = (frames.map(|frame| encode(Vec::new(), &frame)).collect(), first);
        let select = if transacted { method!(Tx tx Select) } else { method!(Confirm confirm Select) };
        self.call(CHANNEL, select).await.map(drop)
    }

    pub fn publish(&mut self, number: u32, body: &[u8]) {
        if self.header.0 != body.len() {
            let properties = BasicProperties::default().with_delivery_mode(PERSISTENT);
            let header =
                AMQPContentHeader { class_id: BASIC_CLASS, body_size: body.len() as u64, properties };
            self.header = (body.len(), encode(Vec::new(), &AMQPFrame::Header(CHANNEL, header)));
        }
        let output = &mut self.socket.output;
        output.put_slice(&self.publishes[number as usize % self.publishes.len()]);
        output.put_slice(&self.header.1);
        for piece in body.chunks(self.piece_bytes) {
            output.put_u8(FRAME_BODY);
            output.put_u16(CHANNEL);
            output.put_u32(piece.len() as u32);
            output.put_slice(piece);
            output.put_u8(FRAME_END);
        }
    }

    pub fn commit(&mut self, last: u32) {
        self.committing = last;
        self.tell(CHANNEL, method!(Tx tx Commit));
    }

    pub async fn subscribe(&mut self, _: &Route, queues: &[&str], prefetch: u16) -> Result<()> {
        self.call(CHANNEL, method!(Basic basic Qos prefetch_count: prefetch)).await?;
        for &queue in queues {
            self.call(CHANNEL, method!(Basic basic Consume queue: queue.into())).await?;
        }
        Ok(())
    }

    pub async fn exchange(&mut self, on: &mut impl FnMut(Event)) -> Result<()> {
        let mut is_news = !self.early.is_empty();
        std::mem::take(&mut self.early).into_iter().for_each(|(tag, body)| self.deliver(tag, &body, on));
        loop {
            while let Some(incoming) = self.decode()? {
                match incoming {
                    Incoming::Delivery(tag, body) => self.deliver(tag, &body, on),
                    Incoming::Method(AMQPClass::Basic(basic::AMQPMethod::Ack(ack))) => {
                        let number = self.first.wrapping_add(ack.delivery_tag as u32).wrapping_sub(1);
                        on(if ack.multiple {
                            Event::ConfirmedThrough(number)
                        } else {
                            Event::Confirmed(number)
                        });
                    }
                    Incoming::Method(AMQPClass::Tx(_)) => on(Event::ConfirmedThrough(self.committing)),
                    Incoming::Method(_) => continue,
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
        self.call(CHANNEL, method!(Queue queue Delete queue: name.into())).await.map(drop)
    }

    pub async fn delete(&mut self, route: &Route) -> Result<()> {
        for name in route.targets().iter().map(String::as_str) {
            let delete = match route.topic {
                Some(_) => method!(Exchange exchange Delete exchange: name.into()),
                None => method!(Queue queue Delete queue: name.into()),
            };
            self.call(CHANNEL, delete).await?;
        }
        Ok(())
    }

    pub async fn close(mut self) -> Result<()> {
        self.call(CHANNEL, method!(Channel channel Close reply_code: 200)).await?;
        self.call(0, method!(Connection connection Close reply_code: 200)).await.map(drop)
    }

    fn deliver(&mut self, tag: u64, body: &[u8], on: &mut impl FnMut(Event)) {
        on(Event::Delivered(body));
        self.tell(CHANNEL, method!(Basic basic Ack delivery_tag: tag));
    }

    /// The type and payload of the next frame that has come.
    fn frame(&mut self) -> Result<Option<(u8, BytesMut)>> {
        let input = &mut self.socket.input;
        let Some(&[kind, _, _, ref size @ ..]) = input.first_chunk::<FRAME_START_BYTES>() else {
            return Ok(None);
        };
        let size = u32::from_be_bytes(*size) as usize;
        match input.get(FRAME_START_BYTES + size) {
            Some(&FRAME_END) => {}
            None if size <= FRAME_BYTES_MAX => return Ok(None),
            _ => return Err(Error::NotAmqp),
        }
        input.advance(FRAME_START_BYTES);
        let payload = input.split_to(size);
        input.advance(1);
        Ok(Some((kind, payload)))
    }

    fn decode(&mut self) -> Result<Option<Incoming>> {
        while let Some((kind, payload)) = self.frame()? {
            match kind {
                FRAME_METHOD => match parse_class(&payload[..]).map_err(|_| Error::NotAmqp)?.1 {
                    AMQPClass::Basic(basic::AMQPMethod::Deliver(deliver)) => {
                        self.assembly.tag = deliver.delivery_tag;
                        continue;
                    }
                    method => return refusal(&method).map_or(Ok(Some(Incoming::Method(method))), Err),
                },
                FRAME_HEADER => {
                    let size =
                        payload.get(BODY_SIZE_AT..).and_then(<[u8]>::first_chunk).ok_or(Error::NotAmqp)?;
                    self.assembly.size = u64::from_be_bytes(*size);
                }
                FRAME_BODY => self.assembly.body.unsplit(payload),
                _ => continue,
            }
            if self.assembly.body.len() as u64 >= self.assembly.size {
                let Assembly { tag, body, .. } = std::mem::take(&mut self.assembly);
                return Ok(Some(Incoming::Delivery(tag, body)));
            }
        }
        Ok(None)
    }

    fn tell(&mut self, channel: u16, method: AMQPClass) {
        self.scratch.clear();
        self.scratch = encode(std::mem::take(&mut self.scratch), &AMQPFrame::Method(channel, method));
        self.socket.output.put_slice(&self.scratch);
    }

    /// No other request may be under way.
    async fn call(&mut self, channel: u16, method: AMQPClass) -> Result<AMQPClass> {
        self.tell(channel, method);
        patiently(self.answer()).await
    }

    async fn answer(&mut self) -> Result<AMQPClass> {
        loop {
            match self.decode()? {
                Some(Incoming::Method(method)) => return Ok(method),
                Some(Incoming::Delivery(tag, body)) => self.early.push((tag, body)),
                None => self.socket.exchange().await?,
            }
        }
    }
}

fn refusal(method: &AMQPClass) -> Option<Error> {
    let reason = match method {
        AMQPClass::Channel(channel::AMQPMethod::Close(close)) => close.reply_text.as_str(),
        AMQPClass::Connection(connection::AMQPMethod::Close(close)) => close.reply_text.as_str(),
        AMQPClass::Basic(basic::AMQPMethod::Nack(_)) => "it answered a publish with basic.nack",
        AMQPClass::Basic(basic::AMQPMethod::Cancel(_)) => "it cancelled a consumer",
        _ => return None,
    };
    Some(Error::Refused(reason.to_owned()))
}

fn encode(bytes: Vec<u8>, frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(WriteContext::from(bytes)).expect("a Vec grows as needed").write
}

fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}
