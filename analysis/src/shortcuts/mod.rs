//! Ways to do less work. Each can be turned off, and none changes a report.
//!
//! A shortcut may only show that something is clean. Wherever there is something to report, the full replay does it.

pub mod cluster_cache;
pub mod in_place_loads;
mod interval;
pub mod interval_cache;
pub mod meetings;
pub mod merged_reductions;
pub mod outline;
mod own_flags;
pub mod signature;
pub mod twins;

/// A way to do less work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    /// A cluster is not replayed if one with the same rows was found clean.
    ClusterCache,
    /// The same for clusters that use mbarriers or fences, whose rows differ by their timing.
    Twins,
    /// An interval between two block barriers is not replayed if the same rows were found clean.
    IntervalCache,
    /// A load whose bytes its own lanes then overwrite is compared only by way of that store.
    InPlaceLoads,
    /// Long runs of atomics are compared as one access.
    MergedReductions,
}

impl Shortcut {
    /// Every shortcut.
    pub const ALL: [Self; 5] =
        [Self::ClusterCache, Self::Twins, Self::IntervalCache, Self::InPlaceLoads, Self::MergedReductions];

    /// Its name after `--no-shortcut`.
    pub fn name(self) -> &'static str {
        match self {
            Self::ClusterCache => "cluster-cache",
            Self::Twins => "twins",
            Self::IntervalCache => "interval-cache",
            Self::InPlaceLoads => "in-place-loads",
            Self::MergedReductions => "merged-reductions",
        }
    }

    /// The one with this name.
    pub fn named(name: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|shortcut| shortcut.name() == name).ok_or_else(|| {
            format!(
                "there is no shortcut called {name:?}. There are: {}",
                Self::ALL.map(Self::name).join(", ")
            )
        })
    }
}

/// The shortcuts that may be taken. By default all may.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ShortcutSet {
    /// One bit for each that may not.
    dropped: u8,
}

impl ShortcutSet {
    /// All but these.
    pub fn without(dropped: impl IntoIterator<Item = Shortcut>) -> Self {
        Self { dropped: dropped.into_iter().fold(0, |bits, shortcut| bits | 1 << shortcut as u8) }
    }

    /// Whether a shortcut may be taken.
    pub fn contains(self, shortcut: Shortcut) -> bool {
        self.dropped & 1 << shortcut as u8 == 0
    }
}
