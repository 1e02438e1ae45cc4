//! Decides where a message goes, whether it is logged, and whether there is room for it: once, for every source.
//!
//! | Source | A full queue | A full disk or index |
//! | --- | --- | --- |
//! | A client | Waits or is refused, by policy | Waits |
//! | A bridge | Waits | Waits |
//! | An operator's send | Is refused | Is refused |
//! | An operator's move or import | Is refused, even by a queue that would drop its oldest | Is refused |
//! | A will | Goes in | Is dropped |
//! | A commit | Goes in | Goes in |
//! | A due schedule | Waits | Waits for the index; see below for the disk |
//! | A dead letter | Goes in | Goes in the index; see below for the disk |
//!
//! Schedules and dead letters cannot simply wait for a full disk, since they may be what fills it. Nor can they simply
//! go in, since each writes an amendment. [`may_write_own`] lets through what it takes to keep consumers draining.

use std::collections::{BTreeMap, BTreeSet};

use super::access::Permissions;
use super::publishing::Plan;
use super::routing::{self, Target};
use super::{destinations, temporaries};
use crate::access::user_hash;
use crate::audit::Stamp;
use crate::command::ConnectionId;
use crate::entry::{Body, QueueId};
use crate::master::epoch::{Epoch, Unit};
use crate::master::parts::Parts;
use crate::master::parts::queues::Amount;
use crate::master::parts::room::Shortage;
use crate::message::{Envelope, HEAD_BYTES_MAX, Head, Home};
use crate::settings::WhenFull;
use crate::timetable::Timetable;
use crate::{Destination, DestinationKind, FormatLevel, Refusal};

/// What brokers may add to a message that was within the limit when it was sent.
const FORWARDING_BYTES: u64 = 64 * 1024;

/// What the broker may write of its own accord on a full disk, both between two checkpoints and ahead of consumers.
const ALLOWANCE_BYTES: u64 = 512 * 1024;
/// A larger index has rarer checkpoints, and the store keeps more room for it.
const ALLOWANCE_BYTES_PER_MESSAGE: u64 = 8;
/// On a full disk, a queue is kept supplied with this many messages beyond its consumers' prefetch.
const SUPPLY_MESSAGES: u64 = 32;
const SUPPLY_PREFETCH_MAX: u64 = 4096;
/// Messages that each take more than this to write are supplied one at a time.
const SUPPLY_BYTES_EACH_MAX: u64 = 4096;

#[derive(Clone, Copy)]
pub enum Source<'a> {
    Client {
        from: ConnectionId,
        /// It is refused, rather than given a new queue or dropped, if nothing takes it.
        mandatory: bool,
        transaction: Option<Uncommitted<'a>>,
    },
    /// It has been confirmed to its producer by another broker.
    Bridge,
    Operator,
    /// An operator takes it from one queue to another.
    Move,
    Import,
    Will {
        sender: &'a str,
    },
    /// It was admitted when it was sent, and is routed again now.
    Commit {
        sender: Option<&'a str>,
        /// The user of its transaction.
        owner: &'a str,
    },
    /// A schedule that is due, or a dead letter.
    Broker,
}

/// What admission needs to know of a send's transaction.
#[derive(Clone, Copy)]
pub struct Uncommitted<'a> {
    pub is_xa: bool,
    /// What it has sent to queues that refuse when full.
    pub sent_to: &'a BTreeMap<QueueId, Amount>,
}

pub struct Candidate<'a> {
    pub source: Source<'a>,
    pub head: &'a Head,
    pub size: u32,
    /// Set if its queues are settled already. Otherwise its head says where it goes.
    pub targets: Option<Vec<Target>>,
    /// Set if its body is stored already, or is on its way there. It then waits for nothing.
    pub stored: Option<Home>,
}

impl<'a> Candidate<'a> {
    pub fn new(source: Source<'a>, envelope: &'a Envelope) -> Self {
        Self { source, head: &envelope.head, size: envelope.size() as u32, targets: None, stored: None }
    }

