// One patch for each kind of instruction that the Sanitizer API reports. `PATCH(N, ...)` serves
// instruction id N. `FULL` is 1 with library 13.5; an older one passes junk for the arguments it lacks.
// `RELEASE` is 1305 there. `PROBES` is 1 where a patch may be called by a probe: see `probes.cuh`.
// Callback data of zero marks a launch that is filtered out.

#define PATCH(id, ...) \
  extern "C" __device__ __noinline__ __attribute__((used)) int patch_##id(void* data, u64 pc, ##__VA_ARGS__)

// Runs `body` with the lanes that came in together, and lets them leave together.
template <class Body>
INLINE int record(void* data, Body body) {
  if (!data) return 0;
  u32 mask = __activemask();
  body(mask);
  __syncwarp(mask);
  return 0;
}

// For an instruction whose operands are the same in all lanes.
INLINE int uniform(void* data, u64 pc, const Row& row) {
  return record(data, [&](u32 mask) { emit(data, pc, mask, row); });
}

// For an instruction with an address for each lane. Lanes that differ in `key` get rows of their own.
template <class Key>
INLINE int per_lane(void* data, u64 pc, u64 address, Key key, Row row) {
  return record(data, [&](u32 all) {
    by_key(all, key, [&](u32 mask) {
      row.first = operand(mask, address);
      emit(data, pc, mask, row);
    });
  });
}

// ---- Blocks, calls and the heap ----

// The whole pc is the kernel's address, for when the host could not learn it.
PATCH(1) { return uniform(data, pc, {K_block_enter, uniform_operand(pc), shared_bytes()}); }
PATCH(2) { return uniform(data, pc, {K_block_exit}); }
PATCH(8) { return uniform(data, pc, {K_shuffle}); }
PATCH(9, u64 target, u32 flags) {
  return per_lane(data, pc, target, 0, {K_call, no_operand(), 0, flags & 1 ? F_UNALIGNED : 0});
}
PATCH(10) { return uniform(data, pc, {K_return}); }

INLINE int heap(void* data, u64 pc, u32 kind, void* address, u64 size) {
  Row row = {kind, no_operand(), (u32)min(size, 0xffffffffull)};
  row.takes_ticket = true;
  return per_lane(data, pc, (u64)address, row.size, row);
}
PATCH(11, void* address, u64 size) { return heap(data, pc, K_malloc, address, size); }
PATCH(18, void* address, u64 size) { return heap(data, pc, K_malloc, address, size); }
PATCH(12, void* address) { return heap(data, pc, K_free, address, 0); }

// ---- Loads, stores and atomics ----

enum { READ = 1, WRITE = 2, SYSTEM_ATOMIC = 4, PREFETCH = 8, BLOCK_SCOPES = 16 | 32, GPU_SCOPE = 64, SYSTEM_SCOPE = 128, REDUCTION = 256 };

// The kinds of a space's load, store and atomic follow one another.
INLINE int access(void* data, u64 pc, u32 load, u64 address, u32 size, u32 flags, const void* value) {
  // After the patch for a generic access, library 13.0 may run another space's too. That one's arguments
  // are junk, and the first's result of 0 is the low half of its data.
  if (!FULL && !(u32)(u64)data) return 0;
  return record(data, [&](u32 mask) {
    u32 how = flags & REDUCTION ? READ | WRITE : flags & (READ | WRITE);
    u32 scope = flags & (SYSTEM_ATOMIC | SYSTEM_SCOPE) ? 4 : flags & GPU_SCOPE ? 3 : flags & BLOCK_SCOPES ? 1 : 0;
    Row row = {flags & PREFETCH || !how ? K_prefetch : load + how - 1, operand(mask, address), size, scope};
    row.takes_ticket = load == K_global_load && (how == (READ | WRITE) || (how == WRITE && scope));
    if (load == K_local_load) {
      row.kind = min(row.kind, (u32)K_local_store);
    } else if (how == WRITE && value) {
      digest(row, mask, address, hash_value(control_of(data)->head.secret, value, size));
    } else if (how == READ && value && size <= 16) {
      row.value = *(const u32*)value;
    }
    emit(data, pc, mask, row);
  });
}
static_assert(K_global_atomic == K_global_load + 2 && K_shared_atomic == K_shared_load + 2 &&
              K_remote_atomic == K_remote_load + 2 && K_local_store == K_local_load + 1, "");

