//! Groups what the rules found into one finding for each cause, and says what the report covers.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use warptrace_schema::{Ending, Frame, Gap, GapKind, Result, SourceLine};

use crate::defect::{At, Doubt, Instances, Key, Tally};
use crate::evidence::{CUT_AWAY, Evidence, GLOBAL_WRITES, SHARED_WRITES};
use crate::program::{Program, SiteId, Traits};
use crate::rules::{
    Family, api_error, read_before_copy_completes, stage_refilled_while_read, uninitialised_global_read,
    uninitialised_shared_read,
};
use crate::survey::{Survey, clusters};
use crate::{Coverage, Finding, Label, Line, Report};

/// A name without its parameters, template arguments and return type.
pub fn short_name(name: &str) -> String {
    let mut depth = 0u32;
    let outside = name
        .replace("(anonymous namespace)::", "")
        .chars()
        .filter(|&c| {
            let before = depth;
            depth = if "<(".contains(c) { depth + 1 } else { depth.saturating_sub(">)".contains(c).into()) };
            before == 0 && depth == 0
        })
        .collect::<String>();
    outside.split_whitespace().rfind(|word| *word != "const").unwrap_or(name).into()
}

/// The outermost line of a site, or its offset.
pub fn name_site(program: &Program, site: SiteId) -> String {
    let row = &program.site(site).row;
    let outermost = row.inlined_files.last().zip(row.inlined_lines.last().map(|&line| line as u32));
    match outermost.unwrap_or((&row.file, row.line)) {
        (_, 0) => format!("{}+{:#x}", short_name(&program.kernels[row.kernel as usize].name), row.offset),
        (file, line) => format!("{}:{line}", file.rsplit('/').next().unwrap_or(file)),
    }
}

/// Turns places into lines.
struct Places<'a> {
    program: &'a Program<'a>,
    texts: FxHashMap<(String, u32), String>,
    stacks: FxHashMap<u32, Vec<Frame>>,
}

impl<'a> Places<'a> {
    fn load(program: &'a Program) -> Result<Self> {
        let texts = program
            .trace
            .table::<SourceLine>()?
            .into_iter()
            .map(|line| ((line.file, line.line), line.text))
            .collect();
        let (mut frames, mut stacks) = (program.trace.table::<Frame>()?, FxHashMap::<_, Vec<_>>::default());
        frames.sort_by_key(|frame| frame.depth);
        frames.into_iter().for_each(|frame| stacks.entry(frame.stack).or_default().push(frame));
        Ok(Self { program, texts, stacks })
    }

    fn line(&self, file: &str, line: u32) -> Line {
        Line { file: file.into(), line, text: self.texts.get(&(file.into(), line)).cloned() }
    }

    fn label(&self, at: At, label: &str) -> Option<Label> {
        match at {
            At::Site(site) => {
                let row = &self.program.site(site).row;
                let calls = row.inlined_files.iter().zip(&row.inlined_lines);
                Some(Label {
                    line: self.line(&row.file, row.line),
                    inlined_at: calls.map(|(file, &line)| self.line(file, line as u32)).collect(),
                    function: self.program.kernels[row.kernel as usize].name.clone(),
                    offset: row.offset.into(),
                    label: label.into(),
                })
            }
            At::Stack(stack) => {
                let frame = self.caller(self.stacks.get(&stack)?)?;
                let function = if frame.function.is_empty() {
                    frame.object.rsplit('/').next()?
                } else {
                    &frame.function
                };
                let line = self.line(&frame.file, frame.line);
                Some(Label {
                    line,
                    inlined_at: Vec::new(),
                    function: function.into(),
                    offset: frame.offset,
                    label: label.into(),
                })
            }
        }
    }

