//! Turns locators into messages, from the log's bodies or the scratch store.

use std::sync::Arc;

use bytes::Bytes;
use ferrymq_core::Job;
use ferrymq_core::message::{Home, Locator, Message};
use ferrymq_host::Host;
use ferrymq_log::{Bodies, BodyId};

use crate::BrokerError;

/// Joining the pieces of anything larger is left to a thread that may block.
const INLINE_BYTES_MAX: u64 = 256 * 1024;

#[derive(Clone)]
pub(crate) struct Reader {
    pub host: Host,
    pub log: Arc<dyn Bodies>,
    pub scratch: Arc<dyn Bodies>,
}

impl Reader {
    fn home(&self, home: Home) -> &dyn Bodies {
        match home {
            Home::Log => &*self.log,
            Home::Scratch => &*self.scratch,
        }
    }

    /// The message, if it is small and in memory.
    pub fn cached(&self, locator: &Locator) -> Option<Result<Message, BrokerError>> {
        if u64::from(locator.size) > INLINE_BYTES_MAX {
            return None;
        }
        let bodies =
            locator.ids().map(|id| self.home(locator.home).cached(BodyId(id))).collect::<Option<_>>()?;
        Some(locator.open(bodies).map_err(Into::into))
    }

    /// For each locator its bodies, or `None` if the message has gone.
    async fn fetch(&self, locators: &[Locator]) -> Result<Vec<Option<Vec<Bytes>>>, BrokerError> {
        let read = async |home| {
            let ids: Vec<_> =
                locators.iter().filter(|at| at.home == home).flat_map(Locator::ids).map(BodyId).collect();
            if ids.is_empty() { Ok(Vec::new()) } else { self.home(home).read(ids).await }
        };
        let (mut log, mut scratch) =
            (read(Home::Log).await?.into_iter(), read(Home::Scratch).await?.into_iter());
        let gather = |locator: &Locator| {
            let bodies = if locator.home == Home::Log { &mut log } else { &mut scratch };
            let bodies: Vec<_> = bodies.take(locator.ids().count()).collect();
            bodies.into_iter().collect()
        };
        Ok(locators.iter().map(gather).collect())
    }

    /// One answer for each locator; `None` for a message that has gone.
    pub async fn read(self, locators: Vec<Locator>) -> Result<Vec<Option<Message>>, BrokerError> {
        let fetched = self.fetch(&locators).await?;
        let large = locators.iter().any(|locator| u64::from(locator.size) > INLINE_BYTES_MAX);
        let open = move || {
            let messages = locators
                .iter()
                .zip(fetched)
                .map(|(locator, bodies)| bodies.map(|bodies| locator.open(bodies)));
            messages.map(|message| Ok(message.transpose()?)).collect()
        };
        if large { self.host.spawn_blocking(open).await? } else { open() }
    }

    pub async fn run(self, mut job: Box<Job>) -> Result<Box<Job>, BrokerError> {
        let locators = job.locators().to_vec();
        let fetched = self.fetch(&locators).await?;
        self.host
            .spawn_blocking(move || {
                for (index, bodies) in fetched.into_iter().enumerate() {
                    if let Some(bodies) = bodies {
                        job.feed(index, locators[index].open(bodies)?);
                    }
                }
                Ok(job)
            })
            .await?
    }
}
