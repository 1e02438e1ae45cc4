//! Frames over a socket, bare or inside a WebSocket.

use std::time::Duration;

use ferrymq_broker::Intake;
use ferrymq_socket::{Protocol, Settings, SocketError};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::codec::{CodecError, Decoder, Frame, Version};

const STOMP: Protocol =
    Protocol { subprotocols: &["v12.stomp", "v11.stomp", "v10.stomp", "stomp"], prefers_text: true };

/// Why no more frames can be read.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    #[error(transparent)]
    Socket(#[from] SocketError),
    #[error("bad frame: {0}")]
    Codec(#[from] CodecError),
}

pub(crate) async fn open<S: AsyncRead + AsyncWrite>(
    stream: S,
    settings: &Settings,
    intake: Intake,
) -> Result<(Reader<S>, Writer<S>), TransportError> {
    let (read, write) = ferrymq_socket::open(stream, settings, STOMP, intake).await?;
    let reader = Reader { socket: read, decoder: Decoder::new(settings.message_bytes_max) };
    Ok((reader, Writer { socket: write, version: Version::V1_0 }))
}

pub(crate) struct Reader<S> {
    pub socket: ferrymq_socket::Reader<S>,
    decoder: Decoder,
}

impl<S: AsyncRead + AsyncWrite> Reader<S> {
    /// From now on, gives up on a client that sends nothing for `patience`.
    pub fn logged_in(&mut self, version: Version, patience: Option<Duration>) {
        self.decoder.version = version;
        self.socket.logged_in(patience);
    }

    /// The receipt that a bad frame has asked for, if it got that far.
    pub fn receipt(&self) -> Option<&str> {
        self.decoder.partial()?.get("receipt")
    }

    /// `None` once the client has hung up. Cancel-safe.
    pub async fn next(&mut self) -> Result<Option<Frame>, TransportError> {
        loop {
            if let Some(frame) = self.decoder.decode(&mut self.socket.buffer)? {
                self.socket.took(frame.body.len());
                return Ok(Some(frame));
            }
            if !self.socket.read_more().await? {
                let is_between_frames = self.socket.buffer.is_empty() && self.decoder.partial().is_none();
                return if is_between_frames { Ok(None) } else { Err(SocketError::CutShort.into()) };
            }
        }
    }
}

pub(crate) struct Writer<S> {
    pub socket: ferrymq_socket::Writer<S>,
    pub version: Version,
}

impl<S: AsyncRead + AsyncWrite> Writer<S> {
    pub fn push(&mut self, frame: &Frame) {
        let mut bytes = frame.encode(self.version);
        // As Classic does, for clients that read by lines.
        bytes.extend(self.socket.is_bare().then_some(b'\n'));
        self.socket.push(bytes);
    }

    pub fn push_heart_beat(&mut self) {
        self.socket.push(vec![b'\n']);
    }
}
