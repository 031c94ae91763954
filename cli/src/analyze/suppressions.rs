//! Findings that someone has judged, and given a reason to leave out.
//!
//! An entry suppresses a finding if all that it gives matches. Patterns match whole names, so that one hides
//! no more than it says.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use toml::Spanned;
use warptrace_analysis::{Finding, Line, Rule, RuleSet, short_name};
use wildmatch::WildMatch;

use super::sources::parts;
use crate::text;

const MAX_BYTES: u64 = 4 << 20;
const HEADING: &str = "# Findings that warptrace leaves out, given `--suppressions` with this file.
# An entry needs a reason, and any of rule, kernel and location. `*` and `?` are wildcards.
";

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Document<T> {
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    suppress: Vec<T>,
}

#[derive(Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord, Clone)]
#[serde(deny_unknown_fields)]
struct Written {
    rule: Option<String>,
    kernel: Option<String>,
    location: Option<String>,
    reason: String,
}

#[derive(Clone)]
struct Entry {
    rule: Option<&'static Rule>,
    kernel: Option<WildMatch>,
    /// The end of a path, and a line.
    location: Option<(WildMatch, Option<u32>)>,
    reason: String,
    /// Its file and line.
    origin: String,
}

/// The entries of one file.
#[derive(Clone)]
pub struct Suppressions(Vec<Entry>);

#[derive(Serialize)]
pub struct Suppressed {
    #[serde(flatten)]
    pub finding: Finding,
    pub reason: String,
}

impl Suppressions {
    pub fn load(path: &Path) -> Result<Self> {
        let mut text = String::new();
        File::open(path)?
            .take(MAX_BYTES + 1)
            .read_to_string(&mut text)
            .context("it must be a UTF-8 text file")?;
        ensure!(text.len() as u64 <= MAX_BYTES, "it is longer than {} MiB", MAX_BYTES >> 20);
        let Document::<Spanned<Written>> { suppress } = toml::from_str(&text)?;
        let breaks: Vec<usize> = text.match_indices('\n').map(|found| found.0).collect();
        let entries = suppress.into_iter().map(|entry| {
            let line = 1 + breaks.partition_point(|&at| at < entry.span().start);
            Entry::new(entry.into_inner(), format!("{}:{line}", path.display()))
                .with_context(|| format!("the entry at line {line}"))
        });
        entries.collect::<Result<_>>().map(Self)
    }
}

impl Entry {
    fn new(Written { rule, kernel, location, reason }: Written, origin: String) -> Result<Self> {
        ensure!(!reason.trim().is_empty(), "its reason is empty. Say why the finding is left out.");
        ensure!(
            rule.is_some() || kernel.is_some() || location.is_some(),
            "it would suppress everything. Give a rule, a kernel or a location."
        );
        let location = location.map(|location| {
            let (file, line) =
                location.rsplit_once(':').map_or((&*location, None), |(file, line)| (file, Some(line)));
            let line = line.map(|line| line.trim().parse()).transpose();
            let line = line.map_err(|_| anyhow!("the location {location:?} is not FILE or FILE:LINE."))?;

            anyhow::Ok((WildMatch::new(&format!("*/{}", parts(file.trim()).join("/"))), line))
        });
        Ok(Self {
            rule: rule.map(|name| Rule::named(name.trim())).transpose().map_err(anyhow::Error::msg)?,
            kernel: kernel.map(|pattern| WildMatch::new(pattern.trim())),
            location: location.transpose()?,
            reason,
            origin,
        })
    }

    /// `names` are the kernel's, in full and in short.
    fn matches(&self, finding: &Finding, names: &[String]) -> bool {
        self.rule.is_none_or(|rule| rule.name == finding.rule)
            && self.kernel.as_ref().is_none_or(|pattern| names.iter().any(|name| pattern.matches(name)))
            && self.location.as_ref().is_none_or(|(file, number)| {
                let is_it = |line: &Line| {
                    line.line != 0
                        && number.is_none_or(|number| number == line.line)
                        && file.matches(&format!("/{}", parts(&line.file).join("/")))
                };
                finding.sites.iter().flat_map(|label| label.chain()).any(is_it)
            })
    }
}

/// The reason to suppress each finding if it has one, and the entries of applied rules that match none.
pub fn apply(
    files: &[Suppressions],
    findings: &[Finding],
    rules: &RuleSet,
) -> (Vec<Option<String>>, Vec<String>) {
    let (mut reasons, mut unused) = (vec![None; findings.len()], Vec::new());
    let names =
        |finding: &Finding| finding.kernel.iter().flat_map(|name| [name.clone(), short_name(name)]).collect();
    let names: Vec<Vec<String>> = findings.iter().filter(|_| !files.is_empty()).map(names).collect();
    for entry in files.iter().flat_map(|file| &file.0) {
        let mut is_used = entry.rule.is_some_and(|rule| !rules.contains(rule));
        for index in (0..findings.len()).filter(|&index| entry.matches(&findings[index], &names[index])) {
            reasons[index].get_or_insert_with(|| entry.reason.clone());
            is_used = true;
        }
        unused.extend((!is_used).then(|| format!("{}: {}", entry.origin, entry.reason)));
    }
    (reasons, unused)
}

/// Refuses a path at which no new file can be made.
pub fn can_write(path: &Path) -> Result<PathBuf> {
    ensure!(path.symlink_metadata().is_err(), "it already exists. Choose another file, or remove it first.");
    let path = std::path::absolute(path)?;
    tempfile::tempfile_in(path.parent().unwrap_or(&path)).context("no file can be made in its folder")?;
    Ok(path)
}

/// Writes an entry for each finding, as narrow as its place allows.
pub fn write(path: &Path, findings: &[Finding]) -> Result<()> {
    let entry = |finding: &Finding| {
        let line = finding
            .sites
            .first()
            .map(|label| text::shown(label, &finding.sites))
            .filter(|line| line.line != 0);
        let location = line.map(|line| {
            // The folders of an absolute path are those of one machine.
            let is_portable = !line.file.starts_with(['/', '.']);
            let file =
                if is_portable { &line.file } else { line.file.rsplit('/').next().unwrap_or_default() };
            format!("{file}:{}", line.line)
        });
        let (rule, kernel) = (Some(finding.rule.into()), finding.kernel.as_deref().map(short_name));
        Written { rule, kernel, location, reason: format!("Not reviewed yet: {}", finding.message) }
    };
    let mut seen = BTreeSet::new();
    let suppress = findings.iter().map(entry).filter(|entry| seen.insert(entry.clone())).collect();
    let text = format!("{HEADING}\n{}", toml::to_string(&Document::<Written> { suppress })?);
    File::create_new(path)
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}
