//! Fires scheduled messages, and carries out the commands that list and cancel them.
//!
//! A schedule is durable state. A turn is one unit of records that publishes the message and moves the schedule on,
//! so it happens once whenever the master dies. One round of turns is under way at a time, which keeps their order.

use std::collections::VecDeque;
use std::ops::Bound;
use std::time::Duration;

use ferrymq_proto::record::{self as pb, record::Kind};

use super::epoch::{Epoch, Unit, Waiter};
use super::parts::Parts;
use super::rules::admission::{self, Candidate, Source};
use super::rules::publishing;
use crate::durable::{Schedule, ScheduleKey};
use crate::entry::{Body, Entry};
use crate::job::Job;
use crate::message::{Amendment, Head, Home, Properties, Value};
use crate::timetable::{SchedulerAction, Timetable, Turn, job_hash, whole_number};
use crate::{Destination, Refusal, Sequence, Timestamp};

const ROUND_SCHEDULES: usize = 512;
const ROUND_BYTES: u64 = 8 << 20;
/// Between rounds that repeat something while the disk is full. They cannot stop: schedules may be what fills it.
const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);
const LISTINGS_MAX: usize = 64;

#[derive(Default)]
pub struct Scheduler {
    round: Round,
    /// Commands that wait for a commit. No round runs meanwhile: it could revive what they cancel, or miss what
    /// was scheduled just before them.
    commands: usize,
    listings: VecDeque<Listing>,
    listed_last: bool,
    paused_until: Timestamp,
}

#[derive(Default)]
enum Round {
    #[default]
    None,
    ReadingToFire,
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

    /// Turns wait while messages alone fill the index.
    fn next_turn(&self, epoch: &Epoch, parts: &Parts) -> Option<Timestamp> {
        let (&(due, _), _) = epoch.durable().schedules().first_key_value()?;
        (parts.queues.messages() < epoch.settings().limits.index_entries())
            .then(|| due.max(self.paused_until))
    }

    pub fn next_round(&self, epoch: &Epoch, parts: &Parts) -> Option<Timestamp> {
        let next = if self.listings.is_empty() { self.next_turn(epoch, parts) } else { Some(epoch.now()) };
        next.filter(|_| self.is_idle())
    }

    /// Starts to read the next round, if one is due.
    pub fn run(&mut self, unit: &mut Unit, parts: &Parts) {
        let now = unit.now();
        if self.next_round(unit, parts).is_none_or(|at| at > now) {
            return;
        }
        // Listings and turns alternate, so that neither holds up the other.
        let may_list = !self.listed_last || self.next_turn(unit, parts).is_none_or(|at| at > now);
        let listing = if may_list { self.listings.pop_front() } else { None };
        self.listed_last = listing.is_some();
        let due = (Bound::Unbounded, Bound::Included((now, Sequence(u64::MAX))));
        let (mut round, mut bytes) = (Vec::new(), 0);
        for (&key, schedule) in unit.durable().schedules().range(listing.as_ref().map_or(due, |it| it.rest)) {
            if round.len() == ROUND_SCHEDULES || bytes >= ROUND_BYTES {
                break;
            }
            bytes += u64::from(schedule.size);
            round.push((key, schedule.body(key).locator()));
        }
        self.round = listing.map_or(Round::ReadingToFire, Round::ReadingToList);
        unit.start_job(Job::schedules(round));
    }

    /// The round has been read. Each of its messages is a unit of its own.
    pub fn read(
        &mut self,
        epoch: &mut Epoch,
        parts: &mut Parts,
        keys: &[ScheduleKey],
        heads: Vec<(ScheduleKey, Head)>,
    ) {
        let round = std::mem::replace(&mut self.round, Round::Committing);
        let is_undisturbed = self.commands == 0;
        for (key, head) in heads.into_iter().filter(|_| is_undisturbed) {
            let Some(&schedule) = epoch.durable().schedules().get(&key) else { continue };
            match &round {
                Round::ReadingToList(listing) => {
                    list(&mut epoch.unit(), parts, schedule.body(key), head, listing)
                }
                _ => self.fire(&mut epoch.unit(), parts, key, schedule, head),
            }
        }
        if let (Round::ReadingToList(mut listing), Some(&last)) = (round, keys.last()) {
            if is_undisturbed {
                listing.rest.0 = Bound::Excluded(last);
            }
            self.listings.push_back(listing);
        }
        epoch.unit().urgently(Waiter::RoundCommitted);
    }

    fn fire(&mut self, unit: &mut Unit, parts: &mut Parts, key: ScheduleKey, schedule: Schedule, head: Head) {
        let (timetable, now) = (Timetable::of(&head.properties).unwrap_or_default(), unit.now());
        unit.write(Kind::Unschedule(schedule.record(key)));
        let fired = Turn { due: key.0, repeats_left: schedule.repeats_left };
        if let Some(Turn { due, repeats_left }) = timetable.as_ref().and_then(|table| table.after(fired, now))
        {
            unit.write(Kind::Schedule(Schedule { repeats_left, ..schedule }.record((due, key.1))));
            if parts.room.is_full(Home::Log) {
                self.paused_until = now + FULL_DISK_PAUSE;
            }
        }
        // Its time to live starts now.
        let ttl = head.route.as_ref().and_then(|route| route.ttl);
        let life = head.timestamp.zip(head.expires).map(|(sent, expires)| expires.since(sent));
        let amendment = Amendment {
            id: timetable.is_some_and(|timetable| timetable.repeats()).then(|| unit.new_message_id()),
            timestamp: life.filter(|_| ttl.is_none()).map(|_| now),
            expires: ttl.or(life).map(|life| Some(now + life)),
            remove_properties: Timetable::PROPERTIES.map(str::to_owned).into(),
            ..Amendment::default()
        };
        publish(unit, parts, schedule.body(key), head, amendment);
    }
}

fn list(unit: &mut Unit, parts: &mut Parts, body: Body, mut head: Head, listing: &Listing) {
    // The copy goes to whoever asked, not through the message's exchange.
    head.route = None;
    let (id, destination) = (Some(unit.new_message_id()), Some(listing.reply_to.clone()));
    publish(
        unit,
        parts,
        body,
        head,
        Amendment { id, destination, expires: Some(None), ..Amendment::default() },
    );
}

fn publish(unit: &mut Unit, parts: &mut Parts, body: Body, mut head: Head, mut amendment: Amendment) {
    amendment.set_properties =
        Properties(vec![(Timetable::JOB_ID.to_owned(), Value::Text(head.id.to_string()))]);
    amendment.clone().apply(&mut head);
    let targets = admission::admit_accepted(unit, parts, Candidate::stored(Source::Broker, &head, body))
        .plan
        .into_targets();
    publishing::publish(unit, parts, &head, Entry::new(&head, body, unit.now()), targets, Some(&amendment));
}
