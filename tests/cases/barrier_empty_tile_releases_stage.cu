// family: barrier, async, race
// bug: the tail of a tile with no k-steps releases a stage that it never took, so every later stage is released before it is read.
#include "case.cuh"
#include "hopper.cuh"

constexpr int kConsumers = 64, kThreads = kConsumers + 32, kBlocks = 2, kStages = 2, kTiles = 6, kSteps = 13;

// Tile i covers the steps from first[i] up to first[i + 1]. Each block meets one empty tile.
struct Schedule {
  int first[kTiles + 1];
};

template <bool Bug>
__global__ void sum_tiles(const __grid_constant__ Schedule schedule, const int* in, int* out) {
  __shared__ __align__(128) int stage[kStages][kConsumers];
  __shared__ uint64_t full[kStages], empty[kStages];
  int t = threadIdx.x;
  if (t == 0) {
    for (int s = 0; s < kStages; s++) {
      mbar_init(&full[s], 1);
      mbar_init(&empty[s], kConsumers);
    }
    fence_mbar_init();
  }
  __syncthreads();
  if (t == kConsumers) {
    Ring<kStages> write{0, 1};
    for (int tile = blockIdx.x; tile < kTiles; tile += gridDim.x) {
      for (int k = schedule.first[tile]; k < schedule.first[tile + 1]; k++, write.advance()) {
        int s = write.stage;
        stage_wait<Bug>(&empty[s], write.parity);  // @site
        mbar_arrive_expect_tx(&full[s], sizeof stage[s]);  // @site
        bulk_load(stage[s], in + k * kConsumers, sizeof stage[s], &full[s]);  // @site
        linger(500);
      }
    }
  } else if (t < kConsumers) {
    Ring<kStages> read, release;  // A stage is released one step late, and the last one in the tile's tail.
    for (int tile = blockIdx.x; tile < kTiles; tile += gridDim.x) {
      int begin = schedule.first[tile], end = schedule.first[tile + 1], sum = 0;
      for (int k = begin; k < end; k++, read.advance()) {
        stage_wait<Bug>(&full[read.stage], read.parity);  // @site
        if (k > begin) {
          mbar_arrive(&empty[release.stage]);  // @site
          release.advance();
        }
        sum += stage[read.stage][t];  // @site
      }
      if (Bug || end > begin) {
        mbar_arrive(&empty[release.stage]);  // @site
        release.advance();
      }
      out[tile * kConsumers + t] = sum;
    }
  }
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  Schedule schedule = {{0, 2, 5, 5, 5, 9, kSteps}};
  int input[kSteps * kConsumers], host[kTiles * kConsumers], *in, *out;
  for (int i = 0; i < kSteps * kConsumers; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  (bug ? sum_tiles<true> : sum_tiles<false>)<<<kBlocks, kThreads>>>(schedule, in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kTiles * kConsumers; i++) {
    int tile = i / kConsumers, t = i % kConsumers, want = 0;
    for (int k = schedule.first[tile]; k < schedule.first[tile + 1]; k++) want += k * kConsumers + t;
    right &= host[i] == want;
  }
  return verdict(bug, right);
}
