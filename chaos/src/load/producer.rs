//! Sends one lane's messages at a steady pace, through any number of connections.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_core::Destination;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Interval, MissedTickBehavior, interval, sleep};

use super::dial::Dialer;
use super::letter::Letter;
use super::session::{Answer, Broken, Outgoing, Session};
use super::{Common, Style};
use crate::history::{Event, Master, Micros, Outcome};

/// Unconfirmed messages. A witness must still have room to send once a frozen master has been replaced.
const WINDOW: usize = 512;
const TRANSACTION_MESSAGES: u64 = 4;
/// One in this many messages is made to be refused, and one in this many transactions is rolled back.
const REFUSE_EVERY: u64 = 50;
const ROLL_BACK_EVERY: u64 = 8;
const USUAL_BYTES: usize = 256;
/// Large enough for the broker to log it in pieces.
const LARGE_BYTES: usize = 300 << 10;
const LARGE_EVERY: u64 = 800;

pub struct Producer {
    pub common: Arc<Common>,
    pub lane: usize,
    pub style: Style,
    /// Every message goes to each.
    pub destinations: Vec<Destination>,
    pub dialer: Dialer,
    pub pace: Duration,
}

/// What outlives a connection.
#[derive(Default)]
struct Progress {
    next: u64,
    unanswered: BTreeMap<u64, (Micros, Bytes)>,
}

impl Producer {
    /// Returns once the load has been stopped and every send is answered.
    pub async fn run<S: Session>(mut self) {
        let mut progress = Progress::default();
        if self.style == Style::DurableTopic {
            self.await_subscribers::<S>().await;
        }
        loop {
            let finished = match self.style {
                Style::Transacted => {
                    let session: S = self.dialer.any().await;
                    self.transact(session, &mut progress).await
                }
                Style::Plain | Style::DurableTopic => {
                    let session: S = self.dialer.any().await;
                    self.stream(session, None, &mut progress).await
                }
                Style::Witness => {
                    // Its node may never be master again, so what is unanswered may stay so.
                    let dialed = self.common.stop.run_until_cancelled(self.dialer.master::<S>()).await;
                    let Some((session, master)) = dialed else { return };
                    self.stream(session, Some(master), &mut progress).await
                }
            };
            if finished.is_ok() {
                return;
            }
        }
    }

    /// A topic keeps nothing for a subscription that is not there yet, or has yet to cross a bridge.
    async fn await_subscribers<S: Session>(&self) {
        let (mut dialer, mut sequence) = (self.dialer.renamed("hello"), 0);
        loop {
            let mut session: S = dialer.any().await;
            loop {
                if self.common.ungreeted[self.lane].load(Ordering::Relaxed) == 0 {
                    return;
                }
                sequence += 1;
                let hello = self.outgoing(&self.destinations[0], sequence, Letter::Hello.write(0));
                if async { session.send(hello).await?.await }.await.is_err() {
                    break;
                }
                sleep(Duration::from_millis(50)).await;
            }
        }
    }

    fn outgoing<'a>(&'a self, destination: &'a Destination, sequence: u64, body: Bytes) -> Outgoing<'a> {
        Outgoing { destination, sequence, body, run: &self.common.run, unacceptable: false }
    }

    fn body(&self, number: u64) -> Bytes {
        let bytes = if number % LARGE_EVERY == LARGE_EVERY / 4 { LARGE_BYTES } else { USUAL_BYTES };
        Letter::Numbered { lane: self.lane, number }.write(bytes)
    }

    fn record(&self, event: Event) {
        self.common.recorder.record(self.lane, event);
    }

    fn answered(&self, first: u64, count: u64, offered: Micros, outcome: Outcome) {
        self.record(Event::Answered { first, outcome });
        if outcome == Outcome::Confirmed {
            let mut tally = self.common.recorder.tally();
            tally.confirmed += count;
            tally.confirmed_as_of[self.lane] = Some(offered);
        }
    }

