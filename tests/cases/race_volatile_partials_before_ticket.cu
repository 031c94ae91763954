// family: race
// bug: each block stores its volatile partial sum and draws a ticket with no fence between, so the last one may add up an old value.
#include "arrays.cuh"

constexpr int kBlocks = 8, kThreads = 32;

template <bool Bug>
__global__ void total(const int* in, volatile int* partial, unsigned* done, int* out) {
  __shared__ int sums[kThreads];
  __shared__ bool is_last;
  int t = threadIdx.x, sum = __reduce_add_sync(0xffffffffu, in[blockIdx.x * kThreads + t]);
  if (t == 0) {
    partial[blockIdx.x] = sum;  // @site
    if (!Bug) __threadfence();
    is_last = atomicInc(done, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (!is_last) return;
  sums[t] = t < kBlocks ? partial[t] : 0;  // @site
  __syncthreads();
  if (t > 0) return;
  for (int b = 1; b < kBlocks; b++) sums[0] += sums[b];
  *out = sums[0];
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  Array<int> in(kBlocks * kThreads, sample), partial(kBlocks), out(1);
  Array<unsigned> done(1);
  (bug ? total<true> : total<false>)<<<kBlocks, kThreads>>>(in.p, partial.p, done.p, out.p);
  return verdict(bug, out.equals([](int) { return sum_over(kBlocks * kThreads, sample); }));
}
