//! The rows that one file holds of one cluster, warp by warp.

use std::ops::Range;

use warptrace_schema::Kind;

use super::{File, Geometry, Program, Rank, Row, WarpId};

/// What one file holds of one cluster.
#[derive(Clone, Copy)]
pub struct Chunk<'a> {
    /// The program that decodes it.
    pub program: &'a Program,
    /// Its file.
    pub file: &'a File,
    /// Its cluster.
    pub geometry: Geometry<'a>,
    /// Where the rows of each warp start, and where the last one's end.
    pub(super) starts: &'a [u32],
}

/// What a chunk holds of one warp: at least one row, in program order.
#[derive(Clone)]
pub struct WarpRows<'a> {
    chunk: Chunk<'a>,
    /// The warp.
    pub warp: WarpId,
    rank: Rank,
    /// The positions of its rows in the file.
    pub range: Range<usize>,
}

impl<'a> Chunk<'a> {
    /// The positions of its rows in the file.
    pub fn range(self) -> Range<usize> {
        self.starts[0] as usize..self.starts[self.starts.len() - 1] as usize
    }

    /// The warps that have rows in it.
    pub fn warps(self) -> impl Iterator<Item = WarpRows<'a>> {
        let events = self.file.events();
        self.starts.array_windows().map(move |&[start, end]| {
            let range = start as usize..end as usize;
            let warp = self.geometry.warp_at(events.block[range.start], events.warp[range.start]);
            WarpRows { chunk: self, warp, rank: self.geometry.rank_of(warp), range }
        })
    }

    /// The row at a position in the file, which is one of this block's.
    #[inline(always)]
    pub(crate) fn row(self, rank: Rank, index: usize) -> Row<'a> {
        let Self { program, file, geometry, .. } = self;
        Row { program, file, geometry, rank, index }
    }

    /// How many threads exit in it.
    pub(crate) fn exits(self) -> u64 {
        let events = self.file.events();
        let rows = events.kind[self.range()].iter().zip(&events.mask[self.range()]);
        rows.filter(|(kind, _)| **kind == Kind::BlockExit).map(|(_, mask)| u64::from(mask.count_ones())).sum()
    }

    /// Whether any row has a place in time among the other warps' rows.
    pub(crate) fn has_turns(self) -> bool {
        self.file.turns(self.range()).any(|turn| turn != 0)
    }
}

impl<'a> WarpRows<'a> {
    /// All of them.
    #[inline(always)]
    pub fn all(&self) -> impl Iterator<Item = Row<'a>> {
        self.of_kinds(|_| true)
    }

    /// Those that may touch global memory, and the calls to the device's heap.
    #[inline(always)]
    pub(crate) fn on_global_memory(&self) -> impl Iterator<Item = Row<'a>> {
        self.of_kinds(|kind| Row::may_touch_global(kind) || matches!(kind, Kind::Malloc | Kind::Free))
    }

    /// Those whose lanes may touch shared memory each for itself, and those that set its size.
    #[inline(always)]
    pub(crate) fn on_shared_memory(&self) -> impl Iterator<Item = Row<'a>> {
        self.of_kinds(Row::may_concern_shared_lanes)
    }

    #[inline(always)]
    fn of_kinds(&self, keep: impl Fn(Kind) -> bool) -> impl Iterator<Item = Row<'a>> {
        let Self { chunk, rank, .. } = *self;
        let kinds = self.range.clone().zip(&chunk.file.events().kind[self.range.clone()]);
        kinds.filter(move |(_, kind)| keep(**kind)).map(move |(index, _)| chunk.row(rank, index))
    }

    /// Whether the first is a block's entry, so that the warp has no earlier rows.
    pub(crate) fn begins(&self) -> bool {
        self.chunk.file.events().kind[self.range.start] == Kind::BlockEnter
    }

    /// Whether the last is an exit.
    pub(crate) fn ends_in_exit(&self) -> bool {
        self.chunk.file.events().kind[self.range.end - 1] == Kind::BlockExit
    }
}
