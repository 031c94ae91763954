// family: none
// idiom: one lane takes a shared-memory spin lock for its warp with atomicCAS and a fence, and the whole warp updates what it guards.
#include "case.cuh"

constexpr int kWarps = 4, kThreads = 32 * kWarps, kBlocks = 2, kRounds = 3;

__global__ void sum_rows(const int* in, int* out) {
  __shared__ int lock, total[32];
  int t = threadIdx.x, lane = t % 32;
  if (t == 0) lock = 0;
  if (t < 32) total[t] = 0;
  __syncthreads();
  for (int k = 0; k < kRounds; k++) {
    int value = in[(blockIdx.x * kRounds + k) * kThreads + t];
    if (lane == 0) {
      while (atomicCAS(&lock, 0, 1) != 0) __nanosleep(1000);
      __threadfence_block();
    }
    __syncwarp();
    total[lane] += value;
    __syncwarp();
    if (lane == 0) {
      __threadfence_block();
      atomicExch(&lock, 0);
    }
  }
  __syncthreads();
  if (t < 32) out[blockIdx.x * 32 + t] = total[t];
}

int main(int argc, char** argv) {
  wants_bug(argc, argv);
  int input[kBlocks * kRounds * kThreads], host[kBlocks * 32], *in, *out;
  for (int i = 0; i < kBlocks * kRounds * kThreads; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  sum_rows<<<kBlocks, kThreads>>>(in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kBlocks * 32; i++) {
    int want = 0;
    for (int row = 0; row < kRounds * kWarps; row++) want += i / 32 * kRounds * kThreads + row * 32 + i % 32;
    right &= host[i] == want;
  }
  return verdict(false, right);
}
