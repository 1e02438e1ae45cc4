//! gRPC's length-prefixed messages in the bodies of a `Session` call.
//!
//! Tonic's own framing keeps the buffer of a call's largest message for as long as the call lasts, and cannot wait for
//! the node's budget in the middle of a message.

use std::convert::Infallible;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use ferrymq_broker::Intake;
use ferrymq_proto::client as pb;
use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::HeaderMap;
use hyper::body::Frame;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use prost::Message;
use tonic::Status;
use tonic::body::Body;

/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;
/// Room for `Open` and for what arrives together with it.
const BYTES_BEFORE_LOGIN: usize = 1 << 20;
/// How much to gather for one write.
const WRITE_BYTES: usize = 32 << 10;
/// A larger message leaves in pieces of this size, and a buffer that has held one is not kept.
const PIECE_BYTES: usize = 256 << 10;

pub(crate) struct Requests {
    body: Body,
    buffer: BytesMut,
    bytes_max: usize,
    /// `None` until the session is open.
    intake: Option<Intake>,
}

impl Requests {
    pub fn new(body: Body, bytes_max: usize) -> Self {
        Self { body, buffer: BytesMut::new(), bytes_max, intake: None }
    }

    pub fn opened(&mut self, intake: Intake) {
        self.intake = Some(intake);
    }

    /// `None` once the client has ended the call in order. A cancelled call is an error.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Status> {
        loop {
            if let Some(request) = self.take()? {
                return Ok(Some(request));
            }
            match &self.intake {
                Some(intake) => intake.room(self.buffer.len()).await,
                None if self.buffer.len() > BYTES_BEFORE_LOGIN => {
                    return Err(Status::invalid_argument("the first request must be a small Open"));
                }
                None => {}
            }
            match self.body.frame().await {
                Some(Ok(frame)) => self.buffer.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
                Some(Err(status)) => return Err(Status::aborted(status.message())),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(Status::internal("the call ended in the middle of a request")),
            }
        }
    }

    fn take(&mut self) -> Result<Option<Bytes>, Status> {
        let Some(mut prefix) = self.buffer.get(..PREFIX_BYTES) else { return Ok(None) };
        if prefix.get_u8() != 0 {
            return Err(Status::unimplemented("requests must not be compressed"));
        }
        let (size, limit) = (prefix.get_u32() as usize, self.bytes_max);
        if size > limit {
            return Err(Status::out_of_range(format!("the request has {size} bytes; the limit is {limit}")));
        }
        if self.buffer.len() < PREFIX_BYTES + size {
            return Ok(None);
        }
        self.buffer.advance(PREFIX_BYTES);
        let request = self.buffer.split_to(size).freeze();
        if size > PIECE_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Some(request))
    }
}

struct Responses {
    source: BoxStream<'static, Result<pb::Response, Status>>,
    unwritten: Bytes,
    /// How the call ends, once the source has.
    status: Option<Status>,
}

impl Responses {
    /// Waits for a response, and encodes it with those that are ready too.
    async fn gather(&mut self) {
        let mut bytes = Vec::new();
        let mut ready = Some(self.source.next().await);
        while let Some(next) = ready.take() {
            match next {
                Some(Ok(response)) => {
                    let size = response.encoded_len();
                    bytes.reserve(PREFIX_BYTES + size);
                    bytes.put_u8(0);
                    bytes.put_u32(size as u32);
                    response.encode(&mut bytes).expect("a Vec grows as needed");
                    if bytes.len() < WRITE_BYTES {
                        ready = self.source.next().now_or_never();
                    }
                }
                Some(Err(status)) => self.status = Some(status),
                None => self.status = Some(Status::ok("")),
            }
        }
        self.unwritten = bytes.into();
    }

    /// The source is asked for more only when HTTP/2 has taken all that it gave before.
    async fn next_frame(mut self) -> (Frame<Bytes>, Option<Self>) {
        if self.unwritten.is_empty() && self.status.is_none() {
            self.gather().await;
        }
        if let Some(status) = self.status.as_ref().filter(|_| self.unwritten.is_empty()) {
            let mut trailers = HeaderMap::new();
            // Only metadata can fail to be added, and there is none.
            let _ = status.add_header(&mut trailers);
            return (Frame::trailers(trailers), None);
        }
        let piece = if self.unwritten.len() > PIECE_BYTES {
            let piece = self.unwritten.split_to(PIECE_BYTES);
            if self.unwritten.len() <= PIECE_BYTES {
                // The last piece may wait in HTTP/2, and must not keep the whole message in memory.
                self.unwritten = Bytes::copy_from_slice(&self.unwritten);
            }
            piece
        } else {
            std::mem::take(&mut self.unwritten)
        };
        (Frame::data(piece), Some(self))
    }
}

/// The answer to a call, which ends with the first error.
pub(crate) fn respond(source: BoxStream<'static, Result<pb::Response, Status>>) -> hyper::Response<Body> {
    let responses = Responses { source, unwritten: Bytes::new(), status: None };
    let frames = stream::unfold(Some(responses), |responses| async { Some(responses?.next_frame().await) });
    let mut response = hyper::Response::new(Body::new(StreamBody::new(frames.map(Ok::<_, Infallible>))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}
