//! Exchanges and bindings, and the queues that they lead a message to.
//!
//! Every exchange is replicated, and so is every binding but those to a queue that is live state.

mod matching;

use std::collections::{BTreeSet, HashMap, HashSet};

use ferrymq_proto::record::{self as pb, binding, record::Kind};
use rustc_hash::FxHashMap;

use super::queues::Queues;
use crate::command::ConnectionId;
use crate::entry::QueueId;
use crate::master::epoch::{Epoch, Unit};
use crate::message::{Properties, Route};
use crate::stats::ExchangeStats;
use crate::topology::{
    Binding, BindingTarget, ExchangeKind, ExchangeOptions, RESERVED_PREFIX, check_equivalent,
};
use crate::{Destination, Refusal};
use matching::{Patterns, check_header_binding, headers_match};

const STANDARD: [(&str, ExchangeKind); 5] = [
    ("amq.direct", ExchangeKind::Direct),
    ("amq.fanout", ExchangeKind::Fanout),
    ("amq.topic", ExchangeKind::Topic),
    ("amq.headers", ExchangeKind::Headers),
    ("amq.match", ExchangeKind::Headers),
];

#[derive(Default)]
pub struct Exchanges {
    by_name: HashMap<String, Exchange>,
    bindings: FxHashMap<u64, Bound>,
    /// The bindings that lead to each end. None is empty.
    inbound: HashMap<End, BTreeSet<u64>>,
}

struct Exchange {
    options: ExchangeOptions,
    /// Its bindings. None is empty.
    by_key: HashMap<String, BTreeSet<u64>>,
    /// The same, for a topic exchange.
    patterns: Patterns,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum End {
    Queue(QueueId),
    Exchange(String),
}

struct Bound {
    source: String,
    end: End,
    key: String,
    arguments: Properties,
    logged: bool,
}

fn not_found(name: &str) -> Refusal {
    Refusal::InvalidDestination(format!("no exchange '{name}' in vhost '/'"))
}

fn check_not_default(name: &str) -> Result<(), Refusal> {
    match name {
        "" => Err(Refusal::Forbidden("operation not permitted on the default exchange".to_owned())),
        _ => Ok(()),
    }
}

fn check_not_reserved(name: &str) -> Result<(), Refusal> {
    if name.starts_with(RESERVED_PREFIX) {
        return Err(Refusal::Forbidden(format!("exchange name '{name}' contains reserved prefix 'amq.*'")));
    }
    Ok(())
}

fn check_room_for(epoch: &Epoch, what: &str, count: usize) -> Result<(), Refusal> {
    let limit = epoch.settings().limits.destinations;
    if count as u64 >= limit {
        return Err(Refusal::OverLimit(format!(
            "the broker has reached its limit of {limit} {what}; remove some or raise limits.destinations"
        )));
    }
    Ok(())
}

/// Takes the binding out of the set under `key`, and the set out of the map if that empties it.
fn withdraw<K: Eq + std::hash::Hash>(sets: &mut HashMap<K, BTreeSet<u64>>, key: &K, binding: u64) {
    if sets.get_mut(key).is_some_and(|set| set.remove(&binding) && set.is_empty()) {
        sets.remove(key);
    }
}

impl Exchanges {
    fn add_exchange(&mut self, name: &str, options: ExchangeOptions) {
        let exchange = Exchange { options, by_key: HashMap::new(), patterns: Patterns::default() };
        self.by_name.insert(name.to_owned(), exchange);
    }

    fn add_binding(&mut self, id: u64, bound: Bound) {
        let Some(source) = self.by_name.get_mut(&bound.source) else { return };
        source.by_key.entry(bound.key.clone()).or_default().insert(id);
        if source.options.kind == ExchangeKind::Topic {
            source.patterns.insert(&bound.key, id);
        }
        self.inbound.entry(bound.end.clone()).or_default().insert(id);
        self.bindings.insert(id, bound);
    }

    fn find(&self, binding: &Binding, end: &End) -> Option<u64> {
        let keyed = self.by_name.get(&binding.source)?.by_key.get(&binding.key)?;
        let mut candidates = keyed.intersection(self.inbound.get(end)?).copied();
        candidates.find(|id| self.bindings[id].arguments == binding.arguments)
    }

    pub fn leads_to(&self, queue: QueueId) -> bool {
        self.inbound.contains_key(&End::Queue(queue))
    }

    fn matching(&self, exchange: &Exchange, route: &Route, headers: &Properties) -> Vec<u64> {
        let all = || exchange.by_key.values().flatten().copied();
        match exchange.options.kind {
            ExchangeKind::Direct => {
                route.keys().filter_map(|key| exchange.by_key.get(key)).flatten().copied().collect()
            }
            ExchangeKind::Fanout => all().collect(),
            ExchangeKind::Topic => route.keys().flat_map(|key| exchange.patterns.matching(key)).collect(),
            ExchangeKind::Headers => {
                all().filter(|id| headers_match(&self.bindings[id].arguments, headers)).collect()
            }
        }
    }

