//! Sessions, shares, retained messages and wills, through failovers that lose what was not committed.

use std::time::Duration;

use ferrymq_core::Refusal;
use ferrymq_core::command::*;
use ferrymq_core::message::{BodyKind, Envelope, Message, Value};
use ferrymq_core::session::*;
use ferrymq_core::settings::{Settings, WhenFull};

use crate::net::{Net, rules};
use crate::permissions::{access, as_user, denied};
use crate::rig::*;

pub const GRACE_MS: u64 = 30_000;

pub fn lasting() -> Terms {
    Terms { expiry_seconds: FOR_EVER, window: 100, ..Terms::default() }
}

pub fn clean() -> Terms {
    Terms { clean: true, expiry_seconds: 0, ..lasting() }
}

pub fn with_will(terms: Terms, text: &str, delay_seconds: u64) -> Terms {
    let message = Envelope::seal(message(topic("wills"), text));
    Terms {
        will: Some(Will { message, delay: Duration::from_secs(delay_seconds), time_to_live: None }),
        ..terms
    }
}

pub fn filter(topic: &str) -> TopicFilter {
    TopicFilter { topic: topic.into(), qos: Qos::ExactlyOnce.into(), ..TopicFilter::default() }
}

fn shared(topic: &str) -> TopicFilter {
    TopicFilter { share: "workers".into(), ..filter(topic) }
}

pub fn once(to: &str, text: &str) -> Message {
    tagged(topic(to), text, QOS_PROPERTY, Value::Int(2))
}

pub fn retained(to: &str, text: &str) -> Message {
    let kind = if text.is_empty() { BodyKind::Empty } else { BodyKind::Bytes };
    with(tagged(topic(to), text, RETAIN_PROPERTY, Value::Bool(true)), |head| head.body_kind = kind)
}

pub fn number(got: &Got) -> u16 {
    got.ticket.unwrap().number
}

impl Rig {
    fn try_attach(&mut self, on: ConnectionId, terms: Terms) -> Result<(Consumer, bool, Vec<u16>), Refusal> {
        match self.call(on, Command::Session(SessionCommand::Attach(terms.into())))? {
            Reply::Session(reply) => match *reply {
                SessionReply::Attached { resumed, releases } => {
                    Ok((Consumer(on, CONSUMER), resumed, releases))
                }
                other => panic!("{other:?}"),
            },
            other => panic!("{other:?}"),
        }
    }

    pub fn dial(&mut self, client_id: &str, user: Option<&str>) -> ConnectionId {
        self.connect_as(|client| {
            (client.id, client.client_id) = (client_id.into(), Some(client_id.into()));
            user.into_iter().for_each(|user| as_user(user)(client));
        })
    }

    pub fn attach(&mut self, client_id: &str, terms: Terms) -> (Consumer, bool, Vec<u16>) {
        let connection = self.dial(client_id, None);
        self.try_attach(connection, terms).unwrap()
    }

    fn try_filter(&mut self, session: Consumer, filter: TopicFilter) -> Result<Reply, Refusal> {
        self.call(session.0, Command::Session(SessionCommand::Subscribe(filter.into(), Greeting::Always)))
    }

    fn subscriber(&mut self, client_id: &str, terms: Terms, filter: TopicFilter) -> Consumer {
        let (session, ..) = self.attach(client_id, terms);
        self.try_filter(session, filter).unwrap();
        session
    }

    fn say(&mut self, session: Consumer, command: SessionCommand) {
        self.ask(session.0, Command::Session(command));
    }

    fn was_released(&mut self, session: Consumer, number: u16) -> bool {
        self.was_told(session.0, &Event::Session(SessionEvent::Release(number)))
    }

    pub fn subscriptions(&mut self) -> usize {
        self.core().inventory().queues.iter().filter(|queue| queue.subscription.is_some()).count()
    }
}

