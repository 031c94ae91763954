//! A report as one page, which has no script and loads nothing. `maud` escapes all that it is given.

mod diagram;
mod runs;
mod streams;
mod warps;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use pulldown_cmark::Parser;
use warptrace_analysis::evidence::Evidence;
use warptrace_analysis::trace::Program;
use warptrace_analysis::{Family, Finding, Label, Line, Rule, Severity, Unchecked};
use warptrace_schema::Trace;

use crate::sources::Sources;
use crate::words::{self, counted, harmless};
use crate::{Outcome, Verdict};
use warptrace_slice::host::Host;
use warptrace_slice::rows::Reader;

/// The page shows this many findings, and draws the first of them.
const MAX_FINDINGS: usize = 500;
const MAX_PICTURES: usize = 50;
const MAX_REMARKS: usize = 200;
/// The lines of a local file that are shown on each side of a marked one.
const CONTEXT: u32 = 2;

/// Text from a trace, with no more than `most` characters.
fn clipped(text: &str, most: usize) -> String {
    let end = text.char_indices().nth(most).map_or(text.len(), |(at, _)| at);
    harmless(&text[..end]) + if end < text.len() { "…" } else { "" }
}

fn plain(text: &str) -> String {
    clipped(text, 2000)
}

/// The evidence of the instance that the message describes.
fn first_instance(finding: &Finding) -> &[Evidence] {
    &finding.evidence[..finding.evidence.partition_point(|evidence| evidence.instance == 0)]
}

/// One page, with a picture of each finding. `trace` is the one that the outcome is about.
pub fn html(outcome: &Outcome, trace: &Trace) -> Result<String> {
    let report = &outcome.report;
    let mut shown: Vec<_> =
        report.findings.iter().map(|finding| (finding, outcome.is_new(finding))).collect();
    shown.sort_by_key(|(_, is_new)| *is_new == Some(false));
    shown.truncate(MAX_FINDINGS);
    let drawn: Vec<&Finding> = shown.iter().take(MAX_PICTURES).map(|shown| shown.0).collect();

    let program = Program::load(trace)?;
    let (host, warps) = rayon::join(
        || Host::load(&program),
        || {
            if drawn.is_empty() { Ok(Vec::new()) } else { warps::draw(&mut Reader::new(&program)?, &drawn) }
        },
    );
    let host = host?;
    let mut warps = warps?.into_iter();
    let streams = streams::Streams::new(trace, &host, &drawn)?;
    let state = match outcome.verdict() {
        Verdict::Clean => "clean",
        Verdict::Findings => "faulty",
        Verdict::CouldNotTell => "unsure",
    };
    let verdict = outcome.summary();
    let remarks = words::suppressions(outcome);
    let doubts: Vec<String> = report.incomplete.iter().cloned().chain(words::unconfirmed(outcome)).collect();
    let assumed: Vec<String> = report.assumed.iter().map(words::assumed).collect();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "warptrace: " (verdict) }
                style { (PreEscaped(include_str!("html/page.css"))) }
            }
            body {
                header {
                    h1 { "warptrace " span.verdict.(state) { (verdict) } }
                    p.facts {
                        code { (clipped(&outcome.program, 200)) }
                        @for gpu in trace.manifest().provenance.gpus.iter().take(8) { " · " (clipped(gpu, 80)) }
                        @if !report.unchecked.is_empty() { " · " a href="#unchecked" { "unchecked" } }
                        " · " a href="#streams" { "streams" } " · " a href="#coverage" { "coverage" }
                    }
                    @if !doubts.is_empty() { (list("incomplete", &doubts)) }
                    @if shown.len() > 1 { (contents(&shown)) }
                    @if report.findings.len() > shown.len() {
                        p { "The JSON report has " (report.findings.len() - shown.len()) " more findings." }
                    }
                }
                @for (index, &(finding, is_new)) in shown.iter().enumerate() {
                    @let pictures = html! {
                        @if index < MAX_PICTURES {
                            @if let Some(picture) = warps.next().flatten() { (picture) }
                            @if matches!(finding.family, Family::Host | Family::Memory) { (streams.around(finding)) }
                        } @else {
                            p.facts { "To have this one drawn, make the page of " code { "warptrace slice --finding " (finding.number) } "." }
                        }
                    };
                    (section(finding, is_new, &outcome.sources, pictures))
                }
                @if !report.unchecked.is_empty() { (unchecked(&report.unchecked)) }
                section #streams { h2 { "Streams" } (streams.overview(&drawn)) }
                section #coverage {
                    h2 { "Coverage" }
                    (list("coverage", &words::coverage(outcome)))
                    @if !assumed.is_empty() { h2 { "Assumptions" } (list("assumed", &assumed)) }
                    @if !remarks.is_empty() { h2 { "Suppressions" } (list("suppressions", &remarks)) }
                }
            }
        }
    };
    Ok(page.into_string() + "\n")
}

