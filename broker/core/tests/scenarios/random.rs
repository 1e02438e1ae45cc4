//! Seeded histories of sends, consumers, transactions, crashes and failovers, judged by the promises.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_core::Sequence;
use ferrymq_core::command::*;
use ferrymq_core::message::{Message, MessageId, Value};

use crate::rig::*;

const TRANSACTION: TransactionId = TransactionId::Local(1);

struct History {
    rig: Rig,
    random: fastrand::Rng,
    producer: ConnectionId,
    sent: u64,
    /// Sends, and settlements, that have not been answered.
    unconfirmed: BTreeMap<u64, RequestId>,
    settling: Vec<(RequestId, u64)>,
    /// What each consumer holds.
    consumers: BTreeMap<Consumer, Vec<(Sequence, u64)>>,
    /// The one copy of each message that has been delivered.
    copies: BTreeMap<u64, Sequence>,
    seen: BTreeSet<u64>,
    maybe_settled: BTreeSet<u64>,
    settled: BTreeSet<u64>,
}

fn is_persistent(n: u64) -> bool {
    !n.is_multiple_of(5)
}

fn numbered(n: u64) -> Message {
    with(tagged(queue("q"), &n.to_string(), "kind", Value::Long(n as i64 % 3)), |head| {
        head.id = MessageId { producer: "p".into(), sequence: n, text: None };
        (head.persistent, head.priority) = (is_persistent(n), (n % 4) as u8);
        head.group = n.is_multiple_of(2).then(|| (n % 7).to_string());
    })
}

impl History {
    fn observe(&mut self) {
        for (to, event) in std::mem::take(&mut self.rig.events) {
            match event {
                Event::Reply { request, result } => {
                    result.unwrap();
                    self.unconfirmed.retain(|_, id| Some(*id) != request);
                    self.settled
                        .extend(self.settling.extract_if(.., |(id, _)| Some(*id) == request).map(|(_, n)| n));
                }
                Event::Delivery(got) => {
                    let n = got.message.head.id.sequence;
                    if is_persistent(n) {
                        assert!(!self.settled.contains(&n), "{n} is back after its settlement was confirmed");
                        assert_eq!(
                            *self.copies.entry(n).or_insert(got.sequence),
                            got.sequence,
                            "{n} is stored twice"
                        );
                        assert!(
                            got.redeliveries > 0 || !self.seen.contains(&n),
                            "{n} is repeated without a flag"
                        );
                    }
                    assert!(
                        !self.consumers.values().flatten().any(|&(_, held)| held == n),
                        "{n} is out twice"
                    );
                    self.consumers.get_mut(&Consumer(to, got.consumer)).unwrap().push((got.sequence, n));
                }
                other => panic!("unexpected {other:?}"),
            }
        }
    }

    fn add_consumer(&mut self, subscription: Subscription) {
        let consumer = Consumer(self.rig.connect(), ConsumerId(0));
        self.consumers.insert(consumer, Vec::new());
        self.rig.post(
            consumer.0,
            Command::AddConsumer { consumer: consumer.1, subscription: Box::new(subscription) },
        );
    }

    /// The application takes the consumer's oldest messages and acknowledges them.
    fn work(&mut self, consumer: Consumer, count: usize, transacted: bool) {
        let held = self.consumers.get_mut(&consumer).unwrap();
        let taken: Vec<_> = held.drain(..count.min(held.len())).collect();
        let (Some(first), Some(last)) = (taken.first(), taken.last()) else { return };
        let span = Span::Range { first: Some(first.0), last: last.0, count: Some(taken.len() as u32) };
        let outcome = Outcome::Consumed(transacted.then_some(TRANSACTION));
        self.rig.post(consumer.0, Command::Begin(TRANSACTION));
        self.rig.post(consumer.0, Command::Settle { consumer: consumer.1, span, outcome });
        let request =
            self.rig.post(consumer.0, Command::Commit { transaction: TRANSACTION, one_phase: true });
        for (_, n) in taken {
            self.settling.push((request, n));
            self.maybe_settled.insert(n);
            self.seen.insert(n);
        }
    }

    fn leave(&mut self, consumer: Consumer, crash: bool) {
        let held = self.consumers.remove(&consumer).unwrap();
        let seen = &held[..self.random.usize(0..=held.len())];
        self.seen.extend(seen.iter().map(|&(_, n)| n));
        if crash {
            self.rig.core().disconnect(consumer.0);
        } else {
            let seen = seen.last().map_or(Seen::None, |&(sequence, _)| Seen::Through(sequence));
            self.rig.post(consumer.0, Command::Close { seen });
        }
    }

    fn send(&mut self, n: u64) {
        let request = self.rig.post(self.producer, send(0, None, numbered(n)));
        self.unconfirmed.insert(n, request);
    }

    fn step(&mut self) {
        let consumer = self.random.choice(self.consumers.keys().copied());
        match (self.random.u32(0..100), consumer) {
            (0..30, _) => {
                self.sent += 1;
                self.send(self.sent);
            }
            (30..38, _) => {
                let selector = self.random.choice([None, None, Some("kind = 0"), Some("kind > 0")]).flatten();
                let (prefetch, exclusive) = (self.random.u32(1..40), self.random.u8(..10) == 0);
                self.add_consumer(Subscription {
                    selector: selector.map(Into::into),
                    prefetch,
                    exclusive,
                    ..from(queue("q"))
                });
            }
            (38..50, Some(consumer)) => {
                let (count, transacted) = (self.random.usize(1..4), self.random.bool());
                self.work(consumer, count, transacted);
            }
            (roll @ 50..58, Some(consumer)) => self.leave(consumer, roll < 54),
            (58..60, _) => {
                self.seen.extend(std::mem::take(&mut self.consumers).into_values().flatten().map(|(_, n)| n));
                self.rig.fail_over();
                self.rig.stalled = true;
                self.producer = self.rig.connect();
                std::mem::take(&mut self.unconfirmed).into_keys().for_each(|n| self.send(n));
            }
            (60..65, _) => self.rig.wait(3),
            _ => _ = self.rig.commit_one(),
        }
        self.rig.run();
        self.observe();
    }
}

#[test]
fn no_history_loses_doubles_or_hides_a_message() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut rig = Rig::with_policy(|rule| {
            (rule.prioritized, rule.max_messages) = (Some(seed % 2 == 0), Some(20 + seed))
        });
        rig.stalled = true;
        let mut history = History {
            producer: rig.connect(),
            rig,
            random: fastrand::Rng::with_seed(seed),
            sent: 0,
            unconfirmed: BTreeMap::new(),
            settling: Vec::new(),
            consumers: BTreeMap::new(),
            copies: BTreeMap::new(),
            seen: BTreeSet::new(),
            maybe_settled: BTreeSet::new(),
            settled: BTreeSet::new(),
        };
        (0..400).for_each(|_| history.step());

        history.consumers.clone().into_keys().for_each(|consumer| history.leave(consumer, true));
        history.add_consumer(from(queue("q")));
        let last = *history.consumers.keys().next().unwrap();
        for _ in 0..10 {
            history.rig.resume();
            history.observe();
            history.work(last, usize::MAX, false);
        }
        assert!((1..=history.sent).filter(|&n| is_persistent(n)).all(|n| history.maybe_settled.contains(&n)));
        assert!(history.unconfirmed.is_empty());
        assert_eq!((history.rig.stored_bodies(), history.rig.scratch.len()), (0, 0));
    }
}
