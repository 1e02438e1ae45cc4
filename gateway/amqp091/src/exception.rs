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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Output;

    #[test]
    fn a_close_has_the_specifications_code_and_name() {
        for (code, number, name, ends_connection) in [
            (Code::ConnectionForced, 320_u16, "CONNECTION_FORCED", true),
            (Code::AccessRefused, 403, "ACCESS_REFUSED", false),
            (Code::NotFound, 404, "NOT_FOUND", false),
            (Code::ResourceLocked, 405, "RESOURCE_LOCKED", false),
            (Code::PreconditionFailed, 406, "PRECONDITION_FAILED", false),
            (Code::FrameError, 501, "FRAME_ERROR", true),
            (Code::SyntaxError, 502, "SYNTAX_ERROR", true),
            (Code::CommandInvalid, 503, "COMMAND_INVALID", true),
            (Code::ChannelError, 504, "CHANNEL_ERROR", true),
            (Code::UnexpectedFrame, 505, "UNEXPECTED_FRAME", true),
            (Code::ResourceError, 506, "RESOURCE_ERROR", true),
            (Code::NotAllowed, 530, "NOT_ALLOWED", true),
            (Code::NotImplemented, 540, "NOT_IMPLEMENTED", true),
        ] {
            let exception = code.because("why").during((60, 40));
            assert_eq!(exception.ends_connection(), ends_connection);
            let text = format!("{name} - why");
            let fields =
                [&number.to_be_bytes()[..], &[text.len() as u8], text.as_bytes(), &[0, 60, 0, 40]].concat();
            let channel_close = AMQPClass::Channel(channel::AMQPMethod::Close(exception.channel_close()));
            for (close, id) in
                [(exception.connection_close(), [0, 10, 0, 50]), (channel_close, [0, 20, 0, 40])]
            {
                let mut output = Output::new();
                output.method(0, close);
                let header = [1, 0, 0, 0, 0, 0, 4 + fields.len() as u8];
                assert_eq!(output.unwritten(), [&header[..], &id, &fields, &[0xCE]].concat());
            }
        }
    }
}
