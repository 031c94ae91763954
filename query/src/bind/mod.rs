//! From a syntax tree to a plan: names are looked up, types are settled, and SQL's many forms become a few steps.
//!
//! Each kind of node is taken apart field by field. Whatever is not known here is refused, so no part of a query
//! can be passed over. The files follow the grammar, which is recursive: a query has `select`s, which read `from`
//! tables and hold `expression`s, which hold `calls` and `subquery`s.

mod calls;
mod expression;
mod from;
mod literals;
mod query;
mod scope;
mod select;
mod subquery;
mod windows;

pub use self::scope::{Binder, Relation};
