// family: async
// bug: a double-buffered epilogue leaves two bulk stores pending instead of one, so it refills a buffer that one may still read.
#include "case.cuh"
#include "ptx.cuh"

constexpr int kX = 32, kY = 4, kThreads = kX * kY, kBlocks = 2, kBuffers = 2, kTiles = 10, kCount = kTiles * kThreads;

// A persistent 32 x 4 block. Each tile leaves as one group of row copies.
template <bool Bug>
__global__ void scale_tiles(const int* in, int* out) {
  __shared__ __align__(128) int staging[kBuffers][kY][kX];
  int x = threadIdx.x, y = threadIdx.y, buffer = 0;
  bool leader = y == 0 && x == 0;
  for (int tile = blockIdx.x; tile < kTiles; tile += gridDim.x, buffer ^= 1) {
    if (leader) bulk_wait_read<Bug ? kBuffers : kBuffers - 1>();  // @site
    __syncthreads();
    staging[buffer][y][x] = 3 * in[(tile * kY + y) * kX + x];  // @site
    fence_proxy_async();
    __syncthreads();
    if (leader) {
      for (int row = 0; row < kY; row++)
        bulk_store(out + (tile * kY + row) * kX, staging[buffer][row], kX * sizeof(int));  // @site
      bulk_commit();
    }
  }
  if (leader) bulk_wait<0>();
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int input[kCount], host[kCount], *in, *out;
  for (int i = 0; i < kCount; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  (bug ? scale_tiles<true> : scale_tiles<false>)<<<kBlocks, dim3(kX, kY)>>>(in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kCount; i++) right &= host[i] == 3 * i;
  return verdict(bug, right);
}
