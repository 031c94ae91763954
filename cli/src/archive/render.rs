//! What the archive's commands print.

use indicatif::HumanBytes;
use serde::Serialize;
use warptrace_analysis::{Report, Unchecked};
use warptrace_archive::{Checked, Commit, Entry, Outcome, Status};
use warptrace_report::words::{counted, harmless, unchecked_place};

/// As many digits as people quote of a commit.
const SHORT_COMMIT: usize = 12;

#[derive(Serialize)]
pub struct Listed {
    name: String,
    #[serde(flatten)]
    entry: Option<Entry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl From<Outcome<Entry>> for Listed {
    fn from((name, entry): Outcome<Entry>) -> Self {
        Self { name, error: entry.as_ref().err().map(|error| format!("{error:#}")), entry: entry.ok() }
    }
}

#[derive(Serialize)]
pub struct Verified {
    name: String,
    pub error: Option<String>,
}

impl From<Outcome<()>> for Verified {
    fn from((name, result): Outcome<()>) -> Self {
        Self { name, error: result.err().map(|error| format!("{error:#}")) }
    }
}

fn joined(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| harmless(line.trim_end()) + "\n").collect()
}

fn entries(count: usize) -> String {
    counted(count as u64, "entry", "entries")
}

fn commit(git: &Commit) -> String {
    let short: String = git.commit.chars().take(SHORT_COMMIT).collect();
    short + if git.dirty == Some(true) { "+dirty" } else { "" }
}

fn unchecked_lines(items: &[Unchecked]) -> impl Iterator<Item = String> {
    items.chunk_by(|a, b| a.kind == b.kind).map(|same| {
        let more = match same.len() - 1 {
            0 => String::new(),
            more => format!(", and {}", counted(more as u64, "more place", "more places")),
        };
        format!("  unchecked   [{}] {}{more}", same[0].kind, unchecked_place(&same[0]))
    })
}

pub fn added(entry: &Entry, report: &Report) -> String {
    let expected = counted(entry.expected.len() as u64, "finding", "findings");
    let mut lines = vec![format!("added {} ({}), expecting {expected}", entry.name, HumanBytes(entry.bytes))];
    lines.extend(entry.expected.iter().map(|finding| format!("  {finding}")));
    lines.extend(entry.provenance.git.iter().filter(|git| git.dirty.is_some()).map(|git| {
        format!(
            "commit {} is this checkout's; give --commit if the program was built from another",
            commit(git)
        )
    }));
    if !entry.complete && entry.expected.is_empty() {
        lines.push(
            "warning: the trace is incomplete and has no findings, so `archive check` will exit with 2"
                .into(),
        );
    }
    if !report.unchecked.is_empty() {
        lines.push("warning: `archive check` will exit with 2 until --suppressions accept these:".into());
        lines.extend(unchecked_lines(&report.unchecked));
    }
    joined(lines)
}

pub fn list(listed: &[Listed]) -> String {
    let cells = |entry: &Entry| {
        let (made, tags) =
            (&entry.provenance, entry.tags.iter().map(|(key, value)| format!("{key}={value}")));
        [
            entry.name.clone(),
            entry.added.chars().take_while(|&c| c != 'T').collect(),
            HumanBytes(entry.bytes).to_string(),
            format!("{}{}", entry.expected.len(), if entry.complete { "" } else { " (incomplete)" }),
            made.recording.gpus.first().map_or("-".into(), Clone::clone),
            made.git.as_ref().map_or("-".into(), commit),
            tags.collect::<Vec<_>>().join(" "),
        ]
    };
    let heading = ["name", "added", "size", "findings", "gpu", "commit", "tags"].map(String::from);
    let rows: Vec<_> =
        [heading].into_iter().chain(listed.iter().flat_map(|listed| &listed.entry).map(cells)).collect();
    let widths: [usize; 7] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let rows = rows.iter().map(|row| {
        row.iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:0$}  ", width.min(u8::MAX.into())))
            .collect()
    });
    let errors = listed
        .iter()
        .filter_map(|listed| Some(format!("error: {}: {}", listed.name, listed.error.as_ref()?)));
    joined(rows.chain(errors))
}

pub fn verify(verified: &[Verified]) -> String {
    let errors =
        verified.iter().filter_map(|entry| Some(format!("{}: {}", entry.name, entry.error.as_ref()?)));
    let mut lines: Vec<String> = errors.collect();
    lines.push(match lines.len() {
        0 => format!("verified {}: all intact", entries(verified.len())),
        failed => format!("verified {}: {failed} failed", entries(verified.len())),
    });
    joined(lines)
}

pub fn check(checked: &[Checked]) -> String {
    let words = [
        (Status::Unchanged, "unchanged"),
        (Status::Changed, "changed"),
        (Status::Accepted, "accepted"),
        (Status::Incomplete, "incomplete"),
        (Status::Unchecked, "partly unchecked"),
        (Status::Error, "not checked"),
    ];
    let mut lines = Vec::new();
    for entry in checked.iter().filter(|entry| entry.status != Status::Unchanged) {
        let word = words.iter().find(|word| word.0 == entry.status).map_or("", |word| word.1);
        lines.push(format!("{}: {word}", entry.name));
        lines.extend(entry.new.iter().map(|finding| format!("  new         {finding}")));
        lines.extend(entry.vanished.iter().map(|finding| format!("  vanished    {finding}")));
        lines.extend(entry.incomplete.iter().map(|reason| format!("  incomplete  {reason}")));
        lines.extend(unchecked_lines(&entry.unchecked));
        lines.extend(entry.error.iter().map(|error| format!("  error       {error}")));
    }
    let count = |status| checked.iter().filter(|entry| entry.status == status).count();
    if count(Status::Changed) > 0 {
        lines.push(
            "help: `archive get` and `analyze` show a finding in full; --accept stores the changes".into(),
        );
    }
    if count(Status::Unchecked) > 0 {
        lines.push(
            "help: `warptrace explain KIND` says what to do; --accept --suppressions FILE stores entries that accept it"
                .into(),
        );
    }
    let partial = checked.iter().filter(|entry| entry.status == Status::Unchanged && !entry.complete).count();
    if partial > 0 {
        lines.push(format!("coverage: incomplete runs that show their expected findings: {partial}"));
    }
    let counts =
        words.iter().filter(|word| count(word.0) > 0).map(|word| format!("{} {}", count(word.0), word.1));
    lines.push(format!("{}: {}", entries(checked.len()), counts.collect::<Vec<_>>().join(", ")));
    joined(lines)
}
