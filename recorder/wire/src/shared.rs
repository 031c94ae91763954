//! Memory that two processes and a GPU share.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU64;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};

/// A mapping of an anonymous file. It has no name, so only those who are handed it can reach it.
pub struct Shared {
    file: File,
    map: MmapRaw,
}

impl Shared {
    /// Makes `bytes` of zeros.
    pub fn create(bytes: usize) -> io::Result<Self> {
        let file = File::from(memfd_create("warptrace", MemfdFlags::CLOEXEC)?);
        file.set_len(bytes as u64)?;
        Self::map(file.into())
    }

    /// Maps what another process made.
    pub fn map(fd: OwnedFd) -> io::Result<Self> {
        let file = File::from(fd);
        Ok(Self { map: MmapOptions::new().populate().map_raw(&file)?, file })
    }

    /// The descriptor to hand over.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// All of the memory.
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self`, and is only touched atomically.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / 8) }
    }
}
