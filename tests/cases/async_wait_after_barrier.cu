// family: async
// bug: the wait for a stage follows the block barrier instead of preceding it, so it covers only the thread's own copy.
#include "case.cuh"
#include "ptx.cuh"

constexpr int kRows = 8, kChunks = 12, kThreads = kRows * kChunks, kTile = 4 * kThreads;
constexpr int kBlocks = 2, kStages = 3, kSteps = 5;

// A 12 x 8 block, whose warps straddle its rows, adds up tiles that it flips top to bottom.
template <bool Bug>
__global__ void sum_flipped(const int* in, int* out) {
  __shared__ __align__(16) int stage[kStages][kRows][4 * kChunks];
  int x = threadIdx.x, y = threadIdx.y, t = y * kChunks + x, sum = 0;
  in += blockIdx.y * kSteps * kTile + 4 * t;
  for (int k = 0; k < kStages - 1; k++) {
    cp_async16(&stage[k][y][4 * x], in + k * kTile);  // @site
    cp_async_commit();
  }
  for (int k = 0; k < kSteps; k++) {
    if (!Bug) cp_async_wait<kStages - 2>();
    __syncthreads();
    if (Bug) cp_async_wait<kStages - 2>();  // @site
    int next = k + kStages - 1;
    if (next < kSteps) cp_async16(&stage[next % kStages][y][4 * x], in + next * kTile);  // @site
    cp_async_commit();
    sum += stage[k % kStages][kRows - 1 - y][4 * x + 1];  // @site
  }
  out[blockIdx.y * kThreads + t] = sum;
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int input[kBlocks * kSteps * kTile], host[kBlocks * kThreads], *in, *out;
  for (int i = 0; i < kBlocks * kSteps * kTile; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  (bug ? sum_flipped<true> : sum_flipped<false>)<<<dim3(1, kBlocks), dim3(kChunks, kRows)>>>(in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kBlocks * kThreads; i++) {
    int b = i / kThreads, y = i % kThreads / kChunks, x = i % kChunks, want = 0;
    for (int k = 0; k < kSteps; k++) want += (b * kSteps + k) * kTile + 4 * ((kRows - 1 - y) * kChunks + x) + 1;
    right &= host[i] == want;
  }
  return verdict(bug, right);
}
