//! When a scheduled message is due, by Classic's `AMQ_SCHEDULED_*` properties. Reads no clock.
//!
//! A message waits for its delay, or one period if it has none, and then repeats a period apart. With a cron
//! entry that run starts at each cron time, except while the last one is still going.
//!
//! Each turn fires once and never early. After an outage the overdue turn fires and the rest move back: every
//! repeat is still delivered, a period apart, and the cron times that went by are not made up.

mod cron;
mod management;
mod properties;

use std::time::Duration;

use cron::Cron;
pub use management::{MANAGEMENT_TOPIC, SchedulerAction, job_hash};
use properties::{CRON, DELAY, PERIOD, REPEAT, REPEAT_MAX, TimetableError};

use crate::Timestamp;
use crate::message::{Properties, Value};

const FOR_EVER: i64 = -1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timetable {
    /// From the send, or from a cron time, to the first turn.
    lead: Duration,
    period: Duration,
    repeat: i64,
    cron: Option<Cron>,
}

/// One delivery of a scheduled message, and all the state of its schedule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub due: Timestamp,
    /// How many more follow a period apart, or -1 for no end.
    pub repeats_left: i64,
}

impl Timetable {
    /// The properties that make a schedule. A fired message no longer has them.
    pub const PROPERTIES: [&str; 4] = [DELAY, PERIOD, REPEAT, CRON];
    /// The property that a fired message gains.
    pub const JOB_ID: &str = "scheduledJobId";

    /// `None` if the message is to go at once. A repeat count alone schedules nothing.
    pub fn of(properties: &Properties) -> Result<Option<Self>, TimetableError> {
        let get = |name| properties.get(name).filter(|value| !matches!(value, Value::Null));
        if [DELAY, PERIOD, CRON].into_iter().all(|name| get(name).is_none()) {
            return Ok(None);
        }
        let number = |name| get(name).map_or(Some(0), whole_number);
        let duration = |name| {
            let millis = number(name).and_then(|millis| u64::try_from(millis).ok());
            millis.map(Duration::from_millis).ok_or(TimetableError::Duration(name))
        };
        let (delay, period) = (duration(DELAY)?, duration(PERIOD)?);
        let repeat = match number(REPEAT) {
            Some(FOR_EVER) if period.is_zero() => return Err(TimetableError::EndlessWithoutPeriod),
            Some(repeat @ FOR_EVER..=REPEAT_MAX) => repeat,
            _ => return Err(TimetableError::Repeat),
        };
        let cron = match get(CRON) {
            None => None,
            Some(Value::Text(entry)) if entry.is_empty() => None,
            Some(Value::Text(entry)) => Some(Cron::parse(entry)?),
            Some(_) => return Err(TimetableError::CronShape),
        };
        Ok(Some(Self { lead: if delay.is_zero() { period } else { delay }, period, repeat, cron }))
    }

    /// The first turn of a message that is scheduled at `now`.
    pub fn first(&self, now: Timestamp) -> Turn {
        let start = self.cron.map_or(Some(now), |cron| cron.next_after(now)).unwrap_or(Timestamp(u64::MAX));
        Turn { due: start + self.lead, repeats_left: self.repeat }
    }

    /// The turn that follows one that was fired at `now`, if any does.
    pub fn after(&self, fired: Turn, now: Timestamp) -> Option<Turn> {
        let now = now.max(fired.due);
        if fired.repeats_left != 0 {
            let punctual = fired.due + self.period;
            let due = if punctual > now { punctual } else { now + self.period };
            return Some(Turn { due, repeats_left: fired.repeats_left.saturating_sub(1).max(FOR_EVER) });
        }
        let start = self.cron?.next_after(now)?;
        // As on Classic, a cron entry without repeats is delayed only the first time.
        let due = if self.repeat == 0 { start } else { start + self.lead };
        Some(Turn { due, repeats_left: self.repeat })
    }

    /// Whether there is more than one turn, so that each needs a message id of its own.
    pub fn repeats(&self) -> bool {
        self.repeat != 0 || self.cron.is_some()
    }
}

