//! Exchanges and bindings, and the helpers that the scenarios of declared queues share with them.

use ferrymq_core::Refusal;
use ferrymq_core::command::*;
use ferrymq_core::message::{Envelope, Message, MessageId, Properties, Route, Value};
use ferrymq_core::topology::*;

use crate::rig::*;

pub fn durable() -> QueueOptions {
    QueueOptions { durable: true, ..QueueOptions::default() }
}

pub fn binding(source: &str, queue: &str, key: &str) -> Binding {
    let target = BindingTarget::Queue(queue.to_owned());
    Binding { source: source.to_owned(), target, key: key.to_owned(), arguments: Properties::default() }
}

fn link(source: &str, exchange: &str) -> Binding {
    Binding { target: BindingTarget::Exchange(exchange.to_owned()), ..binding(source, "", "") }
}

pub fn routed(exchange: &str, key: &str, text: &str) -> Message {
    let route = Route {
        exchange: exchange.into(),
        key: key.into(),
        body_bytes: text.len() as u32,
        ..Route::default()
    };
    with(message(topic(exchange), text), |head| {
        (head.id, head.route) = (MessageId::default(), Some(route.into()))
    })
}

impl Rig {
    pub fn change(&mut self, on: ConnectionId, command: TopologyCommand) -> Result<QueueSummary, Refusal> {
        let reply = self.call(on, Command::Topology(command.into()))?;
        Ok(if let Reply::Queue(summary) = reply { summary } else { QueueSummary::default() })
    }

    fn change_alone(&mut self, command: TopologyCommand) -> Result<QueueSummary, Refusal> {
        let connection = self.connect();
        self.change(connection, command)
    }

    /// The connection that has declared it stays open.
    pub fn declare(&mut self, name: &str, options: QueueOptions) -> ConnectionId {
        let connection = self.connect();
        self.change(connection, TopologyCommand::DeclareQueue { name: name.into(), options: Some(options) })
            .unwrap();
        connection
    }

    pub fn exchange(&mut self, name: &str, kind: ExchangeKind, change: impl FnOnce(&mut ExchangeOptions)) {
        let mut options = ExchangeOptions { kind, ..ExchangeOptions::default() };
        change(&mut options);
        self.change_alone(TopologyCommand::DeclareExchange { name: name.into(), options: Some(options) })
            .unwrap();
    }

    fn has_exchange(&mut self, name: &str) -> bool {
        self.change_alone(TopologyCommand::DeclareExchange { name: name.into(), options: None }).is_ok()
    }

    pub fn bind(&mut self, binding: Binding) {
        self.change_alone(TopologyCommand::Bind(binding)).unwrap();
    }

    pub fn bound_queue(&mut self, name: &str, exchange: &str, key: &str) {
        self.declare(name, durable());
        self.bind(binding(exchange, name, key));
    }

    pub fn publish(&mut self, message: Message) -> Result<Reply, Refusal> {
        let (connection, message) = (self.connect(), Envelope::seal(message).returnable().into());
        self.call(connection, Command::Send { lane: LaneId(0), transaction: None, message })
    }
}