#define ACCESS(id, load, type) \
  PATCH(id, void* address, u32 size, u32 flags, const void* value) { \
    return access(data, pc, load, (type)(u64)address, size, flags, value); \
  }
ACCESS(3, K_global_load, u64)
ACCESS(4, K_shared_load, u32)
ACCESS(5, K_local_load, u32)
ACCESS(17, K_remote_load, u32)

PATCH(19, u32 address, u32 size, u32 flags, u32 count, const void* value) {
  return record(data, [&](u32 all) {
    // The library passes no values. A probe passes those of a store in place of the last four arguments.
    bool probed = PROBES && PROBE_PRESENT(pc);
    u32 matrices = probed ? PROBE_RANK(pc) : count;
    Row row = {probed || flags & WRITE ? (u32)K_matrix_store : (u32)K_matrix_load};
    u32 mask = matrices < 4 ? all & ((1u << 8 * matrices) - 1) : all;
    if (probed) {
      u32 hash = mix(control_of(data)->head.secret, size);
      if (matrices > 1) hash = mix(hash, flags);
      if (matrices > 2) hash = mix(mix(hash, count), (u64)value);
      // A row of a matrix holds the values of four lanes, so the digest covers the whole warp's.
      digest(row, all, mix(mask >> lane_id() & 1 ? address : 0, lane_id()), hash);
    }
    if (!(mask >> lane_id() & 1)) return;
    row.first = operand(mask, address);
    row.size = 16;
    emit(data, pc, mask, row);
  });
}
PATCH(20, void* address, u32 level) { return per_lane(data, pc, (u64)address, 0, {K_prefetch}); }
PATCH(28, u32 size) { return uniform(data, pc, {K_shared_resize, no_operand(), size}); }
PATCH(32, u32 address, u32 words) { return uniform(data, pc, {K_shared_fill, uniform_operand(address), 8 * words}); }

// ---- Warp, block and cluster barriers ----

PATCH(6, u32 index, u32 threads, u32 flags) {
  Row row = {!FULL || flags & 2 ? (u32)K_barrier_sync : (u32)K_barrier_arrive, no_operand(), 0, flags & 1 ? F_UNALIGNED : 0, threads};
  row.barrier = index;
  return record(data, [&](u32 all) { by_key(all, threads << 4 | index, [&](u32 mask) { emit(data, pc, mask, row); }); });
}
PATCH(7, u32 members) {
  return record(data, [&](u32 all) {
    by_key(all, members, [&](u32 mask) { emit(data, pc, mask, {K_syncwarp, no_operand(), 0, 0, members}); });
  });
}
PATCH(21) { return uniform(data, pc, {K_cluster_arrive}); }
PATCH(22) {
  if (RELEASE < 1300) uniform(data, pc, {K_cluster_wait_enter});
  return uniform(data, pc, {K_cluster_wait});
}
PATCH(40) { return uniform(data, pc, {K_cluster_wait_enter}); }

// ---- mbarriers ----

// The flags that tell the parity of a barrier's current phase. Another block's barrier cannot be asked.
INLINE u32 parity(u32 barrier) {
#if __CUDA_ARCH__ >= 900
  if (barrier >> 24 != cluster_rank()) return 0;
  u32 odd;
  asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
               : "=r"(odd) : "r"(barrier));
#else
  u32 odd;
  asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
               : "=r"(odd) : "r"(barrier));
#endif
  return F_PARITY_KNOWN | (odd ? F_PARITY_ODD : 0);
}

// Whether this instruction has already failed in the warp's current run of like failures. A wait that passes ends the run.
INLINE bool repeats_failure(void* data, u64 pc, u32 mask, u32 barrier, u32 flags, bool failed) {
  bool repeated = false;
  if (lane_id() == first_lane(mask)) {
    volatile u64* last = &control_of(data)->failed_waits[sm_id() % 256][warp_slot() % 64];
    u64 now = pair(mix(mix(mix(tag_of(data), grid_id()), block_index()), warp_index()), mix(mix(barrier * 0x9e3779b1u, mask), flags));
    // A loop may try at several places, so the low bits are a set of instructions.
    constexpr int PLACES = 23;
    u64 run = now * 0x9e3779b97f4a7c15ull >> PLACES, old = *last, place = 1ull << u32(pc / 16) % PLACES;
    old = old >> PLACES == run ? old : run << PLACES;
    repeated = failed && old & place;
    if (!repeated) *last = failed ? old | place : 0;
  }
  return __any_sync(mask, repeated);
}

