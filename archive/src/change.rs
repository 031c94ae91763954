//! Adding and removing entries. Each takes effect in one step, the write or deletion of the entry's file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use chrono::{SecondsFormat, Utc};
use warptrace_analysis::{Options, Report, ShortcutSet};
use warptrace_schema::{Event, Table, Trace};

use crate::entry::{copy_path, is_in_place, key};
use crate::expected::Differences;
use crate::pending::Change;
use crate::select::side_by_side;
use crate::store::Stored;
use crate::sums::{self, Sums};
use crate::{Archive, Commit, Criteria, Entry, FORMAT, HEADER, Header, Origin, name};

/// How often an entry's write is tried while others keep changing it.
const ATTEMPTS: usize = 100;

/// What to add, and how.
#[derive(Clone, Default)]
pub struct Addition {
    /// The entry's name.
    pub name: String,
    /// The user's own labels, beside those of an entry that it replaces.
    pub tags: BTreeMap<String, String>,
    /// What it is judged by, in place of the defaults or of the criteria of an entry that it replaces.
    pub criteria: Criteria,
    /// The shortcuts that its analysis may take.
    pub shortcuts: ShortcutSet,
    /// The program's commit.
    pub commit: Option<Commit>,
    /// Whether it may take the place of an entry with its name.
    pub replace: bool,
    /// Whether the rules and findings of that entry, which must be there, stay the expected ones.
    pub keep_expected: bool,
    /// Whether the trace is inside the archive's folder already, and stays where it is.
    pub in_place: bool,
}

impl Addition {
    /// A new entry with the tags and criteria of the one that it replaces, and then with the addition's own.
    fn inherit(&self, bare: &Entry, old: Option<&Entry>) -> Entry {
        let mut entry = bare.clone();
        if let Some(old) = old {
            entry.tags.clone_from(&old.tags);
            entry.rules.clone_from(&old.rules);
            entry.no_assume.clone_from(&old.no_assume);
            entry.suppressions.clone_from(&old.suppressions);
        }
        entry.tags.extend(self.tags.clone());
        if !self.keep_expected {
            self.criteria.apply_to(&mut entry);
        }
        entry
    }
}

/// An analysed trace on its way into an archive.
struct Candidate<'a> {
    addition: &'a Addition,
    /// Its entry, without tags, criteria and expectations.
    bare: Entry,
    trace: Trace,
    options: Options,
    report: Report,
}

impl Archive {
    /// Adds the trace in `folder` to the archive at `location`, which is made if it is not there. `analyze` gives
    /// the findings to expect. Returns the entry, and the report as the entry's suppressions leave it.
    pub fn add(
        location: &str,
        folder: &Path,
        addition: &Addition,
        analyze: impl FnOnce(&Trace, &Options) -> Result<Report>,
    ) -> Result<(Entry, Report)> {
        let name = &addition.name;
        addition.criteria.validate()?;
        name::check(name)?;
        let archive = Self::at(location)?;
        let trace = Trace::open(folder)?;
        let path = addition.in_place.then(|| archive.path_of(folder)).transpose()?;
        // The header is written first, so whatever else is seen before it is not ours.
        let children = archive.store.children("");
        let exists = archive.exists()?;
        if !exists && !addition.in_place {
            ensure!(
                children.with_context(|| format!("cannot open {location}"))?.is_empty(),
                "{location} is neither an archive nor empty. Give a new folder for a new archive."
            );
        }
        let (_, predecessor) = archive.predecessor(addition)?;

        let sums = Sums::of(trace.folder()).with_context(|| format!("cannot add {}", folder.display()))?;
        let recording = trace.manifest().provenance.clone();
        let bare = Entry {
            name: name.clone(),
            path: path.unwrap_or_default(),
            sha256: sums.checksum(),
            bytes: sums.bytes,
            events: trace.manifest().rows(Event::NAME),
            added: Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true),
            tags: BTreeMap::new(),
            provenance: Origin { recording, git: addition.commit.clone(), unknown: BTreeMap::new() },
            rules: "default".into(),
            no_assume: BTreeSet::new(),
            suppressions: Vec::new(),
            complete: true,
            expected: Vec::new(),
            unknown: BTreeMap::new(),
            stored: Stored::default(),
        };
        let options = addition.inherit(&bare, predecessor.as_ref()).options()?;
        let options = Options { shortcuts: addition.shortcuts, ..options };
        let report = analyze(&trace, &options)?;
        let mut candidate = Candidate { addition, bare, trace, options, report };
        archive.succeed(&candidate, predecessor.as_ref())?;
        if !exists {
            let header = serde_json::to_string(&Header { format: FORMAT })? + "\n";
            archive
                .store
                .create(header.into_bytes())
                .with_context(|| format!("cannot write {HEADER} in {location}"))?;
            archive.exists()?;
        }

