//! The launches and blocks that a slice is asked to keep.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use anyhow::{Result, bail, ensure};
use regex::Regex;
use warptrace_schema::{Kernel, Launch, Trace, volume};

use crate::rows::Scope;

/// Some blocks of some launches. Each list narrows the others, and an empty one narrows nothing.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Patterns for a kernel's mangled or demangled name.
    pub kernels: Vec<Regex>,
    /// Ranges of launch ids.
    pub launches: Vec<RangeInclusive<u32>>,
    /// Blocks, each of which brings the rest of its cluster.
    pub blocks: Vec<Block>,
}

/// A block of a grid.
#[derive(Clone, Copy, Debug)]
pub enum Block {
    /// By its linear index.
    Index(u32),
    /// By its coordinates.
    At([u32; 3]),
}

impl Block {
    fn cluster_in(self, launch: &Launch) -> Option<u32> {
        let [width, height, depth] = launch.grid();
        let index = match self {
            Self::Index(index) if u64::from(index) < volume(launch.grid()) => index,
            Self::At([x, y, z]) if x < width && y < height && z < depth => x + width * (y + height * z),
            _ => return None,
        };
        Some(launch.cluster_of(index).0)
    }
}

impl Selection {
    /// The clusters that it names.
    pub(crate) fn scopes(&self, trace: &Trace, launches: &[Launch]) -> Result<BTreeSet<Scope>> {
        let matches = |name: &str| self.kernels.iter().any(|pattern| pattern.is_match(name));
        let kernels = trace.select(|kernel: &Kernel| matches(&kernel.name) || matches(&kernel.symbol))?;
        let kernels: BTreeSet<u32> = kernels.into_iter().map(|kernel| kernel.id).collect();
        let chosen = launches.iter().filter(|launch| {
            launch.recorded
                && (self.kernels.is_empty() || kernels.contains(&launch.kernel))
                && (self.launches.is_empty() || self.launches.iter().any(|ids| ids.contains(&launch.id)))
        });
        let Some(first) = chosen.clone().next() else {
            bail!(
                "no recorded launch matches. The trace has {}, counted from 0; `warptrace info` lists its kernels.",
                launches.len()
            );
        };
        let mut scopes = BTreeSet::new();
        for launch in chosen {
            if self.blocks.is_empty() {
                scopes.insert((launch.id, None));
            }
            let clusters = self.blocks.iter().filter_map(|block| block.cluster_in(launch));
            scopes.extend(clusters.map(|cluster| (launch.id, Some(cluster))));
        }
        let [x, y, z] = first.grid();
        ensure!(!scopes.is_empty(), "no such block: the grid of launch {} is {x},{y},{z}.", first.id);
        Ok(scopes)
    }
}