INLINE int mbarrier(void* data, u64 pc, void* address, u32 action, u32 count, u32 passed, u32 flags, u32 peers) {
  enum { INIT = 1, ARRIVE = 2, DROP_NO_COMPLETE = 5, WAIT = 6, INVALIDATE = 7, COPY = 8, COPY_NOINC = 9, COMPLETE_TX = 10 };
  static_assert(K_mbarrier_drop_no_complete == K_mbarrier_arrive + DROP_NO_COMPLETE - ARRIVE, "");
  if (!data) return 0;
  u32 barrier = (u64)address;
  u32 probed = PROBES && PROBE_PRESENT(pc) ? PROBE_KIND(pc) : K_unrecovered;
  // An init may be passed the lower word of its state as `passed`, and the lane's predicates as `flags`.
  bool skips = false;
  if (probed == K_mbarrier_init && is_state_passed(pc)) skips = skips_init(pc, flags), flags = 0;
  Row row = {K_mbarrier_copy_notice, no_operand(), 8, 0, action == COPY_NOINC};
  if (action == INIT) row.kind = K_mbarrier_init;
  if (action == INVALIDATE) row.kind = K_mbarrier_invalidate;
  if (action == WAIT) row.kind = passed ? K_mbarrier_wait : K_mbarrier_wait_failed;
  if (action == COMPLETE_TX) row.kind = K_mbarrier_complete_tx, row.value = count;
  if (action >= ARRIVE && action <= DROP_NO_COMPLETE) {
    row.kind = K_mbarrier_arrive + action - ARRIVE;
    row.value = __CUDA_ARCH__ >= 900 || action > ARRIVE + 1 ? count : 1;
  }
  if (FULL) {
    row.flags = (flags & 1 ? F_UNIFORM : 0) | (flags & 4 ? F_PER_LANE : 0);
    row.peers = flags & 2 ? peers : 0;
  }
  // A probe passes bytes off as the count of an arrival. One that expects and arrives gets a row for each.
  u32 arrival = row.kind;
  if (probed == K_mbarrier_init && action == INIT) read_initial_state(row, pc, passed);
  if (probed == K_mbarrier_expect || probed == K_mbarrier_complete_tx) row.kind = probed;
  if (probed == K_mbarrier_arrive) row.kind = K_mbarrier_expect;
  return record(data, [&](u32 all) {
    by_key(all, skips ? 0 : pair(barrier, row.value << 6 | row.kind), [&](u32 mask) {
      if (skips) return;
      if (action != INIT && action != INVALIDATE) row.flags |= __shfl_sync(mask, parity(barrier), first_lane(mask));
      if (action == WAIT && repeats_failure(data, pc, mask, barrier, row.flags, !passed)) return;
      row.first = uniform_operand(barrier);
#pragma unroll 1
      for (bool more = probed == K_mbarrier_arrive;; more = false) {
        emit(data, pc, mask, row);
        if (!more) break;
        row.kind = arrival, row.value = 1, row.flags |= F_EXACT;
      }
    });
  });
}
PATCH(39, void* address, u32 action, u32 count, u32 passed, u32 flags, u32 peers) {
  return mbarrier(data, pc, address, action, count, passed, flags, peers);
}
#if RELEASE < 1209
PATCH(13, void* address, u32 action, u32 count) { return mbarrier(data, pc, address, action, count, 1, 0, 0); }
#endif

// ---- Asynchronous copies ----

PATCH(14, void* from, u32 to, u32 size, u32 zeros) {
  // A copy that reads nothing has no source, and no count of zeros either.
  zeros = !from ? size : FULL ? zeros : 0;
  return record(data, [&](u32 all) {
    by_key(all, zeros, [&](u32 mask) {
      emit(data, pc, mask, {K_copy_async, operand(mask, to), size, 0, zeros, operand(mask, (u64)from)});
    });
  });
}
PATCH(15) { return uniform(data, pc, {K_pipeline_commit}); }
PATCH(16, u32 groups) { return uniform(data, pc, {K_pipeline_wait, no_operand(), 0, 0, groups}); }
PATCH(34, u32 barrier) { return per_lane(data, pc, barrier, barrier, {K_copy_async_arrive, no_operand(), 8}); }

