//! An AMQP connection with one channel: writes frames, keeps the heartbeat, and sorts what comes back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use amq_protocol::frame::{AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::basic::{self, AMQPMethod as Basic};
use amq_protocol::protocol::{AMQPClass, BasicProperties, channel, connection};
use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::history::Outcome;
use crate::load::session::{Answer, Broken, Delivery};

pub const CHANNEL: u16 = 1;
pub const FRAME_BYTES: usize = 128 << 10;
const QUEUED_MAX: usize = 1024;

/// By the number of their publish. `None` once the connection has ended.
type Waiters = Arc<Mutex<Option<BTreeMap<u64, oneshot::Sender<Outcome>>>>>;

pub struct Wire {
    _carrying: AbortOnDropHandle<()>,
    output: mpsc::Sender<Vec<u8>>,
    replies: mpsc::Receiver<()>,
    waiters: Waiters,
    pub deliveries: mpsc::Receiver<Delivery<u64>>,
}

impl Wire {
    /// Returns once the broker has greeted.
    pub async fn connect(address: &str, heartbeat: Duration) -> Result<Self, Broken> {
        let mut stream = TcpStream::connect(address).await.map_err(|_| Broken)?;
        stream.set_nodelay(true).map_err(|_| Broken)?;
        stream.write_all(b"AMQP\0\0\x09\x01").await.map_err(|_| Broken)?;
        let (read, write) = stream.into_split();
        let ((output, queued), (replied, replies)) = (mpsc::channel(QUEUED_MAX), mpsc::channel(1));
        let ((delivered, deliveries), waiters) =
            (mpsc::channel(QUEUED_MAX), Waiters::new(Some(BTreeMap::new()).into()));
        // Until the greeting, a node may be holding the connection for a master.
        let mut reader =
            Reader { input: BufReader::new(read), silence_max: Duration::MAX, waiters: waiters.clone() };
        reader.frame().await?;
        reader.silence_max = 2 * heartbeat;
        let carrying = tokio::spawn(async move {
            tokio::select! {
                _ = reader.sort(replied, delivered) => {}
                _ = write_all(write, queued, heartbeat / 2) => {}
            }
            *reader.waiters.lock() = None;
        });
        Ok(Self { _carrying: AbortOnDropHandle::new(carrying), output, replies, waiters, deliveries })
    }

    pub async fn write(&self, frames: impl IntoIterator<Item = AMQPFrame>) -> Result<(), Broken> {
        let bytes = frames.into_iter().fold(Vec::new(), encode);
        self.output.send(bytes).await.map_err(|_| Broken)
    }

    /// A method that the broker answers. If it refuses, the connection ends.
    pub async fn call(&mut self, channel: u16, method: AMQPClass) -> Result<(), Broken> {
        self.write([AMQPFrame::Method(channel, method)]).await?;
        self.replies.recv().await.ok_or(Broken)
    }

    /// The publish must carry its number as its correlation id, by which its return is known.
    pub fn confirm_of(&self, number: u64) -> Result<Answer, Broken> {
        let (waiter, answer) = oneshot::channel();
        self.waiters.lock().as_mut().ok_or(Broken)?.insert(number, waiter);
        Ok(Box::pin(async { answer.await.map_err(|_| Broken) }))
    }
}

fn encode(bytes: Vec<u8>, frame: AMQPFrame) -> Vec<u8> {
    gen_frame(&frame)(WriteContext::from(bytes)).expect("a Vec grows as needed").write
}

async fn write_all(
    mut socket: OwnedWriteHalf,
    mut queued: mpsc::Receiver<Vec<u8>>,
    idle: Duration,
) -> Option<()> {
    loop {
        let heartbeat = |_| Some(encode(Vec::new(), AMQPFrame::Heartbeat));
        socket.write_all(&timeout(idle, queued.recv()).await.unwrap_or_else(heartbeat)?).await.ok()?;
    }
}

struct Reader {
    input: BufReader<OwnedReadHalf>,
    silence_max: Duration,
    waiters: Waiters,
}

impl Reader {
    async fn frame(&mut self) -> Result<AMQPFrame, Broken> {
        let read = async {
            let mut start = [0; 7];
            self.input.read_exact(&mut start).await.ok()?;
            let size = Some(u32::from_be_bytes(*start.last_chunk()?) as usize)
                .filter(|size| *size <= FRAME_BYTES)?;
            let mut bytes = [&start[..], &vec![0; size + 1]].concat();
            self.input.read_exact(&mut bytes[start.len()..]).await.ok()?;
            parse_frame(&bytes[..]).ok().map(|(_, frame)| frame)
        };
        timeout(self.silence_max, read).await.ok().flatten().ok_or(Broken)
    }

    async fn content(&mut self) -> Result<(BasicProperties, Bytes), Broken> {
        let AMQPFrame::Header(_, header) = self.frame().await? else { return Err(Broken) };
        let mut body = Vec::new();
        while (body.len() as u64) < header.body_size {
            let AMQPFrame::Body(_, piece) = self.frame().await? else { return Err(Broken) };
            body.extend(piece);
        }
        Ok((header.properties, body.into()))
    }

    fn answer(&self, number: u64, with_earlier: bool, outcome: Outcome) {
        let numbers = if with_earlier { 0 } else { number }..=number;
        if let Some(waiters) = self.waiters.lock().as_mut() {
            for number in Vec::from_iter(waiters.range(numbers).map(|(&number, _)| number)) {
                waiters.remove(&number).map(|waiter| waiter.send(outcome));
            }
        }
    }

    async fn sort(
        &mut self,
        replied: mpsc::Sender<()>,
        delivered: mpsc::Sender<Delivery<u64>>,
    ) -> Result<(), Broken> {
        loop {
            let AMQPFrame::Method(_, method) = self.frame().await? else { continue };
            match method {
                AMQPClass::Basic(Basic::Ack(ack)) => {
                    self.answer(ack.delivery_tag, ack.multiple, Outcome::Confirmed)
                }
                AMQPClass::Basic(Basic::Nack(nack)) => {
                    self.answer(nack.delivery_tag, nack.multiple, Outcome::Refused)
                }
                AMQPClass::Basic(Basic::Return(_)) => {
                    let (properties, _) = self.content().await?;
                    let number = properties.correlation_id().as_ref().and_then(|id| id.as_str().parse().ok());
                    self.answer(number.ok_or(Broken)?, false, Outcome::Refused);
                }
                AMQPClass::Basic(Basic::Deliver(basic::Deliver { delivery_tag, redelivered, .. })) => {
                    let (_, body) = self.content().await?;
                    let delivery = Delivery { body, flagged: redelivered, receipt: delivery_tag };
                    delivered.send(delivery).await.map_err(|_| Broken)?;
                }
                AMQPClass::Channel(channel::AMQPMethod::Close(_))
                | AMQPClass::Connection(connection::AMQPMethod::Close(_)) => return Err(Broken),
                _ => replied.send(()).await.map_err(|_| Broken)?,
            }
        }
    }
}