fn list(class: &str, lines: &[String]) -> Markup {
    html! {
        ul.(class) {
            @for line in lines.iter().take(MAX_REMARKS) { li { (plain(line)) } }
            @if lines.len() > MAX_REMARKS { li { "and " (lines.len() - MAX_REMARKS) " more" } }
        }
    }
}

/// A page of the manual, which is part of this program and so may be trusted.
fn markdown(page: &str) -> Markup {
    let mut text = String::new();
    pulldown_cmark::html::push_html(&mut text, Parser::new(page));
    PreEscaped(text)
}

fn unchecked(items: &[Unchecked]) -> Markup {
    html! {
        section #unchecked {
            @for same in items.chunk_by(|a, b| a.kind == b.kind) {
                h2 { span.rule.warning { "unchecked: " (same[0].kind) } (same[0].what) }
                (list("notes", &same.iter().map(words::unchecked_place).collect::<Vec<_>>()))
                p.help { "help: " (same[0].remedy) }
            }
        }
    }
}

fn tags(finding: &Finding, is_new: Option<bool>) -> Markup {
    html! {
        span.rule.warning[finding.severity == Severity::Warning] { (finding.rule) }
        @match is_new {
            Some(true) => span.tag.new { "new" },
            Some(false) => span.tag { "in the baseline" },
            None => {},
        }
        @if let Some(cause) = finding.caused_by { span.tag { "may follow from " (cause) } }
    }
}

fn contents(shown: &[(&Finding, Option<bool>)]) -> Markup {
    html! {
        ol.contents {
            @for &(finding, is_new) in shown {
                li value=(finding.number) {
                    (tags(finding, is_new)) a href={ "#finding-" (finding.number) } { (clipped(&finding.message, 200)) }
                    " " span.facts {
                        (clipped(&words::whereabouts(finding), 200))
                        @if let Some(tests) = words::tests(finding) { ", " (clipped(&tests, 200)) }
                    }
                }
            }
        }
    }
}

fn section(finding: &Finding, is_new: Option<bool>, sources: &Sources, pictures: Markup) -> Markup {
    let mut notes = words::notes(finding);
    let help = notes.pop().unwrap_or_default();
    html! {
        section.finding id={ "finding-" (finding.number) } {
            h2 { (tags(finding, is_new)) (plain(&finding.message)) }
            @if let Some(launch) = words::launch(finding) {
                p.facts title=[finding.kernel.as_deref().map(plain)] { (clipped(&launch, 200)) }
            }
            (listing(finding, sources))
            (pictures)
            (list("notes", &notes))
            p.help { (plain(&help)) }
            @if let Ok(rule) = Rule::named(finding.rule) {
                details { summary { "About this rule" } (markdown(&rule.page())) }
            }
        }
    }
}

/// The marked lines, file by file, each with its labels. The numbers are those of the pictures, which
/// show the first instance.
fn listing(finding: &Finding, sources: &Sources) -> Markup {
    let labels = &finding.sites[..finding.sites.len().min(words::MAX_LABELS)];
    let mut rows: Vec<(&Line, usize, &Label)> =
        labels.iter().enumerate().map(|(index, label)| (words::shown(label, labels), index, label)).collect();
    let is_drawn = |site: usize| first_instance(finding).iter().any(|evidence| evidence.site == Some(site));
    let main = rows.first().map(|row| &row.0.file);
    rows.sort_by_key(|(line, index, _)| (Some(&line.file) != main, &line.file, line.line, *index));
    html! {
        @for rows in rows.chunk_by(|a, b| a.0.file == b.0.file) {
            table.source {
                @let file = &rows[0].0.file;
                caption { @if file.is_empty() { "No line information: compile with -lineinfo and -g" } @else { (plain(file)) } }
                @for number in numbers(rows.iter().map(|row| row.0.line), |number| sources.line(file, number).is_some()) {
                    @let here = rows.iter().filter(|row| row.0.line == number);
                    @let source = here.clone().find_map(|row| row.0.text.as_deref()).or(sources.line(file, number));
                    tr.marked[here.clone().next().is_some()] {
                        th { @if number != 0 { (number) } }
                        td.code { (source.map(plain).unwrap_or_default()) }
                        td {
                            @for &(line, index, label) in here {
                                div {
                                    span.mark.main[index == 0].other[!is_drawn(index)] { (index + 1) } (plain(&label.label))
                                    @if number == 0 { " " code { (clipped(&words::place(label, line), 200)) } }
                                }
                            }
                        }
                    }
                }
            }
        }
        @if finding.sites.len() > labels.len() {
            p.facts { "and " (counted((finding.sites.len() - labels.len()) as u64, "more place", "more places")) }
        }
    }
}

/// The marked lines, with those around them whose text is known.
fn numbers(
    marked: impl Iterator<Item = u32>,
    is_known: impl Fn(u32) -> bool,
) -> std::collections::BTreeSet<u32> {
    let around = |line: u32| {
        (line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT)).map(move |near| (line, near))
    };
    marked
        .flat_map(around)
        .filter(|&(line, near)| near == line || is_known(near))
        .map(|pair| pair.1)
        .collect()
}