        let change = archive.begin(name)?;
        if !addition.in_place {
            candidate.bare.path = copy_path(name, &change.id);
            archive
                .copy_in(candidate.trace.folder(), &sums, &candidate.bare.path)
                .inspect_err(|_| change.give_up())?;
        }
        archive.publish(&candidate, &change)
    }

    fn publish(&self, candidate: &Candidate, change: &Change) -> Result<(Entry, Report)> {
        let name = &candidate.addition.name;
        let prepare = || {
            change.check_lease()?;
            let (seen, predecessor) = self.predecessor(candidate.addition)?;
            anyhow::Ok((seen, self.succeed(candidate, predecessor.as_ref())?))
        };
        for _ in 0..ATTEMPTS {
            let (seen, (entry, report)) = prepare().inspect_err(|_| change.give_up())?;
            // After an error here the write may yet land, so the trace is left for a later change to judge.
            if self.store.swap(&key(name), seen.as_ref(), entry.to_bytes()?)? {
                // The entry is there. What cannot be cleared away now keeps its claim, and is cleared later.
                change.finish().ok();
                return Ok((entry, report));
            }
        }
        bail!("{name} was not added, because others kept changing it. Try again.")
    }

    fn path_of(&self, folder: &Path) -> Result<String> {
        let (root, folder) =
            (self.store.folder("")?.and_then(|root| root.canonicalize().ok()), folder.canonicalize()?);
        let path = root.and_then(|root| Some(folder.strip_prefix(root).ok()?.to_str()?.to_owned()));
        path.filter(|path| folder.is_dir() && is_in_place(path)).with_context(|| {
            format!(
                "--in-place needs a trace inside the folder {}, outside its own subfolders, and not packed",
                self.location
            )
        })
    }

    /// The file that an addition would overwrite, if it may, and the entry in it unless that is damaged.
    fn predecessor(&self, addition: &Addition) -> Result<(Option<Stored>, Option<Entry>)> {
        let location = &self.location;
        let name = &addition.name;
        let Some(seen) = self.store.read(&key(name))? else {
            ensure!(
                !addition.keep_expected,
                "{location} has no entry called {name:?}, so --keep-expected has nothing to keep. \
                 `warptrace archive list` names the entries."
            );
            return Ok((None, None));
        };
        ensure!(
            addition.replace,
            "{location} has an entry called {name:?} already. Choose another name, or give --replace."
        );
        let entry = Entry::parse(name, seen.clone());
        let entry = if addition.keep_expected { Some(entry?) } else { entry.ok() };
        Ok((Some(seen), entry))
    }

    /// The entry that takes the place of `old`, and its judged report.
    fn succeed(&self, candidate: &Candidate, old: Option<&Entry>) -> Result<(Entry, Report)> {
        let Candidate { addition, bare, trace, options, report } = candidate;
        let name = &addition.name;
        let mut entry = addition.inherit(bare, old);
        let inherited = entry.options()?;
        ensure!(
            inherited.rules == options.rules && inherited.assumptions == options.assumptions,
            "{name} was not added, because someone changed its rules meanwhile. Try again."
        );
        let judged = addition.criteria.judge(&mut entry, trace, options, report.clone())?.report;
        entry.expect(&judged);
        let Some(old) = old else { return Ok((entry, judged)) };
        if addition.keep_expected {
            entry.complete = old.complete;
            // If the old trace is damaged, `check` migrates them by the new one.
            entry.expected = self.expectations(old).unwrap_or_else(|_| old.expected.clone());
        } else if !entry.complete {
            let lost = Differences::of(&old.expected, &report.findings).vanished;
            ensure!(
                lost.is_empty(),
                "{name} was not replaced: the new trace is incomplete, and lacks the expected {}. Record a whole \
                 run, give --keep-expected, or remove the entry first.",
                lost.iter().map(ToString::to_string).collect::<Vec<_>>().join("; ")
            );
        }
        Ok((entry, judged))
    }

    fn copy_in(&self, folder: &Path, sums: &Sums, path: &str) -> Result<()> {
        self.store.upload(folder, &sums.files(), path)?;
        self.store.swap(&format!("{path}/{}", sums::FILE), None, sums.list().into_bytes()).map(drop)
    }

    /// Removes entries, damaged or not, with the traces that were copied in for them. If a name is unknown,
    /// nothing is removed.
    pub fn remove(&self, names: &[String]) -> Result<()> {
        let names = BTreeSet::from_iter(names);
        let find = |name: &&String| {
            name::check(name)?;
            let is_absent = self.store.read(&key(name)).is_ok_and(|stored| stored.is_none());
            ensure!(!is_absent || !self.copies(name)?.is_empty(), self.unknown(name));
            Ok(())
        };
        side_by_side(&names, self.threads(), find).into_iter().collect::<Result<()>>()?;
        let remove = |name: &String| {
            let change = self.begin(name)?;
            self.store.delete(&key(name))?;
            change.finish().with_context(|| format!("{name} is removed, but its trace is not yet"))
        };
        side_by_side(names, self.threads(), remove).into_iter().collect()
    }
}
