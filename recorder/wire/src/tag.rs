//! The tag by which a probe tells its patch what to read. It stands in the upper half of the patch's `pc`.

use warptrace_sass::{Op, Operands, marker};
use warptrace_schema::{Kind, Named};

/// Each field's name, lowest bit and width. No address of code has the bit `PRESENT`.
const FIELDS: [(&str, u32, u32); 6] =
    [("KIND", 0, 6), ("FIRST", 6, 6), ("MAP", 12, 6), ("RANK", 18, 3), ("IM2COL", 21, 1), ("PRESENT", 31, 1)];

/// The tag of an instruction with these operands.
pub fn encode(Operands { op, first, map, rank, im2col }: Operands) -> u32 {
    let kind = match op {
        Op::TensorStore => Kind::TensorStore,
        Op::TensorReduce => Kind::TensorReduce,
        Op::TensorMapAcquire => Kind::TensorMapAcquire,
        Op::BulkCommit => Kind::BulkCommit,
        Op::MbarInit => Kind::MbarrierInit,
        Op::MbarArrive { .. } => Kind::MbarrierArrive,
        Op::MbarExpect => Kind::MbarrierExpect,
        Op::MbarCompleteTx => Kind::MbarrierCompleteTx,
        Op::Wgmma => Kind::Wgmma,
        Op::MatrixStore { .. } => Kind::MatrixStore,
        _ => Kind::Unrecovered,
    };
    let values = [kind.index() as u32, first.into(), map.into(), rank.into(), im2col.into(), 1];
    values.into_iter().zip(FIELDS).map(|(value, (_, shift, _))| value << shift).sum()
}

/// The `#define`s by which the patches take a tag apart, and the list of the uniform registers' markers.
pub fn defines() -> String {
    let field = |(name, shift, bits): (&str, u32, u32)| {
        format!("#define PROBE_{name}(pc) (u32((pc) >> {}) & {}u)\n", 32 + shift, (1 << bits) - 1)
    };
    let markers: Vec<String> = (0..64).map(|register| format!("{}u", marker(register))).collect();
    format!("{}#define MARKERS {}\n", FIELDS.map(field).concat(), markers.join(", "))
}