    /// The program's own frame that made a call. The compiler's stub for a launch has the kernel's line,
    /// and is passed over.
    fn caller<'f>(&self, frames: &'f [Frame]) -> Option<&'f Frame> {
        let stub = frames.iter().rposition(|frame| frame.function.contains("__device_stub_"));
        let frames = frames.get(stub.map_or(0, |stub| stub + 2)..)?;
        let is_cuda = |frame: &Frame| {
            ["/libcuda.so", "/libcudart.so", "/libsanitizer-"].iter().any(|name| frame.object.contains(name))
        };
        let quoted = frames.iter().find(|frame| self.texts.contains_key(&(frame.file.clone(), frame.line)));
        quoted.or_else(|| frames.iter().find(|frame| !is_cuda(frame)))
    }

    /// What two places share if they are the same in the source.
    fn identity(&self, at: At) -> (u32, Option<(Line, u64)>) {
        match at {
            At::Site(site) => match self.program.site(site) {
                // Without lines, the copies of an unrolled loop cannot be told from other code.
                site if site.row.line == 0 => (u32::MAX - 1 - site.row.kernel, None),
                site => (site.place, None),
            },
            At::Stack(_) => (
                u32::MAX,
                self.label(at, "")
                    .map(|label| (label.line.clone(), if label.line.line == 0 { label.offset } else { 0 })),
            ),
        }
    }
}

pub fn report(program: &Program, survey: &Survey, moves_memory: bool, mut tally: Tally) -> Result<Report> {
    let mut report = Report { coverage: coverage(program, &tally), ..Report::default() };
    let (ending, mut lost) = (program.trace.manifest().provenance.ending, Vec::new());
    let mut is_slice = false;
    for Gap { kind, what, count } in program.trace.table()? {
        let cut = what.strip_prefix(CUT_AWAY);
        let is_cut = cut.is_some();
        is_slice |= is_cut;
        match cut {
            Some(GLOBAL_WRITES) => {
                tally.defects.retain(|key, _| key.rule != &uninitialised_global_read::RULE)
            }
            Some(SHARED_WRITES) => {
                tally.defects.retain(|key, _| key.rule != &uninitialised_shared_read::RULE)
            }
            _ => {}
        }
        let counted = if count == 0 { what } else { format!("{what} ({count})") };
        match kind {
            GapKind::Lost => lost.push(format!("the recording lost something: {counted}")),
            GapKind::Filtered if is_cut => report.coverage.notes.push(counted),
            GapKind::Filtered => report.coverage.notes.push(format!("left out by filters: {counted}")),
            GapKind::Blind => {
                report.coverage.notes.push(format!("not reported by the Sanitizer library: {counted}"))
            }
        }
    }
    let reasons = &mut report.incomplete;
    reasons.extend((ending != Ending::Exit(0)).then(|| format!("the program {ending}")));
    reasons.extend(lost);
    reasons.extend(is_slice.then(|| "this is a slice, which says nothing of the rest of its trace".into()));
    let mut unfinished = program
        .launches
        .iter()
        .zip(&survey.launches)
        .filter(|(launch, summary)| launch.recorded && summary.finished_clusters != clusters(launch));
    if let Some((launch, summary)) = unfinished.next().filter(|_| !is_slice) {
        let (name, more) = (short_name(&program.kernel_of(launch).name), unfinished.count());
        let unit =
            if clusters(launch) < warptrace_schema::volume(launch.grid()) { "clusters" } else { "blocks" };
        let others =
            if more == 0 { String::new() } else { format!(", and {more} more launches did not finish") };
        reasons.push(format!(
            "{} of the {} {unit} of launch {} ({name}) finished{others}",
            summary.finished_clusters,
            clusters(launch),
            launch.id
        ));
    }
    let stopped = tally.stopped.take().filter(|_| !is_slice || ending != Ending::Exit(0));
    reasons.extend(stopped.into_iter().flat_map(|(_, lines)| lines));
    if !is_slice && report.coverage.launches == 0 && (!program.launches.is_empty() || !moves_memory) {
        reasons.push(
            if program.launches.is_empty() {
                "no CUDA work was recorded: the program did none, or ran under compute-sanitizer or a profiler"
            } else {
                "the filters left out every launch"
            }
            .into(),
        );
    }
    reasons.extend(
        tally.doubts.get(&Doubt::TooManyContested).map(|&count| describe(Doubt::TooManyContested, count)),
    );
    report.complete = reasons.is_empty();

    tally.defects.retain(|key, _| program.wants(key.rule));
    if !tally.defects.is_empty() {
        report.findings = group(&Places::load(program)?, tally.defects);
    }
    Ok(report)
}

