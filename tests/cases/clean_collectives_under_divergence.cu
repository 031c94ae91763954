// family: none
// idiom: shuffles, votes and barriers name lanes that have exited or that arrive by another path, and every sort of access runs in some lanes only. Recording must not change the result.
#include "arrays.cuh"
#include "hopper.cuh"

constexpr int kThreads = 64, kRounds = 3;

// The compiler cannot prove a warp converged in a loop whose trip count is a parameter, so it also emits the forms that wait for lanes.
__device__ __noinline__ int neighbour(int value) { return __shfl_xor_sync(~0u, value, 4); }

// Three lanes in four skip the loop and exit, some before the others reach a collective and some after.
__global__ void after_lanes_leave(const int* in, int* out, int busy_lanes) {
  __shared__ int staged[kThreads];
  int t = threadIdx.x;
  for (int turn = t % 4; turn < busy_lanes; turn += 4) {
    staged[t] = in[t];
    __syncwarp();
    int sum = staged[t ^ 8] + neighbour(in[t]) + __shfl_sync(~0u, in[t], 0);
    sum += __popc(__ballot_sync(~0u, t % 8 == 0)) + __reduce_max_sync(~0u, t % 32);
    asm volatile("barrier.sync 0;" ::: "memory");
    out[t] = sum + staged[t ^ 32];
  }
}

// Odd and even lanes meet at the same barriers from two branches.
template <int Half>
PTX int meet(int* staged, int value) {
  int t = threadIdx.x;
  staged[t] = value;
  if (Half) linger(2);
  __syncwarp();
  value = staged[t ^ 1] + __shfl_xor_sync(~0u, value, 1);
  asm volatile("barrier.sync 1, %0;" ::"n"(kThreads) : "memory");
  value += staged[t ^ 32];
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  return value;
}

__global__ void __cluster_dims__(2) from_two_branches(const int* in, int* out) {
  __shared__ int staged[kThreads];
  int t = threadIdx.x;
  out[blockIdx.x * kThreads + t] = t % 2 ? meet<1>(staged, in[t]) : meet<0>(staged, in[t]);
}

// Each round, other lanes have left, and those that stay have addresses with no pattern.
__global__ void thinning(const int* in, int* out, int rounds) {
  __shared__ __align__(16) int staged[kThreads][4], fetched[kThreads][4];
  __shared__ uint64_t landed[kThreads];
  int t = threadIdx.x, from = t * t % 16 * 4, sum = 0;
  mbar_init(&landed[t], 1);
  fence_mbar_init();
  for (int round = 0; round < rounds; round++) {
    if (t % rounds < round) return;
    cp_async16(staged[t], in + from);
    cp_async_commit();
    cp_async_wait<0>();
    mbar_arrive_expect_tx(&landed[t], sizeof fetched[t]);
    bulk_load(fetched[t], in + from, sizeof fetched[t], &landed[t]);
    mbar_wait(&landed[t], round & 1);
    sum += staged[t][round] + fetched[t][round];
    fence_proxy_async();
    atomicExch(&out[t], sum);
  }
}

int main(int argc, char** argv) {
  wants_bug(argc, argv);
  Array<int> in(kThreads, sample), left(kThreads), met(2 * kThreads), thinned(kThreads);
  after_lanes_leave<<<1, kThreads>>>(in.p, left.p, 1);
  from_two_branches<<<2, kThreads>>>(in.p, met.p);
  thinning<<<1, kThreads>>>(in.p, thinned.p, kRounds);
  bool right = left.equals([](int t) {
    return t % 4 ? 0 : sample(t ^ 8) + sample(t ^ 4) + sample(t / 32 * 32) + 4 + 28 + sample(t ^ 32);
  });
  right &= met.equals([](int i) { return 2 * sample(i % kThreads ^ 1) + sample(i % kThreads ^ 32); });
  right &= thinned.equals([](int t) {
    return sum_over(t % kRounds + 1, [t](int round) { return 2 * sample(t * t % 16 * 4 + round); });
  });
  return verdict(false, right);
}
