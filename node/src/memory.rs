//! Keeps a node inside the memory limit of its cgroup, as a container or systemd sets it.
//!
//! The kernel kills a process that passes that limit, where the node's own limits make producers wait. So each of
//! those that the file leaves out is lowered to a share of it.

use std::fs;
use std::path::Path;

use bytesize::ByteSize;
use tracing::{info, warn};

use crate::config::Config;

/// What a connection with a consumer takes.
const CONNECTION_BYTES: u64 = 64 << 10;
/// What an idle queue takes.
const DESTINATION_BYTES: u64 = 2 << 10;
/// Below this, the shares leave too little for what a node needs whatever its load.
const LIMIT_MIN: u64 = 256 << 20;

pub fn fit_to_cgroup(config: &mut Config) {
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let Some(memory) = limit(&groups, Path::new("/sys/fs/cgroup")) else { return };
    let (source, limits, shown) = (&config.source, &mut config.broker.limits, ByteSize(memory));
    let mut connection_bytes = u64::from(config.connections) * CONNECTION_BYTES;
    let mut destination_bytes = limits.destinations.saturating_mul(DESTINATION_BYTES);
    let (mut lowered, mut excessive) = (Vec::new(), Vec::new());
    for (key, bytes, parts) in [
        ("limits.index_bytes", &mut limits.index_bytes, 4),
        ("limits.transit_bytes", &mut limits.transit_bytes, 8),
        ("limits.non_persistent_memory_bytes", &mut config.scratch.memory_bytes, 16),
        ("limits.cache_bytes", &mut config.store.cache_bytes, 32),
        ("limits.message_bytes", &mut limits.message_bytes, 32),
        ("limits.connections", &mut connection_bytes, 4),
        ("limits.destinations", &mut destination_bytes, 16),
    ] {
        let share = memory / parts;
        let value = match key {
            "limits.connections" => (share / CONNECTION_BYTES).to_string(),
            "limits.destinations" => (share / DESTINATION_BYTES).to_string(),
            _ => ByteSize(share).to_string(),
        };
        if *bytes > share && source.sets(key) {
            excessive.push(format!("{key} is over {value}"));
        } else if *bytes > share {
            *bytes = share;
            lowered.push(format!("{key} to {value}"));
        }
    }
    limits.destinations = destination_bytes / DESTINATION_BYTES;
    config.connections = (connection_bytes / CONNECTION_BYTES) as u32;
    config.spread_message_limit();

    if !lowered.is_empty() {
        info!("the cgroup allows {shown} of memory, which lowers {}", lowered.join(", "));
    }
    if !excessive.is_empty() {
        let excessive = excessive.join(", ");
        warn!(
            "the cgroup allows {shown} of memory, but {excessive}; the kernel may kill this node under load"
        );
    }
    if memory < LIMIT_MIN {
        warn!("the cgroup allows {shown} of memory; give a node at least {}", ByteSize(LIMIT_MIN));
    }
}

/// The lowest limit of the process's `groups` and those above them, in either version of cgroups.
fn limit(groups: &str, root: &Path) -> Option<u64> {
    let files = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        // In a container, only the top of that path may exist.
        Some(Path::new(group).ancestors().map(move |group| mount.join(group).join(file)))
    });
    files.flatten().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_among(groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in files {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{text}\n")).unwrap();
        }
        limit(groups, root.path())
    }

    #[test]
    fn the_lowest_limit_at_or_above_the_process_counts() {
        assert_eq!(limit_among("0::/\n", &[("memory.max", "512")]), Some(512));
        assert_eq!(limit_among("0::/\n", &[("memory.max", "max")]), None);
        let slice = [("a/b/c/memory.max", "max"), ("a/b/memory.max", "900"), ("a/memory.max", "700")];
        assert_eq!(limit_among("0::/a/b/c\n", &slice), Some(700));
        assert_eq!(limit_among("0::/other\n", &slice), None);
    }

    #[test]
    fn the_first_version_is_read_on_a_host_and_in_a_container() {
        let groups = "5:cpu,cpuacct:/x\n4:memory:/pods/one:two\n0::/\n";
        assert_eq!(limit_among(groups, &[("memory/pods/one:two/memory.limit_in_bytes", "64")]), Some(64));
        assert_eq!(limit_among(groups, &[("memory/memory.limit_in_bytes", "32")]), Some(32));
    }
}
