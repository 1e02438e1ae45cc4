//! A store's settings, and the sizes that follow from them.

use std::path::PathBuf;
use std::time::Duration;

use ferrymq_host::Host;

use crate::error::{Error, Result};
use crate::meters::Meters;

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const MIN_FREE_BYTES_DEFAULT: u64 = 256 * MIB;
const RESERVE_BYTES_MAX: u64 = 16 * MIB;

/// Who drives the log. A directory keeps the mode it was made in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    Standalone,
    Raft { node_name: String },
}

#[derive(Clone, Debug)]
pub struct StoreConfig {
    pub dir: PathBuf,
    pub broker_name: String,
    pub mode: Mode,
    /// Memory for recent entries and their bodies.
    pub cache_bytes: u64,
    /// The most that the files should take. The disk counts as full at seven eighths of it.
    pub max_bytes: Option<u64>,
    /// The disk counts as full when less than this is free beside room for a checkpoint. The default shrinks to a
    /// quarter of a small file system.
    pub min_free_bytes: u64,
    /// The size that segments grow to under load: from 4 KiB to 1 GiB, and at most a sixteenth of `max_bytes`.
    pub segment_bytes: u64,
    /// How much is logged between checkpoints under load; more when the state is large.
    pub checkpoint_bytes: u64,
    /// How long the log must be quiet before the store tidies up.
    pub idle: Duration,
    /// How fast old bodies are read for their checksums; 0 for never.
    pub scrub_bytes_per_second: u64,
    /// Other machines may link to the files, and this one's count of links may be stale. So no file that the manifest
    /// has listed is ever shortened.
    pub is_on_share: bool,
    pub host: Host,
    pub meters: Meters,
}

impl StoreConfig {
    pub fn new(dir: impl Into<PathBuf>, broker_name: impl Into<String>, mode: Mode) -> Self {
        Self {
            dir: dir.into(),
            broker_name: broker_name.into(),
            mode,
            cache_bytes: 16 * MIB,
            max_bytes: None,
            min_free_bytes: MIN_FREE_BYTES_DEFAULT,
            segment_bytes: 32 * MIB,
            checkpoint_bytes: 64 * MIB,
            idle: Duration::from_secs(2),
            scrub_bytes_per_second: 32 * MIB,
            is_on_share: false,
            host: Host::default(),
            meters: Meters::default(),
        }
    }

    /// Scales the sizes down so that they fit within `max_bytes`.
    pub fn fitted(mut self) -> Result<Self> {
        if let Some(bytes) = self.max_bytes {
            if bytes < MIB {
                return Err(Error::LimitTooSmall { bytes, least: MIB });
            }
            self.segment_bytes = self.segment_bytes.min(bytes / 16);
            self.checkpoint_bytes = self.checkpoint_bytes.min(bytes / 4);
        }
        self.segment_bytes = self.segment_bytes.clamp(4 * KIB, 1024 * MIB);
        Ok(self)
    }

    /// Scales the sizes down so that they suit a file system of this size. Some report 0, for unknown.
    pub(crate) fn fitted_to_disk(mut self, bytes: u64) -> Self {
        if bytes > 0 {
            self.segment_bytes = self.segment_bytes.min(bytes / 16).max(4 * KIB);
            self.checkpoint_bytes = self.checkpoint_bytes.min(bytes / 4);
            if self.min_free_bytes == MIN_FREE_BYTES_DEFAULT {
                self.min_free_bytes = self.min_free_bytes.min(bytes / 4);
            }
        }
        self
    }

    /// What is held back for acknowledgements, and for the checkpoint that lets their messages go.
    pub(crate) fn reserve_bytes(&self, checkpoint_bytes: u64) -> u64 {
        match (self.min_free_bytes / 2).min(self.max_bytes.unwrap_or(u64::MAX) / 16).min(RESERVE_BYTES_MAX) {
            0 => 0,
            bytes => bytes + checkpoint_bytes + checkpoint_bytes / 4,
        }
    }

    /// The size of a segment in a new or idle store.
    pub(crate) fn small_segment_bytes(&self) -> u64 {
        self.segment_bytes.min(256 * KIB)
    }

    pub(crate) fn node_name(&self) -> Option<&str> {
        match &self.mode {
            Mode::Standalone => None,
            Mode::Raft { node_name } => Some(node_name),
        }
    }
}
