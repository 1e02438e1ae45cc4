//! The command line.

mod plan;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Handle};

use self::plan::{Plan, Subject};
use crate::drill::{Drill, FAULTS, RANDOM, RANDOM_SUMMARY};
use crate::error::{Doing, Result};
use crate::history::History;
use crate::progress::say;
use crate::report::{self, Report, Run, Verdict};
use crate::run::{self, Settings};
use crate::site::{self, Local, Site, Verb};
use crate::wait;

const ALL: &str = "all";
const VIOLATION: u8 = 1;
const NOT_RUN: u8 = 2;
const INTERRUPTED: u8 = 130;

/// Fault drills for FerryMQ: real nodes, real clients, injected faults, and a verdict.
#[derive(Parser)]
#[command(name = "ferrymq-chaos", version)]
enum Command {
    /// Name the drills.
    List {
        /// Print JSON, for scripts.
        #[arg(long)]
        json: bool,
    },
    /// Run drills. Exits with 0 if all pass, 1 if one fails, and 2 if one could not be run.
    Run(Options),
}

#[derive(clap::Args)]
struct Options {
    /// Names from `list`, or "all".
    #[arg(required = true, value_name = "DRILL", hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(fault_names().chain([RANDOM, ALL])))]
    drills: Vec<String>,
    /// Decides the faults and their timing. By default a random one.
    #[arg(long)]
    seed: Option<u32>,
    /// Run each drill this many times, with the following seeds.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=10_000))]
    runs: u32,
    /// How long each run goes on injecting faults. It injects at least one.
    #[arg(long, default_value = "20s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Messages a second, from all producers together.
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u32).range(50..=5000))]
    rate: u32,
    /// Fail a run in which a producer gets no confirm for longer than this.
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    max_pause: Option<Duration>,
    /// Leave these faults out of "all" and "random".
    #[arg(long, value_name = "FAULT,...", value_delimiter = ',', hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(fault_names()))]
    without: Vec<String>,
    /// Drop real packets between network namespaces, in place of using proxies. Needs root.
    #[arg(long, conflicts_with = "target")]
    netns: bool,
    /// The program to drill. By default the one beside this one, or else the one on the PATH.
    #[arg(long, value_name = "PATH", conflicts_with = "target")]
    ferrymq: Option<PathBuf>,
    /// Drill the running broker that this file describes. Asks first.
    #[arg(long, value_name = "FILE")]
    target: Option<PathBuf>,
    /// Do not ask.
    #[arg(long, requires = "target")]
    yes: bool,
    /// Where to write report.html, report.json and the logs of failed runs.
    #[arg(long, value_name = "DIR", default_value = "chaos-report")]
    out: PathBuf,
    /// Print the report as JSON, in place of the table.
    #[arg(long)]
    json: bool,
}

fn fault_names() -> impl Iterator<Item = &'static str> {
    FAULTS.iter().map(|fault| fault.name)
}

pub fn main() -> ExitCode {
    let code = match Command::parse() {
        Command::List { json } => print(&list(json)).map(|()| 0),
        Command::Run(options) => run_all(&options),
    };
    ExitCode::from(code.unwrap_or_else(|error| {
        say(format_args!("ferrymq-chaos: {error}"));
        NOT_RUN
    }))
}

fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.doing("write to standard output"),
    }
}

fn list(json: bool) -> String {
    let single = FAULTS.iter().map(|fault| (fault.name, fault.summary, fault.verbs));
    let drills = single.chain([(RANDOM, RANDOM_SUMMARY, &[][..])]);
    if json {
        let describe = |(name, summary, verbs): (_, _, &[Verb])| json!({ "name": name, "summary": summary, "commands": Vec::from_iter(verbs.iter().map(|verb| verb.name())) });
        return format!("{:#}", Value::from_iter(drills.map(describe)));
    }
    Vec::from_iter(drills.map(|(name, summary, _)| format!("{name:23}{summary}"))).join("\n")
}

fn run_all(options: &Options) -> Result<u8> {
    if options.netns {
        site::enter_own_namespace()?;
    }
    let runtime = Builder::new_multi_thread().enable_all().build().doing("start a runtime")?;
    let Plan { mut subject, description, drills } = Plan::make(runtime.handle(), options)?;
    let began = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let mut report = Report { began, subject: description, rate: options.rate, runs: Vec::new() };
    let save =
        |report: &Report| report.save(&options.out).doing(format!("write to {}", options.out.display()));
    save(&report)?;
    wait::catch_signals(runtime.handle()).doing("catch signals")?;

    let first = u64::from(options.seed.unwrap_or_else(|| fastrand::u32(..1_000_000)));
    let seeds = first..first + u64::from(options.runs);
    for (drill, seed) in drills.iter().flat_map(|drill| seeds.clone().map(move |seed| (drill, seed))) {
        say(format_args!("{}, seed {seed}", drill.name));
        let run = run_one(runtime.handle(), &mut subject, drill, seed, options)?;
        // A broker that matters is not struck again once something has gone wrong.
        let is_last = run.verdict != Verdict::Pass && matches!(subject, Subject::Target(_));
        report.runs.push(run);
        save(&report)?;
        if is_last || wait::is_interrupted() {
            break;
        }
    }
    say(format_args!("The report is {}\n", options.out.join("report.html").display()));
    print(&if options.json { report.json() } else { report.table() })?;
    Ok(match (report.count(Verdict::Fail), report.count(Verdict::NotRun)) {
        (1.., _) => VIOLATION,
        _ if wait::is_interrupted() => INTERRUPTED,
        (0, 1..) => NOT_RUN,
        (0, 0) => 0,
    })
}

fn run_one(
    runtime: &Handle,
    subject: &mut Subject,
    drill: &Drill,
    seed: u64,
    options: &Options,
) -> Result<Run> {
    let settings = Settings { seed, duration: options.duration, rate: options.rate };
    let mut logs = Vec::new();
    let (mut history, ended) = match subject {
        Subject::Target(target) => run::run(runtime, target, drill, settings),
        Subject::Program(program) => match Local::start(program, drill.equipment(), options.netns) {
            Ok(mut site) => {
                let outcome = run::run(runtime, &mut site, drill, settings);
                logs.extend(
                    site.nodes().iter().enumerate().map(|(index, node)| (node.name.clone(), site.log(index))),
                );
                outcome
            }
            Err(error) => (History::default(), Err(error)),
        },
    };
    history.pause_max = options.max_pause.map(|pause| pause.as_micros().try_into().unwrap_or(u64::MAX));
    let run = Run::new(drill.name, seed, &history, ended.err().map(|error| error.to_string()));
    if run.verdict == Verdict::Fail {
        let dir = options.out.join(run.name());
        report::save_evidence(&dir, &history, &logs).doing(format!("write to {}", dir.display()))?;
        say(format_args!("The drill failed; its history and logs are in {}", dir.display()));
    }
    Ok(run)
}
