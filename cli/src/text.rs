//! Reports for a terminal, in the manner of a compiler's.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use indicatif::HumanCount;
use warptrace_analysis::{Finding, Label, Line, Report, Severity, short_name};

const BOLD: Style = Style::new().bold();
const GUTTER: Style = AnsiColor::Blue.on_default().bold();
/// A finding shows this many of its places. The JSON has them all.
pub const MOST_LABELS: usize = 8;

/// Text from a trace, with nothing left in it that a terminal would obey.
pub fn harmless(text: &str) -> String {
    let is_bidi = |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace('\t', "    ").replace(|c: char| c.is_control() || is_bidi(c), "\u{fffd}")
}

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(count), if count == 1 { one } else { many })
}

pub fn render(report: &Report) -> String {
    render_with(report, [], &verdict(report))
}

/// With further lines before the verdict.
pub fn render_with(report: &Report, remarks: impl IntoIterator<Item = String>, verdict: &str) -> String {
    body(report, remarks) + &format!("{BOLD}{verdict}{BOLD:#}\n")
}

/// All but the verdict.
pub fn body(report: &Report, remarks: impl IntoIterator<Item = String>) -> String {
    let mut text: String = report.findings.iter().map(finding).collect();
    let notes = coverage(report).map(|note| format!("coverage: {note}")).chain(remarks);
    text.extend(notes.map(|note| harmless(&note) + "\n"));
    text.extend(
        report.incomplete.iter().map(|reason| format!("{BOLD}incomplete:{BOLD:#} {}\n", harmless(reason))),
    );
    text
}

/// What was checked, and then what was not.
pub fn coverage(report: &Report) -> impl Iterator<Item = String> {
    let coverage = &report.coverage;
    let checked = [
        (coverage.launches, "launch", "launches"),
        (coverage.events, "event", "events"),
        (coverage.async_operations, "asynchronous operation", "asynchronous operations"),
        (coverage.barrier_phases, "mbarrier phase", "mbarrier phases"),
    ];
    let checked = checked.iter().enumerate().filter(|(index, part)| *index == 0 || part.0 > 0);
    let checked: Vec<String> = checked.map(|(_, &(count, one, many))| counted(count, one, many)).collect();
    [format!("checked {}", checked.join(", "))].into_iter().chain(coverage.notes.iter().cloned())
}

pub fn verdict(report: &Report) -> String {
    match (report.findings.len(), report.complete) {
        (0, true) => "no findings".into(),
        (0, false) => "could not tell: the trace is incomplete".into(),
        (count, _) => counted(count as u64, "finding", "findings"),
    }
}

/// The line of a label's chain to show: the outermost at which it parts from the other labels, or
/// further in while that stays in one file. A line whose text is known is preferred.
pub fn shown<'a>(label: &'a Label, all: &[Label]) -> &'a Line {
    let chain: Vec<&Line> = label.chain().rev().collect();
    let shared = |other: &Label| other.chain().rev().zip(&chain).take_while(|(a, b)| a == *b).count();
    let mut depth = all.iter().map(shared).filter(|&depth| depth < chain.len()).max().unwrap_or(0);
    while chain.get(depth + 1).is_some_and(|inner| inner.file == chain[depth].file) {
        depth += 1;
    }
    chain[..=depth].iter().rfind(|line| line.text.is_some()).unwrap_or(&chain[depth])
}

pub fn place(label: &Label, line: &Line) -> String {
    harmless(&match line.line {
        0 => format!("{}+{:#x}", short_name(&label.function), label.offset),
        number => format!("{}:{number}", line.file),
    })
}