#[test]
fn topology_survives_failover_and_so_does_its_removal() {
    let mut rig = Rig::new();
    rig.exchange("events", ExchangeKind::Topic, |options| options.alternate = Some("amq.fanout".into()));
    rig.exchange("kinds", ExchangeKind::Headers, |options| options.internal = true);
    rig.exchange("doomed", ExchangeKind::Fanout, |_| {});
    rig.bound_queue("eu", "events", "eu.#");
    rig.bound_queue("rest", "amq.fanout", "");
    rig.bound_queue("unbound", "events", "#");
    rig.declare("pdf", durable());
    rig.bind(Binding { key: "eu.*".into(), ..link("events", "kinds") });
    rig.bind(Binding {
        arguments: Properties(vec![("pages".into(), Value::Int(3))]),
        ..binding("kinds", "pdf", "")
    });
    rig.fail_over();
    rig.change_alone(TopologyCommand::Unbind(binding("events", "unbound", "#"))).unwrap();
    rig.change_alone(TopologyCommand::DeleteExchange { name: "doomed".into(), if_unused: true }).unwrap();
    rig.fail_over();

    let paged =
        with(routed("events", "eu.paris", "paged"), |head| head.properties.set("pages", Value::Long(3)));
    rig.send_all([paged, routed("events", "eu.rome", "plain"), routed("events", "us", "other")]);
    assert_eq!(texts(&rig.drain("eu")), ["paged", "plain"]);
    assert_eq!(texts(&rig.drain("pdf")), ["paged"]);
    assert_eq!(texts(&rig.drain("rest")), ["other"]);
    assert!(rig.drain("unbound").is_empty() && !rig.has_exchange("doomed"));
    assert!(matches!(rig.publish(routed("kinds", "", "x")), Err(Refusal::Forbidden(_))));
}

#[test]
fn a_fan_out_is_confirmed_once_durable_and_lost_wholly_before() {
    let mut rig = Rig::new();
    ["a", "b"].into_iter().for_each(|name| rig.bound_queue(name, "amq.fanout", ""));
    let connection = rig.connect();
    rig.stalled = true;
    let request = rig.ask(connection, send(0, None, routed("amq.fanout", "", "unconfirmed")));
    assert_eq!(rig.reply(request), None);
    rig.fail_over();
    rig.publish(routed("amq.fanout", "", "confirmed")).unwrap();
    assert_eq!(rig.stored_bodies(), 1);
    rig.fail_over();
    assert!(["a", "b"].into_iter().all(|name| texts(&rig.drain(name)) == ["confirmed"]));
}

#[test]
fn cycles_of_bindings_and_alternates_end_with_one_copy() {
    let mut rig = Rig::new();
    for (name, other) in [("x", "y"), ("y", "x")] {
        rig.exchange(name, ExchangeKind::Fanout, |options| options.alternate = Some(other.into()));
    }
    assert!(matches!(rig.publish(routed("x", "", "lost")), Err(Refusal::Unroutable(_))));
    rig.bound_queue("q", "x", "");
    [link("x", "y"), link("y", "x"), binding("y", "q", "")].into_iter().for_each(|one| rig.bind(one));
    rig.publish(routed("x", "", "once")).unwrap();
    assert_eq!(texts(&rig.drain("q")), ["once"]);
}

#[test]
fn auto_delete_exchanges_go_with_their_last_binding_one_after_another() {
    let mut rig = Rig::new();
    ["outer", "inner"]
        .into_iter()
        .for_each(|name| rig.exchange(name, ExchangeKind::Fanout, |it| it.auto_delete = true));
    rig.bind(link("outer", "inner"));
    ["a", "b"].into_iter().for_each(|name| rig.bound_queue(name, "inner", ""));
    let delete =
        |name: &str| TopologyCommand::DeleteQueue { name: name.into(), if_unused: false, if_empty: false };
    rig.change_alone(delete("a")).unwrap();
    assert!(rig.has_exchange("inner"));
    let jms = rig.connect();
    rig.call(jms, Command::DeleteDestination(queue("b"))).unwrap();
    rig.fail_over();
    assert!(!rig.has_exchange("inner") && !rig.has_exchange("outer"));
}

