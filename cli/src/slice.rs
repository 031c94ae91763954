//! `warptrace slice`: a trace cut down to a part of it.
//!
//! What a cut does to the findings is not reasoned about but tried. The smallest cut is written and analysed,
//! and while it lacks the finding, or has one that the trace does not, a wider one takes its place.

mod events;
pub mod host;
mod judge;
pub mod locate;
pub mod rows;
mod splice;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use indicatif::HumanCount;
use regex::Regex;
use warptrace_analysis::evidence::{CUT_AWAY, Evidence, GLOBAL_WRITES, SHARED_WRITES};
use warptrace_analysis::tables::Row;
use warptrace_analysis::{Family, Finding, RuleSet, rules};
use warptrace_schema::{Error, Gap, GapKind, Kernel, Launch, Trace, TraceWriter, volume};

use self::events::{Foci, Shortening};
use self::host::{FEW, Host, Reach};
use self::judge::{Judge, Verdict, is_of};
use self::rows::{Reader, Scope};
use crate::text::{counted, harmless};
use crate::{print, progress};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("part").required(true).multiple(true))]
pub struct Arguments {
    /// The trace's folder
    trace: PathBuf,
    /// The new folder for the slice
    #[arg(short, long, value_name = "SMALL")]
    output: PathBuf,
    /// Keep what is needed to show this finding, as `analyze` numbers them
    #[arg(long, value_name = "K", group = "part", conflicts_with_all = ["kernel", "launch", "block"])]
    finding: Option<usize>,
    /// The rules under which the finding has that number
    #[arg(long, default_value = "default")]
    rules: RuleSet,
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

#[derive(Clone, Copy)]
enum Block {
    Index(u32),
    At([u32; 3]),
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

impl Block {
    fn cluster_in(self, launch: &Launch) -> Option<u32> {
        let [width, height, depth] = launch.grid();
        let index = match self {
            Self::Index(index) => Some(index).filter(|&index| u64::from(index) < volume(launch.grid())),
            Self::At([x, y, z]) => {
                (x < width && y < height && z < depth).then(|| x + width * (y + height * z))
            }
        };
        Some(launch.cluster_of(index?).0)
    }
}

impl Arguments {
    /// The clusters that the options name.
    fn scopes(&self, trace: &Trace, launches: &[Launch]) -> Result<BTreeSet<Scope>> {
        let matches = |name: &str| self.kernel.iter().any(|pattern| pattern.is_match(name));
        let kernels = trace.select(|kernel: &Kernel| matches(&kernel.name) || matches(&kernel.symbol))?;
        let kernels: BTreeSet<u32> = kernels.into_iter().map(|kernel| kernel.id).collect();
        let mut chosen = launches.iter().filter(|launch| {
            launch.recorded
                && (self.kernel.is_empty() || kernels.contains(&launch.kernel))
                && (self.launch.is_empty() || self.launch.iter().any(|ids| ids.contains(&launch.id)))
        });
        let Some(first) = chosen.clone().next() else {
            bail!(
                "no recorded launch matches. The trace has {}, counted from 0; `warptrace info` lists its kernels.",
                counted(launches.len() as u64, "launch", "launches")
            );
        };
        let mut scopes = BTreeSet::new();
        for launch in &mut chosen {
            scopes.extend(self.block.is_empty().then_some((launch.id, None)));
            scopes.extend(
                self.block.iter().filter_map(|block| Some((launch.id, Some(block.cluster_in(launch)?)))),
            );
        }
        let [x, y, z] = first.grid();
        ensure!(!scopes.is_empty(), "no such block: the grid of launch {} is {x},{y},{z}.", first.id);
        Ok(scopes)
    }
}

/// The events that one attempt keeps.
struct Cut {
    scopes: BTreeSet<Scope>,
    shortening: Option<Shortening>,
}

struct Slicer<'a> {
    reader: Reader<'a>,
    host: Host<'a>,
    target: Option<&'a Finding>,
    evidence: &'a [Evidence],
    foci: Foci,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let (trace, output) = (Trace::open(&arguments.trace)?, &arguments.output);
    let is_empty = std::fs::read_dir(output).is_ok_and(|mut list| list.next().is_none());
    ensure!(is_empty || output.symlink_metadata().is_err(), Error::Exists(output.clone()));
    let (mut known, mut applied) = (Vec::new(), BTreeSet::new());
    if arguments.finding.is_some() {
        known = progress::analyze(&trace, arguments.rules.clone())?.findings;
        applied.extend(rules::ALL.iter().filter(|rule| arguments.rules.contains(rule)).map(|rule| rule.name));
    }
    let target = arguments.finding.map(|number| {
        known.iter().find(|finding| finding.number == number).cloned().with_context(|| {
            format!(
                "there is no finding {number}: the trace has {}, counted from 1. Give the --rules that `analyze` had.",
                counted(known.len() as u64, "finding", "findings")
            )
        })
    });
    let (target, launches) = (target.transpose()?, rows::launches(&trace)?);
    let (target, evidence) = (target.as_ref(), target.as_ref().map_or(&[][..], |finding| &finding.evidence));
    let (reader, host) = (Reader::new(&trace, &launches)?, Host::load(&trace, &launches)?);
    let mut slicer = Slicer { reader, host, target, evidence, foci: Foci::new() };
    let scopes = if target.is_some() { slicer.scopes()? } else { arguments.scopes(&trace, &launches)? };

