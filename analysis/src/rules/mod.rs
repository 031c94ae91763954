//! The rules. Each has a file, whose doc comment is its `explain` page, and which words its findings.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::defect::Who;
use crate::program::SiteId;
use crate::replay::shadow::{Access, Agent, Strength};
pub(crate) use crate::report::Family;
use crate::report::Severity;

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
        pub static RULE: $crate::Rule = $crate::Rule {
            name: $name,
            family: $crate::Family::$family,
            severity: $crate::Severity::$severity,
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
pub mod source_changed_in_flight;
pub mod stage_refilled_while_read;
pub mod stale_phase_wait;
pub mod stream_race;
pub mod surplus_arrival;
pub mod uninitialised_global_read;
pub mod uninitialised_shared_read;
pub mod use_after_free;
pub mod write_before_copy_completes;

rules!(
    shared_race,
    global_race,
    missing_release,
    missing_acquire,
    scope_too_narrow,
    read_before_copy_completes,
    write_before_copy_completes,
    stage_refilled_while_read,
    source_changed_in_flight,
    missing_proxy_fence,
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

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for &'static Rule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Rule::named(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

impl Rule {
    /// The rule with this name.
    pub fn named(name: &str) -> Result<&'static Self, String> {
        let found = ALL.iter().find(|rule| rule.name == name).copied();
        found.ok_or_else(|| format!("there is no rule called {name:?}. `warptrace explain` lists them."))
    }

    /// What it means, with a faulty and a repaired example, in Markdown.
    pub fn page(&self) -> String {
        self.page.lines().flat_map(|line| [line.strip_prefix(' ').unwrap_or(line), "\n"]).collect()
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

    /// The first line of its page.
    pub fn summary(&self) -> &'static str {
        self.page.lines().next().unwrap_or_default().trim()
    }
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Rule {}

impl PartialOrd for Rule {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Rule {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other { Ordering::Equal } else { self.name.cmp(other.name) }
    }
}

/// The rules to apply. It parses from a list of names with commas between, among which may be `all`
/// and `default`.
#[derive(Clone, Debug)]
pub struct RuleSet(Vec<&'static Rule>);

impl RuleSet {
    /// Whether a rule applies.
    pub fn contains(&self, rule: &Rule) -> bool {
        self.0.contains(&rule)
    }
}

impl Default for RuleSet {
    fn default() -> Self {
        Self(ALL.iter().copied().filter(|rule| rule.default).collect())
    }
}

impl FromStr for RuleSet {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let sets = list.split(',').map(|name| match name.trim() {
            "all" => Ok(ALL.to_vec()),
            "default" => Ok(Self::default().0),
            name => Rule::named(name).map(|rule| vec![rule]),
        });
        Ok(Self(sets.collect::<Result<Vec<_>, _>>()?.concat()))
    }
}

/// One of the two accesses of a finding. It displays as "written by block (0,0,0), warp 1, lane 2".
#[derive(Clone, Copy)]
pub(crate) struct Party {
    pub site: SiteId,
    pub writes: bool,
    agent: Agent,
    strong: bool,
    pub who: Who,
}

impl Party {
    pub fn new(access: &Access, who: Who) -> Self {
        Self {
            site: access.site,
            writes: access.writes,
            agent: access.agent,
            strong: access.strength != Strength::Weak,
            who: who.at(access.issued),
        }
    }

    pub fn noun(&self) -> &'static str {
        match (self.agent, self.strong, self.writes) {
            (Agent::Thread, true, true) => "atomic write",
            (Agent::Thread, _, true) => "store",
            (Agent::Thread, _, false) => "load",
            (Agent::Copy, ..) => "cp.async",
            (Agent::Bulk, ..) => "bulk copy",
            (Agent::Store, ..) => "asynchronous store",
            (Agent::Wgmma, ..) => "wgmma",
        }
    }
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = if self.writes { "written" } else { "read" };
        match self.agent {
            Agent::Thread => write!(f, "{verb} by {}", self.who),
            _ => write!(f, "{verb} by a {} from {}", self.noun(), self.who),
        }
    }
}