#[test]
fn a_delivery_keeps_its_number_and_is_released_only_once_it_cannot_come_again() {
    let mut rig = Rig::new();
    let session = rig.subscriber("a", lasting(), filter("t.>"));
    rig.send_all([once("t.1", "1"), once("t.2", "2")]);
    let first = rig.received(session);
    rig.say(session, SessionCommand::Accept(number(&first[0])));
    assert!(rig.was_released(session, number(&first[0])));
    rig.stalled = true;
    rig.say(session, SessionCommand::Accept(number(&first[1])));
    assert!(!rig.was_released(session, number(&first[1])));

    rig.fail_over();
    let (session, resumed, releases) = rig.attach("a", lasting());
    assert_eq!((resumed, releases), (true, vec![number(&first[0])]));
    rig.send_all([once("t.3", "3")]);
    let again = rig.received(session);
    assert_eq!(counts(&again), [("2", 1), ("3", 0)]);
    assert_eq!(again[0].ticket, first[1].ticket);
    assert!(first.iter().all(|got| number(got) != number(&again[1])));

    rig.say(session, SessionCommand::Complete(number(&first[0])));
    rig.wait(10);
    rig.fail_over();
    assert!(rig.attach("a", lasting()).2.is_empty());
}

#[test]
fn a_numbered_send_is_stored_once_until_its_number_is_released() {
    let mut rig = Rig::new();
    let publish = |rig: &mut Rig, session: Consumer, text| {
        let message = Envelope::seal(message(queue("q"), text)).numbered(7).into();
        rig.call(session.0, Command::Send { lane: LaneId(0), transaction: None, message }).unwrap();
    };
    let (session, ..) = rig.attach("a", lasting());
    publish(&mut rig, session, "first");
    publish(&mut rig, session, "repeat");
    rig.fail_over();
    let (session, ..) = rig.attach("a", lasting());
    publish(&mut rig, session, "later repeat");
    rig.say(session, SessionCommand::Release(7));
    rig.fail_over();
    let (session, ..) = rig.attach("a", lasting());
    publish(&mut rig, session, "second");
    assert_eq!(texts(&rig.drain("q")), ["first", "second"]);
}

#[test]
fn a_number_that_comes_round_waits_for_its_last_holder() {
    let mut rig = Rig::new();
    let session = rig.subscriber("a", Terms { window: 1000, ..clean() }, filter("t"));
    rig.send_all((0..32_768).map(|count| message(topic("t"), &count.to_string())));
    let mut got = rig.received(session);
    let (unanswered, mut count) = (got.remove(0), 1);
    while !got.is_empty() {
        count += got.len();
        for got in got {
            let accept = Command::Session(SessionCommand::Accept(number(&got)));
            rig.core().handle(session.0, Default::default(), accept);
        }
        rig.run();
        got = rig.received(session);
    }
    assert_eq!(count, 32_767);
    rig.say(session, SessionCommand::Accept(number(&unanswered)));
    assert_eq!(rig.received(session)[0].ticket, unanswered.ticket);
}

#[test]
fn a_number_whose_message_is_dropped_is_released() {
    let mut rig = Rig::with_policy(|rule| {
        (rule.pattern, rule.max_messages, rule.when_full) = (topic("t"), Some(1), Some(WhenFull::DropOldest));
    });
    let session = rig.subscriber("a", lasting(), filter("t"));
    rig.send_all([once("t", "seen")]);
    let seen = number(&rig.received(session)[0]);
    rig.crash(session.0);
    rig.send_all([once("t", "unseen"), once("t", "kept")]);
    let (session, _, releases) = rig.attach("a", lasting());
    assert_eq!((releases, texts(&rig.received(session))), (vec![seen], vec!["kept"]));
}

