// family: barrier
// bug: an inclusive bound lets one lane reach a __syncwarp whose mask does not name it.
#include "case.cuh"

constexpr int kThreads = 64, kBlocks = 2, kCount = kBlocks * kThreads, kLength = 20;

// Each warp reverses a row that is shorter than itself.
template <bool Bug>
__global__ void reverse_rows(const int* in, int* out, int length) {
  __shared__ int rows[kThreads / 32][32];
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32, i = blockIdx.x * kThreads + threadIdx.x;
  unsigned mask = __ballot_sync(0xffffffffu, lane < length);
  if (Bug ? lane > length : lane >= length) return;
  rows[warp][lane] = in[i];
  __syncwarp(mask);  // @site
  if (lane < length) out[i] = rows[warp][length - 1 - lane];
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int input[kCount], host[kCount], *in, *out;
  for (int i = 0; i < kCount; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  CHECK(cudaMemset(out, 0, sizeof host));
  (bug ? reverse_rows<true> : reverse_rows<false>)<<<kBlocks, kThreads>>>(in, out, kLength);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kCount; i++) right &= host[i] == (i % 32 < kLength ? i / 32 * 32 + kLength - 1 - i % 32 : 0);
  return verdict(bug, right);
}