fn coverage(program: &Program, tally: &Tally) -> Coverage {
    let recorded = program.launches.iter().filter(|launch| launch.recorded);
    let launches_with = |has: fn(Traits) -> bool| {
        recorded.clone().filter(|launch| has(program.kernel_of(launch).traits)).count() as u64
    };
    let unseen = [
        (Doubt::UnseenArrivals, launches_with(|traits| traits.unseen_arrivals)),
        (Doubt::TensorStores, launches_with(|traits| traits.unseen_stores)),
    ];
    let doubts = unseen.into_iter().chain(tally.doubts.iter().map(|(&doubt, &count)| (doubt, count)));
    Coverage {
        launches: recorded.count() as u64,
        events: program.trace.manifest().rows("events"),
        async_operations: tally.async_operations,
        barrier_phases: tally.barrier_phases,
        notes: doubts
            .filter(|&(doubt, count)| count > 0 && doubt != Doubt::TooManyContested)
            .map(|(doubt, count)| describe(doubt, count))
            .collect(),
    }
}

fn describe(doubt: Doubt, count: u64) -> String {
    let what = match doubt {
        Doubt::UnseenArrivals => {
            "launches not checked for races, because the library does not report all their arrivals at barriers"
        }
        Doubt::TensorStores => {
            "launches with tensor-map stores or other unreported ones, whose bytes were not checked"
        }
        Doubt::UnknownFootprints => {
            "copies and multiplies whose bytes could not be worked out, and were not checked"
        }
        Doubt::UnknownCounts => {
            "mbarriers that order accesses but were not judged, because their count is unknown"
        }
        Doubt::UnknownBytes => "mbarrier phases whose expected bytes were not checked",
        Doubt::ForcedWaits => "waits that ended for no recorded reason, and were taken to order everything",
        Doubt::AssumedOrder => {
            "global accesses taken to be ordered, because the search for their order was too long"
        }
        Doubt::RewrittenTiles => {
            "clusters in which a wgmma was taken to see the tile that its warps had rewritten in place"
        }
        Doubt::UnknownMemory => {
            "accesses to memory that no recorded allocation holds, whose bounds were not checked"
        }
        Doubt::HostFunctions => "host functions, taken to tell the host how far their stream had come",
        Doubt::UnmatchedStreamWaits => {
            "stream waits for a value that no stream writes, after which the stream's work was not compared"
        }
        Doubt::UnknownGraphs => {
            "graph launches with nested graphs, events or host nodes, taken to be ordered"
        }
        Doubt::TooManyContested => {
            "accesses not compared between blocks, because a launch has too many on shared global bytes"
        }
    };
    format!("{what}: {count}")
}

