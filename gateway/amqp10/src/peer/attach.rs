//! How links come and go.

use fe2o3_amqp_types::definitions::{
    AmqpError, ConnectionError, Handle, ReceiverSettleMode, Role as Side, SenderSettleMode, SessionError,
};
use fe2o3_amqp_types::messaging::{Target, TargetArchetype};
use fe2o3_amqp_types::performatives::{Attach, Detach};
use fe2o3_amqp_types::transaction::{Coordinator, TxnCapability};
use ferrymq_core::command::{Command, ConsumerId, ProducerId, Reply, Seen};
use ferrymq_core::{Destination, DestinationKind, Refusal};

use super::consumer::{Consumer, bare};
use super::producer::{Addressee, Producer};
use super::session::HANDLE_MAX;
use super::{Link, LinkId, Peer, Role, Step};
use crate::Fault;
use crate::address::{self, Capabilities};

/// The core limits those that work. This also counts coordinators, and links that have been refused.
const LINKS_MAX: usize = 131_072;

/// What the broker's answer starts from. It holds no value of a type that the client may choose, since `serde_amqp`
/// panics on writing some, such as a map with a timestamp for a key. [`address::subscription`] sees to the filters of
/// a link on which the client receives.
fn echo(mut attach: Attach) -> Attach {
    if let Some(source) = &mut attach.source {
        source.dynamic_node_properties = None;
        source.default_outcome = source.default_outcome.as_ref().and_then(bare);
        if attach.role == Side::Sender {
            source.filter = None;
        }
    }
    if let Some(TargetArchetype::Target(target)) = attach.target.as_deref_mut() {
        target.dynamic_node_properties = None;
    }
    Attach {
        unsettled: None,
        incomplete_unsettled: false,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
        ..attach
    }
}

impl Peer {
    pub(super) fn attach(&mut self, channel: u16, attach: Attach) -> Result<(), Fault> {
        let (id, Handle(handle)) = (self.next_number(), attach.handle.clone());
        if handle > HANDLE_MAX {
            return Err(Fault::new(
                ConnectionError::FramingError,
                format!("the highest handle is {HANDLE_MAX}"),
            ));
        }
        if self.links.len() >= LINKS_MAX {
            let text = format!("a connection may have at most {LINKS_MAX} links");
            return Err(Fault::new(AmqpError::ResourceLimitExceeded, text));
        }
        if self.session(channel)?.links.insert(handle, id).is_some() {
            return Err(Fault::new(
                SessionError::HandleInUse,
                format!("a link has the handle {handle} already"),
            ));
        }
        self.links.insert(id, Link { channel, handle: Handle(handle), temporary: None, role: Role::Vacant });
        self.flush();
        let mut answer = echo(attach);
        if answer.role == Side::Sender {
            answer.role = Side::Receiver;
            self.attach_producer(id, answer);
        } else {
            answer.role = Side::Sender;
            answer.initial_delivery_count = Some(0);
            self.attach_consumer(id, answer);
        }
        Ok(())
    }

    /// Names a dynamic node, and gives the command that makes it.
    fn make_temporary(&mut self, id: LinkId, capabilities: &Capabilities) -> (String, Command) {
        let is_queue = address::kind(capabilities).is_queue();
        let kind = if is_queue { DestinationKind::TemporaryQueue } else { DestinationKind::TemporaryTopic };
        let destination = Destination::new(kind, format!("{}:{id}", self.terms.id));
        if let Some(link) = self.links.get_mut(&id) {
            link.temporary = Some(destination.clone());
        }
        (destination.to_string(), Command::CreateDestination(destination))
    }

    pub(super) fn delete_temporary(&mut self, id: LinkId) -> Option<Command> {
        self.links.get_mut(&id)?.temporary.take().map(Command::DeleteDestination)
    }

    fn attach_producer(&mut self, id: LinkId, mut answer: Attach) {
        let count = answer.initial_delivery_count.take().unwrap_or(0);
        answer.rcv_settle_mode = ReceiverSettleMode::First;
        answer.max_message_size = Some(self.terms.message_bytes_max as u64);
        let mut commands = Vec::new();
        let anonymous = || Box::new(TargetArchetype::Target(Target::default()));
        let addressee = match &mut **answer.target.get_or_insert_with(anonymous) {
            TargetArchetype::Coordinator(coordinator) => {
                use TxnCapability::{LocalTransactions, MultiSsnsPerTxn, MultiTxnsPerSsn};
                let capabilities = vec![LocalTransactions, MultiTxnsPerSsn, MultiSsnsPerTxn];
                *coordinator = Coordinator { capabilities: Some(capabilities.into()) };
                Addressee::Coordinator
            }
            TargetArchetype::Target(target) => {
                if target.dynamic {
                    let (address, command) = self.make_temporary(id, &target.capabilities);
                    target.address = Some(address);
                    commands.push(command);
                }
                let address = target.address.as_deref().filter(|address| !address.is_empty());
                let destination =
                    address.map(|it| address::destination(it, address::kind(&target.capabilities)));
                let name = format!("{}:1:{id}", self.terms.id);
                commands.push(Command::AddProducer {
                    producer: ProducerId(id),
                    name,
                    destination: destination.clone(),
                });
                Addressee::Node(destination)
            }
        };
        let producer = Producer::new(addressee, count, &answer.name);
        self.pause(Step::Attach(id, Box::new(answer), Role::Producer(producer)), commands);
    }

