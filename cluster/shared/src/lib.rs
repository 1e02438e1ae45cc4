//! Master and standbys around one store: a directory on a shared file system, or a PostgreSQL database.
//!
//! A lock picks the master and an epoch fences it. The lock and the heartbeat only decide *when* a standby takes
//! over; that a deposed master confirms and damages nothing rests on the fence alone. `election` and `term` hold what
//! both stores have in common. `docs/shared-store.md` is the manual.

mod election;
mod error;
mod file;
mod postgres;
mod roster;
mod term;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use ferrymq_log::{FormatLevel, LogEvent};
use ferrymq_store::backup::Source;
use ferrymq_store::{Store, StoreConfig};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::election::Election;
pub use crate::error::Error;
use crate::error::Setback;
pub use crate::file::newest_store;
pub use crate::postgres::{DatabaseUrl, UrlError};
pub use crate::roster::Member;
use crate::term::Serving;

/// Where the shared store is.
#[derive(Clone, Debug)]
pub enum Place {
    /// In the data directory.
    File,
    Postgres(Box<DatabaseUrl>),
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub place: Place,
    pub node: String,
    /// How long a heartbeat must stand still before a standby takes over from a master that still holds its lock.
    pub lease: Duration,
    /// In standalone mode. A database goes by the name, the cache, the size limit and the pace of checkpoints.
    pub store: StoreConfig,
}

/// What a node knows of the broker's mastership, now. Clones follow the same node.
#[derive(Clone, Default)]
pub struct Standing(Arc<parking_lot::Mutex<Known>>);

#[derive(Default)]
struct Known {
    master: Option<String>,
    serving: Option<Serving>,
}

impl Standing {
    /// The name of the node that is serving, this one included.
    pub fn master(&self) -> Option<String> {
        self.0.lock().master.clone()
    }

    /// Where a backup comes from, while this node is master.
    pub fn source(&self) -> Option<Arc<dyn Source>> {
        self.serving().ok().map(|serving| serving.source)
    }

    /// The nodes that have signed in, and any others that can be seen. Only the master can tell.
    pub async fn members(&self) -> io::Result<Vec<Member>> {
        self.serving()?.roster.members().await.map_err(Setback::into_io)
    }

    /// Labels the store with the format level in force, so that a release that does not know it refuses the store.
    pub async fn raise_level(&self, level: FormatLevel) -> io::Result<()> {
        self.serving()?.roster.raise_level(level).await.map_err(Setback::into_io)
    }

    fn serving(&self) -> io::Result<Serving> {
        self.0.lock().serving.clone().ok_or_else(|| io::Error::other("this node is not master"))
    }

    fn set(&self, master: Option<String>, serving: Option<Serving>) {
        *self.0.lock() = Known { master, serving };
    }
}

/// One node: a standby, and master whenever it is its turn. Dropping it hands mastership over.
pub struct Node {
    standing: Standing,
    outcome: watch::Receiver<Option<Result<(), Error>>>,
    stop: CancellationToken,
    _stop_when_dropped: DropGuard,
}

impl Node {
    /// Returns as a standby, without waiting for the store. This blocks while it looks at the data directory.
    pub fn start(settings: Settings, events: mpsc::Sender<LogEvent>) -> Result<Self, Error> {
        let Settings { place, node, lease, store } = settings;
        let store = store.fitted()?;
        prepare_directory(&store.dir, &place)?;
        let (standing, outcome) = (Standing::default(), watch::Sender::new(None));
        let stop = CancellationToken::new();
        let handle = Self {
            standing: standing.clone(),
            outcome: outcome.subscribe(),
            stop: stop.clone(),
            _stop_when_dropped: stop.clone().drop_guard(),
        };
        let election = Election { node: node.clone(), lease, events, standing, stop };
        tokio::spawn(async move {
            outcome.send_replace(Some(match place {
                Place::File => election.run(file::Share::new(store, node)).await,
                Place::Postgres(url) => election.run(postgres::Database::new(*url, store, node, lease)).await,
            }));
        });
        Ok(handle)
    }

    pub fn standing(&self) -> Standing {
        self.standing.clone()
    }

    /// Resolves when the node cannot go on.
    pub async fn failed(&self) -> Error {
        match self.ended().await {
            Ok(()) => std::future::pending().await,
            Err(error) => error,
        }
    }

    /// Ends this node's epoch, if it has one, and frees the lock. It never becomes master again.
    pub async fn shutdown(&self) -> Result<(), Error> {
        self.stop.cancel();
        self.ended().await
    }

    async fn ended(&self) -> Result<(), Error> {
        let mut outcome = self.outcome.clone();
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or(Err(Error::Crashed))
    }
}

/// Makes the directory, and refuses one whose messages this mode would pass over in silence.
fn prepare_directory(dir: &Path, place: &Place) -> Result<(), Error> {
    fs::create_dir_all(dir).map_err(|cause| Error::io("create the directory", dir, cause))?;
    match place {
        Place::File if holds_store(dir) => Err(Error::NotAShare { dir: dir.into() }),
        Place::File => Ok(()),
        // A restored backup is the one store that a database takes in.
        Place::Postgres(_) if holds_store(dir) && Store::broker_name_in(dir)?.is_some() => {
            Err(Error::FilesBesideDatabase { dir: dir.into() })
        }
        Place::Postgres(_) => refuse_share(dir),
    }
}

fn holds_store(dir: &Path) -> bool {
    dir.join("manifest").exists()
}

/// Keeps a node in another mode from starting empty on a share, beside its messages. This blocks.
pub fn refuse_share(dir: &Path) -> Result<(), Error> {
    match newest_store(dir).map_err(|cause| Error::io("use the directory", dir, cause))? {
        Some(store) => Err(Error::IsAShare { dir: dir.into(), store }),
        None => Ok(()),
    }
}