    pub fn stored(source: Source<'a>, head: &'a Head, body: Body) -> Self {
        Self { source, head, size: body.size, targets: None, stored: Some(body.home) }
    }

    pub fn bound_for(self, targets: Vec<Target>) -> Self {
        Self { targets: Some(targets), ..self }
    }
}

pub struct Admitted {
    pub plan: Plan,
    pub home: Home,
    /// The queues of an exchange that are full, and that the message leaves out.
    pub refused: Vec<(QueueId, Refusal)>,
}

#[derive(Debug)]
pub enum NotAdmitted {
    Refused(Refusal),
    /// For a client or a bridge, [`Room`](crate::master::parts::room::Room) says when to try again.
    Short(Shortage),
}

impl From<Refusal> for NotAdmitted {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// Creates the queues that the message names, and stores nothing.
pub fn admit(unit: &mut Unit, parts: &mut Parts, mut candidate: Candidate) -> Result<Admitted, NotAdmitted> {
    let mut plan = match (candidate.targets.take(), candidate.source) {
        (Some(targets), _) => Plan::Queues(targets),
        (None, Source::Client { .. } | Source::Operator) => route_checked(unit, parts, &candidate)?,
        (None, _) => route_accepted(unit, parts, &candidate),
    };
    if matches!(candidate.source, Source::Commit { .. } | Source::Broker) {
        return Ok(Admitted { home: home(parts, &candidate, &plan), plan, refused: Vec::new() });
    }
    let (refused, full) = match &mut plan {
        Plan::Queues(targets) => check_queues(unit, parts, &candidate, targets)?,
        Plan::Schedule { .. } => Default::default(),
    };
    let home = home(parts, &candidate, &plan);
    if candidate.stored.is_none()
        && let Some(shortage) = shortage(unit, parts, &candidate, &plan, home, &full)
    {
        return Err(NotAdmitted::Short(shortage));
    }
    // A move by reference may write a new head.
    if matches!(candidate.source, Source::Move) && is_allowance_spent(unit, parts) {
        return Err(NotAdmitted::Short(Shortage::Disk));
    }
    Ok(Admitted { plan, home, refused })
}

/// [`admit`] for a commit, a due schedule or a dead letter, which nothing refuses.
pub fn admit_accepted(unit: &mut Unit, parts: &mut Parts, candidate: Candidate) -> Admitted {
    admit(unit, parts, candidate).expect("what the broker has accepted is admitted")
}

/// Who waits for a write of the broker's own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// A consumer, which may be the one that drains the disk.
    Settlement,
    Nobody,
}

/// Whether the broker may now put a dead letter or a due schedule in these queues, writing about `bytes` for each.
///
/// On a full disk it has an allowance from one checkpoint to the next, so that it writes no faster than disk can come
/// back. Within that it may get a little ahead of the consumers. Then it only supplies queues that are nearly empty.
pub fn may_write_own(
    epoch: &Epoch,
    parts: &Parts,
    urgency: Urgency,
    targets: impl IntoIterator<Item = QueueId>,
    bytes: u64,
) -> bool {
    if is_allowance_spent(epoch, parts) {
        return false;
    }
    if may_get_ahead(epoch, parts, urgency) {
        return true;
    }
    let is_supplied = |id| {
        let prefetch = parts.consumers.window(id).min(SUPPLY_PREFETCH_MAX);
        let supply = if bytes > SUPPLY_BYTES_EACH_MAX { 1 } else { SUPPLY_MESSAGES + prefetch };
        parts.queues.get(id).is_some_and(|queue| queue.contents.total.messages >= supply)
    };
    !targets.into_iter().any(is_supplied)
}

fn allowance(epoch: &Epoch, parts: &Parts) -> u64 {
    ALLOWANCE_BYTES + ALLOWANCE_BYTES_PER_MESSAGE * indexed(epoch, parts)
}

pub fn is_allowance_spent(epoch: &Epoch, parts: &Parts) -> bool {
    parts.room.written() >= allowance(epoch, parts)
}

