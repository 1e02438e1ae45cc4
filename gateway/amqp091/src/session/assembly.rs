//! Joins a `basic.publish`, its content header and its body frames into one message.

use amq_protocol::protocol::basic::{AMQPMethod, Publish};
use amq_protocol::protocol::{AMQPClass, BasicProperties};
use bytes::Bytes;

use super::channel::Input;
use super::publish::{BASIC_PUBLISH, Publication};
use super::shared::Shared;
use crate::exception::{Code, Exception};
use crate::frame::Payload;

/// How many messages of the largest size a connection may have half sent at once.
const PARTIAL_MESSAGES_MAX: usize = 2;

#[derive(Default)]
pub(super) enum Assembly {
    #[default]
    Idle,
    Announced(Publish),
    Filling(Box<Filling>),
}

pub(super) struct Filling {
    publish: Publish,
    properties: BasicProperties,
    size: usize,
    /// Grows as frames come, so that a size which is only claimed costs nothing.
    body: Vec<u8>,
}

fn whole(publish: Publish, properties: BasicProperties, body: Bytes) -> Option<Input> {
    Some(Input::Publication(Box::new(Publication { publish, properties, body })))
}

impl Assembly {
    /// Gives up what has come so far.
    pub fn take(&mut self, shared: &mut Shared) -> Self {
        if let Self::Filling(filling) = self {
            shared.assembling_bytes -= filling.body.len();
        }
        std::mem::take(self)
    }

    /// What the frame completes, if anything.
    pub fn add(&mut self, shared: &mut Shared, payload: Payload) -> Result<Option<Input>, Exception> {
        let limit = shared.terms.message_bytes_max;
        match (self.take(shared), payload) {
            (Self::Idle, Payload::Method(_, AMQPClass::Basic(AMQPMethod::Publish(publish)))) => {
                *self = Self::Announced(publish);
            }
            (Self::Idle, Payload::Method(id, method)) => {
                return Ok(Some(Input::Method(id, Box::new(method))));
            }
            (Self::Announced(publish), Payload::Header(header)) => match header.body_size {
                0 => return Ok(whole(publish, header.properties, Bytes::new())),
                size if size > limit as u64 => {
                    let text = format!("message size {size} is larger than configured max size {limit}");
                    return Err(Code::PreconditionFailed.because(text).during(BASIC_PUBLISH));
                }
                size => {
                    let (properties, size) = (header.properties, size as usize);
                    *self = Self::Filling(Box::new(Filling { publish, properties, size, body: Vec::new() }));
                }
            },
            (Self::Filling(filling), Payload::Body(piece))
                if filling.body.is_empty() && piece.len() == filling.size =>
            {
                return Ok(whole(filling.publish, filling.properties, piece));
            }
            (Self::Filling(mut filling), Payload::Body(piece)) => {
                filling.body.extend_from_slice(&piece);
                if filling.body.len() == filling.size {
                    return Ok(whole(filling.publish, filling.properties, filling.body.into()));
                }
                if filling.body.len() > filling.size {
                    return Err(Code::FrameError.because("a body is longer than its content header says"));
                }
                if shared.assembling_bytes + filling.body.len() > PARTIAL_MESSAGES_MAX * limit {
                    return Err(Code::ResourceError
                        .because("too many large messages are half sent; finish one first"));
                }
                shared.assembling_bytes += filling.body.len();
                *self = Self::Filling(filling);
            }
            (expecting, _) => {
                return Err(Code::UnexpectedFrame.because(match expecting {
                    Self::Idle => "expected a method frame",
                    Self::Announced(_) => "expected a content header",
                    Self::Filling(_) => "expected a content body",
                }));
            }
        }
        Ok(None)
    }
}
