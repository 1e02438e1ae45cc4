//! The applications of a run. They give the core's commands as a gateway would, and fail over as a client would.

mod consumer;
mod message;
mod producer;
mod session;

use std::sync::Arc;

use ferrymq_core::Destination;
use futures_util::future::join_all;
use tokio::task::JoinSet;

use self::consumer::Consumer;
use self::producer::Producer;
use crate::history::Place::{self, *};
use crate::plan::Workload;
use crate::world::World;

const PRICES: &str = "prices";

fn destination(place: Place) -> Destination {
    match place {
        Resident | Traveller => Destination::topic(PRICES),
        DeadLetters => Destination::queue("ActiveMQ.DLQ"),
        queue => Destination::queue(format!("{queue:?}")),
    }
}

/// Consumers go on for ever. The producers that are returned end once the healed world has confirmed all they sent.
pub fn start(world: &Arc<World>) -> JoinSet<()> {
    let (mut producers, mut id) = (JoinSet::new(), 10);
    let mut consume = |place| {
        id += 1;
        let consumer = Consumer::new(world, id, place);
        let subscribed = consumer.subscribed.clone();
        tokio::spawn(consumer.run());
        subscribed
    };
    for (id, workload) in (1..).zip(&world.plan.workloads) {
        let producer = Producer::new(world, id);
        match workload {
            Workload::Competing => {
                drop([Orders, Orders, DeadLetters].map(&mut consume));
                producers.spawn(producer.send(destination(Orders), &[Orders]));
            }
            Workload::Pipeline => {
                drop([Jobs, Results].map(&mut consume));
                producers.spawn(producer.send(destination(Jobs), &[Jobs]));
            }
            Workload::FanOut => {
                drop([Near, Far].map(&mut consume));
                producers.spawn(producer.send(Destination::queue("Near,Far"), &[Near, Far]));
            }
            Workload::Transactions => {
                drop([Debits, Credits].map(&mut consume));
                producers.spawn(producer.transact(&[Debits, Credits]));
            }
            Workload::Subscriptions => {
                let subscribed = [Resident, Traveller].map(&mut consume);
                producers.spawn(async move {
                    join_all(subscribed.iter().map(|subscribed| subscribed.cancelled())).await;
                    producer.send(Destination::topic(PRICES), &[Resident, Traveller]).await;
                });
            }
        }
    }
    producers
}
