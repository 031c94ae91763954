// family: async
// bug: a block points its tensor map at the next matrix while the load through the old one may not have read it yet.
#include "arrays.cuh"
#include "ptx.cuh"

constexpr int kMatrices = 2, kRows = 4, kColumns = 32, kTile = kRows * kColumns;

PTX void point_map_at(CUtensorMap* map, const int* matrix) {
  asm volatile("tensormap.replace.tile.global_address.global.b1024.b64 [%0], %1;" ::"l"(map), "l"(matrix) : "memory");
  asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory");
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
}

template <bool Bug>
__global__ void add_matrices(CUtensorMap* map, const int* in, int* out) {
  __shared__ __align__(128) int tiles[kMatrices][kTile];
  __shared__ uint64_t full[kMatrices];
  int t = threadIdx.x;
  if (t < kMatrices) mbar_init(&full[t], 1);
  fence_mbar_init();
  __syncthreads();
  if (t == 0) {
    for (int m = 0; m < kMatrices; m++) {
      point_map_at(map, in + m * kTile);
      mbar_arrive_expect_tx(&full[m], sizeof tiles[m]);
      tma_load_2d(tiles[m], map, 0, 0, &full[m]);  // @site
      if (!Bug) mbar_wait(&full[m], 0);
    }
  }
  int total = 0;
  for (int m = 0; m < kMatrices; m++) {
    mbar_wait(&full[m], 0);
    total += tiles[m][t];
  }
  out[t] = total;
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  Array<int> in(kMatrices * kTile, sample), out(kTile);
  Array<CUtensorMap> map(1, [&](int) { return tensor_map_2d(in.p, kRows, kColumns, kRows, kColumns); });
  (bug ? add_matrices<true> : add_matrices<false>)<<<1, kTile>>>(map.p, in.p, out.p);
  return verdict(bug, out.equals([](int i) { return sample(i) + sample(kTile + i); }));
}
