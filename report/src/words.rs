//! The phrases that every format shares.

use std::collections::BTreeMap;

use indicatif::HumanCount;
use warptrace_analysis::{Assumed, Coverage, Finding, Label, Line, Omission, Unchecked, telling_name};

use crate::Outcome;

/// A finding shows this many of its places. The JSON has them all.
pub(crate) const MAX_LABELS: usize = 8;
/// A list within a line has at most this many items.
const MAX_LISTED: usize = 8;

/// Text from a trace, with nothing left in it that a terminal would obey or that XML forbids.
pub fn harmless(text: &str) -> String {
    let is_special =
        |c: char| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}');
    text.replace('\t', "    ").replace(|c: char| c.is_control() || is_special(c), "\u{fffd}")
}

/// Such as "1 launch" or "2,048 launches".
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", HumanCount(count), if count == 1 { one } else { many })
}

fn listed(items: impl ExactSizeIterator<Item = String>, separator: &str) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let mut items: Vec<String> = items.take(MAX_LISTED).collect();
    if more > 0 {
        items.push(format!("and {more} more"));
    }
    items.join(separator)
}

/// The line of a label's chain to show: the outermost at which it parts from the other labels, or
/// further in while that stays in one file. A line whose text is known is preferred.
pub(crate) fn shown<'a>(label: &'a Label, all: &[Label]) -> &'a Line {
    let chain: Vec<&Line> = label.chain().rev().collect();
    let shared = |other: &Label| other.chain().rev().zip(&chain).take_while(|(a, b)| a == *b).count();
    let mut depth = all.iter().map(shared).filter(|&depth| depth < chain.len()).max().unwrap_or(0);
    while chain.get(depth + 1).is_some_and(|inner| inner.file == chain[depth].file) {
        depth += 1;
    }
    chain[..=depth].iter().rfind(|line| line.text.is_some()).unwrap_or(&chain[depth])
}

/// A line of a label's chain, or its offset if it has no lines.
pub(crate) fn place(label: &Label, line: &Line) -> String {
    harmless(&match line.line {
        0 => format!("{}+{:#x}", telling_name(&label.function), label.offset),
        number => format!("{}:{number}", line.file),
    })
}

/// The same, without the folders.
fn brief_place(label: &Label, line: &Line) -> String {
    let file = line.file.rsplit('/').next().unwrap_or_default().into();
    place(label, &Line { file, line: line.line, text: None })
}

/// The places of some of a finding's pairs, by their positions.
pub(crate) fn pairs(finding: &Finding, positions: &[usize]) -> String {
    let pair = |&at: &usize| {
        let labels: Vec<Label> =
            finding.pairs[at].sites.iter().map(|&site| finding.sites[site].clone()).collect();
        let mut places: Vec<String> =
            labels.iter().map(|label| brief_place(label, shown(label, &labels))).collect();
        places.dedup();
        listed(places.into_iter(), " and ")
    };
    listed(positions.iter().map(pair), "; ")
}

/// The outermost line of a finding's main place, and its kernel: "gemm.cu:47 in gemm".
pub fn whereabouts(finding: &Finding) -> String {
    let main = finding.sites.first().filter(|label| label.line.line != 0);
    let line = main.and_then(|label| Some(brief_place(label, label.chain().last()?)));
    let parts: Vec<String> = line.into_iter().chain(finding.kernel.as_deref().map(telling_name)).collect();
    if parts.is_empty() { "the host".into() } else { parts.join(" in ") }
}

/// A finding in a line.
pub fn headline(finding: &Finding) -> String {
    format!("[{}] {}: {}", finding.rule, whereabouts(finding), finding.message)
}

/// Where a finding first happened, with its kernel's name in short.
pub(crate) fn launch(finding: &Finding) -> Option<String> {
    Some(format!("in {}, launch {}", harmless(&telling_name(finding.kernel.as_ref()?)), finding.launch?))
}

/// Its number, how often it happened, and its fingerprint.
pub(crate) fn tally(finding: &Finding) -> String {
    let mut text = format!("finding {}: {}", finding.number, counted(finding.count, "time", "times"));
    if finding.blocks > 0 {
        text += &format!(", in {}", counted(finding.blocks, "block", "blocks"));
    }
    text + &format!("; fingerprint {}", finding.fingerprint())
}

pub(crate) fn tests(finding: &Finding) -> Option<String> {
    match &finding.tests[..] {
        [] => None,
        [test] => Some(format!("in the test {test}")),
        tests => Some(format!("in {} tests: {}", tests.len(), listed(tests.iter().cloned(), ", "))),
    }
}

