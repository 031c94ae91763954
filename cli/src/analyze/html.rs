//! A report as one page, which has no script and loads nothing. `maud` escapes all that it is given.

mod diagram;
mod runs;
mod streams;
mod warps;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use warptrace_analysis::evidence::Evidence;
use warptrace_analysis::{Family, Finding, Label, Line, Rule, Severity};
use warptrace_schema::Trace;

use super::Outcome;
use super::sources::Sources;
use crate::slice::host::Host;
use crate::slice::rows::{self, Reader};
use crate::text::{self, counted, harmless};

/// The page shows this many findings, and draws the first of them.
const MOST_FINDINGS: usize = 500;
const MOST_PICTURES: usize = 50;
const MOST_REMARKS: usize = 200;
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

pub fn render(trace: &Trace, outcome: &Outcome, sources: &Sources) -> Result<String> {
    let (report, made) = (&outcome.report, &trace.manifest().provenance);
    let is_new = |index: usize| outcome.is_new.as_ref().map(|is_new| is_new[index]);
    let mut shown: Vec<_> =
        report.findings.iter().enumerate().map(|(at, finding)| (finding, is_new(at))).collect();
    shown.sort_by_key(|(_, is_new)| *is_new == Some(false));
    shown.truncate(MOST_FINDINGS);
    let drawn: Vec<&Finding> = shown.iter().take(MOST_PICTURES).map(|shown| shown.0).collect();

    let launches = rows::launches(trace)?;
    let (host, warps) = rayon::join(
        || Host::load(trace, &launches),
        || {
            if drawn.is_empty() {
                Ok(Vec::new())
            } else {
                warps::draw(&mut Reader::new(trace, &launches)?, &drawn)
            }
        },
    );
    let (host, mut warps) = (host?, warps?.into_iter());
    let streams = streams::Streams::new(trace, &host, &drawn)?;
    let state = match outcome.status() {
        0 => "clean",
        crate::FINDINGS => "faulty",
        _ => "unsure",
    };
    let (verdict, remarks) = (outcome.verdict(), outcome.remarks().collect::<Vec<_>>());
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
                        code { (clipped(&made.command.join(" "), 200)) }
                        @for gpu in made.gpus.iter().take(8) { " · " (clipped(gpu, 80)) }
                        " · " a href="#streams" { "streams" } " · " a href="#coverage" { "coverage" }
                    }
                    @if !report.complete { (list("incomplete", &report.incomplete)) }
                    @if shown.len() > 1 { (contents(&shown)) }
                    @if report.findings.len() > shown.len() {
                        p { "The JSON report has " (report.findings.len() - shown.len()) " more findings." }
                    }
                }
                @for (index, &(finding, is_new)) in shown.iter().enumerate() {
                    @let pictures = html! {
                        @if index < MOST_PICTURES {
                            @if let Some(picture) = warps.next().flatten() { (picture) }
                            @if matches!(finding.family, Family::Host | Family::Memory) { (streams.around(finding)) }
                        } @else {
                            p.facts { "To have this one drawn, make the page of " code { "warptrace slice --finding " (finding.number) } "." }
                        }
                    };
                    (section(finding, is_new, sources, pictures))
                }
                section #streams { h2 { "Streams" } (streams.overview(&drawn)) }
                section #coverage {
                    h2 { "Coverage" }
                    (list("coverage", &text::coverage(report).collect::<Vec<_>>()))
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
            @for line in lines.iter().take(MOST_REMARKS) { li { (plain(line)) } }
            @if lines.len() > MOST_REMARKS { li { "and " (lines.len() - MOST_REMARKS) " more" } }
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
    }
}

fn contents(shown: &[(&Finding, Option<bool>)]) -> Markup {
    html! {
        ol.contents {
            @for &(finding, is_new) in shown {
                li value=(finding.number) {
                    (tags(finding, is_new)) a href={ "#finding-" (finding.number) } { (clipped(&finding.message, 200)) }
                }
            }
        }
    }
}

fn section(finding: &Finding, is_new: Option<bool>, sources: &Sources, pictures: Markup) -> Markup {
    let mut notes: Vec<String> = text::notes(finding).collect();
    let help = notes.pop().unwrap_or_default();
    html! {
        section.finding id={ "finding-" (finding.number) } {
            h2 { (tags(finding, is_new)) (plain(&finding.message)) }
            @if let Some(launch) = text::launch(finding) {
                p.facts title=[finding.kernel.as_deref().map(plain)] { (clipped(&launch, 200)) }
            }
            (listing(finding, sources))
            (pictures)
            (list("notes", &notes))
            p.help { (plain(&help)) }
            @if let Ok(rule) = Rule::named(finding.rule) {
                details { summary { "About this rule" } pre { (rule.page()) } }
            }
        }
    }
}

/// The marked lines, file by file, each with its labels. The numbers are those of the pictures, which
/// show the first instance.
fn listing(finding: &Finding, sources: &Sources) -> Markup {
    let labels = &finding.sites[..finding.sites.len().min(text::MOST_LABELS)];
    let mut rows: Vec<(&Line, usize, &Label)> =
        labels.iter().enumerate().map(|(index, label)| (text::shown(label, labels), index, label)).collect();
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
                                    @if number == 0 { " " code { (clipped(&text::place(label, line), 200)) } }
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
