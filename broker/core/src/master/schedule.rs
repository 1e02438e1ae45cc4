//! Scheduled messages, and the commands that list and cancel them.
//!
//! A schedule is durable state. A turn is one unit of records that publishes the message and moves the schedule on,
//! so it happens once whenever the master dies. One round of turns is under way at a time, which keeps their order.

use std::collections::VecDeque;
use std::ops::Bound;
use std::time::Duration;

use ferrymq_proto::record::{self as pb, record::Kind};
use xxhash_rust::xxh3::xxh3_64;

use super::job::Job;
use super::{Master, Waiter};
use crate::durable::{Schedule, ScheduleKey};
use crate::entry::{Body, Entry};
use crate::message::{Amendment, Head, Properties, Value};
use crate::timetable::{Timetable, Turn, whole_number};
use crate::{Destination, Refusal, Sequence, Timestamp};

pub(super) const MANAGEMENT_TOPIC: &str = "ActiveMQ.Scheduler.Management";
pub(super) const ACTION: &str = "AMQ_SCHEDULER_ACTION";
const ROUND_SCHEDULES: usize = 512;
const ROUND_BYTES: u64 = 8 << 20;
/// Between rounds that repeat something while the disk is full. They cannot stop: schedules may be what fills it.
const FULL_DISK_PAUSE: Duration = Duration::from_secs(1);
const LISTINGS_MAX: usize = 64;

#[derive(Default)]
pub(super) struct Scheduler {
    /// A round is being read or committed.
    pub busy: bool,
    /// Commands that wait for a commit. No round runs meanwhile: it could revive what they cancel, or miss what
    /// was scheduled just before them.
    pub commands: usize,
    listings: VecDeque<Listing>,
    listed_last: bool,
    paused_until: Timestamp,
}

/// A request to be sent a copy of each scheduled message.
pub(super) struct Listing {
    reply_to: Destination,
    rest: (Bound<ScheduleKey>, Bound<ScheduleKey>),
}

pub(super) enum Purpose {
    Fire,
    List(Listing),
}

pub(super) fn is_scheduler_command(head: &Head) -> bool {
    &*head.destination.name == MANAGEMENT_TOPIC
}

fn job_hash(id: &str) -> u64 {
    xxh3_64(id.as_bytes())
}

impl Master {
    pub(super) fn schedule(&mut self, head: &Head, body: Body, timetable: &Timetable) {
        let Turn { due, repeats_left } = timetable.first(self.now);
        let schedule = Schedule { size: body.size, repeats_left, job: job_hash(&head.id.to_string()) };
        self.journal.write(Kind::Schedule(schedule.record((due, body.id))));
    }

    /// Takes effect at once, even inside a transaction, as on Classic.
    pub(super) fn command_scheduler(&mut self, head: &Head) -> Result<(), Refusal> {
        let text = |name| {
            if let Some(Value::Text(text)) = head.properties.get(name) { Some(text.as_str()) } else { None }
        };
        let time = |name| head.properties.get(name).and_then(whole_number).map(|time| time.max(0) as u64);
        let (from, to) = time("ACTION_START_TIME").zip(time("ACTION_END_TIME")).unwrap_or((0, u64::MAX));
        let cancel = match (text(ACTION), text(Timetable::JOB_ID), &head.reply_to) {
            (Some("REMOVEALL"), ..) => Some(pb::CancelSchedules { from, to, job: None }),
            (Some("REMOVE"), Some(id), _) => {
                Some(pb::CancelSchedules { from: 0, to: u64::MAX, job: Some(job_hash(id)) })
            }
            (Some("BROWSE"), ..) if self.scheduler.listings.len() == LISTINGS_MAX => {
                return Err(Refusal::OverLimit(
                    "too many listings of schedules are under way; try again".to_owned(),
                ));
            }
            (Some("BROWSE"), _, Some(reply_to)) => {
                let ends = [(Timestamp(from), Sequence(0)), (Timestamp(to), Sequence(u64::MAX))]
                    .map(Bound::Included);
                let listing = Listing { reply_to: reply_to.clone(), rest: ends.into() };
                self.scheduler.listings.extend((from <= to).then_some(listing));
                None
            }
            _ => {
                let text = "AMQ_SCHEDULER_ACTION must be BROWSE with a JMSReplyTo, REMOVE with a scheduledJobId, or REMOVEALL";
                return Err(Refusal::InvalidMessage(text.to_owned()));
            }
        };
        if let Some(cancel) = cancel {
            self.journal.write(Kind::CancelSchedules(cancel));
        }
        self.scheduler.commands += 1;
        self.urgently(Waiter::SchedulerCommanded);
        Ok(())
    }

