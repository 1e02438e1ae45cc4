//! What to drill, and with which drills. Nothing here changes anything.

use std::collections::BTreeSet;
use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use tokio::runtime::Handle;

use super::{ALL, Options};
use crate::drill::{Drill, FAULTS, Fault, RANDOM};
use crate::error::{Doing, Error, Result};
use crate::load::PREFIX;
use crate::progress::say;
use crate::site::{Site, Target};

pub enum Subject {
    /// A `ferrymq` to start nodes with.
    Program(PathBuf),
    Target(Target),
}

pub struct Plan {
    pub subject: Subject,
    pub description: String,
    pub drills: Vec<Drill>,
}

impl Plan {
    pub fn make(runtime: &Handle, options: &Options) -> Result<Self> {
        tempfile::tempfile()
            .doing(format!("write to {}; set TMPDIR to another place", env::temp_dir().display()))?;
        let target = options.target.as_deref().map(Target::read).transpose()?;
        let drills = choose(options, target.as_ref())?;
        let (subject, description) = match target {
            Some(target) => {
                let description = format!("The running broker {}", target.survey()?);
                runtime.block_on(target.plan().check_logins())?;
                approve(&target, &description, &drills, options)?;
                (Subject::Target(target), description)
            }
            None => {
                let beside = env::current_exe().doing("find this program")?.with_file_name("ferrymq");
                let usual = if beside.is_file() { beside } else { "ferrymq".into() };
                let program = options.ferrymq.clone().unwrap_or(usual);
                let place = if options.netns { "in network namespaces" } else { "on loopback" };
                let description = format!("Nodes of {} {place}", version(&program)?);
                (Subject::Program(program), description)
            }
        };
        Ok(Self { subject, description, drills })
    }
}

fn version(program: &Path) -> Result<String> {
    let remedy = "build it, or name it with --ferrymq";
    let output = Command::new(program).arg("--version").output();
    let output = output
        .map_err(|error| Error::Unfit(format!("cannot run {}: {error}; {remedy}", program.display())))?;
    let version = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    match version.starts_with("ferrymq ") {
        true => Ok(version),
        false => Err(Error::Unfit(format!("{} is not the ferrymq program; {remedy}", program.display()))),
    }
}

/// Why this fault is not to be injected, if it is not.
fn objection(fault: &Fault, options: &Options, target: Option<&Target>) -> Option<String> {
    if options.without.iter().any(|name| name == fault.name) {
        return Some("--without names it".to_owned());
    }
    match target?.lacks(fault.verbs) {
        Some(verb) => Some(format!("it needs the command `{}` for every node", verb.name())),
        None => fault.verbs.is_empty().then(|| "it works only on nodes that this tool starts".to_owned()),
    }
}

fn choose(options: &Options, target: Option<&Target>) -> Result<Vec<Drill>> {
    let is_named = |name: &str| options.drills.iter().any(|wanted| wanted == name);
    let mut left_out = Vec::new();
    for fault in &FAULTS {
        match objection(fault, options, target) {
            Some(reason) if is_named(fault.name) => {
                return Err(Error::Unfit(format!("cannot run {}: {reason}", fault.name)));
            }
            Some(_) => left_out.push(fault.name),
            None => {}
        }
    }
    let mut drills = Drill::all(|fault| !left_out.contains(&fault.name));
    drills.retain(|drill| is_named(ALL) || is_named(drill.name));
    if drills.is_empty() {
        return Err(Error::Unfit(
            "no fault is left to inject; see --without and the target's commands".to_owned(),
        ));
    }
    if !left_out.is_empty() && (is_named(ALL) || is_named(RANDOM)) {
        say(format_args!("Leaving out {}.", left_out.join(", ")));
    }
    Ok(drills)
}

fn approve(target: &Target, description: &str, drills: &[Drill], options: &Options) -> Result<()> {
    let nodes = Vec::from_iter(target.nodes().iter().map(|node| format!("  {} at {}", node.name, node.http)));
    let names = Vec::from_iter(drills.iter().map(|drill| drill.name));
    let (duration, Options { runs, rate, .. }) = (humantime::format_duration(options.duration), options);
    say(format_args!("{description} has these nodes:\n{}", nodes.join("\n")));
    say(format_args!("Drills: {}; each {runs} x {duration}.", names.join(", ")));
    say(format_args!(
        "They send {rate} messages a second to destinations named {PREFIX}.*, and delete those after."
    ));
    say("They run these commands again and again, which disconnects all the broker's clients:");
    say(target.describe(&BTreeSet::from_iter(drills.iter().flat_map(Drill::verbs))));
    if options.yes {
        return Ok(());
    }
    let mut answer = String::new();
    write!(io::stderr(), "Type yes to go on: ")
        .and_then(|()| io::stdin().read_line(&mut answer))
        .doing("ask")?;
    match answer.trim().eq_ignore_ascii_case("yes") {
        true => Ok(()),
        false => Err(Error::Unfit("nothing was done; a script can answer with --yes".to_owned())),
    }
}
