//! Hands each command of a connection to the part or the rule that carries it out.

use super::clients::Clients;
use super::epoch::{Answer, Unit};
use super::key::ConsumerKey;
use super::lanes::Ending;
use super::parts::Parts;
use super::purges::Purges;
use super::rules::access::{self, Permissions};
use super::rules::network::{inbound, links, outbound};
use super::rules::stale_batches::{self, Stuck};
use super::rules::{consuming, declarations, naming, sessions, settlement, subscriptions};
use super::scheduler::Scheduler;
use super::send::{Origin, Send};
use crate::Refusal;
use crate::bridge::BridgeCommand;
use crate::command::{Command, ConnectionId, Outcome, Reply, Request, Span};
use crate::message::ProducerNotice;
use crate::topology::{QueueSummary, TopologyCommand};

/// One command, and all that it may work on.
pub struct Call<'a, 'e> {
    pub from: ConnectionId,
    pub request: Request,
    pub unit: &'a mut Unit<'e>,
    pub parts: &'a mut Parts,
    pub clients: &'a mut Clients,
    pub scheduler: &'a mut Scheduler,
    pub purges: &'a mut Purges,
}

fn summarized(summary: QueueSummary) -> Answer {
    Answer::Durably(Reply::Queue(summary))
}

pub fn may_be_held(command: &Command) -> bool {
    use Command::{Bridge, Close, Commit, Prepare, Send};
    matches!(command, Send { .. } | Commit { .. } | Prepare(_) | Bridge(_) | Close { .. })
}

impl Call<'_, '_> {
    fn check(&self, command: &Command) -> Result<(), Refusal> {
        let Some(connection) = self.parts.connections.get(self.from) else {
            let is_allowed = matches!(command, Command::Open(_) | Command::Close { .. });
            return if is_allowed {
                Ok(())
            } else {
                Err(Refusal::IllegalState("the connection is not open".to_owned()))
            };
        };
        if self.clients.lanes().is_closing(self.from) && may_be_held(command) {
            return Err(Refusal::IllegalState("the connection is closing".to_owned()));
        }
        let Some(rights) = &connection.rights else { return Ok(()) };
        let owner_of = |xid: &_| self.clients.transactions.branch(xid).map(|branch| &*branch.owner);
        access::authorize(Permissions::new(self.unit, self.parts, rights), self.from, command, owner_of)
    }

    pub fn execute(self, command: Command) -> Result<Answer, Refusal> {
        self.check(&command)?;
        let Self { from, request, .. } = self;
        let (unit, parts, clients) = (&mut *self.unit, &mut *self.parts, &mut *self.clients);
        let key = |consumer| ConsumerKey(from, consumer);
        let confirms_settlements =
            matches!(command, Command::LimitLane { .. } | Command::RemoveConsumer { .. });
        match command {
            Command::Send { lane, transaction, message } => {
                let origin = clients.origin(parts, from, lane, transaction)?;
                let send = Send::new(from, request, origin, message, unit.now());
                return clients.send(unit, parts, self.scheduler, lane, send);
            }
            Command::Settle { consumer, span, outcome } => {
                return Ok(self.settle(key(consumer), span, outcome));
            }
            Command::Topology(command) => return self.change_topology(*command),
            Command::Bridge(command) => return self.bridge(command),
            Command::Session(command) => return sessions::command(unit, parts, from, command),

            Command::Open(client) => return clients.open(unit, parts, from, client).map(|()| Answer::Now),
            Command::Close { seen } => return clients.end(unit, parts, from, request, Ending::Close(seen)),

            Command::AddProducer { producer, name, destination } => {
                let notice = destination.map(|destination| ProducerNotice { id: name, destination });
                return naming::add_producer(unit, parts, from, producer, notice).map(|()| Answer::Now);
            }
            Command::RemoveProducer(producer) => naming::remove_producer(unit, parts, from, producer),
            Command::CreateDestination(destination) => naming::create(unit, parts, from, &destination)?,
            Command::DeleteDestination(destination) => naming::delete(unit, parts, from, &destination)?,
            Command::FindSubscription { name } => {
                return subscriptions::find(parts, from, name).map(Answer::Durably);
            }
            Command::Unsubscribe { name } => subscriptions::unsubscribe(unit, parts, from, name)?,

            Command::AddConsumer { consumer, subscription } => {
                consuming::add(unit, parts, key(consumer), *subscription)?
            }
            Command::Consume { consumer, lane, subscription } => {
                return declarations::consume(unit, parts, key(consumer), lane, *subscription)
                    .map(summarized);
            }
            Command::Get { consumer, queue } => {
                return declarations::get(unit, parts, key(consumer), &queue).map(summarized);
            }
            Command::RetireConsumer(consumer) => consuming::retire(unit, parts, key(consumer)),
            Command::RemoveConsumer { consumer, seen } => consuming::remove(unit, parts, key(consumer), seen),
            Command::LimitLane { lane, prefetch } => {
                parts.consumers.limit_lane(&mut parts.queues, from, lane, prefetch)
            }
            Command::SetPrefetch { consumer, prefetch } => {
                parts.consumers.set_prefetch(unit, &mut parts.queues, key(consumer), prefetch);
            }
            Command::Pull { consumer, wait } => {
                parts.consumers.pull(unit, &mut parts.queues, key(consumer), wait)
            }

            Command::Begin(transaction) => clients.transactions.begin(unit, parts, from, transaction)?,
            Command::End { xid, command } => clients.transactions.end_work(unit, from, &xid, command),
            Command::Doom { transaction, reason } => {
                if let Some(key) = clients.transactions.key(from, &transaction) {
                    clients.transactions.doom(unit, parts, &key, reason);
                }
            }
            Command::Prepare(xid) => {
                return clients.end(unit, parts, from, request, Ending::Prepare(xid.detached()));
            }
            Command::Commit { transaction, one_phase } => {
                let key = match one_phase {
                    true => clients.transactions.take_key(from, &transaction),
                    false => clients.transactions.key(from, &transaction),
                };
                return clients.end(unit, parts, from, request, Ending::Commit { key, one_phase });
            }
            Command::Rollback(transaction) => clients.rollback(unit, parts, from, &transaction)?,
            Command::Recover => {
                let in_doubt = clients.transactions.in_doubt(Permissions::of(unit, parts, from));
                return Ok(Answer::Durably(Reply::InDoubt(in_doubt)));
            }
        }
        Ok(match request.id {
            None => Answer::Now,
            Some(_) if confirms_settlements => Answer::Settled,
            Some(_) => Answer::DONE,
        })
    }