/// Whether the broker may write for any queue, supplied or not. Half of the allowance is kept for settlements.
pub fn may_get_ahead(epoch: &Epoch, parts: &Parts, urgency: Urgency) -> bool {
    parts.room.debt() < allowance(epoch, parts) / if urgency == Urgency::Settlement { 1 } else { 2 }
}

/// Whether a due schedule of this size may go to the queue now. An empty queue takes one of any size.
pub fn takes_turn(epoch: &Epoch, parts: &Parts, id: QueueId, size: u32) -> bool {
    if let Some(queue) = parts.queues.get(id).filter(|queue| queue.contents.total.messages > 0) {
        let ((limit, when_full), total) = (queue.limit(), queue.contents.total + Amount::of(size));
        let rejects = queue.declaration().is_some_and(|it| it.rejects_publishes());
        if (when_full != WhenFull::DropOldest && total.exceeds(limit))
            || (rejects && (total - queue.contents.held).exceeds(queue.declared_limit()))
        {
            return false;
        }
    }
    may_write_own(epoch, parts, Urgency::Nobody, [id], 0)
}

/// Refuses a transaction whose queues have been deleted since it sent to them, if there is no room to make them again.
pub fn check_queues_fit(
    epoch: &Epoch,
    parts: &Parts,
    heads: impl Iterator<Item = Head>,
) -> Result<(), Refusal> {
    let (settings, mut missing) = (epoch.settings(), BTreeSet::new());
    for head in heads.filter(|head| head.route.is_none()) {
        let addressees = routing::addressees(settings, &head).unwrap_or_default();
        missing.extend(destinations::missing(parts, &addressees).into_iter().cloned());
    }
    destinations::check_room_for(epoch, parts, missing.len())
}

pub fn check_size(epoch: &Epoch, envelope: &Envelope) -> Result<(), Refusal> {
    let (size, limit) = (envelope.size(), epoch.settings().limits.message_bytes.min(1 << 30));
    let margin = if envelope.head.path.is_empty() { 0 } else { FORWARDING_BYTES };
    if envelope.head_bytes > HEAD_BYTES_MAX + margin as usize {
        return Err(Refusal::OverLimit(format!(
            "the message's headers and properties have {} bytes; the limit is {HEAD_BYTES_MAX}, so put large values \
             in its body",
            envelope.head_bytes
        )));
    }
    if size as u64 > limit + margin {
        return Err(Refusal::OverLimit(format!(
            "the message has {size} bytes; the broker's limit is {limit}"
        )));
    }
    Ok(())
}

/// How many more messages and schedules the index has room for.
pub fn index_room(epoch: &Epoch, parts: &Parts) -> u64 {
    epoch.settings().limits.index_entries().saturating_sub(indexed(epoch, parts))
}

fn indexed(epoch: &Epoch, parts: &Parts) -> u64 {
    parts.queues.messages() + epoch.durable().schedules().len() as u64
}

/// A send of this size has just been held for the shortage. Returns from which size on others would be too.
pub fn too_large(epoch: &Epoch, parts: &Parts, shortage: Shortage, is_forwarded: bool, size: usize) -> usize {
    let takes_no_more = |id| {
        parts.queues.get(id).is_some_and(|queue| queue.contents.total.messages >= queue.limit().0.messages)
    };
    match shortage {
        Shortage::Log if epoch.log_has_room() => usize::MAX,
        Shortage::Queue(id) if is_forwarded || !takes_no_more(id) => size,
        Shortage::Disk => usize::MAX,
        Shortage::Log | Shortage::Index | Shortage::Queue(_) => 0,
    }
}

