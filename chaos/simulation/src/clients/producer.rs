//! Producers: one kind resends what was not confirmed, and the other sends in transactions.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_core::Destination;
use ferrymq_core::command::{Command, TransactionId};
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};
use tracing::info;

use super::session::{News, Session};
use super::{destination, message};
use crate::history::{AttemptId, Event, Item, Place};
use crate::world::World;
use crate::{chance, millis, one_of, pause};

pub struct Producer {
    world: Arc<World>,
    id: u64,
    sent: u64,
    rushes: watch::Receiver<()>,
    /// What is left of the latest rush, and when the next of it is due.
    owed: (u32, Instant),
}

impl Producer {
    pub fn new(world: &Arc<World>, id: u64) -> Self {
        Self {
            world: world.clone(),
            id,
            sent: 0,
            rushes: world.rushes.subscribe(),
            owed: (0, Instant::now()),
        }
    }

    /// Waits until there is something to send. True once the world has healed and nothing else is owed. Cancel-safe.
    async fn has_work(&mut self) -> bool {
        if self.owed.0 == 0 {
            if self.world.healed.run_until_cancelled(self.rushes.changed()).await.is_none() {
                return true;
            }
            self.owed.0 = fastrand::u32(1..=self.world.plan.rush_max);
        }
        sleep_until(self.owed.1).await;
        self.owed = (self.owed.0 - 1, Instant::now() + millis(one_of(&[0..=0, 0..=20])));
        false
    }

    fn next_item(&mut self, place: Place) -> Item {
        self.sent += 1;
        Item { place, producer: self.id, number: self.sent }
    }

    /// Sends to a destination that leads to these places. The last message is sent to a healed world.
    pub async fn send(mut self, to: Destination, places: &[Place]) {
        let (world, window) = (self.world.clone(), one_of(&[1, 4, 16]));
        let (mut unconfirmed, mut is_done) = (BTreeMap::<AttemptId, Command>::new(), false);
        loop {
            let connection = async {
                let mut session = Session::open(&world, 0, self.id).await?;
                for (&attempt, command) in &unconfirmed {
                    info!("resending #{attempt}");
                    session.ask(attempt, command.clone()).await?;
                }
                while !(is_done && unconfirmed.is_empty()) {
                    tokio::select! {
                        news = session.next() => if let News::Confirmed(attempt) = news? {
                            unconfirmed.remove(&attempt);
                        },
                        is_last = self.has_work(), if !is_done && unconfirmed.len() < window => {
                            is_done = is_last;
                            let item = self.next_item(places[0]);
                            let makes = places.iter().map(|&place| Item { place, ..item }).collect();
                            let attempt = world.history.record(Event::Attempted { makes, takes: None });
                            let command = message::send(&world.plan, item, to.clone(), None);
                            unconfirmed.insert(attempt, command.clone());
                            session.ask(attempt, command).await?;
                            if chance(3) {
                                return None;
                            }
                        }
                    }
                }
                Some(())
            };
            if connection.await.is_some() {
                return;
            }
        }
    }

    /// Sends to these queues in transactions, until one has been committed in a healed world.
    pub async fn transact(mut self, places: &[Place]) {
        let world = self.world.clone();
        loop {
            let connection = async {
                let mut session = Session::open(&world, 0, self.id).await?;
                loop {
                    let is_last = self.has_work().await;
                    let makes = (0..fastrand::usize(2..=3)).map(|_| self.next_item(one_of(places))).collect();
                    if let Some(attempt) = transaction(&world, &mut session, makes, None).await? {
                        session.until_confirmed(attempt).await?;
                        if is_last {
                            return Some(());
                        }
                    }
                }
            };
            if connection.await.is_some() {
                return;
            }
        }
    }
}

/// Sends `makes` and settles `takes`, then mostly commits, and returns the attempt if so. `takes` has the command that
/// settles in a given transaction.
pub async fn transaction(
    world: &World,
    session: &mut Session,
    makes: Vec<Item>,
    takes: Option<(Item, &(dyn Fn(TransactionId) -> Command + Sync))>,
) -> Option<Option<AttemptId>> {
    let attempt =
        world.history.record(Event::Attempted { makes: makes.clone(), takes: takes.map(|(item, _)| item) });
    let id = TransactionId::Local(attempt as u64);
    let work = async {
        session.tell(Command::Begin(id.clone())).await?;
        for item in makes {
            session.tell(message::send(&world.plan, item, destination(item.place), Some(id.clone()))).await?;
            pause(one_of(&[0..=0, 0..=10])).await;
        }
        match takes {
            Some((_, settle)) => session.tell(settle(id.clone())).await,
            None => Some(()),
        }
    };
    let worked = work.await.filter(|()| chance(97));
    if worked.is_some() && chance(85) {
        return session
            .ask(attempt, Command::Commit { transaction: id, one_phase: true })
            .await
            .map(|()| Some(attempt));
    }
    world.history.record(Event::Abandoned(attempt));
    worked?;
    session.tell(Command::Rollback(id)).await.map(|()| None)
}
