//! Makes programs. Each seed draws a few themes first, so that its program stays with them long enough to get deep.

use ferrymq_core::settings::WhenFull;
use ferrymq_core::topology::Overflow;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::Union;

use crate::program::*;
use Theme::*;

const STEPS_MAX: usize = 70;

/// One of the values, which shrinks towards the first.
fn of<T: Clone + std::fmt::Debug + 'static>(values: &[T]) -> BoxedStrategy<T> {
    select(values.to_vec()).boxed()
}

/// The same if the theme is on, and else the first.
fn of_if<T: Clone + std::fmt::Debug + 'static>(theme: bool, values: &[T]) -> BoxedStrategy<T> {
    of(if theme { values } else { &values[..1] })
}

/// Each value as often as its weight says.
fn weighted<T: Clone>(values: &[(usize, T)]) -> Vec<T> {
    values.iter().flat_map(|(weight, value)| vec![value.clone(); *weight]).collect()
}

#[derive(Clone, Copy, PartialEq)]
enum Theme {
    Local,
    Xa,
    Limits,
    Disk,
    Large,
    Priorities,
    Selectors,
    Groups,
    Exclusive,
    Breadth,
    Topics,
    Exchanges,
    Windows,
    Pulls,
    Failures,
    Time,
    Losses,
    Failovers,
    Bursts,
}

/// Themes whose rules meet. Each program has one of these sets, and a few other themes by chance.
const FOCUSES: [&[Theme]; 12] = [
    &[Local, Xa, Limits, Losses],
    &[Local, Xa, Disk, Large, Bursts],
    &[Xa, Losses, Failovers, Bursts],
    &[Local, Xa, Windows],
    &[Groups, Selectors, Failures],
    &[Groups, Priorities, Exclusive, Failures],
    &[Exclusive, Breadth, Selectors],
    &[Exchanges, Limits],
    &[Exchanges, Time, Local],
    &[Time, Failures, Limits, Pulls],
    &[Topics, Limits, Losses],
    &[Failures, Failovers, Bursts, Priorities],
];

pub struct Themes {
    focus: &'static [Theme],
    /// A bit for each.
    others: u32,
}

impl Themes {
    pub fn of_seed(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let others = random.u32(..) & random.u32(..) & if random.bool() { random.u32(..) } else { u32::MAX };
        Self { focus: FOCUSES[seed as usize % FOCUSES.len()], others }
    }

    fn has(&self, theme: Theme) -> bool {
        self.focus.contains(&theme) || self.others >> theme as u32 & 1 == 1
    }

    pub fn programs(&self) -> impl Strategy<Value = Program> + use<> {
        let paces = weighted(&[(4, Pace::Rest), (4, Pace::Burst), (1, Pace::Run), (2, Pace::Batch)]);
        let steps = proptest::collection::vec((self.op(), of_if(self.has(Bursts), &paces)), 0..=STEPS_MAX);
        (self.policy(), steps).prop_map(|(policy, steps)| Program { policy, steps })
    }

    fn policy(&self) -> impl Strategy<Value = Policy> + use<> {
        let when_full = of(&[WhenFull::Block, WhenFull::Block, WhenFull::Refuse, WhenFull::DropOldest]);
        let limit =
            if self.has(Limits) { (1..5usize, when_full).prop_map(Some).boxed() } else { of(&[None]) };
        let max_deliveries = of_if(self.has(Failures), &[None, Some(1), Some(2)]);
        let delays = of_if(self.has(Failures) && self.has(Time), &[false, true]);
        (limit, max_deliveries, delays, of_if(self.has(Priorities), &[false, true, true, true])).prop_map(
            |(limit, max_deliveries, delays_redelivery, prioritized)| Policy {
                limit,
                max_deliveries,
                delays_redelivery,
                prioritized,
            },
        )
    }

    fn transactions(&self) -> Vec<Tx> {
        let (local, xa) = (usize::from(self.has(Local)), usize::from(self.has(Xa)));
        weighted(&[
            (3 * local, Tx::Local(0)),
            (local, Tx::Local(1)),
            (2 * xa, Tx::Xa(0)),
            (2 * xa, Tx::Xa(1)),
        ])
    }

