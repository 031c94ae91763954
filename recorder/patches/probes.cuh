// Reads the operands of probed instructions from the program's uniform registers. `warptrace_sass::Probing`
// says how a patch comes to be called there, and `wire/src/tag.rs` what it is told in the upper half of `pc`.

// The register's value, once `warptrace_sass::read_uniform_registers` has edited the compiled code.
template <u32 Number>
INLINE u32 uniform_register() {
  constexpr u32 markers[] = {MARKERS};
  constexpr u32 marker = markers[Number];
  u32 value;
  asm volatile("mov.u32 %0, %1;" : "=r"(value) : "n"(marker));
  return value;
}

// Register `number + Offset`, where `number` is a multiple of `Step`. Code can name a register only outright, so
// this tries them all.
template <u32 Step = 1, u32 Offset = 0, u32 Candidate = 0>
INLINE u32 read_uniform(u32 number, u32 otherwise = 0) {
  if constexpr (Candidate + Offset < 64) {
    u32 value = uniform_register<Candidate + Offset>();
    return read_uniform<Step, Offset, Candidate + Step>(number, number == Candidate ? value : otherwise);
  } else {
    return otherwise;
  }
}

INLINE u64 read_uniform_pair(u32 number) {
  u64 value = 0;
#pragma unroll 1
  for (u32 half = 0; half < 2; half++) value |= (u64)read_uniform(number + half) << 32 * half;
  return value;
}

// Writes the trailing pieces of a tensor copy's row. One lane calls it.
INLINE void write_box(const Cursor& cursor, u64 map, const int (&at)[5], u32 rank, u32 mode, u32 im2col) {
  const u32* words = (const u32*)map;
#pragma unroll 2
  for (u32 piece = 0; piece < 10; piece++) cursor.store(piece, pair(words[3 * piece], words[3 * piece + 1]), words[3 * piece + 2]);
  cursor.store(10, pair(words[30], words[31]), (u32)at[0]);
  cursor.store(11, pair(at[1], at[2]), (u32)at[3]);
  cursor.store(12, pair(at[4], rank), mode);
  cursor.store(13, im2col, 0);
}

// The row of an instruction that has no callback of its own and runs once for the warp.
INLINE void emit_probed(void* data, u64 pc, u32 mask) {
  Row row = {PROBE_KIND(pc)};
  bool has_box = row.kind == K_tensor_store || row.kind == K_tensor_reduce;
  u64 map = read_uniform_pair(PROBE_MAP(pc));
  if (row.kind != K_bulk_commit) row.first = uniform_operand(map);
  if (has_box) {
    row.second = uniform_operand(read_uniform(PROBE_FIRST(pc)));
    row.trailing = BOX_PIECES;
  }
  Cursor cursor = emit(data, pc, mask, row);
  if (!has_box || lane_id() != first_lane(mask)) return;
  int at[5] = {};
#pragma unroll 1
  for (u32 axis = PROBE_RANK(pc); axis > 0; axis--) {
    at[4] = at[3], at[3] = at[2], at[2] = at[1], at[1] = at[0];
    at[0] = read_uniform(PROBE_FIRST(pc) + axis);
  }
  write_box(cursor, map, at, PROBE_RANK(pc), PROBE_IM2COL(pc), 0);
}

INLINE bool is_state_passed(u64 pc) {
  constexpr u32 URZ = 63;
  return PROBE_FIRST(pc) == URZ;
}

INLINE bool skips_init(u64 pc, u32 predicates) {
  constexpr u32 PT = 7;
  u32 number = PROBE_MAP(pc) & 7, negated = PROBE_MAP(pc) >> 3;
  return (number == PT || predicates >> number & 1) != negated;
}

// An init writes the barrier's whole state, with the negated count in both words and the parity on top. Where a
// compiler keeps it in general registers, the probe passes its lower word, and the parity is even.
INLINE void read_initial_state(Row& row, u64 pc, u32 passed) {
  constexpr u32 COUNT = (1 << 20) - 1;
  u64 state = is_state_passed(pc) ? pair(passed, (passed >> 1 & COUNT) << 11) : read_uniform_pair(PROBE_FIRST(pc));
  u32 count = -(u32)(state >> 1) & COUNT;
  if (count != (-(u32)(state >> 43) & COUNT)) return;
  row.value = count;
  row.flags |= F_EXACT | F_PARITY_KNOWN | (state >> 63 ? F_PARITY_ODD : 0);
}

// A wgmma's four registers start at a multiple of four.
INLINE void read_descriptors(Row& row, u64 pc) {
  u32 first = PROBE_FIRST(pc);
  if (first % 4) return;
  u32 a[] = {read_uniform<4, 0>(first), read_uniform<4, 1>(first)};
  u32 b[] = {read_uniform<4, 2>(first), read_uniform<4, 3>(first)};
  auto layout = [](const u32(&words)[2]) { return words[0] >> 16 & 0x3fff | (words[1] & 0x3fff) << 14 | words[1] >> 30 << 28; };
  row.layouts = (u64)layout(b) << 30 | layout(a);
  row.base_offsets = (b[1] >> 17 & 7) << 3 | a[1] >> 17 & 7;
  row.flags |= F_EXACT;
}
