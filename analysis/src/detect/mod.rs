//! Finds accesses that conflict and that nothing orders. It knows no rule.

pub mod host;
