//! What a trace says is missing from it: losses, filters, and what a slice has cut away.

use serde::Serialize;
use warptrace_schema::{Gap, GapKind, Result, Trace};

use crate::rules::{Rule, uninitialised_global_read, uninitialised_shared_read};

/// Something that was left out on purpose, in the words of whatever left it out. A count of 0 is not known.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "by", rename_all = "lowercase")]
pub enum Omission {
    /// The recorder's filters left it out.
    Filter { what: String, count: u64 },
    /// `warptrace slice` cut it away.
    Slice { what: String, count: u64 },
}

/// A trace's gaps. Those of a slice by release 0.1, which had no kinds of their own, are given them.
pub fn gaps(trace: &Trace) -> Result<Vec<Gap>> {
    let mut gaps = trace.table::<Gap>()?;
    for gap in gaps.iter_mut().filter(|gap| gap.kind == GapKind::Filtered) {
        if let Some(what) = gap.what.strip_prefix("cut away by `warptrace slice`: ") {
            gap.kind = match what.split(',').next() {
                Some("writes to global memory") => GapKind::CutGlobalWrites,
                Some("writes to shared memory") => GapKind::CutSharedWrites,
                _ => GapKind::Cut,
            };
            gap.what = what.into();
        }
    }
    Ok(gaps)
}

/// The recorded program's name, without its folder. Its arguments may hold secrets, so no report has them.
pub fn program_name(trace: &Trace) -> &str {
    let path = trace.manifest().provenance.command.first();
    path.map(|path| super::file_name(path)).filter(|name| !name.is_empty()).unwrap_or("program")
}

#[derive(Default)]
pub struct Gaps {
    /// What the recording lost.
    pub lost: Vec<String>,
    /// What was left out on purpose.
    pub omissions: Vec<Omission>,
    pub is_slice: bool,
    /// The rules that cannot judge what is left of a slice.
    pub inapplicable: Vec<&'static Rule>,
}

impl Gaps {
    pub fn load(trace: &Trace) -> Result<Self> {
        let mut sorted = Self::default();
        for Gap { kind, what, count } in gaps(trace)? {
            match kind {
                GapKind::Lost if count == 0 => {
                    sorted.lost.push(format!("the recording lost something: {what}"))
                }
                GapKind::Lost => sorted.lost.push(format!("the recording lost something: {what} ({count})")),
                GapKind::Filtered => sorted.omissions.push(Omission::Filter { what, count }),
                GapKind::Cut | GapKind::CutGlobalWrites | GapKind::CutSharedWrites => {
                    sorted.is_slice = true;
                    sorted.omissions.push(Omission::Slice { what, count });
                }
                // A library's blind spots matter only where a kernel has such code, and are unchecked there.
                GapKind::Blind => {}
            }
            match kind {
                GapKind::CutGlobalWrites => sorted.inapplicable.push(&uninitialised_global_read::RULE),
                GapKind::CutSharedWrites => sorted.inapplicable.push(&uninitialised_shared_read::RULE),
                _ => {}
            }
        }
        Ok(sorted)
    }
}
