//! A request's bytes lane by lane, and what they cost.

use warptrace_analysis::trace::{File, Footprint, Lanes, PerLane};

const BANKS: usize = 32;
const WORD: u64 = 4;
const SECTOR: u64 = 32;
/// All banks together. Costs do not change when every lane moves by a multiple of this.
pub const ROW: u64 = BANKS as u64 * WORD;

/// A run of bytes that one lane touches.
#[derive(Clone, Copy)]
pub struct Access {
    pub lane: u32,
    pub address: u64,
    pub size: u32,
}

impl Access {
    pub fn last_byte(self) -> u64 {
        self.address.saturating_add(u64::from(self.size.max(1)) - 1)
    }
}

/// Adds a footprint's accesses to `all`. Bytes that belong to no lane go to the first of `lanes`.
pub fn accesses(footprint: Footprint, lanes: Lanes, file: &File, all: &mut Vec<Access>) {
    let mut add_runs = |footprint: Footprint, lane: u32| {
        footprint.spans(file, |run| all.push(Access { lane, address: run.start, size: run.len() as u32 }));
    };
    match footprint {
        Footprint::Lanes(each @ PerLane { unused: 0, size, .. }) => {
            all.extend(each.addresses(file).map(|(lane, address)| Access {
                lane: lane as u32,
                address,
                size,
            }));
        }
        Footprint::Lanes(each) => {
            for (lane, _) in each.addresses(file) {
                add_runs(Footprint::Lanes(PerLane { lanes: Lanes(1 << lane), ..each }), lane as u32);
            }
        }
        whole => add_runs(whole, lanes.0.trailing_zeros()),
    }
}

/// How many aligned units of this size hold a byte of the accesses.
fn distinct(accesses: &[Access], unit: u64) -> u64 {
    let mut spans: Vec<_> =
        accesses.iter().map(|access| (access.address / unit, access.last_byte() / unit)).collect();
    spans.sort_unstable();
    let mut count = 0;
    let mut next = 0;
    for (first, last) in spans {
        count += last.saturating_add(1).saturating_sub(first.max(next));
        next = next.max(last.saturating_add(1));
    }
    count
}

pub fn bytes(accesses: &[Access]) -> u64 {
    distinct(accesses, 1)
}

pub fn sectors(accesses: &[Access]) -> u64 {
    distinct(accesses, SECTOR)
}

/// Lanes are served 128 bytes at a time: the warp, its halves for 8 bytes, its quarters for 16. Each group takes a
/// pass for each distinct word of its fullest bank.
pub fn conflicts(accesses: &[Access]) -> u64 {
    let lanes_together = match accesses.first().map(|access| access.size) {
        Some(..=4) => 32,
        Some(5..=8) => 16,
        Some(9..=16) => 8,
        _ => return 0,
    };
    let extra_passes = |group: &[Access]| {
        let mut words: Vec<u64> =
            group.iter().flat_map(|access| access.address / WORD..=access.last_byte() / WORD).collect();
        words.sort_unstable();
        words.dedup();
        let mut banks = [0u64; BANKS];
        words.iter().for_each(|&word| banks[word as usize % BANKS] += 1);
        banks.into_iter().max().unwrap_or(0).saturating_sub(1)
    };
    accesses.chunk_by(|a, b| a.lane / lanes_together == b.lane / lanes_together).map(extra_passes).sum()
}
