//! The core as the runtime sees it: inputs in, effects and proposals out.

use std::io::Read;
use std::sync::Arc;

use bytes::Bytes;

use crate::admin::{Order, OrderId};
use crate::bridge::NetworkStats;
use crate::command::{Command, ConnectionId};
use crate::durable::{Checkpoint, Durable};
use crate::master::{Index, Master, Survey};
use crate::message::FormatError;
use crate::settings::Settings;
use crate::stats::{Inventory, QueueStats};
use crate::{Effect, FormatLevel, Job, Proposal, Request, Timestamp};

/// One node's copy of a broker: durable state always, and live state while it is master.
///
/// One step of the runtime goes:
///
/// 1. [`Self::set_time`];
/// 2. any number of inputs: what the log reports, commands, lost connections, finished jobs;
/// 3. [`Self::advance`];
/// 4. [`Self::poll_proposal`] until it gives nothing, and [`Self::take_effects`];
/// 5. wait for more input, but no longer than until [`Self::next_deadline`].
///
/// A node that is not master ignores commands and has nothing to give.
pub struct Core {
    settings: Arc<Settings>,
    now: Timestamp,
    role: Role,
}

enum Role {
    Standby(Box<Durable>),
    Master(Box<Master>),
}

impl Core {
    pub fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), now: Timestamp::default(), role: Role::Standby(Box::default()) }
    }

    fn master(&mut self) -> Option<&mut Master> {
        match &mut self.role {
            Role::Master(master) => Some(master),
            Role::Standby(_) => None,
        }
    }

    /// Leaves an empty standby behind.
    fn take_durable(&mut self) -> Durable {
        match std::mem::replace(&mut self.role, Role::Standby(Box::default())) {
            Role::Master(master) => master.into_durable(),
            Role::Standby(durable) => *durable,
        }
    }

    /// Takes new users, permissions, policies, virtual topics and composites. The name and the limits stay.
    pub fn reconfigure(&mut self, settings: Settings) {
        let (broker_name, limits) = (self.settings.broker_name.clone(), self.settings.limits.clone());
        let settings = Arc::new(Settings { broker_name, limits, ..settings });
        self.settings = Arc::clone(&settings);
        if let Some(master) = self.master() {
            master.reconfigure(settings);
        }
    }

    pub fn set_time(&mut self, now: Timestamp) {
        self.now = now;
        if let Some(master) = self.master() {
            master.set_time(now);
        }
    }

    /// Replaces all state with what [`Checkpoint::write_to`] wrote.
    pub fn restore(&mut self, checkpoint: &mut dyn Read) -> Result<(), FormatError> {
        drop(self.take_durable());
        self.role = Role::Standby(Box::new(Durable::restore(checkpoint)?));
        Ok(())
    }

    /// The entry that begins an epoch is committed. Whoever was master is master no longer.
    pub fn begin_epoch(&mut self) {
        let mut durable = self.take_durable();
        durable.begin_epoch();
        self.role = Role::Standby(Box::new(durable));
    }

    /// The next batch of the current epoch is committed. On the master, that is its oldest proposal.
    pub fn apply(&mut self, records: Bytes) -> Result<(), FormatError> {
        match &mut self.role {
            Role::Master(master) => master.apply(records),
            Role::Standby(durable) => durable.apply_batch(records),
        }
    }

    /// Makes this node master of the epoch that has just begun. A broker that has never had a master starts at
    /// `founding_level`, which all its nodes must know.
    pub fn lead(&mut self, broker_id: &str, founding_level: FormatLevel) {
        let settings = Arc::clone(&self.settings);
        let master = Master::new(self.take_durable(), settings, broker_id, founding_level, self.now);
        self.role = Role::Master(Box::new(master));
    }

    /// Drops all live state, with its connections, jobs and scratch bodies.
    pub fn step_down(&mut self) {
        self.role = Role::Standby(Box::new(self.take_durable()));
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        match &mut self.role {
            Role::Master(master) => master.checkpoint(),
            Role::Standby(durable) => durable.checkpoint(Vec::new()),
        }
    }

    /// Says which stores are at their limits, so that producers wait. A new master assumes that none is.
    pub fn set_pressure(&mut self, log_full: bool, scratch_full: bool) {
        if let Some(master) = self.master() {
            master.set_pressure(log_full, scratch_full);
        }
    }

    pub fn handle(&mut self, connection: ConnectionId, request: Request, command: Command) {
        if let Some(master) = self.master() {
            master.handle(connection, request, command);
        }
    }

    /// The connection is gone, with or without a [`Command::Close`].
    pub fn disconnect(&mut self, connection: ConnectionId) {
        if let Some(master) = self.master() {
            master.disconnect(connection);
        }
    }

    /// The broker has lost the connection through no fault of the client's, as when a standby that relayed it stops.
    /// To the client's messages and its will, that is the same as a change of master.
    pub fn interrupt(&mut self, connection: ConnectionId) {
        if let Some(master) = self.master() {
            master.interrupt(connection);
        }
    }

    /// Answered by [`Effect::Answer`].
    pub fn administer(&mut self, id: OrderId, order: Order) {
        if let Some(master) = self.master() {
            master.administer(id, order);
        }
    }

    /// `None` unless master.
    pub fn index(&self) -> Option<Index<'_>> {
        if let Role::Master(master) = &self.role { Some(master.index()) } else { None }
    }

    /// Takes back a job of this epoch.
    pub fn finish_job(&mut self, job: Job) {
        if let Some(master) = self.master() {
            master.finish_job(job);
        }
    }

    /// Does a bounded slice of the work that inputs and time have made due.
    pub fn advance(&mut self) {
        if let Some(master) = self.master() {
            master.advance();
        }
    }

    /// Asks for everything decided so far to be proposed without delay, and says whether it is all committed.
    /// A master that is handing over calls this in place of [`Self::advance`], and the next master then flags only
    /// what has really been delivered. It is safe to go back to [`Self::advance`] at any point.
    pub fn flush(&mut self) -> bool {
        self.master().is_none_or(Master::flush)
    }

    pub fn poll_proposal(&mut self) -> Option<Proposal> {
        self.master()?.poll_proposal()
    }

    /// Moves the effects so far to the end of `effects`.
    pub fn take_effects(&mut self, effects: &mut Vec<Effect>) {
        if let Some(master) = self.master() {
            master.take_effects(effects);
        }
    }

    pub fn next_deadline(&mut self) -> Option<Timestamp> {
        self.master()?.next_deadline()
    }

    /// The format level in force, by what has been committed.
    pub fn level(&self) -> FormatLevel {
        match &self.role {
            Role::Master(master) => master.durable().level(),
            Role::Standby(durable) => durable.level(),
        }
    }

    pub fn inventory(&self) -> Inventory {
        match &self.role {
            Role::Master(master) => master.durable().inventory(),
            Role::Standby(durable) => durable.inventory(),
        }
    }

    /// `None` unless master.
    pub fn network(&self) -> Option<NetworkStats> {
        self.survey().map(|survey| survey.network(true))
    }

    /// `None` unless master.
    pub fn survey(&self) -> Option<Survey<'_>> {
        match &self.role {
            Role::Master(master) => Some(master.survey()),
            Role::Standby(_) => None,
        }
    }

    /// Every queue at once, by name. `None` unless master.
    pub fn queues(&self) -> Option<Vec<QueueStats>> {
        let survey = self.survey()?;
        let all = survey.queue_keys().into_iter().filter_map(|key| survey.queue(key));
        let mut queues: Vec<_> = all.filter(|queue| queue.subscription.is_none()).collect();
        queues.sort_unstable_by(|a, b| a.destination.cmp(&b.destination));
        Some(queues)
    }
}
