//! The memory that the GPU shares with the CPU, and how its pages are closed.
//!
//! Pinned pages are closed with `mprotect`, which the GPU does not notice. The driver does apply a managed mapping's
//! protection to the GPU too, so that is closed with a protection key instead, which no thread has the rights to. It is
//! closed as a whole, since closing a part would split the driver's own record of it.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use libc::{PROT_NONE, PROT_READ, PROT_WRITE};

use crate::{Bytes, common};

pub const PAGE: u64 = 4096;
/// A kernel can reach managed memory through pointers that lie in memory. If there is no more than this, in no more
/// mappings than this, all of it is watched under every kernel.
const MOST_MANAGED_BYTES: u64 = 64 << 20;
const MOST_MAPPINGS: usize = 32;

/// How memory came to be shared with the GPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sort {
    /// The driver allocated it, so its pages hold nothing but memory of this sort.
    Pinned,
    /// It is the program's own. Its first and last page may hold a part of the heap or the stack, and then stay open.
    Registered,
    /// It migrates between the two.
    Managed,
}

/// What the CPU may do with a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    Nothing,
    Read,
    All,
}

/// Pages that can be closed.
#[derive(Clone, Debug, PartialEq)]
pub struct Area {
    pub pages: Bytes,
    pub is_managed: bool,
}

pub struct Region {
    context: u64,
    pub bytes: Bytes,
    pub sort: Sort,
    /// Empty if none can be closed.
    pages: Bytes,
}

#[derive(Default)]
pub struct Memory {
    /// By their first byte.
    regions: BTreeMap<u64, Region>,
    /// By its start, each managed mapping's end and the number of regions in it.
    mappings: BTreeMap<u64, (u64, usize)>,
}

/// One bit for each granule of addresses that has ever held a region, folded.
static FILTER: [AtomicU64; 1 << 12] = [const { AtomicU64::new(0) }; 1 << 12];
const GRANULE_BITS: u32 = 21;
static HAS_HAD_MANAGED: AtomicBool = AtomicBool::new(false);

fn filter_bits(bytes: &Bytes) -> impl Iterator<Item = (&'static AtomicU64, u64)> + use<> {
    let granules = bytes.start >> GRANULE_BITS..bytes.end.div_ceil(1 << GRANULE_BITS);
    granules.take(FILTER.len() * 64).map(|at| (&FILTER[(at / 64) as usize % FILTER.len()], 1 << (at % 64)))
}

/// False if no region has any of these bytes. It takes no lock, and so keeps other memory cheap.
pub fn may_hold(bytes: &Bytes) -> bool {
    filter_bits(bytes).any(|(word, bit)| word.load(Relaxed) & bit != 0)
}

pub fn has_had_managed() -> bool {
    HAS_HAD_MANAGED.load(Relaxed)
}

/// The pages that hold any of these bytes.
pub fn pages_around(bytes: &Bytes) -> Bytes {
    bytes.start / PAGE * PAGE..bytes.end.div_ceil(PAGE).saturating_mul(PAGE)
}

/// A key that no thread may use: the others have no rights to a key that they were never given.
fn key() -> Option<i64> {
    const DISABLE_ACCESS: u64 = 1;
    static KEY: OnceLock<i64> = OnceLock::new();
    // SAFETY: the call takes no pointer.
    let key = *KEY.get_or_init(|| unsafe { libc::syscall(libc::SYS_pkey_alloc, 0u64, DISABLE_ACCESS) });
    (key > 0).then_some(key)
}

/// The process's mappings that can be read and written, and not run.
fn data_mappings() -> Vec<Bytes> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let parse = |line: &str| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let bytes = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        rest.starts_with("rw-").then_some(bytes)
    };
    String::from_utf8_lossy(&maps).lines().filter_map(parse).collect()
}

impl Area {
    /// What must change for these bytes of it to change.
    pub fn part(&self, bytes: &Bytes) -> Self {
        let pages = common(&pages_around(bytes), &self.pages);
        if self.is_managed && !pages.is_empty() { self.clone() } else { Self { pages, ..*self } }
    }

