//! Finds the row that each piece of a finding's evidence stands for.
//!
//! Most evidence names its row. Other evidence takes the first row of its instruction that touches its address.
//! What names only an instruction, such as the init of an mbarrier, takes the row nearest to those.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use warptrace_analysis::evidence::{Evidence, Space};
use warptrace_schema::{Event, Kind};

use crate::rows::{Chunk, Detail, Moment, Reader, Scope};

/// A row of the events.
#[derive(Clone, Copy, Debug)]
pub struct Spot {
    pub launch: u32,
    pub cluster: u32,
    pub block: u32,
    pub warp: u32,
    pub file: u32,
    pub moment: Moment,
}

/// How ill a row fits: whether it misses the address, and the phase, and how far it is from the anchor.
type Misfit = (bool, bool, u64);

struct Search<'a> {
    evidence: &'a Evidence,
    anchor: Option<Spot>,
    best: Option<(Misfit, Spot)>,
}

/// For each instance, the row of each piece of its evidence that has one.
pub fn locate(reader: &mut Reader, instances: &[&[Evidence]]) -> Result<Vec<Vec<Option<Spot>>>> {
    let mut spots: Vec<Vec<Option<Spot>>> = instances.iter().map(|all| vec![None; all.len()]).collect();
    for leading in [true, false] {
        let mut searches = BTreeMap::<Scope, Vec<_>>::new();
        for (instance, all) in instances.iter().enumerate() {
            for (index, evidence) in all.iter().enumerate().filter(|(_, it)| it.instruction.is_some()) {
                let leads = index == 0 || evidence.warp.is_some() || evidence.cluster.is_none();
                let Some(launch) = evidence.launch.or(all[0].launch) else { continue };
                if leads != leading {
                    continue;
                }
                let anchor =
                    spots[instance].iter().flatten().find(|spot| Some(spot.cluster) == evidence.cluster);
                let search = Search { evidence, anchor: anchor.copied(), best: None };
                searches.entry((launch, evidence.cluster)).or_default().push((instance, index, search));
            }
        }
        let may_name_a_barrier = |it: &Evidence| it.event.is_none() && it.space == Some(Space::Shared);
        let needs_phases =
            searches.values().flatten().any(|(.., search)| may_name_a_barrier(search.evidence));
        let detail = if needs_phases { Detail::Phases } else { Detail::Steps };
        reader.scan(searches.keys().copied().collect::<BTreeSet<_>>(), detail, |chunk, scopes| {
            for scope in [(chunk.launch.id, None), (chunk.launch.id, Some(chunk.cluster))] {
                if scopes.contains(&scope)
                    && let Some(searches) = searches.get_mut(&scope)
                {
                    let mut are_done = true;
                    for (.., search) in searches {
                        are_done &= search.look(chunk)?;
                    }
                    if are_done {
                        scopes.remove(&scope);
                    }
                }
            }
            Ok(())
        })?;
        for (instance, index, search) in searches.into_values().flatten() {
            spots[instance][index] = search.best.map(|best| best.1);
        }
    }
    Ok(spots)
}

impl Search<'_> {
    /// Returns whether later chunks can hold nothing better.
    fn look(&mut self, chunk: &Chunk) -> Result<bool> {
        let evidence = self.evidence;
        let is_perfect = |best: &Option<(Misfit, Spot)>| best.is_some_and(|best| best.0 == Misfit::default());
        for (index, (row, &moment)) in chunk.rows.iter().zip(chunk.moments).enumerate() {
            if is_perfect(&self.best) {
                return Ok(true);
            }
            let is_own = evidence.block.zip(evidence.warp).is_none_or(|warp| warp == (row.block, row.warp));
            if is_own && Some(row.site) == evidence.instruction && row.kind != Kind::BlockEnter {
                let misfit = self.misfit(chunk, index)?;
                if self.best.is_none_or(|best| misfit < best.0) {
                    let Event { launch, block, warp, .. } = *row;
                    let spot =
                        Spot { launch, cluster: chunk.cluster, block, warp, file: chunk.file.number, moment };
                    self.best = Some((misfit, spot));
                }
            }
        }
        let is_past_anchor = self.anchor.is_some_and(|anchor| chunk.file.number > anchor.file);
        Ok(is_perfect(&self.best) || (self.best.is_some() && is_past_anchor))
    }

    fn misfit(&self, chunk: &Chunk, index: usize) -> Result<Misfit> {
        let evidence = self.evidence;
        let row = &chunk.rows[index];
        let moment = chunk.moments[index];
        if let Some(step) = evidence.event {
            return Ok((false, false, step.abs_diff(moment.step).into()));
        }
        let misses = match evidence.space.zip(evidence.address) {
            Some((space, byte)) => !chunk.touches(index, space, byte)?,
            None => false,
        };
        let distance = self.anchor.map_or(0, |anchor| {
            let other = anchor.moment;
            let steps = other.step.abs_diff(moment.step);
            let generations = other.generation.abs_diff(moment.generation);
            if (row.block, row.warp) == (anchor.block, anchor.warp) {
                u64::from(steps) | u64::from(moment.step > other.step) << 32
            } else if other.time != 0 && moment.time != 0 {
                other.time.abs_diff(moment.time) | 1 << 62
            } else {
                u64::from(generations) << 32 | u64::from(steps) | 1 << 63
            }
        });
        let phases_differ =
            evidence.phase.zip(moment.phase).is_some_and(|(wanted, own)| wanted != own.number);
        Ok((misses, phases_differ, distance))
    }
}
