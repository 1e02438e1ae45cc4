//! Fires scheduled messages, and carries out the commands that list and cancel them.
//!
//! A schedule is durable state. A turn is one unit of records that publishes the message and moves the schedule on,
//! so it happens once whenever the master dies. One round of turns is under way at a time, which keeps their order.
//! A turn that its queues have no room for waits among the [`Overdue`].

mod overdue;

use std::collections::{HashMap, VecDeque};
use std::ops::Bound;
use std::time::Duration;

use ferrymq_proto::record::{self as pb, record::Kind};

use super::epoch::{Epoch, Unit, Waiter};
use super::parts::Parts;
use super::rules::access::Permissions;
use super::rules::admission::{self, Candidate, Source, Urgency};
use super::rules::routing::{self, Target};
use super::rules::{destinations, publishing};
use crate::access::user_hash;
use crate::durable::{FIRST_KEY, Schedule, ScheduleKey};
use crate::entry::{Body, Entry};
use crate::job::Job;
use crate::message::{Amendment, Head, Locator, Properties, Value};
use crate::timetable::{SchedulerAction, Timetable, Turn, job_hash, whole_number};
use crate::{Destination, Refusal, Sequence, Timestamp};
use overdue::{Obstacle, Overdue};

const ROUND_SCHEDULES: usize = 512;
const ROUND_BYTES: u64 = 8 << 20;
/// Between two looks at whether what the overdue schedules wait for has come.
const RETRY_INTERVAL: Duration = Duration::from_millis(20);
/// After a listing has found no room on the disk.
const LISTING_PAUSE: Duration = Duration::from_millis(100);
const LISTINGS_MAX: usize = 64;

#[derive(Default)]
pub struct Scheduler {
    round: Round,
    /// Commands that wait for a commit. No round runs meanwhile: it could revive what they cancel, or miss what
    /// was scheduled just before them.
    commands: usize,
    listings: VecDeque<Listing>,
    listed_last: bool,
    /// No listing goes on before this.
    list_at: Timestamp,
    /// Every schedule before this key is overdue, or in the present round.
    fresh_from: ScheduleKey,
    overdue: Overdue,
    retry_at: Timestamp,
    retried_last: bool,
}

#[derive(Default)]
enum Round {
    #[default]
    None,
    /// With what its schedules have waited for, if they are overdue.
    ReadingToFire(Option<Obstacle>),
    ReadingToList(Listing),
    Committing,
}

/// A request to be sent a copy of each scheduled message.
struct Listing {
    reply_to: Destination,
    rest: (Bound<ScheduleKey>, Bound<ScheduleKey>),
}

impl Scheduler {
    /// Whether durable state is the whole truth about the schedules, but for new ones.
    pub fn is_idle(&self) -> bool {
        matches!(self.round, Round::None) && self.commands == 0
    }

    /// Takes effect at once, even inside a transaction, as on Classic.
    pub fn command(&mut self, unit: &mut Unit, head: &Head) -> Result<(), Refusal> {
        let time = |name| head.properties.get(name).and_then(whole_number).map(|time| time.max(0) as u64);
        let (from, to) = time("ACTION_START_TIME").zip(time("ACTION_END_TIME")).unwrap_or((0, u64::MAX));
        match (head.scheduler_action(), head.properties.get(Timetable::JOB_ID), &head.reply_to) {
            (Some(SchedulerAction::RemoveAll), ..) => {
                unit.write(Kind::CancelSchedules(pb::CancelSchedules { from, to, job: None }));
            }
            (Some(SchedulerAction::Remove), Some(Value::Text(id)), _) => {
                let job = Some(job_hash(id));
                unit.write(Kind::CancelSchedules(pb::CancelSchedules { from: 0, to: u64::MAX, job }));
            }
            (Some(SchedulerAction::Browse), ..) if self.listings.len() >= LISTINGS_MAX => {
                return Err(Refusal::OverLimit(
                    "too many listings of schedules are under way; try again".to_owned(),
                ));
            }
            (Some(SchedulerAction::Browse), _, Some(reply_to)) => {
                let ends = [(Timestamp(from), Sequence(0)), (Timestamp(to), Sequence(u64::MAX))];
                let listing = Listing { reply_to: reply_to.clone(), rest: ends.map(Bound::Included).into() };
                self.listings.extend((from <= to).then_some(listing));
            }
            _ => {
                let text = "AMQ_SCHEDULER_ACTION must be BROWSE with a JMSReplyTo, REMOVE with a scheduledJobId, or REMOVEALL";
                return Err(Refusal::InvalidMessage(text.to_owned()));
            }
        }
        self.pause_until_committed(unit);
        Ok(())
    }

