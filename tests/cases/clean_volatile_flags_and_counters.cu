// family: none
// idiom: volatile words and counters that threads use with no order, on purpose.
#include <cuda/atomic>

#include "arrays.cuh"
#include "ptx.cuh"

constexpr int kBlocks = 6, kThreads = 64, kItems = 40, kRounds = 3;

// Blocks take items from a queue until one of them has found a match.
__global__ void search(const int* in, int* next, volatile int* found) {
  __shared__ int item, stop;
  for (;;) {
    if (threadIdx.x == 0) item = atomicAdd(next, 1), stop = *found;
    __syncthreads();
    if (stop || item >= kItems) return;
    if (threadIdx.x == 0 && item > 8 && in[item] < 6) *found = item;
    __syncthreads();
  }
}

// Any thread may leave its code for the host, and relaxed atomics may come in any order.
__global__ void any_winner(volatile int* code, int* latest, int* seen) {
  if (threadIdx.x % 32 != 0) return;
  *code = blockIdx.x * kThreads + threadIdx.x;
  cuda::atomic_ref<int> word(*latest);
  seen[2 * blockIdx.x + threadIdx.x / 32] = word.load(cuda::memory_order_relaxed);
  word.store(blockIdx.x, cuda::memory_order_relaxed);
}

// A running count in which each word holds its own status. Places are dealt in the order in which blocks start.
__global__ void chain(int* next, volatile int* words) {
  int place = atomicAdd(next, 1), before = 0;
  while (place > 0 && (before = words[place - 1]) == 0) __nanosleep(200);
  words[place] = before + 1;
}

// The reader waits for the first item, and then takes as many as there are.
__global__ void drain(int* items, int* count, int* out) {
  if (blockIdx.x == 0) {
    for (int i = 0; i < kRounds; i++) {
      items[i] = 1;
      __threadfence();
      atomicAdd(count, 1);
    }
    return;
  }
  linger(200);
  int ready, total = 0;
  while ((ready = *(volatile int*)count) < 1) {}
  __threadfence();
  for (int i = 0; i < ready; i++) total += items[i];
  *out = total - ready;
}

// A barrier between blocks whose counter goes back to zero after each round.
__global__ void rounds(int* cells, int* arrived, volatile int* round) {
  for (int r = 0; r < kRounds; r++) {
    cells[(r + 1) * kBlocks + blockIdx.x] = cells[r * kBlocks + (blockIdx.x + 1) % kBlocks] + 1;
    __threadfence();
    if (atomicAdd(arrived, 1) == kBlocks - 1) {
      *arrived = 0;
      __threadfence();
      *round = r + 1;
    }
    while (*round <= r) __nanosleep(200);
    __threadfence();
  }
}

int main(int argc, char** argv) {
  wants_bug(argc, argv);
  Array<int> in(kItems, sample), state(10), seen(2 * kBlocks), words(kBlocks), items(kRounds), cells((kRounds + 1) * kBlocks);
  search<<<kBlocks, kThreads>>>(in.p, state.p, state.p + 1);
  any_winner<<<kBlocks, kThreads>>>(state.p + 2, state.p + 3, seen.p);
  chain<<<kBlocks, 1>>>(state.p + 4, words.p);
  drain<<<2, 1>>>(items.p, state.p + 5, state.p + 6);
  rounds<<<kBlocks, 1>>>(cells.p, state.p + 7, state.p + 8);
  bool right = words.equals([](int i) { return i + 1; }) && cells.equals([](int i) { return i / kBlocks; });
  return verdict(false, right && state.fetch()[1] > 8 && state.fetch()[6] == 0);
}
