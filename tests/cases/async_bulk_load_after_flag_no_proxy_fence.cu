// family: async
// bug: one block stores a row and releases a flag, and another fetches the row by a bulk copy with no proxy fence on the way.
#include "arrays.cuh"
#include "ptx.cuh"

constexpr int kThreads = 32;

template <bool Bug>
__global__ void hand_over(int* row, int* ready, int* out) {
  __shared__ __align__(16) int tile[kThreads];
  __shared__ uint64_t full;
  int t = threadIdx.x;
  if (t == 0) mbar_init(&full, 1);
  fence_mbar_init();
  __syncthreads();
  if (blockIdx.x == 0) {
    row[t] = 3 * t;  // @site
    __threadfence();
    __syncthreads();
    if (t == 0) atomicExch(ready, 1);
    return;
  }
  if (t == 0) {
    while (atomicOr(ready, 0) == 0) __nanosleep(500);
    __threadfence();
    if (!Bug) fence_proxy_async_all_spaces();
    mbar_arrive_expect_tx(&full, sizeof tile);
    bulk_load(tile, row, sizeof tile, &full);  // @site
  }
  mbar_wait(&full, 0);
  out[t] = tile[t];
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  Array<int> row(kThreads), ready(1), out(kThreads);
  (bug ? hand_over<true> : hand_over<false>)<<<2, kThreads>>>(row.p, ready.p, out.p);
  return verdict(bug, out.equals([](int i) { return 3 * i; }));
}