    /// The unit may have cancelled schedules.
    pub fn pause_until_committed(&mut self, unit: &mut Unit) {
        self.commands += 1;
        unit.urgently(Waiter::SchedulerCommanded);
    }

    pub fn command_committed(&mut self) {
        self.commands -= 1;
    }

    pub fn round_committed(&mut self) {
        self.round = Round::None;
    }

    /// A schedule has been committed. Rounds may have passed its time already.
    pub fn scheduled(&mut self, key: ScheduleKey) {
        self.fresh_from = self.fresh_from.min(key);
    }

    /// Has every overdue schedule judged afresh.
    pub fn reconsider(&mut self) {
        self.overdue = Overdue::default();
        self.fresh_from = FIRST_KEY;
    }

    /// When the first schedule is due that has not been found overdue.
    fn next_due(&self, epoch: &Epoch) -> Option<Timestamp> {
        epoch.durable().schedules().range(self.fresh_from..).next().map(|(&(due, _), _)| due)
    }

    /// Turns wait while messages alone fill the index, and on a full disk for the next checkpoint.
    fn next_turn(&self, epoch: &Epoch, parts: &Parts) -> Option<Timestamp> {
        if epoch.durable().schedules().len() == 0 && self.overdue.len() == 0 {
            return None;
        }
        let retry = self.overdue.needs_looking_at().then_some(self.retry_at);
        let has_room = parts.queues.messages() < epoch.settings().limits.index_entries()
            && !admission::is_allowance_spent(epoch, parts);
        self.next_due(epoch).into_iter().chain(retry).min().filter(|_| has_room)
    }

    pub fn next_round(&self, epoch: &Epoch, parts: &Parts) -> Option<Timestamp> {
        let listing = (!self.listings.is_empty()).then_some(self.list_at);
        self.next_turn(epoch, parts).into_iter().chain(listing).min().filter(|_| self.is_idle())
    }

    /// Starts to read the next round, if one is due.
    pub fn run(&mut self, unit: &mut Unit, parts: &Parts) {
        let now = unit.now();
        if self.next_round(unit, parts).is_none_or(|at| at > now) {
            return;
        }
        // Listings and turns alternate, so that neither holds up the other.
        let may_list = !self.listed_last || self.next_turn(unit, parts).is_none_or(|at| at > now);
        let listing = if may_list && self.list_at <= now { self.listings.pop_front() } else { None };
        self.listed_last = listing.is_some();
        let (round, schedules) = match listing {
            Some(listing) => {
                let schedules = round_of(unit.durable().schedules().range(listing.rest));
                (Round::ReadingToList(listing), schedules)
            }
            None => {
                let Some((obstacle, schedules)) = self.choose_turns(unit, parts) else { return };
                (Round::ReadingToFire(obstacle), schedules)
            }
        };
        self.round = round;
        unit.start_job(Job::schedules(schedules));
    }

    /// Overdue and fresh schedules alternate, so that neither hold up the others.
    fn choose_turns(&mut self, epoch: &Epoch, parts: &Parts) -> Option<(Option<Obstacle>, Reading)> {
        let (schedules, now) = (epoch.durable().schedules(), epoch.now());
        if self.overdue.len() > 2 * schedules.len() {
            // Most of them have been cancelled.
            self.reconsider();
        }
        let is_due = self.next_due(epoch).is_some_and(|due| due <= now);
        let may_retry = self.retry_at <= now && !(is_due && self.retried_last);
        self.retried_last = may_retry;
        if may_retry {
            self.retry_at = now + RETRY_INTERVAL;
            if let Some((obstacle, keys)) = self.overdue.next_cleared(epoch, parts) {
                for &key in keys.iter().filter(|key| schedules.get(key).is_none()) {
                    self.overdue.remove(&obstacle, key);
                    self.retry_at = now;
                }
                let round = round_of(keys.iter().filter_map(|key| Some((key, schedules.get(key)?))));
                return Some((Some(obstacle), round));
            }
        }
        let round = round_of(schedules.range(self.fresh_from..=(now, Sequence(u64::MAX))));
        let &((due, body), _) = round.last()?;
        self.fresh_from = (due, Sequence(body.0 + 1));
        Some((None, round))
    }

