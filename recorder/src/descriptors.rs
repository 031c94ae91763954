//! The descriptors of wgmmas. Every probed row brings them, but they become an event only where the code alone
//! would not give the same tiles, which is seldom.

use std::sync::{Mutex, OnceLock};

use rustc_hash::FxHashMap;
use warptrace_sass::Code;
use warptrace_schema::{Event, Kind};
use warptrace_wire::row::{BASE_OFFSETS, LAYOUTS, Piece};

/// All that a row says of its two descriptors but their start addresses.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Layouts(u64, u64);

impl Layouts {
    pub fn of(row: &[Piece]) -> Self {
        Self(LAYOUTS.get(row), BASE_OFFSETS.get(row))
    }

    /// The descriptors of A and B, as the PTX manual lays them out.
    fn descriptors(self, starts: [u64; 2]) -> [u64; 2] {
        const FIELD: u64 = 0x3fff;
        std::array::from_fn(|operand| {
            let layout = self.0 >> (30 * operand);
            let base_offset = self.1 >> (3 * operand) & 7;
            let (leading, stride, swizzle) = (layout & FIELD, layout >> 14 & FIELD, layout >> 28 & 3);
            starts[operand] >> 4 & FIELD | leading << 16 | stride << 32 | base_offset << 49 | swizzle << 62
        })
    }

    /// The event that goes before this wgmma.
    #[inline(always)]
    pub fn event(self, wgmma: &Event) -> Event {
        let &Event { launch, block, warp, site, mask, order, ticket, .. } = wgmma;
        let [a, b] = self.descriptors([wgmma.address, wgmma.address2]);
        let address = if wgmma.size == 0 { 0 } else { a };
        let kind = Kind::WgmmaDescriptors;
        Event {
            launch,
            block,
            warp,
            kind,
            site,
            mask,
            address,
            address2: b,
            order,
            ticket,
            ..Event::default()
        }
    }
}

/// For the wgmmas of one function: whether the code shows the layouts that they ran with.
#[derive(Default)]
pub struct Shown {
    code: OnceLock<Code>,
    /// By offset and layouts.
    answers: Mutex<FxHashMap<(u32, Layouts), bool>>,
}

impl Shown {
    pub fn by(&self, code: impl FnOnce() -> Code, offset: u32, layouts: Layouts) -> bool {
        *self.answers.lock().unwrap().entry((offset, layouts)).or_insert_with(|| {
            let code = self.code.get_or_init(code);
            code.wgmma(offset) == code.wgmma_with(offset, layouts.descriptors([0; 2]))
        })
    }
}
