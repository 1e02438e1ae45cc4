//! The stores that the last commit of format level 1 wrote: their files, and a broker around each.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use ferrymq_tests::postgres::Postgres;
use ferrymq_tests::{Builder, Cluster, Process, ferrymq};
use flate2::read::GzDecoder;

/// A store has the same history twice, under these names: once within its checkpoint, and once in the log after it.
pub const PARTS: [&str; 2] = ["early", "late"];

#[derive(Clone, Copy)]
pub enum Sample<'a> {
    Standalone,
    /// Of a broker with one member.
    Raft,
    Share,
    Database(&'a Postgres),
    /// It holds only the early part.
    Backup,
}

pub fn unzip(file: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    GzDecoder::new(File::open(file).unwrap()).read_to_end(&mut bytes).unwrap();
    bytes
}

impl Sample<'_> {
    pub fn file(self, dir: &Path) -> PathBuf {
        dir.join(self.name()).with_extension(match self {
            Self::Standalone | Self::Raft | Self::Share => "tar.gz",
            Self::Database(_) => "sql.gz",
            Self::Backup => "gz",
        })
    }

    fn name(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Raft => "raft",
            Self::Share => "share",
            Self::Database(_) => "postgres",
            Self::Backup => "backup",
        }
    }

    /// The backup that the same commit took after it had opened the sample itself.
    pub fn reading(self, dir: &Path) -> PathBuf {
        dir.join("read-back").join(self.name()).with_extension("backup.gz")
    }

    pub fn parts(self) -> &'static [&'static str] {
        if matches!(self, Self::Backup) { &PARTS[..1] } else { &PARTS }
    }

    /// One node. Its long `temporary_grace` keeps the wills from being published.
    pub fn builder(self) -> Builder {
        let builder = Cluster::builder().config("[limits]\ntemporary_grace = '10min'");
        match self {
            Self::Standalone | Self::Backup => builder,
            Self::Raft => builder.raft(1).ha("election_timeout = '1s'"),
            Self::Share => builder.data_dir("share").ha("mode = 'shared-file'"),
            Self::Database(server) => builder.ha(&format!("mode = 'postgres'\nurl = '{}'", server.url())),
        }
    }

    /// Gives the sample to the first node, and starts nothing. A database loses what it had.
    pub fn unpack(self, dir: &Path, builder: Builder) -> Cluster {
        let cluster = builder.prepare();
        let (data_dir, bytes) = (&cluster.nodes()[0].data_dir, unzip(&self.file(dir)));
        match self {
            Self::Standalone | Self::Raft | Self::Share => {
                tar::Archive::new(&bytes[..]).unpack(data_dir).unwrap()
            }
            Self::Database(server) => server.load(&bytes),
            Self::Backup => {
                let file = cluster.dir().join("sample");
                fs::write(&file, bytes).unwrap();
                let (code, _restore) =
                    Process::run(ferrymq().arg("restore").arg(file).arg("--data-dir").arg(data_dir));
                assert_eq!(code, Some(0));
            }
        }
        cluster
    }
}

#[track_caller]
pub fn back_up(cluster: &Cluster) -> Vec<u8> {
    let file = cluster.dir().join("backup");
    let (code, _backup) = cluster.master().command(&["backup", file.to_str().unwrap()]);
    assert_eq!(code, Some(0));
    let bytes = fs::read(&file).unwrap();
    fs::remove_file(file).unwrap();
    bytes
}
