//! Lists of what the master has, taken a slice at a time so that messages flow in between.
//!
//! Each is in no order, and `None` unless this node is master from beginning to end.

use ferrymq_core::Survey;
use ferrymq_core::stats::{ConnectionStats, ExchangeStats, QueueStats, TopicStats};
use ferrymq_core::topology::Binding;

use crate::Broker;

const SLICE: usize = 256;

impl Broker {
    /// One quick look.
    pub async fn survey<T: Send + 'static>(
        &self,
        look: impl FnOnce(Survey) -> T + Send + 'static,
    ) -> Option<T> {
        self.inspect(|core| core.survey().map(look)).await?
    }

    /// Durable subscriptions too.
    pub async fn queues(&self) -> Option<Vec<QueueStats>> {
        self.list(|survey| survey.queue_keys(), |survey, key| survey.queue(key)).await
    }

    pub async fn topics(&self) -> Option<Vec<TopicStats>> {
        self.list(|survey| survey.topic_keys(), |survey, key| survey.topic(key)).await
    }

    pub async fn exchanges(&self) -> Option<Vec<ExchangeStats>> {
        self.list(|survey| survey.exchange_keys(), |survey, key| survey.exchange(key)).await
    }

    pub async fn bindings(&self) -> Option<Vec<Binding>> {
        self.list(|survey| survey.binding_keys(), |survey, key| survey.binding(key)).await
    }

    pub async fn connections(&self) -> Option<Vec<ConnectionStats>> {
        self.list(|survey| survey.connection_keys(), |survey, key| survey.connection(key)).await
    }

    async fn list<K: Send + 'static, T: Send + 'static>(
        &self,
        keys: fn(Survey) -> Vec<K>,
        describe: fn(Survey, K) -> Option<T>,
    ) -> Option<Vec<T>> {
        let epoch = (*self.serving.borrow())?;
        let mut keys = self.survey(keys).await?;
        let mut all = Vec::with_capacity(keys.len());
        while !keys.is_empty() {
            let slice = keys.split_off(keys.len().saturating_sub(SLICE));
            let look = move |survey: Survey| {
                Vec::from_iter(slice.into_iter().filter_map(|key| describe(survey, key)))
            };
            all.extend(self.survey(look).await?);
        }
        (*self.serving.borrow() == Some(epoch)).then_some(all)
    }
}