    fn attach_consumer(&mut self, id: LinkId, mut answer: Attach) {
        // A link without a source resumes the durable subscription of its name.
        let Some(source) = &mut answer.source else {
            let command = Command::FindSubscription { name: answer.name.clone() };
            return match self.terms.no_client_id.clone() {
                Some(refusal) => self.attached(id, answer, Err(refusal.into())),
                None => self.pause(Step::Find(id, Box::new(answer)), [command]),
            };
        };
        let mut commands = Vec::new();
        if source.dynamic {
            let (address, command) = self.make_temporary(id, &source.capabilities);
            source.address = Some(address);
            commands.push(command);
        }
        let mut subscription = match address::subscription(&answer.name, source) {
            Ok(subscription) => subscription,
            Err(fault) => return self.attached(id, answer, Err(fault)),
        };
        if let Some(refusal) = self.terms.no_client_id.clone().filter(|_| subscription.durable.is_some()) {
            return self.attached(id, answer, Err(refusal.into()));
        }
        subscription.name = format!("{}:1:{id}", self.terms.id);
        let is_settled = answer.snd_settle_mode == SenderSettleMode::Settled;
        let bytes_max = answer.max_message_size.take().filter(|&size| size != 0);
        let consumer = Consumer::new(&subscription, is_settled, source.default_outcome.clone(), bytes_max);
        commands
            .push(Command::AddConsumer { consumer: ConsumerId(id), subscription: Box::new(subscription) });
        self.pause(Step::Attach(id, Box::new(answer), Role::Consumer(Box::new(consumer))), commands);
    }

    pub(super) fn found(&mut self, id: LinkId, mut answer: Attach, result: Result<Reply, Refusal>) {
        match result {
            Ok(Reply::Subscription { topic, selector, no_local }) => {
                answer.source = Some(Box::new(address::durable_source(&topic, selector, no_local)));
                self.attach_consumer(id, answer);
            }
            other => {
                let refusal =
                    other.err().unwrap_or(Refusal::InvalidDestination("no such subscription".into()));
                self.attached(id, answer, Err(refusal.into()));
            }
        }
    }

    /// A refusal is an attach without the terminus, and then a detach with the reason.
    pub(super) fn attached(&mut self, id: LinkId, mut answer: Attach, result: Result<Role, Fault>) {
        let Some(link) = self.links.get_mut(&id) else { return };
        match result {
            Ok(role) => {
                link.role = role;
                self.output.frame(link.channel, &answer);
                self.renew_credit(id);
            }
            Err(fault) => {
                if answer.role == Side::Sender {
                    answer.source = None
                } else {
                    answer.target = None
                }
                self.output.frame(link.channel, &answer);
                self.send_detach(id, fault);
            }
        }
    }

    /// The broker ends a link that works. Its handle stays taken until the client has detached it too.
    pub(super) fn expel(&mut self, id: LinkId, fault: Fault) {
        if self.links.get(&id).is_some_and(|link| !matches!(link.role, Role::Vacant)) {
            self.vacate(id, Seen::Unknown).into_iter().for_each(|command| self.tell(command));
            self.send_detach(id, fault);
        }
    }

    fn send_detach(&mut self, id: LinkId, fault: Fault) {
        self.flush_accepted();
        self.delete_temporary(id).into_iter().for_each(|command| self.tell(command));
        if let Some(link) = self.links.get(&id) {
            let detach = Detach { handle: link.handle.clone(), closed: true, error: Some(fault.into()) };
            self.output.frame(link.channel, &detach);
        }
    }

    /// Takes the link's part from it, and gives the commands that end that in the core.
    pub(super) fn vacate(&mut self, id: LinkId, seen: Seen) -> Vec<Command> {
        self.pass_on_settlements(id);
        let Some(link) = self.links.get_mut(&id) else { return Vec::new() };
        let channel = link.channel;
        match std::mem::replace(&mut link.role, Role::Vacant) {
            Role::Producer(producer) => self.remove_producer(id, producer),
            Role::Consumer(consumer) => vec![self.remove_consumer(id, channel, &consumer, seen)],
            Role::Vacant => Vec::new(),
        }
    }

    pub(super) fn detach(&mut self, channel: u16, detach: &Detach) -> Result<(), Fault> {
        let id = self.session(channel)?.link(&detach.handle)?;
        self.flush();
        let durable = match self.links.get(&id).map(|link| &link.role) {
            Some(Role::Consumer(consumer)) => consumer.durable.clone(),
            Some(Role::Producer(_)) => None,
            // This answers the broker's own detach.
            _ => {
                self.forget_link(channel, &detach.handle);
                return Ok(());
            }
        };
        let seen = if self.terms.settles_what_was_seen { Seen::None } else { Seen::Unknown };
        let mut commands = self.vacate(id, seen);
        commands.extend(durable.filter(|_| detach.closed).map(|name| Command::Unsubscribe { name }));
        commands.extend(self.delete_temporary(id));
        self.pause(Step::Detach { channel, handle: detach.handle.clone(), closed: detach.closed }, commands);
        Ok(())
    }

    pub(super) fn detached(
        &mut self,
        channel: u16,
        handle: Handle,
        closed: bool,
        result: Result<Reply, Refusal>,
    ) {
        self.forget_link(channel, &handle);
        self.output
            .frame(channel, &Detach { handle, closed, error: result.err().map(|it| Fault::from(it).into()) });
    }

    fn forget_link(&mut self, channel: u16, Handle(handle): &Handle) {
        if let Some(id) = self.sessions.get_mut(&channel).and_then(|session| session.links.remove(handle)) {
            self.links.remove(&id);
        }
    }
}
