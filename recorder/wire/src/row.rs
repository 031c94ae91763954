//! The layout of a row in a ring: one definition, from which the patches get their constants.
//!
//! A row is a run of 16-byte pieces, each two 64-bit words. A piece may cross the bus alone, so its
//! last bit is a stamp that flips with each lap of the ring. In order, a row holds:
//!
//! 1. two pieces of header;
//! 2. if `LONG`, two more, for a second operand and for values that the header has no room for;
//! 3. for each operand whose lanes are not evenly spaced, their offsets, or the steps that give them;
//! 4. for a tensor copy, the tensor map and the coordinates.

use warptrace_schema::{Kind, Named, flags};

/// Two words, the second of which ends in the stamp.
pub type Piece = [u64; 2];

/// Some bits of one of a row's words.
#[derive(Clone, Copy)]
pub struct Field {
    /// The word, counted from the row's start. Fields of an operand count from the operand.
    pub word: usize,
    /// Its lowest bit.
    pub shift: u32,
    /// Its width.
    pub bits: u32,
}

impl Field {
    /// The field's value in `row`.
    #[inline(always)]
    pub fn get(self, row: &[Piece]) -> u64 {
        row[self.word / 2][self.word % 2] >> self.shift & self.max()
    }

    /// Stores the low bits of `value`.
    #[inline(always)]
    pub fn put(self, row: &mut [Piece], value: u64) {
        let word = &mut row[self.word / 2][self.word % 2];
        *word = *word & !(self.max() << self.shift) | (value & self.max()) << self.shift;
    }

    /// The largest value that it holds.
    #[inline(always)]
    pub const fn max(self) -> u64 {
        (1 << self.bits) - 1
    }
}

