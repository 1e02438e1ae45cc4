//! Empties queues and subscriptions batch by batch: note it in the [ledger](super::ledger), store it on FerryMQ, and
//! only then consume it on Classic, in one transaction.

use std::time::{Duration, Instant};

use ferrymq_core::Timestamp;
use ferrymq_core::admin::QueueName;
use ferrymq_core::message::{Message, Value};
use ferrymq_openwire::client::{Client, Consumer, Received};
use tokio::time::timeout;

use super::classic::{Classic, Place};
use super::ledger::{self, Ledger, Note, Ticket};
use super::peek;
use super::report::{Report, Row, Size};
use super::target::Target;
use super::{Progress, Stop};
use crate::archive;
use crate::cli::Failure;

/// Well under the gaps that the duplicate audit remembers for one key, since non-persistent messages leave some.
const BATCH_MESSAGES: u16 = 1000;
const BATCH_BYTES: usize = 16 << 20;
/// A batch goes when Classic has been quiet for this long.
const LULL: Duration = Duration::from_millis(20);
/// How long a queue may show messages and hand out none.
const STALL: Duration = Duration::from_secs(30);
const STILL_FED: &str = "messages keep arriving on Classic; move or stop their producers";

pub struct Mover<'a, 'c, 't> {
    pub classic: &'a mut Classic<'c>,
    pub target: &'a mut Target<'t>,
    pub ledger: &'a mut Ledger,
    pub progress: &'a Progress,
}

impl Mover<'_, '_, '_> {
    /// Whether any message was moved.
    pub async fn round(
        &mut self,
        places: &[Place],
        report: &mut Report,
        is_last: bool,
    ) -> Result<bool, Failure> {
        let Self { classic, target, ledger, progress } = self;
        let mut any = false;
        for place in places {
            let row = report.row(place);
            let before = row.taken;
            if row.obstacle.is_none() {
                row.left = None;
                let mut visit = Visit { place, target, ledger, progress, row, next: Visit::first_ticket() };
                match visit.run(classic).await {
                    Ok(()) if is_last && row.taken > before => row.obstacle = Some(STILL_FED.to_owned()),
                    Ok(()) => row.left = Some(Size { messages: 0, exact: false }),
                    Err(Stop::Place(why)) => row.obstacle = Some(why),
                    Err(Stop::Run(failure)) => return Err(failure),
                }
            }
            any |= row.taken > before;
            progress.place_done();
        }
        Ok(any)
    }
}

/// A message that is ready to be imported.
struct Parcel {
    into: QueueName,
    key: String,
    line: Vec<u8>,
    is_in_doubt: bool,
}

/// The work on one place in one round.
struct Visit<'a, 't> {
    place: &'a Place,
    target: &'a mut Target<'t>,
    ledger: &'a mut Ledger,
    progress: &'a Progress,
    row: &'a mut Row,
    next: Ticket,
}

impl Visit<'_, '_> {
    fn first_ticket() -> Ticket {
        Ticket { key: format!("{:032x}", fastrand::u128(..)), number: 1 }
    }

    async fn run(&mut self, classic: &mut Classic<'_>) -> Result<(), Stop> {
        let place = self.place;
        if let Some(why) = &place.obstacle {
            return Err(Stop::Place(why.clone()));
        }
        self.target.provide(place)?;
        let work = async |client: &Client| {
            let mut consumer = client.consume_in_step(place.consumer(2 * BATCH_MESSAGES)).await?;
            let outcome = self.drain(client, &mut consumer).await;
            let closed = consumer.give_back().await;
            outcome.and(closed.map_err(Stop::from))
        };
        classic.at(place, work).await
    }

    async fn drain(&mut self, client: &Client, consumer: &mut Consumer) -> Result<(), Stop> {
        let (mut began, mut last_moved) = (None, Instant::now());
        loop {
            let mut batch = self.collect(consumer).await?;
            let Some(first) = batch.first() else {
                // A subscription's next messages come before the response to the commit, and a queue's at any time.
                if !self.place.is_queue() || peek::is_empty(client, self.place).await? {
                    return Ok(());
                } else if last_moved.elapsed() > STALL {
                    let why = "Classic shows messages and hands out none; is the queue paused, or in use?";
                    return Err(Stop::Place(why.to_owned()));
                }
                continue;
            };
            let began = *began.get_or_insert(first.broker_times.1);
            let is_caught_up = batch.iter().all(|received| received.broker_times.0 > began);
            let parcels = self.pack(&mut batch)?;
            let mut stored = 0;
            let outcome = self.store(&parcels, &mut stored);
            if stored > 0 {
                let transaction = client.begin().await?;
                for received in &batch[..stored] {
                    consumer.ack(received, Some(&transaction)).await?;
                }
                client.commit(transaction).await?;
                self.row.taken += stored as u64;
                self.progress.moved(&self.place.name, stored as u64, self.row.taken);
            }
            match outcome {
                Err(Stop::Place(why)) => {
                    let id = &batch[stored].message.head.id;
                    return Err(Stop::Place(format!("{id} stays, and so do those behind it: {why}")));
                }
                outcome => outcome?,
            }
            // What comes now is new, and the other places have their turn first.
            if is_caught_up {
                return Ok(());
            }
            last_moved = Instant::now();
        }
    }

