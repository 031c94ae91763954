//! Which launches are recorded, of those that the filters on names and ranges accept.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use warptrace_schema::Launch;

/// The limits, each on what the one before lets through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Quota {
    /// How many launches are left out at first.
    pub skip: u64,
    /// The most of one kernel with one shape.
    pub repeats: Option<u64>,
    /// The most in all.
    pub count: Option<u64>,
}

/// A kernel, with its grid, block, cluster and dynamic shared memory.
type Shape = (u32, [[u32; 3]; 3], u32);

/// How much of a quota one process has used.
#[derive(Default)]
pub struct Tally {
    skipped: u64,
    repeats: HashMap<Shape, u64>,
    recorded: u64,
}

impl Tally {
    /// Counts a launch, and says whether it is to be recorded.
    pub fn admit(&mut self, quota: Quota, launch: &Launch) -> bool {
        if self.skipped < quota.skip {
            self.skipped += 1;
            return false;
        }
        if quota.count.is_some_and(|most| self.recorded >= most) {
            return false;
        }
        if let Some(most) = quota.repeats {
            let shape =
                (launch.kernel, [launch.grid(), launch.block(), launch.cluster()], launch.shared_bytes);
            let repeats = self.repeats.entry(shape).or_default();
            if *repeats >= most {
                return false;
            }
            *repeats += 1;
        }
        self.recorded += 1;
        true
    }
}