macro_rules! layout {
    (
        fields { $(#[doc = $about:literal] $field:ident: $word:literal, $shift:literal, $bits:literal;)+ }
        constants { $(#[doc = $doc:literal] $name:ident = $value:expr;)+ }
    ) => {
        $(#[doc = $about] pub const $field: Field = Field { word: $word, shift: $shift, bits: $bits };
        const _: () = assert!($shift + $bits + $word % 2 < 65, "a field overlaps the stamp");)+
        $(#[doc = $doc] pub const $name: usize = $value;)+

        /// The `#define`s that give the patches this layout, the kinds and the flags.
        pub fn defines() -> String {
            let mut lines = vec![
                $(format!("#define {0}_SHIFT {1}\n#define {0}_BITS {2}\n#define {0}_WORD {3}\n",
                    stringify!($field), $shift, $bits, $word),)+
                $(format!("#define {} {}\n", stringify!($name), $name),)+
            ];
            lines.extend(Kind::ALL.iter().map(|(kind, name, _)| format!("#define K_{name} {}\n", kind.index())));
            lines.extend(flags::ALL.iter().map(|(bits, name, _)| format!("#define F_{name} {bits}u\n")));
            lines.concat()
        }
    };
}

layout! {
    fields {
        /// The active lanes.
        MASK: 0, 0, 32;
        /// The block's linear index.
        BLOCK: 0, 32, 32;
        /// The low bits of the instruction's address, in instructions.
        PC: 1, 0, 26;
        /// The launch or graph launch, as the library numbered it.
        TAG: 1, 26, 22;
        /// The index of the schema's `Kind`.
        KIND: 1, 48, 6;
        /// The warp within the block.
        WARP: 1, 54, 5;
        /// 0 for no size, else one more than its logarithm.
        SHORT_SIZE: 1, 59, 3;
        /// Whether the two further pieces follow.
        LONG: 1, 62, 1;
        /// The low bits of the counter that strong accesses advance.
        TICKET: 3, 0, 26;
        /// The low bits of `%gridid`, which tell a graph's nodes apart.
        GRID: 3, 26, 16;
        /// A signed value.
        SHORT_VALUE: 3, 42, 16;
        /// The flags.
        FLAGS: 3, 58, 5;
        /// In a long row, the size.
        SIZE: 5, 0, 32;
        /// In a long row, the multicast mask.
        PEERS: 5, 32, 16;
        /// In an `EXACT` wgmma, the base offsets of its descriptors: 3 bits of A's, then B's.
        BASE_OFFSETS: 5, 48, 6;
        /// In an `EXACT` wgmma, 30 bits of A's descriptor and then of B's: leading offset, stride and swizzle.
        LAYOUTS: 7, 0, 60;
        /// In a long row, the value.
        VALUE: 6, 0, 32;
        /// In a long row, the barrier.
        BARRIER: 6, 32, 32;
        /// An operand's first address.
        ADDRESS: 0, 0, 48;
        /// The signed distance from one lane to the next, or `NO_ADDRESS`.
        STRIDE: 0, 48, 14;
        /// How the operand's lanes are given.
        FORM: 0, 62, 2;
    }
    constants {
        /// The piece whose first word is the first operand.
        OPERAND_PIECE = 1;
        /// The piece whose first word is the second operand.
        OPERAND2_PIECE = 2;
        /// The stride of an operand that is absent.
        NO_ADDRESS = 1 << 13;
        /// Evenly spaced lanes.
        FORM_AFFINE = 0;
        /// 32 offsets of 16 bits, of which 15 count.
        FORM_NARROW = 1;
        /// With `FORM_NARROW`, marks a tile: one piece of five steps, each added for one bit of a lane's number.
        TILED = 1;
        /// The width of a step. Each is a signed number, and the first is in the lowest bits.
        STEP_BITS = 25;
        /// 32 offsets of 32 bits, of which 31 count.
        FORM_MEDIUM = 2;
        /// 32 addresses of 64 bits, of which 63 count.
        FORM_WIDE = 3;
        /// Three 32-bit words each: the map's 32, five coordinates, the rank, the mode and the im2col offsets.
        BOX_PIECES = 14;
        /// The longest row.
        MAX_PIECES = 4 + 2 * 16;
    }
}

const _: () = assert!(Kind::ALL.len() as u64 <= KIND.max() + 1);

/// A row's kind. A number that names none gives `Unrecovered`.
#[inline(always)]
pub fn kind(row: &[Piece]) -> Kind {
    const KINDS: [Kind; 1 << KIND.bits] = {
        let mut kinds = [Kind::Unrecovered; 1 << KIND.bits];
        let mut index = 0;
        while index < Kind::ALL.len() {
            kinds[index] = Kind::ALL[index].0;
            index += 1;
        }
        kinds
    };
    KINDS[KIND.get(row) as usize]
}

/// How many pieces of offsets an operand has.
#[inline(always)]
pub fn offset_pieces(operand: &[Piece]) -> usize {
    [0, 0, 4, 1, 8, 8, 16, 16][(FORM.get(operand) << 1 | STRIDE.get(operand) & TILED as u64) as usize]
}

/// How many pieces a row's header has, given the first.
#[inline(always)]
pub fn header_pieces(row: &[Piece]) -> usize {
    2 + 2 * LONG.get(row) as usize
}

/// How many pieces a row has, given its header.
#[inline(always)]
pub fn pieces(row: &[Piece]) -> usize {
    // With a branch that is foreseen, the next row need not wait for this one's length.
    if LONG.get(row) | FORM.get(&row[OPERAND_PIECE..]) == 0 {
        return 2;
    }
    let short = 2 + offset_pieces(&row[OPERAND_PIECE..]);
    if LONG.get(row) == 0 {
        return short;
    }
    let tensor = kind(row).has_box();
    short + 2 + offset_pieces(&row[OPERAND2_PIECE..]) + if tensor { BOX_PIECES } else { 0 }
}

/// How many pieces the first row has, if all of them are there.
#[inline(always)]
pub fn whole_pieces(rows: &[Piece]) -> Option<usize> {
    (rows.len() >= 2 && rows.len() >= header_pieces(rows))
        .then(|| pieces(rows))
        .filter(|&count| count <= rows.len())
}

/// The low `bits` of `value`, as a signed number.
#[inline(always)]
pub fn signed(value: u64, bits: u32) -> i64 {
    ((value << (64 - bits)) as i64) >> (64 - bits)
}
