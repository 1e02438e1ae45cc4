//! `migrate messages`: goes round Classic's queues and durable subscriptions until none has anything left.
//!
//! Calls to the node block. They run on the main thread, while the runtime's own threads serve Classic's sockets.

mod classic;
mod jolokia;
mod ledger;
mod mover;
mod peek;
mod report;
mod target;

use ferrymq_core::admin::QueueName;
use ferrymq_core::{Destination, DestinationKind};
use ferrymq_openwire::client::ClientError;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::classic::{Classic, Place};
use self::jolokia::Jolokia;
use self::ledger::Ledger;
use self::mover::Mover;
use self::report::{Report, Row, Size};
use self::target::Target;
use crate::cli::output::{Format, plain};
use crate::cli::remote::{self, Remote};
use crate::cli::{Failure, block_on};

/// A round may feed the next, even one that moves nothing: Classic dead-letters an expired message when it is about to
/// hand it out.
const ROUNDS_MAX: usize = 5;

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    source: classic::Source,
    #[command(flatten)]
    jolokia: Jolokia,
    /// Only these: queue://NAME, or topic://NAME for its durable subscriptions, with wildcards. May be repeated.
    #[arg(long, value_name = "DESTINATION", value_parser = pattern)]
    include: Vec<Destination>,
    /// Not these.
    #[arg(long, value_name = "DESTINATION", value_parser = pattern)]
    exclude: Vec<Destination>,
    /// Show what would be moved and what stands in the way, and move nothing.
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    format: Format,
}

fn pattern(text: &str) -> Result<Destination, String> {
    match Destination::typed(text.trim()).map_err(|error| error.to_string())? {
        one if one.kind.is_temporary() || one.name.contains(',') => {
            Err("write one queue://NAME or topic://NAME, and repeat the flag for more".to_owned())
        }
        one => Ok(one),
    }
}

/// Why work on one queue or subscription ends early.
enum Stop {
    /// The others go on.
    Place(String),
    Run(Failure),
}

impl From<ClientError> for Stop {
    fn from(error: ClientError) -> Self {
        Self::Place(format!("on Classic, {error}"))
    }
}

