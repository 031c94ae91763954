// family: memory
// bug: every job allocates a scratch buffer, but only the last one is freed.
#include "case.cuh"

constexpr int kJobs = 3;
constexpr int kThreads = 128, kBlocks = 2, kCount = kBlocks * kThreads;

__global__ void fill(int* data, int first) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  data[i] = first + i;
}

__global__ void twice(const int* data, int* out) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  out[i] = 2 * data[i];
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int host[kJobs * kCount], *scratch, *out;
  CHECK(cudaMalloc(&out, sizeof host));
  for (int job = 0; job < kJobs; job++) {
    CHECK(cudaMalloc(&scratch, kCount * sizeof(int)));  // @site
    fill<<<kBlocks, kThreads>>>(scratch, job * kCount);
    twice<<<kBlocks, kThreads>>>(scratch, out + job * kCount);
    CHECK(cudaDeviceSynchronize());
    if (!bug || job == kJobs - 1) CHECK(cudaFree(scratch));
  }
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kJobs * kCount; i++) right &= host[i] == 2 * i;
  return verdict(bug, right);
}
