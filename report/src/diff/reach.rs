//! How much of its program a trace could see, which decides whether a finding's absence means anything.

use std::collections::BTreeMap;

use anyhow::Result;
use warptrace_analysis::{Finding, short_name};
use warptrace_schema::{FULL_LIBRARY, GapKind, Kernel, Launch, Trace, Version};

pub struct Reach {
    /// For each kernel's short name, whether each of its launches was recorded.
    launches: BTreeMap<String, Vec<bool>>,
    filters_launches: bool,
    /// Whether it is a slice.
    is_cut: bool,
    library: Version,
}

impl Reach {
    pub fn of(trace: &Trace) -> Result<Self> {
        let mut names = BTreeMap::new();
        trace.visit(|kernel: Kernel| {
            names.insert(kernel.id, short_name(&kernel.name));
        })?;
        let mut launches = BTreeMap::<String, Vec<bool>>::new();
        trace.visit(|launch: Launch| {
            let name = names.get(&launch.kernel).cloned().unwrap_or_default();
            launches.entry(name).or_default().push(launch.recorded);
        })?;
        let gaps = warptrace_analysis::gaps(trace)?;
        Ok(Self {
            filters_launches: gaps.iter().any(|gap| gap.kind == GapKind::Filtered),
            is_cut: gaps.iter().any(|gap| gap.kind == GapKind::Cut),
            library: trace.manifest().provenance.library.min(FULL_LIBRARY),
            launches,
        })
    }

    /// How this trace sees less than `other`. Two that were recorded with the same filters see alike.
    pub fn falls_short_of(&self, other: &Self) -> Option<&'static str> {
        let skips_more = self.launches.iter().any(|(name, ours)| {
            let theirs = other.launches.get(name).into_iter().flatten();
            ours.iter().zip(theirs).any(|(&ours, &theirs)| theirs && !ours)
        });
        if self.is_cut {
            Some("is cut down to a part of its run")
        } else if skips_more {
            Some("filters out launches that the other recorded")
        } else {
            (self.library < other.library).then_some("was made with an older Sanitizer library")
        }
    }

    /// Why this trace says nothing of a finding's kernel, which may be among the filtered ones under a new name.
    pub fn leaves_out(&self, finding: &Finding) -> Option<&'static str> {
        let launches = self.launches.get(&short_name(finding.kernel.as_ref()?));
        (self.filters_launches && !launches.is_some_and(|recorded| recorded.contains(&true)))
            .then_some("is filtered, and recorded no launch of this kernel")
    }
}
