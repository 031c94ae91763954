// Writes one row for a warp's instruction. `wire/src/row.rs` describes the row and defines its constants.
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;

#define INLINE static __device__ __forceinline__
#define SPECIAL(type, name, text, constraint) \
  INLINE type name() { type value; asm volatile(text : constraint(value)); return value; }
SPECIAL(u32, lane_id, "mov.u32 %0, %%laneid;", "=r")
SPECIAL(u32, lanes_below, "mov.u32 %0, %%lanemask_lt;", "=r")
SPECIAL(u32, sm_id, "mov.u32 %0, %%smid;", "=r")
SPECIAL(u32, warp_slot, "mov.u32 %0, %%warpid;", "=r")
SPECIAL(u32, shared_bytes, "mov.u32 %0, %%total_smem_size;", "=r")
SPECIAL(u64, grid_id, "mov.u64 %0, %%gridid;", "=l")
#if __CUDA_ARCH__ >= 900
SPECIAL(u32, cluster_rank, "mov.u32 %0, %%cluster_ctarank;", "=r")
SPECIAL(u32, cluster_x, "mov.u32 %0, %%clusterid.x;", "=r")
SPECIAL(u32, cluster_y, "mov.u32 %0, %%clusterid.y;", "=r")
SPECIAL(u32, cluster_z, "mov.u32 %0, %%clusterid.z;", "=r")
#else
INLINE u32 cluster_rank() { return 0; }
INLINE u32 cluster_x() { return blockIdx.x; }
INLINE u32 cluster_y() { return blockIdx.y; }
INLINE u32 cluster_z() { return blockIdx.z; }
#endif

// `wire/src/rings.rs` fills in the head.
struct Control {
  struct {
    u64 shared;
    u32 secret, log_pieces;
  } head;
  alignas(128) u32 ticket;
  // How far each ring is reserved, and how far it was known to be read when the host was last asked.
  struct alignas(128) {
    u64 reserved, read;
  } rings[RINGS];
  // For each warp slot of each SM, a hash of the mbarrier wait that it failed last.
  u64 failed_waits[256][64];
};
static_assert(sizeof(Control::head) == CONTROL_HEAD_BYTES && sizeof(Control) <= CONTROL_BYTES, "");

INLINE Control* control_of(void* data) {
  return (Control*)__cvta_global_to_generic(((u64)data & ((1ull << CONTROL_BITS) - 1)) * CONTROL_BYTES);
}
INLINE u32 tag_of(void* data) { return (u64)data >> CONTROL_BITS; }
INLINE u32 block_index() { return blockIdx.x + gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z); }
INLINE u32 warp_index() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) / 32; }
INLINE u32 first_lane(u32 mask) { return __ffs(mask) - 1; }
INLINE bool fits(i64 value, int bits) { return (u64)(value + (1ll << (bits - 1))) < 1ull << bits; }

#define FIELD(name, value) (((u64)(value) & ((1ull << name##_BITS) - 1)) << name##_SHIFT)
#define PUT(words, name, value) words[name##_WORD] |= FIELD(name, value)

// One address for each lane, in the smallest form that holds them all.
struct Operand {
  u64 word;  // The same in all lanes.
  u64 own;   // This lane's offset; its address in the wide form; a word of the steps in a tile.

  __device__ __forceinline__ u32 form() const { return word >> FORM_SHIFT; }
  __device__ __forceinline__ bool tiled() const { return form() && (word & FIELD(STRIDE, TILED)); }
  __device__ __forceinline__ u32 pieces() const { return tiled() ? 1 : form() ? 2 << form() : 0; }
  // Whether no two lanes can share an address.
  __device__ __forceinline__ bool spread() const { return !form() && (word & FIELD(STRIDE, ~0u)); }
};

INLINE Operand no_operand() { return {FIELD(STRIDE, NO_ADDRESS), 0}; }
INLINE Operand uniform_operand(u64 address) { return {FIELD(ADDRESS, address), 0}; }

