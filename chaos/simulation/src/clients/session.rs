//! One client's connection to whichever node claims to be master.

use std::sync::Arc;

use ferrymq_broker::Link;
use ferrymq_core::command::{Client, Command, Delivery, Event, RequestId};
use ferrymq_core::message::Message;

use crate::history::{self, AttemptId, Master};
use crate::life::Life;
use crate::pause;
use crate::world::World;

/// The request that is no attempt.
const SETUP: RequestId = RequestId(u64::MAX);

/// Dropping it is a crash of the client.
pub struct Session {
    life: Arc<Life>,
    link: Link,
    master: Master,
}

pub enum News {
    Confirmed(AttemptId),
    Delivery(Box<Delivery<Message>>),
    SetUp,
}

impl Session {
    /// `None`, here and below, means that there is no connection, or none any more.
    pub async fn open(world: &World, broker: usize, id: u64) -> Option<Self> {
        pause(1..=40).await;
        let life = fastrand::choice(Vec::from_iter(
            world.lives_of(broker).into_iter().filter(|life| life.is_master()),
        ))?;
        let link = life.broker.get()?.connect_trusted().await?;
        let master = Master { broker, machine: life.end.machine, epoch: link.epoch.0 };
        let mut session = Self { life, link, master };
        let name = format!("client-{id}");
        let client =
            Client { client_id: Some(name.clone()), id: name, reconnects: true, ..Client::default() };
        session.set_up(Command::Open(client)).await?;
        Some(session)
    }

    pub async fn set_up(&mut self, command: Command) -> Option<()> {
        self.link.commands.send(Some(SETUP), command).await.ok()?;
        matches!(self.next().await?, News::SetUp).then_some(())
    }

    pub async fn tell(&mut self, command: Command) -> Option<()> {
        self.link.commands.send(None, command).await.ok()
    }

    /// The command's reply confirms the attempt.
    pub async fn ask(&mut self, attempt: AttemptId, command: Command) -> Option<()> {
        self.link.commands.send(Some(RequestId(attempt as u64)), command).await.ok()
    }

    pub async fn until_confirmed(&mut self, attempt: AttemptId) -> Option<()> {
        matches!(self.next().await?, News::Confirmed(confirmed) if confirmed == attempt).then_some(())
    }

    /// Records confirms. Cancel-safe.
    pub async fn next(&mut self) -> Option<News> {
        let event = self.life.end.ended.run_until_cancelled(self.link.events.next()).await??;
        match event {
            _ if self.life.is_over() => None,
            Event::Reply { request: Some(SETUP), result: Ok(_) } => Some(News::SetUp),
            Event::Reply { request: Some(RequestId(attempt)), result: Ok(_) } => {
                self.life.world.history.record(history::Event::Confirmed(attempt as AttemptId, self.master));
                Some(News::Confirmed(attempt as AttemptId))
            }
            Event::Delivery(delivery) => Some(News::Delivery(Box::new(delivery))),
            other => panic!("the clients give a broker no reason for {other:?}"),
        }
    }
}
