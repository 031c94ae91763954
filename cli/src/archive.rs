//! `warptrace archive`: traces kept as regression data. The `warptrace-archive` crate does the work.

mod arguments;
mod render;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use warptrace_archive::{Addition, Archive, Checking, Commit, Entry, Progress, Selection};
use warptrace_report::Verdict;
use warptrace_report::words::harmless;

pub use self::arguments::Arguments;
use self::arguments::{Action, Add, Choice, Format};
use self::render::{Listed, Verified};
use crate::{pack, print, progress};

pub fn run(arguments: Arguments) -> Result<u8> {
    match arguments.action {
        Action::Add(add) => self::add(add),
        Action::List(choice) => {
            let entries = Archive::open(&choice.archive)?.list(&choice.selection())?;
            let entries: Vec<Listed> = entries.into_iter().map(Listed::from).collect();
            show(choice.format, &entries, render::list)?;
            Ok(Verdict::of(false, entries.iter().all(|listed| listed.error.is_none())).exit_status())
        }
        Action::Get { archive, name, output } => {
            pack::writing(&output, |folder| Archive::open(&archive)?.get(&name, folder)).map(|()| 0)
        }
        Action::Remove { archive, names } => remove(&Archive::open(&archive)?, &names),
        Action::Verify(choice) => {
            let entries = with_bar("verifying", &choice, Archive::verify)?;
            let entries: Vec<Verified> = entries.into_iter().map(Verified::from).collect();
            show(choice.format, &entries, render::verify)?;
            Ok(Verdict::of(entries.iter().any(|verified| verified.error.is_some()), true).exit_status())
        }
        Action::Check { choice, judging, accept } => {
            let how =
                Checking { shortcuts: judging.switches.shortcuts(), criteria: judging.criteria(), accept };
            let entries =
                with_bar("checking", &choice, |archive, chosen, bar| archive.check(chosen, &how, bar))?;
            show(choice.format, &entries, render::check)?;
            Ok(entries.iter().map(|checked| checked.verdict).max().unwrap_or_default().exit_status())
        }
    }
}

fn add(add: Add) -> Result<u8> {
    let Add { archive, trace, name, tags, judging, replace, keep_expected, in_place, .. } = add;
    let commit = match add.commit {
        Some(revision) => Some(Commit::given(&revision)),
        None if add.no_commit => None,
        None => Commit::of_checkout(&archive),
    };
    let shortcuts = judging.switches.shortcuts();
    let criteria = judging.criteria();
    let mut addition = Addition {
        name,
        criteria,
        shortcuts,
        commit,
        replace,
        keep_expected,
        in_place,
        ..Addition::default()
    };
    for (key, value) in tags {
        ensure!(
            addition.tags.insert(key.clone(), value).is_none(),
            "the tag {key} is given twice; a key has one value"
        );
    }
    let (entry, report) = Archive::add(&archive, &trace, &addition, progress::analyze)?;
    match add.format {
        Format::Text => print(&render::added(&entry, &report)),
        Format::Json => show(Format::Json, &[Listed::from((entry.name.clone(), Ok(entry)))], render::list),
    }
}

fn remove(archive: &Archive, names: &[String]) -> Result<u8> {
    let in_place = |name: &String| archive.entry(name).ok().flatten().filter(Entry::is_in_place);
    let lines = names.iter().map(|name| {
        let rest = in_place(name)
            .map(|entry| format!("; its trace was added in place, and stays at {}", entry.path));
        harmless(&format!("removed {name}{}", rest.unwrap_or_default())) + "\n"
    });
    let lines: String = lines.collect();
    archive.remove(names)?;
    print(&lines)
}

/// Runs `work` with a progress bar. Having nothing to work on is an error, so that no run passes by accident.
fn with_bar<T>(
    verb: &str,
    choice: &Choice,
    work: impl FnOnce(&Archive, &Selection, Progress) -> Result<Vec<T>>,
) -> Result<Vec<T>> {
    let style =
        ProgressStyle::with_template(&format!("{verb} {{wide_bar}} {{human_pos}}/{{human_len}} entries"))?;
    let bar = ProgressBar::no_length().with_style(style);
    let results = work(&Archive::open(&choice.archive)?, &choice.selection(), &|total| {
        bar.set_length(total as u64);
        bar.inc(1);
    });
    bar.finish_and_clear();
    let results = results?;
    let which = if choice.tags.is_empty() { "" } else { " with those tags" };
    ensure!(!results.is_empty(), "{} has no entries{which}, so there is nothing to go by", choice.archive);
    Ok(results)
}

/// The JSON holds nothing but the entries, so that the outputs of several runs can be joined.
fn show<T: serde::Serialize>(format: Format, entries: &[T], text: fn(&[T]) -> String) -> Result<u8> {
    #[derive(serde::Serialize)]
    struct Output<'a, T> {
        entries: &'a [T],
    }
    print(&match format {
        Format::Text => text(entries),
        Format::Json => serde_json::to_string_pretty(&Output { entries })? + "\n",
    })
}
