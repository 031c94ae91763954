// family: async, race
// bug: the empty barrier counts only a block's own consumers, so its multicast refills a stage that the peer's may still read.
#include <cooperative_groups.h>

#include "case.cuh"
#include "hopper.cuh"

constexpr int kConsumers = 64, kThreads = kConsumers + 32, kCluster = 2, kBlocks = 4, kStages = 2, kSteps = 5;
constexpr int kShare = kConsumers / kCluster;

// Each block of a cluster multicasts its share of every stage to both.
template <bool Bug>
__global__ void __cluster_dims__(kCluster) sum_tiles(const int* in, int* out) {
  __shared__ __align__(128) int stage[kStages][kConsumers];
  __shared__ uint64_t full[kStages], empty[kStages];
  auto cluster = cooperative_groups::this_cluster();
  int t = threadIdx.x, lane = t % 32, rank = cluster.block_rank();
  if (t == 0) {
    for (int s = 0; s < kStages; s++) {
      mbar_init(&full[s], 1);
      mbar_init(&empty[s], (Bug ? 1 : kCluster) * kConsumers / 32);
    }
    fence_mbar_init();
  }
  cluster.sync();
  if (t == kConsumers) {
    in += blockIdx.x / kCluster * kSteps * kConsumers + rank * kShare;
    Ring<kStages> write{0, 1};
    for (int k = 0; k < kSteps; k++, write.advance()) {
      int s = write.stage;
      stage_wait<Bug, true>(&empty[s], write.parity);
      mbar_arrive_expect_tx(&full[s], sizeof stage[s]);
      bulk_load_multicast(&stage[s][rank * kShare], in + k * kConsumers, kShare * sizeof(int), &full[s], 0b11);  // @site
      linger(200);
    }
  } else if (t < kConsumers) {
    int sum = 0;
    Ring<kStages> read;
    for (int k = 0; k < kSteps; k++, read.advance()) {
      stage_wait<Bug, true>(&full[read.stage], read.parity);
      sum += stage[read.stage][kConsumers - 1 - t];  // @site
      __syncwarp();
      if (Bug ? lane == rank : lane < kCluster) mbar_arrive_at_rank(&empty[read.stage], lane);  // @site
    }
    out[blockIdx.x * kConsumers + t] = sum;
  }
  __syncwarp();
  cluster.sync();  // No block exits while its peer may still arrive on its barriers.
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int input[kBlocks / kCluster * kSteps * kConsumers], host[kBlocks * kConsumers], *in, *out;
  for (int i = 0; i < kBlocks / kCluster * kSteps * kConsumers; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  (bug ? sum_tiles<true> : sum_tiles<false>)<<<kBlocks, kThreads>>>(in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kBlocks * kConsumers; i++) {
    int b = i / kConsumers, t = i % kConsumers, want = 0;
    for (int k = 0; k < kSteps; k++) want += (b / kCluster * kSteps + k) * kConsumers + kConsumers - 1 - t;
    right &= host[i] == want;
  }
  return verdict(bug, right);
}
