// family: none
// idiom: the splits of a tile add to it in turn, behind a semaphore that one thread acquires and releases for its block.
#include <cuda/atomic>

#include "case.cuh"

constexpr int kThreads = 96, kTiles = 2, kSplits = 4, kCount = kTiles * kThreads;

using Semaphore = cuda::atomic_ref<int, cuda::thread_scope_device>;

// The grid is small enough for all its blocks to be resident at once.
__global__ void reduce_splits(const int* in, int* turns, int* out) {
  int t = threadIdx.x, split = blockIdx.z;
  int i = blockIdx.x * kThreads + (t + 32 * split) % kThreads;  // Each split gives an element to another warp.
  int partial = in[split * kCount + i];
  Semaphore turn(turns[blockIdx.x]);
  if (t == 0)
    while (turn.load(cuda::memory_order_acquire) != split) __nanosleep(1000);
  __syncthreads();
  out[i] = split == 0 ? partial : out[i] + partial;
  __syncthreads();
  if (t == 0) turn.store((split + 1) % kSplits, cuda::memory_order_release);  // The last split resets it.
}

int main(int argc, char** argv) {
  wants_bug(argc, argv);
  int input[kSplits * kCount], host[kCount], *in, *turns, *out;
  for (int i = 0; i < kSplits * kCount; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&turns, kTiles * sizeof(int)));
  CHECK(cudaMemset(turns, 0, kTiles * sizeof(int)));
  CHECK(cudaMalloc(&out, sizeof host));
  reduce_splits<<<dim3(kTiles, 1, kSplits), kThreads>>>(in, turns, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(turns));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kCount; i++) right &= host[i] == kSplits * i + kCount * kSplits * (kSplits - 1) / 2;
  return verdict(false, right);
}
