//! How an event touches global memory.

use serde::{Deserialize, Serialize};
use warptrace_sass::{Blind, Op, Scope};
use warptrace_schema::{Event, Kind, flags};

use crate::driver::scan::File;
use crate::trace::bytes::Span;
use crate::trace::program::Program;

/// Accesses of two classes conflict if one writes and they are not both strong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Class {
    Read,
    Write,
    StrongRead,
    StrongWrite,
}

impl Class {
    pub const ALL: [Self; 4] = [Self::Read, Self::Write, Self::StrongRead, Self::StrongWrite];

    pub fn new(writes: bool, strong: bool) -> Self {
        Self::ALL[usize::from(writes) + 2 * usize::from(strong)]
    }

    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::StrongWrite)
    }

    pub fn is_strong(self) -> bool {
        matches!(self, Self::StrongRead | Self::StrongWrite)
    }

    pub fn conflicts(self, other: Self) -> bool {
        (self.writes() || other.writes()) && !(self.is_strong() && other.is_strong())
    }
}

/// The scope of a strong global access.
#[inline(always)]
pub fn scope(program: &Program, event: &Event) -> Option<Scope> {
    const SCOPES: &[Scope] = &[Scope::Block, Scope::Cluster, Scope::Gpu, Scope::System];
    let reported = SCOPES.get(((event.flags & flags::SCOPE) as usize).wrapping_sub(1)).copied();
    let decoded = || if program.blind == Blind::Older { program.site(event.site).scope() } else { None };
    reported.or_else(decoded).or((event.kind == Kind::GlobalAtomic).then_some(Scope::Gpu))
}

/// The first run of bytes that a load really uses, as a distance from its address and a size. The
/// compiler may load more than it needs.
#[inline(always)]
pub fn used_bytes(event: &Event) -> (u64, u32) {
    if event.value == 0 || !matches!(event.kind, Kind::GlobalLoad | Kind::SharedLoad | Kind::RemoteLoad) {
        return (0, event.size);
    }
    let skipped = event.value.trailing_zeros().min(event.size);
    (skipped.into(), event.value.unbounded_shr(skipped).trailing_ones().min(event.size - skipped))
}

/// An event's operand in global memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Global {
    pub address: u64,
    /// For a tensor load, its box.
    pub pattern: u32,
    pub size: u32,
    pub mask: u32,
    pub shape: Shape,
    /// Strong here means strong for the whole GPU.
    pub class: Class,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Shape {
    Lanes,
    /// Read or written by a copy, some time after the instruction.
    Copied,
    Tensor,
}

impl Global {
    /// Whether [`Self::of`] can give anything for a row of this kind.
    #[inline(always)]
    pub fn may_be_in(kind: Kind) -> bool {
        use Kind::*;
        kind.is_global_access() || matches!(kind, CopyAsync | BulkLoad | TensorLoad | BulkStore | BulkReduce)
    }

    #[inline(always)]
    pub fn of(program: &Program, event: &Event) -> Option<Self> {
        use Kind::*;
        let &Event { address, pattern, size, mask, .. } = event;
        let one_lane = mask & mask.wrapping_neg();
        let copied =
            Self { address, pattern, size, mask: one_lane, shape: Shape::Copied, class: Class::Write };
        let source = Self { address: event.address2, pattern: event.pattern2, class: Class::Read, ..copied };
        Some(match event.kind {
            GlobalLoad | GlobalStore | GlobalAtomic => {
                let (skipped, size) = used_bytes(event);
                let class = Class::new(event.kind != GlobalLoad, scope(program, event) >= Some(Scope::Gpu));
                Self {
                    address: address.wrapping_add(skipped),
                    pattern,
                    size,
                    mask,
                    shape: Shape::Lanes,
                    class,
                }
            }
            // The older library does not say how much of such a copy is read.
            CopyAsync
                if program.blind == Blind::Older
                    && program.site(event.site).op == (Op::CopyAsync { zero_fill: true }) =>
            {
                return None;
            }
            CopyAsync if event.value < size && event.address2 != 0 => {
                Self { size: size - event.value, mask, ..source }
            }
            BulkLoad => source,
            TensorLoad => Self { pattern: event.value, shape: Shape::Tensor, ..source },
            BulkStore if event.value == 0 || event.value == 0xffff => copied,
            BulkReduce => Self { class: Class::StrongWrite, ..copied },
            _ => return None,
        })
    }

    #[inline(always)]
    pub fn hull(&self, file: &File) -> Span {
        match self.shape {
            Shape::Tensor => file.tiled_box(self.pattern).map_or(Span::NONE, |tile| tile.hull()),
            _ => file.hull(self.address, self.pattern, self.size),
        }
    }

    /// Gives `sink` its bytes. Lanes that share a byte give it more than once.
    pub fn spans(&self, file: &File, mut sink: impl FnMut(Span)) {
        if self.shape == Shape::Tensor {
            return file.tiled_box(self.pattern).into_iter().flat_map(|tile| tile.rows()).for_each(sink);
        }
        let spread = file.spread(self.pattern);
        if spread.step == i64::from(self.size) && u32::MAX.unbounded_shr(32 - spread.run) == self.mask {
            return sink(Span::new(self.address, u64::from(self.size) * u64::from(spread.run)));
        }
        let mut run = Span::NONE;
        for (_, address) in file.addresses(self.address, self.pattern, self.mask) {
            let span = Span::new(address, self.size.into());
            if span.start == run.end && !run.is_empty() {
                run.end = span.end;
            } else if span != run || self.class == Class::Write {
                Some(std::mem::replace(&mut run, span)).filter(|run| !run.is_empty()).map(&mut sink);
            }
        }
        sink(run);
    }
}
