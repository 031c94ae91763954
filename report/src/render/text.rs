//! Reports for a terminal, in the manner of a compiler's.

use std::collections::BTreeSet;
use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use warptrace_analysis::{Finding, Label, Line, Severity, Unchecked};

use super::changes;
use crate::Outcome;
use crate::words::{self, MAX_LABELS, counted, harmless, place, shown};

/// The styles of a text report.
#[derive(Clone, Copy)]
pub struct Palette {
    bold: Style,
    gutter: Style,
    error: Style,
    warning: Style,
}

impl Palette {
    /// No escape sequences.
    pub const PLAIN: Self =
        Self { bold: Style::new(), gutter: Style::new(), error: Style::new(), warning: Style::new() };
    /// ANSI colours.
    pub const COLOURED: Self = Self {
        bold: Style::new().bold(),
        gutter: AnsiColor::Blue.on_default().bold(),
        error: AnsiColor::Red.on_default().bold(),
        warning: AnsiColor::Yellow.on_default().bold(),
    };

    fn of(self, finding: &Finding) -> (&'static str, Style) {
        match finding.severity {
            Severity::Error => ("error", self.error),
            Severity::Warning => ("warning", self.warning),
        }
    }
}

/// The findings that fail, what was and was not checked, the differences from a baseline, and the verdict.
pub fn text(outcome: &Outcome, palette: Palette) -> String {
    let report = &outcome.report;
    let printed: BTreeSet<usize> = outcome.failures().map(|finding| finding.number).collect();
    let mut text = String::new();
    for failure in outcome.failures() {
        let is_folded = failure.caused_by.is_some_and(|cause| printed.contains(&cause));
        text += &if is_folded { folded(failure, palette) } else { finding(failure, palette) };
    }
    for same_kind in report.unchecked.chunk_by(|a, b| a.kind == b.kind) {
        text += &unchecked(same_kind, palette);
    }
    let coverage = words::coverage(outcome).into_iter().map(|line| format!("coverage: {line}"));
    let remarks =
        coverage.chain(report.assumed.iter().map(words::assumed)).chain(words::suppressions(outcome));
    text.extend(remarks.map(|remark| harmless(&remark) + "\n"));

    let bold = palette.bold;
    text.extend(
        report.incomplete.iter().map(|reason| format!("{bold}incomplete:{bold:#} {}\n", harmless(reason))),
    );
    if let Some(comparison) = &outcome.comparison {
        text += "\n";
        text.extend(changes::lines(outcome, comparison).iter().map(|line| harmless(line) + "\n"));
    }
    text + &format!("{bold}{}{bold:#}\n", outcome.summary())
}

/// A heading, and rows with a gutter for line numbers.
struct Block {
    text: String,
    gutter: Style,
    width: usize,
}

impl Block {
    fn new(palette: Palette, (word, colour): (&str, Style), name: &str, message: &str) -> Self {
        let bold = palette.bold;
        let text = format!("{colour}{word}[{name}]{colour:#}{bold}: {}{bold:#}\n", harmless(message));
        Self { text, gutter: palette.gutter, width: 2 }
    }

    fn row(&mut self, number: &str, mark: &str, rest: &str) {
        let Self { text, gutter, width } = self;
        let space = if rest.is_empty() { "" } else { " " };
        let _ = writeln!(text, "{gutter}{number:>0$}{mark}{gutter:#}{space}{rest}", *width);
    }

    fn note(&mut self, note: &str) {
        self.row("", " =", &harmless(note));
    }

    /// The row that says where a finding is.
    fn point_at(&mut self, finding: &Finding, label: &Label, line: &Line) {
        let launch = words::launch(finding).map(|launch| format!(" {launch}"));
        self.row("", "-->", &(place(label, line) + &launch.unwrap_or_default()));
    }

    fn finish(self) -> String {
        self.text + "\n"
    }
}

fn shown_labels(finding: &Finding) -> &[Label] {
    &finding.sites[..finding.sites.len().min(MAX_LABELS)]
}

