//! Turns rows into events, with an id for each way in which lanes are spaced and for each tensor box.

use rustc_hash::FxHashMap;
use warptrace_schema::{Event, Kind, PartWriter, TensorBox};
use warptrace_wire::row::*;

use crate::code::Function;
use crate::descriptors::Layouts;
use crate::span::header;

/// So many lists of offsets are remembered. Scattered ones never come again, and would only fill the cache.
const MOST_LISTS: usize = 7 << 10;
/// Once an instruction has had so many new lists in a row, only one in so many is looked up.
const PATIENCE: [u32; 2] = [256, 16];
const INSTRUCTIONS: usize = 1 << 10;

/// An operand's mask, form and stride, and the piece of a tile.
type Spacing = (u64, Piece);

/// What an instruction's last row had. Most rows have the same.
#[derive(Clone, Copy, Default)]
struct Latest {
    /// The kernel and the instruction, and the site that they are.
    place: u64,
    site: u32,
    /// For each operand: its spacing, and the pattern that that is.
    patterns: [(Spacing, u32); 2],
    new_lists: u32,
}

/// A wgmma's site and layouts, and whether its code shows them.
type Multiply = (u32, Layouts, bool);

/// Serves one span.
pub struct Interner<'a, 'trace, 'span> {
    pub writer: &'a mut PartWriter<'trace>,
    latest: Box<[Latest; INSTRUCTIONS]>,
    multiplies: Box<[Option<Multiply>; INSTRUCTIONS]>,
    regular: FxHashMap<Spacing, u32>,
    /// By mask and pieces. Boxes have the mask 0.
    listed: FxHashMap<(u32, &'span [Piece]), u32>,
}

/// Each active lane's element of a list, less `base`. The top bit of an element is not part of it.
fn offsets<const BITS: usize>(list: &[Piece], mask: u32, base: i64) -> [i64; 32] {
    let words = &list.as_flattened()[..BITS / 2];
    std::array::from_fn(|lane| {
        let element = signed(words[lane * BITS / 64] >> (lane * BITS % 64), BITS as u32 - 1);
        element.wrapping_sub(base) & -i64::from(mask >> lane & 1)
    })
}

impl<'a, 'trace, 'span> Interner<'a, 'trace, 'span> {
    pub fn new(writer: &'a mut PartWriter<'trace>, pieces: usize) -> Self {
        let listed = FxHashMap::with_capacity_and_hasher(MOST_LISTS.min(pieces / 6), Default::default());
        Self {
            writer,
            latest: Box::new([Latest::default(); INSTRUCTIONS]),
            multiplies: Box::new([None; INSTRUCTIONS]),
            regular: Default::default(),
            listed,
        }
    }

    /// All of an event but its launch and its place in time.
    #[inline(always)]
    pub fn event(&mut self, row: &'span [Piece], kernel: &Function) -> Event {
        let (mut event, mut rest, pc) = (header(row), &row[header_pieces(row)..], PC.get(row));
        let (slot, place) = (pc as usize % INSTRUCTIONS, (u64::from(kernel.id) + 1) << 32 | pc);
        if self.latest[slot].place != place {
            (self.latest[slot].place, self.latest[slot].site) = (place, kernel.site(pc));
        }
        event.site = self.latest[slot].site;
        if event.kind != Kind::BlockEnter {
            (event.address, event.pattern) =
                self.operand(slot, 0, event.mask, &row[OPERAND_PIECE..], &mut rest);
        }
        if LONG.get(row) != 0 {
            (event.address2, event.pattern2) =
                self.operand(slot, 1, event.mask, &row[OPERAND2_PIECE..], &mut rest);
            if event.kind.has_box() {
                event.value = self.tensor_box(&rest[..BOX_PIECES]);
            }
        }
        event
    }

    /// The event that must go before a probed wgmma, if there is one.
    #[inline(always)]
    pub fn descriptors(&mut self, row: &[Piece], wgmma: &Event, kernel: &Function) -> Option<Event> {
        let layouts = Layouts::of(row);
        let latest = &mut self.multiplies[wgmma.site as usize % INSTRUCTIONS];
        latest.take_if(|latest| (latest.0, latest.1) != (wgmma.site, layouts));
        let (_, _, is_shown) =
            latest.get_or_insert_with(|| (wgmma.site, layouts, kernel.shows(wgmma.site, layouts)));
        (!*is_shown).then(|| layouts.event(wgmma))
    }