    fn settle(self, consumer: ConsumerKey, span: Span, outcome: Outcome) -> Answer {
        let Self { from, request, unit, parts, clients, .. } = self;
        let is_browser = || parts.consumers.get(consumer).is_some_and(|consumer| consumer.is_browser());
        let mut answer = if request.id.is_some() { Answer::DONE } else { Answer::Now };
        let result = match outcome {
            _ if stale_batches::is_given_up(parts, consumer, span, &outcome) => {
                // The reply goes before the eviction, or the client would repeat the command after its reconnect.
                unit.finish(from, request, Ok(Reply::Done));
                answer = Answer::Later;
                Err(Stuck)
            }
            Outcome::Consumed(Some(id)) if !is_browser() => match clients.transactions.key(from, &id) {
                Some(key) => clients.transactions.acknowledge(unit, parts, &key, consumer, span),
                None => Ok(()),
            },
            outcome => {
                parts.postponed.begin_command();
                settlement::settle(unit, parts, consumer, span, outcome);
                if parts.settlements.has_any_of(from) {
                    answer = Answer::Settled;
                } else if parts.postponed.withhold_reply(unit, from, request) {
                    answer = Answer::Later;
                }
                Ok(())
            }
        };
        if let Err(Stuck) = result {
            clients.evict(unit, parts, from, "it keeps acknowledging messages that it no longer holds");
        }
        answer
    }

    fn change_topology(self, command: TopologyCommand) -> Result<Answer, Refusal> {
        let Self { from, request, unit, parts, purges, .. } = self;
        match command {
            TopologyCommand::DeclareExchange { name, options } => {
                parts.exchanges.declare(unit, &name, options)?
            }
            TopologyCommand::DeleteExchange { name, if_unused } => {
                parts.exchanges.delete(unit, name, if_unused)?;
                parts.room.reconsider();
            }
            TopologyCommand::Bind(binding) => parts.exchanges.bind(unit, &parts.queues, from, binding)?,
            TopologyCommand::Unbind(binding) => {
                parts.exchanges.unbind(unit, &parts.queues, from, &binding)?;
                parts.room.reconsider();
            }
            TopologyCommand::DeclareQueue { name, options } => {
                return declarations::declare(unit, parts, from, &name, options).map(summarized);
            }
            TopologyCommand::PurgeQueue { name } => {
                return Ok(purges.start(unit, from, request, parts.queues.existing(from, &name)?));
            }
            TopologyCommand::DeleteQueue { name, if_unused, if_empty } => {
                return declarations::delete(unit, parts, from, &name, if_unused, if_empty).map(summarized);
            }
        }
        Ok(Answer::DONE)
    }

    fn bridge(self, command: BridgeCommand) -> Result<Answer, Refusal> {
        let Self { from, request, unit, parts, clients, scheduler, .. } = self;
        match command {
            BridgeCommand::Transfer { transfer, message } => {
                let lane = inbound::lane(&transfer, &message.head);
                let send = Send::new(from, request, Origin::Bridge(Box::new(transfer)), message, unit.now());
                return clients.send(unit, parts, scheduler, lane, send);
            }
            BridgeCommand::Signal(signal) => {
                return links::signal(unit, parts, from, *signal).map(|()| Answer::Now);
            }
            BridgeCommand::Join(peering) => {
                let link = links::check_join(unit, parts, from, *peering)?;
                clients.evict_links(unit, parts, |old| old.key == link.key, "the bridge has connected again");
                links::join(unit, parts, from, link);
            }
            BridgeCommand::SetPaused { bridge, paused } => {
                let reason = "the bridge has been paused";
                clients.evict_links(unit, parts, |link| paused && link.peering.bridge == bridge, reason);
                parts.network.links.set_paused(unit, bridge, paused);
            }
            BridgeCommand::Resolve { bridge, peer, delivered } => {
                outbound::resolve(unit, parts, &bridge, &peer, delivered)?
            }
        }
        Ok(Answer::DONE)
    }
}