    /// The round has been read. Each of its messages is a unit of its own.
    pub fn read(
        &mut self,
        epoch: &mut Epoch,
        parts: &mut Parts,
        keys: &[ScheduleKey],
        heads: Vec<(ScheduleKey, Head)>,
    ) {
        let is_undisturbed = self.commands == 0;
        match std::mem::replace(&mut self.round, Round::Committing) {
            Round::ReadingToList(mut listing) => {
                let mut rest = keys
                    .last()
                    .map(|&last| if is_undisturbed { Bound::Excluded(last) } else { listing.rest.0 });
                for (key, head) in heads.into_iter().filter(|_| is_undisturbed) {
                    let Some(&schedule) = epoch.durable().schedules().get(&key) else { continue };
                    if !list(&mut epoch.unit(), parts, schedule.body(key), head, &listing) {
                        rest = Some(Bound::Included(key));
                        self.list_at = epoch.now() + LISTING_PAUSE;
                        break;
                    }
                }
                if let Some(rest) = rest {
                    listing.rest.0 = rest;
                    self.listings.push_back(listing);
                }
            }
            Round::ReadingToFire(waited_for) => self.fire_all(epoch, parts, waited_for, heads),
            Round::None | Round::Committing => {}
        }
        epoch.unit().urgently(Waiter::RoundCommitted);
    }

    fn fire_all(
        &mut self,
        epoch: &mut Epoch,
        parts: &mut Parts,
        waited_for: Option<Obstacle>,
        heads: Vec<(ScheduleKey, Head)>,
    ) {
        let mut owners = Owners::new();
        for (key, head) in heads {
            if self.commands > 0 || admission::is_allowance_spent(epoch, parts) {
                // The rest are for a later round.
                if waited_for.is_none() {
                    self.scheduled(key);
                }
                return;
            }
            if let Some(obstacle) = &waited_for {
                self.overdue.remove(obstacle, key);
            }
            let Some(&schedule) = epoch.durable().schedules().get(&key) else { continue };
            let unit = &mut epoch.unit();
            if !may_repeat(unit, parts, &mut owners, schedule.owner, &head) {
                if self.overdue.add(Obstacle::Rights, key) {
                    tracing::warn!(job = %head.id, "a schedule does not repeat while its user may not send it");
                }
                continue;
            }
            match self.fire(unit, parts, key, schedule, head) {
                Ok(()) if waited_for.is_some() => self.retry_at = unit.now(),
                Ok(()) => {}
                Err(obstacle) => drop(self.overdue.add(obstacle, key)),
            }
        }
    }

    /// The queues that the turn goes to, if all of them can take it now.
    fn admit(
        &self,
        unit: &mut Unit,
        parts: &mut Parts,
        key: ScheduleKey,
        schedule: Schedule,
        head: &Head,
    ) -> Result<Vec<Target>, Obstacle> {
        if head.route.is_none() {
            let addressees = routing::addressees(unit.settings(), head).unwrap_or_default();
            let missing = destinations::missing(parts, &addressees);
            if let Some(&first) = missing.first()
                && destinations::check_room_for(unit, parts, missing.len()).is_err()
            {
                return Err(Obstacle::Missing(first.clone(), missing.len()));
            }
        }
        let body = schedule.body(key);
        let mut targets = targets(unit, parts, body, head);
        targets.retain(|target| {
            let excluded = parts.queues[target.queue].filter().and_then(|it| it.except_from.as_deref());
            excluded.is_none_or(|sender| user_hash(sender) != schedule.sender)
        });
        for &Target { queue, .. } in &targets {
            if self.overdue.is_behind_another(queue, key)
                || !admission::takes_turn(unit, parts, queue, body.size)
            {
                return Err(Obstacle::Queue(queue));
            }
        }
        Ok(targets)
    }

