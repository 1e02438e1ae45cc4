//! A consumer that is slow, crashes, stays away for a while, and settles in every way.

use std::sync::Arc;

use ferrymq_core::command::{Command, ConsumerId, Delivery, Outcome, Rejection, Span, Subscription};
use ferrymq_core::message::Message;
use tokio_util::sync::CancellationToken;

use super::producer::transaction;
use super::session::{News, Session};
use super::{destination, message};
use crate::history::Place::{self, *};
use crate::history::{Event, Item};
use crate::world::World;
use crate::{chance, one_of, pause};

const CONSUMER: ConsumerId = ConsumerId(1);

pub struct Consumer {
    world: Arc<World>,
    id: u64,
    place: Place,
    /// The first broker has had the subscription.
    pub subscribed: CancellationToken,
    /// How many results or dead letters it has tried to make.
    made: u64,
}

impl Consumer {
    pub fn new(world: &Arc<World>, id: u64, place: Place) -> Self {
        Self { world: world.clone(), id, place, subscribed: CancellationToken::new(), made: 0 }
    }

    pub async fn run(mut self) {
        loop {
            self.connection().await;
            if self.subscribed.is_cancelled() && chance(10) {
                self.world.healed.run_until_cancelled(pause(0..=3000)).await;
            }
        }
    }

    async fn connection(&mut self) -> Option<()> {
        let (place, brokers) = (self.place, self.world.plan.brokers.len());
        let broker = match place {
            Far | Credits => brokers - 1,
            _ if place.moves() && self.subscribed.is_cancelled() => fastrand::usize(..brokers),
            _ => 0,
        };
        let mut session = Session::open(&self.world, broker, self.id).await?;
        let subscription = Box::new(Subscription {
            destination: destination(place),
            durable: matches!(place, Resident | Traveller).then(|| "all".to_owned()),
            prefetch: one_of(&[1, 5, 100]),
            ..Subscription::default()
        });
        session.set_up(Command::AddConsumer { consumer: CONSUMER, subscription }).await?;
        self.subscribed.cancel();
        let slowness = one_of(&[0, 0, 10, 200]);
        loop {
            if let News::Delivery(delivery) = session.next().await? {
                self.handle(&mut session, *delivery, slowness).await?;
            }
        }
    }

    async fn handle(
        &mut self,
        session: &mut Session,
        delivery: Delivery<Message>,
        slowness: u64,
    ) -> Option<()> {
        let Delivery { sequence, message, redeliveries, .. } = delivery;
        let world = self.world.clone();
        let (item, intact) = message::identify(&world.plan, self.place, &message);
        let flagged = redeliveries > 0;
        world.history.record(Event::Delivered { item, sequence: sequence.0, flagged, intact });
        world.healed.run_until_cancelled(pause(0..=slowness)).await;

        let settle = |outcome| Command::Settle { consumer: CONSUMER, span: Span::One(sequence), outcome };
        let attempt = |makes| world.history.record(Event::Attempted { makes, takes: Some(item) });
        match self.place {
            _ if chance(4) => None,
            _ if chance(4) => session.tell(settle(Outcome::Released)).await,
            Jobs => {
                let consume = |id| settle(Outcome::Consumed(Some(id)));
                match transaction(&world, session, vec![self.make(Results)], Some((item, &consume))).await? {
                    Some(_) => Some(()),
                    // After a rollback the message is still this consumer's.
                    None => session.tell(settle(Outcome::Released)).await,
                }
            }
            Orders if chance(15) => {
                let dead_letter = self.make(DeadLetters);
                let rejection = Rejection { cause: message::cause(dead_letter), ..Rejection::default() };
                session.ask(attempt(vec![dead_letter]), settle(Outcome::Rejected(rejection))).await
            }
            _ if chance(50) => session.ask(attempt(Vec::new()), settle(Outcome::Consumed(None))).await,
            _ => {
                attempt(Vec::new());
                session.tell(settle(Outcome::Consumed(None))).await
            }
        }
    }

    fn make(&mut self, place: Place) -> Item {
        self.made += 1;
        Item { place, producer: self.id, number: self.made }
    }
}
