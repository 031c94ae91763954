// family: memory
// bug: a small buffer is freed before the kernel that reads it is launched; its page stays mapped, so nothing faults.
#include "case.cuh"

constexpr int kThreads = 128, kBlocks = 2, kCount = kBlocks * kThreads;

__global__ void fill(int* data, int first) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  data[i] = first + i;
}

__global__ void twice(const int* data, int* out) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  out[i] = 2 * data[i];  // @site
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int host[kCount], *data, *out;
  CHECK(cudaMalloc(&out, sizeof host));  // Shares a page with `data` and outlives it.
  CHECK(cudaMalloc(&data, sizeof host));
  fill<<<kBlocks, kThreads>>>(data, 5);
  CHECK(cudaDeviceSynchronize());
  if (bug) CHECK(cudaFree(data));  // @site
  twice<<<kBlocks, kThreads>>>(data, out);  // @site
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  if (!bug) CHECK(cudaFree(data));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kCount; i++) right &= host[i] == 2 * (5 + i);
  return verdict(bug, right);
}