#[test]
fn an_exclusive_queue_and_its_bindings_end_with_the_master() {
    let mut rig = Rig::new();
    let owner = rig.declare("mine", QueueOptions { exclusive: true, ..durable() });
    rig.change(owner, TopologyCommand::Bind(binding("amq.direct", "mine", "k"))).unwrap();
    let (wildcard, stranger) = (rig.consume(from(queue(">"))), rig.connect());
    assert!(matches!(rig.try_consume(stranger, from(queue("mine"))), Err(Refusal::Locked(_))));
    assert!(matches!(rig.call(stranger, Command::DeleteDestination(queue("mine"))), Err(Refusal::Locked(_))));
    rig.publish(routed("amq.direct", "k", "private")).unwrap();
    assert!(rig.received(wildcard).is_empty());
    rig.fail_over();
    assert!(matches!(rig.publish(routed("amq.direct", "k", "late")), Err(Refusal::Unroutable(_))));
    assert_eq!(rig.stats("mine"), None);
}

#[test]
fn a_deduplication_key_holds_through_failover_but_not_for_a_returned_message() {
    let mut rig = Rig::new();
    let keyed = |text| {
        with(routed("amq.direct", "k", text), |head| head.properties.set("x-deduplication-id", "7".into()))
    };
    rig.publish(keyed("returned")).unwrap_err();
    rig.bound_queue("q", "amq.direct", "k");
    rig.publish(keyed("first")).unwrap();
    rig.fail_over();
    rig.publish(keyed("resend")).unwrap();
    assert_eq!(texts(&rig.drain("q")), ["first"]);
}

#[test]
fn publishers_without_keys_push_no_key_out_of_the_audit() {
    let mut rig = Rig::with(|settings| settings.limits.audit_ranges = 2);
    rig.declare("q", durable());
    let keyed =
        || with(routed("", "q", "keyed"), |head| head.properties.set("x-deduplication-id", "7".into()));
    rig.publish(keyed()).unwrap();
    rig.send_all(
        (0..20).map(|number| with(routed("", "q", "plain"), |head| head.id.producer = number.to_string())),
    );
    rig.publish(keyed()).unwrap();
    assert_eq!(rig.stats("q").unwrap().ready, 21);
}

#[test]
fn a_transaction_outlives_a_returned_message_and_is_routed_at_its_commit() {
    let mut rig = Rig::new();
    rig.bound_queue("early", "amq.direct", "k");
    let (connection, transaction) = (rig.connect(), TransactionId::Local(1));
    rig.call(connection, Command::Begin(transaction.clone())).unwrap();
    for (key, is_routed) in [("nobody", false), ("k", true)] {
        let message = Envelope::seal(routed("amq.direct", key, key)).returnable().into();
        let send = Command::Send { lane: LaneId(0), transaction: Some(transaction.clone()), message };
        assert_eq!(rig.call(connection, send).is_ok(), is_routed);
    }
    rig.bound_queue("late", "amq.direct", "k");
    rig.call(connection, Command::Commit { transaction, one_phase: true }).unwrap();
    assert!(["early", "late"].into_iter().all(|name| texts(&rig.drain(name)) == ["k"]));
}

#[test]
fn a_publisher_is_told_once_when_a_limit_holds_it() {
    let mut rig = Rig::new();
    let connection = rig.declare("q", durable());
    rig.core().set_pressure(true, false);
    let request = rig.ask(connection, send(0, None, routed("", "q", "waits")));
    rig.core().set_pressure(true, false);
    rig.run();
    assert!(rig.was_told(connection, &Event::Held { request, reason: "low on disk" }));
    rig.core().set_pressure(false, false);
    rig.run();
    assert_eq!(rig.reply(request), Some(Ok(Reply::Done)));
}

#[test]
fn exchanges_and_bindings_are_limited() {
    let mut rig = Rig::with(|settings| settings.limits.destinations = 1);
    rig.exchange("x", ExchangeKind::Direct, |_| {});
    rig.bound_queue("q", "x", "k");
    let another =
        TopologyCommand::DeclareExchange { name: "y".into(), options: Some(ExchangeOptions::default()) };
    for command in [another, TopologyCommand::Bind(binding("x", "q", "other"))] {
        assert!(matches!(rig.change_alone(command), Err(Refusal::OverLimit(_))));
    }
    rig.bind(binding("x", "q", "k"));
}
