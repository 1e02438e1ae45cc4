//! openraft's own checks of a log and a state machine, run on the store.

use std::io::{self, Write};
use std::ops::Range;

use ferrymq_log::{LogEvent, StateView};
use ferrymq_store::{Mode, Store, StoreConfig};
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::log::LogStore;
use super::machine::StateMachine;
use super::types::{Seat, Types};

impl Default for Seat {
    fn default() -> Seat {
        Seat::new("a", "a:61621")
    }
}

struct NoState;

impl StateView for NoState {
    fn write_to(&self, _: &mut dyn Write) -> io::Result<()> {
        Ok(())
    }

    fn live_bodies(&self) -> Vec<Range<u64>> {
        Vec::new()
    }
}

struct OnDisk;

impl StoreBuilder<Types, LogStore, StateMachine, TempDir> for OnDisk {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<Types>> {
        let dir = TempDir::new().unwrap();
        let config = StoreConfig::new(dir.path(), "orders", Mode::Raft { node_name: "a".into() });
        let store = Store::open(StoreConfig { segment_bytes: 256 << 10, ..config }).await.unwrap();
        let (events, mut broker) = ferrymq_log::channel();
        tokio::spawn(async move {
            while let Some(event) = broker.recv().await {
                if let LogEvent::Checkpoint(reply) = event {
                    reply.send(Box::new(NoState)).ok();
                }
            }
        });
        Ok((
            dir,
            LogStore::new(store.clone(), Default::default()).unwrap(),
            StateMachine::start(store.clone(), events, store.disk_full()).await.unwrap(),
        ))
    }
}

#[tokio::test]
async fn the_store_passes_openrafts_storage_suite() {
    Suite::test_all(OnDisk).await.unwrap();
}
