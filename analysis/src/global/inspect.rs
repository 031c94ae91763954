//! The second pass: the exact bytes of those instructions about which their extents left a question.

use std::collections::BTreeMap;

use rayon::prelude::*;
use warptrace_schema::{Event, Launch, Result};

use super::heap::{Heap, Verdict};
use super::{Claims, Contested};
use crate::driver::scan::{Chunk, Pass, scan};
use crate::driver::summarise::Summaries;
use crate::rules::host::memory::Neighbourhood;
use crate::rules::{At, DedupKey, Observations, Origin, Who};
use crate::rules::{out_of_bounds, uninitialised_global_read, use_after_free};
use crate::trace::bytes::{ByteMap, ByteSet, Span, gaps, unite};
use crate::trace::footprint::{Class, Global};
use crate::trace::program::{Program, SiteId};
use crate::trace::{LaunchId, unchecked};

/// What is wanted of one instruction in one launch.
#[derive(Default)]
pub struct Question {
    /// Whether other threads of the launch touch its bytes.
    pub overlap: bool,
    /// Which bytes it touches.
    pub bytes: bool,
    /// Which bytes it reads before its warp has written them.
    pub first_reads: bool,
    /// Whether it stays within these allocations.
    pub bounds: Option<Neighbourhood>,
}

/// By launch and site.
#[derive(Default)]
pub struct Questions(BTreeMap<LaunchId, BTreeMap<SiteId, Question>>);

impl Questions {
    /// Asks about the instructions of each launch whose extents overlap. Plain writes among themselves
    /// have been answered for already. The search for uninitialised reads asks about all.
    pub fn of(program: &Program, summaries: &Summaries) -> Self {
        let all = program.wants(&uninitialised_global_read::RULE);
        let mut questions = Self::default();
        for (summary, launch) in summaries.launches.iter().zip(summaries.ids().map(LaunchId)) {
            let extents = summary.extents.iter().filter(|extent| all || !extent.in_place);
            let of_class = |class: Class| extents.clone().filter(move |extent| extent.class == class);
            let hulls =
                Class::ALL.map(|class| of_class(class).map(|extent| extent.hull).collect::<ByteSet>());
            for extent in extents {
                let mut rivals = Class::ALL
                    .into_iter()
                    .filter(|&class| class != extent.class && class.conflicts(extent.class));
                if all || rivals.any(|class| hulls[class as usize].overlaps(extent.hull)) {
                    questions.about(launch, extent.site).overlap = true;
                }
            }
        }
        questions
    }

    pub fn about(&mut self, launch: LaunchId, site: SiteId) -> &mut Question {
        self.0.entry(launch).or_default().entry(site).or_default()
    }
}

#[derive(Default)]
pub struct Answer {
    pub contested: Contested,
    pub bytes: BTreeMap<SiteId, ByteSet>,
    pub first_reads: BTreeMap<SiteId, ByteSet>,
}

/// By launch.
pub type Details = BTreeMap<LaunchId, Answer>;

/// An answer in the making.
#[derive(Default)]
struct Draft {
    claims: Claims,
    /// By site, and whether these are its first reads.
    spans: BTreeMap<(SiteId, bool), Vec<Span>>,
    files: usize,
}

impl Draft {
    fn merge_spans(&mut self) {
        self.spans.values_mut().for_each(|spans| unite(spans, |_| {}));
    }

    fn finish(mut self) -> Answer {
        self.claims.settle();
        let mut answer = Answer { contested: self.claims.into_contested(), ..Answer::default() };
        for ((site, first_reads), spans) in self.spans {
            if first_reads { &mut answer.first_reads } else { &mut answer.bytes }
                .insert(site, ByteSet::new(spans));
        }
        answer
    }
}

struct Inspector<'a> {
    program: &'a Program<'a>,
    questions: &'a Questions,
    heap: Heap,
}

