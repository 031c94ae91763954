// family: async
// bug: the epilogue's last bulk store has no wait, so the block may exit while the store still reads its shared memory.
#include "case.cuh"
#include "ptx.cuh"

constexpr int kX = 8, kY = 4, kZ = 4, kThreads = kX * kY * kZ, kBlocks = 2, kTiles = 2, kCount = kBlocks * kTiles * kThreads;

// An 8 x 4 x 4 block writes bricks through one staging buffer.
template <bool Bug>
__global__ void scale_bricks(const int* in, int* out) {
  __shared__ __align__(128) int brick[kZ][kY][kX];
  int t = (threadIdx.z * kY + threadIdx.y) * kX + threadIdx.x;
  for (int k = 0; k < kTiles; k++) {
    int base = (blockIdx.z * kTiles + k) * kThreads;
    if (t == 0) bulk_wait_read<0>();
    __syncthreads();
    brick[threadIdx.z][threadIdx.y][threadIdx.x] = 3 * in[base + t];
    fence_proxy_async();
    __syncthreads();
    if (t == 0) {
      bulk_store(out + base, brick, sizeof brick);  // @site
      bulk_commit();
    }
  }
  linger(50);
  if (!Bug && t == 0) bulk_wait_read<0>();
}  // @site

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int input[kCount], host[kCount], *in, *out;
  for (int i = 0; i < kCount; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  (bug ? scale_bricks<true> : scale_bricks<false>)<<<dim3(1, 1, kBlocks), dim3(kX, kY, kZ)>>>(in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kCount; i++) right &= host[i] == 3 * i;
  return verdict(bug, right);
}
