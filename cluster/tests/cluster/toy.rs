//! A broker that only remembers which messages were stored, and checks the order of the events it is given.
//!
//! Each batch stores one message, named by its body's id. The bodies of the first and last few stay live.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::Arc;
use std::thread;

use bytes::Bytes;
use ferrymq_log::{Batch, BatchNumber, BodyId, Epoch, LogEvent, Mastership, StateView};
use parking_lot::{Condvar, Mutex};
use tokio::sync::{mpsc, watch};

use crate::harness::PATIENCE;

const LIVE_AT_EACH_END: usize = 8;
pub const BODY_BYTES: usize = 8 << 10;

pub fn body_of(id: u64) -> Bytes {
    id.to_be_bytes().repeat(BODY_BYTES / 8).into()
}

pub fn live(stored: &[u64]) -> Vec<u64> {
    let is_live = |at: usize| at < LIVE_AT_EACH_END || at + LIVE_AT_EACH_END >= stored.len();
    stored.iter().enumerate().filter(|(at, _)| is_live(*at)).map(|(_, &id)| id).collect()
}

pub fn batch(epoch: Epoch, number: u64) -> Batch {
    let id = epoch.0 << 36 | number;
    let records = Bytes::copy_from_slice(&id.to_be_bytes());
    Batch { epoch, number: BatchNumber(number), records, bodies: vec![(BodyId(id), body_of(id))] }
}

#[derive(Default)]
struct State {
    stored: Vec<u64>,
    epoch: Option<Epoch>,
    mastership: Option<Arc<Mastership>>,
    proposed: u64,
    restores: usize,
    broken_promise: Option<String>,
}

#[derive(Default)]
pub struct Toy {
    state: Mutex<State>,
    changed: Condvar,
    pub serving: watch::Sender<bool>,
}

impl Toy {
    pub fn start() -> (Arc<Toy>, mpsc::Sender<LogEvent>) {
        let (toy, (events, mut receiver)) = (Arc::new(Toy::default()), ferrymq_log::channel());
        let running = toy.clone();
        thread::spawn(move || {
            while let Some(event) = receiver.blocking_recv() {
                let mut state = running.state.lock();
                if let Err(promise) = state.take(event) {
                    state.broken_promise.get_or_insert(promise.to_owned());
                }
                running.serving.send_replace(state.mastership.is_some());
                running.changed.notify_all();
            }
        });
        (toy, events)
    }

    pub fn stored(&self) -> Vec<u64> {
        let state = self.state.lock();
        assert_eq!(state.broken_promise, None);
        state.stored.clone()
    }

    pub fn mastership(&self) -> Option<Arc<Mastership>> {
        self.state.lock().mastership.clone()
    }

    pub fn restores(&self) -> usize {
        self.state.lock().restores
    }

    /// Appends `count` messages at once and returns those confirmed before the epoch ended.
    pub fn send(&self, count: u64) -> Vec<u64> {
        self.send_batches(count, batch)
    }

    pub fn send_batches(&self, count: u64, batch: impl Fn(Epoch, u64) -> Batch) -> Vec<u64> {
        let mut state = self.state.lock();
        let Some(mastership) = state.mastership.clone() else { return Vec::new() };
        let batches: Vec<_> = (1..=count).map(|n| batch(mastership.epoch, state.proposed + n)).collect();
        let ids: Vec<u64> = batches.iter().map(|batch| batch.bodies[0].0.0).collect();
        state.proposed += count;
        batches.into_iter().for_each(|batch| mastership.log.append(batch));

        let waiting = |state: &mut State| {
            state.mastership.as_ref().is_some_and(|now| now.epoch == mastership.epoch)
                && state.stored.last() < ids.last()
        };
        let waited = self.changed.wait_while_for(&mut state, waiting, PATIENCE);
        assert!(!waited.timed_out(), "a batch was neither committed nor its master deposed");
        ids.into_iter().filter(|id| state.stored.binary_search(id).is_ok()).collect()
    }
}

impl State {
    fn take(&mut self, event: LogEvent) -> Result<(), &'static str> {
        let require = |kept: bool, promise| if kept { Ok(()) } else { Err(promise) };
        match event {
            LogEvent::Restore(mut checkpoint) => {
                require(self.mastership.is_none(), "a master is deposed before it is restored")?;
                let mut bytes = Vec::new();
                checkpoint.read_to_end(&mut bytes).map_err(|_| "a checkpoint can be read")?;
                self.stored = bytes.chunks(8).map(|id| u64::from_be_bytes(id.try_into().unwrap())).collect();
                self.epoch = None;
                self.restores += 1;
            }
            LogEvent::EpochBegan(epoch) => {
                require(self.mastership.is_none(), "a master is deposed before the next epoch")?;
                require(self.epoch.replace(epoch) < Some(epoch), "epochs rise")?;
            }
            LogEvent::Committed { epoch, number, records } => {
                let id = epoch.0 << 36 | number.0;
                require(
                    self.epoch.is_none_or(|current| current == epoch),
                    "a batch is of the current epoch",
                )?;
                require(records == id.to_be_bytes()[..], "records arrive unchanged")?;
                require(self.stored.last() < Some(&id), "a batch is reported once")?;
                require(number.0 == 1 || self.stored.last() == Some(&(id - 1)), "no batch follows a gap")?;
                self.stored.push(id);
            }
            LogEvent::Elected(mastership) => {
                require(self.epoch == Some(mastership.epoch), "a node is elected for the newest epoch")?;
                require(self.mastership.replace(Arc::new(mastership)).is_none(), "a master is not elected")?;
                self.proposed = 0;
            }
            LogEvent::Deposed => require(self.mastership.take().is_some(), "only a master is deposed")?,
            LogEvent::Checkpoint(reply) => drop(reply.send(Box::new(View(self.stored.clone())))),
            LogEvent::DiskFull(_) => {}
        }
        Ok(())
    }
}

struct View(Vec<u64>);

impl StateView for View {
    fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        self.0.iter().try_for_each(|id| out.write_all(&id.to_be_bytes()))
    }

    fn live_bodies(&self) -> Vec<Range<u64>> {
        live(&self.0).into_iter().map(|id| id..id + 1).collect()
    }
}
