//! A user's own broker, which a file describes: its nodes' addresses, and the commands that do things to them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use ferrymq_tests::Process;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;

use super::{Local, Login, Node, Site, Verb};
use crate::error::{Doing, Error, Result};
use crate::load::{Load, Plan, Protocol};
use crate::progress::say;

const COMMAND_PATIENCE: Duration = Duration::from_secs(120);
const PASSWORD: &str = "FERRYMQ_PASSWORD";

type Commands = BTreeMap<Verb, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    user: Option<String>,
    dead_letter_queues: Option<Vec<String>>,
    #[serde(default)]
    commands: Commands,
    node: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    http: String,
    openwire: Option<String>,
    grpc: Option<String>,
    amqp: Option<String>,
    #[serde(default)]
    commands: Commands,
}

pub struct Target {
    /// Where the commands run: the file's folder.
    dir: PathBuf,
    nodes: Vec<Node>,
    /// By node.
    commands: Vec<Commands>,
    dead_letter_queues: Vec<String>,
    /// The remedies for what has been done and not undone.
    owed: BTreeSet<(Verb, usize)>,
}

impl Target {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path).doing(format!("read {}", path.display()))?;
        let dir = std::path::absolute(path).doing("find the working directory")?.with_file_name("");
        Self::parse(&text, dir).map_err(|problem| Error::Unfit(format!("{}: {problem}", path.display())))
    }

    fn parse(text: &str, dir: PathBuf) -> Result<Self, String> {
        // A shell would take a carriage return for part of a word.
        let file: File = toml::from_str(&text.replace("\r\n", "\n")).map_err(|error| error.to_string())?;
        let dead_letter_queues = file.dead_letter_queues.unwrap_or_else(|| vec!["ActiveMQ.DLQ".to_owned()]);
        let login = match (file.user, env::var(PASSWORD)) {
            (Some(user), Ok(password)) => Some(Login { user, password }),
            (Some(user), Err(_)) => {
                return Err(format!("put the password of {user:?} in the variable {PASSWORD}"));
            }
            (None, _) => None,
        };
        let mut target =
            Self { dir, nodes: Vec::new(), commands: Vec::new(), dead_letter_queues, owed: BTreeSet::new() };
        for Entry { name, http, openwire, grpc, amqp, commands } in file.node {
            if target.nodes.iter().any(|node| node.name == name) {
                return Err(format!("two nodes are named {name:?}"));
            }
            let http = address(&http, "http")?;
            let openwire = openwire.map(|url| address(&url, "tcp")).transpose()?;
            let grpc = grpc.map(|url| address(&url, "grpc")).transpose()?;
            let amqp = amqp.map(|url| address(&url, "amqp")).transpose()?;
            target.nodes.push(Node { name, http, openwire, grpc, amqp, login: login.clone() });
            target.commands.push(file.commands.clone().into_iter().chain(commands).collect());
        }
        if target.nodes.len() < 2 {
            return Err("a drill needs a master and a standby; give each node a [[node]] table".to_owned());
        }
        if target.plan().protocols().iter().all(|protocol| *protocol == Protocol::Amqp) {
            return Err("give every node an `openwire` URL, or every node a `grpc` URL".to_owned());
        }
        Ok(target)
    }

    /// The first of these that some node has no command for.
    pub fn lacks(&self, verbs: &[Verb]) -> Option<Verb> {
        verbs.iter().copied().find(|verb| self.commands.iter().any(|commands| !commands.contains_key(verb)))
    }

    /// Returns the broker's name, if every node is a sound part of it.
    pub fn survey(&self) -> Result<String> {
        let mut brokers = BTreeSet::new();
        for node in &self.nodes {
            let unfit = |problem: &str| {
                Error::Unfit(format!("node {:?} at http://{} {problem}", node.name, node.http))
            };
            if matches!(node.ask_status(), Some((401 | 403, _))) {
                return Err(unfit(&format!(
                    "refuses the login; set `user` to one with a role, and {PASSWORD}"
                )));
            }
            let status =
                node.status().ok_or_else(|| unfit("does not answer; a drill needs every node up"))?;
            if status["node"] != *node.name {
                return Err(unfit(&format!("calls itself {}; correct the file", status["node"])));
            }
            if !node.is_sound() {
                return Err(unfit("knows no master or has not caught up; a drill needs a healthy broker"));
            }
            brokers.insert(status["broker"].to_string());
        }
        match Vec::from_iter(brokers).as_slice() {
            [broker] => Ok(broker.clone()),
            several => {
                Err(Error::Unfit(format!("the nodes belong to several brokers: {}", several.join(", "))))
            }
        }
    }

    /// The commands for these verbs, for the user to approve.
    pub fn describe(&self, verbs: &BTreeSet<Verb>) -> String {
        let mut text = String::new();
        for verb in verbs {
            let mut nodes_by_command = BTreeMap::<_, Vec<_>>::new();
            for (node, commands) in self.nodes.iter().zip(&self.commands) {
                nodes_by_command.entry(commands[verb].trim()).or_default().push(node.name.as_str());
            }
            for (command, nodes) in nodes_by_command {
                writeln!(text, "  {}, with NODE as {}:", verb.name(), nodes.join(" or ")).ok();
                command
                    .lines()
                    .for_each(|line| _ = writeln!(text, "      {}", line.replace(char::is_control, " ")));
            }
        }
        text
    }

    /// Ctrl-C does not cut a command short: nobody would know how far it got.
    fn finish(&self, verb: Verb, node: usize, mut shell: Process, began: Instant) -> Result<()> {
        let fate = loop {
            match shell.exit_status() {
                Some(status) if status.success() => return Ok(()),
                Some(status) => break format!("failed ({status})"),
                None if began.elapsed() < COMMAND_PATIENCE => thread::sleep(Duration::from_millis(10)),
                None => {
                    Pid::from_raw(shell.pid() as i32).map(|group| kill_process_group(group, Signal::KILL));
                    break format!("took over {} s", COMMAND_PATIENCE.as_secs());
                }
            }
        };
        let (complaint, name) = (shell.stderr(), &self.nodes[node].name);
        let last_line = complaint.lines().last().map(|line| format!(": {line}")).unwrap_or_default();
        Err(Error::Unfit(format!("the command to {} node {name:?} {fate}{last_line}", verb.name())))
    }
}

