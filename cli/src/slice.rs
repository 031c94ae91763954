//! `warptrace slice`: a trace cut down to a part of it. The `warptrace-slice` crate does the work.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use indicatif::HumanCount;
use regex::Regex;
use warptrace_report::words::{counted, harmless};
use warptrace_schema::Trace;
use warptrace_slice::{Block, Part, Selection, slice};

use crate::arguments::Model;
use crate::{pack, print, progress};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("part").required(true).multiple(true))]
pub struct Arguments {
    /// The trace
    trace: PathBuf,
    /// The new folder for the slice, or a new file that ends in .zip
    #[arg(short, long, value_name = "SMALL")]
    output: PathBuf,
    /// Keep what is needed to show this finding, as `analyze` numbers them with the same options
    #[arg(long, value_name = "K", group = "part", conflicts_with_all = ["kernel", "launch", "block"])]
    finding: Option<usize>,
    #[command(flatten)]
    model: Model,
    /// Keep the launches of kernels whose name matches; may be repeated
    #[arg(long, value_name = "REGEX", group = "part")]
    kernel: Vec<Regex>,
    /// Keep these launches: ids and ranges, such as 3,10-12
    #[arg(long, value_name = "IDS", group = "part", value_delimiter = ',', value_parser = ids)]
    launch: Vec<RangeInclusive<u32>>,
    /// Keep this block of each launch, with its cluster: a linear index, or X,Y,Z; may be repeated
    #[arg(long, group = "part", value_parser = block)]
    block: Vec<Block>,
}

fn ids(text: &str) -> Result<RangeInclusive<u32>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.trim().parse().ok().zip(last.trim().parse().ok()).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or_else(|| "give an id, or a range such as 10-12".into())
}

fn block(text: &str) -> Result<Block, String> {
    let numbers = text.trim_matches(['(', ')']).split(',').map(|number| number.trim().parse().ok());
    match numbers.collect::<Option<Vec<u32>>>().as_deref() {
        Some(&[index]) => Ok(Block::Index(index)),
        Some(&[x, y]) => Ok(Block::At([x, y, 0])),
        Some(&[x, y, z]) => Ok(Block::At([x, y, z])),
        _ => Err("give a linear index such as 7, or coordinates such as 3,1,0".into()),
    }
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let Arguments { trace, output, finding, model, kernel, launch, block } = arguments;
    let trace = Trace::open(&trace)?;
    let part = match finding {
        Some(number) => Part::Finding(number),
        None => Part::Launches(Selection { kernels: kernel, launches: launch, blocks: block }),
    };
    let analyze = |trace: &Trace, rules| progress::analyze(trace, &model.with_rules(rules));
    let kept = pack::writing(&output, |folder| slice(&trace, &part, &model.rules, folder, &analyze))?;

    let mut lines = vec![format!(
        "Kept {} of {}, from {} of {}, in {}.",
        HumanCount(kept.events),
        counted(trace.manifest().rows("events"), "event", "events"),
        HumanCount(kept.launches),
        counted(trace.manifest().rows("launches"), "launch", "launches"),
        output.display()
    )];
    if kept.is_widened {
        lines.push("Any less would have changed the findings.".into());
    }
    if let (Some(number), Some(kept)) = (finding, kept.finding) {
        lines.push(format!("Finding {number} ({}) is its finding {}.", kept.rule, kept.number));
    }
    print(&lines.iter().map(|line| harmless(line) + "\n").collect::<String>())
}