INLINE Operand operand(u32 mask, u64 address) {
  u32 lead = first_lane(mask);
  u64 base = __shfl_sync(mask, address, lead);
  if (base >> ADDRESS_BITS) return {FIELD(FORM, FORM_WIDE), address};
  i64 offset = address - base;
  int stride = __shfl_sync(mask, (int)offset, mask >> lead & 2 ? lead + 1 : lead);
  bool even = offset == (i64)stride * (int)(lane_id() - lead) && abs(stride) < NO_ADDRESS && stride != 1 << 31;
  if (__all_sync(mask, even)) return {base | FIELD(STRIDE, stride), 0};
  if ((mask & 3) == 3) {
    // Lane 0 keeps the low word of the steps, and lane 1 the high one.
    u64 steps = 0;
    int sum = 0;
#pragma unroll
    for (int bit = 0; bit < 5; bit++) {
      int step = __shfl_sync(mask, (int)offset, mask >> (1 << bit) & 1 ? 1 << bit : 0);
      step = step << (32 - STEP_BITS) >> (32 - STEP_BITS);
      sum += lane_id() >> bit & 1 ? step : 0;
      u64 field = step & ((1u << STEP_BITS) - 1);
      int at = bit * STEP_BITS;
      u64 low = at < 64 ? field << at % 64 : 0, high = at >= 64 ? field << at % 64 : field >> 1 >> (63 - at % 64);
      steps |= lane_id() ? high : low;
    }
    if (__all_sync(mask, offset == sum)) return {base | FIELD(FORM, FORM_NARROW) | FIELD(STRIDE, TILED), steps};
  }
  if (mask == ~0u && __all_sync(mask, fits(offset, 15))) return {base | FIELD(FORM, FORM_NARROW), (u64)offset};
  if (__all_sync(mask, fits(offset, 31))) return {base | FIELD(FORM, FORM_MEDIUM), (u64)offset};
  return {FIELD(FORM, FORM_WIDE), address};
}

// The columns of an event. All but the operands must be the same in every lane.
struct Row {
  u32 kind;
  Operand first = no_operand();
  u32 size = 0, flags = 0, value = 0;
  Operand second = no_operand();
  u32 barrier = 0, peers = 0;
  bool takes_ticket = false;
  u32 base_offsets = 0;
  u64 layouts = 0;
  u32 trailing = 0;  // Pieces that the caller writes after the row.
};

// A place in a ring, the same in all lanes of the mask.
struct Cursor {
  u64 ring;
  u32 position, log_pieces;

  __device__ __forceinline__ void store(u32 index, u64 first, u64 second) const {
    u32 at = position + index;
    second = second & ~(1ull << 63) | (u64)(~at >> log_pieces) << 63;
    asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};"
                 ::"l"(ring + 16ull * (at & ((1u << log_pieces) - 1))), "l"(first), "l"(second));
  }
};

// Waits until the host has read enough for the pieces up to `end` to fit. Of all the warps that wait
// on a ring only the first in line asks the host; the others watch what it learns.
INLINE void await_room(Control* control, u32 ring, u64 start, u64 end, u64 read) {
  volatile u64* known = &control->rings[ring].read;
  u64 capacity = 1ull << control->head.log_pieces;
  for (; end > read + capacity; read = *known) {
    if (start <= read + capacity) {
      u64 told = ((volatile u64*)control->head.shared)[ring * LINE_WORDS];
      if (told > read) {
        atomicMax((u64*)known, told);
        continue;
      }
    }
    __nanosleep(2000);
  }
}

INLINE u64 pair(u32 low, u32 high) { return (u64)high << 32 | low; }

// The active lanes share the work, so that a full warp writes all the offsets with one store.
INLINE void write_offsets(Cursor& cursor, u32 mask, const Operand& operand) {
  u32 form = operand.form(), pieces = operand.pieces(), rank = __popc(mask & lanes_below());
  if (!form) return;
  if (operand.tiled()) {
    u64 second = __shfl_sync(mask, operand.own, 1);
    if (rank == 0) cursor.store(0, operand.own, second);
    cursor.position += 1;
    return;
  }
  u32 low = operand.own, high = operand.own >> 32, step = form == FORM_NARROW ? 2 : 1;
  if (form == FORM_NARROW) low = low & 0xffff | __shfl_down_sync(mask, low, 1) << 16;
#pragma unroll 1
  for (u32 piece = rank; piece - rank < pieces; piece += __popc(mask)) {
    u32 from = piece * (32 / 4) >> (form - 1);
    bool wide = form == FORM_WIDE;
    u32 a = __shfl_sync(mask, low, from);
    u32 b = __shfl_sync(mask, wide ? high : low, wide ? from : from + step);
    u32 c = __shfl_sync(mask, low, wide ? from + 1 : from + 2 * step);
    u32 d = __shfl_sync(mask, wide ? high : low, wide ? from + 1 : from + 3 * step);
    if (piece < pieces) cursor.store(piece, pair(a, b), pair(c, d));
  }
  cursor.position += pieces;
}

