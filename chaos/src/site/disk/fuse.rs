//! Hands the kernel's requests to a volume. The kernel is told to cache nothing, so that the volume sees every write.

use std::ffi::OsStr;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fuser::consts::FOPEN_DIRECT_IO;
use fuser::{
    FileAttr, FileType, Filesystem, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyEmpty,
    ReplyEntry, ReplyOpen, ReplyStatfs, ReplyWrite, Request, TimeOrNow,
};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::process::{getgid, getuid};

use super::volume::Volume;
use super::{State, Syncs};

const TTL: Duration = Duration::ZERO;
const BLOCK: u32 = 4096;

pub struct Driver(pub(super) Arc<Mutex<State>>);

/// Does `$work` with the volume, and gives `$reply` its error or else evaluates `$then`.
macro_rules! answer {
    ($self:ident, $reply:ident, $volume:ident => $work:expr, $value:pat => $then:expr) => {{
        let $volume = &mut $self.0.lock().volume;
        match $work {
            Ok($value) => $then,
            Err(errno) => $reply.error(Errno::raw_os_error(errno)),
        }
    }};
}

fn attributes(volume: &Volume, ino: u64) -> FileAttr {
    let length = volume.length(ino);
    let size = length.unwrap_or(0) as u64;
    FileAttr {
        ino,
        size,
        blocks: size.div_ceil(512),
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        kind: if length.is_some() { FileType::RegularFile } else { FileType::Directory },
        perm: 0o700,
        nlink: 1,
        uid: getuid().as_raw(),
        gid: getgid().as_raw(),
        rdev: 0,
        blksize: BLOCK,
        flags: 0,
    }
}

#[rustfmt::skip]
impl Filesystem for Driver {
    fn lookup(&mut self, _: &Request, parent: u64, name: &OsStr, reply: ReplyEntry) {
        answer!(self, reply, volume => volume.look_up(parent, name),
            ino => reply.entry(&TTL, &attributes(volume, ino), 0));
    }

    fn getattr(&mut self, _: &Request, ino: u64, reply: ReplyAttr) {
        reply.attr(&TTL, &attributes(&self.0.lock().volume, ino));
    }

    fn setattr(
        &mut self, _: &Request, ino: u64, _: Option<u32>, _: Option<u32>, _: Option<u32>, size: Option<u64>,
        _: Option<TimeOrNow>, _: Option<TimeOrNow>, _: Option<SystemTime>, _: Option<u64>, _: Option<SystemTime>,
        _: Option<SystemTime>, _: Option<SystemTime>, _: Option<u32>, reply: ReplyAttr,
    ) {
        answer!(self, reply, volume => size.map_or(Ok(()), |size| volume.set_length(ino, size as usize)),
            () => reply.attr(&TTL, &attributes(volume, ino)));
    }

    fn create(&mut self, _: &Request, parent: u64, name: &OsStr, _: u32, _: u32, _: i32, reply: ReplyCreate) {
        answer!(self, reply, volume => volume.create(parent, name),
            ino => reply.created(&TTL, &attributes(volume, ino), 0, 0, FOPEN_DIRECT_IO));
    }

    fn mkdir(&mut self, _: &Request, parent: u64, name: &OsStr, _: u32, _: u32, reply: ReplyEntry) {
        answer!(self, reply, volume => volume.make_directory(parent, name),
            ino => reply.entry(&TTL, &attributes(volume, ino), 0));
    }

    fn unlink(&mut self, _: &Request, parent: u64, name: &OsStr, reply: ReplyEmpty) {
        answer!(self, reply, volume => volume.remove(parent, name), () => reply.ok());
    }

    fn rmdir(&mut self, request: &Request, parent: u64, name: &OsStr, reply: ReplyEmpty) {
        self.unlink(request, parent, name, reply);
    }

    fn rename(&mut self, _: &Request, from: u64, old: &OsStr, to: u64, new: &OsStr, _: u32, reply: ReplyEmpty) {
        answer!(self, reply, volume => volume.rename((from, old), (to, new)), () => reply.ok());
    }

    fn open(&mut self, _: &Request, ino: u64, _: i32, reply: ReplyOpen) {
        answer!(self, reply, volume => volume.open(ino), () => reply.opened(0, FOPEN_DIRECT_IO));
    }

    fn release(&mut self, _: &Request, ino: u64, _: u64, _: i32, _: Option<u64>, _: bool, reply: ReplyEmpty) {
        answer!(self, reply, volume => volume.close(ino), () => reply.ok());
    }

    fn read(
        &mut self, _: &Request, ino: u64, _: u64, offset: i64, size: u32, _: i32, _: Option<u64>, reply: ReplyData,
    ) {
        answer!(self, reply, volume => volume.read(ino, offset as usize, size as usize), bytes => reply.data(bytes));
    }

    fn write(
        &mut self, _: &Request, ino: u64, _: u64, offset: i64, bytes: &[u8], _: u32, _: i32, _: Option<u64>,
        reply: ReplyWrite,
    ) {
        answer!(self, reply, volume => volume.write(ino, offset as usize, bytes),
            () => reply.written(bytes.len() as u32));
    }

    fn fallocate(&mut self, _: &Request, ino: u64, _: u64, offset: i64, length: i64, mode: i32, reply: ReplyEmpty) {
        let end = if mode == 0 { Ok((offset + length) as usize) } else { Err(Errno::NOTSUP) };
        answer!(self, reply, volume => end.and_then(|end| volume.extend(ino, end)), () => reply.ok());
    }

    fn fsync(&mut self, _: &Request, ino: u64, _: u64, _: bool, reply: ReplyEmpty) {
        let State { volume, syncs } = &mut *self.0.lock();
        let synced = match syncs {
            Syncs::Work => volume.sync(ino),
            Syncs::Wait(waiting) => return waiting.push(reply),
            Syncs::Fail => Err(Errno::IO),
        };
        match synced {
            Ok(()) => reply.ok(),
            Err(errno) => reply.error(errno.raw_os_error()),
        }
    }

    fn fsyncdir(&mut self, request: &Request, ino: u64, handle: u64, data_only: bool, reply: ReplyEmpty) {
        self.fsync(request, ino, handle, data_only, reply);
    }

    /// In the order of their numbers, which serve as offsets and so outlast deletions.
    fn readdir(&mut self, _: &Request, ino: u64, _: u64, offset: i64, mut reply: ReplyDirectory) {
        answer!(self, reply, volume => volume.names(ino).cloned(), names => {
            let mut entries = Vec::from_iter(names.into_iter().filter(|(_, ino)| *ino as i64 > offset));
            entries.sort_by_key(|(_, ino)| *ino);
            for (name, ino) in entries {
                if reply.add(ino, ino as i64, attributes(volume, ino).kind, name) {
                    break;
                }
            }
            reply.ok();
        });
    }

    fn statfs(&mut self, _: &Request, _: u64, reply: ReplyStatfs) {
        let volume = &self.0.lock().volume;
        let [total, free] = [super::CAPACITY, volume.capacity.saturating_sub(volume.used())]
            .map(|bytes| bytes as u64 / u64::from(BLOCK));
        reply.statfs(total, free, free, 0, 0, BLOCK, 255, BLOCK);
    }
}