    fn within(&self) -> Vec<Option<Tx>> {
        [None; 3].into_iter().chain(self.transactions().into_iter().map(Some)).collect()
    }

    fn draft(&self) -> impl Strategy<Value = Draft> + use<> {
        let [breadth, topics, exchanges] =
            [self.has(Breadth), self.has(Topics), self.has(Exchanges)].map(usize::from);
        let to = of(&weighted(&[
            (3, To::Name("q.a")),
            (breadth, To::Name("q.b")),
            (breadth, To::Name("q.a,q.b")),
            (3 * topics, To::Name("topic://t")),
            (topics, To::Name("q.a,topic://t")),
            (exchanges, To::Name("q.x")),
            (exchanges, To::Direct("q.x")),
            (6 * exchanges, To::Fanout),
        ]));
        let groups =
            [None, Some((0, false)), Some((0, false)), Some((1, false)), Some((2, false)), Some((0, true))];
        let schedules = [Schedule::Once, Schedule::Twice, Schedule::Republished].map(Some);
        let fields = (
            to,
            of(&[true, true, true, false]),
            of_if(self.has(Large), &[false, false, true]),
            of_if(self.has(Priorities), &[4, 1, 7]),
            of_if(self.has(Selectors), &[0, 1]),
            of_if(self.has(Groups), &groups),
            of_if(self.has(Time), &[None, None, None, Some(1), Some(2)]),
            of_if(self.has(Time), &[&[None; 12][..], &schedules].concat()),
            of_if(self.has(Exchanges), &[None, None, Some(0), Some(1), Some(2)]),
        );
        fields.prop_map(|(to, persistent, large, priority, kind, group, life, schedule, key)| {
            // It is left open whether an exchange's queues refuse a large message before or after it is logged.
            let large = large && to != To::Fanout;
            Draft { to, persistent, large, priority, kind, group, life, schedule, key }
        })
    }

    fn wish(&self) -> impl Strategy<Value = Wish> + use<> {
        let [breadth, topics, exchanges, windows] =
            [self.has(Breadth), self.has(Topics), self.has(Exchanges), self.has(Windows)].map(usize::from);
        let from = of(&weighted(&[
            (5, Source::Name("q.a")),
            (3 * breadth, Source::Name(WILDCARD)),
            (breadth, Source::Name("q.a,q.b")),
            (2 * topics, Source::Name("topic://t")),
            (3 * topics, Source::Durable),
            (3 * exchanges, Source::Name("q.x")),
            (exchanges, Source::Lane("q.x", 0)),
            (exchanges, Source::Name(DEAD)),
            (8 * windows, Source::Lane("q.a", 0)),
            (usize::from(self.has(Failures)), Source::Name(DLQ)),
        ]));
        let fields = (
            from,
            of(&weighted(&[(3, 1), (2, 2), (1, 5), (5 * usize::from(self.has(Pulls)), 0)])),
            of_if(self.has(Selectors), &[None, Some(0), Some(1)]),
            of_if(self.has(Priorities) || self.has(Exclusive) || self.has(Exchanges), &[0, 0, 1, 2]),
            of_if(self.has(Exclusive), &[false, true, true]),
        );
        fields.prop_map(|(from, prefetch, selector, priority, exclusive)| Wish {
            from,
            prefetch,
            selector,
            priority,
            exclusive,
        })
    }

    fn settle(&self) -> BoxedStrategy<Op> {
        let range = (0..3usize, 0..3usize, of(&[0, 0, 0, 0, 1, -1]));
        let pick = prop_oneof![
            5 => (0..3usize).prop_map(Pick::One),
            2 => (0..3usize).prop_map(Pick::Through),
            4 => range.prop_map(|(first, more, error)| Pick::Range { first, more, error }),
            1 => (0..20usize).prop_map(Pick::Stale),
        ];
        let mut hows: Vec<_> = self.within().into_iter().map(How::Consumed).collect();
        hows.push(How::Seen);
        if self.has(Failures) {
            hows.extend([How::Released, How::Released, How::Released, How::Returned, How::Untouched]);
            hows.extend([How::Postponed, How::Expired, How::Rejected, How::Discarded]);
        }
        (0..4usize, pick, of(&hows))
            .prop_map(|(consumer, pick, how)| Op::Settle { consumer, pick, how })
            .boxed()
    }

