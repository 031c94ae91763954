// family: async
// bug: a warpgroup releases a stage after wgmma.wait_group 1, which leaves the multiplies that read it pending.
#include "case.cuh"
#include "hopper.cuh"

constexpr int kGroups = 2, kConsumers = 128 * kGroups, kThreads = kConsumers + 32, kBlocks = 2;
constexpr int kM = 64 * kGroups, kN = 8, kK = kSwizzledColumns, kStages = 2, kSteps = 5;
constexpr int kRows = kBlocks * kM, kDepth = kSteps * kK;

// C = A * transpose(B). One producer warp feeds two warpgroups, which share B and take 64 rows of A each.
template <bool Bug>
__global__ void __launch_bounds__(kThreads)
    multiply(const __grid_constant__ CUtensorMap map_a, const __grid_constant__ CUtensorMap map_b, float* c) {
  __shared__ __align__(1024) __half a[kStages][kM][kK], b[kStages][kN][kK];
  __shared__ uint64_t full[kStages], empty[kStages];
  int group = __shfl_sync(0xffffffffu, threadIdx.x / 128, 0), t = threadIdx.x % 128;
  if (threadIdx.x == 0) {
    for (int s = 0; s < kStages; s++) {
      mbar_init(&full[s], 1);
      mbar_init(&empty[s], kGroups);
    }
    fence_mbar_init();
  }
  __syncthreads();
  if (group == kGroups) {
    if (!elect_one()) return;
    Ring<kStages> write{0, 1};
    for (int k = 0; k < kSteps; k++, write.advance()) {
      int s = write.stage;
      stage_wait<Bug>(&empty[s], write.parity);
      mbar_arrive_expect_tx(&full[s], sizeof a[s] + sizeof b[s]);
      tma_load_2d(a[s], &map_a, k * kK, blockIdx.x * kM, &full[s]);  // @site
      tma_load_2d(b[s], &map_b, k * kK, 0, &full[s]);  // @site
      linger(200);
    }
  } else {
    float d[4] = {};
    Ring<kStages> read;
#pragma unroll 1
    for (int k = 0; k < kSteps; k++, read.advance()) {
      int s = read.stage;
      stage_wait<Bug>(&full[s], read.parity);
      wgmma_fence();
#pragma unroll
      for (int j = 0; j < kK; j += 16) {
        uint64_t from_a = wgmma_descriptor_swizzled(&a[s][64 * group][j]);
        uint64_t from_b = wgmma_descriptor_swizzled(&b[s][0][j]);
        wgmma_m64n8k16(d, from_a, from_b, k > 0 || j > 0);  // @site
      }
      wgmma_commit();
      wgmma_wait<Bug ? 1 : 0>(d);  // @site
      if (t == 0) mbar_arrive(&empty[s]);  // @site
    }
    wgmma_wait<0>(d);
    c += (blockIdx.x * kM + 64 * group) * kN;
#pragma unroll
    for (int i = 0; i < 4; i++) c[accumulator_row(t, i) * kN + accumulator_column(t, i)] = d[i];
  }
}

int a_at(int row, int k) { return (row + 3 * k) % 7; }
int b_at(int row, int k) { return (2 * row + k) % 5; }

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  static __half input_a[kRows * kDepth], input_b[kN * kDepth];
  __half *a, *b;
  float host[kRows * kN], *c;
  for (int i = 0; i < kRows * kDepth; i++) input_a[i] = __float2half(a_at(i / kDepth, i % kDepth));
  for (int i = 0; i < kN * kDepth; i++) input_b[i] = __float2half(b_at(i / kDepth, i % kDepth));
  CHECK(cudaMalloc(&a, sizeof input_a));
  CHECK(cudaMemcpy(a, input_a, sizeof input_a, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&b, sizeof input_b));
  CHECK(cudaMemcpy(b, input_b, sizeof input_b, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&c, sizeof host));
  CUtensorMap map_a = tensor_map_swizzled(a, kRows, kDepth, kM), map_b = tensor_map_swizzled(b, kN, kDepth, kN);
  (bug ? multiply<true> : multiply<false>)<<<kBlocks, kThreads>>>(map_a, map_b, c);
  CHECK(cudaMemcpy(host, c, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(a));
  CHECK(cudaFree(b));
  CHECK(cudaFree(c));
  bool right = true;
  for (int i = 0; i < kRows * kN; i++) {
    int want = 0;
    for (int k = 0; k < kDepth; k++) want += a_at(i / kN, k) * b_at(i % kN, k);
    right &= host[i] == want;
  }
  return verdict(bug, right);
}
