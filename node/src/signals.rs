//! What asks a process to stop, and what does not.

use std::{io, thread};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::info;

/// A token that SIGTERM or SIGINT cancels, as does the end of standard input if `supervised`.
pub fn stop_request(supervised: bool) -> io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        let cause = tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
        };
        info!("stopping on {cause}");
        drop(guard);
    });
    if supervised {
        let guard = stop.clone().drop_guard();
        thread::Builder::new().name("supervisor".to_owned()).spawn(move || {
            io::copy(&mut io::stdin(), &mut io::sink()).ok();
            info!("stopping, as standard input has closed");
            drop(guard);
        })?;
    }
    Ok(stop)
}

/// From now on SIGHUP does not end the process.
pub fn hangups() -> io::Result<Signal> {
    signal(SignalKind::hangup())
}
