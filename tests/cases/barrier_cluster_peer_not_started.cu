// family: barrier
// bug: a block stores into the first block of its cluster before any cluster barrier shows that this block has started.
#include <cooperative_groups.h>

#include "case.cuh"
#include "ptx.cuh"

constexpr int kThreads = 64, kCluster = 2, kBlocks = 4, kClusters = kBlocks / kCluster;

// A split-K reduction: every block pushes its partial sums to the first block of its cluster.
template <bool Bug>
__global__ void __cluster_dims__(kCluster) reduce(const int* in, int* out) {
  __shared__ int partial[kCluster][kThreads];
  auto cluster = cooperative_groups::this_cluster();
  int t = threadIdx.x, rank = cluster.block_rank();
  if (!Bug) cluster.barrier_arrive();
  int mine = in[blockIdx.x * kThreads + t];
  linger(500);
  if (!Bug) cluster.barrier_wait();
  *cluster.map_shared_rank(&partial[rank][t], 0) = mine;  // @site
  cluster.sync();
  if (rank == 0) out[blockIdx.x / kCluster * kThreads + t] = partial[0][t] + partial[1][t];
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int input[kBlocks * kThreads], host[kClusters * kThreads], *in, *out;
  for (int i = 0; i < kBlocks * kThreads; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  (bug ? reduce<true> : reduce<false>)<<<kBlocks, kThreads>>>(in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kClusters * kThreads; i++) {
    int first = i / kThreads * kCluster * kThreads + i % kThreads;
    right &= host[i] == 2 * first + kThreads;
  }
  return verdict(bug, right);
}
