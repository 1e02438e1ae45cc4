//! A CA for one test, made with `ferrymq certs`.

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Builder, Cluster, Node, Process, ferrymq};

pub struct Certs(TempDir);

impl Certs {
    /// With the files "test-a", "test-b" and "test-c", for the nodes of the broker "test".
    pub fn make() -> Self {
        let certs = Self(tempfile::tempdir().expect("a temporary directory"));
        certs.run("init --broker test a=127.0.0.1 b=127.0.0.1 c=127.0.0.1");
        certs
    }

    /// Runs `ferrymq certs`, which must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> &Self {
        let (code, _output) = self.try_run(arguments);
        assert_eq!(code, Some(0), "{arguments}");
        self
    }

    #[track_caller]
    pub fn try_run(&self, arguments: &str) -> (Option<i32>, Process) {
        Process::run(ferrymq().arg("certs").args(arguments.split(' ')).arg("--dir").arg(self.dir()))
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.file(name)).expect("a file of `ferrymq certs`")
    }

    /// Gives a node the files `name`, as Kubernetes updates a secret: by one swap of a link to their directory.
    pub fn mount(&self, name: &str, ca: &str, node: &Node) {
        let files = [self.read(&format!("{name}.pem")), self.read(&format!("{name}.key")), ca.to_owned()];
        Self::mount_texts(&files, node);
    }

    /// The same, with any certificate, key and CA.
    pub fn mount_texts(texts: &[String; 3], node: &Node) {
        use std::os::unix::fs::symlink;
        let dir = node.config.with_extension("tls");
        fs::create_dir_all(&dir).unwrap();
        let version = tempfile::Builder::new().prefix("..").tempdir_in(&dir).unwrap().keep();
        for (name, text) in ["tls.crt", "tls.key", "ca.crt"].into_iter().zip(texts) {
            fs::write(version.join(name), text).unwrap();
            if !dir.join(name).is_symlink() {
                symlink(Path::new("..data").join(name), dir.join(name)).unwrap();
            }
        }
        symlink(version, dir.join("..data_tmp")).unwrap();
        fs::rename(dir.join("..data_tmp"), dir.join("..data")).unwrap();
    }

    /// Prepares a broker with TLS for every use. `listeners` are the keys of `[tls.listeners]`: for the harness to
    /// see a node, they must have `allow_plain = ['http']`.
    pub fn secure(&self, builder: Builder, broker: &str, listeners: &str) -> Cluster {
        let cluster = builder.name(broker).prepare();
        for node in cluster.nodes() {
            self.mount(&format!("{broker}-{}", node.name), &self.read("ca.pem"), node);
            let (text, dir) = (fs::read_to_string(&node.config).unwrap(), format!("{}.tls", node.name));
            let files = format!("cert = '{dir}/tls.crt'\nkey = '{dir}/tls.key'\nca = '{dir}/ca.crt'");
            fs::write(&node.config, format!("{text}\n[tls]\n{files}\n[tls.listeners]\n{listeners}\n"))
                .unwrap();
        }
        cluster
    }

    /// The flags with which a command trusts this CA, and shows the certificate of `user` if there is one.
    pub fn flags(&self, user: Option<&str>) -> Vec<String> {
        let flag = |name: &str, file: &str| format!("--tls-{name}={}", self.file(file).display());
        let own =
            |user| [flag("cert", &format!("client-{user}.pem")), flag("key", &format!("client-{user}.key"))];
        user.into_iter().flat_map(own).chain([flag("ca", "ca.pem")]).collect()
    }
}
