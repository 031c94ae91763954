// family: none
// idiom: a barrier's count, the bytes that it expects and the layout in a wgmma's descriptors all come from a table in memory, and the bytes change from step to step.
#include "arrays.cuh"
#include "hopper.cuh"

constexpr int kThreads = 128, kA = 64 * 16, kB = 8 * 16, kSteps = 2;

struct Plan {
  int arrivals, leading, stride, bytes[kSteps];
};

PTX uint64_t descriptor(const void* tile, const Plan& plan) {
  return (smem(tile) & 0x3ffff) >> 4 | uint64_t(plan.leading >> 4) << 16 | uint64_t(plan.stride >> 4) << 32;
}

__global__ void multiply(const Plan* plan, const __half* ones, int* out) {
  __shared__ __align__(128) __half tiles[kA + kB];
  __shared__ uint64_t full;
  int t = threadIdx.x;
  if (t == 0) {
    mbar_init(&full, plan->arrivals);
    fence_mbar_init();
  }
  __syncthreads();
  for (int step = 0, done = 0; t == 0 && step < kSteps; done += plan->bytes[step++]) {
    mbar_arrive_expect_tx(&full, plan->bytes[step]);
    bulk_load(tiles + done / sizeof(__half), ones, plan->bytes[step], &full);
  }
  mbar_wait(&full, 0);
  float d[4] = {};
  wgmma_fence();
  wgmma_m64n8k16(d, descriptor(tiles, *plan), descriptor(tiles + kA, *plan), false);
  wgmma_commit();
  wgmma_wait<0>(d);
  out[t] = int(d[0] + d[1] + d[2] + d[3]);
}

int main(int argc, char** argv) {
  wants_bug(argc, argv);
  Array<Plan> plan(1, [](int) { return Plan{kSteps, 128, 256, {kA * sizeof(__half), kB * sizeof(__half)}}; });
  Array<__half> ones(kA, [](int) { return 1.f; });
  Array<int> out(kThreads);
  multiply<<<1, kThreads>>>(plan.p, ones.p, out.p);
  return verdict(false, out.equals([](int) { return 4 * 16; }));
}