    let output = std::path::absolute(output)?;
    let parent = output.parent().filter(|_| !is_empty).unwrap_or(&output);
    let draft = || {
        std::fs::create_dir_all(parent)?;
        tempfile::Builder::new().prefix(".warptrace-").tempdir_in(parent)
    };
    let mut judge = Judge { trace: &trace, target, rules: &arguments.rules, known, applied };
    for cut in slicer.cuts(&scopes) {
        let recorded = cut.scopes.iter().map(|scope| scope.0).collect();
        for reach in slicer.reaches(&recorded) {
            let scratch = draft().with_context(|| format!("cannot write in {}", parent.display()))?;
            let folder = scratch.path().join("slice");
            let kept = slicer.write(&cut, &recorded, reach, &folder)?;
            match judge.judge(&Trace::open(&folder)?)? {
                Verdict::Differs(Family::Host | Family::Memory) => continue,
                Verdict::Differs(_) => break,
                Verdict::Faithful(number) => {
                    publish(&folder, &output).with_context(|| format!("cannot make {}", output.display()))?;
                    let mut lines = vec![format!("Kept {kept} in {}.", arguments.output.display())];
                    lines.extend(
                        (cut.scopes != scopes).then(|| "Any less would have changed the findings.".into()),
                    );
                    lines.extend(number.zip(target).map(|(number, target)| {
                        format!("Finding {} ({}) is its finding {number}.", target.number, target.rule)
                    }));
                    return print(&lines.iter().map(|line| harmless(line) + "\n").collect::<String>());
                }
            }
        }
    }
    bail!("every cut of {} changes its findings. Use the whole trace.", arguments.trace.display())
}

/// Moves a slice into place. A folder that is there may be a mount point, so it is filled, the manifest last.
fn publish(draft: &Path, output: &Path) -> std::io::Result<()> {
    if !output.exists() {
        return std::fs::rename(draft, output);
    }
    let mut entries = std::fs::read_dir(draft)?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(|entry| entry.path().is_file());
    entries.iter().try_for_each(|entry| std::fs::rename(entry.path(), output.join(entry.file_name())))
}

impl Slicer<'_> {
    /// The clusters of the finding's rows.
    fn scopes(&mut self) -> Result<BTreeSet<Scope>> {
        let instances: Vec<_> = self.evidence.chunk_by(|a, b| a.instance == b.instance).collect();
        let spots: Vec<_> =
            locate::locate(&mut self.reader, &instances)?.into_iter().flatten().flatten().collect();
        self.foci = events::long_clusters(&mut self.reader, &spots)?;
        Ok(spots.iter().map(|spot| (spot.launch, Some(spot.cluster))).collect())
    }

    /// From the smallest to the largest.
    fn cuts(&self, scopes: &BTreeSet<Scope>) -> Vec<Cut> {
        let shortenings = [(256, true), (256, false), (16_384, false)];
        let shortenings = shortenings
            .into_iter()
            .filter(|_| !self.foci.is_empty())
            .flat_map(|(margin, splices)| [true, false].map(|exits| Shortening { margin, splices, exits }));
        let mut cuts: Vec<Cut> =
            shortenings.map(|how| Cut { scopes: scopes.clone(), shortening: Some(how) }).collect();
        let whole = |keep: &dyn Fn(u32) -> bool| -> BTreeSet<Scope> {
            let launches = self.host.launches.iter().filter(|launch| launch.recorded && keep(launch.id));
            launches.map(|launch| (launch.id, None)).collect()
        };
        let own: BTreeSet<u32> = scopes
            .iter()
            .map(|scope| scope.0)
            .chain(self.evidence.iter().filter_map(|it| it.launch))
            .collect();
        let mut wider = vec![scopes.clone(), whole(&|id| own.contains(&id))];
        // What an earlier launch wrote, or took from the device heap, may matter.
        let last = own.last().copied().unwrap_or(0);
        wider.extend(
            [16, 1024, u32::MAX]
                .map(|back| whole(&|id| own.contains(&id) || (id <= last && last - id <= back))),
        );
        wider.dedup();
        cuts.extend(wider.into_iter().map(|scopes| Cut { scopes, shortening: None }));
        cuts
    }

