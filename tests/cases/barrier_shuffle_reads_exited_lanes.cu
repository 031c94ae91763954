// family: barrier
// bug: the threads past the end of the input return early, and the last warp's tree of shuffles then adds values from them.
#include "arrays.cuh"

constexpr int kThreads = 64, kCount = 107;

template <bool Bug>
__global__ void total(const int* in, int* out, int count) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  if (Bug && i >= count) return;
  int v = i < count ? in[i] : 0;
  for (int distance = 16; distance > 0; distance /= 2) v += __shfl_down_sync(0xffffffff, v, distance);  // @site
  if (threadIdx.x % 32 == 0) atomicAdd(out, v);
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  Array<int> in(kCount, sample), out(1);
  (bug ? total<true> : total<false>)<<<2, kThreads>>>(in.p, out.p, kCount);
  return verdict(bug, out.equals([](int) { return sum_over(kCount, sample); }));
}