    /// An operand's address and pattern. Its offsets are taken off the front of `rest`.
    #[inline(always)]
    fn operand(
        &mut self,
        slot: usize,
        which: usize,
        mask: u32,
        operand: &[Piece],
        rest: &mut &'span [Piece],
    ) -> (u64, u32) {
        let (address, form) = (ADDRESS.get(operand), FORM.get(operand) as usize);
        let mut spacing = (operand[0][STRIDE.word] >> STRIDE.shift << 32 | u64::from(mask), [0; 2]);
        if form != FORM_AFFINE {
            match rest.split_off(..offset_pieces(operand)).unwrap_or_default() {
                &[steps] => spacing.1 = steps,
                list => return self.list(slot, mask, address, form, list),
            }
        }
        if self.latest[slot].patterns[which].0 != spacing {
            self.latest[slot].patterns[which] = (spacing, self.regular(spacing, operand));
        }
        (address, self.latest[slot].patterns[which].1)
    }

    #[inline(never)]
    fn regular(&mut self, spacing: Spacing, operand: &[Piece]) -> u32 {
        let (mask, stride, [low, high]) = (spacing.0 as u32, STRIDE.get(operand), spacing.1);
        let step = |bit: usize| {
            signed(((u128::from(high) << 64 | u128::from(low)) >> (bit * STEP_BITS)) as u64, STEP_BITS as u32)
        };
        let offset = |lane: usize| match FORM.get(operand) as usize {
            _ if mask >> lane & 1 == 0 => 0,
            FORM_AFFINE => signed(stride, STRIDE.bits) * (lane as i64 - i64::from(mask.trailing_zeros())),
            _ => warptrace_schema::lanes(lane as u32).map(step).sum(),
        };
        let new = || {
            if stride == NO_ADDRESS as u64 { 0 } else { self.writer.add_pattern(std::array::from_fn(offset)) }
        };
        *self.regular.entry(spacing).or_insert_with(new)
    }

    #[inline(never)]
    fn list(
        &mut self,
        slot: usize,
        mask: u32,
        address: u64,
        form: usize,
        list: &'span [Piece],
    ) -> (u64, u32) {
        if self.listed.len() >= MOST_LISTS {
            self.listed.clear();
        }
        let base = if form == FORM_WIDE {
            signed(list.as_flattened()[mask.trailing_zeros() as usize], 63)
        } else {
            0
        };
        let before = std::mem::take(&mut self.latest[slot].new_lists);
        let mut new = || {
            self.latest[slot].new_lists = before + 1;
            self.writer.add_pattern(match form {
                FORM_NARROW => offsets::<16>(list, mask, base),
                FORM_MEDIUM => offsets::<32>(list, mask, base),
                _ => offsets::<64>(list, mask, base),
            })
        };
        let is_hopeless = before >= PATIENCE[0] && !before.is_multiple_of(PATIENCE[1]);
        let id = if is_hopeless { new() } else { *self.listed.entry((mask, list)).or_insert_with(new) };
        (if form == FORM_WIDE { base as u64 } else { address }, id)
    }

    fn tensor_box(&mut self, pieces: &'span [Piece]) -> u32 {
        *self.listed.entry((0, pieces)).or_insert_with(|| {
            let words: Vec<u32> =
                pieces.iter().flat_map(|&[a, b]| [a as u32, (a >> 32) as u32, b as u32]).collect();
            let (map, (coordinates, rest)) = (&words[..32], words[32..].split_at(5));
            self.writer.add_box(TensorBox {
                id: 0,
                map: map.iter().flat_map(|word| word.to_le_bytes()).collect(),
                coordinates: coordinates.iter().take(rest[0] as usize).map(|&x| (x as i32).into()).collect(),
                mode: rest[1],
                im2col: rest[2],
            })
        })
    }
}
