//! The commands that change which nodes make up a Raft broker, and the format level of any broker.

use std::io::{self, BufRead, Read};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::consent::{Consent, Why};
use super::output::{Format, cell, items, prompt, remark, table};
use super::remote::{Method, Remote, segment};
use super::{Exit, Failure, levels};
use crate::config::Address;

const MEMBERS: &str = "/api/v1/cluster/members";
const RECOVERY: &str = "/api/v1/cluster/recovery";
const POLL: Duration = Duration::from_millis(100);
/// How long a wait goes on without any sign that it will end.
const PATIENCE: Duration = Duration::from_secs(30);
const CONSENT: &str = "recover";

#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the members, as the master sees them.
    Members,
    /// Add a node that is running on an empty data directory, or give a member a new address.
    Add {
        /// Its ha.node.
        name: String,
        /// Where the other nodes reach its peer port.
        #[arg(value_name = "HOST:PORT", value_parser = |text: &str| Address::parse(text).ok_or("write host:port"))]
        address: Address,
        /// Return at once. The node still gets its vote when it has caught up.
        #[arg(long)]
        no_wait: bool,
        #[command(flatten)]
        why: Why,
    },
    /// Remove a node, running or not. A master hands over first.
    Remove {
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Make a node master.
    Transfer {
        name: String,
        #[command(flatten)]
        why: Why,
    },
    /// Raise the format level to the highest that all members know. This ends the way back to an older release.
    Upgrade {
        #[command(flatten)]
        consent: Consent,
    },
    /// After a quorum is lost for good, make the node at --url the whole broker. This can lose confirmed messages.
    Recover {
        /// Do not ask first.
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        why: Why,
    },
}

impl Command {
    pub fn run(self) -> Result<(), Failure> {
        let Self { action, remote, format } = self;
        let member = |name: &str| format!("{MEMBERS}/{}", segment(name));
        match action {
            Action::Members => format.show(&remote.get(MEMBERS)?, members),
            Action::Add { name, address, no_wait, why } => {
                let added = remote.send(
                    Method::PUT,
                    &why.add_to(&member(&name)),
                    &json!({ "address": address.to_string() }),
                )?;
                format.show(&if no_wait { added } else { await_vote(&remote, &name)? }, changed)
            }
            Action::Remove { name, consent } => {
                let why = consent.ask(|| {
                    Ok(format!("Remove node {name:?}? It can return only on an empty data directory."))
                })?;
                format.show(&remote.send(Method::DELETE, &why.add_to(&member(&name)), &Value::Null)?, changed)
            }
            Action::Transfer { name, why } => {
                let answer = remote.send(
                    Method::PUT,
                    &why.add_to("/api/v1/cluster/master"),
                    &json!({ "node": name }),
                )?;
                format.show(&answer, |answer| format!("Node {} is master.", cell(&answer["master"])))
            }
            Action::Upgrade { consent } => levels::upgrade(&remote, &consent, &format),
            Action::Recover { yes, why } => format.show(&recover(&remote, yes, &why)?, |done| {
                let node = cell(&done["node"]);
                format!("Node {node} is master and the only member. Add nodes with `ferrymq cluster add`.")
            }),
        }
    }
}

fn members(members: &Value) -> String {
    let row = |member: &Value| {
        let role = match (member["master"] == true, member["voter"] == true) {
            (true, _) => "master",
            (_, true) => "standby",
            _ => "learner",
        };
        let [name, address, answers, lag, id] =
            ["name", "address", "answers", "lag", "id"].map(|key| member[key].clone());
        [name, address, role.into(), answers, lag, id]
    };
    table(["NODE", "ADDRESS", "ROLE", "ANSWERS", "LAG", "ID"], items(members).map(row))
}

fn changed(now: &Value) -> String {
    let mut peers =
        Vec::from_iter(items(now).map(|member| format!("{} = {}", member["name"], member["address"])));
    peers.dedup();
    let line = cell(&format!("peers = {{ {} }}", peers.join(", ")).into());
    format!("{}\n\nPut this in each node's [ha]; it needs no restart:\n{line}", members(now))
}

/// Filling a node may take hours, so this gives up only when the node or the master has long been silent.
fn await_vote(remote: &Remote, name: &str) -> Result<Value, Failure> {
    remark(format_args!("Waiting for node {name:?} to catch up. It goes on if you interrupt this command."));
    let mut heard = Instant::now();
    while heard.elapsed() < PATIENCE {
        match remote.get(MEMBERS) {
            Ok(members) => {
                let seats = Vec::from_iter(items(&members).filter(|member| member["name"] == name));
                match seats[..] {
                    [] => return Err(Failure::new(format!("node {name:?} was removed meanwhile"))),
                    [seat] if seat["voter"] == true && seat["answers"] == true => return Ok(members),
                    _ if seats.iter().any(|seat| seat["answers"] == true) => heard = Instant::now(),
                    _ => {}
                }
            }
            Err(error) if error.may_pass() => {}
            Err(error) => return Err(error.into()),
        }
        sleep(POLL);
    }
    let text = format!(
        "node {name:?} or the master has not answered for {PATIENCE:?}; the node stays a learner until it has caught up"
    );
    Err(Failure { exit: Exit::Unavailable, text })
}

fn recover(remote: &Remote, yes: bool, why: &Why) -> Result<Value, Failure> {
    remark(warning(&remote.get(RECOVERY)?));
    if !yes {
        prompt(format_args!("Type \"{CONSENT}\" to go on: "));
        let mut typed = String::new();
        io::stdin().lock().take(256).read_line(&mut typed)?;
        if !typed.trim().eq_ignore_ascii_case(CONSENT) {
            return Err(Failure::new("nothing was changed"));
        }
    }
    let done = remote.send(Method::POST, &why.add_to(RECOVERY), &json!({ "accept_loss": true }))?;
    let started = Instant::now();
    while remote.get("/api/v1/status")?["role"] != "master" {
        if started.elapsed() > PATIENCE {
            let text = "the node is now the only member, but does not serve yet; see its log".to_owned();
            return Err(Failure { exit: Exit::Unavailable, text });
        }
        sleep(POLL);
    }
    Ok(done)
}

fn warning(plan: &Value) -> String {
    let (node, last) = (cell(&plan["node"]), cell(&plan["last_index"]));
    let lost = Vec::from_iter(items(&plan["lost"]).map(cell)).join(", ");
    let former = Vec::from_iter(items(&plan["lost"]).chain(items(&plan["others"])).map(cell)).join(", ");
    format!(
        "The broker has no quorum. Silent or without their data: {lost}.\n\
         If they can be brought back, do that instead: it loses nothing.\n\n\
         Recovery makes node {node} the whole broker, with its log up to entry {last}. If the others had more:\n\
         \x20 - messages that were confirmed after that entry are lost;\n\
         \x20 - messages that were consumed after it are delivered again.\n\
         Every stored message is flagged as redelivered, and bridges are paused.\n\
         The former members ({former}) can return only on empty data directories. Make sure that the silent ones\n\
         are stopped: if they are only cut off from here, they go on as a second broker.\n"
    )
}
