//! Which two accesses to the same byte must be ordered (PTX ISA, "Conflict and Data-races").

use crate::order::assumptions::{
    Assumption, EQUAL_WRITES, MATRIX_STORES_ARE_REPLICAS, STORE_AFTER_FENCE_IS_FLAG,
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
    let is_strong =
        access.strength == Strength::Strong || (access.strength == Strength::Block && within_block);
    Class::new(access.writes, is_strong)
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
