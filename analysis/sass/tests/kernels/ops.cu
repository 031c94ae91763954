// Every instruction that the decoder names, in each of its forms.
#include "ptx.cuh"

// A store between two fences keeps the compiler from merging them.
#define APART(text) PTX(text); PTX_IN("st.global.u32 [%0], 0;", "l"(g++))

KERNEL fences(int* g) {
  APART("fence.sc.cta;");
  APART("fence.acq_rel.cta;");
#if HOPPER
  APART("fence.sc.cluster;");
  APART("fence.acq_rel.cluster;");
#endif
  APART("fence.sc.gpu;");
  APART("fence.acq_rel.gpu;");
  APART("fence.sc.sys;");
  APART("fence.acq_rel.sys;");
}

#define LOAD(form) asm volatile(form ".u32 %0, [%1];" : "=r"(v) : "l"(g++) : "memory"); sum += v
#define STORE(form) PTX_IN(form ".u32 [%0], %1;", "l"(g++), "r"(sum))
#define ATOM(form) asm volatile(form ".u32 %0, [%1], %2;" : "=r"(v) : "l"(g++), "r"(sum) : "memory"); sum += v
#define EACH(qualifiers) LOAD("ld" qualifiers); STORE("st" qualifiers); ATOM("atom" qualifiers ".max"); STORE("red" qualifiers ".inc")

KERNEL accesses(int** pointers) {
  int *g = pointers[threadIdx.x], v, sum = 0;
  LOAD("ld.global"); LOAD("ld.global.nc"); LOAD("ld.global.ca"); LOAD("ld.global.cg"); LOAD("ld.global.cs");
  LOAD("ld.global.cv"); LOAD("ld.global.lu"); LOAD("ld.volatile.global"); LOAD("ld.mmio.relaxed.sys.global");
  LOAD("ld"); STORE("st"); STORE("st.global"); STORE("st.global.cg"); STORE("st.global.wt"); STORE("st.volatile");
  EACH(".relaxed.cta.global"); EACH(".relaxed.gpu.global"); EACH(".relaxed.sys.global");
  EACH(".relaxed.cta"); EACH(".relaxed.gpu"); EACH(".relaxed.sys");
#if HOPPER
  EACH(".relaxed.cluster.global");
#endif
  sum += atomicCAS(g, sum, 1) + atomicAdd((float*)g + 1, 2.f) + atomicAdd_block((double*)g + 1, 2.);
  atomicAdd((float*)g + 4, sum);
  sum += atomicCAS((int*)__cvta_global_to_generic((size_t)pointers[sum]), sum, 1);
  atomicAdd((float*)pointers + sum, sum);
  sum += atomicAdd((float*)pointers, sum) + atomicCAS((int*)pointers, sum, 3);
  LOAD("ld.acquire.gpu.global"); STORE("st.release.gpu.global");
}

KERNEL barriers(int* g, int id, int threads) {
  __shared__ int s[64];
  PTX("bar.sync 0;"); PTX("bar.arrive 1, 64;"); PTX("bar.sync 2, 64;");
  PTX_IN("bar.arrive %0, %1;", "r"(id), "r"(threads)); PTX_IN("bar.sync %0, %1;", "r"(id), "r"(threads));
  PTX_IN("bar.arrive %0, 64;", "r"(id)); PTX_IN("bar.sync 3, %0;", "r"(threads)); PTX_IN("bar.sync %0;", "r"(id));
  s[threadIdx.x] = __syncthreads_count(g[0]) + __syncthreads_or(g[1]);
  __syncwarp();
  g[2] = __shfl_xor_sync(~0u, atomicAdd(s + id, 1), 1) + atomicCAS(s + threads, 1, id) + __match_any_sync(id, threads);
}

#if __CUDA_ARCH__ >= 800
KERNEL copies(int* g, int bytes) {
  __shared__ __align__(16) int s[64];
  __shared__ uint64_t bar;
  uint32_t to = smem(s + 4 * threadIdx.x), b = smem(&bar);
  PTX_IN("mbarrier.init.shared.b64 [%0], 32;", "r"(b));
  PTX_IN("cp.async.ca.shared.global [%0], [%1], 4;", "r"(to), "l"(g));
  PTX_IN("cp.async.cg.shared.global [%0], [%1], 16;", "r"(to), "l"(g + threadIdx.x));
  PTX_IN("cp.async.cg.shared.global [%0], [%1], 16, %2;", "r"(to), "l"(g), "r"(bytes));
  PTX_IN("{ .reg .pred p; setp.eq.u32 p, %2, 7; cp.async.cg.shared.global [%0], [%1], 16, p; }", "r"(to), "l"(g), "r"(bytes));
  PTX("cp.async.commit_group;"); PTX("cp.async.wait_group 0;");
  PTX_IN("cp.async.mbarrier.arrive.shared.b64 [%0];", "r"(b));
  PTX_IN("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", "r"(b));
  PTX_IN("{ .reg .b64 t; .reg .pred p; mbarrier.arrive.shared.b64 t, [%0]; L: mbarrier.test_wait.shared.b64 p, [%0], t; @!p bra L; }", "r"(b));
}
#endif

