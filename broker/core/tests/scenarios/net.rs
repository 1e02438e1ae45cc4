//! Several rigs, joined by bridges whose streams lie in memory and can be cut at any point.

use std::collections::{BTreeMap, VecDeque};

use ferrymq_core::Refusal;
use ferrymq_core::bridge::*;
use ferrymq_core::command::*;

use crate::rig::*;

pub struct Net {
    pub brokers: Vec<Rig>,
    pub bridges: Vec<Bridge>,
}

pub struct Bridge {
    /// The broker that dials, and the other.
    between: [usize; 2],
    pub rules: Rules,
    /// What it logs in as.
    pub user: Option<&'static str>,
    ends: Option<[End; 2]>,
}

struct End {
    connection: ConnectionId,
    /// On its way to this end.
    incoming: VecDeque<BridgeCommand>,
    transfers: BTreeMap<u64, u64>,
}

pub fn name(broker: usize) -> String {
    char::from(b'a' + broker as u8).to_string()
}

pub fn rules(ttl: u32) -> Rules {
    Rules {
        duplex: true,
        message_ttl: ttl,
        consumer_ttl: ttl,
        conduit_subscriptions: true,
        decrease_consumer_priority: true,
        prefetch: 100,
        ..Rules::default()
    }
}

impl std::ops::Index<usize> for Net {
    type Output = Rig;

    fn index(&self, broker: usize) -> &Rig {
        &self.brokers[broker]
    }
}

impl std::ops::IndexMut<usize> for Net {
    fn index_mut(&mut self, broker: usize) -> &mut Rig {
        &mut self.brokers[broker]
    }
}

impl Net {
    /// Each pair is a bridge, with the broker that dials first.
    pub fn new(pairs: &[[usize; 2]], rules: &Rules) -> Self {
        let count = pairs.iter().flatten().max().unwrap() + 1;
        let brokers = (0..count).map(|broker| Rig::with(|settings| settings.broker_name = name(broker)));
        let bridges =
            pairs.iter().map(|&between| Bridge { between, rules: rules.clone(), user: None, ends: None });
        let mut net = Self { brokers: brokers.collect(), bridges: bridges.collect() };
        net.heal();
        net
    }

    pub fn connect(&mut self, bridge: usize) -> Result<(), Refusal> {
        let Bridge { between, rules, user, .. } = &self.bridges[bridge];
        let mut ends = Vec::new();
        for (own, peer) in [(between[0], between[1]), (between[1], between[0])] {
            let (peer_id, dialed) = (self.brokers[peer].broker_id.clone(), ends.is_empty());
            let peering = Peering {
                bridge: "bridge".into(),
                dialed,
                rules: rules.clone(),
                peer: name(peer),
                peer_id,
                peer_epoch: 1,
            };
            let rig = &mut self.brokers[own];
            let connection = match user {
                Some(user) if !dialed => rig.log_in(user),
                _ => rig.connect(),
            };
            let join = rig.ask(connection, Command::Bridge(BridgeCommand::Join(Box::new(peering))));
            rig.reply(join).transpose()?;
            ends.push(End { connection, incoming: VecDeque::new(), transfers: BTreeMap::new() });
        }
        self.bridges[bridge].ends = ends.try_into().ok();
        Ok(())
    }

    pub fn heal(&mut self) {
        for bridge in 0..self.bridges.len() {
            if self.bridges[bridge].ends.is_none() {
                self.connect(bridge).unwrap();
            }
        }
    }

    /// Whatever is on the way is lost.
    pub fn cut(&mut self, bridge: usize) {
        let Bridge { between, ends, .. } = &mut self.bridges[bridge];
        for (end, &broker) in ends.take().into_iter().flatten().zip(between.iter()) {
            self.brokers[broker].crash(end.connection);
            self.brokers[broker].events.retain(|(to, _)| *to != end.connection);
        }
    }

    pub fn fail_over(&mut self, broker: usize) {
        self[broker].fail_over();
        for bridge in 0..self.bridges.len() {
            if self.bridges[bridge].between.contains(&broker) {
                self.cut(bridge);
            }
        }
    }

    /// Carries at most `limit` items from one side of a bridge to the other, and says whether there were any.
    pub fn carry(&mut self, bridge: usize, side: usize, limit: usize) -> bool {
        let Bridge { between, ends: Some(ends), .. } = &mut self.bridges[bridge] else { return false };
        let (source, connection) = (between[side], ends[side].connection);
        let signal = |kind| BridgeCommand::Signal(Box::new(Signal { kind: Some(kind) }));
        for (_, event) in self.brokers[source].events.extract_if(.., |(to, _)| *to == connection) {
            let item = match event {
                Event::Signal(signal) => Some(BridgeCommand::Signal(signal)),
                Event::Delivery(got) => {
                    Some(BridgeCommand::transfer(&name(source), *got.transfer.unwrap(), got.message))
                }
                Event::Reply { request, result } => {
                    let number = ends[side].transfers.remove(&request.unwrap().0);
                    let refusal = result.err().map(|refusal| refusal.to_string());
                    assert!(number.is_some() || refusal.is_none(), "{refusal:?}");
                    number.map(|number| signal(signal::Kind::Answer(Answer { number, refusal, more: 0 })))
                }
                other => panic!("unexpected {other:?}"),
            };
            ends[1 - side].incoming.extend(item);
        }
        let (end, target) = (&mut ends[1 - side], &mut self.brokers[between[1 - side]]);
        let count = end.incoming.len().min(limit);
        for item in end.incoming.drain(..count) {
            let number = if let BridgeCommand::Transfer { transfer, .. } = &item {
                Some(transfer.number)
            } else {
                None
            };
            let request = target.post(end.connection, Command::Bridge(item));
            end.transfers.extend(number.map(|number| (request.0, number)));
        }
        target.run();
        count > 0
    }

    /// Carries until the network is quiet.
    pub fn flow(&mut self) {
        for _ in 0..1000 {
            let sides = 0..self.bridges.len() * 2;
            if sides.filter(|side| self.carry(side / 2, side % 2, usize::MAX)).count() == 0 {
                return;
            }
        }
        panic!("something circulates");
    }

    pub fn wait(&mut self, millis: u64) {
        for _ in 0..millis.div_ceil(100) {
            self.flow();
            self.brokers.iter_mut().for_each(|rig| rig.wait(100));
        }
        self.flow();
    }

    pub fn consume(&mut self, broker: usize, subscription: Subscription) -> Consumer {
        let consumer = self[broker].consume(subscription);
        self.flow();
        consumer
    }

    /// What the consumer has got once the network is quiet.
    pub fn texts(&mut self, broker: usize, consumer: Consumer) -> Vec<String> {
        self.flow();
        self[broker].received(consumer).iter().map(|got| text(got).to_owned()).collect()
    }

    /// How many messages the queue has at each broker.
    pub fn depths(&mut self, queue: &str) -> Vec<u64> {
        self.brokers
            .iter_mut()
            .map(|rig| rig.stats(queue).map_or(0, |stats| stats.ready + stats.in_flight))
            .collect()
    }

    pub fn link(&mut self, broker: usize) -> LinkStats {
        self[broker].core().network().unwrap().links.remove(0)
    }
}
