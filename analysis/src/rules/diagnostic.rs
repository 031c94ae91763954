//! One instance of a mistake, in words.

use std::fmt;

use serde::{Deserialize, Serialize};
use warptrace_schema::coordinates;

use super::{Origin, Party};
use crate::trace::bytes::Span;
use crate::trace::{Address, At, Geometry, Lanes, LaunchId, SiteId, Space, WarpId};

/// A place, what happened there, and who or what was there if that is known.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mark {
    pub at: At,
    pub label: String,
    pub who: Option<Who>,
    /// Someone else of the same cluster.
    pub beside: Option<Who>,
    pub work: Option<Work>,
    pub address: Option<Address>,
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
        let label = label.into();
        self.marks.push(Mark {
            at: at.into(),
            label,
            who: None,
            beside: None,
            work: None,
            address: None,
            size: None,
            phase: None,
        });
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
        self.mark(at, label).with(|mark| {
            mark.address = Some(bytes.start.into());
            mark.size = Some(bytes.len());
        })
    }

    pub fn mark_each(self, sites: impl IntoIterator<Item = SiteId>, label: &str) -> Self {
        sites.into_iter().fold(self, |diagnostic, site| diagnostic.mark(site, label))
    }

    /// Gives the byte that the main mark touches, as do the other thread of a pair and any host operation.
    pub fn touching(mut self, address: impl Into<Address>) -> Self {
        let address = address.into();
        for (index, mark) in self.marks.iter_mut().enumerate() {
            if index == 0 || (index == 1 && mark.who.is_some()) || mark.work.is_some() {
                mark.address = Some(address);
            }
        }
        self
    }

    /// The same, with a note that names it.
    pub fn at(self, address: impl Into<Address>) -> Self {
        let address = address.into();
        let space = if address.space == Space::Shared { "shared" } else { "global" };
        self.touching(address).note(format!("at {space} address {:#x}", address.printed()))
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
    pub fn new(geometry: Geometry, warp: WarpId, lanes: Lanes) -> Self {
        let index = geometry.block_of(warp);
        Self {
            launch: LaunchId::of(geometry.launch),
            cluster: geometry.cluster,
            index,
            block: coordinates(index, geometry.launch.grid()),
            warp: geometry.number_of(warp),
            lanes: lanes.0,
            event: 0,
        }
    }

    /// For what one of its rows shows by itself.
    pub fn origin(self) -> Origin {
        Origin::Warp { launch: self.launch, block: self.index, warp: self.warp }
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
