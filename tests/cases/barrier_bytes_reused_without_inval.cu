// family: barrier
// bug: the epilogue's scratch overlays the main loop's mbarrier, which was never invalidated.
#include "case.cuh"
#include "ptx.cuh"

constexpr int kThreads = 64, kBlocks = 2, kSteps = 3;

union Storage {
  struct {
    int tile[kThreads];
    uint64_t full;
  } main_loop;
  int scratch[2][kThreads];
};

template <bool Bug>
__global__ void sum_tiles(const int* in, int* out) {
  __shared__ __align__(128) Storage storage;
  auto& [tile, full] = storage.main_loop;
  int t = threadIdx.x, sum = 0;
  if (t == 0) {
    mbar_init(&full, 1);  // @site
    fence_mbar_init();
  }
  __syncthreads();
  for (int k = 0; k < kSteps; k++) {
    if (t == 0) {
      mbar_arrive_expect_tx(&full, sizeof tile);
      bulk_load(tile, in + (blockIdx.x * kSteps + k) * kThreads, sizeof tile, &full);
    }
    mbar_wait(&full, k % 2);
    sum += tile[t];
    __syncthreads();
  }
  if (!Bug && t == 0) mbar_inval(&full);
  __syncthreads();
  for (int row = 0; row < 2; row++) storage.scratch[row][t] = (row + 1) * sum;  // @site
  __syncthreads();
  out[blockIdx.x * kThreads + t] = storage.scratch[0][t ^ 1] + storage.scratch[1][kThreads - 1 - t];  // @site
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int input[kBlocks * kSteps * kThreads], host[kBlocks * kThreads], *in, *out;
  for (int i = 0; i < kBlocks * kSteps * kThreads; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  (bug ? sum_tiles<true> : sum_tiles<false>)<<<kBlocks, kThreads>>>(in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kBlocks * kThreads; i++) {
    int b = i / kThreads, t = i % kThreads, want = 0;
    for (int k = 0; k < kSteps; k++) want += 3 * (b * kSteps + k) * kThreads + (t ^ 1) + 2 * (kThreads - 1 - t);
    right &= host[i] == want;
  }
  return verdict(bug, right);
}
