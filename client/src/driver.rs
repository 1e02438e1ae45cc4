//! The client's one task: keeps a session with some node, and hands its responses to the state.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::client as pb;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::Error;
use crate::state::State;
use crate::tls::Tls;
use crate::transport::{Fault, Session};
use crate::url::{Address, BrokerUrl};

/// For a node's first answer. A standby holds a connection for a few seconds while there is no master.
const PATIENCE_MAX: Duration = Duration::from_secs(15);
const EXPIRY_TICK: Duration = Duration::from_millis(20);
/// How many responses are handled under one hold of the lock.
const BATCH_MAX: usize = 256;

/// What the handles and the task have in common.
pub(crate) struct Shared {
    pub url: BrokerUrl,
    pub state: Mutex<State>,
    /// Bytes of unconfirmed sends.
    pub room: Arc<Semaphore>,
    /// A connection has come, or the client has ended.
    pub changed: Notify,
}

impl Shared {
    pub fn finish(&self, error: Error) {
        self.state.lock().finish(error);
        self.changed.notify_waiters();
    }
}

pub(crate) struct Driver {
    pub shared: Arc<Shared>,
    pub open: pb::Open,
    pub silence_max: Duration,
    pub tls: Option<Tls>,
}

impl Driver {
    /// Finds a node for the first session, or for the one after that with `lost`.
    pub async fn connect(&self, lost: Option<&(Address, Fault)>) -> Result<(Address, Session), Error> {
        let url = &self.shared.url;
        let describe = |node: &Address, fault: &Fault| format!("{}: {fault}", url.of(node));
        let mut cause = lost.map(|(node, fault)| describe(node, fault)).unwrap_or_default();
        for round in 0..url.rounds_max(lost.is_none()).unwrap_or(u32::MAX) {
            if round > 0 {
                sleep(url.delay(round)).await;
            }
            let mut nodes = url.round();
            nodes.sort_by_key(|node| lost.is_some_and(|(lost, _)| lost == *node));
            // With another node to try, a frozen one must not cost much; yet a slow one gets its time in the end.
            let patience = match nodes.len() {
                1 => PATIENCE_MAX,
                _ => self.silence_max.saturating_mul(round + 1).min(PATIENCE_MAX),
            };
            for node in nodes {
                let open = pb::Open { resumed: lost.is_some(), ..self.open.clone() };
                match Session::open(node, self.tls.as_ref(), open, patience, self.silence_max).await {
                    Ok((session, outbox)) => {
                        self.shared.state.lock().connected(outbox);
                        self.shared.changed.notify_waiters();
                        return Ok((node.clone(), session));
                    }
                    Err(Fault::Refused(error)) if lost.is_none() => return Err(error),
                    Err(fault @ Fault::Refused(_)) => {
                        return Err(Error::Disconnected(describe(node, &fault)));
                    }
                    Err(fault) => cause = describe(node, &fault),
                }
            }
            if (round + 1).is_power_of_two() && url.failover {
                warn!("no node answers; the last was {cause}");
            }
        }
        Err(Error::Disconnected(cause))
    }

    /// `Ok` once the broker has confirmed a close.
    pub async fn run(self, mut node: Address, mut session: Session) -> Result<(), Error> {
        loop {
            let fault = tokio::select! {
                fault = session.silence() => fault,
                Err(fault) = self.read(&mut session) => fault,
            };
            drop(session);
            if self.shared.state.lock().end.is_some() {
                self.shared.finish(Error::Closed);
                return if matches!(fault, Fault::Ended) { Ok(()) } else { Err(Error::OutcomeUnknown) };
            }
            self.shared.state.lock().disconnected();
            warn!("lost the connection to {}: {fault}", self.shared.url.of(&node));
            let lost = (node, fault);
            (node, session) = tokio::select! {
                found = self.connect(Some(&lost)) => found.inspect_err(|error| self.shared.finish(error.clone()))?,
                never = self.expire_calls() => match never {},
            };
            info!("connected to {}", self.shared.url.of(&node));
        }
    }

    async fn read(&self, session: &mut Session) -> Result<Infallible, Fault> {
        let mut batch = Vec::new();
        loop {
            let mut next = Some(session.responses.message().await);
            while let Some(Ok(Some(response))) = next {
                batch.extend(response.kind);
                next =
                    (batch.len() < BATCH_MAX).then(|| session.responses.message().now_or_never()).flatten();
            }
            let mut state = self.shared.state.lock();
            batch.drain(..).for_each(|response| state.receive(response));
            if let Some(end) = next {
                return Err(end.map_or_else(Fault::Call, |_| Fault::Ended));
            }
        }
    }

    async fn expire_calls(&self) -> Infallible {
        let Some(timeout) = self.shared.url.timeout else { return std::future::pending().await };
        loop {
            sleep(EXPIRY_TICK).await;
            self.shared.state.lock().expire(timeout);
        }
    }
}
