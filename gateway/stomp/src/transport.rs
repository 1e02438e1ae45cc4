//! Frames over a byte stream, bare or inside a WebSocket. The first byte tells which: no command begins with `G`.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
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

use crate::codec::{CodecError, Decoder, Frame, Version};
use crate::{Settings, websocket};

const BYTES_BEFORE_LOGIN: usize = 128 << 10;
/// Room for the first read, in which the first byte is looked at.
const PEEK_BYTES: usize = 256;
const QUIET_READ_BYTES: usize = 4 << 10;
const BUSY_READ_BYTES: usize = 64 << 10;
/// How much to gather for one write.
const WRITE_BYTES: usize = 128 << 10;

/// Why no more frames can be read.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("bad frame: {0}")]
    Codec(#[from] CodecError),
    #[error("{0}; this port takes STOMP, bare or over WebSocket")]
    WebSocket(Box<tungstenite::Error>),
    #[error("the web page {0:?} may not connect; add it to websocket_origins if it should")]
    Origin(String),
    #[error("the client sent nothing, not even a heart-beat, for {0:?}")]
    Silent(Duration),
    #[error("the client hung up in the middle of a frame")]
    CutShort,
}

impl From<tungstenite::Error> for TransportError {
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
}

struct Watched<S>(Arc<Mutex<Watch<S>>>);

impl<S: AsyncRead> AsyncRead for Watched<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let mut watch = self.0.lock();
        if watch.allowance == Some(0) {
            let text = format!("the client sent more than {BYTES_BEFORE_LOGIN} bytes without logging in");
            return Poll::Ready(Err(io::Error::other(text)));
        }
        let before = buffer.filled().len();
        match ready!(Pin::new(&mut watch.read).poll_read(context, buffer)) {
            // As good as an end: many clients leave like that.
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => {}
            result => result?,
        }
        watch.heard = Instant::now();
        watch.allowance = watch.allowance.map(|left| left.saturating_sub(buffer.filled().len() - before));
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

pub(crate) async fn open<S: AsyncRead + AsyncWrite>(
    stream: S,
    settings: &Settings,
) -> Result<(Reader<S>, Writer<S>), TransportError> {
    let (read, write) = tokio::io::split(stream);
    let mut read = BufReader::with_capacity(PEEK_BYTES, read);
    let is_web = read.fill_buf().await.is_ok_and(|start| start.starts_with(b"G"));
    let watch = Watch { read, heard: Instant::now(), allowance: Some(BYTES_BEFORE_LOGIN) };
    let watch = Arc::new(Mutex::new(watch));
    let read = Watched(watch.clone());
    let (sink, source) = if is_web {
        let stream = tokio::io::join(read, write);
        let (sink, source) =
            websocket::accept(stream, &settings.origins, settings.message_bytes_max).await?.split();
        (Sink::Web(sink), Source::Web(source))
    } else {
        (Sink::Bare(write), Source::Bare(read))
    };
    let decoder = Decoder::new(settings.message_bytes_max);
    let reader = Reader { source, buffer: BytesMut::new(), decoder, watch, patience: None, is_busy: false };
    Ok((reader, Writer { sink, version: Version::V1_0, frames: Vec::new(), bytes: 0 }))
}

pub(crate) struct Reader<S> {
    source: Source<S>,
    buffer: BytesMut,
    decoder: Decoder,
    watch: Arc<Mutex<Watch<S>>>,
    patience: Option<Duration>,
    /// The last read was large, so the next gets more room.
    is_busy: bool,
}

impl<S: AsyncRead + AsyncWrite> Reader<S> {
    /// From now on, gives up on a client that sends nothing for `patience`.
    pub fn logged_in(&mut self, version: Version, patience: Option<Duration>) {
        let mut watch = self.watch.lock();
        (watch.heard, watch.allowance) = (Instant::now(), None);
        (self.decoder.version, self.patience) = (version, patience);
    }

    /// The receipt that a bad frame has asked for, if it got that far.
    pub fn receipt(&self) -> Option<&str> {
        self.decoder.partial()?.get("receipt")
    }

    /// `None` once the client has hung up. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Frame>, TransportError> {
        loop {
            if let Some(frame) = self.decoder.decode(&mut self.buffer)? {
                if frame.body.len() > BUSY_READ_BYTES {
                    // Otherwise the connection would keep the room of its largest frame.
                    self.buffer = BytesMut::from(&self.buffer[..]);
                }
                return Ok(Some(frame));
            }
            if !self.fill_patiently().await? {
                let is_between_frames = self.buffer.is_empty() && self.decoder.partial().is_none();
                return if is_between_frames { Ok(None) } else { Err(TransportError::CutShort) };
            }
        }
    }

    /// What waits in the socket is read before the clock is, so a client is never blamed for our not reading.
    async fn fill_patiently(&mut self) -> Result<bool, TransportError> {
        let Some(patience) = self.patience else { return self.fill().await };
        loop {
            let heard = self.watch.lock().heard;
            match timeout_at(heard + patience, self.fill()).await {
                Ok(result) => return result,
                Err(_) if self.watch.lock().heard == heard => return Err(TransportError::Silent(patience)),
                Err(_) => {}
            }
        }
    }

    /// Reads once. False if the client has hung up.
    async fn fill(&mut self) -> Result<bool, TransportError> {
        match &mut self.source {
            Source::Bare(read) => {
                self.buffer.reserve(if self.is_busy { BUSY_READ_BYTES } else { QUIET_READ_BYTES });
                let count = read.read_buf(&mut self.buffer).await?;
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

pub(crate) struct Writer<S> {
    sink: Sink<S>,
    pub version: Version,
    /// A WebSocket carries each in a message of its own.
    frames: Vec<Vec<u8>>,
    bytes: usize,
}

impl<S: AsyncRead + AsyncWrite> Writer<S> {
    pub fn push(&mut self, frame: &Frame) {
        let mut bytes = frame.encode(self.version);
        // As Classic does, for clients that read by lines.
        bytes.extend(matches!(self.sink, Sink::Bare(_)).then_some(b'\n'));
        self.bytes += bytes.len();
        self.frames.push(bytes);
    }

    pub fn push_heart_beat(&mut self) {
        self.frames.push(vec![b'\n']);
    }

    /// Whether to push more before flushing.
    pub fn has_room(&self) -> bool {
        self.bytes < WRITE_BYTES
    }

    /// Returns whether there was anything to write.
    pub async fn flush(&mut self) -> Result<bool, TransportError> {
        let frames = std::mem::take(&mut self.frames);
        self.bytes = 0;
        match (&mut self.sink, &frames[..]) {
            (_, []) => return Ok(false),
            (Sink::Bare(write), [one]) => write.write_all(one).await?,
            (Sink::Bare(write), many) => write.write_all(&many.concat()).await?,
            (Sink::Web(messages), _) => {
                for frame in frames.into_iter().map(bytes::Bytes::from) {
                    let text = Utf8Bytes::try_from(frame.clone());
                    messages.feed(text.map_or(Message::Binary(frame), Message::Text)).await?;
                }
            }
        }
        match &mut self.sink {
            Sink::Bare(write) => write.flush().await?,
            Sink::Web(messages) => messages.flush().await?,
        }
        Ok(true)
    }

    pub async fn close(&mut self) -> Result<(), TransportError> {
        self.flush().await?;
        match &mut self.sink {
            Sink::Bare(write) => Ok(write.shutdown().await?),
            Sink::Web(messages) => Ok(messages.close().await?),
        }
    }
}
