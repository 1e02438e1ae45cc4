//! A client's bytes, bare or inside a WebSocket. The first byte tells which, so the protocol may not begin with `G`.
//!
//! It bounds what a client may send before it has logged in, and how long it may be silent afterwards. Frames are the
//! gateway's business.

mod websocket;

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use ferrymq_broker::Intake;
use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, Join, ReadBuf, ReadHalf,
    WriteHalf,
};
use tokio::time::{Instant, timeout_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::error::ProtocolError;
use tokio_tungstenite::tungstenite::{self, Message, Utf8Bytes};

pub use crate::websocket::Origins;

pub const BYTES_BEFORE_LOGIN: usize = 128 << 10;
/// Room for the first read, in which the first byte is looked at.
const PEEK_BYTES: usize = 256;
const QUIET_READ_BYTES: usize = 4 << 10;
const BUSY_READ_BYTES: usize = 64 << 10;
/// How much to gather for one write.
const WRITE_BYTES: usize = 128 << 10;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The core's limit on one message.
    pub message_bytes_max: usize,
    /// From connecting to an accepted login.
    pub login_timeout: Duration,
    pub origins: Origins,
}

/// How a protocol travels in a WebSocket.
#[derive(Clone, Copy)]
pub struct Protocol {
    /// The best first.
    pub subprotocols: &'static [&'static str],
    /// A frame that is UTF-8 goes in a text message.
    pub prefers_text: bool,
}

/// Why no more can be read.
#[derive(Debug, thiserror::Error)]
pub enum SocketError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("{0}; what begins with G must be a WebSocket")]
    WebSocket(Box<tungstenite::Error>),
    #[error("the web page {0:?} may not connect; add it to websocket_origins if it should")]
    Origin(String),
    #[error("the client sent nothing, not even a heart-beat, for {0:?}")]
    Silent(Duration),
    #[error("the client hung up in the middle of a frame")]
    CutShort,
}

impl From<tungstenite::Error> for SocketError {
    fn from(error: tungstenite::Error) -> Self {
        match error {
            tungstenite::Error::Io(error) => Self::Io(error),
            error => Self::WebSocket(error.into()),
        }
    }
}

/// The reading half of the socket, which a WebSocket would hide: that shows only whole messages.
struct Watch<S> {
    read: BufReader<ReadHalf<S>>,
    heard: Instant,
    /// How many more bytes may come. `None` after login.
    allowance: Option<usize>,
    intake: Intake,
    /// What the gateway has yet to take from the reader's buffer.
    buffered: usize,
    /// What has come since the reader last got anything, and so lies in the WebSocket.
    hidden: usize,
}

struct Watched<S>(Arc<Mutex<Watch<S>>>);

impl<S: AsyncRead> AsyncRead for Watched<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let mut watch = self.0.lock();
        if watch.allowance == Some(0) {
            let text = format!("the client sent more than {BYTES_BEFORE_LOGIN} bytes without logging in");
            return Poll::Ready(Err(io::Error::other(text)));
        }
        ready!(watch.intake.poll_room(context, watch.buffered + watch.hidden));
        let before = buffer.filled().len();
        match ready!(Pin::new(&mut watch.read).poll_read(context, buffer)) {
            // As good as an end: many clients leave like that.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
            result => result?,
        }
        watch.heard = Instant::now();
        let count = buffer.filled().len() - before;
        watch.hidden += count;
        watch.allowance = watch.allowance.map(|left| left.saturating_sub(count));
        Poll::Ready(Ok(()))
    }
}

type WebSocket<S> = WebSocketStream<Join<Watched<S>, WriteHalf<S>>>;

enum Source<S> {
    Bare(Watched<S>),
    Web(SplitStream<WebSocket<S>>),
}

enum Sink<S> {
    Bare(WriteHalf<S>),
    Web(SplitSink<WebSocket<S>, Message>),
}

pub async fn open<S: AsyncRead + AsyncWrite>(
    stream: S,
    settings: &Settings,
    protocol: Protocol,
    intake: Intake,
) -> Result<(Reader<S>, Writer<S>), SocketError> {
    let (read, write) = tokio::io::split(stream);
    let mut read = BufReader::with_capacity(PEEK_BYTES, read);
    let is_web = read.fill_buf().await.is_ok_and(|start| start.starts_with(b"G"));
    let watch = Watch {
        read,
        heard: Instant::now(),
        allowance: Some(BYTES_BEFORE_LOGIN),
        intake,
        buffered: 0,
        hidden: 0,
    };
    let watch = Arc::new(Mutex::new(watch));
    let read = Watched(watch.clone());
    let (sink, source) = if is_web {
        let stream = tokio::io::join(read, write);
        let (sink, source) = websocket::accept(stream, settings, protocol.subprotocols).await?.split();
        (Sink::Web(sink), Source::Web(source))
    } else {
        (Sink::Bare(write), Source::Bare(read))
    };
    let reader = Reader { source, buffer: BytesMut::new(), watch, patience: None, is_busy: false };
    Ok((reader, Writer { sink, prefers_text: protocol.prefers_text, frames: Vec::new(), bytes: 0 }))
}