/// Defects of one rule that share a source line are one finding.
fn group(places: &Places, defects: BTreeMap<Key, Instances>) -> Vec<Finding> {
    let program = places.program;
    let lines = |key: &Key| {
        let mut lines = key.places.map(|at| places.identity(at));
        lines.sort();
        lines
    };
    // A read that races with this turn's copy races with the next one's too.
    let early_reads: Vec<_> =
        defects.keys().filter(|key| key.rule == &read_before_copy_completes::RULE).map(lines).collect();
    let explains_fault = defects.keys().any(|key| {
        key.rule != &api_error::RULE && matches!(key.rule.family, Family::Barrier | Family::Memory)
    });
    let echoes =
        |key: &Key| key.rule == &stage_refilled_while_read::RULE && early_reads.contains(&lines(key));
    let is_effect = |key: &Key| key.downstream && (key.rule != &api_error::RULE || explains_fault);
    let (effects, mut causes): (Vec<_>, Vec<_>) =
        defects.into_iter().filter(|(key, _)| !echoes(key)).partition(|(key, _)| is_effect(key));
    causes.sort_by_key(|(key, instances)| (instances.scene.rank(), *key));

    // Union-find in which the earliest defect stands for its group.
    let (mut leaders, mut first_at) = (Vec::from_iter(0..causes.len()), FxHashMap::default());
    fn leader(leaders: &mut [usize], mut index: usize) -> usize {
        while leaders[index] != index {
            leaders[index] = leaders[leaders[index]];
            index = leaders[index];
        }
        index
    }
    for (index, (key, _)) in causes.iter().enumerate() {
        for line in lines(key) {
            let [a, b] = [index, *first_at.entry((key.rule.name, line)).or_insert(index)]
                .map(|index| leader(&mut leaders, index));
            leaders[a.max(b)] = a.min(b);
        }
    }

    let mut findings = BTreeMap::<usize, Finding>::new();
    for (index, (key, Instances { scene, example, count, clusters })) in causes.into_iter().enumerate() {
        let (number, launch) = (findings.len() + 1, scene.launch());
        let first = leader(&mut leaders, index);
        let row = launch.map(|launch| &program.launches[launch as usize]);
        let finding = findings.entry(first).or_insert_with(|| Finding {
            number,
            rule: key.rule.name,
            family: key.rule.family,
            severity: key.rule.severity,
            message: example.message,
            kernel: row.map(|row| program.kernel_of(row).name.clone()),
            launch,
            nvtx: row.map(|row| row.nvtx.clone()).filter(|range| !range.is_empty()),
            test: row.map(|row| row.test.clone()).filter(|test| !test.is_empty()),
            sites: Vec::new(),
            count: 0,
            blocks: 0,
            notes: example.notes,
            help: example.help,
            evidence: Vec::new(),
        });
        (finding.count, finding.blocks) = (finding.count + count, finding.blocks.max(clusters));
        let (known, mut sites) = (finding.sites.len(), Vec::new());
        for mark in &example.marks {
            let Some(label) = places.label(mark.at, &mark.label) else {
                sites.push(None);
                continue;
            };
            let same = |old: &Label| {
                old.chain().eq(label.chain())
                    && (old.line.line != 0 || old.offset == label.offset)
                    && (first != index || old.label == label.label)
            };
            let old = finding.sites.iter().position(same);
            sites.push(old.or(Some(finding.sites.len())));
            finding.sites.extend(old.is_none().then_some(label));
        }
        if first == index || finding.sites.len() > known {
            let instance = finding.evidence.last().map_or(0, |last| last.instance + 1);
            finding.evidence.extend(example.marks.iter().zip(sites).enumerate().map(|(at, (mark, site))| {
                Evidence { instance, site, ..Evidence::of(program, scene, mark, at == 0) }
            }));
        }
    }

    let mut findings: Vec<Finding> = findings.into_values().collect();
    for (key, instances) in effects {
        let kernel = instances
            .scene
            .launch()
            .map(|launch| &program.kernel_of(&program.launches[launch as usize]).name);
        let is_cause = |finding: &&mut Finding| match kernel {
            Some(kernel) => {
                finding.family == Family::Barrier
                    && finding.kernel.as_ref().is_some_and(|name| short_name(name) == short_name(kernel))
            }
            None => matches!(finding.family, Family::Barrier | Family::Memory),
        };
        let note = match key.places {
            [At::Site(a), At::Site(b)] => format!(
                "it may be why {} and {} race ({})",
                name_site(program, a),
                name_site(program, b),
                key.rule.name
            ),
            _ => format!("it may be why {}", instances.example.message),
        };
        if let Some(cause) = findings.iter_mut().find(is_cause).filter(|cause| !cause.notes.contains(&note)) {
            cause.notes.push(note);
        }
    }
    findings
}
