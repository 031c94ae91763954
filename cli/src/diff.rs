//! `warptrace diff`: what changed between two traces.
//!
//! Both are analysed with the same rules, and their findings are paired by fingerprint. A finding that only the
//! old trace has is fixed if the new one could have shown it, and otherwise unchecked.

mod kernels;
mod reach;
mod render;

use std::path::{Path, PathBuf};

use anyhow::Result;
use warptrace_analysis::activity::Activity;
use warptrace_analysis::fingerprint::pair;
use warptrace_analysis::{Finding, Report, RuleSet};
use warptrace_schema::Trace;

use self::kernels::Change;
use self::reach::Reach;
use crate::{COULD_NOT_TELL, FINDINGS, print, progress};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 1 if there are new findings; else 2 if it could not tell; else 0.")]
pub struct Arguments {
    /// The earlier trace's folder
    old: PathBuf,
    /// The later trace's folder
    new: PathBuf,
    /// The rules to apply to both, with commas between: their names, `default` or `all`
    #[arg(long, default_value = "default")]
    rules: RuleSet,
    /// How to print the differences
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
}

/// The formats of the commands that print something other than a report.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

struct Difference {
    /// Of the new trace.
    report: Report,
    /// For each of its findings.
    is_new: Vec<bool>,
    fixed: Vec<Finding>,
    /// Each with the reason why the new trace could not have shown it.
    unchecked: Vec<(Finding, String)>,
    /// Whether the old trace may have missed what is now called new.
    old_is_partial: bool,
    kernels: Vec<Change>,
    host: Change,
}

pub fn run(Arguments { old, new, rules, format }: Arguments) -> Result<u8> {
    // A mistyped path is reported before the other trace is analysed.
    let (_, new) = (Trace::open(&old)?, Trace::open(&new)?);
    against_baseline(&old, &new, progress::analyze(&new, rules.clone())?, &rules, format == Format::Json)
}

/// Prints how `new`, whose report under `rules` is `report`, differs from the trace at `old`. Gives the exit status.
pub fn against_baseline(old: &Path, new: &Trace, report: Report, rules: &RuleSet, json: bool) -> Result<u8> {
    let old = Trace::open(old)?;
    let before = progress::analyze(&old, rules.clone())?;
    let (activities, reaches) = rayon::join(
        || rayon::join(|| Activity::of(&old), || Activity::of(new)),
        || rayon::join(|| Reach::of(&old), || Reach::of(new)),
    );
    let (activities, reaches) = ([activities.0?, activities.1?], [reaches.0?, reaches.1?]);

    let mut vanished: Vec<_> = before.findings.iter().map(Some).collect();
    pair(&before.findings, &report.findings).into_iter().flatten().for_each(|index| vanished[index] = None);
    let shortfall = match report.complete {
        true => reaches[1].falls_short_of(&reaches[0]),
        false => Some("is incomplete"),
    };
    let (mut fixed, mut unchecked) = (Vec::new(), Vec::new());
    for finding in vanished.into_iter().flatten().cloned() {
        match shortfall.or_else(|| reaches[1].leaves_out(&finding)) {
            None => fixed.push(finding),
            Some(reason) => unchecked.push((finding, format!("the new trace {reason}"))),
        }
    }
    let difference = Difference {
        is_new: which_are_new(&before, &report),
        old_is_partial: !before.complete || reaches[0].falls_short_of(&reaches[1]).is_some(),
        kernels: kernels::compare(&activities),
        host: Change { name: "host".into(), old: Some(activities[0].host), new: Some(activities[1].host) },
        report,
        fixed,
        unchecked,
    };
    print(&if json { render::json(&difference)? } else { render::text(&difference) })?;
    Ok(match (difference.is_new.contains(&true), difference.is_complete()) {
        (true, _) => FINDINGS,
        (false, false) => COULD_NOT_TELL,
        (false, true) => 0,
    })
}

/// For each finding of `report`, whether `baseline` lacks it.
pub fn which_are_new(baseline: &Report, report: &Report) -> Vec<bool> {
    pair(&baseline.findings, &report.findings).iter().map(Option::is_none).collect()
}

impl Difference {
    fn is_complete(&self) -> bool {
        self.report.complete && self.unchecked.is_empty()
    }

    /// The new trace's findings that are new, or those that are not.
    fn findings(&self, new: bool) -> impl Iterator<Item = &Finding> {
        self.report.findings.iter().zip(&self.is_new).filter(move |pair| *pair.1 == new).map(|pair| pair.0)
    }
}