    /// The standard exchanges, and what earlier masters have logged.
    pub fn adopt(epoch: &Epoch, queues: &Queues) -> Self {
        let (mut exchanges, stored) = (Self::default(), epoch.durable().topology());
        for (name, kind) in STANDARD {
            exchanges.add_exchange(name, ExchangeOptions { kind, durable: true, ..Default::default() });
        }
        for (name, record) in &stored.exchanges {
            exchanges.add_exchange(name, (&**record).into());
        }
        for record in stored.bindings.values() {
            let pb::Binding { binding, source, target, key, arguments } = (**record).clone();
            // A salvaged store may have lost either end.
            let end = match target {
                Some(binding::Target::Queue(id)) if queues.get(QueueId(id)).is_some() => {
                    End::Queue(QueueId(id))
                }
                Some(binding::Target::Exchange(name)) => End::Exchange(name),
                _ => continue,
            };
            exchanges
                .add_binding(binding, Bound { source, end, key, arguments: arguments.into(), logged: true });
        }
        exchanges
    }

    pub fn declare(
        &mut self,
        unit: &mut Unit,
        name: &str,
        asked: Option<ExchangeOptions>,
    ) -> Result<(), Refusal> {
        check_not_default(name)?;
        match (self.by_name.get(name), asked) {
            (Some(_), None) => Ok(()),
            (None, None) => Err(not_found(name)),
            (Some(current), Some(asked)) => {
                check_equivalent("exchange", name, asked.difference(&current.options))
            }
            (None, Some(options)) => {
                check_not_reserved(name)?;
                check_room_for(unit, "exchanges", self.by_name.len() - STANDARD.len())?;
                unit.write(Kind::CreateExchange(options.record(name)));
                self.add_exchange(name, options);
                Ok(())
            }
        }
    }

    pub fn delete(&mut self, unit: &mut Unit, name: String, if_unused: bool) -> Result<(), Refusal> {
        check_not_default(&name)?;
        check_not_reserved(&name)?;
        let Some(exchange) = self.by_name.get(&name) else { return Ok(()) };
        if if_unused && !exchange.by_key.is_empty() {
            return Err(Refusal::InUse(format!("exchange '{name}' in vhost '/' in use")));
        }
        let bindings = self.remove_exchange(unit, name);
        self.remove_bindings(unit, bindings);
        Ok(())
    }

    /// Returns the bindings that must go with it.
    fn remove_exchange(&mut self, unit: &mut Unit, name: String) -> BTreeSet<u64> {
        let outbound = self.by_name.remove(&name).into_iter().flat_map(|gone| gone.by_key.into_values());
        let inbound = self.inbound.remove(&End::Exchange(name.clone()));
        unit.write(Kind::DeleteExchange(name));
        outbound.chain(inbound).flatten().collect()
    }

    pub fn unbind_queue(&mut self, unit: &mut Unit, queue: QueueId) {
        let bindings = self.inbound.remove(&End::Queue(queue));
        self.remove_bindings(unit, bindings.unwrap_or_default());
    }

    fn remove_bindings(&mut self, unit: &mut Unit, mut doomed: BTreeSet<u64>) {
        while let Some(id) = doomed.pop_first() {
            let Some(bound) = self.bindings.remove(&id) else { continue };
            withdraw(&mut self.inbound, &bound.end, id);
            if bound.logged {
                unit.write(Kind::Unbind(id));
            }
            let Some(source) = self.by_name.get_mut(&bound.source) else { continue };
            withdraw(&mut source.by_key, &bound.key, id);
            source.patterns.remove(&bound.key, id);
            if source.options.auto_delete && source.by_key.is_empty() {
                doomed.extend(self.remove_exchange(unit, bound.source));
            }
        }
    }

    fn end_of(&self, queues: &Queues, from: ConnectionId, binding: &Binding) -> Result<End, Refusal> {
        check_not_default(&binding.source)?;
        match &binding.target {
            BindingTarget::Queue(name) => queues.existing(from, name).map(End::Queue),
            BindingTarget::Exchange(name) => {
                check_not_default(name)?;
                self.by_name.get(name).ok_or_else(|| not_found(name))?;
                Ok(End::Exchange(name.clone()))
            }
        }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.by_name.contains_key(name)
    }

    pub fn has_binding(&self, queues: &Queues, from: ConnectionId, binding: &Binding) -> bool {
        self.end_of(queues, from, binding).is_ok_and(|end| self.find(binding, &end).is_some())
    }

    pub fn bind(
        &mut self,
        unit: &mut Unit,
        queues: &Queues,
        from: ConnectionId,
        binding: Binding,
    ) -> Result<(), Refusal> {
        let end = self.end_of(queues, from, &binding)?;
        let source = self.by_name.get(&binding.source).ok_or_else(|| not_found(&binding.source))?;
        if source.options.kind == ExchangeKind::Headers {
            check_header_binding(&binding.arguments)?;
        }
        if self.find(&binding, &end).is_some() {
            return Ok(());
        }
        check_room_for(unit, "bindings", self.bindings.len())?;
        let (id, Binding { source, key, arguments, .. }) = (unit.allocate(1).0, binding);
        let target = match &end {
            End::Queue(queue) => queues[*queue].durable.then_some(binding::Target::Queue(queue.0)),
            End::Exchange(name) => Some(binding::Target::Exchange(name.clone())),
        };
        let logged = target.is_some();
        if logged {
            let (source, key, arguments) = (source.clone(), key.clone(), arguments.clone().into());
            unit.write(Kind::Bind(pb::Binding { binding: id, source, target, key, arguments }));
        }
        self.add_binding(id, Bound { source, end, key, arguments, logged });
        Ok(())
    }

