//! A Spring Boot application from `tests/java`, which is told what to do on its input and prints what happens.

use std::process::{ChildStdin, Command};

use crate::{Cluster, PATIENCE, Process, Signal, java};

pub struct Application(Process);

impl Application {
    /// Compiles `class` of the folder `project` into the cluster's directory, unless it is there, and runs it.
    #[track_caller]
    pub fn start(cluster: &Cluster, project: &str, class: &str, setting: &str) -> Self {
        let (classes, libraries) = (cluster.dir().join(project), java::classpath(project));
        let sources = java::tests_dir().join("java").join(project).join("src/main");
        if !classes.exists() {
            let mut javac = Command::new("javac");
            javac.args(["-J-XX:TieredStopAtLevel=1", "-parameters", "-proc:none", "-cp", &libraries, "-d"]);
            javac.arg(&classes).arg(sources.join(format!("java/{}.java", class.replace('.', "/"))));
            assert!(Process::spawn(&mut javac).wait(PATIENCE).success(), "{class} does not compile");
        }
        let classpath = format!("{}:{}:{libraries}", classes.display(), sources.join("resources").display());
        let mut command = Command::new("java");
        command.args([
            "-Xmx256m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            &classpath,
            class,
            setting,
        ]);
        Self(Process::spawn(&mut command))
    }

    pub fn stdin(&mut self) -> &mut ChildStdin {
        self.0.stdin()
    }

    #[track_caller]
    pub fn stop(mut self) -> Self {
        self.0.signal(Signal::TERM);
        self.0.wait(PATIENCE);
        self
    }

    /// The rest of each line that starts with this word.
    pub fn printed(&self, word: &str) -> Vec<String> {
        let output = self.0.stdout();
        output.lines().filter_map(|line| Some(line.strip_prefix(word)?.trim().to_owned())).collect()
    }
}