// Writes a row, and returns the place of its trailing pieces.
INLINE Cursor emit(void* data, u64 pc, u32 mask, const Row& row) {
  Control* control = control_of(data);
  bool is_long = row.second.word != no_operand().word || row.barrier || row.peers || row.trailing ||
                 row.size > 64 || (row.size & (row.size - 1)) || !fits((int)row.value, SHORT_VALUE_BITS);
  u32 header = is_long ? 4 : 2, lead = first_lane(mask), rank = __popc(mask & lanes_below());
  u32 ring = (cluster_x() + 13 * cluster_y() + 7 * cluster_z() + 11 * (tag_of(data) + (u32)grid_id())) % RINGS;

  u32 position = 0, ticket = 0;
  if (rank == 0) {
    u32 pieces = header + row.first.pieces() + row.second.pieces() + row.trailing;
    u64 read = *(volatile u64*)&control->rings[ring].read;
    ticket = row.takes_ticket ? atomicAdd(&control->ticket, 1) + 1 : *(volatile u32*)&control->ticket;
    u64 start = atomicAdd(&control->rings[ring].reserved, (u64)pieces);
    await_room(control, ring, start, start + pieces, read);
    position = start;
  }
  u32 log_pieces = control->head.log_pieces;
  Cursor cursor = {control->head.shared + RINGS * LINE_WORDS * 8 + ((u64)ring * 16 << log_pieces),
                   __shfl_sync(mask, position, lead), log_pieces};

  u64 words[8] = {};
  PUT(words, MASK, mask);
  PUT(words, BLOCK, block_index());
  PUT(words, PC, pc / 16);
  PUT(words, TAG, tag_of(data));
  PUT(words, KIND, row.kind);
  PUT(words, WARP, warp_index());
  PUT(words, SHORT_SIZE, __ffs(row.size));
  PUT(words, LONG, is_long);
  PUT(words, TICKET, __shfl_sync(mask, ticket, lead));
  PUT(words, GRID, grid_id());
  PUT(words, SHORT_VALUE, row.value);
  PUT(words, FLAGS, row.flags);
  PUT(words, SIZE, row.size);
  PUT(words, PEERS, row.peers);
  PUT(words, BASE_OFFSETS, row.base_offsets);
  PUT(words, LAYOUTS, row.layouts);
  PUT(words, VALUE, row.value);
  PUT(words, BARRIER, row.barrier);
  words[2 * OPERAND_PIECE] = row.first.word;
  words[2 * OPERAND2_PIECE] = row.second.word;
  // Neighbouring lanes write neighbouring pieces, which then cross the bus together.
#pragma unroll 1
  for (u32 piece = rank; piece < header; piece += __popc(mask)) {
    bool odd = piece & 1, late = is_long && (piece & 2);
    cursor.store(piece, late ? (odd ? words[6] : words[4]) : (odd ? words[2] : words[0]),
                 late ? (odd ? words[7] : words[5]) : (odd ? words[3] : words[1]));
  }
  cursor.position += header;
  write_offsets(cursor, mask, row.first);
  write_offsets(cursor, mask, row.second);
  return cursor;
}

// Calls `body` once for each set of lanes that agree on `key`, with their mask.
template <class Key, class Body>
INLINE void by_key(u32 mask, Key key, Body body) {
#pragma unroll 1
  for (u32 left = mask; left;) {
    u32 group = __ballot_sync(mask, key == __shfl_sync(mask, key, first_lane(left)));
    if (group >> lane_id() & 1) body(group);
    left &= ~group;
  }
}