#[test]
fn what_comes_at_most_once_is_neither_kept_nor_repeated() {
    let mut rig = Rig::new();
    let session =
        rig.subscriber("a", lasting(), TopicFilter { qos: Qos::AtMostOnce.into(), ..filter("low") });
    rig.try_filter(session, filter("high")).unwrap();
    rig.send_all([message(topic("low"), "1"), fleeting(topic("high"), "2")]);
    assert_eq!(texts(&rig.received(session)), ["1", "2"]);
    rig.crash(session.0);
    rig.send_all([message(topic("low"), "3"), fleeting(topic("high"), "4")]);
    let (session, ..) = rig.attach("a", lasting());
    rig.send_all([message(topic("low"), "5")]);
    assert_eq!(texts(&rig.received(session)), ["5"]);
    rig.fail_over();
    let (session, ..) = rig.attach("a", lasting());
    assert_eq!(rig.received(session), []);
}

#[test]
fn a_session_expires_counted_from_when_it_lost_its_connection_through_any_failover() {
    let mut rig = Rig::new();
    let terms = || Terms { expiry_seconds: 10, ..lasting() };
    let left = rig.subscriber("left", terms(), filter("t"));
    rig.subscriber("cut off", terms(), filter("t"));
    rig.crash(left.0);
    for expected in [2, 1, 0] {
        rig.wait(6000);
        assert_eq!(rig.subscriptions(), expected);
        rig.fail_over();
    }
    assert!(!rig.attach("left", terms()).1);
}

#[test]
fn a_retained_message_is_stored_once_and_lasts_until_replaced_cleared_or_expired() {
    let mut rig = Rig::new();
    let expires = Some(rig.now + Duration::from_secs(5));
    let large = "x".repeat(600_000);
    rig.send_all([retained("a.1", "old"), retained("a.2", "cleared"), retained("ab", "other")]);
    rig.send_all([with(retained("a.1", "new"), |head| head.persistent = false), retained("a.2", "")]);
    rig.send_all([with(retained("a", &large), |head| head.expires = expires)]);
    rig.fail_over();
    let session = rig.subscriber("a", clean(), filter("a.>"));
    let got = rig.received(session);
    assert!(texts(&got) == [&large, "new"] && got.iter().all(|got| got.ticket.unwrap().retained));
    rig.crash(session.0);
    rig.wait(6000);
    assert_eq!(rig.stored_bodies(), 2);
}

#[test]
fn a_greeting_waits_until_its_retained_message_is_durable() {
    let mut rig = Rig::new();
    let (session, ..) = rig.attach("a", clean());
    rig.stalled = true;
    rig.ask(session.0, send(0, None, retained("t", "pending")));
    rig.say(session, SessionCommand::Subscribe(filter("t").into(), Greeting::Always));
    assert_eq!(rig.received(session), []);
    rig.resume();
    assert_eq!(texts(&rig.received(session)), ["pending"]);
}

#[test]
fn retained_topics_and_filters_are_bounded() {
    let mut rig =
        Rig::with(|settings| (settings.limits.destinations, settings.limits.per_connection) = (1, 1));
    let session = rig.subscriber("a", clean(), filter("x"));
    assert!(matches!(rig.try_filter(session, filter("y")), Err(Refusal::OverLimit(_))));
    rig.send_all([retained("a", "1"), retained("a", "2"), retained("b", "")]);
    assert!(matches!(rig.try_send(session.0, retained("b", "3")), Err(Refusal::OverLimit(_))));
}

#[test]
fn subscribing_again_and_again_takes_a_session_no_further_past_its_limit() {
    let mut rig = Rig::with_policy(|rule| (rule.pattern, rule.max_messages) = (topic(">"), Some(1)));
    rig.send_all([retained("a.1", "1"), retained("a.2", "2")]);
    let session = rig.subscriber("a", lasting(), filter("a.*"));
    assert!(matches!(rig.try_filter(session, filter("a.*")), Err(Refusal::OverLimit(_))));
    let got = rig.received(session);
    assert_eq!(texts(&got), ["1", "2"]);
    rig.say(session, SessionCommand::Accept(number(&got[0])));
    rig.try_filter(session, filter("a.*")).unwrap();
}

