// family: none
// idiom: two blocks give each other a copy, a bulk reduction, an asynchronous reduction and an atomic, and add the results to global memory in bulk.
#include "arrays.cuh"
#include "hopper.cuh"

constexpr int kThreads = 32, kBytes = kThreads * sizeof(int);

#define TO_PEER(operation, to, suffix)                                                                                   \
  asm volatile(operation ".shared::cluster.shared::cta.mbarrier::complete_tx::bytes" suffix " [%0], [%1], %2, [%3];"     \
               ::"r"(smem_of_rank(to, peer)), "r"(smem(own)), "n"(kBytes), "r"(smem_of_rank(&landed, peer)) : "memory")

PTX void cluster_sync() { asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory"); }

__global__ void __cluster_dims__(2) exchange(const int* in, int* out) {
  __shared__ __align__(128) int own[kThreads], copied[kThreads], summed[kThreads], pushed[kThreads], counted[kThreads];
  __shared__ uint64_t landed;
  int t = threadIdx.x, peer = blockIdx.x ^ 1;
  asm volatile("prefetch.global.L2 [%0];" ::"l"(in + t));
  own[t] = in[blockIdx.x * kThreads + t];
  summed[t] = pushed[t] = counted[t] = 0;
  if (t == 0) mbar_init(&landed, 1);
  fence_mbar_init();
  cluster_sync();

  if (t == 0) {
    mbar_arrive_expect_tx(&landed, 3 * kBytes);
    TO_PEER("cp.async.bulk", copied, "");
    TO_PEER("cp.reduce.async.bulk", summed, ".add.s32");
  }
  asm volatile("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.s32 [%0], %1, [%2];"
               ::"r"(smem_of_rank(&pushed[t], peer)), "r"(own[t]), "r"(smem_of_rank(&landed, peer)) : "memory");
  atomicAdd(static_cast<int*>(__cluster_map_shared_rank(&counted[t], peer)), own[t]);
  while (!mbar_try_wait_cluster(&landed, 0)) {}
  cluster_sync();

  counted[t] += copied[t] + summed[t] + pushed[t];
  fence_proxy_async();
  __syncthreads();
  if (t != 0) return;
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.s32 [%0], [%1], %2;"
               ::"l"(out), "r"(smem(counted)), "n"(kBytes) : "memory");
  bulk_commit();
  bulk_wait<0>();
}

int main(int argc, char** argv) {
  wants_bug(argc, argv);
  Array<int> in(2 * kThreads, sample), out(kThreads);
  exchange<<<2, kThreads>>>(in.p, out.p);
  return verdict(false, out.equals([](int t) { return 4 * (sample(t) + sample(kThreads + t)); }));
}
