//! Classic's cron entries, in UTC: minute, hour, day of the month, month, and day of the week from Sunday as 0.
//!
//! A field is `*`, `?`, or a list of numbers and ranges, and may end in a step. Unlike in Unix cron, `/n` keeps
//! the multiples of `n`, so `*/2` as a day of the month is the even days. If both kinds of day are restricted,
//! either will do.

use chrono::{DateTime, Datelike, NaiveDate};

use super::properties::TimetableError;
use crate::Timestamp;

const MINUTE_MILLIS: u64 = 60_000;
const DAY_MINUTES: u64 = 24 * 60;
/// 29 February, the rarest day, comes at least every eight years.
const SEARCH_DAYS: usize = 8 * 366 + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cron {
    minutes: Set,
    hours: Set,
    days: Set,
    months: Set,
    weekdays: Set,
}

impl Cron {
    pub fn parse(entry: &str) -> Result<Self, TimetableError> {
        let fields: Vec<_> = entry.split_ascii_whitespace().take(6).collect();
        let [minutes, hours, days, months, weekdays] = fields[..] else {
            return Err(TimetableError::CronShape);
        };
        let field = |field, text, least, most, tolerated| {
            Set::parse(text, least, tolerated).ok_or(TimetableError::CronField { field, least, most })
        };
        // Classic lets the first three fields run one too far.
        let cron = Self {
            minutes: field("minute", minutes, 0, 59, 60)?.wrapped_at(60),
            hours: field("hour", hours, 0, 23, 24)?.wrapped_at(24),
            days: field("day of the month", days, 1, 31, 32)?,
            months: field("month", months, 1, 12, 12)?,
            weekdays: field("day of the week", weekdays, 0, 6, 6)?,
        };
        cron.next_after(Timestamp(0)).map(|_| cron).ok_or(TimetableError::CronNever)
    }

    /// The first matching minute that starts after `time`.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let earliest = time.0 / MINUTE_MILLIS + 1;
        let first_date = DateTime::from_timestamp(i64::try_from(earliest * 60).ok()?, 0)?.date_naive();
        (earliest / DAY_MINUTES..)
            .zip(first_date.iter_days().take(SEARCH_DAYS))
            .filter(|&(_, date)| self.covers(date))
            .flat_map(|(day, _)| {
                self.minutes_of_a_day().map(move |minute| day * DAY_MINUTES + u64::from(minute))
            })
            .find(|&minute| minute >= earliest)
            .map(|minute| Timestamp(minute * MINUTE_MILLIS))
    }

    fn covers(&self, date: NaiveDate) -> bool {
        let (day, weekday) =
            (self.days.has(date.day()), self.weekdays.has(date.weekday().num_days_from_sunday()));
        let one_is_open = self.days.includes(Set::range(1, 31)) || self.weekdays.includes(Set::range(0, 6));
        self.months.has(date.month()) && if one_is_open { day && weekday } else { day || weekday }
    }

    fn minutes_of_a_day(&self) -> impl Iterator<Item = u32> {
        self.hours.members().flat_map(|hour| self.minutes.members().map(move |minute| hour * 60 + minute))
    }
}

/// Numbers below 63, one bit each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Set(u64);

impl Set {
    /// `None` if the field is malformed, out of range or empty.
    fn parse(field: &str, least: u32, most: u32) -> Option<Self> {
        let (list, step) = field.split_once('/').unwrap_or((field, "1"));
        let step = step.parse().ok().filter(|&step| step > 0)?;
        let number = |text: &str| text.parse().ok().filter(|number| (least..=most).contains(number));
        let mut listed = Self(0);
        for item in list.split(',').filter(|item| !item.is_empty()) {
            let range = match item.split_once('-') {
                Some((first, last)) => Self::range(number(first)?, number(last)?),
                None if item == "*" || item == "?" => Self::range(least, most),
                None => Self::range(number(item)?, number(item)?),
            };
            listed.0 |= range.0;
        }
        let kept = Self::of(listed.members().filter(|member| member.is_multiple_of(step)));
        (kept.0 != 0).then_some(kept)
    }

    fn of(members: impl Iterator<Item = u32>) -> Self {
        Self(members.fold(0, |bits, member| bits | 1 << member))
    }

    fn range(first: u32, last: u32) -> Self {
        Self(((2 << last) - 1) >> first << first)
    }

    fn wrapped_at(self, limit: u32) -> Self {
        Self::of(self.members().map(|member| member % limit))
    }

    fn members(self) -> impl Iterator<Item = u32> {
        (0..u64::BITS).filter(move |&number| self.has(number))
    }

    fn has(self, number: u32) -> bool {
        self.0 >> number & 1 == 1
    }

    fn includes(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn utc(text: &str) -> Timestamp {
        let time: chrono::NaiveDateTime = text.parse().unwrap();
        Timestamp(time.and_utc().timestamp_millis().try_into().unwrap())
    }

    #[test]
    fn the_next_time_is_the_first_matching_minute() {
        let wednesday = utc("2025-12-31T10:15:00");
        for (entry, next) in [
            ("* * * * *", "2025-12-31T10:16:00"),
            (" 15\t10  ? * ?\r\n", "2026-01-01T10:15:00"),
            ("*/20 * * * *", "2025-12-31T10:20:00"),
            ("17-40/10 * * * *", "2025-12-31T10:20:00"),
            ("5,10-12 9,11 * * *", "2025-12-31T11:05:00"),
            ("60 24 * * *", "2026-01-01T00:00:00"),
            ("0 0 */2 * *", "2026-01-02T00:00:00"),
            ("50 20 * * 0", "2026-01-04T20:50:00"),
            ("0 0 13 * 5", "2026-01-02T00:00:00"),
            ("0 0 1 * 5", "2026-01-01T00:00:00"),
            ("0 20 * 4,5 0", "2026-04-05T20:00:00"),
            ("0 0 29 2 *", "2028-02-29T00:00:00"),
        ] {
            assert_eq!(Cron::parse(entry).unwrap().next_after(wednesday), Some(utc(next)), "{entry}");
        }
    }

    #[test]
    fn the_search_spans_the_longest_gap_and_ends_with_the_calendar() {
        let leap_day = Cron::parse("0 0 29 2 *").unwrap();
        assert_eq!(leap_day.next_after(utc("2096-02-29T00:00:00")), Some(utc("2104-02-29T00:00:00")));
        assert_eq!(leap_day.next_after(Timestamp(u64::MAX)), None);
    }

    #[test]
    fn a_bad_entry_is_refused_with_its_field() {
        for (entry, cause) in [
            ("* * * *", "five fields"),
            ("0 * * * * *", "five fields"),
            ("61 * * * *", "minute"),
            ("*/0 * * * *", "minute"),
            ("5/15 * * * *", "minute"),
            ("* 9-5 * * *", "hour"),
            ("* 0-4000000000 * * *", "hour"),
            ("* * 0 * *", "day of the month"),
            ("* * * JAN *", "month"),
            ("* * * * 7", "day of the week"),
            ("* * 30 2 *", "no date"),
        ] {
            let error = Cron::parse(entry).unwrap_err().to_string();
            assert!(error.contains(cause), "{entry}: {error}");
        }
    }
}
