// family: async
// bug: attention weights written with ordinary stores are handed to a wgmma without a proxy fence.
#include "case.cuh"
#include "hopper.cuh"

constexpr int kThreads = 128, kBlocks = 2, kTiles = 2, kM = 64, kN = 8, kK = 16;

__host__ __device__ int weight(int row, int tile) { return row % 7 + tile + 1; }

// O += P * V. V arrives by a bulk copy, which needs no fence; the threads compute P.
template <bool Bug>
__global__ void attend(const __half* values, float* out) {
  __shared__ __align__(128) uint4 p[kM * kK / 8];
  __shared__ __align__(128) __half v[kN * kK];
  __shared__ uint64_t full;
  int t = threadIdx.x, row = t / 16 * 8 + t % 8;  // p[t] is one row of an 8 x 8 core matrix.
  float d[4] = {};
  if (t == 0) {
    mbar_init(&full, 1);
    fence_mbar_init();
  }
#pragma unroll
  for (int k = 0; k < kTiles; k++) {
    __syncthreads();
    if (t == 0) {
      mbar_arrive_expect_tx(&full, sizeof v);
      bulk_load(v, values + k * kN * kK, sizeof v, &full);
    }
    uint32_t pair = 0x10001u * __half_as_ushort(__int2half_rn(weight(blockIdx.x * kM + row, k)));
    p[t] = make_uint4(pair, pair, pair, pair);  // @site
    if (!Bug) fence_proxy_async();
    __syncthreads();
    mbar_wait(&full, k % 2);
    wgmma_fence();
    wgmma_m64n8k16(d, wgmma_descriptor(p), wgmma_descriptor(v), k > 0);  // @site
    wgmma_commit();
    wgmma_wait<0>(d);
  }
#pragma unroll
  for (int i = 0; i < 4; i++) out[(blockIdx.x * kM + accumulator_row(t, i)) * kN + accumulator_column(t, i)] = d[i];
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  __half input[kTiles * kN * kK], *values;
  float host[kBlocks * kM * kN], *out;
  for (int i = 0; i < kTiles * kN * kK; i++) input[i] = __float2half(i / (kN * kK) + 1);
  CHECK(cudaMalloc(&values, sizeof input));
  CHECK(cudaMemcpy(values, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  (bug ? attend<true> : attend<false>)<<<kBlocks, kThreads>>>(values, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(values));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kBlocks * kM * kN; i++) {
    int want = 0;
    for (int k = 0; k < kTiles; k++) want += kK * weight(i / kN, k) * (k + 1);
    right &= host[i] == want;
  }
  return verdict(bug, right);
}
