//! Accesses to whole tiles, by `wgmma` and bulk copies. One such access covers a hundred lines, and is
//! ordered or not for all of them alike, so the shadow keeps it in one piece.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::detect::pieces::{Piece, Shape};
use crate::order::{Access, Actor, Strength};
use crate::trace::SiteId;

/// A smaller footprint is kept line by line.
const MIN_LINES: usize = 8;
/// Every access is compared with the ends of all regions, so past this many, tiles are kept line by line.
const MAX_REGIONS: usize = 256;

pub struct Tile {
    /// Its first and last line.
    pub ends: [u64; 2],
    pub access: Access,
    pub after_copy: bool,
    first_line: u64,
    shape: Shape,
}

/// The tiles that have the same ends.
struct Region {
    ends: [u64; 2],
    tiles: Vec<Tile>,
}

#[derive(Default)]
pub struct Tiles {
    /// Of reads; of writes.
    regions: [Vec<Region>; 2],
    /// Where each tile is: its region, and its place there.
    places: FxHashMap<(SiteId, Actor, [u64; 2]), (usize, usize)>,
}

pub enum Kept {
    New,
    /// In place of one that it repeats.
    Again,
    No,
}

impl Tile {
    /// Nothing if the access is strong or small. The shape's pieces must be in order.
    pub fn new(first_line: u64, shape: &Shape, access: Access) -> Option<Self> {
        if shape.len() < MIN_LINES || access.strength != Strength::Weak {
            return None;
        }
        let ends = [0, shape.len() - 1].map(|at| first_line.wrapping_add_signed(shape[at].0));
        Some(Self { ends, access, after_copy: false, first_line, shape: shape.clone() })
    }

    pub fn piece(&self, line: u64) -> Option<Piece> {
        let at =
            self.shape.binary_search_by_key(&(line.wrapping_sub(self.first_line) as i64), |piece| piece.0);
        at.ok().map(|at| self.shape[at].1)
    }

    fn key(&self) -> (SiteId, Actor, [u64; 2]) {
        (self.access.site, self.access.actor, self.ends)
    }
}

impl Tiles {
    /// Whether there is any that a read, or a write, may conflict with.
    #[inline(always)]
    pub fn has_rivals(&self, writes: bool) -> bool {
        !self.regions[1].is_empty() || (writes && !self.regions[0].is_empty())
    }

    /// Gives `visit` those of them that reach into some lines.
    pub fn rivals(&self, writes: bool, [first, last]: [u64; 2], mut visit: impl FnMut(&Tile)) {
        for regions in self.regions[usize::from(!writes)..].iter().rev() {
            let near = regions.iter().filter(|region| (region.ends[0] <= last) & (region.ends[1] >= first));
            near.for_each(|region| region.tiles.iter().for_each(&mut visit));
        }
    }

    pub fn keep(&mut self, new: Tile) -> Kept {
        let regions = &mut self.regions[usize::from(new.access.writes)];
        let old = self
            .places
            .get(&new.key())
            .and_then(|&(region, place)| regions.get_mut(region)?.tiles.get_mut(place));
        if let Some(old) = old.filter(|old| old.key() == new.key()) {
            if !Arc::ptr_eq(&old.shape, &new.shape) && old.shape != new.shape {
                return Kept::No;
            }
            *old = new;
            return Kept::Again;
        }
        let region = regions.iter().position(|region| region.ends == new.ends).unwrap_or(regions.len());
        if region == MAX_REGIONS {
            return Kept::No;
        }
        if region == regions.len() {
            regions.push(Region { ends: new.ends, tiles: Vec::new() });
        }
        self.places.insert(new.key(), (region, regions[region].tiles.len()));
        regions[region].tiles.push(new);
        Kept::New
    }

    pub fn retain(&mut self, keep: impl Fn(&Tile) -> bool) {
        if !self.regions.iter().flatten().flat_map(|region| &region.tiles).all(&keep) {
            self.places.clear();
            for regions in &mut self.regions {
                regions.iter_mut().for_each(|region| region.tiles.retain(&keep));
                regions.retain(|region| !region.tiles.is_empty());
                for (index, region) in regions.iter().enumerate() {
                    self.places.extend(
                        region.tiles.iter().zip(0..).map(|(tile, place)| (tile.key(), (index, place))),
                    );
                }
            }
        }
    }
}
