//! AMQP 0-9-1 and 1.0 share a port. A client's first eight bytes say which gateway is its.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::BytesMut;
use ferrymq_broker::Broker;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::time::{Instant, timeout_at};
use tracing::warn;

const HEADER_BYTES: usize = 8;

pub struct Amqp {
    old: ferrymq_amqp091::Settings,
    new: ferrymq_amqp10::Settings,
}

impl Amqp {
    pub fn new(
        broker_name: String,
        message_bytes_max: usize,
        login_timeout: Duration,
        keep_alive: Duration,
    ) -> Self {
        Self {
            old: ferrymq_amqp091::Settings {
                broker_name: broker_name.clone(),
                message_bytes_max,
                login_timeout,
                keep_alive,
            },
            new: ferrymq_amqp10::Settings { broker_name, message_bytes_max, login_timeout, keep_alive },
        }
    }

    pub async fn serve(
        &self,
        mut stream: impl AsyncRead + AsyncWrite + Unpin,
        peer: SocketAddr,
        broker: &Broker,
    ) {
        let (mut input, login_ends) =
            (BytesMut::with_capacity(HEADER_BYTES), Instant::now() + self.old.login_timeout);
        // A peer that is silent, hangs up or speaks something else is left to the gateway of 0-9-1.
        while input.len() < HEADER_BYTES
            && matches!(timeout_at(login_ends, stream.read_buf(&mut input)).await, Ok(Ok(1..)))
        {}
        if ferrymq_amqp10::is_greeting(&input) {
            if let Err(error) =
                ferrymq_amqp10::serve(stream, input, login_ends, peer, broker, &self.new).await
            {
                warn!(%peer, "closed an AMQP 1.0 connection: {error}");
            }
        } else if let Err(error) =
            ferrymq_amqp091::serve(stream, input, login_ends, peer, broker, &self.old).await
        {
            warn!(%peer, "closed an AMQP connection: {error}");
        }
    }
}
