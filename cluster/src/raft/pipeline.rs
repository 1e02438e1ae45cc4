//! The leader's end of an append stream: many requests in flight, bounded in bytes, ended when it stalls.
//!
//! openraft's request stream holds a lock while it waits, and pins the log against purging for as long as it lives.
//! So it is polled here and never given to the HTTP/2 task, which a frozen peer can keep waiting.

use std::collections::VecDeque;
use std::time::Duration;

use ferrymq_proto::peer as wire;
use futures_util::future::OptionFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use openraft::LogIdOptionExt;
use openraft::errors::RPCError;
use openraft::raft::{AppendEntriesRequest, AppendResult};
use prost::Message;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use super::codec;
use super::link::{Link, WINDOW_BYTES, stalled};
use super::network::Network;
use super::pace::SPARE_PAUSE;
use super::types::Types;

const REQUESTS_IN_FLIGHT_MAX: usize = 64;
/// A spare member gets no pause after a request of this size, so none limits how fast it catches up.
const BULK_BYTES: usize = 256 << 10;
/// Appends announce commits no more often than this, so that a standby applies several entries for one wake-up.
/// Heartbeats always announce them.
const COMMIT_NOTICE_INTERVAL: Duration = Duration::from_millis(10);

/// Sends the member `id` `first` and then `rest`, and yields the replies. The stream ends after its first error.
pub(super) fn replicate<'a>(
    link: &'a mut Link,
    network: &'a Network,
    id: u64,
    first: AppendEntriesRequest<Types>,
    rest: impl Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'a,
) -> BoxStream<'a, Result<AppendResult<Types>, RPCError<Types>>> {
    let (requests, outgoing) = mpsc::channel(REQUESTS_IN_FLIGHT_MAX);
    let (mut client, request) = (link.client(), link.request(ReceiverStream::new(outgoing)));
    let call = async move { client.append(request).await.map(tonic::Response::into_inner) };
    let mut pipeline = Pipeline {
        link,
        network,
        id,
        input: rest,
        requests: Some(requests),
        replies: stream::once(call).try_flatten().boxed(),
        in_flight: VecDeque::new(),
        bytes_in_flight: 0,
        progressed: Instant::now(),
        matched_to: None,
        is_spare: false,
        paused_until: None,
        next_commit_notice: Instant::now(),
    };
    pipeline.send(first);
    let replies = stream::try_unfold(pipeline, |mut pipeline| async move {
        match pipeline.next_reply().await {
            Ok(reply) => Ok(reply.map(|reply| (reply, pipeline))),
            Err(status) => Err(pipeline.link.failed(status).into()),
        }
    });
    replies.boxed()
}

struct Pipeline<'a, S> {
    link: &'a mut Link,
    network: &'a Network,
    id: u64,
    input: S,
    /// `None` once `input` has ended.
    requests: Option<mpsc::Sender<wire::AppendRequest>>,
    replies: BoxStream<'static, Result<wire::AppendReply, Status>>,
    /// The size of each request that has no reply yet.
    in_flight: VecDeque<usize>,
    bytes_in_flight: usize,
    progressed: Instant,
    /// The first index that the peer has not confirmed, once it has replied.
    matched_to: Option<u64>,
    is_spare: bool,
    /// Only while the member is spare.
    paused_until: Option<Instant>,
    next_commit_notice: Instant,
}

impl<S: Stream<Item = AppendEntriesRequest<Types>> + Unpin> Pipeline<'_, S> {
    async fn next_reply(&mut self) -> Result<Option<AppendResult<Types>>, Status> {
        if self.matched_to.is_some_and(|index| self.network.retention.has_given_up(index)) {
            return Err(Status::aborted("the peer is too far behind to keep the log for it"));
        }
        loop {
            let room =
                self.in_flight.len() < REQUESTS_IN_FLIGHT_MAX && self.bytes_in_flight < WINDOW_BYTES as usize;
            let may_send = room && self.requests.is_some() && self.paused_until.is_none();
            let stalls_at = (!self.in_flight.is_empty()).then(|| self.progressed + self.link.stall);
            let alarm = OptionFuture::from(self.paused_until.or(stalls_at).map(sleep_until));
            tokio::select! {
                biased;
                reply = self.replies.try_next() => return self.take_reply(reply?),
                request = self.input.next(), if may_send => match request {
                    // It would only announce a commit, as a later append or heartbeat does anyway. Leaving it out
                    // halves the messages of a lone synchronous send.
                    Some(request) if request.entries.is_empty() => {}
                    Some(request) => self.send(request),
                    None => self.requests = None,
                },
                Some(()) = alarm => {
                    self.paused_until.take().ok_or_else(stalled)?;
                }
            }
        }
    }

    fn send(&mut self, mut request: AppendEntriesRequest<Types>) {
        let now = Instant::now();
        if now < self.next_commit_notice {
            request.leader_commit = None;
        } else {
            self.next_commit_notice = now + COMMIT_NOTICE_INTERVAL;
        }
        let request = codec::write_append(request);
        if self.in_flight.is_empty() {
            self.progressed = now;
        }
        let bytes = request.encoded_len();
        self.in_flight.push_back(bytes);
        self.paused_until = (self.is_spare && bytes < BULK_BYTES).then(|| now + SPARE_PAUSE);
        self.bytes_in_flight += bytes;
        if let Some(requests) = &self.requests {
            // There is room for all that may be in flight. If the call has ended, `replies` says why.
            requests.try_send(request).ok();
        }
    }

    fn take_reply(
        &mut self,
        reply: Option<wire::AppendReply>,
    ) -> Result<Option<AppendResult<Types>>, Status> {
        match (reply, self.in_flight.pop_front()) {
            (None, None) if self.requests.is_none() => Ok(None),
            (Some(reply), Some(bytes)) => {
                self.network.full.note(self.id, reply.full_disk);
                let reply = codec::read_append_reply(reply)?;
                self.bytes_in_flight -= bytes;
                self.progressed = Instant::now();
                self.matched_to = reply.as_ref().ok().map(LogIdOptionExt::next_index);
                self.is_spare = self.matched_to.is_some_and(|next| self.network.pace.note(self.id, next));
                self.paused_until = self.paused_until.filter(|_| self.is_spare);
                Ok(Some(reply))
            }
            _ => Err(Status::unavailable("the peer's replies do not match the requests")),
        }
    }
}

impl<S> Drop for Pipeline<'_, S> {
    fn drop(&mut self) {
        self.network.pace.forget(self.id);
    }
}
