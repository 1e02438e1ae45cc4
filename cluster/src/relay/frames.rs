//! How a master tells the loss of a relayed client from the loss of the standby that relays it.
//!
//! A standby that dies closes its sockets just as one that passes on a client's hang-up. So it sends the client's bytes
//! in frames, each with its length in two bytes before it, and an empty frame when the client has gone. A stream that
//! ends without that has lost its standby. The bytes for the client need no frames.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, BufReader, ReadBuf};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::peer::PeerStream;
use crate::raft::Status;

pub(super) const HEADER_BYTES: usize = 2;
/// A small frame is read in one call with its header. A large one bypasses this buffer.
const READ_AHEAD_BYTES: usize = 1024;
/// A standby whose relay has carried bytes this lately is there, even if it is slow to answer Raft.
const RECENTLY: Duration = Duration::from_secs(1);

/// Completes a frame that begins with room for its header.
pub(super) fn fill_header(frame: &mut [u8]) {
    let (header, payload) = frame.split_at_mut(HEADER_BYTES);
    let length = u16::try_from(payload.len()).expect("a relay's buffer is smaller than 64 KiB");
    header.copy_from_slice(&length.to_be_bytes());
}

/// What the master knows of the standby on one relay.
#[derive(Clone, Debug)]
pub struct Standby {
    name: String,
    status: watch::Receiver<Status>,
    news: Arc<Mutex<News>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum News {
    /// When the last frame began.
    Carrying(Instant),
    ClientGone,
    Broken,
}

impl Standby {
    pub(super) fn new(name: String, status: watch::Receiver<Status>) -> Self {
        Self { name, status, news: Arc::new(Mutex::new(News::Carrying(Instant::now()))) }
    }

    /// Whether it has closed the relay or gone silent, without having said that the client had gone.
    pub fn is_lost(&self) -> bool {
        let news = *self.news.lock();
        match news {
            News::Carrying(heard) => heard.elapsed() > RECENTLY && self.is_silent(),
            News::ClientGone => false,
            News::Broken => true,
        }
    }

    fn is_silent(&self) -> bool {
        let status = self.status.borrow();
        status.members.iter().any(|member| member.name == self.name && member.answers == Some(false))
    }

    /// A write may fail before the last frame has been read, so word that the client has gone overrides a break.
    fn note(&self, latest: News) {
        let mut news = self.news.lock();
        if matches!(*news, News::Carrying(_)) || latest == News::ClientGone {
            *news = latest;
        }
    }
}

/// The master's end of a relay: the client's bytes and nothing else.
#[derive(Debug)]
pub struct Relayed<S = PeerStream> {
    stream: BufReader<S>,
    /// `None` if the standby sends no frames.
    standby: Option<Standby>,
    next: Next,
}

#[derive(Clone, Copy, Debug)]
enum Next {
    /// With its first byte, once that has been read.
    Header(Option<u8>),
    /// So many bytes, at least one.
    Payload(usize),
    End,
}

impl<S: AsyncRead + Unpin> Relayed<S> {
    pub(super) fn new(stream: S, standby: Option<Standby>) -> Self {
        Self { stream: BufReader::with_capacity(READ_AHEAD_BYTES, stream), standby, next: Next::Header(None) }
    }

    /// `None` for a standby of a version that cannot say when its client has gone.
    pub fn standby(&self) -> Option<Standby> {
        self.standby.clone()
    }

    fn note(&self, news: News) {
        if let Some(standby) = &self.standby {
            standby.note(news);
        }
    }

    fn end(&mut self, news: News) {
        self.next = Next::End;
        self.note(news);
    }

    fn watch<T>(&self, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if matches!(poll, Poll::Ready(Err(_))) {
            self.note(News::Broken);
        }
        poll
    }

    fn poll_frames(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while let Next::Header(first) = self.next {
            let byte = ready!(Pin::new(&mut self.stream).poll_fill_buf(cx))?.first().copied();
            Pin::new(&mut self.stream).consume(byte.map_or(0, |_| 1));
            match (first, byte) {
                (_, None) => self.end(News::Broken),
                (None, Some(byte)) => self.next = Next::Header(Some(byte)),
                (Some(0), Some(0)) => self.end(News::ClientGone),
                (Some(high), Some(low)) => {
                    self.next = Next::Payload(u16::from_be_bytes([high, low]).into());
                    self.note(News::Carrying(Instant::now()));
                }
            }
        }
        if let Next::Payload(left) = self.next
            && buf.remaining() > 0
        {
            let before = buf.filled().len();
            ready!(Pin::new(&mut (&mut self.stream).take(left as u64)).poll_read(cx, buf))?;
            match buf.filled().len() - before {
                0 => self.end(News::Broken),
                count if count == left => self.next = Next::Header(None),
                count => self.next = Next::Payload(left - count),
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Relayed<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.standby.is_none() {
            return Pin::new(&mut self.stream).poll_read(cx, buf);
        }
        let poll = self.poll_frames(cx, buf);
        self.watch(poll)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Relayed<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write(cx, buf);
        self.watch(poll)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let poll = Pin::new(&mut self.stream).poll_write_vectored(cx, bufs);
        self.watch(poll)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let poll = Pin::new(&mut self.stream).poll_flush(cx);
        self.watch(poll)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::raft::Member;

    fn standby(answers: bool) -> Standby {
        let name = "b".to_owned();
        let member = Member {
            name: name.clone(),
            id: 2,
            address: String::new(),
            voter: true,
            answers: Some(answers),
            lag: None,
        };
        Standby::new(name, watch::channel(Status { members: vec![member], ..Status::default() }).1)
    }

    /// What the master reads of bytes that arrive one at a time, and whether it then takes the standby for lost.
    async fn receive(bytes: &[u8], standby: Option<Standby>) -> (Vec<u8>, bool) {
        let (mut near, far) = tokio::io::duplex(1);
        let mut relayed = Relayed::new(far, standby);
        let mut received = Vec::new();
        let sending = async move { near.write_all(bytes).await.unwrap() };
        tokio::join!(sending, relayed.read_to_end(&mut received)).1.unwrap();
        (received, relayed.standby().is_some_and(|standby| standby.is_lost()))
    }

    #[tokio::test]
    async fn a_stream_that_ends_anywhere_before_the_empty_frame_has_lost_its_standby() {
        let whole = b"\0\x02ab\0\x01c\0\0";
        for end in 0..=whole.len() {
            let payload: Vec<_> = whole[..end].iter().copied().filter(u8::is_ascii_lowercase).collect();
            assert_eq!(receive(&whole[..end], Some(standby(true))).await, (payload, end < whole.len()));
        }
    }

    #[tokio::test]
    async fn the_bytes_of_a_standby_that_sends_no_frames_are_the_clients() {
        assert_eq!(receive(b"\0\0ab", None).await, (b"\0\0ab".to_vec(), false));
    }

    #[test]
    fn a_standby_is_lost_when_both_its_relay_and_its_answers_have_stopped() {
        let long_ago = Instant::now() - 2 * RECENTLY;
        for (answers, heard, is_lost) in
            [(true, long_ago, false), (false, Instant::now(), false), (false, long_ago, true)]
        {
            let standby = standby(answers);
            standby.note(News::Carrying(heard));
            assert_eq!(standby.is_lost(), is_lost);
        }
    }
}
