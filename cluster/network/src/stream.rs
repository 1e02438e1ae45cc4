//! The two directions of one gRPC call, with the time limits that both ends keep.

use std::time::Duration;

use ferrymq_proto::bridge::{Frame, Hello};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::Streaming;

use crate::{Ending, NAME_BYTES_MAX};

pub(crate) const VERSION: u32 = 1;
pub(crate) const HEARTBEAT: Duration = Duration::from_millis(500);
/// Longer than a standby holds a connection while it waits for a master.
pub(crate) const SILENCE_MAX: Duration = Duration::from_secs(4);
/// How long a link that has ended may take to send what it owes.
pub(crate) const FAREWELL: Duration = Duration::from_secs(1);
const FRAMES_QUEUED: usize = 8;

pub(crate) struct Writer(mpsc::Sender<Frame>);

impl Writer {
    /// gRPC sends what comes out of the receiver.
    pub fn new() -> (Self, mpsc::Receiver<Frame>) {
        let (sender, receiver) = mpsc::channel(FRAMES_QUEUED);
        (Self(sender), receiver)
    }

    /// Waits while the peer does not read. If the call has ended, the [`Reader`] is the one that learns why.
    pub async fn write(&self, frame: Frame) -> Result<(), Ending> {
        if self.0.send(frame).await.is_err() {
            tokio::time::sleep(FAREWELL).await;
            return Err(Ending::Closed);
        }
        Ok(())
    }

    /// Ends this direction, with the reason if the peer lacks it.
    pub async fn close(self, ending: &Ending) {
        if ending.is_news_to_the_peer() {
            let goodbye = Frame { goodbye: Some(ending.to_string()), ..Frame::default() };
            timeout(FAREWELL, self.0.send(goodbye)).await.ok();
        }
    }
}

pub(crate) struct Reader(pub Streaming<Frame>);

impl Reader {
    pub async fn read(&mut self) -> Result<Frame, Ending> {
        let frame = timeout(SILENCE_MAX, self.0.message()).await.map_err(|_| Ending::Silent)??;
        let mut frame = frame.ok_or(Ending::Closed)?;
        frame.goodbye.take().map_or(Ok(frame), |reason| Err(Ending::Goodbye(reason)))
    }

    pub async fn hello(&mut self) -> Result<Hello, Ending> {
        let hello = self.read().await?.hello.ok_or(Ending::Malformed("no hello"))?;
        if [&hello.broker, &hello.broker_id, &hello.bridge].iter().any(|name| name.len() > NAME_BYTES_MAX) {
            return Err(Ending::Malformed("a name that is too long"));
        }
        Ok(hello)
    }

    /// Waits a moment for the peer to end its direction, which shows that it has read ours to the end.
    pub async fn drain(mut self) {
        timeout(FAREWELL, async { while let Ok(Some(_)) = self.0.message().await {} }).await.ok();
    }
}