    pub fn unbind(
        &mut self,
        unit: &mut Unit,
        queues: &Queues,
        from: ConnectionId,
        binding: &Binding,
    ) -> Result<(), Refusal> {
        let found = match self.end_of(queues, from, binding) {
            Ok(end) => self.find(binding, &end),
            Err(Refusal::InvalidDestination(_)) => None,
            Err(refusal) => return Err(refusal),
        };
        self.remove_bindings(unit, found.into_iter().collect());
        Ok(())
    }

    pub fn count(&self) -> usize {
        self.by_name.len()
    }

    pub fn names(&self) -> Vec<String> {
        self.by_name.keys().cloned().collect()
    }

    pub fn stats(&self, name: String) -> Option<ExchangeStats> {
        let Exchange { options, by_key, .. } = self.by_name.get(&name)?;
        let bindings = by_key.values().map(|keyed| keyed.len() as u64).sum();
        Some(ExchangeStats { name, options: options.clone(), bindings })
    }

    pub fn binding_ids(&self) -> Vec<u64> {
        self.bindings.keys().copied().collect()
    }

    pub fn describe_binding(&self, queues: &Queues, id: u64) -> Option<Binding> {
        let Bound { source, end, key, arguments, .. } = self.bindings.get(&id)?;
        let target = match end {
            End::Queue(queue) => BindingTarget::Queue(queues.get(*queue)?.destination.name.to_string()),
            End::Exchange(name) => BindingTarget::Exchange(name.clone()),
        };
        Some(Binding { source: source.clone(), target, key: key.clone(), arguments: arguments.clone() })
    }

    /// Whether a client may publish there.
    pub fn check_route(&self, Route { exchange: name, .. }: &Route) -> Result<(), Refusal> {
        match self.by_name.get(name) {
            None if !name.is_empty() => Err(not_found(name)),
            Some(exchange) if exchange.options.internal => {
                Err(Refusal::Forbidden(format!("cannot publish to internal exchange '{name}' in vhost '/'")))
            }
            _ => Ok(()),
        }
    }

    /// Each queue once. Every exchange is visited once, so cycles end.
    pub fn follow_route(&self, queues: &Queues, route: &Route, headers: &Properties) -> Vec<QueueId> {
        let (mut reached, mut visited) = (Vec::new(), HashSet::new());
        let mut pending = vec![route.exchange.as_str()];
        while let Some(name) = pending.pop() {
            if name.is_empty() {
                reached.extend(route.keys().filter_map(|key| queues.named(&Destination::queue(key))));
            } else if let Some(exchange) = self.by_name.get(name).filter(|_| visited.insert(name)) {
                let matched = self.matching(exchange, route, headers);
                pending.extend(exchange.options.alternate.as_deref().filter(|_| matched.is_empty()));
                for id in matched {
                    match &self.bindings[&id].end {
                        End::Queue(queue) => reached.push(*queue),
                        End::Exchange(next) => pending.push(next),
                    }
                }
            }
        }
        reached.sort_unstable();
        reached.dedup();
        reached
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::master::parts::queues;

    #[test]
    fn the_next_master_has_every_binding_but_those_to_live_queues() {
        let (mut epoch, mut queues) = (Epoch::for_test(), Queues::default());
        let mut exchanges = Exchanges::adopt(&epoch, &queues);
        let [durable, live] = [("durable", true), ("live", false)].map(|(name, is_durable)| {
            let unit = &mut epoch.unit();
            let id = queues.create(unit, Destination::queue(name), queues::Kind::Plain, is_durable);
            let (source, target) = ("amq.fanout".to_owned(), BindingTarget::Queue(name.to_owned()));
            let binding = Binding { source, target, key: String::new(), arguments: Properties::default() };
            exchanges.bind(unit, &queues, ConnectionId(1), binding).unwrap();
            id
        });
        epoch.commit_all();
        let route = Route { exchange: "amq.fanout".to_owned(), ..Route::default() };
        let reached = |exchanges: &Exchanges| exchanges.follow_route(&queues, &route, &Properties::default());
        assert_eq!(reached(&exchanges), [durable, live]);
        assert_eq!(reached(&Exchanges::adopt(&epoch, &queues)), [durable]);

        exchanges.unbind_queue(&mut epoch.unit(), durable);
        epoch.commit_all();
        assert_eq!((reached(&exchanges), exchanges.leads_to(durable)), (vec![live], false));
        assert_eq!(reached(&Exchanges::adopt(&epoch, &queues)), []);
    }
}