    fn fire(
        &self,
        unit: &mut Unit,
        parts: &mut Parts,
        key: ScheduleKey,
        schedule: Schedule,
        mut head: Head,
    ) -> Result<(), Obstacle> {
        let (timetable, now) = (Timetable::of(&head.properties).unwrap_or_default(), unit.now());
        // Its time to live starts now.
        let ttl = head.route.as_ref().and_then(|route| route.ttl);
        let life = head.timestamp.zip(head.expires).map(|(sent, expires)| expires.since(sent));
        let amendment = Amendment {
            id: timetable.as_ref().is_some_and(Timetable::repeats).then(|| unit.new_message_id()),
            timestamp: life.filter(|_| ttl.is_none()).map(|_| now),
            expires: ttl.or(life).map(|life| Some(now + life)),
            remove_properties: Timetable::PROPERTIES.map(str::to_owned).into(),
            ..Amendment::default()
        };
        let (body, amendment) = (schedule.body(key), amend(&mut head, amendment));
        let targets = self.admit(unit, parts, key, schedule, &head)?;

        unit.write(Kind::Unschedule(schedule.record(key)));
        let fired = Turn { due: key.0, repeats_left: schedule.repeats_left };
        if let Some(Turn { due, repeats_left }) = timetable.and_then(|table| table.after(fired, now)) {
            publishing::schedule(unit, (due, key.1), Schedule { repeats_left, ..schedule });
            parts.room.charge(1, 0);
        }
        publishing::publish(unit, parts, &head, Entry::new(&head, body, now), targets, Some(&amendment));
        Ok(())
    }
}

/// The schedules of one round, and where their messages lie.
type Reading = Vec<(ScheduleKey, Locator)>;

fn round_of<'a>(schedules: impl Iterator<Item = (&'a ScheduleKey, &'a Schedule)>) -> Reading {
    let (mut round, mut bytes) = (Vec::new(), 0);
    for (&key, schedule) in schedules {
        if round.len() == ROUND_SCHEDULES || bytes >= ROUND_BYTES {
            break;
        }
        bytes += u64::from(schedule.size);
        round.push((key, schedule.body(key).locator()));
    }
    round
}

/// The users that a round has looked up, by their hashes. `None` is one who does not exist.
type Owners = HashMap<u64, Option<String>>;

fn may_repeat(epoch: &Epoch, parts: &Parts, owners: &mut Owners, owner: u64, head: &Head) -> bool {
    let access = &epoch.settings().access;
    if owner == 0 || !access.has_users() {
        return true;
    }
    let user = owners.entry(owner).or_insert_with(|| access.user_by_hash(owner).map(str::to_owned));
    user.as_ref()
        .is_some_and(|user| Permissions::of_user(epoch, parts, user).is_none_or(|user| user.may_repeat(head)))
}

/// False if the copy must wait for room on the disk.
fn list(unit: &mut Unit, parts: &mut Parts, body: Body, mut head: Head, listing: &Listing) -> bool {
    // The copy goes to whoever asked, not through the message's exchange.
    head.route = None;
    let (id, destination) = (Some(unit.new_message_id()), Some(listing.reply_to.clone()));
    let amendment =
        amend(&mut head, Amendment { id, destination, expires: Some(None), ..Amendment::default() });
    let targets = targets(unit, parts, body, &head);
    let queues = targets.iter().map(|target| target.queue);
    let has_room = admission::may_write_own(unit, parts, Urgency::Nobody, queues, 0);
    if has_room {
        publishing::publish(
            unit,
            parts,
            &head,
            Entry::new(&head, body, unit.now()),
            targets,
            Some(&amendment),
        );
    }
    has_room
}

/// Adds the job's id to the amendment, and applies that to the head.
fn amend(head: &mut Head, mut amendment: Amendment) -> Amendment {
    amendment.set_properties =
        Properties(vec![(Timetable::JOB_ID.to_owned(), Value::Text(head.id.to_string()))]);
    amendment.clone().apply(head);
    amendment
}

fn targets(unit: &mut Unit, parts: &mut Parts, body: Body, head: &Head) -> Vec<Target> {
    admission::admit_accepted(unit, parts, Candidate::stored(Source::Broker, head, body)).plan.into_targets()
}
