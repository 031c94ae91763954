//! `__syncwarp`. It completes once every lane that its mask names has come to one with that mask, or has exited.

use crate::order::{Threads, Use};
use crate::trace::{Lanes, WarpId};

/// A `__syncwarp` that is not complete.
#[derive(Clone, Copy)]
pub struct Gathering {
    pub warp: WarpId,
    /// Its mask.
    pub members: Lanes,
    pub arrived: Lanes,
}

#[derive(Default)]
pub struct Syncwarps {
    pub open: Vec<Gathering>,
}

impl Syncwarps {
    #[inline]
    pub(in crate::order) fn arrive(&mut self, threads: &mut Threads, by: Use, members: Lanes) {
        let Use { warp, .. } = by;
        let lanes = by.lanes & members;
        if self.open.is_empty() && (lanes | threads[warp].gone).includes(members) {
            return threads[warp].converge(members);
        }
        threads[warp].blocked |= lanes;
        match self.open.iter_mut().find(|open| (open.warp, open.members) == (warp, members)) {
            Some(open) => open.arrived |= lanes,
            None => self.open.push(Gathering { warp, members, arrived: lanes }),
        }
        self.recount(threads, warp);
    }

    /// Completes those of a warp that lack nobody.
    pub(in crate::order) fn recount(&mut self, threads: &mut Threads, warp: WarpId) {
        self.complete(threads, warp, threads[warp].gone);
    }

    /// Completes all those of a warp.
    pub(in crate::order) fn force(&mut self, threads: &mut Threads, warp: WarpId) {
        self.complete(threads, warp, Lanes::ALL);
    }

    fn complete(&mut self, threads: &mut Threads, warp: WarpId, excused: Lanes) {
        let is_ready =
            |open: &mut Gathering| open.warp == warp && (open.arrived | excused).includes(open.members);
        for Gathering { members, arrived, .. } in self.open.extract_if(.., is_ready) {
            threads[warp].converge(members);
            threads[warp].blocked &= !arrived;
        }
    }
}