#[test]
fn a_full_disk_lets_a_retained_message_be_cleared_and_takes_no_will() {
    let mut rig = Rig::new();
    rig.send_all([retained("a", "large")]);
    let watcher = rig.subscriber("watcher", lasting(), filter("wills"));
    let (dying, ..) = rig.attach("dying", with_will(clean(), "gone", 0));
    rig.core().set_pressure(true, false);
    rig.crash(dying.0);
    assert_eq!(rig.received(watcher), []);

    let clearing = || with(retained("a", ""), |head| head.id.producer.clear());
    rig.call(watcher.0, send(0, None, clearing())).unwrap();
    assert_eq!(rig.stored_bodies(), 0);
    let needless = rig.ask(watcher.0, send(0, None, clearing()));
    assert!(rig.reply(needless).is_none());
}

#[test]
fn the_session_of_the_client_id_that_shares_go_by_is_no_share() {
    let mut rig = Rig::new();
    rig.subscriber(SHARE, lasting(), filter("t"));
    rig.send_all([once("t", "kept")]);
    rig.fail_over();
    rig.wait(GRACE_MS + 10);
    let (session, ..) = rig.attach(SHARE, lasting());
    assert_eq!(texts(&rig.received(session)), ["kept"]);
}

#[test]
fn an_advisory_about_a_sessions_message_takes_the_right_to_read_its_own_topic() {
    let mut rig =
        Rig::granting(&[("eve", "r", "topic://ActiveMQ.Advisory.>"), ("eve", "r", "topic://open.>")]);
    let session = rig.subscriber("a", lasting(), filter("open.news"));
    rig.try_filter(session, filter("secret")).unwrap();
    rig.crash(session.0);
    let eve = rig.dial("eve", Some("eve"));
    let listener = rig.try_consume(eve, from(topic("ActiveMQ.Advisory.Expired.>"))).unwrap();
    for (name, heard) in [("secret", 0), ("open.news", 1)] {
        let soon = Some(rig.now + Duration::from_secs(1));
        rig.send_all([with(message(topic(name), name), |head| head.expires = soon)]);
        rig.wait(5000);
        assert_eq!(rig.received(listener).len(), heard, "{name}");
    }
}

#[test]
fn a_will_outlives_the_master_unless_its_client_comes_back() {
    let mut rig = Rig::new();
    rig.subscriber("watcher", lasting(), filter("wills"));
    rig.attach("dead", with_will(clean(), "dead", 0));
    rig.attach("alive", with_will(clean(), "alive", 0));
    rig.fail_over();
    let (watcher, ..) = rig.attach("watcher", lasting());
    rig.attach("alive", clean());
    rig.wait(GRACE_MS - 1);
    assert_eq!(rig.received(watcher), []);
    rig.wait(1);
    assert_eq!(texts(&rig.received(watcher)), ["dead"]);
    rig.fail_over();
    rig.wait(GRACE_MS);
    let (watcher, ..) = rig.attach("watcher", lasting());
    assert_eq!(counts(&rig.received(watcher)), [("dead", 1)]);
}

#[test]
fn a_will_outlives_the_relay_of_its_client_unless_that_comes_back() {
    let mut rig = Rig::new();
    let watcher = rig.subscriber("watcher", lasting(), filter("wills"));
    for name in ["dead", "alive"] {
        let (session, ..) = rig.attach(name, with_will(clean(), name, 0));
        rig.core().interrupt(session.0);
    }
    rig.attach("alive", clean());
    rig.wait(GRACE_MS - 1);
    assert_eq!(rig.received(watcher), []);
    rig.wait(1);
    assert_eq!(texts(&rig.received(watcher)), ["dead"]);
}

