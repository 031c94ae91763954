// family: async
// bug: a block reads what its neighbour sends with st.async before it waits on the mbarrier that counts those bytes.
#include <cooperative_groups.h>

#include "case.cuh"
#include "hopper.cuh"

constexpr int kThreads = 64, kBlocks = 4, kCount = kBlocks * kThreads;

// The two blocks of a cluster exchange partial sums, and both get the total.
template <bool Bug>
__global__ void __cluster_dims__(2) all_reduce(const int* in, int* out) {
  __shared__ int inbox[kThreads];
  __shared__ uint64_t received;
  auto cluster = cooperative_groups::this_cluster();
  int t = threadIdx.x, i = blockIdx.x * kThreads + t, sum = in[i];
  if (t == 0) {
    mbar_init(&received, 1);
    fence_mbar_init();
    mbar_arrive_expect_tx(&received, sizeof inbox);
  }
  cluster.sync();
  st_async(&inbox[t], sum, &received, cluster.block_rank() ^ 1);  // @site
  linger(200);
  if (!Bug) stage_wait<false, true>(&received, 0);
  sum += inbox[t];  // @site
  if (Bug) stage_wait<false, true>(&received, 0);
  out[i] = sum;
  cluster.sync();
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int input[kCount], host[kCount], *in, *out;
  for (int i = 0; i < kCount; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  (bug ? all_reduce<true> : all_reduce<false>)<<<kBlocks, kThreads>>>(in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kCount; i++) right &= host[i] == i + (i ^ kThreads);
  return verdict(bug, right);
}