__device__ __noinline__ int helper(int* g, int n) { __threadfence(); return g[n]; }

KERNEL branches(int* g, int n) {
  for (int i = 0; i < n; i++) {
    switch (g[i]) {
      case 0: g[1] = helper(g, i); break;
      case 1: __threadfence_block(); break;
      case 2: g[7] = n / g[3]; break;
      case 3: return;
      case 4: g[9] = __shfl_sync(n, i, 0); break;
      case 5: __trap();
      case 6: g[threadIdx.x] = helper(g, n); break;
    }
  }
  asm volatile("{ T: .branchtargets A, B, C; brx.idx %0, T; A: st.global.u32 [%1], 1; B: fence.sc.gpu; C: st.global.u32 [%1+4], 2; }" ::"r"(n), "l"(g) : "memory");
}

KERNEL diverged_shuffle(int* g, int n) {
  for (int i = threadIdx.x; i < n; i += 4) g[i] = __shfl_xor_sync(~0u, g[i], 4);
}

KERNEL butterflies(float* g, int lanes) {
  float v = g[threadIdx.x];
  v += __shfl_xor_sync(~0u, v, 16);
  v = fmaxf(v, __shfl_xor_sync(~0u, v, 2, 8));
  float theirs = __shfl_xor_sync(~0u, v, 4);
  if ((threadIdx.x ^ 4) < lanes) v += theirs;
  g[threadIdx.x] = v;
}

struct Fields { char flag; double scale; int unused[3], last; short table[4]; };
KERNEL some_fields(Fields fields, double* g) { g[threadIdx.x] = g[0] * fields.scale + (fields.flag + fields.last); }
KERNEL indexed_field(Fields fields, double* g) { g[0] = fields.table[threadIdx.x]; }

KERNEL images(int* g, cudaTextureObject_t texture, cudaSurfaceObject_t surface, float x) {
  g[0] = tex1Dfetch<int>(texture, threadIdx.x) + tex2D<float>(texture, x, x) + tex2Dgather<float4>(texture, x, x, 1).x;
  g[1] = tex2DGrad<float>(texture, x, x, {x, x}, {x, 2}) + surf2Dread<int>(surface, threadIdx.x, 1);
  surf2Dwrite(g[9], surface, 4, threadIdx.x);
  PTX_IN("sured.b.add.1d.u32.trap [%0, {%1}], %1;", "l"(surface), "r"(threadIdx.x));
  // Handles that differ by thread.
  g[2] = tex1Dfetch<int>(texture + g[threadIdx.x], 0) + surf1Dread<int>(surface + g[threadIdx.x], 0);
  surf1Dwrite(1, surface + g[threadIdx.x], 0);
}

#if __CUDA_ARCH__ == 1000
#define MULTIPLY(kind) \
  PTX_IN("{ .reg .pred p; setp.eq.u32 p, %0, 1; tcgen05.mma.cta_group::1.kind::" kind " [%0], %1, %1, %0, p; }", "r"(at), "l"(tile))

KERNEL tensor_memory(uint32_t at, uint64_t tile) {
  int v;
  asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];" : "=r"(v) : "r"(at));
  PTX_IN("tcgen05.st.sync.aligned.32x32b.x1.b32 [%0], {%1};", "r"(at), "r"(v));
  PTX_IN("tcgen05.cp.cta_group::1.128x256b [%0], %1;", "r"(at), "l"(tile));
  PTX_IN("tcgen05.shift.cta_group::1.down [%0];", "r"(at));
  MULTIPLY("f16"); MULTIPLY("i8"); MULTIPLY("f8f6f4");
}
#endif

#if HOPPER
KERNEL proxy_all() { PTX("fence.proxy.async;"); }
KERNEL proxy_global() { PTX("fence.proxy.async.global;"); }
KERNEL proxy_block() { PTX("fence.sc.gpu;"); PTX("fence.proxy.async.shared::cta;"); }

KERNEL proxies(int* g) {
  APART("fence.proxy.async;"); APART("fence.proxy.async.global;");
  APART("fence.proxy.async.shared::cta;"); APART("fence.proxy.async.shared::cluster;");
}

KERNEL other_fences(int* g) {
  APART("fence.mbarrier_init.release.cluster;"); APART("fence.proxy.alias;");
  APART("fence.proxy.tensormap::generic.release.gpu;");
  PTX_IN("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;", "l"(g));
  PTX_IN("prefetch.tensormap [%0];", "l"(g));
  APART("fence.acquire.sync_restrict::shared::cluster.cluster;"); APART("fence.release.sync_restrict::shared::cta.cluster;");
  APART("fence.acquire.gpu;"); APART("fence.release.gpu;");
  APART("griddepcontrol.launch_dependents;"); APART("griddepcontrol.wait;");
}

