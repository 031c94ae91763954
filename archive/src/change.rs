//! Adding and removing entries. Each takes effect in one step, the write or deletion of the entry's file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use chrono::{SecondsFormat, Utc};
use warptrace_analysis::{Report, RuleSet};
use warptrace_schema::{Event, Table, Trace};

use crate::check::rule_set;
use crate::entry::{copy_path, is_in_place, key};
use crate::pending::Change;
use crate::select::side_by_side;
use crate::store::Stored;
use crate::sums::{self, Sums};
use crate::{Archive, Commit, Entry, Expected, FORMAT, HEADER, Header, Origin, name};

/// How often an entry's write is tried while others keep changing it.
const ATTEMPTS: usize = 100;

/// What to add, and how.
#[derive(Clone, Debug, Default)]
pub struct Addition {
    /// The entry's name.
    pub name: String,
    /// The user's own labels.
    pub tags: BTreeMap<String, String>,
    /// The rules under which its findings are expected, as for `--rules`.
    pub rules: String,
    /// The program's commit.
    pub commit: Option<Commit>,
    /// Whether it may take the place of an entry with its name.
    pub replace: bool,
    /// Whether the rules and findings of that entry stay the expected ones.
    pub keep_expected: bool,
    /// Whether the trace is inside the archive's folder already, and stays where it is.
    pub in_place: bool,
}

impl Archive {
    /// Adds the trace in `folder` to the archive at `location`, which is made if it is not there. `analyze` gives
    /// the findings to expect.
    pub fn add(
        location: &str,
        folder: &Path,
        addition: &Addition,
        analyze: impl FnOnce(&Trace, RuleSet) -> Result<Report>,
    ) -> Result<Entry> {
        let (name, rules) = (&addition.name, rule_set(&addition.rules)?);
        name::check(name)?;
        let (archive, trace) = (Self::at(location)?, Trace::open(folder)?);
        let path = addition.in_place.then(|| archive.path_of(folder)).transpose()?;
        // The header is written first, so whatever else is seen before it is not ours.
        let (children, exists) = (archive.store.children(""), archive.exists()?);
        if exists {
            archive.predecessor(addition)?;
        } else if !addition.in_place {
            ensure!(
                children.with_context(|| format!("cannot open {location}"))?.is_empty(),
                "{location} is neither an archive nor empty. Give a new folder for a new archive."
            );
        }

        let sums = Sums::of(trace.root()).with_context(|| format!("cannot add {}", folder.display()))?;
        let report = analyze(&trace, rules)?;
        let recording = trace.manifest().provenance.clone();
        let mut entry = Entry {
            name: name.clone(),
            path: path.unwrap_or_default(),
            sha256: sums.checksum(),
            bytes: sums.bytes,
            events: trace.manifest().rows(Event::NAME),
            added: Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true),
            tags: addition.tags.clone(),
            provenance: Origin { recording, git: addition.commit.clone(), unknown: BTreeMap::new() },
            rules: addition.rules.clone(),
            complete: report.complete,
            expected: report.findings.iter().map(Expected::from).collect(),
            unknown: BTreeMap::new(),
            stored: Stored::default(),
        };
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
            entry.path = copy_path(name, &change.id);
            archive.copy_in(folder, &sums, &entry.path).inspect_err(|_| change.give_up())?;
        }
        archive.publish(entry, addition, &change)
    }

    fn publish(&self, mut entry: Entry, addition: &Addition, change: &Change) -> Result<Entry> {
        for _ in 0..ATTEMPTS {
            let seen = change.check_lease().and_then(|()| self.succeed(&mut entry, addition));
            let seen = seen.inspect_err(|_| change.give_up())?;
            // After an error here the write may yet land, so the trace is left for a later change to judge.
            if self.store.swap(&key(&entry.name), seen.as_ref(), entry.to_bytes()?)? {
                // The entry is there. What cannot be cleared away now keeps its claim, and is cleared later.
                change.finish().ok();
                return Ok(entry);
            }
        }
        bail!("{} was not added, because others kept changing it. Try again.", entry.name)
    }

    fn path_of(&self, folder: &Path) -> Result<String> {
        let (root, folder) =
            (self.store.folder("")?.and_then(|root| root.canonicalize().ok()), folder.canonicalize()?);
        let path = root.and_then(|root| Some(folder.strip_prefix(root).ok()?.to_str()?.to_owned()));
        path.filter(|path| is_in_place(path)).with_context(|| {
            format!(
                "--in-place needs a trace inside the folder {}, and outside its own subfolders",
                self.location
            )
        })
    }

    /// The file that an addition would overwrite, if it may.
    fn predecessor(&self, addition: &Addition) -> Result<Option<Stored>> {
        let (location, name) = (&self.location, &addition.name);
        let seen = self.store.read(&key(name))?;
        ensure!(
            seen.is_none() || addition.replace,
            "{location} has an entry called {name:?} already. Choose another name, or give --replace."
        );
        Ok(seen)
    }

    /// Takes over from the predecessor what the addition keeps.
    fn succeed(&self, entry: &mut Entry, addition: &Addition) -> Result<Option<Stored>> {
        let seen = self.predecessor(addition)?;
        if let Some(seen) = seen.clone().filter(|_| addition.keep_expected) {
            let old = Entry::parse(&entry.name, seen)?;
            (entry.rules, entry.complete, entry.expected) = (old.rules, old.complete, old.expected);
        }
        Ok(seen)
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
