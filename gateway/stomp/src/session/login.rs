//! What a client asks for in CONNECT, and the answer.

use std::time::Duration;

use crate::codec::{Frame, Verb, Version};

const HEART_BEAT_MS_MIN: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectError {
    #[error("the first frame must be CONNECT or STOMP, not {}", .0.name())]
    First(Verb),
    #[error("accept-version names none of 1.0, 1.1 and 1.2")]
    Version,
    #[error("heart-beat must be two numbers of milliseconds, such as 10000,10000")]
    HeartBeat,
}

/// What both sides have agreed on.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub version: Version,
    /// Zero for none.
    client_beats_ms: u32,
    broker_beats_ms: u32,
}

impl Terms {
    pub fn of(connect: &Frame) -> Result<Self, ConnectError> {
        if !matches!(connect.verb, Verb::Connect | Verb::Stomp) {
            return Err(ConnectError::First(connect.verb));
        }
        let accepted = connect.get("accept-version").unwrap_or("1.0");
        let is_accepted = |version: &Version| accepted.split(',').any(|name| name.trim() == version.name());
        let version = Version::ALL.into_iter().rfind(is_accepted).ok_or(ConnectError::Version)?;
        let period = |text: &str| match text.trim().parse() {
            Ok(0) => Ok(0),
            Ok(millis) => Ok(HEART_BEAT_MS_MIN.max(millis)),
            Err(_) => Err(ConnectError::HeartBeat),
        };
        let (client, broker) = connect.get("heart-beat").unwrap_or("0,0").split_once(',').unwrap_or_default();
        Ok(Self { version, client_beats_ms: period(client)?, broker_beats_ms: period(broker)? })
    }

    /// How long the client may be silent: twice what it has promised.
    pub fn patience(&self) -> Option<Duration> {
        (self.client_beats_ms > 0).then(|| 2 * Duration::from_millis(self.client_beats_ms.into()))
    }

    /// How long the broker stays silent: half of what it has promised.
    pub fn pause(&self) -> Option<Duration> {
        (self.broker_beats_ms > 0).then(|| Duration::from_millis(self.broker_beats_ms.into()) / 2)
    }

    pub fn connected(&self, connect: &Frame, session: &str) -> Frame {
        let request = connect.get("request-id").or(connect.get("receipt"));
        Frame::new(Verb::Connected)
            .with("version", self.version.name())
            .with("heart-beat", format_args!("{},{}", self.broker_beats_ms, self.client_beats_ms))
            .with("session", connect.get("client-id").unwrap_or(session))
            .with("server", concat!("FerryMQ/", env!("CARGO_PKG_VERSION")))
            .with_any("response-id", request)
            .with_any("receipt-id", request)
    }
}