    fn declare() -> BoxedStrategy<Op> {
        let fields = (
            of(&["q.x", "q.x", "q.y"]),
            of(&[None, Some(1), Some(1), Some(3)]),
            of(&[Overflow::DropHead, Overflow::RejectPublish, Overflow::RejectPublishDlx]),
            any::<bool>(),
            of(&[false, false, true]),
            of(&[false, false, false, false, true]),
        );
        let declare = |(queue, max_length, overflow, dead_letters, single_active, expires)| Op::Declare {
            queue,
            arguments: Arguments { max_length, overflow, dead_letters, single_active, expires },
        };
        fields.prop_map(declare).boxed()
    }

    fn op(&self) -> Union<BoxedStrategy<Op>> {
        let client = || of(&[0, 0, 0, 0, 1, 1, 2]);
        let consumer = || 0..4usize;
        let seen = || {
            let reports = [Report::Through(0), Report::Through(1), Report::AtMost(0), Report::AtMost(1)];
            of(&[&[Report::None, Report::Unknown, Report::Unlikely][..], &reports].concat())
        };
        let send = (client(), of(&[0, 0, 1]), of(&self.within()), of(&[1, 1, 1, 2, 3]), self.draft())
            .prop_map(|(client, lane, within, count, draft)| Op::Send { client, lane, within, count, draft });
        let consume = (client(), self.wish()).prop_map(|(client, wish)| Op::Consume { client, wish });
        let remove = (consumer(), seen()).prop_map(|(consumer, seen)| Op::Remove { consumer, seen });
        let resize = (consumer(), 1..4u32).prop_map(|(consumer, prefetch)| Op::Resize { consumer, prefetch });
        let pull = (consumer(), of(&[None, Some(0), Some(1)]))
            .prop_map(|(consumer, wait)| Op::Pull { consumer, wait });
        let limit =
            (client(), of(&[1, 2, 0])).prop_map(|(client, limit)| Op::LimitLane { client, lane: 0, limit });
        let close = (client(), seen()).prop_map(|(client, seen)| Op::Close { client, seen });
        let losses = of(&[Loss::Crash, Loss::Broken, Loss::Broken, Loss::Interrupted, Loss::Unnoticed]);
        let lose = (client(), losses).prop_map(|(client, loss)| Op::Lose { client, loss });
        let disk = of(&[(false, false), (false, false), (true, false), (false, true), (true, true)])
            .prop_map(|(log_full, scratch_full)| Op::Disk { log_full, scratch_full });
        let failover = of(&[true, false, false]).prop_map(|orderly| Op::Failover { orderly });

        let when = |theme, weight| if theme { weight } else { 0 };
        let mut ops = vec![
            (24, send.boxed()),
            (10, consume.boxed()),
            (28, self.settle()),
            (2, remove.boxed()),
            (2, resize.boxed()),
            (when(self.has(Pulls), 10), pull.boxed()),
            (when(self.has(Windows), 5), limit.boxed()),
            (when(self.has(Exchanges), 6), Self::declare()),
            (when(self.has(Topics), 1), client().prop_map(|client| Op::Unsubscribe { client }).boxed()),
            (when(self.has(Losses), 3), close.boxed()),
            (when(self.has(Losses), 5), lose.boxed()),
            (when(self.has(Time), 8), of(&[Op::Tick])),
            (when(self.has(Disk), 7), disk.boxed()),
            (when(self.has(Failovers), 5), failover.boxed()),
        ];
        if self.has(Local) || self.has(Xa) {
            let endings = [
                (4, Ending::Commit),
                (3, Ending::Rollback),
                (4, Ending::Prepare),
                (1, Ending::Doom),
                (2, Ending::Suspend),
            ];
            let end = (client(), of(&self.transactions()), of(&weighted(&endings)));
            ops.push((18, end.prop_map(|(client, tx, ending)| Op::End { client, tx, ending }).boxed()));
        }
        ops.retain(|(weight, _)| *weight > 0);
        Union::new_weighted(ops)
    }
}
