//! The command line.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use clap::{Parser, value_parser};
use humantime::parse_duration;
use serde_json::json;
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::LocalSet;

use crate::client::{BODY_BYTES_MAX, Endpoint};
use crate::error::{Doing, Error, Result};
use crate::flow::{BODY_BYTES_MIN, Shape};
use crate::measure::Settings;
use crate::plan::Plan;
use crate::report::say;
use crate::side::{self, SIDES, Side};
use crate::site::Programs;
use crate::usage::cpu_time;
use crate::workload::{self, GROUPS, Method, WORKLOADS, Workload};

const UNSOUND: u8 = 1;
const NOT_RUN: u8 = 2;
const INTERRUPTED: u8 = 130;

/// Benchmarks FerryMQ and its peers with one client, and accounts for every message.
#[derive(Parser)]
#[command(name = "ferrymq-bench", version)]
enum Command {
    /// Name the workloads and the sides.
    List {
        /// Print JSON, for scripts.
        #[arg(long)]
        json: bool,
    },
    /// Run workloads. Exits with 0 if every message arrived once, 1 if not, and 2 if something could not be run.
    Run(Box<Options>),
}

#[derive(clap::Args)]
struct Options {
    /// Names from `list`.
    #[arg(required = true, value_name = "WORKLOAD", hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(workload::names()))]
    workloads: Vec<String>,
    /// The brokers to start, one after another: names from `list`, "ferrymq" or "all".
    #[arg(long, value_name = "SIDE,...", value_delimiter = ',', hide_possible_values = true)]
    #[arg(default_value = "raft-openwire", conflicts_with = "url")]
    #[arg(value_parser = PossibleValuesParser::new(side::names()))]
    sides: Vec<String>,
    /// Go round the sides this many times, and report medians.
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=1000))]
    runs: u32,
    /// How long each workload is measured.
    #[arg(long, default_value = "10s", value_parser = positive_duration)]
    duration: Duration,
    /// How long it runs before that.
    #[arg(long, default_value = "3s", value_parser = bounded_duration)]
    warmup: Duration,
    /// How long each new broker is loaded before its first workload, so that a JVM is warm.
    #[arg(long, default_value = "20s", value_parser = bounded_duration, conflicts_with = "url")]
    prewarm: Duration,
    /// How long to wait for a missing confirm or delivery, once nothing moves.
    #[arg(long, default_value = "60s", value_parser = positive_duration)]
    timeout: Duration,
    /// The size of each body.
    #[arg(long, value_name = "BYTES", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(i64::from(BODY_BYTES_MIN)..=i64::from(BODY_BYTES_MAX)))]
    size: u32,
    /// Messages a second, for the workloads with a fixed rate.
    #[arg(long, value_parser = value_parser!(u32).range(10..=1_000_000))]
    rate: Option<u32>,
    /// How many messages wait in "backlog" and "upkeep".
    #[arg(long, value_name = "MESSAGES", default_value_t = 300_000, value_parser = messages())]
    backlog: u32,
    /// How many wait in "beside-backlog".
    #[arg(long, value_name = "MESSAGES", default_value_t = 5_000_000, value_parser = messages())]
    deep_backlog: u32,
    /// Start nothing, and drive this broker: tcp://, amqp:// or grpc://, then HOST:PORT[,HOST:PORT]...
    #[arg(long)]
    url: Option<Endpoint>,
    /// Where the consumers of "bridge" connect.
    #[arg(long, value_name = "URL", requires = "url")]
    consumer_url: Option<Endpoint>,
    /// The login at --url.
    #[arg(long, requires = "url")]
    user: Option<String>,
    /// Its password. By default FERRYMQ_PASSWORD.
    #[arg(long, requires = "user")]
    password: Option<String>,
    /// The processes of the broker at --url, for its CPU time and memory.
    #[arg(long, value_name = "PID,...", value_delimiter = ',', requires = "url")]
    pids: Vec<u32>,
    /// The program to measure. By default FERRYMQ_BIN, or else the one beside this one.
    #[arg(long, value_name = "PATH", conflicts_with = "url")]
    ferrymq: Option<PathBuf>,
    /// FerryMQ's checkout, whose scripts start the peers. By default where this was built.
    #[arg(long, value_name = "DIR", conflicts_with = "url")]
    source: Option<PathBuf>,
    /// Where to write report.md, report.json and the charts.
    #[arg(long, value_name = "DIR", default_value = "bench-report")]
    out: PathBuf,
    /// Print the report as JSON, in place of the tables.
    #[arg(long)]
    json: bool,
}

fn messages() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=1_000_000_000)
}

/// A producer's message numbers last for about this long.
fn bounded_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    (duration.as_secs() <= 3600).then_some(duration).ok_or("it must be at most 1h".to_owned())
}

