//! Notices the CPU overwriting the pinned source of an upload whose pages cannot all be [watched](crate::cpu).
//!
//! Until the program next waits or asks, it knows nothing of how far the GPU has come. So the source is hashed when the copy
//! is submitted, and again before that call or the next upload from the same address. When the copy really ran makes no
//! difference. An overwrite after a wait for something else is not seen.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};

use rustc_hash::FxBuildHasher;
use warptrace_schema::{Direction, HostEvent, HostKind, Memcpy};

use crate::Library;
use crate::thread::Thread;

struct Upload {
    size: u64,
    hash: u64,
    /// That of its row.
    seq: u64,
}

#[derive(Default)]
pub struct Uploads {
    /// The end of each pinned allocation, by its start.
    pinned: BTreeMap<u64, u64>,
    /// By the address of their source.
    pending: BTreeMap<u64, Upload>,
}

/// Whether a call of the driver can tell the host how far the GPU has come, or can take pinned memory away.
fn ends_ignorance(name: &str) -> bool {
    const WORDS: [&str; 9] = [
        "Synchronize",
        "Query",
        "ElapsedTime",
        "Free",
        "Unregister",
        "HostFunc",
        "AddCallback",
        "GraphLaunch",
        "Semaphores",
    ];
    let blocks = (name.starts_with("cuMemcpy") || name.starts_with("cuMemset")) && !name.ends_with("Async");
    let ends_context = name.starts_with("cuCtxDestroy") || name.starts_with("cuDevicePrimaryCtxRe");
    blocks || ends_context || WORDS.iter().any(|word| name.contains(word))
}

fn hash(address: u64, size: u64) -> u64 {
    // SAFETY: the bytes are pinned, and stay so while the lock on `Uploads` is held: a free passes it first.
    let bytes = unsafe {
        std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address as usize), size as usize)
    };
    let mut hasher = FxBuildHasher.build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

impl Uploads {
    pub fn pin(&mut self, address: u64, size: u64) {
        self.pinned.insert(address, address + size);
    }

    pub fn unpin(&mut self, address: u64) {
        if let Some(end) = self.pinned.remove(&address) {
            self.pending.retain(|source, _| !(address..end).contains(source));
        }
    }

    fn is_pinned(&self, address: u64, size: u64) -> bool {
        self.pinned.range(..=address).next_back().is_some_and(|(_, &end)| address + size <= end)
    }
}

impl Library {
    /// A download into pageable memory blocks, whatever its call is named.
    pub fn end_sources_if_blocking(&self, thread: &Thread, copy: &Memcpy) {
        let mut uploads = self.uploads.lock().unwrap();
        let is_to_host = !matches!(copy.direction, Direction::HostToDevice | Direction::DeviceToDevice);
        if is_to_host && !uploads.is_pinned(copy.dst_address, 1) {
            self.check_pending(thread, &mut uploads);
        }
    }

    /// `seq` is that of the upload's row.
    pub fn hash_source(&self, thread: &Thread, seq: u64, address: u64, size: u64) {
        let mut uploads = self.uploads.lock().unwrap();
        if uploads.is_pinned(address, size) {
            let now = hash(address, size);
            if let Some(earlier) = uploads.pending.insert(address, Upload { size, hash: now, seq }) {
                let now = if earlier.size == size { now } else { hash(address, earlier.size) };
                self.compare(thread, address, &earlier, now);
            }
        }
    }

    /// At the entry of a driver call, and with `has_returned` at its exit.
    pub fn check_sources(&self, thread: &Thread, name: &str, has_returned: bool) {
        let mut uploads = self.uploads.lock().unwrap();
        if uploads.pending.is_empty() || !ends_ignorance(name) {
            return;
        }
        // What another thread has submitted during the call, the call may have waited for.
        if has_returned { uploads.pending.clear() } else { self.check_pending(thread, &mut uploads) }
    }

    fn check_pending(&self, thread: &Thread, uploads: &mut Uploads) {
        for (address, upload) in std::mem::take(&mut uploads.pending) {
            self.compare(thread, address, &upload, hash(address, upload.size));
        }
    }

    fn compare(&self, thread: &Thread, address: u64, upload: &Upload, now: u64) {
        if now != upload.hash {
            let row = HostEvent { kind: HostKind::SourceChanged, value: upload.seq, ..HostEvent::default() };
            self.host_event(thread, HostEvent { address, size: upload.size, ..row });
        }
    }
}
