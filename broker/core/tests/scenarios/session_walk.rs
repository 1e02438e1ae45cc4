//! Sessions' commands in any order, through failovers and a log that stalls.

use std::time::Duration;

use ferrymq_core::admin::{Deed, Order, QueueName, Scope, Sweep, Treatment};
use ferrymq_core::command::*;
use ferrymq_core::message::Envelope;
use ferrymq_core::session::*;
use ferrymq_core::settings::{PolicyRule, WhenFull};

use crate::operator::{DLQ, ann};
use crate::rig::*;
use crate::sessions::{GRACE_MS, clean, filter, number, once, retained, with_will};

const NAMES: [&str; 3] = ["a", "b", SHARE];
const TOPICS: [&str; 3] = ["t.1", "t.2", "wills"];

fn pick<T: Copy>(random: &mut fastrand::Rng, from: &[T]) -> T {
    from[random.usize(..from.len())]
}

fn any_command(rig: &mut Rig, random: &mut fastrand::Rng, session: Consumer) -> Command {
    let filter = TopicFilter {
        share: pick(random, &["", "", "g"]).into(),
        qos: random.i32(0..3),
        no_local: random.bool(),
        ..filter(pick(random, &["t.1", "t.*", ">", "ActiveMQ.Advisory.>"]))
    };
    let wanted = |(to, event): &mut _| *to == session.0 && matches!(event, Event::Delivery(_));
    Command::Session(match random.u8(..20) {
        0..3 => SessionCommand::Subscribe(filter.into(), Greeting::Always),
        3 => SessionCommand::Unsubscribe(filter.into()),
        4 => SessionCommand::Release(random.u16(1..4)),
        5 => SessionCommand::Leave { expiry_seconds: Some(random.u32(..2)), keeps_will: random.bool() },
        6 => return Command::Close { seen: Seen::Unknown },
        7..13 => {
            let (to, text) = (pick(random, &TOPICS), pick(random, &["", "x"]));
            let mut message = if random.bool() { retained(to, text) } else { once(to, text) };
            message.head.id.producer.clear();
            message.head.persistent = random.u8(..4) > 0;
            message.head.expires = random.bool().then(|| rig.now + Duration::from_millis(random.u64(..900)));
            let message = Envelope::seal(message).numbered(random.u16(1..20)).into();
            return Command::Send { lane: LaneId(0), transaction: None, message };
        }
        choice => match rig.events.extract_if(.., wanted).next() {
            Some((_, Event::Delivery(got))) if number(&got) == 0 => {
                return settle(session, got.sequence, Outcome::Consumed(None));
            }
            Some((_, Event::Delivery(got))) if choice == 13 => {
                SessionCommand::Decline(number(&got), "no".into())
            }
            Some((_, Event::Delivery(got))) => SessionCommand::Accept(number(&got)),
            _ => SessionCommand::Complete(random.u16(1..12)),
        },
    })
}

fn play(seed: u64) {
    let random = &mut fastrand::Rng::with_seed(seed);
    let when_full = Some(pick(random, &[WhenFull::Block, WhenFull::Refuse, WhenFull::DropOldest]));
    let limit = pick(random, &[None, Some(3)]);
    let rule = PolicyRule {
        pattern: topic(">"),
        max_messages: limit,
        subscriber_max_messages: limit,
        when_full,
        slow_subscriber: when_full,
        max_deliveries: pick(random, &[None, Some(2)]),
        redelivery_delay: pick(random, &[None, Some(Duration::from_millis(50))]),
        process_non_persistent: Some(random.bool()),
        ..PolicyRule::default()
    };
    let mut rig = Rig::with(|settings| settings.policies.push(rule));
    let mut connections = [None; NAMES.len()];
    for _ in 0..500 {
        let who = random.usize(..NAMES.len());
        let name = QueueName::Subscription { client_id: NAMES[who].into(), name: SESSION.into() };
        match (random.u8(..100), connections[who]) {
            (0..4, _) | (_, None) => {
                let expiry_seconds = pick(random, &[0, 1, FOR_EVER]);
                let terms = Terms { clean: random.u8(..4) == 0, expiry_seconds, window: 3, will: None };
                let connection = rig.dial(NAMES[who], None);
                let terms = with_will(terms, "will", random.u64(..2));
                rig.post(connection, Command::Session(SessionCommand::Attach(terms.into())));
                connections[who] = Some(connection);
            }
            (4..7, Some(lost)) => rig.core().disconnect(lost),
            (7, _) => {
                rig.fail_over();
                connections.fill(None);
            }
            (8, _) => drop(rig.try_order(Order::Perform(ann(), Deed::Delete(name)))),
            (9, _) if !rig.stalled && rig.stats(DLQ).is_some() => {
                rig.sweep(&Sweep::new(Scope::Queue(QueueName::queue(DLQ)), Treatment::Move(name)));
            }
            (10..14, _) => rig.stalled = random.bool(),
            (14..20, _) => rig.wait(pick(random, &[3, 60, 600])),
            (20..26, _) => _ = rig.commit_one(),
            (_, Some(connection)) => {
                let command = any_command(&mut rig, random, Consumer(connection, CONSUMER));
                rig.post(connection, command);
            }
        }
        if random.bool() {
            rig.run();
        }
    }

    rig.resume();
    connections.into_iter().flatten().for_each(|connection| rig.crash(connection));
    for name in NAMES {
        let (session, ..) = rig.attach(name, clean());
        rig.crash(session.0);
    }
    rig.wait(GRACE_MS + 10);
    rig.events.clear();
    rig.send_all(TOPICS.map(|to| with(retained(to, ""), |head| head.id.producer.clear())));
    rig.drain(DLQ);
    rig.fill("last", &["last"]);
    rig.drain("last");
    let messages = rig.core().survey().unwrap().broker().messages;
    assert_eq!((rig.subscriptions(), messages, rig.stored_bodies(), rig.scratch.len()), (0, 0, 0, 0));
}

#[test]
fn no_order_of_a_sessions_commands_panics_or_leaves_anything_behind() {
    let seeds = std::env::var("FERRYMQ_SEEDS").map_or(20, |count| count.parse().unwrap());
    let failed = Vec::from_iter((0..seeds).filter(|&seed| std::panic::catch_unwind(|| play(seed)).is_err()));
    assert_eq!(failed, [0; 0], "these seeds failed");
}
