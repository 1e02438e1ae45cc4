//! One run of one drill: load, then faults until the time is up, then the drain.

use std::time::Duration;

use fastrand::Rng;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use crate::drill::Drill;
use crate::error::Result;
use crate::fault::Stage;
use crate::history::{History, Injection, seconds};
use crate::load::Load;
use crate::progress::{self, say};
use crate::site::Site;

/// How many times a fault that has yet to take hold is tried, even when the time is up.
const TRIES: usize = 3;

#[derive(Clone, Copy)]
pub struct Settings {
    pub seed: u64,
    pub duration: Duration,
    pub rate: u32,
}

/// A broker that breaks down is part of the history. Any other failure is returned beside it.
pub fn run(
    runtime: &Handle,
    site: &mut dyn Site,
    drill: &Drill,
    settings: Settings,
) -> (History, Result<()>) {
    let mut load = Load::start(runtime, &site.plan(), settings.rate);
    let ticker = AbortOnDropHandle::new(runtime.spawn(progress::tick(load.recorder().clone())));
    let ended = strike(site, &load, drill, settings).and_then(|()| load.drain());
    let ended = site.local().map_or(Ok(()), |local| local.check()).and(ended);
    drop(ticker);
    load.halt();
    let mut history = std::mem::take(&mut *load.recorder().history());
    history.drained = ended.is_ok();
    site.leave(&load);
    match ended {
        Err(error) if error.blames_broker() => {
            (History { breakdown: Some(error.to_string()), ..history }, Ok(()))
        }
        ended => (history, ended),
    }
}

fn strike(site: &mut dyn Site, load: &Load, drill: &Drill, settings: Settings) -> Result<()> {
    let (mut rng, recorder) = (Rng::with_seed(settings.seed), load.recorder());
    let mut stage = Stage { site, load, rng: rng.fork(), turn: 0 };
    stage.await_health()?;
    let end = recorder.now().saturating_add(settings.duration.as_micros().try_into().unwrap_or(u64::MAX));
    let mut deck = Vec::new();
    loop {
        let (past, is_over) = (recorder.history().injections.clone(), recorder.now() >= end);
        let tries = |name| past.iter().filter(move |injection| injection.fault == name);
        let fault = if is_over && !past.is_empty() {
            let has_missed = |name| {
                (1..TRIES).contains(&tries(name).count()) && tries(name).all(|it| it.evidence.is_none())
            };
            let Some(&fault) = drill.faults.iter().find(|fault| has_missed(fault.name)) else {
                return Ok(());
            };
            fault
        } else {
            if deck.is_empty() {
                deck.clone_from(&drill.faults);
                rng.shuffle(&mut deck);
            }
            deck.remove(0)
        };
        // Each injection has a generator of its own, so that what one draws does not change the next.
        stage.rng = rng.fork();
        stage.turn = settings.seed as u32 as usize + tries(fault.name).count();
        stage.await_readers()?;
        stage.linger(200..700)?;
        load.set_backlog(true);
        stage.linger(200..500)?;

        let from = recorder.now();
        let blow = (fault.inject)(&mut stage);
        let (action, evidence) = match &blow {
            Ok(blow) => (blow.action.clone(), blow.evidence.clone()),
            Err(error) => ("was cut short".to_owned(), Some(error.to_string())),
        };
        say(format_args!(
            "{:7.1} s  {action}: {}",
            seconds(from),
            evidence.as_deref().unwrap_or("no effect was seen")
        ));
        recorder.history().injections.push(Injection {
            fault: fault.name,
            from,
            to: recorder.now(),
            action,
            evidence,
        });
        blow?;
        stage.await_health()?;
        load.set_backlog(false);
    }
}