pub(crate) fn whole_number(value: &Value) -> Option<i64> {
    match *value {
        Value::Byte(number) => Some(number.into()),
        Value::Short(number) => Some(number.into()),
        Value::Int(number) => Some(number.into()),
        Value::Long(number) => Some(number),
        Value::Text(ref text) => text.trim().parse().ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(properties: &[(&str, &str)]) -> Result<Option<Timetable>, TimetableError> {
        Timetable::of(&Properties(
            properties.iter().map(|&(name, text)| (name.into(), text.into())).collect(),
        ))
    }

    /// The first six due times of a message sent at 1000, each fired `late` milliseconds after it.
    fn due_times(properties: &[(&str, &str)], late: u64) -> Vec<u64> {
        let timetable = of(properties).unwrap().unwrap();
        let next = |turn: &Turn| timetable.after(*turn, turn.due + Duration::from_millis(late));
        let turns = std::iter::successors(Some(timetable.first(Timestamp(1000))), next);
        let times: Vec<_> = turns.take(6).map(|turn| turn.due.0).collect();
        assert_eq!(timetable.repeats(), times.len() > 1);
        times
    }

    #[test]
    fn only_a_delay_period_or_cron_entry_schedules() {
        assert_eq!(of(&[]), Ok(None));
        assert_eq!(of(&[(REPEAT, "3")]), Ok(None));
        assert_eq!(of(&[(DELAY, "5"), (Timetable::JOB_ID, "job")]), of(&[(DELAY, "5")]));
        assert_eq!(Timetable::of(&Properties(vec![(DELAY.into(), Value::Null)])), Ok(None));
        for value in [Value::Byte(5), Value::Short(5), Value::Int(5), Value::Long(5), " 5 ".into()] {
            assert_eq!(Timetable::of(&Properties(vec![(DELAY.into(), value)])), of(&[(DELAY, "5")]));
        }
    }

    #[test]
    fn repeats_follow_the_delay_a_period_apart() {
        assert_eq!(due_times(&[(DELAY, "500"), (CRON, "")], 0), [1500]);
        assert_eq!(due_times(&[(PERIOD, "100")], 0), [1100]);
        assert_eq!(due_times(&[(DELAY, "500"), (PERIOD, "100"), (REPEAT, "2")], 0), [1500, 1600, 1700]);
        assert_eq!(due_times(&[(DELAY, "0"), (REPEAT, "2")], 0), [1000, 1000, 1000]);
        assert_eq!(due_times(&[(PERIOD, "1"), (REPEAT, "-1")], 0), [1001, 1002, 1003, 1004, 1005, 1006]);
    }

    #[test]
    fn a_late_turn_causes_no_drift_and_an_outage_no_burst() {
        assert_eq!(due_times(&[(PERIOD, "100"), (REPEAT, "2")], 30), [1100, 1200, 1300]);
        assert_eq!(due_times(&[(PERIOD, "100"), (REPEAT, "2")], 5000), [1100, 6200, 11_300]);
        assert_eq!(due_times(&[(CRON, "* * * * *")], 150_000)[..3], [60_000, 240_000, 420_000]);
    }

    #[test]
    fn each_cron_time_starts_a_run_of_repeats() {
        assert_eq!(due_times(&[(CRON, "* * * * *"), (DELAY, "5")], 0)[..3], [60_005, 120_000, 180_000]);
        let runs = due_times(&[(CRON, "* * * * *"), (DELAY, "5"), (PERIOD, "10"), (REPEAT, "2")], 0);
        assert_eq!(runs, [60_005, 60_015, 60_025, 120_005, 120_015, 120_025]);
    }

    #[test]
    fn a_clock_that_steps_back_repeats_no_cron_time() {
        let timetable = of(&[(CRON, "* * * * *")]).unwrap().unwrap();
        let fired = Turn { due: Timestamp(120_000), repeats_left: 0 };
        assert_eq!(timetable.after(fired, Timestamp(0)).unwrap().due, Timestamp(180_000));
    }

    #[test]
    fn a_bad_schedule_is_refused() {
        assert_eq!(of(&[(DELAY, "soon")]), Err(TimetableError::Duration(DELAY)));
        assert_eq!(of(&[(PERIOD, "-1")]), Err(TimetableError::Duration(PERIOD)));
        assert_eq!(of(&[(PERIOD, "1"), (REPEAT, "1001")]), Err(TimetableError::Repeat));
        assert_eq!(of(&[(PERIOD, "1"), (REPEAT, "-2")]), Err(TimetableError::Repeat));
        assert_eq!(of(&[(DELAY, "1"), (REPEAT, "-1")]), Err(TimetableError::EndlessWithoutPeriod));
        assert_eq!(of(&[(CRON, "hourly")]), Err(TimetableError::CronShape));
    }
}