    /// Says whether it worked.
    pub fn protect(&self, rights: Rights) -> bool {
        let Bytes { start, end } = self.pages;
        let protection = match rights {
            Rights::Nothing if !self.is_managed => PROT_NONE,
            Rights::Read if !self.is_managed => PROT_READ,
            _ => PROT_READ | PROT_WRITE,
        };
        // SAFETY: the pages are a live region's, which had these rights or more, and a fault on them is handled.
        let result = unsafe {
            if self.is_managed {
                let key = if rights == Rights::All { 0 } else { key().unwrap_or(0) };
                libc::syscall(libc::SYS_pkey_mprotect, start, end - start, i64::from(protection), key)
            } else {
                libc::syscall(libc::SYS_mprotect, start, end - start, i64::from(protection))
            }
        };
        result == 0
    }
}

impl Memory {
    pub fn add(&mut self, context: u64, bytes: Bytes, sort: Sort) {
        if bytes.is_empty() || self.regions.contains_key(&bytes.start) {
            return;
        }
        let pages = match sort {
            Sort::Pinned => pages_around(&bytes),
            Sort::Registered => {
                let whole = bytes.start.next_multiple_of(PAGE)..bytes.end / PAGE * PAGE;
                let writable: u64 =
                    data_mappings().iter().map(|mapping| common(mapping, &whole).count() as u64).sum();
                if whole.start + writable == whole.end { whole } else { 0..0 }
            }
            Sort::Managed => self.join_mapping(&bytes).unwrap_or(0..0),
        };
        for (word, bit) in filter_bits(&bytes).chain(filter_bits(&pages)) {
            word.fetch_or(bit, Relaxed);
        }
        self.regions.insert(bytes.start, Region { context, bytes, sort, pages });
    }

    /// Counts managed bytes in the mapping that holds them, and returns that.
    fn join_mapping(&mut self, bytes: &Bytes) -> Option<Bytes> {
        HAS_HAD_MANAGED.store(true, Relaxed);
        key()?;
        let holds = |mapping: &Bytes| common(mapping, bytes) == *bytes;
        let mapping =
            self.mapping_at(bytes.start).filter(holds).or_else(|| data_mappings().into_iter().find(holds))?;
        self.mappings.entry(mapping.start).or_insert((mapping.end, 0)).1 += 1;
        Some(mapping)
    }

    fn mapping_at(&self, address: u64) -> Option<Bytes> {
        let (&start, &(end, _)) = self.mappings.range(..=address).next_back()?;
        (address < end).then_some(start..end)
    }

    /// Returns the bytes that are no longer to be watched.
    pub fn remove(&mut self, address: u64) -> Option<Bytes> {
        let region = self.regions.remove(&address)?;
        if let Some((_, regions)) = self.mappings.get_mut(&region.pages.start) {
            *regions -= 1;
            if *regions == 0 {
                self.mappings.remove(&region.pages.start);
                return Some(region.pages);
            }
        }
        Some(region.bytes)
    }

    pub fn of_context(&self, context: u64) -> Vec<u64> {
        let own = self.regions.values().filter(|region| region.context == context);
        own.map(|region| region.bytes.start).collect()
    }

    pub fn holder(&self, address: u64) -> Option<&Region> {
        let (_, region) = self.regions.range(..=address).next_back()?;
        region.bytes.contains(&address).then_some(region)
    }

    /// The pages to close for some bytes.
    pub fn area_of(&self, bytes: &Bytes) -> Option<Area> {
        let area = match self.mapping_at(bytes.start) {
            Some(pages) => Area { pages, is_managed: true },
            None => Area { pages: self.holder(bytes.start)?.pages.clone(), is_managed: false }.part(bytes),
        };
        (!area.pages.is_empty()).then_some(area)
    }

    pub fn reachable_from(&self, pointers: impl Iterator<Item = u64>) -> (Vec<Bytes>, bool) {
        let around = |pointer| self.mapping_at(pointer).or_else(|| Some(self.holder(pointer)?.bytes.clone()));
        let mut reachable: Vec<Bytes> = pointers.filter_map(around).collect();
        let mappings = || self.mappings.iter().map(|(&start, &(end, _))| start..end);
        if self.mappings.len() <= MOST_MAPPINGS
            && mappings().map(|mapping| mapping.end - mapping.start).sum::<u64>() <= MOST_MANAGED_BYTES
        {
            reachable.extend(mappings());
        }
        reachable.sort_unstable_by_key(|bytes| bytes.start);
        reachable.dedup();
        let leaves_out = mappings().any(|mapping| !reachable.contains(&mapping));
        (reachable, leaves_out)
    }
}
