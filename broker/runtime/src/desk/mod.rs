//! An operator's way to the core: [orders](ferrymq_core::admin), and the loops that make long work of short steps.
//!
//! Messages are read and examined here, so the core only ever lists or treats one slice.

mod search;
mod sweep;

use std::sync::Arc;

use ferrymq_core::Index;
use ferrymq_core::admin::{Action, Actor, Label, Objection, Order, State};
use ferrymq_log::Epoch;
use tokio::sync::{mpsc, oneshot};

pub use search::Search;

use crate::reader::Reader;
use crate::{Broker, Input};

pub(crate) type Reply = oneshot::Sender<Result<Arc<Action>, Objection>>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum DeskError {
    #[error("this node is master no longer")]
    Deposed,
    #[error(
        "the master changed before it answered, so the outcome is unknown; the audit trail has what was done"
    )]
    OutcomeUnknown,
    #[error(transparent)]
    Objection(#[from] Objection),
}

/// Works for as long as its epoch lasts.
#[derive(Clone)]
pub struct Desk {
    pub epoch: Epoch,
    broker: Broker,
    reader: Reader,
}

impl Broker {
    /// `None` unless serving.
    pub async fn desk(&self) -> Option<Desk> {
        let (epoch, reader) = self.ask(Input::Desk).await?;
        Some(Desk { epoch, broker: self.clone(), reader })
    }
}

impl Desk {
    /// Runs between two commands, so it must be quick.
    pub async fn look<T: Send + 'static>(
        &self,
        look: impl FnOnce(Index) -> T + Send + 'static,
    ) -> Result<T, DeskError> {
        let question = |reply: oneshot::Sender<T>| {
            Input::Look(self.epoch, Box::new(move |index| drop(reply.send(look(index)))))
        };
        self.broker.ask(question).await.ok_or(DeskError::Deposed)
    }

    /// Returns once what it did is durable.
    pub async fn order(&self, order: Order) -> Result<Arc<Action>, DeskError> {
        let answer = self.broker.ask(|reply| Input::Order(self.epoch, Box::new(order), reply)).await;
        Ok(answer.ok_or(DeskError::OutcomeUnknown)??)
    }

    /// See [`Order::Begin`].
    pub async fn begin(&self, actor: Actor, label: Label) -> Result<Underway, DeskError> {
        self.open(Order::Begin(actor, label)).await
    }

    /// See [`Order::Request`].
    pub async fn request(&self, actor: Actor, label: Label) -> Result<Underway, DeskError> {
        self.open(Order::Request(actor, label)).await
    }

    async fn open(&self, order: Order) -> Result<Underway, DeskError> {
        let desk = self.clone();
        // A caller that gives up meanwhile must not leave the action open.
        let opening = tokio::spawn(async move { Ok(Underway { action: desk.order(order).await?, desk }) });
        opening.await.unwrap_or(Err(DeskError::OutcomeUnknown))
    }

    fn mailbox(&self) -> &mpsc::UnboundedSender<Input> {
        &self.broker.mailbox
    }
}

/// An action that has begun. Dropping it before its end records that its caller has gone.
pub struct Underway {
    desk: Desk,
    /// As of its last step.
    pub action: Arc<Action>,
}

impl Underway {
    /// Takes the step that `order` makes for the action's id, and says whether the action is still running.
    pub async fn step(&mut self, order: impl FnOnce(u64) -> Order) -> Result<bool, DeskError> {
        self.action = self.desk.order(order(self.action.id)).await?;
        Ok(self.action.state() == State::Running)
    }

    /// `count` is added to that of its steps.
    pub async fn end(mut self, count: u64, failure: Option<String>) -> Result<Arc<Action>, DeskError> {
        let state = if failure.is_some() { State::Failed } else { State::Done };
        self.step(|action| Order::End { action, state, count, note: failure }).await?;
        Ok(self.action.clone())
    }
}

impl Drop for Underway {
    fn drop(&mut self) {
        let (state, note) = match self.action.state() {
            State::Running => (State::Failed, "its caller went away"),
            // It may yet happen.
            State::Requested => (State::Requested, "its caller went away before the outcome was known"),
            _ => return,
        };
        let end = Order::End { action: self.action.id, state, count: 0, note: Some(note.to_owned()) };
        let _ = self.desk.mailbox().send(Input::Order(self.desk.epoch, Box::new(end), oneshot::channel().0));
    }
}
