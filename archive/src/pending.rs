//! Changes in progress, and what dead ones left behind.
//!
//! An add or a removal first makes a claim, `pending/ID`, which names its entry, and drops it last. A copied trace
//! is garbage if no live claim has its id and its entry does not name it. Those two are looked at in that order,
//! because an add writes its entry before it drops its claim. Each change clears up after the dead ones, at a
//! cost that does not grow with the archive.

use std::collections::BTreeSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::entry::copy_path;
use crate::store::Life;
use crate::{Archive, PENDING, TRACES, name};

/// Where there are no locks, a claim counts as dead after this long. Its owner gives up after half of it.
const LEASE: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Serialize, Deserialize)]
struct Claim {
    name: String,
    lease_seconds: u64,
}

/// A claim that was found in the archive.
struct Found {
    id: String,
    /// Empty if its owner died before writing it.
    name: String,
    is_live: bool,
}

/// A claim of our own.
pub struct Change<'a> {
    archive: &'a Archive,
    name: &'a str,
    pub id: String,
    started: SystemTime,
    lock: Option<File>,
}

fn key(id: &str) -> String {
    format!("{PENDING}/{id}")
}

impl Archive {
    /// Claims a change to an entry, and clears away what dead changes left.
    pub(crate) fn begin<'a>(&'a self, name: &'a str) -> Result<Change<'a>> {
        let started = SystemTime::now();
        let id = format!("{:016x}", RandomState::new().hash_one(started));
        let claim = serde_json::to_vec(&Claim { name: name.into(), lease_seconds: LEASE.as_secs() })?;
        let lock = self
            .store
            .claim(&key(&id), claim)
            .with_context(|| format!("cannot write to {}", self.location))?;
        for dead in self.claims()?.iter().filter(|claim| !claim.is_live) {
            // A damaged entry's traces all stay, and so does the claim.
            if name::check(&dead.name).is_err() || self.tidy(&dead.name, None).is_ok() {
                self.store.delete(&key(&dead.id)).ok();
            }
        }
        Ok(Change { archive: self, name, id, started, lock })
    }

    fn claims(&self) -> Result<Vec<Found>> {
        let claims = self.store.claims()?.into_iter().map(|(id, stored, life)| {
            let claim =
                stored.parse().unwrap_or(Claim { name: String::new(), lease_seconds: LEASE.as_secs() });
            let is_live = match life {
                Life::Locked(is_locked) => is_locked,
                Life::Aged(age) => age.as_secs() < claim.lease_seconds,
            };
            Found { id, name: claim.name, is_live }
        });
        Ok(claims.collect())
    }

    /// The ids of the traces that were copied in under a name.
    pub(crate) fn copies(&self, name: &str) -> Result<Vec<String>> {
        let children = self.store.children(&format!("{TRACES}/{name}"))?;
        Ok(children.iter().filter_map(|child| Some(child.strip_prefix('@')?.into())).collect())
    }

    /// Deletes the garbage among a name's traces. The claim `over` protects nothing any more.
    fn tidy(&self, name: &str, over: Option<&str>) -> Result<()> {
        let (copies, claims, entry) = (self.copies(name)?, self.claims()?, self.entry(name)?);
        for id in copies {
            let is_claimed = over != Some(&id) && claims.iter().any(|claim| claim.is_live && claim.id == id);
            let path = copy_path(name, &id);
            if !is_claimed && entry.as_ref().is_none_or(|entry| entry.path != path) {
                self.store.clear(&path)?;
            }
        }
        Ok(())
    }

    /// The names that have a trace, but neither an entry nor a claim that would explain it.
    pub(crate) fn orphans(&self) -> Result<Vec<String>> {
        let owners = || -> Result<BTreeSet<String>> {
            let files = self.store.files(TRACES)?;
            let traces = files.iter().filter_map(|file| file.strip_suffix("/manifest.json"));
            Ok(traces.filter_map(|trace| Some(trace.split_once("/@")?.0.into())).collect())
        };
        let (mut orphans, claims, names) = (owners()?, self.claims()?, self.names()?);
        orphans.retain(|name| !names.contains(name) && claims.iter().all(|claim| claim.name != *name));
        // A removal may have come and gone since the traces were listed.
        Ok(if orphans.is_empty() { Vec::new() } else { orphans.intersection(&owners()?).cloned().collect() })
    }
}

impl Change<'_> {
    /// Fails if others might take the claim for dead before the entry is written.
    pub fn check_lease(&self) -> Result<()> {
        let is_late = self.lock.is_none() && self.started.elapsed().is_ok_and(|time| time > LEASE / 2);
        ensure!(!is_late, "{} was not added, because its upload took over 12 hours", self.name);
        Ok(())
    }

    /// Deletes the traces that the entry does not name, and drops the claim.
    pub fn finish(&self) -> Result<()> {
        self.archive.tidy(self.name, Some(&self.id))?;
        self.archive.store.delete(&key(&self.id))?;
        // A change that ended just now has spared this one's trace, for the sake of the claim.
        self.archive.tidy(self.name, None)
    }

    /// Finishes after an error, which matters more than one from here.
    pub fn give_up(&self) {
        self.finish().ok();
    }
}
