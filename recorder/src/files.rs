//! Which files of events have been written. They are numbered as their spans leave the rings, and
//! finished in any order. Only an unbroken run from the first is of use: a cluster's rows need those before them.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub struct Files {
    pub numbered: AtomicU32,
    /// The first that is not written, and the sizes of those after it that are.
    written: Mutex<(u32, BTreeMap<u32, u64>)>,
    /// The first that the trace will not have.
    cut: AtomicU32,
}

impl Default for Files {
    fn default() -> Self {
        Self { numbered: 0.into(), written: Mutex::default(), cut: u32::MAX.into() }
    }
}

impl Files {
    pub fn takes(&self, number: u32) -> bool {
        number < self.cut.load(Relaxed)
    }

    pub fn is_cut(&self) -> bool {
        !self.takes(u32::MAX - 1)
    }

    /// Gives up this file and all later ones, and says whether this is the first time.
    pub fn cut_at(&self, number: u32) -> bool {
        self.cut.fetch_min(number, Relaxed) == u32::MAX
    }

    /// Lengthens the run as far as it can, and gives `joined` each file that joins it, with its size.
    pub fn note_written(&self, number: u32, bytes: u64, mut joined: impl FnMut(u32, u64)) {
        let (end, later) = &mut *self.written.lock().unwrap();
        later.insert(number, bytes);
        while let Some(bytes) = later.remove(end) {
            joined(*end, bytes);
            *end += 1;
        }
    }

    /// The end of the unbroken run.
    pub fn end(&self) -> u32 {
        self.written.lock().unwrap().0.min(self.cut.load(Relaxed))
    }
}