#[test]
fn a_delayed_will_comes_when_its_time_or_its_session_ends() {
    let mut rig = Rig::new();
    let watcher = rig.subscriber("watcher", clean(), filter("wills"));
    for (name, expiry_seconds) in [("resumed", 60), ("cleaned", 60), ("expired", 2), ("waited", 60)] {
        let (session, ..) = rig.attach(name, with_will(Terms { expiry_seconds, ..lasting() }, name, 5));
        rig.crash(session.0);
    }
    rig.attach("resumed", lasting());
    rig.attach("cleaned", clean());
    for expected in ["cleaned", "expired", "waited"] {
        assert_eq!(texts(&rig.received(watcher)), [expected]);
        rig.wait(3000);
    }
    assert_eq!(rig.received(watcher), []);
}

#[test]
fn a_share_is_a_queue_that_lasts_as_long_as_it_has_members() {
    let mut rig = Rig::new();
    let [one, other] = ["one", "other"].map(|name| rig.subscriber(name, clean(), shared("t")));
    rig.send_all([once("t", "1"), once("t", "2")]);
    assert_eq!([one, other].map(|member| texts(&rig.received(member)).concat()), ["1", "2"]);
    rig.crash(one.0);
    let got = rig.received(other);
    assert_eq!((counts(&got), got[0].ticket.unwrap().qos), (vec![("1", 1)], Qos::AtLeastOnce));
    rig.say(other, SessionCommand::Accept(number(&got[0])));
    rig.wait(10);

    rig.fail_over();
    let back = rig.subscriber("other", clean(), shared("t"));
    rig.wait(GRACE_MS);
    assert_eq!(texts(&rig.received(back)), ["2"]);
    rig.say(back, SessionCommand::Unsubscribe(shared("t").into()));
    assert_eq!(rig.subscriptions(), 0);

    rig.try_filter(back, shared("t")).unwrap();
    rig.fail_over();
    rig.wait(GRACE_MS + 10);
    assert_eq!(rig.subscriptions(), 0);
}

#[test]
fn a_session_is_held_to_its_users_rights_and_kept_from_other_users() {
    let grants = [("ann", "r", "topic://t"), ("ann", "w", "topic://wills"), ("eve", "r", "topic://>")];
    let mut rig = Rig::granting(&grants);
    let eve = rig.dial("eve", Some("eve"));
    denied(rig.try_attach(eve, with_will(clean(), "forged", 0)), "no write");
    let (eve, ..) = rig.try_attach(eve, clean()).unwrap();
    rig.try_filter(eve, filter("wills")).unwrap();
    let ann = rig.dial("app", Some("ann"));
    let (ann, ..) = rig.try_attach(ann, with_will(lasting(), "revoked", 0)).unwrap();
    denied(rig.try_filter(ann, filter(">")), "no read");
    denied(rig.try_filter(ann, shared("other")), "no read");
    rig.try_filter(ann, filter("t")).unwrap();

    rig.reconfigure(Settings {
        access: access(&[("ann", "r", "topic://u"), grants[2]]),
        ..Settings::new("")
    });
    assert_eq!(rig.received(eve), []);
    let mut thief = Client { client_id: Some("app".into()), ..Client::default() };
    as_user("eve")(&mut thief);
    denied(rig.call(ConnectionId(9999), Command::Open(thief)), "another user's");
    let ann = rig.dial("app", Some("ann"));
    denied(rig.try_attach(ann, lasting()), "no read");
    assert!(!rig.try_attach(ann, clean()).unwrap().1);
}

#[test]
fn no_consumer_can_name_a_session() {
    let mut rig = Rig::new();
    let session = rig.subscriber("app", lasting(), filter("t"));
    rig.crash(session.0);
    let jms = rig.dial("app", None);
    let subscription = Subscription { durable: Some(SESSION.into()), ..from(topic("t")) };
    assert!(matches!(rig.try_consume(jms, subscription), Err(Refusal::Forbidden(_))));
    assert!(matches!(
        rig.call(jms, Command::Unsubscribe { name: SESSION.into() }),
        Err(Refusal::Forbidden(_))
    ));
}

