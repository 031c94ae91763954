//! Reads of global memory that nothing has written.
//!
//! Only device and pool memory starts out unwritten. Whatever was asked for earlier counts as done, and
//! so does a write by another thread of the same launch: if it is not ordered, that is a race. A launch
//! whose writes are not all recorded may have written anything.

use warptrace_schema::Memory;

use crate::detect::questions::{Details, Questions};
use crate::detect::summary::Summaries;
use crate::rules::uninitialised_global_read::{RULE, diagnostic};
use crate::rules::{At, DedupKey, Observations, Origin};
use crate::trace::LaunchId;
use crate::trace::Program;
use crate::trace::bytes::{ByteMap, ByteSet, Span};
use crate::trace::host::{Item, Row, Tables};

pub fn ask(rules: &crate::RuleSet, _program: &Program, summaries: &Summaries, questions: &mut Questions) {
    for (summary, launch) in
        summaries.launches.iter().zip((0..).map(LaunchId)).filter(|_| rules.contains(&RULE))
    {
        for extent in &summary.extents {
            let question = questions.about(launch, extent.site);
            (question.overlap, question.first_reads) = (true, true);
            question.bytes |= extent.class.writes();
        }
    }
}

pub fn check(
    rules: &crate::RuleSet,
    program: &Program,
    tables: &Tables,
    items: &[Item],
    summaries: &Summaries,
    details: &Details,
    observations: &mut Observations,
) {
    // Each unwritten byte, with the stack of its allocation.
    let mut unwritten = ByteMap::<u32>::default();
    for &item in items.iter().filter(|_| rules.contains(&RULE)) {
        match item.row {
            Row::Allocation(index) => {
                let allocation = &tables.allocations[index];
                let span = Span::new(allocation.address, allocation.size);
                match (allocation.freed, allocation.memory) {
                    (false, Memory::Device | Memory::Pool) => unwritten.set(span, item.stack),
                    _ => unwritten.clear(span),
                }
            }
            Row::Launch(index) => {
                let (launch, summary) = (&program.launches[index], &summaries.launches[index]);
                if !launch.recorded || program.kernel_of(launch).features.unseen_stores {
                    unwritten = ByteMap::default();
                }
                let Some(answer) = details.get(&LaunchId::of(launch)) else { continue };
                let writes = |stores_only: bool| {
                    let sites = summary.extents.iter().filter(move |extent| {
                        extent.class.writes()
                            && !(stores_only && answer.first_reads.contains_key(&extent.site))
                    });
                    sites
                        .filter(move |extent| !stores_only || extent.class.is_strong())
                        .filter_map(|extent| answer.bytes.get(&extent.site))
                        .flat_map(ByteSet::spans)
                        .copied()
                };
                // Strong stores are contested with no strong access, so they are excused by name.
                let excused: ByteSet =
                    writes(true).chain(answer.contested.all.spans().iter().copied()).collect();
                for (&site, reads) in &answer.first_reads {
                    let mut suspects = reads.spans().iter().flat_map(|&span| unwritten.within(span));
                    if let Some((span, made)) =
                        suspects.find_map(|(span, made)| Some((excused.outside(span).next()?, made)))
                    {
                        observations.add(
                            DedupKey::new(&RULE, site, site),
                            Origin::Launch(LaunchId::of(launch)),
                            || diagnostic(site, span, At::Stack(made)),
                        );
                    }
                }
                writes(false).for_each(|span| unwritten.clear(span));
            }
            _ => {
                for rows in tables.operands(item.row).into_iter().filter(|rows| rows.class.writes()) {
                    let slices_unknown = matches!(item.row, Row::Memcpy(index) if tables.memcpys[index].depth > rows.steps[1].0);
                    if slices_unknown {
                        unwritten = ByteMap::default();
                    }
                    rows.spans().into_iter().for_each(|span| unwritten.clear(span));
                }
            }
        }
    }
}
