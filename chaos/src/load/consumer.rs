//! Reads one queue or durable subscription, through any number of connections, and settles all that it sees.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;

use super::Common;
use super::dial::Dialer;
use super::letter::Letter;
use super::session::{Broken, Delivery, Session, Source};
use crate::history::{Event, Outcome, Reader};

const BATCH_MAX: usize = 32;
const REJECT_EVERY: u64 = 41;
const ROLL_BACK_EVERY: u64 = 40;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Habit {
    Acknowledges,
    /// Sends some messages to the dead-letter queue.
    Rejects,
    /// Acknowledges in transactions, and rolls some back.
    Transacts,
}

#[derive(Clone)]
pub struct Consumer {
    pub common: Arc<Common>,
    /// A reader of dead letters serves every lane, and blames a garbled body on this one.
    pub lane: usize,
    pub reader: Reader,
    pub source: Source,
    pub habit: Habit,
    /// Whether it goes away during a fault, so that the broker has a backlog to lose.
    pub lags: bool,
    pub dialer: Dialer,
}

/// The lane and number of a delivery that is part of the history.
type Seen<Receipt> = (Option<(usize, u64)>, Receipt);

impl Consumer {
    pub async fn run<S: Session>(mut self) {
        let mut greeted = false;
        loop {
            self.await_backlog(false).await;
            let mut session: S = self.dialer.any().await;
            if session.subscribe(&self.source).await.is_err() {
                sleep(Duration::from_millis(100)).await;
                continue;
            }
            self.common.recorder.tally().last_delivery = self.common.recorder.now();
            self.common.detached.fetch_sub(1, Ordering::Relaxed);
            let Err(Broken) = self.read(session, &mut greeted).await;
            self.common.detached.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// For a reader that does not lag, there never is one.
    async fn await_backlog(&self, wanted: bool) {
        self.common.backlog.subscribe().wait_for(|backlog| (*backlog && self.lags) == wanted).await.ok();
    }

    /// Deletes what this reader had the broker keep.
    pub async fn tidy<S: Session>(mut self) {
        let mut session: S = self.dialer.any().await;
        while session.delete(&self.source).await.ok() != Some(Outcome::Confirmed) {
            sleep(Duration::from_millis(100)).await;
            session = self.dialer.any().await;
        }
    }

    async fn read<S: Session>(&self, mut session: S, greeted: &mut bool) -> Result<Infallible, Broken> {
        let (connection, mut batches) = (self.common.serial(), 0_u64);
        loop {
            let first = tokio::select! {
                biased;
                () = self.await_backlog(true) => return Err(Broken),
                delivery = session.next() => delivery?,
            };
            let mut batch = vec![self.see(first, connection, greeted)];
            while batch.len() < BATCH_MAX
                && let Some(delivery) = session.next().now_or_never()
            {
                batch.push(self.see(delivery?, connection, greeted));
            }
            batches += 1;
            match self.habit {
                Habit::Transacts => {
                    self.transact(&mut session, &batch, batches.is_multiple_of(ROLL_BACK_EVERY)).await?
                }
                Habit::Acknowledges | Habit::Rejects => self.settle(&mut session, &batch).await?,
            }
        }
    }

    fn see<Receipt>(
        &self,
        delivery: Delivery<Receipt>,
        connection: u64,
        greeted: &mut bool,
    ) -> Seen<Receipt> {
        let (recorder, reader, flagged) = (&self.common.recorder, self.reader, delivery.flagged);
        let is_mine =
            |lane| lane == self.lane || (reader == Reader::DeadLetters && lane < self.common.ungreeted.len());
        let message = match Letter::read(&delivery.body) {
            Some(Letter::Hello) => {
                if !std::mem::replace(greeted, true) {
                    self.common.ungreeted[self.lane].fetch_sub(1, Ordering::Relaxed);
                }
                None
            }
            Some(Letter::Numbered { lane, number }) if is_mine(lane) => {
                recorder.record(lane, Event::Delivered { reader, connection, number, flagged });
                let mut tally = recorder.tally();
                (tally.delivered, tally.last_delivery) = (tally.delivered + 1, recorder.now());
                Some((lane, number))
            }
            _ => {
                recorder.record(self.lane, Event::Garbled { reader });
                None
            }
        };
        (message, delivery.receipt)
    }

    fn settling(&self, lane: usize, numbers: Vec<u64>, rejected: bool) -> u64 {
        let (reader, settlement) = (self.reader, self.common.serial());
        self.common.recorder.record(lane, Event::Settling { reader, settlement, numbers, rejected });
        settlement
    }

    async fn settle<S: Session>(&self, session: &mut S, batch: &[Seen<S::Receipt>]) -> Result<(), Broken> {
        let mut answers = Vec::new();
        for (message, receipt) in batch {
            let reject =
                self.habit == Habit::Rejects && message.is_some_and(|(_, number)| number % REJECT_EVERY == 1);
            let settlement = message.map(|(lane, number)| (lane, self.settling(lane, vec![number], reject)));
            answers.extend(settlement.zip(session.settle(receipt, reject).await?));
        }
        for ((lane, settlement), answer) in answers {
            self.common.recorder.record(lane, Event::Settled { settlement, outcome: answer.await? });
        }
        Ok(())
    }

    async fn transact<S: Session>(
        &self,
        session: &mut S,
        batch: &[Seen<S::Receipt>],
        roll_back: bool,
    ) -> Result<(), Broken> {
        session.begin().await?;
        for (_, receipt) in batch {
            session.settle(receipt, false).await?;
        }
        let numbers = batch.iter().filter_map(|(message, _)| message.map(|(_, number)| number)).collect();
        let settlement = self.settling(self.lane, numbers, false);
        let outcome = if roll_back { Outcome::RolledBack } else { session.commit().await? };
        self.common.recorder.record(self.lane, Event::Settled { settlement, outcome });
        if roll_back {
            session.rollback().await?;
        }
        // The messages of a failed transaction stay with the connection, so it has to end for them to come again.
        (outcome == Outcome::Confirmed).then_some(()).ok_or(Broken)
    }
}
