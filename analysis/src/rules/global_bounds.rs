//! Judges a kernel's access to global memory that lies outside the host's live allocations.

use super::host::memory::report_stray;
use super::{DedupKey, Observations, Who, out_of_bounds, use_after_free};
use crate::order::assumptions::PADDING_IS_IGNORED;
use crate::trace::bytes::Span;
use crate::trace::heap::{Heap, Verdict};
use crate::trace::host::Neighbourhood;
use crate::trace::unchecked::UNKNOWN_MEMORY;
use crate::trace::{At, Chunk, Footprint, Lanes, LaunchId, Operand, Row, WarpId};

/// An operand that may reach outside the allocations around it.
#[derive(Clone, Copy)]
pub struct Stray<'a> {
    pub chunk: Chunk<'a>,
    pub warp: WarpId,
    pub row: &'a Row<'a>,
    pub operand: &'a Operand,
}

impl Stray<'_> {
    /// Its bytes that are outside. Lanes that follow one another may be in neighbouring blocks of the heap, so each
    /// lane's come by themselves.
    fn parts(self, around: &Neighbourhood) -> Vec<Span> {
        let mut spans = Vec::new();
        self.operand.footprint.spans(self.chunk.file, |span| spans.extend(around.outside(span)));
        let Footprint::Lanes(lanes) = self.operand.footprint else { return spans };
        let size = lanes.size.max(1);
        let by_lane = |span: Span| {
            (span.start..span.end)
                .step_by(size as usize)
                .map(move |start| Span::new(start, size.into()).intersection(span))
        };
        spans.into_iter().flat_map(by_lane).collect()
    }

    /// The lane that touches some bytes.
    fn who(self, bytes: Span) -> Who {
        let mut lanes = Lanes::NONE;
        if let Footprint::Lanes(operand) = self.operand.footprint
            && let Some((lane, _)) =
                operand.addresses(self.chunk.file).find(|&(_, at)| operand.hull_at(at).overlaps(bytes))
        {
            lanes = Lanes::one(lane);
        }
        Who::new(self.chunk.geometry, self.warp, lanes)
    }
}

pub fn check(stray: Stray, around: &Neighbourhood, heap: &Heap, observations: &mut Observations) {
    let launch = stray.chunk.geometry.launch;
    let site = At::Site(stray.row.site());
    let origin = Who::new(stray.chunk.geometry, stray.warp, Lanes::NONE).origin();
    // Without a ticket, an access is known only to lie within its launch.
    let now = (LaunchId::of(launch), stray.row.recorded_ticket().unwrap_or(u64::MAX));
    let mut is_unknown = false;
    let (padding, parts): (Vec<_>, Vec<_>) =
        stray.parts(around).into_iter().partition(|&bytes| around.is_allowed_padding(bytes));
    observations.caveats.assumed(&PADDING_IS_IGNORED, site, (!padding.is_empty()).into());
    for bytes in parts {
        let actor = || {
            let who = stray.who(bytes);
            (format!("{} by {who}", if stray.operand.writes() { "written" } else { "read" }), Some(who))
        };
        match heap.judge(launch.process, bytes, now) {
            Verdict::Live => {}
            Verdict::Freed(block) => {
                let freed = block.freed.unwrap_or(block.made);
                return observations.add(DedupKey::new(&use_after_free::RULE, site, site), origin, || {
                    use_after_free::diagnostic(
                        site,
                        actor(),
                        bytes,
                        block.span,
                        block.made.into(),
                        freed.into(),
                    )
                });
            }
            Verdict::Beyond(block) => {
                return observations.add(DedupKey::new(&out_of_bounds::RULE, site, site), origin, || {
                    out_of_bounds::global(site, actor(), bytes, Some((block.span, block.made.into())))
                });
            }
            Verdict::Elsewhere
                if report_stray(around, site, origin, bytes, actor, observations).is_some() =>
            {
                return;
            }
            Verdict::Elsewhere => is_unknown = true,
        }
    }
    observations.caveats.unchecked(&UNKNOWN_MEMORY, site, is_unknown.into());
}
