// family: none
// idiom: a thread arrives without completing the phase, two drop out of later phases, and one announces bytes and completes them by hand.
#include "arrays.cuh"
#include "ptx.cuh"

constexpr int kWarps = 4;

#define ON_BARRIER(text) asm volatile("{ .reg .b64 state; " text " }" ::"r"(smem(&ready)) : "memory")

__global__ void gather(const int* in, int* out) {
  __shared__ int parts[2][kWarps];
  __shared__ uint64_t ready;
  int warp = threadIdx.x / 32;
  if (threadIdx.x == 0) mbar_init(&ready, kWarps);
  __syncthreads();
  bool leads = threadIdx.x % 32 == 0;
  if (leads) parts[0][warp] = in[warp];
  if (leads && warp == 1) ON_BARRIER("mbarrier.arrive.noComplete.shared::cta.b64 state, [%0], 1;");
  if (leads && warp == 2) ON_BARRIER("mbarrier.arrive_drop.noComplete.shared::cta.b64 state, [%0], 1;");
  // The arrivals that must not complete the phase come first.
  __syncthreads();
  if (!leads || warp == 2) return;
  if (warp == 3) {
    ON_BARRIER("mbarrier.arrive_drop.shared::cta.b64 _, [%0];");
    return;
  }
  if (warp == 0) mbar_arrive(&ready);
  mbar_wait(&ready, 0);

  parts[1][warp] = parts[0][warp] + parts[0][warp + 2];
  if (warp == 1) {
    ON_BARRIER("mbarrier.expect_tx.shared::cta.b64 [%0], 48;");
    ON_BARRIER("mbarrier.complete_tx.shared::cta.b64 [%0], 48;");
  }
  mbar_arrive(&ready);
  mbar_wait(&ready, 1);
  out[warp] = parts[1][0] + parts[1][1];
}

int main(int argc, char** argv) {
  wants_bug(argc, argv);
  Array<int> in(kWarps, sample), out(2);
  gather<<<1, 32 * kWarps>>>(in.p, out.p);
  return verdict(false, out.equals([](int) { return sum_over(kWarps, sample); }));
}
