// family: none
// idiom: a multiply commits itself and its caller commits again, so a wait that leaves one group pending covers the multiply.
#include "arrays.cuh"
#include "hopper.cuh"

constexpr int kThreads = 128, kA = 64 * 16, kB = 8 * 16, kSteps = 2;

__global__ void multiply(int* out) {
  __shared__ __align__(128) __half tiles[kA + kB];
  int t = threadIdx.x;
  float d[4] = {};
#pragma unroll
  for (int step = 0; step < kSteps; step++) {
    for (int i = t; i < kA + kB; i += kThreads) tiles[i] = __int2half_rn(step + 1);
    fence_proxy_async();
    __syncthreads();
    wgmma_fence();
    wgmma_m64n8k16(d, wgmma_descriptor(tiles), wgmma_descriptor(tiles + kA), step > 0);
    wgmma_commit();
    wgmma_commit();
    wgmma_wait<1>(d);
    __syncthreads();
  }
  wgmma_wait<0>(d);
  out[t] = int(d[0] + d[1] + d[2] + d[3]);
}

int main(int argc, char** argv) {
  wants_bug(argc, argv);
  Array<int> out(kThreads);
  multiply<<<1, kThreads>>>(out.p);
  return verdict(false, out.equals([](int) { return 4 * 16 * (1 + 4); }));
}
