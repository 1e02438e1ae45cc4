//! Why the broker refuses a packet or ends a connection, and the reason code that says so.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_core::Refusal;
use ferrymq_socket::SocketError;
use mqtt_proto::v5::{self, ConnectReasonCode, DisconnectReasonCode, Packet};

use crate::codec::{CodecError, is_disallowed};

const REASON_CHARS_MAX: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("this node is not the master")]
    NotServing,
    #[error(transparent)]
    Socket(#[from] SocketError),
    #[error(transparent)]
    Codec(#[from] CodecError),
    #[error("the client did not log in within {0:?}")]
    NoLogin(Duration),
    #[error("{0}")]
    ClientId(&'static str),
    #[error("the broker has no authentication method but a user name with a password or a certificate")]
    AuthenticationMethod,
    #[error("the topic alias {0} is out of range, or stands for nothing")]
    Alias(u16),
    #[error("{0}")]
    Protocol(&'static str),
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("another connection has taken the client id over")]
    TakenOver,
    #[error("the broker dropped the connection: {0}")]
    Evicted(String),
    #[error("a message could not be converted: {0}")]
    Task(#[from] tokio::task::JoinError),
}

/// Each kind of packet has its own selection of the codes, under the same numbers.
impl Fault {
    pub(crate) fn code(&self) -> u8 {
        use {ConnectReasonCode as Connect, DisconnectReasonCode as Disconnect};
        match self {
            Self::Socket(SocketError::Silent(_)) => Disconnect::KeepAliveTimeout as u8,
            Self::Codec(CodecError::Version(_)) => Connect::UnsupportedProtocolVersion as u8,
            Self::Codec(CodecError::TooLarge { .. }) => Disconnect::PacketTooLarge as u8,
            Self::Codec(_) => Disconnect::MalformedPacket as u8,
            Self::ClientId(_) | Self::Refused(Refusal::ClientIdInUse { .. }) => {
                Connect::ClientIdentifierNotValid as u8
            }
            Self::AuthenticationMethod => Connect::BadAuthMethod as u8,
            Self::Alias(_) => Disconnect::TopicAliasInvalid as u8,
            Self::Protocol(_) => Disconnect::ProtocolError as u8,
            Self::Refused(Refusal::Denied(_) | Refusal::Forbidden(_)) => Disconnect::NotAuthorized as u8,
            Self::Refused(Refusal::Full { .. } | Refusal::OverLimit(_)) => Disconnect::QuotaExceeded as u8,
            Self::Refused(Refusal::InvalidDestination(_)) => Disconnect::TopicNameInvalid as u8,
            Self::Refused(_) => Disconnect::ImplementationSpecificError as u8,
            Self::TakenOver => Disconnect::SessionTakenOver as u8,
            Self::Evicted(_) => Disconnect::AdministrativeAction as u8,
            Self::NotServing | Self::Socket(_) | Self::NoLogin(_) | Self::Task(_) => {
                Disconnect::UnspecifiedError as u8
            }
        }
    }

    pub(crate) fn reason(&self) -> Arc<str> {
        String::from_iter(self.to_string().chars().filter(|&it| !is_disallowed(it)).take(REASON_CHARS_MAX))
            .into()
    }

    pub(crate) fn connack(&self) -> Packet {
        let code = ConnectReasonCode::from_u8(self.code()).unwrap_or(ConnectReasonCode::UnspecifiedError);
        let mut connack = v5::Connack::new(false, code);
        connack.properties.reason_string = Some(self.reason());
        connack.into()
    }

    pub(crate) fn disconnect(&self) -> Packet {
        let code =
            DisconnectReasonCode::from_u8(self.code()).unwrap_or(DisconnectReasonCode::UnspecifiedError);
        let mut disconnect = v5::Disconnect::new(code);
        disconnect.properties.reason_string = Some(self.reason());
        disconnect.into()
    }
}