impl<'a> Pass<'a> for Inspector<'a> {
    type Series = ();
    type Scratch = (Vec<Global>, Claims);
    type Output = (BTreeMap<LaunchId, Draft>, Observations);

    fn chunk(
        &self,
        (): &mut (),
        (operands, cluster): &mut Self::Scratch,
        chunk: Chunk,
        _: &Launch,
        (drafts, observations): &mut Self::Output,
    ) {
        let Some(questions) = self.questions.0.get(&LaunchId::of(chunk.launch)) else { return };
        let file = chunk.file;
        let (draft, follows_writes) = (
            drafts.entry(LaunchId::of(chunk.launch)).or_default(),
            questions.values().any(|question| question.first_reads),
        );
        for rows in chunk.warps() {
            let mut written = ByteMap::default();
            for (row, _) in file.kinds(rows).filter(|(_, kind)| Global::may_be_in(*kind)) {
                let event = file.event(row);
                let Some((question, operand)) =
                    questions.get(&event.site).zip(Global::of(self.program, &event))
                else {
                    continue;
                };
                operands.extend(question.overlap.then_some(operand));
                if question.bytes {
                    let spans = draft.spans.entry((event.site, false)).or_default();
                    operand.spans(file, |span| spans.push(span));
                }
                if question.first_reads
                    && (!operand.class.writes() || event.kind == warptrace_schema::Kind::GlobalAtomic)
                {
                    let spans = draft.spans.entry((event.site, true)).or_default();
                    operand.spans(file, |span| {
                        spans.extend(gaps(span, written.within(span).map(|part| part.0)))
                    });
                } else if follows_writes && operand.class.writes() {
                    operand.spans(file, |span| written.set(span, ()));
                }
                if let Some(around) =
                    question.bounds.as_ref().filter(|around| !around.holds(operand.hull(file)))
                {
                    self.check_bounds(chunk, &file.event(row), &operand, around, observations);
                }
            }
            cluster.add_warp(file, operands);
        }
        draft.claims.add_cluster(cluster);
    }

    fn end_file(&self, _: &mut Self::Scratch, (drafts, _): &mut Self::Output, _: u64) {
        for draft in drafts.values_mut() {
            draft.claims.settle();
            draft.merge_spans();
        }
    }
}

impl Inspector<'_> {
    fn check_bounds(
        &self,
        chunk: Chunk,
        event: &Event,
        operand: &Global,
        around: &Neighbourhood,
        observations: &mut Observations,
    ) {
        let mut strays = Vec::new();
        operand.spans(chunk.file, |span| strays.extend(around.outside(span)));
        let (site, origin) = (At::Site(event.site), Origin::Launch(LaunchId(event.launch)));
        let mut unknown = false;
        for stray in strays {
            // Lanes that follow one another may be in neighbouring blocks of the heap.
            let step = u64::from(operand.size.max(1));
            for stray in (stray.start..stray.end)
                .step_by(step as usize)
                .map(|start| Span::new(start, step).intersection(stray))
            {
                let actor = || {
                    let mut lanes = chunk.file.addresses(
                        operand.address,
                        if event.kind.is_global_access() { operand.pattern } else { 0 },
                        operand.mask,
                    );
                    let lane = lanes
                        .find(|(_, address)| Span::new(*address, step).overlaps(stray))
                        .map_or(0, |(lane, _)| 1 << lane);
                    let verb = if operand.class.writes() { "written" } else { "read" };
                    let who = Who::new(chunk.launch, event.block, event.warp, lane);
                    (format!("{verb} by {who}"), Some(who))
                };
                // Without a ticket, an access is known only to lie within its launch.
                let now = (event.launch, if event.ticket == 0 { u64::MAX } else { event.ticket });
                match self.heap.judge(chunk.launch.process, stray, now) {
                    Verdict::Live => continue,
                    Verdict::Freed(block) => {
                        observations.add(DedupKey::new(&use_after_free::RULE, site, site), origin, || {
                            use_after_free::diagnostic(
                                site,
                                actor(),
                                stray,
                                block.span,
                                block.made.into(),
                                block.freed.unwrap_or(block.made).into(),
                            )
                        })
                    }
                    Verdict::Beyond(block) => {
                        observations.add(DedupKey::new(&out_of_bounds::RULE, site, site), origin, || {
                            out_of_bounds::global(site, actor(), stray, Some((block.span, block.made.into())))
                        })
                    }
                    Verdict::Elsewhere if around.report(site, origin, stray, actor, observations) => {}
                    Verdict::Elsewhere => {
                        unknown = true;
                        continue;
                    }
                }
                return;
            }
        }
        observations.caveats.unchecked(&unchecked::UNKNOWN_MEMORY, site, unknown.into());
    }
}

pub fn inspect(
    program: &Program,
    summaries: &Summaries,
    questions: &Questions,
    observations: &mut Observations,
) -> Result<Details> {
    let inspector = Inspector { program, questions, heap: Heap::new(program, &summaries.heap) };
    let (mut drafts, mut details) = (BTreeMap::<LaunchId, Draft>::new(), Details::new());
    scan(
        program,
        &summaries.files(program, questions.0.keys().map(|launch| launch.0)),
        &inspector,
        |outputs| {
            for (_, (shares, found)) in outputs {
                observations.merge(found);
                for (launch, share) in shares {
                    let draft = drafts.entry(launch).or_default();
                    draft.files += 1;
                    draft.claims.append(share.claims);
                    share
                        .spans
                        .into_iter()
                        .for_each(|(key, spans)| draft.spans.entry(key).or_default().extend(spans));
                }
            }
            let whole =
                drafts.extract_if(.., |&launch, draft| draft.files >= summaries.of(launch.0).files.len());
            details.par_extend(
                whole.collect::<Vec<_>>().into_par_iter().map(|(launch, draft)| (launch, draft.finish())),
            );
            drafts.par_iter_mut().for_each(|(_, draft)| {
                draft.claims.tidy();
                draft.merge_spans();
            });
        },
    )?;
    Ok(details)
}
