//! One entry of a file of suppressions, and what it matches.
//!
//! An entry matches if all the keys that it gives do. Patterns match whole names, so that one hides no more than it
//! says.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use warptrace_analysis::{
    Family, Finding, Label, Line, Pair, Rule, Setting, Side, Sighting, Unchecked, UncheckedKind, rules,
    short_name,
};
use wildmatch::WildMatch;

use crate::sources::parts;

/// An entry as it is written. In its patterns, `*` stands for any text and `?` for one character.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Suppression {
    /// A rule's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// A kind of unchecked thing. With it the entry accepts those, and hides no finding.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unchecked: Option<String>,
    /// A pattern for a kernel's short or full name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// A pattern for a function of either side, on the GPU or the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// A pattern for the library or the header that both sides came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub library: Option<String>,
    /// `FILE` or `FILE:LINE`, where `FILE` is a pattern for the end of a path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub location: Option<String>,
    /// A pattern for a pytest test.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// A pattern for the open NVTX ranges, with `/` between.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nvtx: Option<String>,
    /// Fingerprints of findings or of their pairs. One that several have must be listed as many times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fingerprint: Option<Fingerprints>,
    /// Why it may pass.
    pub reason: String,
}

/// The value of the key `fingerprint`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(untagged, expecting = "a fingerprint in quotes, or a list of them")]
pub enum Fingerprints {
    /// One.
    One(String),
    /// Any number.
    Many(Vec<String>),
}

/// The end of a path, and a line.
#[derive(Clone)]
struct Location(WildMatch, Option<u32>);

#[derive(Clone)]
pub struct Entry {
    pub written: Suppression,
    /// Its file and line; none if it is built in.
    pub origin: Option<String>,
    pub rule: Option<&'static Rule>,
    /// How many times each is listed.
    pub fingerprints: BTreeMap<String, usize>,
    unchecked: Option<&'static UncheckedKind>,
    kernel: Option<WildMatch>,
    function: Option<WildMatch>,
    library: Option<Location>,
    location: Option<Location>,
    test: Option<WildMatch>,
    nvtx: Option<WildMatch>,
}

impl Location {
    fn file(pattern: &str) -> Self {
        Self(WildMatch::new(&format!("*/{}", parts(pattern.trim()).join("/"))), None)
    }

    fn parse(location: &str) -> Result<Self> {
        let Some((file, line)) = location.rsplit_once(':') else { return Ok(Self::file(location)) };
        let line = line
            .trim()
            .parse()
            .map_err(|_| anyhow!("the location {location:?} is not FILE or FILE:LINE."))?;
        Ok(Self(Self::file(file).0, Some(line)))
    }

    fn matches_path(&self, path: &str) -> bool {
        !path.is_empty() && self.0.matches(&format!("/{}", parts(path).join("/")))
    }

    fn matches(&self, line: &Line) -> bool {
        line.line != 0 && self.1.is_none_or(|number| number == line.line) && self.matches_path(&line.file)
    }
}

fn names(pattern: &WildMatch, function: &str) -> bool {
    pattern.matches(function) || pattern.matches(&short_name(function))
}

/// Whether only the caller can be at fault, even where all the instructions are a vendor's.
fn blames_the_caller(rule: &Rule) -> bool {
    let pointers = [
        &rules::out_of_bounds::RULE,
        &rules::use_after_free::RULE,
        &rules::misaligned_access::RULE,
        &rules::api_error::RULE,
    ];
    rule.family == Family::Host || pointers.contains(&rule)
}

