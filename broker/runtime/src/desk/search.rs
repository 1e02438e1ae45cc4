//! A walk whose messages are read and filtered, a slice at a time.

use std::sync::Arc;

use ferrymq_core::admin::{Filter, Listed, Objection, Place, Scope, Walk};
use ferrymq_core::message::Message;

use super::{Desk, DeskError};
use crate::{BrokerError, Input};

pub struct Search {
    desk: Desk,
    walk: Walk,
    filter: Arc<Filter>,
    /// How many messages have been looked at, and the last of them.
    pub scanned: u64,
    pub last: Option<Place>,
}

impl Desk {
    /// Over what the scope holds now.
    pub async fn search(&self, scope: Scope, filter: Filter) -> Result<Search, DeskError> {
        let walk = self.look(move |index| index.walk(&scope)).await??;
        Ok(Search { desk: self.clone(), walk, filter: Arc::new(filter), scanned: 0, last: None })
    }
}

impl Search {
    pub fn after(self, place: Place) -> Result<Self, Objection> {
        Ok(Self { walk: self.walk.after(place)?, ..self })
    }

    pub fn only(self, places: &[Place]) -> Result<Self, Objection> {
        Ok(Self { walk: self.walk.only(places)?, ..self })
    }

    /// The next slice, unread and so unfiltered. `None` at the end.
    pub(super) async fn list(&mut self, count_max: usize) -> Result<Option<Vec<Listed>>, DeskError> {
        let mut walk = self.walk.clone();
        let slice;
        (slice, self.walk) = self.desk.look(move |index| (index.list(&mut walk, count_max), walk)).await?;
        self.scanned += slice.len() as u64;
        self.last = slice.last().map(|last| last.place).or(self.last);
        Ok(Some(slice).filter(|slice| !slice.is_empty()))
    }

    /// What `digest`, on a thread that may block, makes of those in the next slice that pass the filter. `None` at
    /// the end.
    pub async fn next<T: Send + 'static>(
        &mut self,
        count_max: usize,
        digest: impl Fn(Listed, Message) -> T + Send + 'static,
    ) -> Result<Option<Vec<T>>, DeskError> {
        let Some(slice) = self.list(count_max).await? else { return Ok(None) };
        let (Desk { epoch, broker, reader }, filter) = (&self.desk, Arc::clone(&self.filter));
        let work = async {
            let messages = reader.clone().read(slice.iter().map(|listed| listed.locator).collect()).await?;
            let digest = move || {
                let read =
                    slice.into_iter().zip(messages).filter_map(|(listed, message)| Some((listed, message?)));
                let passed = read.filter(|(listed, message)| filter.matches(listed, &message.head));
                passed.map(|(listed, message)| digest(listed, message)).collect()
            };
            Ok::<_, BrokerError>(reader.host.spawn_blocking(digest).await?)
        };
        // A former master's reads from a shared store may never return.
        let mut serving = broker.serving();
        tokio::select! {
            biased;
            _ = serving.wait_for(|now| *now != Some(*epoch)) => Err(DeskError::Deposed),
            digested = work => digested.map(Some).map_err(|error| {
                let _ = self.desk.mailbox().send(Input::Fault(error));
                DeskError::Deposed
            }),
        }
    }
}
