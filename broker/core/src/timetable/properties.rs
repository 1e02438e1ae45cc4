//! The properties that ask for a schedule, and what can be wrong with them.

pub const DELAY: &str = "AMQ_SCHEDULED_DELAY";
pub const PERIOD: &str = "AMQ_SCHEDULED_PERIOD";
pub const REPEAT: &str = "AMQ_SCHEDULED_REPEAT";
pub const CRON: &str = "AMQ_SCHEDULED_CRON";

pub const REPEAT_MAX: i64 = 1000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimetableError {
    #[error("{0} must be a whole number of milliseconds, not below 0")]
    Duration(&'static str),
    #[error("{REPEAT} must be a whole number from 0 to {REPEAT_MAX}, or -1 for no end")]
    Repeat,
    #[error("{REPEAT} of -1 needs an {PERIOD} above 0")]
    EndlessWithoutPeriod,
    #[error("{CRON} must be a string of five fields: minute, hour, day of the month, month, day of the week")]
    CronShape,
    #[error("the {field} in {CRON} must be * or numbers from {least} to {most}, as in 1,3-5 or */2")]
    CronField { field: &'static str, least: u32, most: u32 },
    #[error("{CRON} matches no date; check its day of the month and its month")]
    CronNever,
}