#[test]
fn an_absent_session_collects_from_other_brokers_and_stays_at_its_own() {
    let mut net = Net::new(&[[0, 1]], &rules(1));
    let session = net[1].subscriber("a", lasting(), filter("t.*"));
    net[1].crash(session.0);
    net.fail_over(1);
    net.heal();
    net.flow();
    net[0].send_all([once("t.1", "far")]);
    net.flow();
    let (session, ..) = net[1].attach("a", lasting());
    assert_eq!(
        net[1].received(session).iter().map(|got| got.ticket.unwrap().qos).collect::<Vec<_>>(),
        [Qos::ExactlyOnce]
    );
    assert_eq!(net[0].subscriptions(), 0);
}

/// Both clients keep their half of the state, as MQTT asks. Either may crash, and so may the master at any step.
#[test]
fn exactly_once_holds_from_end_to_end_whatever_fails() {
    const COUNT: u16 = 40;
    for seed in 0..20 {
        let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
        let terms = || Terms { window: 4, ..lasting() };
        let mut reader = rig.subscriber("reader", terms(), filter("t"));
        let mut writer = rig.attach("writer", terms()).0;
        // The writer uses one number throughout; it is at step 2n before a confirm, and 2n + 1 after.
        let (mut step, mut asked) = (0, None);
        let (mut known, mut read, mut inbox) = (Vec::new(), Vec::new(), std::collections::VecDeque::new());
        for turn in 0..20_000 {
            rig.stalled = true;
            match random.u8(..100) {
                fault @ 0..3 if turn < 1500 => {
                    if fault == 0 {
                        rig.fail_over()
                    } else {
                        rig.stalled = false
                    }
                    let releases;
                    (reader, _, releases) = rig.attach("reader", terms());
                    inbox = releases.into_iter().map(|number| (number, None)).collect();
                    (writer, asked) = (rig.attach("writer", terms()).0, None);
                }
                ..30 => {
                    rig.commit_one();
                    rig.wait(1);
                }
                30..60 if step < 2 * COUNT => match asked {
                    Some(request) if rig.reply(request).is_some() => (step, asked) = (step + 1, None),
                    Some(_) => {}
                    None if step % 2 == 1 => {
                        asked = Some(rig.ask(writer.0, Command::Session(SessionCommand::Release(1))))
                    }
                    None => {
                        let anonymous =
                            with(once("t", &(step / 2).to_string()), |head| head.id.producer.clear());
                        let message = Envelope::seal(anonymous).numbered(1).into();
                        asked = Some(
                            rig.ask(writer.0, Command::Send { lane: LaneId(0), transaction: None, message }),
                        );
                    }
                },
                _ => {
                    inbox.extend(rig.events.extract_if(.., |(to, _)| *to == reader.0).filter_map(
                        |(_, event)| match event {
                            Event::Delivery(got) => Some((number(&got), Some(text(&got).to_owned()))),
                            Event::Session(SessionEvent::Release(number)) => Some((number, None)),
                            _ => None,
                        },
                    ));
                    match inbox.pop_front() {
                        Some((number, Some(text))) => {
                            read.extend((!known.contains(&number)).then_some(text));
                            known.push(number);
                            rig.say(reader, SessionCommand::Accept(number));
                        }
                        Some((number, None)) => {
                            known.retain(|&other| other != number);
                            rig.say(reader, SessionCommand::Complete(number));
                        }
                        None if step == 2 * COUNT && read.len() >= COUNT.into() && known.is_empty() => break,
                        None => {}
                    }
                }
            }
        }
        assert_eq!(read, Vec::from_iter((0..COUNT).map(|count| count.to_string())), "seed {seed}");
    }
}

#[test]
fn a_session_is_refused_if_the_id_of_its_consumer_is_in_use() {
    let mut rig = Rig::new();
    let connection = rig.connect_as(|client| client.client_id = Some("c".into()));
    rig.call(connection, Command::AddConsumer { consumer: CONSUMER, subscription: from(queue("q")).into() })
        .unwrap();
    let attach = Command::Session(SessionCommand::Attach(Box::default()));
    assert!(matches!(rig.call(connection, attach), Err(Refusal::IllegalState(_))));
}
