//! What an operator's desk does with the core, for the scenarios of orders.

use std::sync::Arc;

use ferrymq_core::Index;
use ferrymq_core::admin::*;
use ferrymq_core::command::*;
use ferrymq_core::message::Message;
use ferrymq_core::selector::Selector;

use crate::rig::*;

pub const DLQ: &str = "ActiveMQ.DLQ";

pub fn ann() -> Actor {
    Actor { user: "ann".into(), address: "127.0.0.1:1".into(), reason: "a test".into() }
}

pub fn named(queue: &str) -> Scope {
    Scope::Queue(QueueName::queue(queue))
}

pub fn subscription(client_id: &str) -> QueueName {
    QueueName::Subscription { client_id: client_id.into(), name: "s".into() }
}

pub fn moving(from: &str, to: &str) -> Sweep {
    Sweep::new(named(from), Treatment::Move(QueueName::queue(to)))
}

pub fn selecting(selector: &str) -> Filter {
    Filter { selector: Some(Selector::parse(selector).unwrap()), ..Filter::default() }
}

pub fn tally(action: &Action) -> (State, u64, u64) {
    (action.state(), action.count, action.skipped)
}

impl Rig {
    pub fn index(&mut self) -> Index<'_> {
        self.core().index().unwrap()
    }

    /// `None` while it is not answered.
    pub fn try_order(&mut self, order: Order) -> Option<Result<Arc<Action>, Objection>> {
        let id = self.next_id();
        self.core().administer(OrderId(id), order);
        self.run();
        self.answers.remove(&id)
    }

    pub fn order(&mut self, order: Order) -> Arc<Action> {
        self.try_order(order).expect("the order is answered").unwrap()
    }

    pub fn perform(&mut self, deed: Deed) -> Result<Arc<Action>, Objection> {
        self.try_order(Order::Perform(ann(), deed)).expect("the order is answered")
    }

    pub fn last_action(&mut self) -> Arc<Action> {
        self.index().trail().values().next_back().unwrap().clone()
    }

    /// In slices of two.
    pub fn search(&mut self, scope: &Scope, filter: &Filter) -> Vec<(Listed, Message)> {
        let (index, mut all) = (self.index(), Vec::new());
        let mut walk = index.walk(scope).unwrap();
        all.extend(
            std::iter::repeat_with(|| index.list(&mut walk, 2))
                .take_while(|slice| !slice.is_empty())
                .flatten(),
        );
        let read = all.into_iter().map(|listed| (self.read(&listed.locator).unwrap(), listed));
        read.filter(|(message, listed)| filter.matches(listed, &message.head))
            .map(|(message, listed)| (listed, message))
            .collect()
    }

    pub fn browse(&mut self, scope: &Scope) -> Vec<String> {
        let all = self.search(scope, &Filter::default());
        all.into_iter().map(|(_, message)| String::from_utf8(message.body.into()).unwrap()).collect()
    }

    /// Of each copy of the message whose body this is.
    pub fn whereabouts(&mut self, text: &str) -> Vec<Whereabouts> {
        let filter = Filter { id: Some(format!("{text}:1")), ..Filter::default() };
        let places =
            Vec::from_iter(self.search(&Scope::Everywhere, &filter).iter().map(|(listed, _)| listed.place));
        self.index().whereabouts(&places).into_values().collect()
    }

    pub fn pack(&mut self, sweep: &Sweep) -> Vec<Parcel> {
        self.search(&sweep.scope, &sweep.filter)
            .into_iter()
            .map(|(listed, message)| sweep.pack(&listed, message))
            .collect()
    }

    pub fn begin(&mut self, label: Label) -> u64 {
        self.order(Order::Begin(ann(), label)).id
    }

    /// In one step. Unless it fails, it must do what its dry run says.
    pub fn sweep(&mut self, sweep: &Sweep) -> Arc<Action> {
        let (parcels, mut rehearsed) = (self.pack(sweep), Tally::default());
        self.index().rehearse(&parcels, u64::MAX, &mut rehearsed);
        let action = self.begin(sweep.label().unwrap());
        self.order(Order::Treat { action, parcels });
        let ended = self.order(Order::End { action, state: State::Done, count: 0, note: None });
        let done = Tally { count: ended.count, skipped: ended.skipped, note: ended.note.clone() };
        assert!(ended.state() == State::Failed || done == rehearsed, "{done:?} after {rehearsed:?}");
        ended
    }

    /// A consumer of this client's durable subscription to the topic `t`.
    pub fn attend(&mut self, client_id: &str) -> Consumer {
        let connection = self.connect_as(|client| client.client_id = Some(client_id.into()));
        self.try_consume(connection, Subscription { durable: Some("s".into()), ..from(topic("t")) }).unwrap()
    }

    /// Rejects all that the consumer has been given, and closes it.
    pub fn reject_all(&mut self, consumer: Consumer, cause: &str) {
        for got in self.received(consumer) {
            self.settle(
                consumer,
                &got,
                Outcome::Rejected(Rejection { cause: cause.into(), ..Rejection::default() }),
            );
        }
        self.close(consumer.0, Seen::None);
    }

    pub fn kill_all_in(&mut self, name: &str, cause: &str) {
        let consumer = self.consume(from(queue(name)));
        self.reject_all(consumer, cause);
    }
}
