// More wrappers in the manner of ptx.cuh: pipeline state, clusters, swizzled tiles and dependent launch.
#pragma once
#include <cuda_fp16.h>

#include "case.cuh"
#include "ptx.cuh"

// ---- Pipelines ----

// A position in a ring of stages. A producer starts on parity 1, so that its first lap passes at once.
template <int Stages>
struct Ring {
  int stage = 0, parity = 0;
  PTX void advance() {
    if (++stage < Stages) return;
    stage = 0;
    parity ^= 1;
  }
};

// A faulty variant gives up after about 50 ms, so that it ends under any schedule. A correct one never does.
template <bool MayGiveUp, bool ClusterScope = false>
PTX void stage_wait(uint64_t* bar, int parity) {
  long long end = clock64() + 100000000ll;
  while (!(ClusterScope ? mbar_try_wait_cluster(bar, parity) : mbar_try_wait(bar, parity))) {
    if (!MayGiveUp) continue;
    if (clock64() > end) return;
    __nanosleep(10000);
  }
}

// ---- Clusters ----

// The address, in the block of this rank, of what `local` points to in this block.
PTX uint32_t smem_of_rank(const void* local, int rank) {
  uint32_t address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(smem(local)), "r"(rank));
  return address;
}
PTX void mbar_arrive_at_rank(uint64_t* bar, int rank) {
  asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];"
               ::"r"(smem_of_rank(bar, rank)) : "memory");
}
PTX void st_async(int* to, int value, uint64_t* bar, int rank) {
  asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
               ::"r"(smem_of_rank(to, rank)), "r"(value), "r"(smem_of_rank(bar, rank)) : "memory");
}

// ---- Programmatic dependent launch ----

PTX void launch_dependents() { asm volatile("griddepcontrol.launch_dependents;" ::: "memory"); }
PTX void wait_for_prerequisites() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

// ---- The driver API, without linking to it ----

#define DRIVER(function) reinterpret_cast<decltype(&function)>(driver_entry_point(#function))

#define CHECK_DRIVER(call)                                                       \
  do {                                                                           \
    CUresult status_ = (call);                                                   \
    if (status_ != CUDA_SUCCESS) {                                               \
      fprintf(stderr, "%s:%d: CUresult %d\n", __FILE__, __LINE__, int(status_)); \
      exit(3);                                                                   \
    }                                                                            \
  } while (0)

inline void* driver_entry_point(const char* name) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found;
  CHECK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, &found));
  if (found != cudaDriverEntryPointSuccess) {
    fprintf(stderr, "the driver has no %s\n", name);
    exit(3);
  }
  return function;
}

// ---- Tiles with the 128-byte swizzle ----

constexpr int kSwizzledColumns = 128 / sizeof(__half);

// A map of a dense row-major matrix of half, copied in boxes of kSwizzledColumns columns.
inline CUtensorMap tensor_map_swizzled(__half* matrix, int rows, int columns, int box_rows) {
  cuuint64_t size[] = {cuuint64_t(columns), cuuint64_t(rows)}, pitch[] = {columns * sizeof(__half)};
  cuuint32_t box[] = {kSwizzledColumns, cuuint32_t(box_rows)}, step[] = {1, 1};
  CUtensorMap map;
  CHECK_DRIVER(DRIVER(cuTensorMapEncodeTiled)(
      &map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, matrix, size, pitch, box, step, CU_TENSOR_MAP_INTERLEAVE_NONE,
      CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

// A K-major operand in such a box, which is aligned to 1024 bytes. `start` lies in the first row of a
// group of eight, and the groups lie 1024 bytes apart.
PTX uint64_t wgmma_descriptor_swizzled(const void* start) {
  return (smem(start) & 0x3ffff) >> 4 | uint64_t(1) << 16 | uint64_t(1024 >> 4) << 32 | uint64_t(1) << 62;
}

// Where d[i] of thread t of a warpgroup lies in the result of wgmma_m64n8k16.
PTX int accumulator_row(int t, int i) { return t / 32 * 16 + t % 32 / 4 + i / 2 * 8; }
PTX int accumulator_column(int t, int i) { return t % 4 * 2 + i % 2; }
