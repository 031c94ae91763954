//! Cuts a warptrace trace down to one finding, kernel, launch or block.
//!
//! What a cut does to the findings is not reasoned about but tried. The smallest cut is written and analysed,
//! and while it lacks the finding, or has one that the trace does not, a wider one takes its place.
//!
//! ```no_run
//! use warptrace_analysis::{Options, RuleSet, analyze};
//! use warptrace_slice::{Part, slice};
//!
//! let trace = warptrace_schema::Trace::open("run-7".as_ref())?;
//! let kept = slice(&trace, &Part::Finding(1), &RuleSet::default(), "small".as_ref(), &|trace, rules| {
//!     Ok(analyze(trace, &Options { rules, ..Options::default() })?)
//! })?;
//! println!("{} events", kept.events);
//! # anyhow::Ok(())
//! ```
//!
//! [`rows`], [`locate`] and [`host`] find the rows behind a finding, for whatever else wants to show them.
#![forbid(unsafe_code)]

mod cuts;
mod events;
pub mod host;
mod judge;
pub mod locate;
pub mod rows;
mod selection;
mod splice;
mod tables;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use warptrace_analysis::trace::Program;
use warptrace_analysis::{Family, Finding, Report, RuleSet};
use warptrace_draft::Draft;
use warptrace_schema::{Error, Trace};

use crate::cuts::Slicer;
use crate::host::Host;
use crate::judge::{Judge, Judgement};
use crate::rows::Reader;
pub use crate::selection::{Block, Selection};

/// What a slice is to keep.
#[derive(Clone, Debug)]
pub enum Part {
    /// What is needed to show the finding with this number.
    Finding(usize),
    /// Some blocks of some launches.
    Launches(Selection),
}

/// What a slice holds.
#[derive(Clone, Debug)]
pub struct Kept {
    /// Its events.
    pub events: u64,
    /// Its launches that have events.
    pub launches: u64,
    /// Whether it holds more than was asked for, because any less would have changed the findings.
    pub is_widened: bool,
    /// The finding that was asked for, as the slice has it.
    pub finding: Option<Finding>,
}

/// Analyses the trace or a cut of it under some rules.
pub type Analyze<'a> = &'a dyn Fn(&Trace, RuleSet) -> Result<Report>;

/// Writes a slice into a new or empty folder. `rules` are those under which a [`Part::Finding`] has its number.
pub fn slice(trace: &Trace, part: &Part, rules: &RuleSet, output: &Path, analyze: Analyze) -> Result<Kept> {
    ensure!(warptrace_draft::is_free(output), Error::Exists(output.into()));
    let mut judge = Judge::new(trace, rules, analyze);
    let target = match part {
        Part::Finding(number) => Some(judge.finding(*number)?),
        Part::Launches(_) => None,
    };
    let program = Program::load(trace)?;
    let mut slicer = Slicer {
        reader: Reader::new(&program)?,
        host: Host::load(&program)?,
        target: target.as_ref(),
        evidence: target.as_ref().map_or(&[], |finding| &finding.evidence),
        foci: Default::default(),
    };
    let scopes = match part {
        Part::Finding(_) => slicer.scopes()?,
        Part::Launches(selection) => selection.scopes(trace, &slicer.host.launches)?,
    };

    for cut in slicer.cuts(&scopes) {
        let recorded = cut.scopes.iter().map(|scope| scope.0).collect();
        for reach in slicer.reaches(&recorded) {
            let cannot_make = || format!("cannot make {}", output.display());
            let draft = Draft::folder(output).with_context(cannot_make)?;
            let events = slicer.write(&cut, &recorded, reach, draft.path())?;
            match judge.judge(&Trace::open(draft.path())?, target.as_ref())? {
                // More of the host's rows may mend these, and only more events can mend the others.
                Judgement::Differs(Family::Host | Family::Memory) => continue,
                Judgement::Differs(_) => break,
                Judgement::Faithful(finding) => {
                    draft.publish().with_context(cannot_make)?;
                    let finding = finding.map(|finding| *finding);
                    let launches = recorded.len() as u64;
                    return Ok(Kept { events, launches, is_widened: cut.scopes != scopes, finding });
                }
            }
        }
    }
    bail!("every cut of {} changes its findings. Use the whole trace.", trace.root().display())
}