fn positive_duration(text: &str) -> Result<Duration, String> {
    Some(bounded_duration(text)?).filter(|it| !it.is_zero()).ok_or("it must be more than 0".to_owned())
}

pub fn main() -> ExitCode {
    let code = match Command::parse() {
        Command::List { json } => print(&list(json)).map(|()| 0),
        Command::Run(options) => run(&options),
    };
    ExitCode::from(code.unwrap_or_else(|error| {
        say(format_args!("ferrymq-bench: {error}"));
        NOT_RUN
    }))
}

fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.doing("write to standard output"),
    }
}

fn list(json: bool) -> String {
    let groups = GROUPS.map(|(name, members)| (name, members.join(", ")));
    let sections = [
        ("workloads", Vec::from_iter(WORKLOADS.iter().map(|it| (it.name, it.summary.to_owned())))),
        ("groups", groups.into_iter().chain([(workload::ALL, "Every workload".to_owned())]).collect()),
        ("sides", SIDES.iter().map(|it| (it.name, it.summary.to_owned())).collect()),
    ];
    if json {
        let entry = |(name, summary)| json!({ "name": name, "summary": summary });
        let sections = sections.map(|(title, all)| (title, Vec::from_iter(all.into_iter().map(entry))));
        return format!("{:#}\n", serde_json::Value::from_iter(sections));
    }
    let line = |(name, summary)| format!("  {name:21}{summary}\n");
    sections
        .map(|(title, all)| format!("{title}:\n{}", String::from_iter(all.into_iter().map(line))))
        .join("\n")
}

fn run(options: &Options) -> Result<u8> {
    let plan = plan(options)?;
    let mut report = plan.prepare()?;
    let runtime = Builder::new_current_thread().enable_all().build().doing("start a runtime")?;
    let is_complete = LocalSet::new().block_on(&runtime, async {
        let mut interrupt = signal(SignalKind::interrupt()).doing("catch signals")?;
        let mut terminate = signal(SignalKind::terminate()).doing("catch signals")?;
        tokio::select! {
            biased;
            _ = interrupt.recv() => Ok(false),
            _ = terminate.recv() => Ok(false),
            result = plan.run(&mut report) => result.map(|()| true),
        }
    })?;
    say(format_args!("The report and its charts are in {}", options.out.display()));
    print(&if options.json { report.json() } else { report.markdown() })?;
    Ok(match is_complete {
        _ if !report.is_sound() => UNSOUND,
        false => INTERRUPTED,
        true if report.errors.is_empty() => 0,
        true => NOT_RUN,
    })
}

fn plan(options: &Options) -> Result<Plan> {
    let unfit = |reason: &str| Err(Error::Unfit(reason.to_owned()));
    let workloads = workload::select(&options.workloads);
    let has = |wanted: fn(&Workload) -> bool| workloads.iter().any(|workload| wanted(workload));
    if options.rate.is_some() && !has(|it| it.shape.rate.is_some()) {
        return unfit("--rate is for latency, upkeep and failover; the others run flat out");
    }
    if options.consumer_url.is_some() && !has(|it| it.method == Method::Bridge) {
        return unfit("--consumer-url is for the workload bridge");
    }
    if let Some(pid) = options.pids.iter().find(|&&pid| cpu_time(pid).is_none()) {
        return unfit(&format!("--pids: there is no process {pid} on this machine"));
    }
    let with_login = |endpoint: &Endpoint| Endpoint {
        user: options.user.clone(),
        password: options.user.as_ref().and(options.password.clone().or(env::var("FERRYMQ_PASSWORD").ok())),
        ..endpoint.clone()
    };
    let with_rate = |workload: &'static Workload| {
        let rate = workload.shape.rate.map(|usual| options.rate.unwrap_or(usual));
        (workload, Shape { rate, ..workload.shape })
    };
    let beside = env::current_exe().doing("find this program")?.with_file_name("ferrymq");
    let built_in = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("");
    Ok(Plan {
        workloads: workloads.into_iter().map(with_rate).collect(),
        sides: options
            .url
            .as_ref()
            .map_or(side::select(&options.sides), |url| vec![Side::given(url.protocol)]),
        runs: options.runs,
        settings: Settings {
            body_bytes: options.size,
            warmup: options.warmup,
            duration: options.duration,
            prewarm: if options.url.is_some() { Duration::ZERO } else { options.prewarm },
            timeout: options.timeout,
            backlog: options.backlog,
            deep_backlog: options.deep_backlog,
        },
        programs: Programs {
            ferrymq: options
                .ferrymq
                .clone()
                .or(env::var_os("FERRYMQ_BIN").map(PathBuf::from))
                .unwrap_or(beside),
            source: options.source.clone().unwrap_or(built_in),
        },
        url: options.url.as_ref().map(with_login),
        consumer_url: options.consumer_url.as_ref().map(with_login),
        pids: options.pids.clone(),
        out: options.out.clone(),
    })
}
