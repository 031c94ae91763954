//! One instance of a mistake, in words.

use std::fmt;

use serde::{Deserialize, Serialize};
use warptrace_schema::{Launch, coordinates};

use super::Party;
use crate::replay::phases::PhaseFacts;
use crate::replay::shadow::SHARED;
use crate::trace::bytes::Span;
use crate::trace::{At, LaunchId, SiteId};

/// A place, what happened there, and who or what was there if that is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub at: At,
    pub label: String,
    pub who: Option<Who>,
    /// Someone else of the same cluster.
    pub beside: Option<Who>,
    pub work: Option<Work>,
    /// With `SHARED` set, if it is in shared memory.
    pub address: Option<u64>,
    pub size: Option<u64>,
    pub phase: Option<u32>,
}

/// A row of one of the host's tables.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Work {
    pub process: u32,
    pub seq: u64,
    pub launch: Option<LaunchId>,
}

/// One instance of a mistake, in words.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnostic {
    pub message: String,
    /// The main place first.
    pub marks: Vec<Mark>,
    pub notes: Vec<String>,
    pub help: String,
}

impl Diagnostic {
    pub fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { message: message.into(), marks: Vec::new(), notes: Vec::new(), help: help.into() }
    }

    pub fn mark(mut self, at: impl Into<At>, label: impl Into<String>) -> Self {
        let (who, beside, work, address, size, phase) = Default::default();
        self.marks.push(Mark { at: at.into(), label: label.into(), who, beside, work, address, size, phase });
        self
    }

    /// Adds to what is known of the last mark.
    pub fn with(mut self, add: impl FnOnce(&mut Mark)) -> Self {
        self.marks.last_mut().map(add);
        self
    }

    /// Says who was at the last mark.
    pub fn by(self, who: impl Into<Option<Who>>) -> Self {
        self.with(|mark| mark.who = who.into())
    }

    pub fn mark_access(self, party: Party) -> Self {
        self.mark(party.site, party.to_string()).by(party.who)
    }

    pub fn mark_allocation(self, at: At, label: &str, bytes: Span) -> Self {
        self.mark(at, label).with(|mark| (mark.address, mark.size) = (Some(bytes.start), Some(bytes.len())))
    }

    pub fn mark_each(self, sites: impl IntoIterator<Item = SiteId>, label: &str) -> Self {
        sites.into_iter().fold(self, |diagnostic, site| diagnostic.mark(site, label))
    }

    /// Gives the byte that the main mark touches, as do the other thread of a pair and any host operation.
    pub fn touching(mut self, address: u64) -> Self {
        for (index, mark) in self.marks.iter_mut().enumerate() {
            if index == 0 || (index == 1 && mark.who.is_some()) || mark.work.is_some() {
                mark.address = Some(address);
            }
        }
        self
    }

    /// The same, with a note that names it.
    pub fn at(self, address: u64) -> Self {
        self.touching(address).note(match address & SHARED {
            0 => format!("at global address {address:#x}"),
            _ => format!("at shared address {:#x}", address & 0xff_ffff),
        })
    }

    /// Says which phase of which mbarrier the marks are about.
    pub fn about(mut self, phase: &PhaseFacts) -> Self {
        for mark in &mut self.marks {
            (mark.address, mark.phase) = (Some(SHARED | u64::from(phase.address)), Some(phase.number));
        }
        self.note(phase.name())
    }

    pub fn note(mut self, note: impl Into<String>) -> Self {
        self.notes.push(note.into());
        self
    }
}

/// Some lanes of a warp.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Who {
    pub launch: LaunchId,
    pub cluster: u32,
    /// The block's linear index.
    pub index: u32,
    pub block: [u32; 3],
    pub warp: u32,
    pub lanes: u32,
    /// Which of the warp's events is meant, counted from 1; 0 if that is not known.
    pub event: u32,
}

impl Who {
    pub fn new(launch: &Launch, index: u32, warp: u32, lanes: u32) -> Self {
        let (cluster, block) = (launch.cluster_of(index).0, coordinates(index, launch.grid()));
        Self { launch: LaunchId::of(launch), cluster, index, block, warp, lanes, event: 0 }
    }

    /// A warp's time counts its events.
    pub fn at(self, time: u32) -> Self {
        Self { event: time, ..self }
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.block;
        write!(f, "block ({x},{y},{z}), warp {}", self.warp)?;
        match self.lanes.count_ones() {
            1 => write!(f, ", lane {}", self.lanes.trailing_zeros()),
            0 | 32 => Ok(()),
            _ => write!(f, ", lanes {:#010x}", self.lanes),
        }
    }
}