/// All retained messages that match a session's new filter are enqueued together, even if that passes the session's
/// limit. The next filter may not take it further.
pub fn admit_retained(
    epoch: &Epoch,
    parts: &mut Parts,
    session: QueueId,
    count: usize,
) -> Result<(), Refusal> {
    let queue = &parts.queues[session];
    let (limit, when_full) = queue.limit();
    let text = match () {
        () if count == 0 => return Ok(()),
        () if count as u64 > index_room(epoch, parts) => {
            "there is no memory for the retained messages; consume some or raise limits.index_bytes"
        }
        () if when_full != WhenFull::DropOldest && queue.contents.total.exceeds(limit) => {
            "the session is past its policy's limit; acknowledge its messages and subscribe again"
        }
        () if !queue.durable => return Ok(()),
        () if !may_get_ahead(epoch, parts, Urgency::Settlement) => {
            "the disk has no room for the retained messages; consume some and subscribe again"
        }
        () => {
            parts.room.charge(count as u64, 0);
            return Ok(());
        }
    };
    Err(Refusal::OverLimit(text.to_owned()))
}

/// Routes a message whose sender can be told what is wrong with it.
fn route_checked(unit: &mut Unit, parts: &mut Parts, candidate: &Candidate) -> Result<Plan, Refusal> {
    let (head, (from, mandatory)) = match candidate.source {
        Source::Client { from, mandatory, .. } => (candidate.head, (Some(from), mandatory)),
        _ => (candidate.head, (None, false)),
    };
    let user = from.and_then(|from| Permissions::of(unit, parts, from));
    let timetable =
        Timetable::of(&head.properties).map_err(|error| Refusal::InvalidMessage(error.to_string()))?;
    let schedule = |unit: &Unit, parts: &Parts, timetable| {
        let client = from.map(|from| &parts.connections[from]);
        scheduled(unit, timetable, client.map_or("", |it| it.owner()), client.map(|it| &*it.sender))
    };
    let unroutable = || Err(Refusal::Unroutable(head.destination.clone()));
    if let Some(route) = &head.route {
        parts.exchanges.check_route(route)?;
        let targets = routing::follow_route(parts, route, head);
        user.map_or(Ok(()), |user| user.may_reach(&targets))?;
        if mandatory && targets.is_empty() {
            return unroutable();
        }
        return Ok(timetable.map_or(Plan::Queues(targets), |timetable| schedule(unit, parts, timetable)));
    }
    let mut addressees = routing::addressees(unit.settings(), head)?;
    user.map_or(Ok(()), |user| user.may_address(&addressees, mandatory))?;
    if mandatory {
        addressees.retain(|addressee| !addressee.kind.is_queue() || parts.queues.named(addressee).is_some());
    }
    let mut is_any_missing = false;
    for addressee in &addressees {
        if addressee.kind.is_temporary() {
            let resumed = from.is_some_and(|from| parts.connections[from].client.resumed);
            temporaries::check_addressee(unit, parts, addressee, resumed)?;
        } else if addressee.kind.is_queue() && parts.queues.named(addressee).is_none() {
            is_any_missing = true;
        }
    }
    if is_any_missing {
        destinations::check_room_for(unit, parts, destinations::missing(parts, &addressees).len())?;
    }
    parts.retained.check_room(unit, head)?;
    let plan = match timetable {
        None => Plan::Queues(targets(unit, parts, &addressees, candidate)),
        Some(timetable) => {
            // Its queues count against the limit from now on, while its sender can still be refused.
            for name in destinations::missing(parts, &addressees) {
                destinations::named_queue(unit, parts, name);
            }
            schedule(unit, parts, timetable)
        }
    };
    if mandatory && (addressees.is_empty() || matches!(&plan, Plan::Queues(targets) if targets.is_empty())) {
        return unroutable();
    }
    Ok(plan)
}

fn scheduled(epoch: &Epoch, timetable: Timetable, user: &str, sender: Option<&str>) -> Plan {
    let hash = |name: Option<&str>| name.filter(|_| epoch.level() > FormatLevel::FIRST).map_or(0, user_hash);
    let owner = hash(Some(user).filter(|user| timetable.repeats() && !user.is_empty()));
    Plan::Schedule { timetable, owner, sender: hash(sender) }
}

