//! Prepares the next segment ahead of need, and watches the free space meanwhile.
//!
//! A spare is filled with zeros and synced, so that a later sync of records changes no file metadata. The writer
//! never waits for the filling: it takes the spare as far as it has come.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_host::{Bell, Next};
use parking_lot::{Condvar, Mutex};

use crate::catalog::DataFile;
use crate::disk::{Disk, File};
use crate::error::{Error, Result};
use crate::format::{FileId, PREAMBLE_BYTES};
use crate::shared::Shared;

/// Small, so that a sync of the log never queues behind much filling.
const FILL_STEP_BYTES: u64 = 256 << 10;
const SPACE_REVIEW_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(crate) struct Order {
    pub number: u64,
    /// The offset at which the writer should move on.
    pub capacity: u64,
    pub fill: bool,
}

/// A segment that exists durably and holds no record.
pub(crate) struct Spare {
    pub file: File,
    pub data: Arc<DataFile>,
    pub capacity: u64,
}

#[derive(Default)]
struct State {
    order: Option<Order>,
    ready: Option<Spare>,
    /// The writer is waiting.
    wanted: bool,
    stopped: bool,
}

#[derive(Default)]
pub(crate) struct Spares {
    state: Mutex<State>,
    changed: Condvar,
    pub bell: Arc<Bell>,
}

impl Spares {
    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_all();
    }

    pub fn order(&self, order: Order) {
        self.update(|state| state.order = Some(order));
        self.bell.ring();
    }

    pub fn stop(&self) {
        self.update(|state| state.stopped = true);
        self.bell.ring();
    }

    /// Waits for the spare that was ordered, or makes it unfilled if the preparing thread has not begun.
    pub fn take(&self, shared: &Shared) -> Result<Spare> {
        let mut state = self.state.lock();
        if let Some(order) = state.order.take().filter(|_| !state.stopped) {
            drop(state);
            return prepare(shared, Order { fill: false, ..order });
        }
        state.wanted = true;
        self.changed.wait_while(&mut state, |state| state.ready.is_none() && !state.stopped);
        state.wanted = false;
        state.ready.take().ok_or(Error::Closed)
    }

    fn should_hurry(&self) -> bool {
        let state = self.state.lock();
        state.wanted || state.stopped
    }
}

/// One round of the preparing thread.
pub(crate) fn step(shared: &Shared) -> Result<Next> {
    let spares = &shared.spares;
    let mut state = spares.state.lock();
    if state.stopped {
        return Ok(Next::Never);
    }
    let order = state.order.take();
    drop(state);
    shared.keep_reserve()?;
    shared.review_space()?;
    if let Some(order) = order {
        let spare = prepare(shared, order)?;
        spares.update(|state| state.ready = Some(spare));
    }
    Ok(Next::After(SPACE_REVIEW_INTERVAL))
}

/// Creates a segment with `length` bytes. The caller syncs the directory.
pub(crate) fn create_segment(disk: &Disk, number: u64, salt: u64, length: u64) -> Result<File> {
    let id = FileId::segment(number);
    let mut content = id.preamble(salt);
    content.extend_from_slice(&vec![0; (length - PREAMBLE_BYTES) as usize]);
    let file = disk.create(&id.name())?;
    file.write(0, &content)?;
    file.sync()?;
    Ok(file)
}

fn prepare(shared: &Shared, Order { number, capacity, fill }: Order) -> Result<Spare> {
    let file = create_segment(&shared.disk, number, shared.salt, PREAMBLE_BYTES)?;
    shared.disk.sync()?;
    let data = shared.catalog.lock().register(FileId::segment(number), PREAMBLE_BYTES);
    if fill && shared.disk.free_bytes()? > shared.config.min_free_bytes.saturating_add(2 * capacity) {
        while data.size() < capacity && !shared.spares.should_hurry() {
            fill_step(&file, &data, capacity)?;
            file.sync()?;
        }
    }
    Ok(Spare { file, data, capacity })
}

/// Lengthens a segment that is shorter than `capacity` with zeros.
pub(crate) fn fill_step(file: &File, data: &DataFile, capacity: u64) -> Result<()> {
    let step = FILL_STEP_BYTES.min(capacity - data.size());
    file.write(data.size(), &vec![0; step as usize])?;
    data.set_size(data.size() + step);
    Ok(())
}
