//! The loop that drives one connection's [`Session`]: it reads, writes, hands commands to the broker and takes its
//! events, and none of these waits for another. So heartbeats and deliveries flow to a client whose publishes are
//! held, and a client that has hung up still has its last commands carried out.

use std::io;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use bytes::{BufMut, BytesMut};
use ferrymq_broker::{Broker, Intake, Link};
use ferrymq_core::Timestamp;
use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout, timeout_at};

use crate::frame::Output;
use crate::handshake::{Handshake, Terms};
use crate::session::Session;
use crate::{ConnectionError, Settings};

const QUIET_READ_BYTES: usize = 4 * 1024;
const BUSY_READ_BYTES: usize = 64 * 1024;
/// The longest time between two looks at timeouts.
const TICK_MAX: Duration = Duration::from_secs(5);
/// How long a reject that requeues waits for a cancel that would show it to be no failure.
const REJECT_DELAY: Duration = Duration::from_millis(10);
/// How long the last frames may take to leave.
const FAREWELL: Duration = Duration::from_secs(1);
/// How long the broker may take over the last commands of a client that has gone.
const LAST_COMMANDS: Duration = Duration::from_secs(10);

/// Serves one client until it closes or hangs up, or this node stops being master, which are all `Ok`.
///
/// In the last case the socket just closes, and what was not confirmed has an unknown outcome. `input` is what has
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
    let mut handshake = Handshake { stream: &mut stream, input: &mut input };
    let opened = timeout_at(login_ends, handshake.run(peer, &mut link, settings)).await;
    match opened.map_err(|_| ConnectionError::NoLogin(settings.login_timeout))? {
        Ok(Some(terms)) => drive(stream, input, link, terms).await,
        Ok(None) => Ok(()),
        Err(error) => {
            if let ConnectionError::Exception(exception) = &error {
                let _ = timeout(FAREWELL, handshake.refuse(exception)).await;
            }
            Err(error)
        }
    }
}

fn now() -> Timestamp {
    Timestamp::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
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
        0 => return Err(io::ErrorKind::WriteZero.into()),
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
    let heartbeat = terms.heartbeat;
    let period = heartbeat.map_or(TICK_MAX, |heartbeat| TICK_MAX.min(heartbeat.timeout / 2));
    let mut ticks = interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut session = Session::new(terms, now());
    let mut sending = pin!(Fuse::terminated());
    let mut cut_off = pin!(events.ended().then(|()| sleep(FAREWELL)));
    let mut deadline = pin!(Fuse::terminated());
    let mut rejects_due = pin!(Fuse::terminated());
    let (mut is_busy, mut is_flushed, mut is_readable, mut is_writable) = (false, true, true, true);
    // Counted in ticks, so that a pause of this process is not held against the client.
    let mut silence = Duration::ZERO;

    while !session.is_over() {
        while sending.is_terminated() {
            if let Some((request, command)) = session.next_command() {
                // A refusal means that the link is ending, and its events end the loop.
                sending.set(commands.send(request, command).fuse());
                let _ = sending.as_mut().now_or_never();
            } else if !session.read(&mut input) {
                break;
            }
        }
        if session.is_over() {
            break;
        }
        if deadline.is_terminated() && (session.has_failed() || !is_readable) {
            deadline.set(sleep(if is_readable { FAREWELL } else { LAST_COMMANDS }).fuse());
        }
        if rejects_due.is_terminated() && session.has_postponed() {
            rejects_due.set(sleep(REJECT_DELAY).fuse());
        }
        let wants_input = is_readable && sending.is_terminated() && session.wants_input();
        let taken = session.buffered_bytes();
        if wants_input && input.capacity() - input.len() < QUIET_READ_BYTES {
            input.reserve(if is_busy { BUSY_READ_BYTES } else { QUIET_READ_BYTES });
        }
        let output = session.output();
        if !is_writable {
            output.advance(output.unwritten().len());
        }
        is_flushed &= output.unwritten().is_empty();
        let has_room = output.has_room();
        tokio::select! {
            count = read_some(&mut read, &mut input, taken, &intake), if wants_input => {
                session.set_time(now());
                silence = Duration::ZERO;
                is_busy = count.as_ref().is_ok_and(|&count| count >= QUIET_READ_BYTES);
                if !matches!(count, Ok(1..)) {
                    is_readable = false;
                    session.hang_up();
                }
            }
            written = write_some(&mut write, output), if !is_flushed => {
                is_writable &= written.is_ok();
                is_flushed = written.unwrap_or(true);
                if !is_writable {
                    session.stop_delivering();
                    if deadline.is_terminated() {
                        deadline.set(sleep(LAST_COMMANDS).fuse());
                    }
                }
            }
            event = events.next(), if has_room => {
                let Some(event) = event else { break };
                session.set_time(now());
                session.hear(event);
                while session.output().has_room() && let Some(event) = events.try_next() {
                    session.hear(event);
                }
                session.flush();
            }
            _ = &mut sending, if !sending.is_terminated() => {}
            _ = ticks.tick() => {
                let is_reading = wants_input && !intake.is_waiting();
                silence = if is_reading { silence + period } else { Duration::ZERO };
                if let Some(heartbeat) = heartbeat.filter(|heartbeat| silence > heartbeat.patience) {
                    return Err(ConnectionError::Silent(heartbeat.patience));
                }
                session.set_time(now());
                session.tick(is_reading);
            }
            () = intake.probe_due() => session.probe(),
            () = &mut rejects_due, if !rejects_due.is_terminated() => session.settle_postponed(),
            () = &mut deadline, if !deadline.is_terminated() => break,
            () = &mut cut_off => break,
        }
    }
    let last_frames = async {
        write.write_all(session.output().unwritten()).await?;
        write.shutdown().await
    };
    let _ = timeout(FAREWELL, last_frames).await;
    session.into_failure().map_or(Ok(()), |exception| Err(exception.into()))
}