impl Entry {
    pub fn new(written: Suppression, origin: Option<String>) -> Result<Self> {
        ensure!(!written.reason.trim().is_empty(), "its reason is empty. Say why the finding is left out.");
        let only_reason = Suppression { reason: written.reason.clone(), ..Suppression::default() };
        ensure!(
            written != only_reason,
            "it would suppress everything. Give a fingerprint, a rule, a kernel, a location or another key."
        );
        if written.unchecked.is_some() {
            let Suppression { unchecked, kernel, location, .. } = written.clone();
            ensure!(
                written == Suppression { unchecked, kernel, location, ..only_reason },
                "`unchecked` goes only with `kernel` and `location`. Give a finding an entry of its own."
            );
        }
        let listed = match &written.fingerprint {
            None => &[],
            Some(Fingerprints::One(one)) => std::slice::from_ref(one),
            Some(Fingerprints::Many(many)) => &many[..],
        };
        ensure!(written.fingerprint.is_none() || !listed.is_empty(), "its list of fingerprints is empty.");
        let mut fingerprints = BTreeMap::new();
        for fingerprint in listed.iter().map(|text| text.trim().to_ascii_lowercase()) {
            ensure!(
                fingerprint.len() == 16 && fingerprint.bytes().all(|digit| digit.is_ascii_hexdigit()),
                "{fingerprint:?} is not a fingerprint, which has 16 hexadecimal digits."
            );
            *fingerprints.entry(fingerprint).or_default() += 1;
        }

        let pattern = |text: &Option<String>| text.as_ref().map(|text| WildMatch::new(text.trim()));
        let rule = written.rule.as_ref().map(|name| Rule::named(name.trim()));
        let unchecked = written.unchecked.as_ref().map(|name| UncheckedKind::named(name.trim()));
        let entry = Self {
            rule: rule.transpose().map_err(anyhow::Error::msg)?,
            unchecked: unchecked.transpose().map_err(anyhow::Error::msg)?,
            fingerprints,
            kernel: pattern(&written.kernel),
            function: pattern(&written.function),
            library: written.library.as_deref().map(Location::file),
            location: written.location.as_deref().map(Location::parse).transpose()?,
            test: pattern(&written.test),
            nvtx: pattern(&written.nvtx),
            written,
            origin,
        };
        ensure!(
            entry.origin.is_some()
                || (entry.library.is_some() && entry.rule.is_some_and(|rule| !blames_the_caller(rule))),
            "a built-in entry needs a library, and a rule whose findings a caller cannot be the cause of."
        );
        Ok(entry)
    }

    /// Whether its keys about code match. Fingerprints are the caller's to look up.
    pub fn matches_code(&self, finding: &Finding, pair: &Pair, sighting: &Sighting) -> bool {
        let sides = || sighting.sides.iter();
        let is_from = |library: &Location, side: &Side| {
            library.matches_path(&side.library) || library.matches_path(&side.file)
        };
        let lines =
            || pair.sites.iter().flat_map(|&site| finding.sites[site].chain()).chain(&sighting.callers);
        self.unchecked.is_none()
            && self.rule.is_none_or(|rule| rule.name == finding.rule)
            && self.location.as_ref().is_none_or(|location| lines().any(|line| location.matches(line)))
            && self.library.as_ref().is_none_or(|library| sides().all(|side| is_from(library, side)))
            && self.function.as_ref().is_none_or(|pattern| {
                sides().flat_map(|side| &side.functions).any(|function| names(pattern, function))
            })
    }

    /// Whether its keys about launches match.
    pub fn matches_setting(&self, sighting: &Sighting, setting: &Setting) -> bool {
        let holds = |pattern: &Option<WildMatch>, text: &str| {
            pattern.as_ref().is_none_or(|pattern| !text.is_empty() && pattern.matches(text))
        };
        holds(&self.test, &setting.test)
            && holds(&self.nvtx, &setting.nvtx)
            && self.kernel.as_ref().is_none_or(|pattern| {
                sighting.kernels(setting).any(|kernel| !kernel.is_empty() && names(pattern, kernel))
            })
    }

    /// Whether it hides every finding of a rule that lies wholly in a kernel of a library.
    pub fn hides_all(&self, rule: &Rule, kernel: &str, library: &str) -> bool {
        let narrower =
            [&self.written.function, &self.written.location, &self.written.test, &self.written.nvtx];
        self.rule == Some(rule)
            && self.library.as_ref().is_some_and(|pattern| pattern.matches_path(library))
            && self.kernel.as_ref().is_none_or(|pattern| names(pattern, kernel))
            && self.fingerprints.is_empty()
            && narrower.iter().all(|key| key.is_none())
    }

    /// What belongs to no kernel has the empty name.
    pub fn accepts(&self, unchecked: &Unchecked) -> bool {
        let mut lines = unchecked.site.iter().flat_map(Label::chain);
        self.unchecked.is_some_and(|kind| kind.name == unchecked.kind)
            && self
                .kernel
                .as_ref()
                .is_none_or(|it| names(it, unchecked.kernel.as_deref().unwrap_or_default()))
            && self.location.as_ref().is_none_or(|location| lines.any(|line| location.matches(line)))
    }
}