pub struct Reader<S> {
    source: Source<S>,
    /// What has been read, for the gateway to take frames from.
    pub buffer: BytesMut,
    watch: Arc<Mutex<Watch<S>>>,
    patience: Option<Duration>,
    /// The last read was large, so the next gets more room.
    is_busy: bool,
}

impl<S: AsyncRead + AsyncWrite> Reader<S> {
    /// From now on, gives up on a client that sends nothing for `patience`.
    pub fn logged_in(&mut self, patience: Option<Duration>) {
        let mut watch = self.watch.lock();
        (watch.heard, watch.allowance) = (Instant::now(), None);
        self.patience = patience;
    }

    /// Call it after taking a frame. Otherwise the connection would keep the room of its largest.
    pub fn took(&mut self, frame_bytes: usize) {
        if frame_bytes > BUSY_READ_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
    }

    /// Reads once. False if the client has hung up. Cancel-safe.
    ///
    /// What waits in the socket is read before the clock is, so a client is never blamed for our not reading.
    pub async fn read_more(&mut self) -> Result<bool, SocketError> {
        let Some(patience) = self.patience else { return self.fill().await };
        loop {
            let heard = self.watch.lock().heard;
            match timeout_at(heard + patience, self.fill()).await {
                Ok(result) => return result,
                Err(_) => {
                    let mut watch = self.watch.lock();
                    if watch.intake.is_waiting() {
                        watch.heard = Instant::now();
                    } else if watch.heard == heard {
                        return Err(SocketError::Silent(patience));
                    }
                }
            }
        }
    }

    /// Reads once. False if the client has hung up.
    async fn fill(&mut self) -> Result<bool, SocketError> {
        self.watch.lock().buffered = self.buffer.len();
        let result = self.fill_from_source().await;
        self.watch.lock().hidden = 0;
        result
    }

    async fn fill_from_source(&mut self) -> Result<bool, SocketError> {
        match &mut self.source {
            Source::Bare(read) => {
                self.buffer.reserve(if self.is_busy { BUSY_READ_BYTES } else { QUIET_READ_BYTES });
                let count = read.read_buf(&mut (&mut self.buffer).limit(Intake::READ_BYTES_MAX)).await?;
                self.is_busy = count >= QUIET_READ_BYTES;
                return Ok(count > 0);
            }
            Source::Web(messages) => match messages.next().await {
                None
                | Some(Ok(Message::Close(_)))
                | Some(Err(tungstenite::Error::Protocol(ProtocolError::ResetWithoutClosingHandshake))) => {
                    return Ok(false);
                }
                Some(Ok(message @ (Message::Text(_) | Message::Binary(_)))) => {
                    self.buffer.extend_from_slice(&message.into_data());
                }
                Some(Ok(_)) => {}
                Some(Err(error)) => {
                    // The WebSocket reads no further, and what is left must still be drained.
                    self.source = Source::Bare(Watched(self.watch.clone()));
                    return Err(error.into());
                }
            },
        }
        Ok(true)
    }

    /// Reads until the client hangs up. A socket that is closed with bytes unread may lose what was written last.
    pub async fn drain(&mut self) {
        self.watch.lock().allowance = None;
        self.buffer = BytesMut::new();
        while let Ok(true) = self.fill().await {
            self.buffer.clear();
        }
    }
}

pub struct Writer<S> {
    sink: Sink<S>,
    prefers_text: bool,
    /// A WebSocket carries each in a message of its own.
    frames: Vec<Vec<u8>>,
    bytes: usize,
}

impl<S: AsyncRead + AsyncWrite> Writer<S> {
    pub fn is_bare(&self) -> bool {
        matches!(self.sink, Sink::Bare(_))
    }

    pub fn push(&mut self, frame: Vec<u8>) {
        self.bytes += frame.len();
        self.frames.push(frame);
    }

    /// Whether to push more before flushing.
    pub fn has_room(&self) -> bool {
        self.bytes < WRITE_BYTES
    }

    /// Returns whether there was anything to write.
    pub async fn flush(&mut self) -> Result<bool, SocketError> {
        let frames = std::mem::take(&mut self.frames);
        self.bytes = 0;
        match (&mut self.sink, &frames[..]) {
            (_, []) => return Ok(false),
            (Sink::Bare(write), [one]) => write.write_all(one).await?,
            (Sink::Bare(write), many) => write.write_all(&many.concat()).await?,
            (Sink::Web(messages), _) => {
                for frame in frames.into_iter().map(bytes::Bytes::from) {
                    let text = self.prefers_text.then(|| Utf8Bytes::try_from(frame.clone()).ok()).flatten();
                    if frame.len() > WRITE_BYTES {
                        for fragment in websocket::fragments(frame, text.is_some(), WRITE_BYTES) {
                            messages.feed(fragment).await?;
                        }
                    } else {
                        messages.feed(text.map_or(Message::Binary(frame), Message::Text)).await?;
                    }
                }
            }
        }
        match &mut self.sink {
            Sink::Bare(write) => write.flush().await?,
            Sink::Web(messages) => messages.flush().await?,
        }
        Ok(true)
    }

    pub async fn close(&mut self) -> Result<(), SocketError> {
        self.flush().await?;
        match &mut self.sink {
            Sink::Bare(write) => Ok(write.shutdown().await?),
            Sink::Web(messages) => Ok(messages.close().await?),
        }
    }
}
