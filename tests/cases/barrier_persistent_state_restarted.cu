// family: barrier, async, race
// bug: the consumers of a persistent kernel restart their pipeline state at every tile, while the producer carries its own on.
#include "case.cuh"
#include "hopper.cuh"

constexpr int kConsumers = 64, kThreads = kConsumers + 32, kBlocks = 2, kStages = 3, kSteps = 3, kTiles = 6;

template <bool Bug>
__global__ void sum_tiles(const int* in, int* out) {
  __shared__ __align__(128) int stage[kStages][kConsumers];
  __shared__ uint64_t full[kStages], empty[kStages];
  int t = threadIdx.x;
  if (t == 0) {
    for (int s = 0; s < kStages; s++) {
      mbar_init(&full[s], 1);
      mbar_init(&empty[s], kConsumers / 32);
    }
    fence_mbar_init();
  }
  __syncthreads();
  if (t >= kConsumers) {
    if (!elect_one()) return;
    Ring<kStages> write{0, 1};
    for (int tile = blockIdx.x; tile < kTiles; tile += gridDim.x) {
      for (int k = 0; k < kSteps; k++, write.advance()) {
        int s = write.stage;
        stage_wait<Bug>(&empty[s], write.parity);  // @site
        mbar_arrive_expect_tx(&full[s], sizeof stage[s]);  // @site
        bulk_load(stage[s], in + (tile * kSteps + k) * kConsumers, sizeof stage[s], &full[s]);  // @site
        linger(500);
      }
    }
  } else {
    Ring<kStages> read;
    for (int tile = blockIdx.x; tile < kTiles; tile += gridDim.x) {
      if (Bug) read = {};
      int sum = 0;
      for (int k = 0; k < kSteps; k++, read.advance()) {
        stage_wait<Bug>(&full[read.stage], read.parity);  // @site
        sum += stage[read.stage][t];  // @site
        __syncwarp();
        if (elect_one()) mbar_arrive(&empty[read.stage]);  // @site
      }
      out[tile * kConsumers + t] = sum;
    }
  }
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int input[kTiles * kSteps * kConsumers], host[kTiles * kConsumers], *in, *out;
  for (int i = 0; i < kTiles * kSteps * kConsumers; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  (bug ? sum_tiles<true> : sum_tiles<false>)<<<kBlocks, kThreads>>>(in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kTiles * kConsumers; i++) {
    int tile = i / kConsumers, t = i % kConsumers, want = 0;
    for (int k = 0; k < kSteps; k++) want += (tile * kSteps + k) * kConsumers + t;
    right &= host[i] == want;
  }
  return verdict(bug, right);
}
