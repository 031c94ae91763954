//! Which two accesses to the same byte must be ordered (PTX ISA, "Conflict and Data-races").
//!
//! For PTX, `volatile` accesses are strong and never race with each other. But programs declare data volatile to keep it
//! out of a cache, and still need a fence to hand it over. So a volatile access must be ordered too, unless its word is
//! a flag. What threads do with the values that they read tells the two apart.

use crate::order::assumptions::{
    ANY_VOLATILE_STORE_MAY_WIN, Assumption, EQUAL_WRITES, MATRIX_STORES_ARE_REPLICAS,
    STORE_AFTER_FENCE_IS_FLAG, WATCHED_WORDS_ARE_FLAGS,
};
use crate::order::{Access, Strength};
use crate::trace::Class;
use crate::trace::op::Values;

impl Class {
    /// Whether accesses of the two classes conflict: one writes, and they are not both strong.
    #[inline(always)]
    pub fn conflicts(self, other: Self) -> bool {
        (self.writes() || other.writes()) && !(self.is_strong() && other.is_strong())
    }
}

/// The class of an access, as it is for a thread of its own block or of another.
#[inline(always)]
pub fn class_of(access: &Access, within_block: bool) -> Class {
    let is_strong = match access.strength {
        Strength::Weak => false,
        Strength::Block => within_block,
        Strength::Strong | Strength::Volatile { .. } => true,
    };
    Class::new(access.writes, is_strong)
}

/// Why two accesses must be ordered.
#[derive(Clone, Copy, PartialEq)]
pub enum Conflict {
    /// They would be a data race otherwise.
    Data,
    /// They are both strong, and one is to volatile data.
    Volatile,
}

/// Whether two accesses to the same byte must be ordered.
#[inline(always)]
pub fn conflict(a: &Access, b: &Access, within_block: bool) -> Option<Conflict> {
    if class_of(a, within_block).conflicts(class_of(b, within_block)) {
        Some(Conflict::Data)
    } else {
        ((a.writes || b.writes) && (a.is_volatile() || b.is_volatile())).then_some(Conflict::Volatile)
    }
}

/// The assumption, if there is one, under which a [`Conflict::Volatile`] is meant to have no order.
pub fn volatile_excuse(a: &Access, b: &Access) -> Option<&'static Assumption> {
    if [a.strength, b.strength].contains(&Strength::Volatile { is_watched: true }) {
        Some(&WATCHED_WORDS_ARE_FLAGS)
    } else {
        (a.site == b.site).then_some(&ANY_VOLATILE_STORE_MAY_WIN)
    }
}

/// The assumption, if there is one, under which two accesses that conflict need no order.
pub fn excuse(a: &Access, b: &Access) -> Option<&'static Assumption> {
    let is_flag_for = |store: &Access, other: &Access| store.may_be_flag && other.strength != Strength::Weak;
    match (a.values, b.values) {
        (Values::Digest(ours), Values::Digest(theirs)) if ours == theirs => Some(&EQUAL_WRITES),
        (Values::Matrix(ours), Values::Matrix(theirs)) if ours == theirs => Some(&MATRIX_STORES_ARE_REPLICAS),
        _ if is_flag_for(a, b) || is_flag_for(b, a) => Some(&STORE_AFTER_FENCE_IS_FLAG),
        _ => None,
    }
}