KERNEL cluster(int* g) {
  APART("barrier.cluster.arrive.aligned;"); APART("barrier.cluster.wait.aligned;");
  APART("barrier.cluster.arrive.relaxed.aligned;"); APART("barrier.cluster.wait.aligned;");
}

#define ON_BAR(text) PTX_IN(text, "r"(b), "r"(n)); PTX_IN("st.global.u32 [%0], 0;", "l"(g++))
#define WAIT(form) ON_BAR("{ .reg .pred p; L: mbarrier." form ".shared::cta.b64 p, [%0], %1; @!p bra L; }")

KERNEL mbarriers(int* g, int n) {
  __shared__ uint64_t bar[64];
  uint32_t b = smem(bar + threadIdx.x);
  ON_BAR("mbarrier.init.shared::cta.b64 [%0], %1;");
  ON_BAR("mbarrier.arrive.shared::cta.b64 _, [%0];");
  ON_BAR("mbarrier.arrive.relaxed.cta.shared::cta.b64 _, [%0];");
  ON_BAR("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];");
  ON_BAR("mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%0];");
  ON_BAR("mbarrier.arrive.shared::cluster.b64 _, [%0];");
  ON_BAR("mbarrier.arrive.shared::cta.b64 _, [%0], %1;");
  ON_BAR("mbarrier.arrive.noComplete.shared::cta.b64 _, [%0], %1;");
  ON_BAR("mbarrier.arrive_drop.shared::cta.b64 _, [%0];");
  ON_BAR("mbarrier.arrive_drop.shared::cta.b64 _, [%0], %1;");
  ON_BAR("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;");
  ON_BAR("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], 0;");
  ON_BAR("mbarrier.arrive.expect_tx.shared::cluster.b64 _, [%0], %1;");
  ON_BAR("mbarrier.arrive_drop.expect_tx.shared::cta.b64 _, [%0], %1;");
  ON_BAR("mbarrier.expect_tx.shared::cta.b64 [%0], %1;");
  ON_BAR("mbarrier.expect_tx.relaxed.cluster.shared::cluster.b64 [%0], %1;");
  ON_BAR("mbarrier.complete_tx.shared::cta.b64 [%0], %1;");
  WAIT("try_wait.parity"); WAIT("try_wait.parity.relaxed.cta"); WAIT("test_wait.parity.acquire.cluster");
  ON_BAR("mbarrier.inval.shared::cta.b64 [%0];");
}

KERNEL bulk(int* g, const void* map) {
  __shared__ __align__(128) int s[256];
  __shared__ uint64_t bar;
  uint32_t tile = smem(s), b = smem(&bar);
  PTX_IN("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 64, [%2];", "r"(tile), "l"(g), "r"(b));
  PTX_IN("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, 8}], [%2];", "r"(tile), "l"(map), "r"(b));
  PTX_IN("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1, {0, 8}], [%2], %3;", "r"(tile), "l"(map), "r"(b), "h"((uint16_t)3));
  PTX_IN("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 64, [%2], %3;", "r"(tile), "l"(g), "r"(b), "h"((uint16_t)3));
  PTX_IN("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {0, 8}];", "l"(map));
  PTX_IN("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 8}], [%1];", "l"(map), "r"(tile));
  PTX_IN("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {0, 8}], [%1];", "l"(map), "r"(tile));
  PTX("cp.async.bulk.commit_group;"); PTX("cp.async.bulk.wait_group 0;");
}

KERNEL count_of_each_lane(const uint32_t* counts) {
  __shared__ uint64_t bars[32];
  PTX_IN("mbarrier.init.shared.b64 [%0], %1;", "r"(smem(bars + threadIdx.x)), "r"(counts[threadIdx.x]));
}

KERNEL count_of_some_lanes(uint32_t* counts) {
  __shared__ uint64_t bar;
  uint32_t count = counts[threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 0) PTX_IN("mbarrier.init.shared.b64 [%0], %1;", "r"(smem(&bar)), "r"(count));
  __syncthreads();
  counts[threadIdx.x] = count + 1;
}
#endif

KERNEL matrices(const int* in) {
#if __CUDA_ARCH__ >= 900
  __shared__ __align__(16) int rows[3][32][4];
  auto row = [](int matrix) { return unsigned(__cvta_generic_to_shared(rows[matrix][threadIdx.x])); };
  asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};" ::"r"(row(0)), "r"(in[0]));
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};" ::"r"(row(1)), "r"(in[1]), "r"(in[2]));
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(row(2)), "r"(in[3]), "r"(in[4]), "r"(in[5]), "r"(in[6]));
#endif
}

KERNEL trees(float* values, int lanes) {
  float sum = values[threadIdx.x];
  sum += __shfl_down_sync(~0u, sum, 16);
  sum += __shfl_down_sync(~0u, sum, 4, 8);
  values[threadIdx.x] = sum;
  float theirs = __shfl_down_sync(~0u, sum, 2);
  if (threadIdx.x + 2 < lanes) sum += theirs;
  values[32 + threadIdx.x] = sum;
}