/// Routes a message that was accepted earlier, and so cannot be refused any more. A will and a listing of schedules
/// leave out the queues that there is no room to create. A commit and a due schedule have made sure of that room.
fn route_accepted(unit: &mut Unit, parts: &mut Parts, candidate: &Candidate) -> Plan {
    let head = candidate.head;
    if let (Source::Commit { owner, sender }, Ok(Some(timetable))) =
        (candidate.source, Timetable::of(&head.properties))
    {
        return scheduled(unit, timetable, owner, sender);
    }
    if let Some(route) = &head.route {
        return Plan::Queues(routing::follow_route(parts, route, head));
    }
    let mut addressees = routing::addressees(unit.settings(), head).unwrap_or_default();
    if !matches!(candidate.source, Source::Commit { .. }) {
        addressees.retain(|name| {
            name.kind != DestinationKind::Queue || destinations::checked_queue(unit, parts, name).is_ok()
        });
    }
    Plan::Queues(targets(unit, parts, &addressees, candidate))
}

/// Creates the queues among the addressees that do not exist. A temporary destination that has gone gets nothing.
fn targets(
    unit: &mut Unit,
    parts: &mut Parts,
    addressees: &[Destination],
    candidate: &Candidate,
) -> Vec<Target> {
    let (head, mut targets) = (candidate.head, Vec::new());
    for addressee in addressees {
        match addressee.kind {
            DestinationKind::Queue => {
                targets.push(Target::whole(destinations::named_queue(unit, parts, addressee)))
            }
            DestinationKind::TemporaryQueue => {
                targets.extend(parts.queues.named(addressee).map(Target::whole))
            }
            DestinationKind::Topic | DestinationKind::TemporaryTopic => {
                destinations::touch_topic(unit, parts, addressee);
                let sender = match candidate.source {
                    Source::Client { from, .. } => Some(&*parts.connections[from].sender),
                    Source::Will { sender } => Some(sender),
                    Source::Commit { sender, .. } => sender,
                    _ => None,
                };
                targets.extend(routing::subscribers(parts, addressee, head, sender));
                targets
                    .extend(parts.queues.fed_by(unit.settings(), addressee).into_iter().map(Target::whole));
                targets.extend(routing::outboxes(parts, addressee, head));
            }
        }
    }
    // A queue that is reached twice gets one copy.
    targets.sort();
    targets.dedup();
    targets
}

fn home(parts: &Parts, candidate: &Candidate, plan: &Plan) -> Home {
    let (head, queues) = (candidate.head, plan.targets().iter().map(|target| &parts.queues[target.queue]));
    let (may_be_retained, transaction) = match candidate.source {
        Source::Client { transaction, .. } => (true, transaction),
        Source::Operator | Source::Will { .. } => (true, None),
        _ => (false, None),
    };
    // A transaction's messages are routed again at commit, and an XA branch may have to outlive this master.
    let outlasts_master = transaction.is_some() || queues.clone().any(|queue| queue.durable);
    let is_logged = (head.persistent && outlasts_master)
        || transaction.is_some_and(|transaction| transaction.is_xa)
        || matches!(plan, Plan::Schedule { .. })
        || queues.clone().any(|queue| queue.options().is_some_and(|options| options.quorum))
        || (may_be_retained && head.is_to_be_retained());
    candidate.stored.unwrap_or(if is_logged { Home::Log } else { Home::Scratch })
}

/// The queues that refuse the message, and those that it must wait for.
type Lacking = (Vec<(QueueId, Refusal)>, Vec<QueueId>);

