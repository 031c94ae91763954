//! Pairs the kernels of two traces: by their full names, or by their short ones where that leaves no choice.

use std::collections::BTreeMap;

use serde::Serialize;
use warptrace_analysis::activity::{Activity, Totals};
use warptrace_analysis::short_name;

/// A kernel's totals in each trace that launches it.
#[derive(Serialize)]
pub struct Change {
    /// The kernel's full name.
    pub name: String,
    /// In the old trace.
    pub old: Option<Totals>,
    /// In the new trace.
    pub new: Option<Totals>,
}

/// Every kernel of either trace, in the order of their short names.
pub fn compare([old, new]: &[Activity; 2]) -> Vec<Change> {
    let mut namesakes = BTreeMap::<String, Vec<Change>>::new();
    for name in old.kernels.keys().chain(new.kernels.keys().filter(|name| !old.kernels.contains_key(*name))) {
        let [old, new] = [old, new].map(|activity| activity.kernels.get(name).copied());
        namesakes.entry(short_name(name)).or_default().push(Change { name: name.clone(), old, new });
    }
    for changes in namesakes.values_mut() {
        // A kernel whose parameters or template arguments changed.
        let single: Vec<usize> =
            (0..changes.len()).filter(|&at| changes[at].old.and(changes[at].new).is_none()).collect();
        if let [gone, come] = single[..]
            && changes[gone].new.or(changes[come].old).is_none()
        {
            changes[come].old = changes[gone].old;
            changes.remove(gone);
        }
    }
    namesakes.into_values().flatten().collect()
}