/// The `host:port` of a URL.
fn address(url: &str, scheme: &str) -> Result<String, String> {
    let url = url.trim();
    let rest = url.strip_prefix(&format!("{scheme}://")).unwrap_or(url).trim_end_matches('/');
    let is_host = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:[]".contains(c))
    };
    match rest.rsplit_once(':') {
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok() => Ok(rest.to_owned()),
        _ => Err(format!("{url:?} is not the address of one node; write \"{scheme}://HOST:PORT\"")),
    }
}

impl Site for Target {
    fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    fn plan(&self) -> Plan {
        let (nodes, dead_letter_queues) = (self.nodes.clone(), self.dead_letter_queues.clone());
        // Dead letters made on purpose could set off the user's alarms.
        Plan { producers_on: nodes.clone(), consumers_on: nodes, dead_letter_queues, rejects: false }
    }

    fn apply(&mut self, verb: Verb, nodes: &[usize]) -> Result<()> {
        self.owed.extend(nodes.iter().filter_map(|&node| Some((verb.remedy()?, node))));
        let began = Instant::now();
        let shells = Vec::from_iter(nodes.iter().map(|&node| {
            let mut shell = Command::new("/bin/sh");
            shell.arg("-c").arg(&self.commands[node][&verb]).env("NODE", &self.nodes[node].name);
            Process::spawn(shell.current_dir(&self.dir).process_group(0))
        }));
        let mut result = Ok(());
        for (&node, shell) in nodes.iter().zip(shells) {
            let finished = self.finish(verb, node, shell, began);
            if finished.is_ok() {
                self.owed.remove(&(verb, node));
            }
            result = result.and(finished);
        }
        result
    }

    fn local(&mut self) -> Option<&mut Local> {
        None
    }

    fn leave(&mut self, load: &Load) {
        for (verb, node) in std::mem::take(&mut self.owed) {
            match self.apply(verb, &[node]) {
                Ok(()) => {
                    say(format_args!("ran the command to {} node {:?}", verb.name(), self.nodes[node].name))
                }
                Err(error) => say(format_args!("{error}; see to that node yourself")),
            }
        }
        load.tidy().unwrap_or_else(say);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SSH: &str = include_str!("../../targets/ssh.toml");
    const KUBECTL: &str = include_str!("../../targets/kubectl.toml");

    fn parse(text: &str) -> Result<Target, String> {
        Target::parse(text, PathBuf::new())
    }

    #[test]
    fn the_examples_have_commands_that_a_shell_can_read() {
        // A user's password would have to be in the environment.
        for target in [SSH, KUBECTL].map(|text| parse(&text.replace("\nuser =", "\n# user =")).unwrap()) {
            assert_eq!(
                target.lacks(&[Verb::Kill, Verb::Stop, Verb::Start, Verb::Isolate, Verb::Rejoin]),
                None
            );
            for command in target.commands.iter().flat_map(BTreeMap::values) {
                assert!(Command::new("sh").args(["-nc", command]).status().unwrap().success(), "{command}");
            }
        }
    }

    #[test]
    fn a_file_saved_on_windows_is_the_same() {
        let (clean, saved) =
            (parse(SSH).unwrap(), parse(&format!("\u{feff}{}", SSH.replace('\n', "\r\n"))).unwrap());
        assert!(clean.nodes == saved.nodes);
        assert_eq!(clean.commands, saved.commands);
    }

    #[test]
    fn a_node_may_have_commands_of_its_own() {
        let target = parse(&format!("{SSH}\ncommands.kill = 'mine'")).unwrap();
        assert_eq!(target.commands[2][&Verb::Kill], "mine");
        assert_eq!(target.commands[2][&Verb::Start], target.commands[0][&Verb::Start]);
        assert!(target.describe(&[Verb::Kill].into()).contains("kill, with NODE as c:\n      mine"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (from, to, expected) in [
            ("kill =", "kil =", "unknown variant `kil`"),
            ("grpc =", "native =", "unknown field `native`"),
            ("name = \"b\"", "name = \"a\"", "two nodes are named \"a\""),
            ("tcp://mq-a.example.com:61616", "failover:(tcp://a:1)", "write \"tcp://HOST:PORT\""),
            ("http://mq-a.example.com:8161", "http://mq-a.example.com", "write \"http://HOST:PORT\""),
        ] {
            let problem = parse(&SSH.replace(from, to)).err().unwrap();
            assert!(problem.contains(expected), "{problem}");
        }
        assert!(parse("node = []").err().unwrap().contains("a master and a standby"));
    }
}
