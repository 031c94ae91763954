//! Decides which observations have one cause, and which findings may follow from others.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::Observed;
use crate::rules::{Family, api_error, out_of_bounds, read_before_copy_completes, stage_refilled_while_read};
use crate::trace::LaunchId;

/// Without lines, the copies of an unrolled loop cannot be told from other code. If one rule would have more findings
/// than this in one kernel, they are taken for such copies. Each pair still has its own fingerprint.
const MAX_UNLOCATED_FINDINGS: usize = 4;

/// Union-find, in which the earliest member stands for its set.
pub struct Sets(Vec<usize>);

impl Sets {
    pub fn new(members: usize) -> Self {
        Self((0..members).collect())
    }

    pub fn leader(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, a: usize, b: usize) {
        let [a, b] = [a, b].map(|member| self.leader(member));
        self.0[a.max(b)] = a.min(b);
    }

    /// Joins the members that have a token in common.
    pub fn join_by<T: Hash + Eq>(&mut self, tokens: impl Iterator<Item = (usize, T)>) {
        let mut first = FxHashMap::default();
        for (member, token) in tokens {
            self.join(member, *first.entry(token).or_insert(member));
        }
    }

    /// Each set's members, in the order of the sets' leaders.
    pub fn into_lists(mut self) -> Vec<Vec<usize>> {
        let mut lists = BTreeMap::<usize, Vec<usize>>::new();
        for member in 0..self.0.len() {
            lists.entry(self.leader(member)).or_default().push(member);
        }
        lists.into_values().collect()
    }
}

/// Observations of one rule are one finding if they have the same host calls and share a line of a kernel, as do
/// all the races that one missing barrier lets happen. Between streams, the calls and kernels alone decide.
pub fn group(all: &[Observed]) -> Vec<Vec<usize>> {
    let mut sets = Sets::new(all.len());
    let identities = || all.iter().map(|observed| &observed.identity).enumerate();
    sets.join_by(identities().flat_map(|(index, it)| it.lines.map(|line| (index, (it.context, line)))));

    let mut unlocated = FxHashMap::<_, BTreeSet<usize>>::default();
    for (index, identity) in identities() {
        if let Some(kernel) = &identity.unlocated_in {
            unlocated.entry((identity.context, kernel)).or_default().insert(sets.leader(index));
        }
    }
    for leaders in unlocated.values().filter(|leaders| leaders.len() > MAX_UNLOCATED_FINDINGS) {
        sets.join_by(leaders.iter().map(|&leader| (leader, ())));
    }
    sets.into_lists()
}

/// For each observation, another that it may follow from.
pub fn causes(all: &[Observed]) -> Vec<Option<usize>> {
    let mut misused_barriers = FxHashMap::<LaunchId, usize>::default();
    let mut early_reads = FxHashMap::default();
    let mut overruns = FxHashMap::default();
    let mut fault = None;
    for (index, Observed { key, instances, identity }) in all.iter().enumerate() {
        if key.rule == &read_before_copy_completes::RULE {
            early_reads.entry(identity.lines).or_insert(index);
        }
        if key.rule == &out_of_bounds::RULE {
            for &launch in &instances.launches {
                overruns.entry((launch, identity.lines[0])).or_insert(index);
            }
        }
        if key.downstream {
            continue;
        }
        if key.rule != &api_error::RULE && matches!(key.rule.family, Family::Barrier | Family::Memory) {
            fault.get_or_insert(index);
        }
        if key.rule.family == Family::Barrier {
            for &launch in &instances.launches {
                let known = misused_barriers.entry(launch).or_insert(index);
                if key.rule.spoils_order() && !all[*known].key.rule.spoils_order() {
                    *known = index;
                }
            }
        }
    }
    let cause = |Observed { key, instances, identity }: &Observed| {
        if key.downstream && key.rule == &api_error::RULE {
            fault
        } else if key.downstream {
            misused_barriers.get(&instances.origin.launch()?).copied()
        } else if key.rule == &stage_refilled_while_read::RULE {
            // A read that races with this turn's copy races with the next one's too.
            early_reads.get(&identity.lines).copied()
        } else if key.rule != &out_of_bounds::RULE {
            // An overrun meets whatever lies behind.
            let launch = instances.origin.launch()?;
            identity.lines.iter().find_map(|&line| overruns.get(&(launch, line)).copied())
        } else {
            None
        }
    };
    all.iter().map(cause).collect()
}
