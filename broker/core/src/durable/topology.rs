//! Exchanges, the bindings to durable queues and exchanges, and what durable queues were declared with.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_proto::record::{self as pb, declaration, exchange, record::Kind};

use crate::message::FormatError;

/// The values are shared with checkpoints.
#[derive(Clone, Debug, Default)]
pub(crate) struct Topology {
    pub exchanges: BTreeMap<Arc<str>, Arc<pb::Exchange>>,
    pub bindings: BTreeMap<u64, Arc<pb::Binding>>,
    /// By queue.
    pub declarations: BTreeMap<u64, Arc<pb::Declaration>>,
}

impl Topology {
    pub(super) fn add_exchange(&mut self, record: pb::Exchange) -> Result<(), FormatError> {
        exchange::Kind::try_from(record.kind)?;
        self.exchanges.insert(record.name.as_str().into(), Arc::new(record));
        Ok(())
    }

    pub(super) fn declare(&mut self, record: pb::Declaration) -> Result<(), FormatError> {
        declaration::Overflow::try_from(record.overflow)?;
        self.declarations.insert(record.queue, Arc::new(record));
        Ok(())
    }

    /// The records that rebuild this state.
    pub(super) fn records(&self) -> impl Iterator<Item = Kind> {
        let exchanges = self.exchanges.values().map(|record| Kind::CreateExchange((**record).clone()));
        let bindings = self.bindings.values().map(|record| Kind::Bind((**record).clone()));
        let declarations = self.declarations.values().map(|record| Kind::Declare((**record).clone()));
        exchanges.chain(bindings).chain(declarations)
    }
}
