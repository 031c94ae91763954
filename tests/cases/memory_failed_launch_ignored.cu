// family: memory
// bug: a launch asks for 64 KiB of shared memory without opting in, and nobody checks that it failed.
#include "case.cuh"

constexpr int kSharedBytes = 64 << 10;
constexpr int kThreads = 128, kBlocks = 2, kCount = kBlocks * kThreads;

__global__ void fill(int* data, int first) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  data[i] = first + i;
}

__global__ void reverse(int* data) {
  extern __shared__ int tile[];
  int t = threadIdx.x, i = blockIdx.x * kThreads + t;
  tile[t] = data[i];
  __syncthreads();
  data[i] = tile[kThreads - 1 - t];
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int host[kCount], *data;
  CHECK(cudaMalloc(&data, sizeof host));
  fill<<<kBlocks, kThreads>>>(data, 0);
  if (!bug) CHECK(cudaFuncSetAttribute(reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, kSharedBytes));
  reverse<<<kBlocks, kThreads, kSharedBytes>>>(data);  // @site
  CHECK(cudaMemcpy(host, data, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(data));
  bool right = true;
  for (int i = 0; i < kCount; i++) right &= host[i] == (i ^ (kThreads - 1));
  return verdict(bug, right);
}