/// One queue that refuses fails the whole send. But outside a transaction a message for an exchange only leaves that
/// queue out of `targets`, and a resend leaves out those that had it then.
fn check_queues(
    epoch: &Epoch,
    parts: &Parts,
    candidate: &Candidate,
    targets: &mut Vec<Target>,
) -> Result<Lacking, Refusal> {
    let head = candidate.head;
    let may_be_partial =
        head.route.is_some() && matches!(candidate.source, Source::Client { transaction: None, .. });
    if let Some(key) = may_be_partial.then(|| Stamp::of_key(head)).flatten() {
        targets.retain(|target| !parts.duplicates.contains(epoch, key.in_queue(target.queue.0)));
    }
    let (mut refused, mut full) = (Vec::new(), Vec::new());
    for &Target { queue, .. } in targets.iter() {
        match has_room(parts, candidate, queue) {
            Ok(true) => {}
            Ok(false) => full.push(queue),
            Err(refusal) if may_be_partial => refused.push((queue, refusal)),
            Err(refusal) => return Err(refusal),
        }
    }
    if !refused.is_empty() {
        targets.retain(|target| refused.iter().all(|(queue, _)| *queue != target.queue));
    }
    Ok((refused, full))
}

/// False if the message must wait for the queue.
fn has_room(parts: &Parts, candidate: &Candidate, id: QueueId) -> Result<bool, Refusal> {
    let (queue, own) = (&parts.queues[id], Amount::of(candidate.size));
    let within = |amount: Amount, limit| match amount.excess_over(limit) {
        Some(limit) => Err(Refusal::Full { destination: queue.destination.clone(), limit }),
        None => Ok(true),
    };
    let ((limit, when_full), total) = (queue.limit(), queue.contents.total);
    let uncommitted = match candidate.source {
        Source::Will { .. } | Source::Commit { .. } | Source::Broker => return Ok(true),
        Source::Move | Source::Import => {
            return within(total + own, limit).and_then(|_| within(total + own, queue.declared_limit()));
        }
        Source::Client { transaction: Some(it), .. } => it.sent_to.get(&id).copied().unwrap_or_default(),
        Source::Client { .. } | Source::Operator | Source::Bridge => Amount::default(),
    };
    let is_forwarded = matches!(candidate.source, Source::Bridge);
    if let Some(declaration) = queue.declaration().filter(|it| it.rejects_publishes() && !is_forwarded) {
        let weight = Amount::of(declaration.body_weight(candidate.head).unwrap_or(candidate.size));
        within(total - queue.contents.held + uncommitted + weight, queue.declared_limit())?;
    }
    if queue.durable || when_full != WhenFull::DropOldest {
        within(own, limit)?;
    }
    match when_full {
        WhenFull::DropOldest => Ok(true),
        // What is on its way out does not count, or two full queues could each wait for the other.
        _ if is_forwarded => Ok(!(total + own - parts.network.transfers.in_transit(id)).exceeds(limit)),
        WhenFull::Refuse => within(total + uncommitted + own, limit),
        WhenFull::Block => Ok(!(total + own).exceeds(limit)),
    }
}

/// What the message lacks, if anything. `full` are the queues that it must wait for.
fn shortage(
    epoch: &Epoch,
    parts: &mut Parts,
    candidate: &Candidate,
    plan: &Plan,
    home: Home,
    full: &[QueueId],
) -> Option<Shortage> {
    let source = candidate.source;
    let is_transacted = matches!(source, Source::Client { transaction: Some(_), .. });
    if plan.targets().is_empty() && home == Home::Scratch && !is_transacted {
        return None;
    }
    let can_wait = matches!(source, Source::Client { .. } | Source::Bridge);
    let is_index_full = index_room(epoch, parts) == 0 && !matches!(source, Source::Move);
    // What the journal has taken is written whatever the disk says next, so it takes little at a time.
    let is_log_busy = can_wait && home == Home::Log && !epoch.log_has_room();
    // No consumer can drain a disk that retained messages have filled.
    let frees_disk = || {
        matches!(source, Source::Client { transaction: None, .. } | Source::Operator)
            && parts.retained.is_cleared_by(candidate.head)
    };
    let shortage = match () {
        () if parts.room.is_full(home) && !frees_disk() => Shortage::Disk,
        () if is_index_full => Shortage::Index,
        () if !full.is_empty() => Shortage::Queue(full[0]),
        () if is_log_busy => Shortage::Log,
        () => return None,
    };
    if can_wait {
        parts.room.wait(shortage, full);
    }
    Some(shortage)
}