    /// The fullest of those that take little room come first.
    fn reaches(&self, recorded: &BTreeSet<u32>) -> Vec<Reach> {
        use Reach::*;
        let is_small = |reach: &Reach| match reach {
            All => self.host.items.len() <= FEW,
            _ => self.host.choose(*reach, recorded, self.evidence).len() <= FEW + 4 * recorded.len(),
        };
        let (small, mut large): (Vec<_>, Vec<_>) =
            [All, Lifetimes, Between, Live, Named, Bare].into_iter().partition(is_small);
        large.reverse();
        // Launches that were asked for are of most use with all that orders them.
        let asked = self.target.is_none() && recorded.len() > 1;
        let orders = |reach: &Reach| !asked || *reach >= Between;
        let (first, rest): (Vec<_>, Vec<_>) = small.into_iter().chain(large).partition(orders);
        [first, rest].concat()
    }

    /// Writes one attempt, and says what it keeps.
    fn write(&mut self, cut: &Cut, recorded: &BTreeSet<u32>, reach: Reach, folder: &Path) -> Result<String> {
        let (trace, host, evidence) = (self.reader.trace, &self.host, self.evidence);
        let (rows, writer) = (host.choose(reach, recorded, evidence), TraceWriter::create(folder)?);
        let launch =
            |&at: &usize| if let Row::Launch(id) = host.items[at].row { Some(id as u32) } else { None };
        let kept: BTreeSet<u32> = rows.iter().filter_map(launch).collect();
        let renumbered: BTreeMap<u32, u32> = kept.into_iter().zip(0..).collect();
        let shortened = cut.shortening.map(|how| (&self.foci, how));
        let events = events::copy(&mut self.reader, &cut.scopes, shortened, &renumbered, &writer)?;
        let faults =
            reach > Reach::Named || self.target.is_some_and(|target| target.family == Family::Memory);
        let choice = tables::Choice { rows: &rows, renumbered: &renumbered, recorded, evidence, faults };
        tables::copy(trace, host, &choice, &writer)?;

        let (all_events, all_launches) = (trace.manifest().rows("events"), host.launches.len());
        let mut gaps = trace.table::<Gap>()?;
        let mut note = |what: &str, count: u64| {
            let gap = Gap { kind: GapKind::Filtered, what: format!("{CUT_AWAY}{what}"), count };
            match gaps.iter_mut().find(|old| old.what == gap.what) {
                Some(old) => old.count = old.count.saturating_add(count),
                None => gaps.push(gap),
            }
        };
        note(if events < all_events { "events" } else { "no events" }, all_events - events);
        if rows.len() < host.items.len() {
            note("launches, copies and other host operations", (host.items.len() - rows.len()) as u64);
        }
        let moved = recorded.iter().map(|old| (old, renumbered[old])).filter(|(old, new)| *old != new);
        let moved: Vec<String> = moved.map(|(old, new)| format!("launch {new} was launch {old}")).collect();
        if let Some((named, rest)) = moved.split_at_checked(moved.len().min(4)).filter(|_| !moved.is_empty())
        {
            let more = if rest.is_empty() { "" } else { ", and so on" };
            note(&format!("earlier launches, so that {}{more}", named.join(", ")), 0);
        }
        if (events < all_events || rows.len() < host.items.len())
            && !is_of(self.target, &rules::uninitialised_global_read::RULE)
        {
            note(GLOBAL_WRITES, 0);
        }
        if shortened.is_some() && !is_of(self.target, &rules::uninitialised_shared_read::RULE) {
            note(SHARED_WRITES, 0);
        }
        writer.write_table(&gaps)?;
        writer.finish(trace.manifest().provenance.clone())?;
        let launches = counted(all_launches as u64, "launch", "launches");
        Ok(format!(
            "{} of {}, from {} of {launches},",
            HumanCount(events),
            counted(all_events, "event", "events"),
            HumanCount(recorded.len() as u64)
        ))
    }
}