    /// Turns wait while messages alone fill the index.
    fn next_turn(&self) -> Option<Timestamp> {
        let (&(due, _), _) = self.durable.schedules().first_key_value()?;
        (self.messages < self.index_limit()).then(|| due.max(self.scheduler.paused_until))
    }

    pub(super) fn next_schedule(&self) -> Option<Timestamp> {
        let Scheduler { busy, commands, listings, .. } = &self.scheduler;
        (if listings.is_empty() { self.next_turn() } else { Some(self.now) })
            .filter(|_| !busy && *commands == 0)
    }

    pub(super) fn run_scheduler(&mut self) {
        if self.next_schedule().is_none_or(|at| at > self.now) {
            return;
        }
        let due = (Bound::Unbounded, Bound::Included((self.now, Sequence(u64::MAX))));
        let schedules = self.durable.schedules();
        // Listings and turns alternate, so that neither holds up the other.
        let may_list = !std::mem::take(&mut self.scheduler.listed_last)
            || self.next_turn().is_none_or(|at| at > self.now);
        let listing = if may_list { self.scheduler.listings.pop_front() } else { None };
        self.scheduler.listed_last = listing.is_some();
        let mut bytes = 0;
        let round =
            schedules.range(listing.as_ref().map_or(due, |listing| listing.rest)).take(ROUND_SCHEDULES);
        let round = round.take_while(|(_, schedule)| {
            let fits = bytes < ROUND_BYTES;
            bytes += u64::from(schedule.size);
            fits
        });
        let round = round.map(|(&key, schedule)| (key, schedule.body(key).locator())).collect();
        self.scheduler.busy = true;
        self.start_job(Job::schedules(listing.map_or(Purpose::Fire, Purpose::List), round));
    }

    pub(super) fn schedules_read(
        &mut self,
        purpose: Purpose,
        keys: &[ScheduleKey],
        heads: Vec<(ScheduleKey, Head)>,
    ) {
        let undisturbed = self.scheduler.commands == 0;
        for (key, head) in heads.into_iter().filter(|_| undisturbed) {
            let Some(&schedule) = self.durable.schedules().get(&key) else { continue };
            match &purpose {
                Purpose::Fire => self.fire(key, schedule, head),
                Purpose::List(listing) => self.list(schedule.body(key), head, listing.reply_to.clone()),
            }
            self.journal.seal();
        }
        if let (Purpose::List(mut listing), Some(&last)) = (purpose, keys.last()) {
            if undisturbed {
                listing.rest.0 = Bound::Excluded(last);
            }
            self.scheduler.listings.push_back(listing);
        }
        self.urgently(Waiter::SchedulerIdle);
    }

    fn fire(&mut self, key: ScheduleKey, schedule: Schedule, head: Head) {
        let timetable = Timetable::of(&head.properties).unwrap_or_default();
        self.journal.write(Kind::Unschedule(schedule.record(key)));
        let fired = Turn { due: key.0, repeats_left: schedule.repeats_left };
        if let Some(Turn { due, repeats_left }) =
            timetable.as_ref().and_then(|table| table.after(fired, self.now))
        {
            self.journal.write(Kind::Schedule(Schedule { repeats_left, ..schedule }.record((due, key.1))));
            if self.admission.log_full {
                self.scheduler.paused_until = self.now + FULL_DISK_PAUSE;
            }
        }
        // Its time to live starts now.
        let life = head.timestamp.zip(head.expires).map(|(sent, expires)| expires.since(sent));
        let ttl = head.route.as_ref().and_then(|route| route.ttl);
        let amendment = Amendment {
            id: timetable.is_some_and(|timetable| timetable.repeats()).then(|| self.new_message_id()),
            timestamp: life.map(|_| self.now),
            expires: ttl.or(life).map(|life| Some(self.now + life)),
            remove_properties: Timetable::PROPERTIES.map(str::to_owned).into(),
            ..Amendment::default()
        };
        self.publish_scheduled(schedule.body(key), head, amendment);
    }

    fn list(&mut self, body: Body, mut head: Head, reply_to: Destination) {
        // The copy goes to whoever asked, not through the message's exchange.
        head.route = None;
        let id = Some(self.new_message_id());
        let amendment =
            Amendment { id, destination: Some(reply_to), expires: Some(None), ..Amendment::default() };
        self.publish_scheduled(body, head, amendment);
    }

    fn publish_scheduled(&mut self, body: Body, mut head: Head, mut amendment: Amendment) {
        amendment.set_properties =
            Properties(vec![(Timetable::JOB_ID.to_owned(), Value::Text(head.id.to_string()))]);
        amendment.clone().apply(&mut head);
        let targets = self.route_accepted(&head, None);
        self.publish(&head, Entry::new(&head, body, self.now), targets, Some(&amendment));
    }
}
