//! Chooses entries, and works on them side by side.
//!
//! Entries get threads of their own and share rayon's pool for their analyses. Tasks of that pool would not do:
//! one that waits takes up another, so any number of traces could be open at once.

use std::collections::BTreeSet;
use std::sync::Mutex;

use anyhow::{Result, ensure};
use wildmatch::WildMatch;

use crate::{Archive, ENTRIES, Entry, name};

/// A trace with more events keeps all cores busy by itself, and takes memory to match.
const LARGE_EVENTS: u64 = 1 << 22;
/// One is fetched while the other is analysed.
const LARGE_AT_ONCE: usize = 2;

/// Which entries to work on. The default is all of them.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Names, or patterns with `*` and `?`. An entry must match one, if there are any.
    pub names: Vec<String>,
    /// Keys and values. An entry must have all.
    pub tags: Vec<(String, String)>,
}

/// An entry's name, and how the work on it went.
pub type Outcome<T> = (String, Result<T>);

/// Is called when an entry is done, with the number of all that were chosen.
pub type Progress<'a> = &'a (dyn Fn(usize) + Sync);

impl Archive {
    /// The chosen entries, in the order of their names. One that cannot be read counts as having any tags.
    pub fn list(&self, selection: &Selection) -> Result<Vec<Outcome<Entry>>> {
        let (patterns, exact): (Vec<_>, Vec<_>) =
            selection.names.iter().partition(|name| name.contains(['*', '?']));
        exact.iter().try_for_each(|name| name::check(name))?;
        let exact: BTreeSet<String> = exact.into_iter().cloned().collect();
        let mut names = exact.clone();
        if exact.is_empty() || !patterns.is_empty() {
            let all = self.names()?;
            for pattern in &patterns {
                let matcher = WildMatch::new(pattern);
                let matches: Vec<_> = all.iter().filter(|name| matcher.matches(name)).cloned().collect();
                ensure!(!matches.is_empty(), self.unknown(pattern));
                names.extend(matches);
            }
            if patterns.is_empty() {
                names = all;
            }
        }

        let has_tags =
            |entry: &Entry| selection.tags.iter().all(|(key, value)| entry.tags.get(key) == Some(value));
        let mut chosen = Vec::new();
        for (entry, name) in side_by_side(names, self.threads(), |name| (self.entry(&name).transpose(), name))
        {
            match entry {
                None => ensure!(!exact.contains(&name), self.unknown(&name)),
                Some(Ok(entry)) if !has_tags(&entry) => {}
                Some(entry) => chosen.push((name, entry)),
            }
        }
        Ok(chosen)
    }

    pub(crate) fn names(&self) -> Result<BTreeSet<String>> {
        let files = self.store.files(ENTRIES)?;
        Ok(files.iter().filter_map(|file| Some(file.strip_suffix(".json")?.into())).collect())
    }

    pub(crate) fn threads(&self) -> usize {
        rayon::current_num_threads() + self.store.spare_threads()
    }

    /// Works on each chosen entry. Those that are removed meanwhile are left out.
    pub(crate) fn each<T: Send>(
        &self,
        selection: &Selection,
        progress: Progress,
        work: impl Fn(&Entry) -> Result<T> + Sync,
    ) -> Result<Vec<Outcome<T>>> {
        let entries = self.list(selection)?;
        let total = entries.len();
        let work = |(name, entry): Outcome<Entry>| {
            let result = entry.and_then(|entry| self.visit(entry, &work)).transpose();
            progress(total);
            Some((name, result?))
        };
        let (large, small): (Vec<_>, Vec<_>) = entries
            .into_iter()
            .partition(|(_, entry)| entry.as_ref().is_ok_and(|entry| entry.events > LARGE_EVENTS));
        let outcomes = [side_by_side(small, self.threads(), work), side_by_side(large, LARGE_AT_ONCE, work)];
        let mut outcomes: Vec<_> = outcomes.into_iter().flatten().flatten().collect();
        outcomes.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(outcomes)
    }
}

/// Maps items on some threads, and keeps their order.
pub fn side_by_side<I: Send, T: Send>(
    items: impl IntoIterator<Item = I, IntoIter: Send + ExactSizeIterator>,
    threads: usize,
    work: impl Fn(I) -> T + Sync,
) -> Vec<T> {
    let items = items.into_iter().enumerate();
    let (threads, items, results) = (threads.min(items.len()), Mutex::new(items), Mutex::new(Vec::new()));
    let next = || items.lock().unwrap().next();
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while let Some((index, item)) = next() {
                    let result = work(item);
                    results.lock().unwrap().push((index, result));
                }
            });
        }
    });
    let mut results = results.into_inner().unwrap();
    results.sort_by_key(|result| result.0);
    results.into_iter().map(|result| result.1).collect()
}
