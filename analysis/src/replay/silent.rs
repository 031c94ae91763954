//! The instructions that have no callback, recovered from the code between two rows of a thread.
//!
//! One that may have run is taken to have run: each of them can only add order.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warptrace_sass::{Op, Scope};
use warptrace_schema::{Event, Kind};

use super::{Cluster, Context};
use crate::trace::program::{Program, SiteId};

/// Marks the site of a block's entry, whose row comes before its instruction and not with it.
pub const ENTRY: SiteId = 1 << 31;

#[derive(Clone, Copy, Default)]
pub struct Steps {
    pub fence: Option<Scope>,
    pub acquire: bool,
    pub proxy_fence: bool,
    pub grid_wait: bool,
    pub bulk_commits: u8,
}

#[derive(Default)]
pub struct Cache(FxHashMap<u64, Steps>);

impl Cache {
    #[inline(always)]
    pub fn between(&mut self, program: &Program, from: SiteId, to: SiteId) -> Steps {
        let key = u64::from(from) << 32 | u64::from(to);
        self.0.get(&key).copied().unwrap_or_else(|| self.decode(program, key, from, to))
    }

    #[cold]
    fn decode(&mut self, program: &Program, key: u64, from: SiteId, to: SiteId) -> Steps {
        *self.0.entry(key).or_insert_with(|| {
            let (before, after) = (&program.site(from & !ENTRY).row, program.site(to));
            let mut steps = Steps::default();
            if before.kernel != after.row.kernel {
                // A call or return between separately compiled functions: all that either has may have run.
                let fences = [before.kernel, after.row.kernel]
                    .iter()
                    .any(|&kernel| program.kernels[kernel as usize].features.fences);
                return Steps { fence: fences.then_some(Scope::System), acquire: fences, ..steps };
            }
            let start = (from & ENTRY == 0).then_some(before.offset);
            for step in program.code_of(after).between(start, after.row.offset, program.blind) {
                match step.op {
                    Op::Fence(scope) => steps.fence = steps.fence.max(Some(scope)),
                    Op::Acquire => steps.acquire = true,
                    Op::ProxyFence { shared } => steps.proxy_fence |= shared,
                    Op::GridWait => steps.grid_wait = true,
                    Op::BulkCommit => steps.bulk_commits = steps.bulk_commits.saturating_add(1),
                    _ => {}
                }
            }
            steps
        })
    }
}

impl Cluster<'_> {
    /// Applies what the row's lanes did since their last rows.
    #[inline(always)]
    pub(super) fn catch_up(&mut self, context: &mut Context, w: usize, event: &Event) {
        if !self.warps[w].reading.is_empty() {
            self.finish_reads(w, event);
        }
        let site = event.site | if event.kind == Kind::BlockEnter { ENTRY } else { 0 };
        // These two rows of one instruction have nothing between them.
        if !self.features.silent_steps || event.kind == Kind::ClusterWait {
            return self.warps[w].move_to(event.mask, site, |_, _| {});
        }
        self.memory.just_fenced = false;
        if let Some(from) = self.warps[w].move_together(event.mask, site) {
            let steps = context.scratch.steps.between(self.program, from, event.site);
            return self.take_steps(w, event.mask, steps);
        }
        let mut pasts = SmallVec::<[_; 2]>::new();
        self.warps[w].move_to(event.mask, site, |lanes, from| pasts.push((lanes, from)));
        for (lanes, from) in pasts {
            self.take_steps(w, lanes, context.scratch.steps.between(self.program, from, event.site));
        }
    }

    #[inline(always)]
    fn take_steps(&mut self, w: usize, lanes: u32, steps: Steps) {
        if steps.acquire {
            self.acquire_fence(w, lanes);
        }
        if let Some(scope) = steps.fence {
            self.release_fence(w, lanes, scope);
            self.memory.just_fenced = !steps.proxy_fence;
        }
        if steps.proxy_fence {
            self.proxy_fence(w, lanes);
        }
        for _ in 0..steps.bulk_commits {
            self.queues(w).stores.commit(lanes);
        }
    }
}
