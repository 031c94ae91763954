//! The rules. Each has a file, whose doc comment is its `explain` page, and which words its findings.

pub(crate) mod barriers;
pub(crate) mod bounds;
mod diagnostic;
pub(crate) mod global_bounds;
pub(crate) mod global_memory;
pub(crate) mod host;
mod observations;
mod party;
pub(crate) mod races;
mod reporter;
mod set;
pub(crate) mod shared_memory;
pub(crate) mod tensor_maps;

use serde::Serialize;

pub(crate) use self::diagnostic::*;
pub(crate) use self::observations::*;
pub(crate) use self::party::Party;
pub use self::set::RuleSet;
use crate::catalogue::catalogued;
pub(crate) use crate::trace::At;

/// What kind of mistake a rule finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Family {
    /// Two threads' accesses are unordered.
    Race,
    /// An asynchronous copy or multiply is not waited for.
    Async,
    /// A barrier is misused.
    Barrier,
    /// Work on different streams is unordered.
    Host,
    /// Memory is not there, or not ready.
    Memory,
}

/// How bad a finding is. Both make the command exit with 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// The program's behaviour is undefined.
    Error,
    /// It is defined, and probably not what was meant.
    Warning,
}

/// A kind of mistake.
#[derive(Debug)]
pub struct Rule {
    /// Its name on the command line and in reports.
    pub name: &'static str,
    /// The kind of mistakes that it belongs to.
    pub family: Family,
    /// How bad its findings are.
    pub severity: Severity,
    /// Whether it applies unless other rules are asked for.
    pub default: bool,
    page: &'static str,
}

macro_rules! rule {
    ($(#[doc = $doc:literal])+ $name:literal: $family:ident, $severity:ident, default = $default:literal) => {
        $(#[doc = $doc])+
        pub static RULE: $crate::rules::Rule = $crate::rules::Rule {
            name: $name,
            family: $crate::rules::Family::$family,
            severity: $crate::rules::Severity::$severity,
            default: $default,
            page: concat!($($doc, "\n"),+),
        };
    };
}

macro_rules! rules {
    ($($module:ident),+ $(,)?) => {
        /// Every rule, family by family.
        pub static ALL: &[&Rule] = &[$(&$module::RULE),+];
    };
}

pub mod api_error;
pub mod bad_syncwarp_mask;
pub mod barrier_count_mismatch;
pub mod barrier_invalidated;
pub mod barrier_not_initialised;
pub mod barrier_overwritten;
pub mod deadlock;
pub mod divergent_barrier;
pub mod exit_before_store_completes;
pub mod expected_bytes_mismatch;
pub mod free_while_in_use;
pub mod global_race;
pub mod leak;
pub mod misaligned_access;
pub mod missing_acquire;
pub mod missing_arrival;
pub mod missing_proxy_fence;
pub mod missing_release;
pub mod out_of_bounds;
pub mod peer_exited;
pub mod peer_not_started;
pub mod phase_overrun;
pub mod read_before_copy_completes;
pub mod scope_too_narrow;
pub mod shared_race;
pub mod shuffle_from_absent_lane;
pub mod source_changed_in_flight;
pub mod stage_refilled_while_read;
pub mod stale_phase_wait;
pub mod stale_tensor_map;
pub mod stream_race;
pub mod surplus_arrival;
pub mod uninitialised_global_read;
pub mod uninitialised_shared_read;
pub mod use_after_free;
pub mod volatile_race;
pub mod write_before_copy_completes;

rules!(
    shared_race,
    global_race,
    volatile_race,
    missing_release,
    missing_acquire,
    scope_too_narrow,
    read_before_copy_completes,
    write_before_copy_completes,
    stage_refilled_while_read,
    source_changed_in_flight,
    missing_proxy_fence,
    stale_tensor_map,
    exit_before_store_completes,
    stale_phase_wait,
    surplus_arrival,
    missing_arrival,
    expected_bytes_mismatch,
    phase_overrun,
    barrier_not_initialised,
    barrier_invalidated,
    barrier_overwritten,
    divergent_barrier,
    barrier_count_mismatch,
    bad_syncwarp_mask,
    shuffle_from_absent_lane,
    peer_not_started,
    peer_exited,
    deadlock,
    stream_race,
    free_while_in_use,
    out_of_bounds,
    misaligned_access,
    use_after_free,
    api_error,
    uninitialised_global_read,
    uninitialised_shared_read,
    leak,
);

catalogued!(Rule, "rule");

impl Rule {
    /// Every rule, family by family.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        ALL.iter().copied()
    }

    /// Whether its mistake leaves a barrier ordering the wrong things, so that races follow from it.
    pub(crate) fn spoils_order(&self) -> bool {
        let harmless = [
            &phase_overrun::RULE,
            &peer_not_started::RULE,
            &peer_exited::RULE,
            &barrier_overwritten::RULE,
            &deadlock::RULE,
        ];
        self.family == Family::Barrier && !harmless.contains(&self)
    }
}