    async fn collect(&self, consumer: &mut Consumer) -> Result<Vec<Received>, Stop> {
        let (mut batch, mut bytes, started) = (Vec::new(), 0, Instant::now());
        while batch.len() < BATCH_MESSAGES.into() && bytes < BATCH_BYTES {
            let next = match consumer.try_next()? {
                // A steady trickle must not keep a batch open.
                None if self.place.is_queue() && started.elapsed() < 50 * LULL => {
                    timeout(LULL, consumer.next()).await.unwrap_or(Ok(None))?
                }
                next => next,
            };
            let Some(received) = next else { break };
            bytes += received.message.body.len();
            batch.push(received);
        }
        Ok(batch)
    }

    /// Gives each message its ticket, and has the new ones noted.
    fn pack(&mut self, batch: &mut [Received]) -> Result<Vec<Parcel>, Stop> {
        let Ticket { key, number: first } = self.next.clone();
        let mut note = Note { place: self.place.name.to_string(), key, first, messages: Vec::new() };
        let topics = self.place.destination.parts().unwrap_or_default();
        let mut parcels = Vec::new();
        for received in batch {
            let body = std::mem::take(&mut received.message.body);
            let mut message = Message { head: received.message.head.clone(), body };
            // An import would skip it, which looks like a repeat.
            if !self.place.is_queue() && !topics.iter().any(|it| it.matches(&message.head.destination)) {
                let (id, to) = (&message.head.id, &message.head.destination);
                return Err(Stop::Place(format!(
                    "it holds {id} of {to}, a topic that it does not cover on FerryMQ"
                )));
            }
            let mark =
                (ledger::identity(&message.head.id, &message.head.destination), received.broker_times.0);
            let earlier = self.ledger.take_ticket(&note.place, mark.0, Some(mark.1));
            let earlier = earlier.map(|ticket| (self.place.name.clone(), ticket));
            let earlier = earlier.or_else(|| expired_in_doubt(self.ledger, &mut message));
            let is_in_doubt = earlier.is_some();
            let (into, Ticket { key, number }) = earlier.unwrap_or_else(|| {
                note.messages.push(mark);
                let ticket = self.next.clone();
                self.next.number += 1;
                (self.place.name.clone(), ticket)
            });
            let line = archive::numbered_line(Some(number), message, received.redeliveries);
            parcels.push(Parcel { into, key, line, is_in_doubt });
        }
        if !note.messages.is_empty() {
            self.ledger.write(self.target, &note)?;
        }
        Ok(parcels)
    }

    /// Counts in `stored` how many, from the first, FerryMQ is sure to have.
    fn store(&mut self, parcels: &[Parcel], stored: &mut usize) -> Result<(), Stop> {
        let mut runs = parcels.chunk_by(|a, b| a.key == b.key);
        runs.try_for_each(|run| self.store_run(run, run[0].is_in_doubt, stored))
    }

    /// A refused import keeps what came before the message that it refused. Halving finds that one.
    fn store_run(&mut self, run: &[Parcel], may_repeat: bool, stored: &mut usize) -> Result<(), Stop> {
        let Parcel { into, key, is_in_doubt, .. } = &run[0];
        let lines = Vec::from_iter(run.iter().map(|parcel| &parcel.line[..]));
        match self.target.import(into, key, &lines, if may_repeat { u64::MAX } else { 0 }) {
            Ok(repeats) => {
                let earlier = if *is_in_doubt { repeats } else { 0 };
                self.row.stored += run.len() as u64 - earlier;
                self.row.stored_earlier += earlier;
                *stored += run.len();
                Ok(())
            }
            Err(Stop::Place(_)) if run.len() > 1 => {
                let (front, back) = run.split_at(run.len() / 2);
                self.store_run(front, true, stored)?;
                self.store_run(back, true, stored)
            }
            Err(stop) => Err(stop),
        }
    }
}

/// A message that was in doubt and has since expired on Classic would become a dead letter on both sides. So its dead
/// letter is turned back, and offered to its queue as before: it is dropped as a repeat, or else expires there.
fn expired_in_doubt(ledger: &mut Ledger, message: &mut Message) -> Option<(QueueName, Ticket)> {
    const CAUSE: &str = "dlqDeliveryFailureCause";
    const EXPIRATION: &str = "originalExpiration";
    let head = &mut message.head;
    let origin = head.original_destination.clone()?;
    matches!(head.properties.get(CAUSE)?, Value::Text(cause) if cause.contains("Message Expired"))
        .then_some(())?;
    let ticket = ledger.take_ticket(&origin.to_string(), ledger::identity(&head.id, &origin), None)?;
    head.expires = match head.properties.get(EXPIRATION) {
        Some(&Value::Long(at @ 1..)) => Some(Timestamp(at as u64)),
        _ => Some(Timestamp(1)),
    };
    [CAUSE, EXPIRATION].into_iter().for_each(|name| head.properties.remove(name));
    (head.destination, head.original_destination) = (origin.clone(), None);
    Some((QueueName::Queue(origin), ticket))
}
