//! The second pass: the exact bytes of those instructions about which their extents left a question.

use std::collections::BTreeMap;

use rayon::prelude::*;
use warptrace_schema::Result;

use super::scan::{Pass, files_of_launches, scan};
use crate::detect::first_touches::OpenClusters;
use crate::detect::overlaps::OverlapFinder;
use crate::detect::questions::{Answer, Details, Questions};
use crate::detect::summary::Summaries;
use crate::rules::Observations;
use crate::rules::global_bounds::{self, Stray};
use crate::trace::bytes::{ByteSet, Span, unite};
use crate::trace::heap::Heap;
use crate::trace::{Chunk, LaunchId, Mode, Program, SiteId, Watch};

/// Which of an instruction's bytes a list holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subset {
    All,
    FirstReads,
    FirstWrites,
    Watched(Watch),
}

/// An answer in the making.
#[derive(Default)]
struct Draft {
    claims: OverlapFinder,
    spans: BTreeMap<(SiteId, Subset), Vec<Span>>,
    files: usize,
}

impl Draft {
    fn merge_spans(&mut self) {
        self.spans.values_mut().for_each(|spans| unite(spans, |_| {}));
    }

    fn finish(mut self) -> Answer {
        self.claims.settle();
        let mut answer = Answer { contested: self.claims.into_contested(), ..Answer::default() };
        let mut awaited = Vec::new();
        let mut watched = Vec::new();
        for ((site, subset), spans) in self.spans {
            match subset {
                Subset::All => _ = answer.bytes.insert(site, ByteSet::new(spans)),
                Subset::FirstReads => _ = answer.first_reads.insert(site, ByteSet::new(spans)),
                Subset::FirstWrites => _ = answer.first_writes.insert(site, ByteSet::new(spans)),
                Subset::Watched(Watch::Waits) => awaited.extend(spans),
                Subset::Watched(Watch::Reacts) => watched.extend(spans),
            }
        }
        answer.contested.awaited = ByteSet::new(awaited);
        answer.contested.watched = ByteSet::new(watched);
        answer
    }
}

struct Inspector<'a> {
    questions: &'a Questions,
    heap: Heap,
}

/// Adds a span to a list, unless the last one holds it.
#[inline(always)]
fn push(spans: &mut Vec<Span>, span: Span) {
    if spans.last().is_none_or(|last| last.intersection(span) != span) {
        spans.push(span);
    }
}

impl Pass for Inspector<'_> {
    type Series = OpenClusters;
    type Scratch = OverlapFinder;
    type Output = (BTreeMap<LaunchId, Draft>, Observations);

    fn chunk(
        &self,
        open: &mut OpenClusters,
        cluster: &mut OverlapFinder,
        chunk: Chunk,
        (drafts, observations): &mut Self::Output,
    ) {
        let launch = LaunchId::of(chunk.geometry.launch);
        let Some(questions) = self.questions.0.get(&launch) else { return };
        let file = chunk.file;
        let draft = drafts.entry(launch).or_default();
        let follows_touches = questions.values().any(|question| question.first_touches);
        let mut touched = follows_touches.then(|| open.resume(chunk));
        for rows in chunk.warps() {
            for row in rows.on_global_memory() {
                let Some(question) = questions.get(&row.site()) else { continue };
                let Some(operand) = row.global_operand() else { continue };
                let footprint = operand.footprint;
                if question.overlap {
                    cluster.claim(file, &row, &operand);
                }
                if question.bytes {
                    let spans = draft.spans.entry((row.site(), Subset::All)).or_default();
                    footprint.spans(file, |span| push(spans, span));
                }
                if let Some(watch) = question.watch {
                    let spans = draft.spans.entry((row.site(), Subset::Watched(watch))).or_default();
                    footprint.spans(file, |span| push(spans, span));
                }
                if question.first_touches
                    && let Some(touched) = &mut touched
                {
                    // An atomic reads first. What a bulk reduction adds to is not followed.
                    let is_atomic = operand.mode == Mode::Update && row.is_plain_access();
                    if operand.mode == Mode::Read
                        || (is_atomic && !chunk.program.site(row.site()).only_overwrites)
                    {
                        let spans = draft.spans.entry((row.site(), Subset::FirstReads)).or_default();
                        footprint.spans(file, |span| touched.read(rows.warp, span, |part| push(spans, part)));
                    } else {
                        let spans = draft.spans.entry((row.site(), Subset::FirstWrites)).or_default();
                        footprint
                            .spans(file, |span| touched.write(rows.warp, span, |part| push(spans, part)));
                    }
                }
                if let Some(around) = &question.bounds
                    && !around.holds(footprint.hull(file))
                {
                    let stray = Stray { chunk, warp: rows.warp, row: &row, operand: &operand };
                    global_bounds::check(stray, around, &self.heap, observations);
                }
            }
            cluster.end_warp(file);
        }
        draft.claims.add_cluster(cluster);
        if let Some(touched) = touched {
            open.suspend(chunk, touched);
        }
    }

    fn end_file(&self, _: &mut Self::Scratch, (drafts, _): &mut Self::Output, _: u64) {
        for draft in drafts.values_mut() {
            draft.claims.settle();
            draft.merge_spans();
        }
    }
}

pub fn run(
    program: &Program,
    summaries: &Summaries,
    questions: &Questions,
    observations: &mut Observations,
) -> Result<Details> {
    let inspector = Inspector { questions, heap: Heap::new(program, &summaries.heap) };
    let mut drafts = BTreeMap::<LaunchId, Draft>::new();
    let mut details = Details::new();
    scan(
        program,
        &files_of_launches(program, summaries, questions.0.keys().copied()),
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
                drafts.extract_if(.., |&launch, draft| draft.files >= summaries.of(launch).files.len());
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
