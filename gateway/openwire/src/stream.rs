//! Frames over the halves of a byte stream, for the broker's side and the client's alike.

use std::io;
use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use ferrymq_broker::Intake;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use crate::codec::field::Object;
use crate::codec::{
    Agreement, CodecError, Command, Decoder, Encoder, KeepAliveInfo, Message, MessageStart, Offer, Output,
    SIZE_BYTES,
};

const QUIET_READ_BYTES: usize = 4 * 1024;
const BUSY_READ_BYTES: usize = 64 * 1024;
/// How much to gather for one write.
const WRITE_BYTES: usize = 128 * 1024;

/// Holds any [`MessageStart`].
const MESSAGE_START_BYTES: usize = 512 * 1024;

/// Why no more frames can be read.
#[derive(Debug, thiserror::Error)]
pub enum StreamError {
    #[error("the connection failed: {0}")]
    Io(#[from] io::Error),
    #[error("bad OpenWire frame: {0}")]
    Codec(#[from] CodecError),
    #[error("the peer sent nothing, not even a keep-alive, for {0:?}")]
    Silent(Duration),
    #[error("the peer hung up in the middle of a frame")]
    CutShort,
}

/// The result of exchanging greetings.
pub(crate) struct Greeted<R, W> {
    pub theirs: Offer,
    pub agreement: Agreement,
    pub reader: FrameReader<R>,
    pub writer: FrameWriter<W>,
}

/// `None` if the peer hangs up without a word, as a health check does.
pub(crate) async fn greet<R: AsyncRead + Unpin, W: AsyncWrite + Unpin>(
    mut read: R,
    mut write: W,
    ours: &Offer,
    frame_bytes_max: usize,
) -> Result<Option<Greeted<R, W>>, StreamError> {
    // If this fails the peer has gone, and what it sent says best why.
    let _ = send(&mut write, &mut ours.encode()).await;
    let mut buffer = BytesMut::with_capacity(QUIET_READ_BYTES);
    let theirs = loop {
        if let Some(offer) = Offer::decode(&mut buffer)? {
            break offer;
        }
        if !read_more(&mut read, &mut buffer).await? {
            return Ok(None);
        }
    };
    let agreement = ours.agree(&theirs)?;
    let decoder = Decoder::new(agreement.format, frame_bytes_max);
    let reader = FrameReader { read, buffer, decoder, is_busy: false, watch: None, intake: None };
    let ticks = agreement.keep_alive_period().map(|period| {
        let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks
    });
    let encoder = Encoder::new(agreement.format);
    let writer = FrameWriter { write, encoder, output: Output::default(), ticks, has_written: false };
    Ok(Some(Greeted { theirs, agreement, reader, writer }))
}

async fn send(write: &mut (impl AsyncWrite + Unpin), bytes: &mut impl Buf) -> io::Result<()> {
    write.write_all_buf(bytes).await?;
    write.flush().await
}

/// False if the peer has hung up between frames.
async fn read_more(read: &mut (impl AsyncRead + Unpin), buffer: &mut BytesMut) -> Result<bool, StreamError> {
    match read.read_buf(&mut buffer.limit(Intake::READ_BYTES_MAX)).await {
        Ok(1..) => Ok(true),
        Err(error) if error.kind() != io::ErrorKind::ConnectionReset => Err(error.into()),
        _ if buffer.is_empty() => Ok(false),
        _ => Err(StreamError::CutShort),
    }
}

pub(crate) struct FrameReader<R> {
    read: R,
    buffer: BytesMut,
    pub decoder: Decoder,
    /// The last read was large, so the next gets more room.
    is_busy: bool,
    watch: Option<Watch>,
    /// Only on the broker's side.
    pub intake: Option<Intake>,
}

#[derive(Clone, Copy)]
struct Watch {
    from: Instant,
    patience: Duration,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    /// From `delay` on, gives up on a peer that sends nothing for `patience`. Only time spent in [`Self::next`]
    /// counts, so a peer is never blamed for our not reading.
    pub fn watch(&mut self, delay: Duration, patience: Duration) {
        self.watch = Some(Watch { from: Instant::now() + delay, patience });
    }

    /// `None` once the peer has hung up and every command before that has been returned.
    pub async fn next(&mut self) -> Result<Option<Command>, StreamError> {
        loop {
            if let Some(command) = self.decoder.decode(&mut self.buffer)? {
                return Ok(Some(command));
            }
            if !self.fill().await? {
                return Ok(None);
            }
        }
    }

    /// Passes over the frame of `size` bytes that [`Self::next`] found too large, keeping only its beginning.
    /// `None`, with nothing skipped, if it is not a message.
    pub async fn skip_message(&mut self, size: usize) -> Result<Option<MessageStart>, StreamError> {
        self.fill_to(SIZE_BYTES + 1).await?;
        if !Message::has_code(self.buffer[SIZE_BYTES]) {
            return Ok(None);
        }
        self.buffer.advance(SIZE_BYTES);
        let kept = size.min(MESSAGE_START_BYTES);
        self.fill_to(kept).await?;
        let start = self.decoder.decode_start(&self.buffer.split_to(kept).freeze())?;
        let mut left = size - kept;
        while left > 0 {
            self.fill_to(1).await?;
            let step = left.min(self.buffer.len());
            self.buffer.advance(step);
            left -= step;
        }
        Ok(Some(start))
    }

    async fn fill_to(&mut self, length: usize) -> Result<(), StreamError> {
        self.buffer.reserve(length.saturating_sub(self.buffer.len()));
        while self.buffer.len() < length {
            if !self.fill().await? {
                return Err(StreamError::CutShort);
            }
        }
        Ok(())
    }

    /// Reads once. False if the peer has hung up with nothing left in the buffer.
    async fn fill(&mut self) -> Result<bool, StreamError> {
        let before = self.buffer.len();
        if let Some(intake) = &self.intake {
            intake.room(before).await;
        }
        // A large frame has its room already, and growing the buffer would copy it.
        if before < BUSY_READ_BYTES {
            self.buffer.reserve(if self.is_busy { BUSY_READ_BYTES } else { QUIET_READ_BYTES });
        }
        let read = read_more(&mut self.read, &mut self.buffer);
        let is_open = match self.watch {
            None => read.await?,
            Some(Watch { from, patience }) => {
                let read = tokio::time::timeout_at(from.max(Instant::now()) + patience, read);
                read.await.map_err(|_| StreamError::Silent(patience))??
            }
        };
        self.is_busy = self.buffer.len() - before >= QUIET_READ_BYTES;
        Ok(is_open)
    }
}

pub(crate) struct FrameWriter<W> {
    write: W,
    encoder: Encoder,
    output: Output,
    ticks: Option<Interval>,
    has_written: bool,
}

impl<W: AsyncWrite + Unpin> FrameWriter<W> {
    pub fn push(&mut self, command: &Command) {
        self.encoder.encode(command, &mut self.output);
    }

    /// Whether to push more before flushing.
    pub fn has_room(&self) -> bool {
        self.output.remaining() < WRITE_BYTES
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        if !self.output.has_remaining() {
            return Ok(());
        }
        self.has_written = true;
        send(&mut self.write, &mut self.output).await
    }

    /// Resolves with a keep-alive to push when a whole period has passed without a write. Cancel-safe.
    pub async fn idle(&mut self) -> Command {
        let Some(ticks) = &mut self.ticks else { return std::future::pending().await };
        loop {
            ticks.tick().await;
            if !std::mem::take(&mut self.has_written) {
                // An idle connection gives back the buffer that its last burst needed.
                self.output = Output::default();
                return KeepAliveInfo::default().into();
            }
        }
    }

    pub async fn close(&mut self) -> io::Result<()> {
        self.flush().await?;
        self.write.shutdown().await
    }
}