impl From<remote::Error> for Stop {
    fn from(error: remote::Error) -> Self {
        match &error {
            remote::Error::Refused { status, .. } if matches!(status.as_u16(), 400 | 404 | 409) => {
                Self::Place(format!("on FerryMQ, {error}"))
            }
            _ => Self::Run(error.into()),
        }
    }
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Place(text) => Self::new(text),
            Stop::Run(failure) => failure,
        }
    }
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        block_on(async {
            // In this order, since an earlier run may write notes for as long as it is connected to Classic.
            let mut classic = Classic::reach(&self.source).await?;
            let mut target = Target::reach(&self.remote)?;
            let mut report = Report { dry_run: self.dry_run, ..Report::default() };
            let outcome = self.work(&mut classic, &mut target, &mut report).await;
            if outcome.is_ok() || !report.rows.is_empty() {
                report.show(&self.format, target.sizes().unwrap_or_default())?;
            }
            outcome?;
            classic.close().await;
            report.verdict()
        })
    }

    fn wants(&self, destination: &Destination) -> bool {
        let any = |patterns: &[Destination]| patterns.iter().any(|pattern| pattern.matches(destination));
        (self.include.is_empty() || any(&self.include)) && !any(&self.exclude)
    }

    async fn work(
        &self,
        classic: &mut Classic<'_>,
        target: &mut Target<'_>,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let sizes = self.jolokia.sizes()?;
        let mut places = self.places(classic, report).await?;
        for unused in
            self.include.iter().filter(|it| !places.iter().any(|place| it.matches(&place.destination)))
        {
            report.problems.insert(format!("Classic has nothing that --include {unused} matches"));
        }
        let mut ledger = Ledger::read(target, &self.source.from)?;
        if self.dry_run {
            for place in &places {
                report.row(place).obstacle = place.obstacle.clone().or_else(|| target.conflict(place));
            }
        } else {
            let size = |place: &Place| sizes.as_ref()?.get(&place.name.to_string()).copied();
            let total = sizes.as_ref().map(|_| places.iter().filter_map(size).sum());
            let progress = Progress::new(total, places.len());
            for round in 1..=ROUNDS_MAX {
                let mut mover = Mover { classic, target, ledger: &mut ledger, progress: &progress };
                if !mover.round(&places, report, round == ROUNDS_MAX).await? && round > 1 {
                    break;
                }
                places = self.places(classic, report).await?;
            }
        }
        self.count_the_rest(classic, &places, report).await?;
        if !self.dry_run {
            ledger.close(target, |name| report.rows.get(name).is_some_and(Row::is_drained))?;
        }
        Ok(())
    }

    async fn places(&self, classic: &mut Classic<'_>, report: &mut Report) -> Result<Vec<Place>, Failure> {
        let named = self.include.iter().filter(|it| it.kind == DestinationKind::Queue && !it.is_pattern());
        let survey = classic.survey().await?;
        let mut places = survey.subscriptions;
        report.other_clients = survey.other_clients;
        report.passes_over |= survey.queues.is_err() || survey.unlisted_subscriptions.is_some();
        match survey.queues {
            Ok(queues) => places.extend(queues),
            Err(cause) => {
                let by_name = Vec::from_iter(named.map(|queue| Place::queue(queue.clone(), 0)));
                let only_names = |it: &Destination| it.kind != DestinationKind::Queue || !it.is_pattern();
                if self.include.is_empty() || !self.include.iter().all(only_names) {
                    report.problems.insert(format!("{cause}; name each queue with --include queue://NAME"));
                }
                places.extend(by_name);
            }
        }
        if self.include.is_empty() || self.include.iter().any(|it| it.kind == DestinationKind::Topic) {
            report.problems.extend(survey.unlisted_subscriptions);
        }
        report.passes_over |= !places.iter().all(|place| self.wants(&place.destination));
        places.retain(|place| self.wants(&place.destination));
        Ok(places)
    }

    /// What Classic still has: in the places that were not emptied, in its scheduler and in prepared transactions.
    async fn count_the_rest(
        &self,
        classic: &mut Classic<'_>,
        places: &[Place],
        report: &mut Report,
    ) -> Result<(), Failure> {
        let sizes = self.jolokia.sizes()?;
        for place in places {
            let row = report.row(place);
            match sizes.as_ref().and_then(|sizes| sizes.get(&place.name.to_string())) {
                Some(&messages) => row.left = Some(Size { messages, exact: true }),
                None if row.left.is_some() => {}
                None => match classic.at(place, async |client| Ok(peek::count(client, place).await?)).await {
                    Ok(messages) => row.left = Some(Size { messages, exact: false }),
                    Err(Stop::Place(why)) => drop(row.obstacle.get_or_insert(why)),
                    Err(Stop::Run(failure)) => return Err(failure),
                },
            }
            // A wildcard consumer leaves an empty queue of its pattern's name behind, which is no loss.
            if place.is_pattern_queue() && row.left.is_some_and(|left| left.messages == 0) {
                report.rows.remove(&place.name.to_string());
            }
        }
        report.settle_counts();
        match classic.scheduled().await {
            Ok(scheduled) => {
                report.scheduled = scheduled.into_iter().filter(|(to, _)| self.wants(to)).collect()
            }
            Err(why) => drop(
                report.problems.insert(format!("Classic's scheduled messages could not be listed: {why}")),
            ),
        }
        if let branches @ 1.. = classic.client().await?.prepared_branches().await? {
            report.problems.insert(format!(
                "prepared XA transactions on Classic hide their messages, and there are {branches}; let their \
                 transaction manager end them"
            ));
        }
        Ok(())
    }
}

/// Counts messages if their number is known, and else destinations. Drawn on standard error, if that is a terminal.
struct Progress {
    bar: ProgressBar,
    by_messages: bool,
}

impl Progress {
    fn new(messages: Option<u64>, places: usize) -> Self {
        let template = match messages {
            Some(_) => "{bar:30} {human_pos}/{human_len} messages, {eta} left; {wide_msg}",
            None => "{bar:30} {pos}/{len} destinations; {wide_msg}",
        };
        let style = ProgressStyle::with_template(template).expect("the template is valid");
        let bar = ProgressBar::new(messages.unwrap_or(places as u64)).with_style(style);
        Self { bar: bar.with_finish(ProgressFinish::AndClear), by_messages: messages.is_some() }
    }

    fn moved(&self, from: &QueueName, now: u64, in_all: u64) {
        self.bar.set_message(format!("{in_all} from {}", plain(&from.to_string())));
        self.bar.inc(if self.by_messages { now } else { 0 });
    }

    fn place_done(&self) {
        self.bar.inc(u64::from(!self.by_messages && Some(self.bar.position()) < self.bar.length()));
    }
}
