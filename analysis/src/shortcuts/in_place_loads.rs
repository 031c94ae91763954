//! Finds the loads that only fetch what the same lanes then overwrite, as in `x[i] += 1`. Whoever races with
//! such a load races with the store too, so the load's bytes need no second pass.

use rustc_hash::FxHashMap;

use crate::trace::{File, LaunchId, PerLane, SiteId, WarpId};

/// So many loads of a warp may wait for their stores.
const MAX_WAITING: usize = 64;

/// A warp, with its launch and cluster.
pub type WarpKey = (LaunchId, u32, WarpId);

/// An operand's address, and a hash of its lanes that is the same in any file.
type Bytes = (u64, u64);

#[inline(always)]
fn bytes(file: &File, operand: PerLane) -> Bytes {
    (operand.address, operand.shape_hash(file))
}

/// One warp's loads that no store has matched yet.
#[derive(Default)]
pub struct Loads(Vec<(Bytes, SiteId)>);

impl Loads {
    /// Says whether there was room for it.
    #[inline(always)]
    pub fn add(&mut self, file: &File, operand: PerLane, site: SiteId) -> bool {
        let has_room = self.0.len() < MAX_WAITING;
        if has_room {
            self.0.push((bytes(file, operand), site));
        }
        has_room
    }

    #[inline(always)]
    pub fn overwrite(&mut self, file: &File, operand: PerLane) {
        if !self.0.is_empty() {
            let written = bytes(file, operand);
            self.0.retain(|load| load.0 != written);
        }
    }
}

/// The loads of the warps that go on in a later file.
#[derive(Default)]
pub struct SuspendedLoads(FxHashMap<WarpKey, Loads>);

impl SuspendedLoads {
    /// Puts what a warp has left from earlier files into `loads`, which must be empty.
    #[inline]
    pub fn resume(&mut self, warp: WarpKey, loads: &mut Loads) {
        loads.0.extend(self.0.remove(&warp).into_iter().flat_map(|left| left.0));
    }

    /// Empties `loads`. If the warp has exited, `unmatched` is given their sites.
    #[inline]
    pub fn suspend(
        &mut self,
        warp: WarpKey,
        has_exited: bool,
        loads: &mut Loads,
        unmatched: impl FnMut(SiteId),
    ) {
        if has_exited {
            loads.0.drain(..).map(|load| load.1).for_each(unmatched);
        } else if !loads.0.is_empty() {
            self.0.insert(warp, std::mem::take(loads));
        }
    }

    /// The launches and sites of the loads whose warps never exited.
    pub fn into_unmatched(self) -> impl Iterator<Item = (LaunchId, SiteId)> {
        self.0.into_iter().flat_map(|(warp, loads)| loads.0.into_iter().map(move |load| (warp.0, load.1)))
    }
}
