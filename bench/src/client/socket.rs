//! A TCP connection with a buffer in each direction.

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::error::{Doing, Error, Result};

const READ_BYTES: usize = 256 << 10;

pub struct Socket<O> {
    stream: TcpStream,
    pub input: BytesMut,
    pub output: O,
}

impl<O: Buf + Default> Socket<O> {
    pub async fn connect(address: &str) -> Result<Self> {
        let stream = TcpStream::connect(address).await.doing(format!("connect to {address}"))?;
        stream.set_nodelay(true).doing("set TCP_NODELAY")?;
        Ok(Self { stream, input: BytesMut::new(), output: O::default() })
    }

    /// Writes the output until something can be read, and reads once. Cancel-safe.
    pub async fn exchange(&mut self) -> Result<()> {
        // Once every frame has been dropped, this finds its room in the same allocation.
        self.input.reserve(READ_BYTES);
        let (mut read, mut write) = self.stream.split();
        loop {
            tokio::select! {
                biased;
                written = write.write_buf(&mut self.output), if self.output.has_remaining() => {
                    written.doing("write to the broker")?;
                }
                read = read.read_buf(&mut self.input) => {
                    return if read.doing("read from the broker")? == 0 { Err(Error::Closed) } else { Ok(()) };
                }
            }
        }
    }

    /// Goes on with another kind of buffer. The old one must have been flushed.
    pub fn with_output<P: Default>(self) -> Socket<P> {
        Socket { stream: self.stream, input: self.input, output: P::default() }
    }

    pub async fn flush(&mut self) -> Result<()> {
        self.stream.write_all_buf(&mut self.output).await.doing("write to the broker")
    }
}
