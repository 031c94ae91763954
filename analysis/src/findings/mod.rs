//! Groups what the rules found into one finding for each cause.

pub mod evidence;
mod finding;
pub mod fingerprint;
pub mod gaps;

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use warptrace_schema::{Frame, Result, SourceLine};

use self::evidence::Evidence;
pub use self::finding::*;
use crate::rules::{
    DedupKey, Family, Instances, api_error, read_before_copy_completes, stage_refilled_while_read,
};
use crate::trace::program::Program;
use crate::trace::{At, name_site, short_name};

/// Turns places into lines.
pub struct Places<'a> {
    program: &'a Program<'a>,
    texts: FxHashMap<(String, u32), String>,
    stacks: FxHashMap<u32, Vec<Frame>>,
}

impl<'a> Places<'a> {
    pub fn load(program: &'a Program) -> Result<Self> {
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

    pub fn label(&self, at: At, label: &str) -> Option<Label> {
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

/// Defects of one rule that share a source line are one finding.
pub fn group(places: &Places, diagnostics: BTreeMap<DedupKey, Instances>) -> Vec<Finding> {
    let program = places.program;
    let lines = |key: &DedupKey| {
        let mut lines = key.places.map(|at| places.identity(at));
        lines.sort();
        lines
    };
    // A read that races with this turn's copy races with the next one's too.
    let early_reads: Vec<_> =
        diagnostics.keys().filter(|key| key.rule == &read_before_copy_completes::RULE).map(lines).collect();
    let explains_fault = diagnostics.keys().any(|key| {
        key.rule != &api_error::RULE && matches!(key.rule.family, Family::Barrier | Family::Memory)
    });
    let echoes =
        |key: &DedupKey| key.rule == &stage_refilled_while_read::RULE && early_reads.contains(&lines(key));
    let is_effect = |key: &DedupKey| key.downstream && (key.rule != &api_error::RULE || explains_fault);
    let (effects, mut causes): (Vec<_>, Vec<_>) =
        diagnostics.into_iter().filter(|(key, _)| !echoes(key)).partition(|(key, _)| is_effect(key));
    causes.sort_by_key(|(key, instances)| (instances.origin.rank(), *key));

    // Union-find in which the earliest diagnostic stands for its group.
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
    for (index, (key, Instances { origin, example, count, clusters })) in causes.into_iter().enumerate() {
        let (number, launch) = (findings.len() + 1, origin.launch());
        let first = leader(&mut leaders, index);
        let row = launch.map(|launch| program.launch(launch));
        let finding = findings.entry(first).or_insert_with(|| Finding {
            number,
            rule: key.rule.name,
            family: key.rule.family,
            severity: key.rule.severity,
            message: example.message,
            kernel: row.map(|row| program.kernel_of(row).name.clone()),
            launch: launch.map(|launch| launch.0),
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
                Evidence { instance, site, ..Evidence::of(program, origin, mark, at == 0) }
            }));
        }
    }

    let mut findings: Vec<Finding> = findings.into_values().collect();
    for (key, instances) in effects {
        let kernel = instances.origin.launch().map(|launch| &program.kernel_of(program.launch(launch)).name);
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