/// All that follows a finding's places. The help comes last.
pub(crate) fn notes(finding: &Finding) -> Vec<String> {
    let mut notes = finding.notes.clone();
    notes.extend(finding.caused_by.map(|cause| format!("it may follow from finding {cause}")));
    notes.extend(tests(finding));
    notes.extend(finding.nvtx.iter().map(|range| format!("in the NVTX range {range}")));
    notes.extend([tally(finding), format!("help: {}", finding.help)]);
    notes
}

/// Where something was not checked, and how often: "gemm.cu:47 in gemm: 12 times".
pub fn unchecked_place(unchecked: &Unchecked) -> String {
    let site = unchecked.site.iter().map(|label| place(label, shown(label, &[])));
    let parts: Vec<String> = site.chain(unchecked.kernel.as_deref().map(telling_name)).collect();
    let whereabouts = if parts.is_empty() { "the host".into() } else { parts.join(" in ") };
    format!("{whereabouts}: {}", counted(unchecked.count, "time", "times"))
}

/// An assumption's uses in a line.
pub(crate) fn assumed(assumed: &Assumed) -> String {
    let Assumed { assumption, what, count, sites } = assumed;
    let mut text = format!("assumed[{assumption}]: {what} Used {}", counted(*count, "time", "times"));
    if !sites.is_empty() {
        text += &format!(", at {}", listed(sites.iter().map(|it| brief_place(it, shown(it, &[]))), ", "));
    }
    text
}

/// What was left out on purpose, a line each.
pub(crate) fn omissions(coverage: &Coverage) -> impl Iterator<Item = String> {
    coverage.omissions.iter().map(|omission| {
        let (by, what, count) = match omission {
            Omission::Filter { what, count } => ("left out by filters", what, *count),
            Omission::Slice { what, count } => ("cut away by `warptrace slice`", what, *count),
        };
        if count == 0 { format!("{by}: {what}") } else { format!("{by}: {what} ({count})") }
    })
}

/// What was checked, and then what was left out.
pub(crate) fn coverage(outcome: &Outcome) -> Vec<String> {
    let coverage = &outcome.report.coverage;
    let mut checked = vec![counted(coverage.launches, "launch", "launches")];
    let others = [
        (coverage.events, "event", "events"),
        (coverage.async_operations, "asynchronous operation", "asynchronous operations"),
        (coverage.barrier_phases, "mbarrier phase", "mbarrier phases"),
    ];
    checked
        .extend(others.iter().filter(|part| part.0 > 0).map(|&(count, one, many)| counted(count, one, many)));
    let mut lines = vec![format!("checked {}", checked.join(", "))];
    lines.extend(omissions(coverage));
    if outcome.filtered_findings > 0 {
        let findings = counted(outcome.filtered_findings as u64, "finding", "findings");
        lines.push(format!("left out by --kernel and --test: {findings}"));
    }
    lines
}

/// What there is to say of suppressions, a line each.
pub(crate) fn suppressions(outcome: &Outcome) -> Vec<String> {
    let mut by_reason = BTreeMap::<_, Vec<String>>::new();
    for suppressed in &outcome.suppressed {
        let numbers =
            by_reason.entry((suppressed.built_in, suppressed.item.rule, &suppressed.reason)).or_default();
        numbers.push(suppressed.item.number.to_string());
    }
    let mut lines = Vec::new();
    for ((built_in, rule, reason), numbers) in by_reason {
        let noun = if numbers.len() == 1 { "finding" } else { "findings" };
        let origin = if built_in { ", built in" } else { "" };
        lines.push(format!(
            "suppressed: {noun} {} ({rule}{origin}): {reason}",
            listed(numbers.into_iter(), ", ")
        ));
    }
    for accepted in &outcome.accepted {
        let place = unchecked_place(&accepted.item);
        lines.push(format!("accepted unchecked[{}]: {place}: {}", accepted.item.kind, accepted.reason));
    }
    lines.extend(outcome.unused_suppressions.iter().map(|entry| format!("unused suppression: {entry}")));
    lines
}

/// The baseline's findings that could not be looked for again, a line each.
pub(crate) fn unconfirmed(outcome: &Outcome) -> impl Iterator<Item = String> {
    let line = |(finding, reason): &(Finding, String)| {
        format!("{}: not found again, but {reason}", headline(finding))
    };
    outcome.unconfirmed().iter().map(line)
}
