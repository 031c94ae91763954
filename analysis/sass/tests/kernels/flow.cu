// Kernels for `between` and `polls`. A kernel's nth strong access is its mark n in the tests.
#include "ptx.cuh"

#define MARK(n) PTX_IN("st.volatile.global.u32 [%0 + 0x" #n "00], 0;", "l"(g))

KERNEL straight(int* g) {
  PTX("fence.acq_rel.cta;");
  MARK(1);
  PTX("fence.sc.gpu;");
  MARK(2);
  MARK(3);
  PTX("bar.arrive 1, 64;");
  MARK(4);
}

KERNEL optional(int* g, int n) {
  MARK(1);
  if (threadIdx.x == n) PTX("fence.sc.cta;");
  MARK(2);
}

KERNEL alternatives(int* g, int n) {
  MARK(1);
  if (threadIdx.x == n) {
    PTX("fence.sc.sys;");
#pragma unroll 1
    for (int i = 0; i < n; i++) __nanosleep(i);
    MARK(2);
  }
  MARK(3);
}

KERNEL released(int* g) {
  MARK(1);
  PTX_IN("red.release.gpu.global.add.u32 [%0 + 0x200], 1;", "l"(g));
}

#if HOPPER
KERNEL bulk_store(int* g, const void* map) {
  PTX("fence.proxy.async.shared::cta;");
  PTX_IN("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {0}], [%1];", "l"(map), "r"(1024));
  PTX("cp.async.bulk.commit_group;");
  PTX("griddepcontrol.wait;");
  MARK(1);
}
#endif

KERNEL looped(int* g, int n) {
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    PTX("fence.sc.cta;");
    MARK(1);
    PTX("fence.acq_rel.sys;");
  }
}

#define FLAGS                        \
  __shared__ volatile int flags[64]; \
  flags[threadIdx.x] = g[0];         \
  __syncthreads()

KERNEL spin(int* g) { FLAGS; while (flags[1] == 0) {} g[1] = 1; }
KERNEL spin_sleeping(int* g, int n) { FLAGS; while (flags[n] < n) __nanosleep(20); g[1] = 1; }
KERNEL spin_on_two(int* g) { FLAGS; while (flags[1] == 0 || (flags[5] & 4)) {} g[1] = 1; }
KERNEL spin_voting(int* g) { FLAGS; while (__any_sync(~0u, flags[threadIdx.x ^ 1] == 0)) {} g[1] = 1; }
KERNEL spin_generic(volatile int** g) { volatile int* flag = g[0]; __builtin_assume(!__isGlobal((void*)flag)); while (*flag != 3) {} g[1] = 0; }
KERNEL spin_bounded(int* g, int n) { FLAGS; for (int i = 0; i < n && flags[1] == 0; i++) __nanosleep(20); g[1] = 1; }
KERNEL spin_then_read(int* g) { FLAGS; while (flags[1] == 0) {} g[1] = flags[2]; }
KERNEL spin_per_stage(int* g, int n) {
  FLAGS;
#pragma unroll 1
  for (int i = 0; i < n; i++) {
    while (flags[i & 3] < i) __nanosleep(20);
    g[i] = 1;
  }
}

KERNEL search(int* g) { FLAGS; int i = 0; while (flags[i] != 0) i++; g[1] = i; }
KERNEL chase(int* g) { FLAGS; int i = 1; while (i != 0) i = flags[i]; g[1] = i; }
KERNEL sum(int* g, int n) { FLAGS; int s = 0; for (int i = 0; i < n; i++) s += flags[1]; g[1] = s; }
KERNEL storing(int* g) { FLAGS; while (flags[1] == 0) flags[2] = 1; g[1] = 1; }
KERNEL converging(int* g) { FLAGS; while (flags[1] == 0) __syncthreads(); g[1] = 1; }

// Atomics that are loops of compare-and-swap, and a load that gives only the new value.
KERNEL exchange_shared(float* g) { __shared__ float sum[32]; atomicAdd(&sum[threadIdx.x % 3], 1.f); __syncthreads(); g[0] = sum[1]; }
KERNEL exchange_global(int* g) {
  for (int seen = g[threadIdx.x % 3], old = ~seen; old != seen;) old = seen, seen = atomicCAS(&g[threadIdx.x % 3], old, old * 3 + 1);
}
KERNEL exchange_other(int* g) { atomicCAS(g, 0, g[threadIdx.x + 1]); }
