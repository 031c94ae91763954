// family: barrier, race
// bug: two lanes each init an mbarrier with a count from memory, and the second count leaves out a producer.
#include "case.cuh"
#include "ptx.cuh"

constexpr int kProducers = 5, kThreads = 32 * (kProducers + 1), kFirstGroup = 2;

// Five warps each write a row, and arrive on their group's barrier. The last warp adds the rows up.
__global__ void add_rows(const int* counts, int* out) {
  __shared__ int rows[kProducers][32];
  __shared__ uint64_t full[2];
  int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (threadIdx.x < 2) mbar_init(&full[threadIdx.x], counts[threadIdx.x]);  // @site
  __syncthreads();
  if (warp < kProducers) {
    rows[warp][lane] = threadIdx.x;  // @site
    __syncwarp();
    if (lane == 0) mbar_arrive(&full[warp >= kFirstGroup]);  // @site
  } else {
    mbar_wait(&full[0], 0);
    mbar_wait(&full[1], 0);  // @site
    linger(50);
    int sum = 0;
    for (int p = 0; p < kProducers; p++) sum += rows[p][lane];  // @site
    out[lane] = sum;
  }
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int groups[2] = {kFirstGroup, kProducers - kFirstGroup - bug}, host[32], *counts, *out;
  CHECK(cudaMalloc(&counts, sizeof groups));
  CHECK(cudaMemcpy(counts, groups, sizeof groups, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  add_rows<<<1, kThreads>>>(counts, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(counts));
  CHECK(cudaFree(out));
  bool right = true;
  for (int lane = 0; lane < 32; lane++) {
    int want = 0;
    for (int p = 0; p < kProducers; p++) want += 32 * p + lane;
    right &= host[lane] == want;
  }
  return verdict(bug, right);
}
