//! Finds accesses that conflict and that nothing orders. It knows no rule.
//!
//! [`conflict`] says which accesses must be ordered. Within a cluster, the [`shadow`] compares each access with the
//! earlier ones as the replay meets it. Replaying every global access would cost far more than all else, so
//! [`summary`] and [`overlaps`] first narrow the bytes down to the *contested* ones, which one thread writes and another
//! touches. The accesses to those go into each cluster's [`global_log`], and [`between_clusters`] compares the logs.
//! [`host`] compares launches and copies.

pub mod between_clusters;
pub mod conflict;
mod counters;
pub mod first_touches;
mod flag_chains;
mod flag_faults;
pub mod global_log;
pub mod host;
pub mod overlaps;
pub mod pieces;
pub mod questions;
pub mod race;
pub mod shadow;
pub mod summary;
