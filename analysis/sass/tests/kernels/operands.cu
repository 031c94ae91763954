// Counts and bytes of mbarriers. A kernel that takes `a` and `b` has them at offsets 0 and 4 of its parameters.
#include "ptx.cuh"

__shared__ uint64_t bars[32];

#define INIT(index, count) PTX_IN("mbarrier.init.shared.b64 [%0], %1;", "r"(smem(bars + (index))), "r"(uint32_t(count)))
#define EXPECT(bytes) PTX_IN("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;", "r"(smem(bars)), "r"(uint32_t(bytes)))
#define BYTES(name, bytes) KERNEL name(int a, int b) { EXPECT(bytes); }

KERNEL count_fixed() { if (threadIdx.x == 0) INIT(0, 33); __syncthreads(); }
KERNEL count_of_block() { if (threadIdx.x == 0) INIT(0, blockDim.x * blockDim.y * blockDim.z); __syncthreads(); }
KERNEL count_of_param(int a, int b) { if (threadIdx.x == 0) INIT(0, a / 32 + b); __syncthreads(); }
KERNEL count_per_lane() { if (threadIdx.x < 4) INIT(threadIdx.x, 7); __syncthreads(); }
KERNEL count_loaded(int* g) { INIT(0, *g); }
KERNEL count_varies(int a) {
#pragma unroll 1
  for (int i = 0; i < a; i++) INIT(i, i + 1);
}

#if HOPPER
BYTES(fixed, 4096)
BYTES(tail, 4 * min(128, a - int(blockIdx.x) * 128))
BYTES(largest, max(a, b) + max(unsigned(a), unsigned(b)))
BYTES(chosen, a < b ? 64 * gridDim.y : blockIdx.z + 5)
BYTES(divided, a / 7 + unsigned(b) % 12)
BYTES(shifted, (a >> (b & 7)) ^ (unsigned(b) << 3) ^ (unsigned(a) >> 9) ^ (a << (b & 3)))
BYTES(logic, (a & ~b | 0x30) - b)
BYTES(wide, (int64_t(a) * b + 0x1ffffffffll) >> 20)
BYTES(permuted, __byte_perm(a, b, 0x0541) + short(a) + uint8_t(b))
BYTES(of_thread, threadIdx.x * 16 + threadIdx.y)

KERNEL of_cluster() {
  uint32_t rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  EXPECT(rank * 16);
}

KERNEL of_cluster_shape() {
  uint32_t x, all;
  asm("mov.u32 %0, %%cluster_nctaid.x; mov.u32 %1, %%cluster_nctarank;" : "=r"(x), "=r"(all));
  EXPECT(x * 100 + all);
}

KERNEL narrow(uint8_t a, int8_t b, short c) { EXPECT(a + b * c); }
KERNEL lone(int a) { PTX_IN("mbarrier.expect_tx.shared.b64 [%0], %1;", "r"(smem(bars)), "r"(a * 2)); }
KERNEL loaded(int* g) { EXPECT(*g); }

KERNEL branched(int a, int b, int* g) {
  int bytes = 16;
  if (a > b) {
#pragma unroll
    for (int i = 0; i < 24; i++) PTX_IN("st.volatile.global.u32 [%0], 0;", "l"(g + i));
    asm volatile("mov.u32 %0, 48;" : "=r"(bytes));
  }
  EXPECT(bytes);
}

KERNEL branched_early(int a, int b, int* g) {
  int bytes;
  if (a > b) {
#pragma unroll
    for (int i = 0; i < 24; i++) PTX_IN("st.volatile.global.u32 [%0], 0;", "l"(g + i));
    asm volatile("ld.volatile.global.u32 %0, [%1];" : "=r"(bytes) : "l"(g));
  } else {
#pragma unroll
    for (int i = 0; i < 24; i++) PTX_IN("st.volatile.global.u32 [%0], 1;", "l"(g + i));
    asm volatile("mov.u32 %0, 48;" : "=r"(bytes));
  }
  while (*(volatile int*)g) {}
  EXPECT(bytes);
}

KERNEL invariant(int a, int b) {
#pragma unroll 1
  for (int i = 0; i < a; i++) if (threadIdx.x == i) EXPECT(b * 8);
}

KERNEL varies(int a) {
#pragma unroll 1
  for (int i = 0; i < a; i++) EXPECT(i == 3 ? 32 : 64);
}

KERNEL from_last_trip(int a, int b) {
  int bytes = 16;
#pragma unroll 1
  for (int i = 0; i < a; i++) {
    if (i & 1) EXPECT(bytes);
    else bytes += b;
  }
}
#endif
