// family: none
// idiom: one warp hands tiles to another through volatile shared flags and __threadfence_block.
#include "case.cuh"

constexpr int kWidth = 32, kThreads = 2 * kWidth, kBlocks = 2, kTiles = 4;

// Warp 0 produces, warp 1 consumes. Each flag counts tiles, and one lane sets it for its warp.
__global__ void sum_tiles(const int* in, int* out) {
  __shared__ int slot[kWidth];
  __shared__ volatile int filled, taken;
  int lane = threadIdx.x % kWidth;
  if (threadIdx.x == 0) {
    filled = 0;
    taken = 0;
  }
  __syncthreads();
  if (threadIdx.x < kWidth) {
    for (int k = 0; k < kTiles; k++) {
      while (taken < k) __nanosleep(1000);
      __threadfence_block();
      slot[lane] = in[(blockIdx.x * kTiles + k) * kWidth + lane];
      __syncwarp();
      if (lane == 0) {
        __threadfence_block();
        filled = k + 1;
      }
    }
  } else {
    int sum = 0;
    for (int k = 0; k < kTiles; k++) {
      while (filled <= k) __nanosleep(1000);
      __threadfence_block();
      sum += slot[kWidth - 1 - lane];
      __syncwarp();
      if (lane == 0) {
        __threadfence_block();
        taken = k + 1;
      }
    }
    out[blockIdx.x * kWidth + lane] = sum;
  }
}

int main(int argc, char** argv) {
  wants_bug(argc, argv);
  int input[kBlocks * kTiles * kWidth], host[kBlocks * kWidth], *in, *out;
  for (int i = 0; i < kBlocks * kTiles * kWidth; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  sum_tiles<<<kBlocks, kThreads>>>(in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kBlocks * kWidth; i++) {
    int b = i / kWidth, lane = i % kWidth, want = 0;
    for (int k = 0; k < kTiles; k++) want += (b * kTiles + k) * kWidth + kWidth - 1 - lane;
    right &= host[i] == want;
  }
  return verdict(false, right);
}
