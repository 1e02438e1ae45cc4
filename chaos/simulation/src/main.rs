//! Runs seeds, each in a process of its own: tokio and the standard library draw their randomness once a process.

mod range;

use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::process::{self, ExitCode};

use clap::Parser;
use rand::SeedableRng;
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::time::Instant;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;
use tracing_subscriber::prelude::*;

/// A task that spins keeps the simulated clock from moving, so only this ends it.
const CPU_SECONDS_MAX: u64 = 120;
const LOG: &str = "ferrymq=info";

/// Runs real FerryMQ brokers through simulated crashes and partitions, and checks their promises.
#[derive(Parser)]
enum Command {
    /// Run a range of seeds, and name those that break a promise
    Run {
        /// Such as 0..10000, which leaves out 10000
        #[arg(value_parser = range::parse)]
        seeds: Range<u64>,
        /// Seeds to run at once [default: one for each core]
        #[arg(long)]
        jobs: Option<NonZeroUsize>,
    },
    /// Run one seed, and print its history with the nodes' logs
    Replay {
        seed: u64,
        /// What to print, such as ferrymq=debug,openraft=info
        #[arg(long, default_value = LOG)]
        log: String,
    },
    /// Run one seed in this process and the current directory
    #[command(hide = true)]
    Here { seed: u64, log: String },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Run { seeds, jobs } => range::run(seeds, jobs),
        Command::Replay { seed, log } => range::launch(seed, &log).and_then(|(transcript, status)| {
            io::Write::write_all(&mut io::stdout(), transcript.as_bytes()).map(|()| status.success())
        }),
        Command::Here { seed, log } => log.parse().map_err(io::Error::other).and_then(|log| here(seed, log)),
    };
    match outcome {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn here(seed: u64, log: Targets) -> io::Result<bool> {
    setrlimit(Resource::Cpu, Rlimit { current: Some(CPU_SECONDS_MAX), maximum: Some(CPU_SECONDS_MAX) })?;
    // A task that panics would only go missing.
    std::panic::set_hook(Box::new(|panic| {
        println!("{}\npanic: {}", std::backtrace::Backtrace::capture(), panic.to_string().replace('\n', " "));
        process::exit(1);
    }));
    // From here on, the C library's `getrandom` follows the seed, and its `clock_gettime` the runtime's clock.
    mad_turmoil::rand::set_rng(rand::rngs::StdRng::seed_from_u64(seed));
    fastrand::seed(seed);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()?;
    runtime.block_on(async {
        let _clocks = mad_turmoil::time::SimClocksGuard::init();
        let format = tracing_subscriber::fmt::layer().with_timer(Since(Instant::now()));
        tracing_subscriber::registry().with(format.with_ansi(false).with_target(false)).with(log).init();
        let verdict = ferrymq_simulation::run().await;
        println!("{}", verdict.as_ref().map_or_else(ToString::to_string, |()| "no violation".to_owned()));
        process::exit(verdict.is_err().into())
    })
}

struct Since(Instant);

impl FormatTime for Since {
    fn format_time(&self, out: &mut Writer<'_>) -> std::fmt::Result {
        write!(out, "{:7.3}", self.0.elapsed().as_secs_f64())
    }
}
