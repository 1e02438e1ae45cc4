//! The errors that close a channel or a connection, with RabbitMQ's codes.

use amq_protocol::protocol::{AMQPClass, channel, connection};
use ferrymq_core::Refusal;

use crate::table::short;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    SyntaxError = 502,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
}

impl Code {
    fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::SyntaxError => "SYNTAX_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
        }
    }

    pub fn because(self, text: impl Into<String>) -> Exception {
        Exception { code: self, text: text.into(), method: None }
    }
}

/// The class and the number of a method.
pub(crate) type MethodId = (u16, u16);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} {} - {}", *code as u16, code.name(), text.escape_debug())]
pub struct Exception {
    pub(crate) code: Code,
    text: String,
    method: Option<MethodId>,
}

impl Exception {
    /// Names the method that caused it, unless one is named already.
    pub(crate) fn during(self, method: MethodId) -> Self {
        Self { method: self.method.or(Some(method)), ..self }
    }

    pub(crate) fn ends_connection(&self) -> bool {
        !(403..=406).contains(&(self.code as u16))
    }

    pub(crate) fn channel_close(&self) -> channel::Close {
        let (class_id, method_id) = self.method.unwrap_or_default();
        let reply_text = short(&format!("{} - {}", self.code.name(), self.text));
        channel::Close { reply_code: self.code as u16, reply_text, class_id, method_id }
    }

    pub(crate) fn connection_close(&self) -> AMQPClass {
        let channel::Close { reply_code, reply_text, class_id, method_id } = self.channel_close();
        let close = connection::Close { reply_code, reply_text, class_id, method_id };
        AMQPClass::Connection(connection::AMQPMethod::Close(close))
    }
}

impl From<Refusal> for Exception {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::Forbidden(_) | Refusal::Denied(_) => Code::AccessRefused,
            Refusal::InvalidDestination(_) => Code::NotFound,
            Refusal::Locked(_) => Code::ResourceLocked,
            _ => Code::PreconditionFailed,
        };
        code.because(refusal.to_string())
    }
}