    async fn offer<S: Session>(&self, session: &mut S, number: u64, body: Bytes) -> Result<Answer, Broken> {
        let unacceptable = self.style != Style::Witness && number % REFUSE_EVERY == REFUSE_EVERY - 1;
        session
            .send(Outgoing { unacceptable, ..self.outgoing(&self.destinations[0], number + 1, body) })
            .await
    }

    /// Pipelines sends, after repeating those that the last connection left unanswered.
    async fn stream<S: Session>(
        &self,
        mut session: S,
        master: Option<Master>,
        progress: &mut Progress,
    ) -> Result<(), Broken> {
        let (recorder, stop) = (&self.common.recorder, &self.common.stop);
        let labelled =
            |answer: Answer, number: u64, asked: Micros| answer.map(move |answer| (number, asked, answer));
        let mut answers = FuturesUnordered::new();
        for (&number, (_, body)) in &progress.unanswered {
            self.record(Event::Resent { first: number });
            let asked = recorder.now();
            let answer = self.offer(&mut session, number, body.clone()).await?;
            answers.push(labelled(answer, number, asked));
        }
        let mut turns = turns(self.pace);
        while !(stop.is_cancelled() && progress.unanswered.is_empty()) {
            tokio::select! {
                biased;
                Some((number, asked, answer)) = answers.next() => {
                    let outcome = answer?;
                    let offered = progress.unanswered.remove(&number).map_or(asked, |(offered, _)| offered);
                    self.answered(number, 1, offered, outcome);
                    if let (Some(master), Outcome::Confirmed) = (&master, outcome) {
                        self.record(Event::Witnessed { master: master.clone().into(), asked });
                        let latest = &mut recorder.tally().master;
                        *latest = latest.take().max(Some(master.clone()));
                    }
                }
                _ = turns.tick() => if !stop.is_cancelled() && progress.unanswered.len() < WINDOW {
                    let (number, asked, body) = (progress.next, recorder.now(), self.body(progress.next));
                    progress.next += 1;
                    progress.unanswered.insert(number, (asked, body.clone()));
                    self.record(Event::Offered { first: number, count: 1 });
                    let answer = self.offer(&mut session, number, body).await?;
                    answers.push(labelled(answer, number, asked));
                },
            }
        }
        Ok(())
    }

    /// One transaction after another. An unanswered commit is not repeated, and stays unknown.
    async fn transact<S: Session>(&self, mut session: S, progress: &mut Progress) -> Result<(), Broken> {
        let mut turns = turns(self.pace * TRANSACTION_MESSAGES as u32);
        while !self.common.stop.is_cancelled() {
            turns.tick().await;
            let (first, count, offered) = (progress.next, TRANSACTION_MESSAGES, self.common.recorder.now());
            progress.next += count;
            self.record(Event::Offered { first, count });
            let filled = self.fill(&mut session, first).await;
            if filled.is_err() || first / count % ROLL_BACK_EVERY == ROLL_BACK_EVERY - 1 {
                self.answered(first, count, offered, Outcome::RolledBack);
                filled?;
                session.rollback().await?;
            } else {
                self.answered(first, count, offered, session.commit().await?);
            }
        }
        Ok(())
    }

    /// Waits for no answer: if a send is refused, so is the commit.
    async fn fill<S: Session>(&self, session: &mut S, first: u64) -> Result<(), Broken> {
        session.begin().await?;
        for number in first..first + TRANSACTION_MESSAGES {
            let sequences = number * self.destinations.len() as u64 + 1..;
            for (destination, sequence) in self.destinations.iter().zip(sequences) {
                drop(session.send(self.outgoing(destination, sequence, self.body(number))).await?);
            }
        }
        Ok(())
    }
}

fn turns(pace: Duration) -> Interval {
    let mut turns = interval(pace);
    turns.set_missed_tick_behavior(MissedTickBehavior::Skip);
    turns
}
