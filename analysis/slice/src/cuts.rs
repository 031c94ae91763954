//! The cuts that are tried, from the smallest to the largest, and the writing of one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::Result;
use warptrace_analysis::evidence::Evidence;
use warptrace_analysis::tables::Row;
use warptrace_analysis::{Family, Finding, rules};
use warptrace_schema::{Gap, GapKind, TraceWriter};

use crate::events::{self, Foci, Shortening};
use crate::host::{FEW, Host, Reach};
use crate::judge::is_of;
use crate::rows::{Reader, Scope};
use crate::{locate, tables};

/// A slice's gaps name the former ids of this many launches.
const MAX_NAMED_LAUNCHES: usize = 4;

/// The events that one attempt keeps.
pub struct Cut {
    pub scopes: BTreeSet<Scope>,
    shortening: Option<Shortening>,
}

pub struct Slicer<'a> {
    pub reader: Reader<'a>,
    pub host: Host,
    pub target: Option<&'a Finding>,
    pub evidence: &'a [Evidence],
    pub foci: Foci,
}

impl Slicer<'_> {
    /// The clusters of the finding's rows.
    pub fn scopes(&mut self) -> Result<BTreeSet<Scope>> {
        let instances: Vec<_> = self.evidence.chunk_by(|a, b| a.instance == b.instance).collect();
        let spots: Vec<_> =
            locate::locate(&mut self.reader, &instances)?.into_iter().flatten().flatten().collect();
        self.foci = events::long_clusters(&mut self.reader, &spots)?;
        Ok(spots.iter().map(|spot| (spot.launch, Some(spot.cluster))).collect())
    }

    /// From the smallest to the largest.
    pub fn cuts(&self, scopes: &BTreeSet<Scope>) -> Vec<Cut> {
        let mut cuts = Vec::new();
        if !self.foci.is_empty() {
            for (margin, splices) in [(256, true), (256, false), (16_384, false)] {
                let shortenings = [true, false].map(|exits| Shortening { margin, splices, exits });
                cuts.extend(shortenings.map(|how| Cut { scopes: scopes.clone(), shortening: Some(how) }));
            }
        }
        let whole = |keep: &dyn Fn(u32) -> bool| -> BTreeSet<Scope> {
            let launches = self.host.launches.iter().filter(|launch| launch.recorded && keep(launch.id));
            launches.map(|launch| (launch.id, None)).collect()
        };
        let own: BTreeSet<u32> = scopes
            .iter()
            .map(|scope| scope.0)
            .chain(self.evidence.iter().filter_map(|it| it.launch))
            .collect();
        let mut wider = vec![scopes.clone(), whole(&|id| own.contains(&id))];
        // What an earlier launch wrote, or took from the device heap, may matter.
        let last = own.last().copied().unwrap_or(0);
        wider.extend(
            [16, 1024, u32::MAX]
                .map(|back| whole(&|id| own.contains(&id) || (id <= last && last - id <= back))),
        );
        wider.dedup();
        cuts.extend(wider.into_iter().map(|scopes| Cut { scopes, shortening: None }));
        cuts
    }

    /// The fullest of those that take little room come first.
    pub fn reaches(&self, recorded: &BTreeSet<u32>) -> Vec<Reach> {
        use Reach::*;
        let is_small = |reach: &Reach| match reach {
            All => self.host.items.len() <= FEW,
            _ => self.host.choose(*reach, recorded, self.evidence).len() <= FEW + 4 * recorded.len(),
        };
        let (small, mut large): (Vec<_>, Vec<_>) =
            [All, Lifetimes, Between, Live, Named, Bare].into_iter().partition(is_small);
        large.reverse();
        // Launches that were asked for are of most use with all that orders them.
        let asked = self.target.is_none() && recorded.len() > 1;
        let orders = |reach: &Reach| !asked || *reach >= Between;
        let (first, rest): (Vec<_>, Vec<_>) = small.into_iter().chain(large).partition(orders);
        [first, rest].concat()
    }

    /// Writes one attempt, and returns the number of its events.
    pub fn write(&mut self, cut: &Cut, recorded: &BTreeSet<u32>, reach: Reach, folder: &Path) -> Result<u64> {
        let trace = self.reader.trace;
        let host = &self.host;
        let rows = host.choose(reach, recorded, self.evidence);
        let launch =
            |&at: &usize| if let Row::Launch(id) = host.items[at].row { Some(id as u32) } else { None };
        let kept: BTreeSet<u32> = rows.iter().filter_map(launch).collect();
        let renumbered: BTreeMap<u32, u32> = kept.into_iter().zip(0..).collect();

        let writer = TraceWriter::create(folder)?;
        let shortened = cut.shortening.map(|how| (&self.foci, how));
        let events = events::copy(&mut self.reader, &cut.scopes, shortened, &renumbered, &writer)?;
        let faults =
            reach > Reach::Named || self.target.is_some_and(|target| target.family == Family::Memory);
        let choice = tables::Choice {
            rows: &rows,
            renumbered: &renumbered,
            recorded,
            evidence: self.evidence,
            faults,
        };
        tables::copy(self.reader.program, host, &choice, &writer)?;

        let mut gaps = warptrace_analysis::gaps(trace)?;
        let mut note = |kind: GapKind, what: &str, count: u64| match gaps
            .iter_mut()
            .find(|old| old.kind == kind && old.what == what)
        {
            Some(old) => old.count = old.count.saturating_add(count),
            None => gaps.push(Gap { kind, what: what.into(), count }),
        };
        let lost_events = trace.manifest().rows("events") - events;
        let lost_rows = (host.items.len() - rows.len()) as u64;
        note(GapKind::Cut, if lost_events > 0 { "events" } else { "no events" }, lost_events);
        if lost_rows > 0 {
            note(GapKind::Cut, "launches, copies and other host operations", lost_rows);
        }
        if let Some(renumbering) = renumbering(recorded, &renumbered) {
            note(GapKind::Cut, &renumbering, 0);
        }
        if lost_events + lost_rows > 0 && !is_of(self.target, &rules::uninitialised_global_read::RULE) {
            note(
                GapKind::CutGlobalWrites,
                "writes to global memory, so no read of it is called uninitialised",
                0,
            );
        }
        if shortened.is_some() && !is_of(self.target, &rules::uninitialised_shared_read::RULE) {
            note(
                GapKind::CutSharedWrites,
                "writes to shared memory, so no read of it is called uninitialised",
                0,
            );
        }
        writer.write_table(&gaps)?;

        // A slice is made to be shared, and arguments may hold secrets.
        let mut provenance = trace.manifest().provenance.clone();
        provenance.command = vec![warptrace_analysis::program_name(trace).into()];
        writer.finish(provenance)?;
        Ok(events)
    }
}

/// Says which launches have other ids than in the trace, if any do.
fn renumbering(recorded: &BTreeSet<u32>, renumbered: &BTreeMap<u32, u32>) -> Option<String> {
    let moved = recorded.iter().filter(|&old| renumbered[old] != *old);
    let mut named: Vec<String> =
        moved.map(|old| format!("launch {} was launch {old}", renumbered[old])).collect();
    if named.is_empty() {
        return None;
    }
    if named.len() > MAX_NAMED_LAUNCHES {
        named.splice(MAX_NAMED_LAUNCHES.., ["and so on".into()]);
    }
    Some(format!("earlier launches, so that {}", named.join(", ")))
}
