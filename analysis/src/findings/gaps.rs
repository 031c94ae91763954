//! What a trace says is missing from it: losses, filters, and what a slice has cut away.

use warptrace_schema::{Gap, GapKind, Result, Trace};

use super::evidence::{CUT_AWAY, GLOBAL_WRITES, SHARED_WRITES};
use crate::rules::{Rule, uninitialised_global_read, uninitialised_shared_read};

#[derive(Default)]
pub struct Gaps {
    /// What the recording lost.
    pub lost: Vec<String>,
    /// What was left out on purpose.
    pub notes: Vec<String>,
    pub is_slice: bool,
    /// The rules that cannot judge what is left of a slice.
    pub inapplicable: Vec<&'static Rule>,
}

impl Gaps {
    pub fn load(trace: &Trace) -> Result<Self> {
        let mut gaps = Self::default();
        for Gap { kind, what, count } in trace.table()? {
            let cut = what.strip_prefix(CUT_AWAY);
            gaps.is_slice |= cut.is_some();
            match cut {
                Some(GLOBAL_WRITES) => gaps.inapplicable.push(&uninitialised_global_read::RULE),
                Some(SHARED_WRITES) => gaps.inapplicable.push(&uninitialised_shared_read::RULE),
                _ => {}
            }
            let counted = if count == 0 { what.clone() } else { format!("{what} ({count})") };
            match kind {
                GapKind::Lost => gaps.lost.push(format!("the recording lost something: {counted}")),
                GapKind::Filtered if cut.is_some() => gaps.notes.push(counted),
                GapKind::Filtered => gaps.notes.push(format!("left out by filters: {counted}")),
                // A library's blind spots matter only where a kernel has such code, and are unchecked there.
                GapKind::Blind => {}
            }
        }
        Ok(gaps)
    }
}