fn finding(finding: &Finding) -> String {
    let (word, colour) = match finding.severity {
        Severity::Error => ("error", AnsiColor::Red.on_default().bold()),
        Severity::Warning => ("warning", AnsiColor::Yellow.on_default().bold()),
    };
    let mut text =
        format!("{colour}{word}[{}]{colour:#}{BOLD}: {}{BOLD:#}\n", finding.rule, harmless(&finding.message));
    let labels = &finding.sites[..finding.sites.len().min(MOST_LABELS)];
    let mut rows: Vec<_> =
        labels.iter().enumerate().map(|(index, label)| (label, shown(label, labels), index == 0)).collect();
    let width = rows.iter().map(|row| row.1.line.to_string().len()).max().unwrap_or(0).max(2);
    let mut row = |number: &str, mark: &str, rest: &str| {
        let _ = writeln!(
            text,
            "{GUTTER}{number:>width$}{mark}{GUTTER:#}{}{rest}",
            if rest.is_empty() { "" } else { " " }
        );
    };

    let Some(&(first, main, _)) = rows.first() else { return tail(finding, text, width) };
    row(
        "",
        "-->",
        &(place(first, main) + &launch(finding).map(|launch| format!(" {launch}")).unwrap_or_default()),
    );
    row("", " |", "");
    rows.sort_by_key(|(label, line, _)| {
        (line.file != main.file, &line.file, line.line, if line.line == 0 { label.offset } else { 0 })
    });
    let mut file = &main.file;
    for same in rows.chunk_by(|a, b| a.1 == b.1 && a.1.text.is_some()) {
        let (label, line, _) = same[0];
        let Some(source) = line.text.as_deref().map(harmless) else {
            row("", " |", &format!("{}: {}", place(label, line), harmless(&label.label)));
            continue;
        };
        if std::mem::replace(&mut file, &line.file) != &line.file {
            row("", ":::", &place(label, line));
        }
        row(&line.line.to_string(), " |", &source);
        let code = source.split("//").next().unwrap_or_default().trim_end();
        let (indent, length) =
            (code.len() - code.trim_start().len(), code.trim_start().chars().count().max(1));
        for &(label, _, is_main) in same {
            let (style, stroke) = if is_main { (colour, "^") } else { (GUTTER, "-") };
            row(
                "",
                " |",
                &format!(
                    "{:indent$}{style}{} {}{style:#}",
                    "",
                    stroke.repeat(length),
                    harmless(&label.label)
                ),
            );
        }
    }
    let others: Vec<String> = first
        .chain()
        .filter(|line| *line != main && line.text.is_some())
        .map(|line| place(first, line))
        .collect();
    if !others.is_empty() {
        row("", " =", &format!("inlined through {}", others.join(", ")));
    }
    if finding.sites.len() > labels.len() {
        row(
            "",
            " =",
            &format!(
                "and {}",
                counted((finding.sites.len() - labels.len()) as u64, "more place", "more places")
            ),
        );
    }
    tail(finding, text, width)
}

/// Where a finding first happened, with its kernel's name in short.
pub fn launch(finding: &Finding) -> Option<String> {
    Some(format!("in {}, launch {}", harmless(&short_name(finding.kernel.as_ref()?)), finding.launch?))
}

/// All that follows a finding's places. The help comes last.
pub fn notes(finding: &Finding) -> impl Iterator<Item = String> {
    let blocks = if finding.blocks == 0 {
        String::new()
    } else {
        format!(", in {}", counted(finding.blocks, "block", "blocks"))
    };
    let often = format!("finding {}: {}{blocks}", finding.number, counted(finding.count, "time", "times"));
    let test = finding.test.iter().map(|test| format!("in the test {test}"));
    let range = finding.nvtx.iter().map(|range| format!("in the NVTX range {range}"));
    finding.notes.iter().cloned().chain(test).chain(range).chain([often, format!("help: {}", finding.help)])
}

fn tail(finding: &Finding, mut text: String, width: usize) -> String {
    text.extend(
        notes(finding).map(|note| format!("{GUTTER}{:width$} ={GUTTER:#} {}\n", "", harmless(&note))),
    );
    text + "\n"
}
