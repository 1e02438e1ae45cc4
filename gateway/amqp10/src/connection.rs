//! The loop that drives one connection's [`Peer`]: it reads, writes, hands commands to the broker and takes its
//! events, and none of these waits for another. So deliveries flow to a client whose sends are held, and a client
//! that has hung up still has its last commands carried out.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use fe2o3_amqp_types::definitions::AmqpError;
use ferrymq_broker::{Broker, Intake, Link};
use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout, timeout_at};

use crate::frame::Output;
use crate::handshake::{Handshake, Terms};
use crate::peer::Peer;
use crate::{ConnectionError, Fault, Settings};

const QUIET_READ_BYTES: usize = 4 * 1024;
const BUSY_READ_BYTES: usize = 64 * 1024;
/// The longest time between two looks at timeouts.
const TICK_MAX: Duration = Duration::from_secs(5);
/// How long the last frames may take to leave.
const FAREWELL: Duration = Duration::from_secs(1);
/// How long the broker may take over the last commands of a client that has gone.
const LAST_COMMANDS: Duration = Duration::from_secs(10);

/// Serves one client until it closes or hangs up, or this node stops being master, which are all `Ok`.
///
/// In the last case the socket just closes, and what was not accepted has an unknown outcome. `input` is what has
/// been read from the stream already, and the client must have logged in by `login_ends`.
pub async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    mut stream: S,
    mut input: BytesMut,
    login_ends: Instant,
    peer: SocketAddr,
    broker: &Broker,
    settings: &Settings,
) -> Result<(), ConnectionError> {
    let mut link = broker.connect().await.ok_or(ConnectionError::NotServing)?;
    link.events.count_inflated(settings.message_bytes_max);
    let mut handshake = Handshake {
        stream: &mut stream,
        input: &mut input,
        link: &mut link,
        peer,
        settings,
        has_users: broker.has_users(),
        output: Output::default(),
    };
    let opened = timeout_at(login_ends, handshake.run()).await;
    match opened.map_err(|_| ConnectionError::NoLogin(settings.login_timeout))? {
        Ok(terms) => drive(stream, input, link, terms).await,
        Err(ConnectionError::Io(error))
            if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) =>
        {
            Ok(())
        }
        Err(error) => {
            let _ = timeout(FAREWELL, handshake.farewell()).await;
            Err(error)
        }
    }
}

/// Reads once, when the node has room beside the `input` and the bytes that were `taken` from it. Cancel-safe.
async fn read_some(
    read: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    taken: usize,
    intake: &Intake,
) -> io::Result<usize> {
    intake.room(input.len() + taken).await;
    read.read_buf(&mut input.limit(Intake::READ_BYTES_MAX)).await
}

/// Writes some of the output, or once that is empty, flushes. Cancel-safe.
async fn write_some(write: &mut (impl AsyncWrite + Unpin), output: &mut Output) -> io::Result<bool> {
    if output.unwritten().is_empty() {
        return write.flush().await.map(|()| true);
    }
    match write.write(output.unwritten()).await? {
        0 => return Err(ErrorKind::WriteZero.into()),
        count => output.advance(count),
    }
    Ok(false)
}

async fn drive<S: AsyncRead + AsyncWrite>(
    stream: S,
    mut input: BytesMut,
    link: Link,
    terms: Terms,
) -> Result<(), ConnectionError> {
    let Link { commands, mut events, .. } = link;
    let intake = commands.intake();
    let (mut read, mut write) = tokio::io::split(stream);
    let (idle_timeout, patience) = (terms.idle_timeout, terms.patience);
    // A frame leaves at least every other tick.
    let period = idle_timeout.map_or(TICK_MAX, |timeout| TICK_MAX.min(timeout / 4));
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut peer = Peer::new(terms);
    let mut sending = pin!(Fuse::terminated());
    let mut cut_off = pin!(events.ended().then(|()| sleep(FAREWELL)));
    let mut deadline = pin!(Fuse::terminated());
    let (mut is_busy, mut is_flushed, mut is_writable, mut has_written) = (false, true, true, false);
    // Counted in ticks, so that a pause of this process is not held against the client.
    let mut silence = Duration::ZERO;

    while !peer.is_over() {
        while sending.is_terminated() {
            if let Some((request, command)) = peer.next_command() {
                // A refusal means that the link is ending, and its events end the loop.
                sending.set(commands.send(request, command).fuse());
                let _ = sending.as_mut().now_or_never();
            } else if !peer.read(&mut input) && !peer.flush() {
                break;
            }
        }
        if deadline.is_terminated() && (peer.is_abandoned() || !is_writable) {
            deadline.set(sleep(LAST_COMMANDS).fuse());
        }
        if !is_writable {
            peer.output = Output::default();
        }
        let wants_input = sending.is_terminated() && peer.wants_input();
        let taken = peer.assembling_bytes();
        if wants_input && input.capacity() - input.len() < QUIET_READ_BYTES {
            input.reserve(if is_busy { BUSY_READ_BYTES } else { QUIET_READ_BYTES });
        }
        is_flushed &= peer.output.unwritten().is_empty();
        events.set_unwritten(peer.waiting_bytes());
        let has_room = peer.has_room();
        tokio::select! {
            count = read_some(&mut read, &mut input, taken, &intake), if wants_input => {
                silence = Duration::ZERO;
                is_busy = count.as_ref().is_ok_and(|&count| count >= QUIET_READ_BYTES);
                if !matches!(count, Ok(1..)) {
                    peer.abandon(None);
                }
            }
            written = write_some(&mut write, &mut peer.output), if !is_flushed => {
                has_written = true;
                is_writable &= written.is_ok();
                is_flushed = written.unwrap_or(true);
                if !is_writable {
                    peer.stop_delivering();
                }
            }
            event = events.next(), if has_room => {
                let Some(event) = event else { break };
                peer.hear(event);
                while peer.has_room() {
                    events.set_unwritten(peer.waiting_bytes());
                    let Some(event) = events.try_next() else { break };
                    peer.hear(event);
                }
                peer.flush();
            }
            _ = &mut sending, if !sending.is_terminated() => {}
            _ = ticks.tick() => {
                let is_reading = wants_input && !intake.is_waiting();
                silence = if is_reading { silence + period } else { Duration::ZERO };
                if let Some(patience) = patience.filter(|&patience| silence > patience) {
                    let text = format!("the peer sent nothing, not even an empty frame, for {patience:?}");
                    peer.abandon(Some(Fault::new(AmqpError::ResourceLimitExceeded, text)));
                }
                let is_due = !std::mem::take(&mut has_written) && idle_timeout.is_some();
                // While the socket is not read, only a failed write can show that the client has gone.
                if is_flushed && (is_due || !is_reading) {
                    peer.keep_alive();
                }
            }
            () = intake.probe_due(), if is_flushed => peer.keep_alive(),
            () = &mut deadline, if !deadline.is_terminated() => break,
            () = &mut cut_off => break,
        }
    }
    let last_frames = async {
        write.write_all(peer.output.unwritten()).await?;
        write.shutdown().await?;
        // Closing with bytes unread would reset the connection, and the client might lose the reason.
        if peer.failure.is_some() {
            tokio::io::copy(&mut read, &mut tokio::io::sink()).await?;
        }
        io::Result::Ok(())
    };
    let _ = timeout(FAREWELL, last_frames).await;
    peer.failure.map_or(Ok(()), |fault| Err(fault.into()))
}