/// One finding in full, with its source lines.
pub fn finding(finding: &Finding, palette: Palette) -> String {
    let mut block = Block::new(palette, palette.of(finding), finding.rule, &finding.message);
    let labels = shown_labels(finding);
    if let Some(first) = labels.first() {
        let main = shown(first, labels);
        let widths = labels.iter().map(|label| shown(label, labels).line.to_string().len());
        block.width = widths.fold(block.width, usize::max);
        block.point_at(finding, first, main);
        block.row("", " |", "");
        listing(&mut block, labels, palette.of(finding).1);

        let others = first.chain().filter(|line| *line != main && line.text.is_some());
        let others: Vec<String> = others.map(|line| place(first, line)).collect();
        if !others.is_empty() {
            block.note(&format!("inlined through {}", others.join(", ")));
        }
    }
    if finding.sites.len() > labels.len() {
        let more = (finding.sites.len() - labels.len()) as u64;
        block.note(&format!("and {}", counted(more, "more place", "more places")));
    }
    words::notes(finding).iter().for_each(|note| block.note(note));
    block.finish()
}

/// The labels under their source lines, file by file. The first label is the main one, and is underlined in `colour`.
fn listing(block: &mut Block, labels: &[Label], colour: Style) {
    let mut file = &shown(&labels[0], labels).file;
    let mut rows: Vec<(&Label, &Line, bool)> =
        labels.iter().enumerate().map(|(index, label)| (label, shown(label, labels), index == 0)).collect();
    rows.sort_by_key(|(label, line, _)| {
        (line.file != *file, &line.file, line.line, if line.line == 0 { label.offset } else { 0 })
    });
    for same in rows.chunk_by(|a, b| a.1 == b.1 && a.1.text.is_some()) {
        let (label, line, _) = same[0];
        let Some(source) = line.text.as_deref().map(harmless) else {
            block.row("", " |", &format!("{}: {}", place(label, line), harmless(&label.label)));
            continue;
        };
        if *file != line.file {
            file = &line.file;
            block.row("", ":::", &place(label, line));
        }
        block.row(&line.line.to_string(), " |", &source);
        let code = source.split("//").next().unwrap_or_default().trim_end();
        let indent = code.len() - code.trim_start().len();
        let length = code.trim_start().chars().count().max(1);
        for &(label, _, is_main) in same {
            let (style, stroke) = if is_main { (colour, "^") } else { (block.gutter, "-") };
            let underline = stroke.repeat(length);
            block.row(
                "",
                " |",
                &format!("{:indent$}{style}{underline} {}{style:#}", "", harmless(&label.label)),
            );
        }
    }
}

/// A finding whose likely cause is printed too, without its source lines.
fn folded(finding: &Finding, palette: Palette) -> String {
    let mut block = Block::new(palette, palette.of(finding), finding.rule, &finding.message);
    let labels = shown_labels(finding);
    if let Some(first) = labels.first() {
        block.point_at(finding, first, shown(first, labels));
    }
    if finding.sites.len() > 1 {
        block.note(&format!("between {}", words::pairs(finding, &Vec::from_iter(0..finding.pairs.len()))));
    }
    words::tests(finding).iter().for_each(|tests| block.note(tests));
    block.note(&words::tally(finding));
    if let Some(cause) = finding.caused_by {
        block.note(&format!("help: it may follow from finding {cause}, so mend that first"));
    }
    block.finish()
}

/// Things of one kind that were not checked.
fn unchecked(items: &[Unchecked], palette: Palette) -> String {
    let Unchecked { kind, what, remedy, .. } = items[0];
    let mut block = Block::new(palette, ("unchecked", palette.warning), kind, what);
    for item in items.iter().take(MAX_LABELS) {
        block.row("", "-->", &harmless(&words::unchecked_place(item)));
    }
    if items.len() > MAX_LABELS {
        block.note(&format!(
            "and {}",
            counted((items.len() - MAX_LABELS) as u64, "more place", "more places")
        ));
    }
    block.note(&format!("help: {remedy}"));
    block.note(&format!("to accept it, give a suppression with unchecked = \"{kind}\" and the kernel"));
    block.finish()
}
