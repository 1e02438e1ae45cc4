//! A child process that cannot outlive its test, and whose output is kept.

use std::fs;
use std::process::{Child, ChildStdin, Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use crate::{PATIENCE, wait_within};

/// How much of each stream a failing test prints.
const LINES_SHOWN: usize = 80;

pub struct Process {
    /// The command line.
    name: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let name = format!("{command:?}");
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().expect("a file for the output"));
        let [out, err] = [&stdout, &stderr].map(|file| file.reopen().expect("a file for the output"));
        let child = command.stdin(Stdio::piped()).stdout(out).stderr(err).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name, child, stdout, stderr }
    }

    /// Runs a command that should end by itself, and returns its exit code with it.
    #[track_caller]
    pub fn run(command: &mut Command) -> (Option<i32>, Self) {
        let mut process = Self::spawn(command);
        (process.wait(PATIENCE).code(), process)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdin(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().expect("standard input is a pipe")
    }

    /// Everything written so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// Everything written so far.
    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a child can be waited for")
    }

    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Its id is ours to use only until it has been waited for.
        assert_eq!(self.exit_status(), None, "{} has already ended", self.name);
        kill_process(Pid::from_child(&self.child), signal).expect("a child can be signalled");
    }

    #[track_caller]
    pub fn wait(&mut self, limit: Duration) -> ExitStatus {
        wait_within(limit, &format!("the end of {}", self.name), || self.exit_status())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let ended = self.child.try_wait().ok().flatten();
        self.child.kill().ok();
        self.child.wait().ok();
        if thread::panicking() {
            let state = ended.map_or("still running".to_owned(), |status| status.to_string());
            eprintln!("\n===== {} ({state})", self.name);
            for output in [self.stdout(), self.stderr()] {
                let skipped = output.lines().count().saturating_sub(LINES_SHOWN);
                if skipped > 0 {
                    eprintln!("[{skipped} earlier lines]");
                }
                output.lines().skip(skipped).for_each(|line| eprintln!("{line}"));
            }
        }
    }
}

fn read(file: &NamedTempFile) -> String {
    String::from_utf8_lossy(&fs::read(file).unwrap_or_default()).into_owned()
}