INLINE int async_store(void* data, u64 pc, u32 kind, u32 address, u32 barrier, u32 size) {
  return per_lane(data, pc, address, barrier, {kind, no_operand(), size, 0, 0, no_operand(), barrier});
}
PATCH(26, u32 address, u32 barrier, void* value, u32 size) { return async_store(data, pc, K_async_store, address, barrier, size); }
PATCH(27, u32 address, u32 barrier, u32 size) { return async_store(data, pc, K_async_reduce, address, barrier, size); }

// Bulk instructions count in units of 16 bytes, and pack a mask above the count.
INLINE Row bulk(u32 kind, u64 to, u64 from, u32 units, u32 barrier = 0) {
  return {kind, uniform_operand(to), 16 * (units & 0xffff), 0, 0, uniform_operand(from), barrier};
}
PATCH(30, u64 from, u32 to, u32 barrier, u32 packed, u32 multicast) {
  if (PROBES && PROBE_PRESENT(pc)) return record(data, [&](u32 mask) { emit_probed(data, pc, mask); });
  Row row = bulk(K_bulk_load, to, from, packed, barrier);
  row.peers = multicast ? packed >> 16 : 0;
  return uniform(data, pc, row);
}
PATCH(35, u64 to, u32 from, u32 packed, u32 masked) {
  Row row = bulk(K_bulk_store, to, from, packed);
  row.value = FULL && masked ? packed >> 16 : 0;
  return uniform(data, pc, row);
}
PATCH(36, u32 from, u32 to, u32 barrier, u32 units) { return uniform(data, pc, bulk(K_bulk_copy_shared, to, from, units, barrier)); }
PATCH(37, u64 to, u32 from, u32 units) { return uniform(data, pc, bulk(K_bulk_reduce, to, from, units)); }
PATCH(38, u32 from, u32 to, u32 barrier, u32 units) { return uniform(data, pc, bulk(K_bulk_reduce_shared, to, from, units, barrier)); }

// ---- Tensor cores ----

PATCH(23, u32 a, u32 a_size, u32 b, u32 b_size, u32 flags, u32 lanes) {
  u32 marks = (flags & 1 ? F_COMMITS : 0) | (lanes ? 0 : F_SKIPPED);
  Row row = {K_wgmma, uniform_operand(a_size ? a : 0), a_size, marks, b_size, uniform_operand(b)};
  if (PROBES && PROBE_PRESENT(pc)) read_descriptors(row, pc);
  return uniform(data, pc, row);
}
PATCH(24, u32 groups, u32 lanes) { return uniform(data, pc, {K_wgmma_wait, no_operand(), 0, 0, groups}); }
PATCH(25, u32 lanes) { return uniform(data, pc, {K_wgmma_fence}); }
PATCH(31, u32 barrier, u32 multicast, u32 peers) {
  return uniform(data, pc, {K_tensor_core_commit, no_operand(), 0, 0, 0, no_operand(), barrier, multicast ? peers : 0});
}

#if FULL
PATCH(43, u64 map, u32 to, u32 barrier, int x0, int x1, int x2, int x3, int x4, u32 rank, u32 multicast, u32 packed, u32 mode) {
  Row row = {K_tensor_load, uniform_operand(to), 0, 0, 0, uniform_operand(map), barrier, multicast ? packed >> 16 : 0};
  row.trailing = BOX_PIECES;
  return record(data, [&](u32 mask) {
    Cursor cursor = emit(data, pc, mask, row);
    if (lane_id() == first_lane(mask)) write_box(cursor, map, {x0, x1, x2, x3, x4}, rank, mode, packed & 0xffff);
  });
}
PATCH(45, u32 flags) {
  enum { CLUSTER = 16, ORDERS_WRITES = 64 };
  u32 marks = (flags & CLUSTER ? F_COVERS_CLUSTER : 0) | (flags & ORDERS_WRITES ? 0 : F_READS_ONLY);
  return uniform(data, pc, {K_proxy_fence, no_operand(), 0, marks});
}
PATCH(46, u32 size, u32 mode) { return uniform(data, pc, {K_shared_resize, no_operand(), size}); }
PATCH(47, u32 address, u32 barrier, u32 flags) {
  return uniform(data, pc, {K_launch_control, uniform_operand(address), 16, 0, 0, no_operand(), barrier, flags & 1 ? 0xffffu : 0});
}
#endif
