//! The broker's side of one claim: the events that it is sent, the batches that it appends and the bodies that it
//! reads.

use std::convert::Infallible;
use std::future::pending;
use std::io::Cursor;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_log::{Batch, Bodies, BodyId, Epoch, Log, LogEvent, Mastership, ReadError, StateView};
use ferrymq_store::backup::Source;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::info;

use crate::error::{Result, Setback};
use crate::roster::{Roster, common_level};

pub(crate) struct Term {
    pub events: mpsc::Sender<LogEvent>,
    blank: Bytes,
    /// Filled from `Elected` on.
    elected: watch::Sender<Option<Serving>>,
}

/// What the rest of the node may use of the store while it is master.
#[derive(Clone)]
pub(crate) struct Serving {
    /// Of backups.
    pub source: Arc<dyn Source>,
    pub roster: Arc<dyn Roster>,
}

/// A store's bodies.
pub(crate) trait Shelves: Send + Sync + 'static {
    fn cached(&self, id: BodyId) -> Option<Bytes>;

    fn read(self: Arc<Self>, ids: Vec<BodyId>) -> BoxFuture<'static, Result<Vec<Option<Bytes>>>>;
}

impl Term {
    pub fn new(events: mpsc::Sender<LogEvent>, blank: Bytes) -> Self {
        Self { events, blank, elected: watch::Sender::new(None) }
    }

    pub async fn send(&self, event: LogEvent) -> Result<()> {
        self.events.send(event).await.map_err(|_| Setback::broker_gone())
    }

    /// Makes the broker forget any earlier term of this node, so that a replay can start from nothing.
    pub async fn reset(&self) -> Result<()> {
        self.send(LogEvent::Restore(Box::new(Cursor::new(self.blank.clone())))).await
    }

    /// The state that the events so far have led to.
    pub async fn view(&self) -> Result<Box<dyn StateView>> {
        let (reply, view) = oneshot::channel();
        self.send(LogEvent::Checkpoint(reply)).await?;
        view.await.map_err(|_| Setback::broker_gone())
    }

    pub fn elected(&self) -> watch::Receiver<Option<Serving>> {
        self.elected.subscribe()
    }

    /// Lets the broker serve. The epoch's first entry must have been committed behind the fence, and reported.
    pub async fn elect(
        &self,
        epoch: Epoch,
        broker_id: String,
        shelves: Arc<dyn Shelves>,
        serving: Serving,
    ) -> Result<(Batches, FailedReads)> {
        let ((appended, waiting), (failures, failed)) = (mpsc::unbounded_channel(), mpsc::channel(1));
        let (log, bodies) = (Arc::new(Inlet(appended)), Arc::new(Reader { shelves, failures }));
        let founding_level = common_level(&serving.roster.members().await?);
        self.send(LogEvent::Elected(Mastership { epoch, broker_id, founding_level, log, bodies })).await?;
        self.elected.send_replace(Some(serving));
        info!(%epoch, "this node is master");
        Ok((Batches { waiting, epoch, taken: 0 }, FailedReads(failed)))
    }

    pub async fn end(self) {
        // A broker that has gone needs no telling.
        if self.elected.borrow().is_some() {
            let _ = self.send(LogEvent::Deposed).await;
        }
        let _ = self.send(LogEvent::DiskFull(false)).await;
    }
}

/// The broker keeps only a few batches in flight, which bounds the channel.
struct Inlet(mpsc::UnboundedSender<Batch>);

impl Log for Inlet {
    fn append(&self, batch: Batch) {
        // If nobody takes it, `Deposed` is on its way.
        let _ = self.0.send(batch);
    }
}

/// What the broker appends, checked to be of this epoch and without a gap.
pub(crate) struct Batches {
    waiting: mpsc::UnboundedReceiver<Batch>,
    epoch: Epoch,
    taken: u64,
}

impl Batches {
    /// Whatever waits, and at least one. Cancel-safe.
    pub async fn next(&mut self) -> Result<Vec<Batch>> {
        const GROUP_MAX: usize = 64;
        let mut group = Vec::new();
        if self.waiting.recv_many(&mut group, GROUP_MAX).await == 0 {
            // The broker has retired, and the node is about to give up its claim.
            return pending().await;
        }
        for Batch { epoch, number, .. } in &group {
            self.taken += 1;
            if (*epoch, number.0) != (self.epoch, self.taken) {
                return Err(Setback::Passing(format!("batch {} of epoch {epoch} is out of order", number.0)));
            }
        }
        Ok(group)
    }
}

/// To the broker a failed read is the end of the node, but here it may only mean that the epoch is over. So a read
/// that fails is never answered: it ends the term, which then decides.
struct Reader {
    shelves: Arc<dyn Shelves>,
    failures: mpsc::Sender<Setback>,
}

impl Bodies for Reader {
    fn cached(&self, id: BodyId) -> Option<Bytes> {
        self.shelves.cached(id)
    }

    fn read(&self, ids: Vec<BodyId>) -> BoxFuture<'static, Result<Vec<Option<Bytes>>, ReadError>> {
        let (read, failures) = (self.shelves.clone().read(ids), self.failures.clone());
        Box::pin(async move {
            match read.await {
                Ok(bodies) => return Ok(bodies),
                // The first failure is enough.
                Err(setback) => drop(failures.try_send(setback)),
            }
            pending().await
        })
    }
}

pub(crate) struct FailedReads(mpsc::Receiver<Setback>);

impl FailedReads {
    pub async fn first(mut self) -> Result<Infallible> {
        match self.0.recv().await {
            Some(setback) => Err(setback),
            None => pending().await,
        }
    }
}
