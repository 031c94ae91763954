// Programs of awkward shapes to time a checker on: `./stress NAME [SCALE]`. Work grows linearly with SCALE.
// All but all_race are correct, and leave a known value in the first word of their buffer.
#include <cooperative_groups.h>
#include <cuda_runtime.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cuda/ptx>
#include <optional>
#include <string>
#include <utility>

namespace ptx = cuda::ptx;

// What the first word of the buffer must hold afterwards, if that is defined.
using Answer = std::optional<unsigned>;

__host__ __device__ unsigned mix(unsigned x) {
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}

// ---- one_block: values go round a ring of 1024 threads, 33 places a step ----

__global__ void rotate(unsigned* data, int steps) {
  __shared__ unsigned ring[1024];
  unsigned value = threadIdx.x;
  for (int step = 0; step < steps; step++) {
    ring[threadIdx.x] = value + 1;
    __syncthreads();
    value = ring[(threadIdx.x + 33) % 1024];
    __syncthreads();
  }
  data[threadIdx.x] = value;
}

Answer one_block(unsigned* data, int scale) {
  unsigned steps = 32768 * scale;
  rotate<<<1, 1024>>>(data, steps);
  return steps + 33 * steps % 1024;
}

// ---- persistent: one producer thread feeds four consumer warps through a ring of bulk copies ----

constexpr int kConsumers = 128, kStages = 4, kSourceTiles = 8192, kMostBlocks = 1024;

__global__ void drain_ring(const unsigned* in, unsigned* out, int steps) {
  __shared__ __align__(128) unsigned stage[kStages][kConsumers];
  __shared__ uint64_t full[kStages], empty[kStages];
  int t = threadIdx.x;
  if (t == 0) {
    for (int s = 0; s < kStages; s++) {
      ptx::mbarrier_init(&full[s], 1);
      ptx::mbarrier_init(&empty[s], kConsumers / 32);
    }
    ptx::fence_proxy_async(ptx::space_shared);
  }
  __syncthreads();
  if (t == kConsumers) {
    for (int step = 0; step < steps; step++) {
      int s = step % kStages;
      const unsigned* tile = in + (step * gridDim.x + blockIdx.x) % kSourceTiles * kConsumers;
      while (!ptx::mbarrier_try_wait_parity(&empty[s], step / kStages % 2 ^ 1)) {}
      ptx::mbarrier_arrive_expect_tx(ptx::sem_release, ptx::scope_cta, ptx::space_shared, &full[s], sizeof stage[s]);
      ptx::cp_async_bulk(ptx::space_cluster, ptx::space_global, stage[s], tile, sizeof stage[s], &full[s]);
    }
  } else if (t < kConsumers) {
    unsigned sum = 0;
    for (int step = 0; step < steps; step++) {
      int s = step % kStages;
      while (!ptx::mbarrier_try_wait_parity(&full[s], step / kStages % 2)) {}
      sum += stage[s][t] + 1;
      __syncwarp();
      if (t % 32 == 0) ptx::mbarrier_arrive(&empty[s]);
    }
    out[blockIdx.x * kConsumers + t] = sum;
  }
}

Answer persistent(unsigned* data, int scale) {
  int sms = 0, steps = 2048 * scale;
  cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0);
  drain_ring<<<sms, kConsumers + 32>>>(data + kMostBlocks * kConsumers, data, steps);
  return steps;
}

// ---- tiny_blocks ----

__global__ void reverse_warp(unsigned* data) {
  __shared__ unsigned row[32];
  size_t at = size_t(blockIdx.x) * 32 + threadIdx.x;
  row[threadIdx.x] = data[at] + threadIdx.x;
  __syncthreads();
  data[at] = row[31 - threadIdx.x];
}

Answer tiny_blocks(unsigned* data, int scale) {
  reverse_warp<<<scale << 20, 32>>>(data);
  return 31;
}

// ---- atomics: a histogram, sums behind spin locks, and a last block that adds up both ----

constexpr int kBins = 4096, kLocks = 64, kAdds = 96;

struct Tally {
  unsigned total, tickets, bins[kBins];
  struct alignas(128) {
    unsigned lock, sum;
  } guarded[kLocks];
};

__global__ void count(Tally* tally) {
  __shared__ bool last;
  unsigned t = threadIdx.x, at = blockIdx.x * 256 + t;
  for (int i = 0; i < kAdds; i++) atomicAdd(&tally->bins[mix(at * kAdds + i) % kBins], 1);
  __syncthreads();
  if (t == 0) {
    auto& guarded = tally->guarded[blockIdx.x % kLocks];
    while (atomicCAS(&guarded.lock, 0, 1) != 0) __nanosleep(2000);
    __threadfence();
    guarded.sum += 1;
    __threadfence();
    atomicExch(&guarded.lock, 0);
    __threadfence();
    last = atomicAdd(&tally->tickets, 1) == gridDim.x - 1;
    __threadfence();
  }
  __syncthreads();
  if (!last) return;
  unsigned sum = t < kLocks ? tally->guarded[t].sum : 0;
  for (int bin = t; bin < kBins; bin += 256) sum += tally->bins[bin];
  atomicAdd(&tally->total, sum);
}

Answer atomics(unsigned* data, int scale) {
  unsigned blocks = 4096 * scale;
  count<<<blocks, 256>>>(reinterpret_cast<Tally*>(data));
  return blocks * (256 * kAdds + 1);
}

// ---- many_kernels ----

constexpr int kKernels = 2000;

template <int Id>
__global__ void shift(unsigned* data) {
  __shared__ unsigned tile[256];
  unsigned at = blockIdx.x * 256 + threadIdx.x;
  tile[threadIdx.x] = data[at] + Id;
  __syncthreads();
  data[at] = tile[(threadIdx.x + Id) % 256];
}

template <int... Ids>
void shift_all(unsigned* data, std::integer_sequence<int, Ids...>) {
  for (auto kernel : {shift<Ids>...}) kernel<<<256, 256>>>(data);
}

Answer many_kernels(unsigned* data, int scale) {
  for (int i = 0; i < scale; i++) shift_all(data, std::make_integer_sequence<int, kKernels>());
  return scale * (kKernels * (kKernels - 1) / 2);
}

// ---- all_race: every warp of a block visits every shared word, and many blocks each global word ----

__global__ void trample(unsigned* data) {
  __shared__ unsigned tile[256];
  unsigned t = threadIdx.x, value = mix(blockIdx.x * 256 + t);
  tile[t] = value;
#pragma unroll 1
  for (unsigned i = 1; i <= 32; i++) {
    unsigned near = (t + 32 * i) % 256, far = (blockIdx.x + i) % 1024 * 256 + t;
    value = mix(value + tile[near] + data[far]);
    tile[near] = value;
    data[far] = value;
  }
}

Answer all_race(unsigned* data, int scale) {
  trample<<<4096 * scale, 256>>>(data);
  return std::nullopt;
}

// ---- wide and many_launches ----

__global__ void increment(unsigned* data) { data[size_t(blockIdx.x) * 256 + threadIdx.x] += 1; }

Answer wide(unsigned* data, int scale) {
  increment<<<scale << 16, 256>>>(data);
  return 1;
}

// Two streams take turns on the same words, each waiting for the other's last launch.
Answer many_launches(unsigned* data, int scale) {
  cudaStream_t streams[2];
  cudaEvent_t done[2];
  for (cudaStream_t& stream : streams) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  for (cudaEvent_t& event : done) cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  int launches = 100000 * scale;
  for (int i = 0; i < launches; i++) {
    int turn = i % 2;
    if (i > 0) cudaStreamWaitEvent(streams[turn], done[1 - turn]);
    increment<<<1, 256, 0, streams[turn]>>>(data);
    cudaEventRecord(done[turn], streams[turn]);
  }
  cudaDeviceSynchronize();
  for (cudaStream_t stream : streams) cudaStreamDestroy(stream);
  for (cudaEvent_t event : done) cudaEventDestroy(event);
  return launches;
}

// ---- solver: sweeps over a ring of cells, with a sum over all of them and two meetings of the whole grid in each ----

constexpr unsigned kSolverBlocks = 128, kCells = kSolverBlocks * 256;

__global__ void relax(unsigned* total, unsigned* from, unsigned* to, int sweeps) {
  cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  __shared__ unsigned of_warps[8];
  unsigned cell = grid.thread_rank();
  for (int sweep = 0; sweep < sweeps; sweep++) {
    unsigned value = from[(cell + kCells - 1) % kCells] + from[(cell + 1) % kCells] - from[cell] + 1;
    to[cell] = value;
    unsigned sum = __reduce_add_sync(~0u, value - from[cell]);
    if (threadIdx.x % 32 == 0) of_warps[threadIdx.x / 32] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
      for (int warp = 1; warp < 8; warp++) sum += of_warps[warp];
      atomicAdd(total, sum);
    }
    grid.sync();
    from[cell] = to[cell] + *total % kCells;
    grid.sync();
  }
}

Answer solver(unsigned* data, int scale) {
  unsigned *from = data + 32, *to = from + kCells;
  int sweeps = 50 * scale;
  void* arguments[] = {&data, &from, &to, &sweeps};
  cudaLaunchCooperativeKernel(relax, kSolverBlocks, 256, arguments);
  return sweeps * kCells;
}

struct Workload {
  const char* name;
  Answer (*run)(unsigned* zeroed, int scale);
  size_t fixed_words, words_per_scale;
};

constexpr Workload kWorkloads[] = {
    {"one_block", one_block, 1024, 0},
    {"persistent", persistent, (kMostBlocks + kSourceTiles) * kConsumers, 0},
    {"tiny_blocks", tiny_blocks, 0, 32 << 20},
    {"atomics", atomics, sizeof(Tally) / sizeof(unsigned), 0},
    {"many_kernels", many_kernels, 256 * 256, 0},
    {"all_race", all_race, 1024 * 256, 0},
    {"wide", wide, 0, 1 << 24},
    {"many_launches", many_launches, 256, 0},
    {"solver", solver, 32 + 2 * kCells, 0},
};

int measure(const Workload& workload, int scale) {
  size_t bytes = (workload.fixed_words + scale * workload.words_per_scale) * sizeof(unsigned);
  unsigned *data = nullptr, first = 0;
  cudaMalloc(&data, bytes);
  cudaMemset(data, 0, bytes);
  cudaDeviceSynchronize();
  auto start = std::chrono::steady_clock::now();
  Answer want = workload.run(data, scale);
  cudaError_t status = cudaDeviceSynchronize();
  std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (!status) status = cudaGetLastError();
  if (!status) status = cudaMemcpy(&first, data, sizeof first, cudaMemcpyDeviceToHost);
  printf("%s work_s=%.4f %s\n", workload.name, elapsed.count(), cudaGetErrorName(status));
  cudaFree(data);
  if (!status && want && first != *want) return fprintf(stderr, "computed %u, expected %u\n", first, *want), 1;
  return status != cudaSuccess;
}

int main(int argc, char** argv) {
  std::string name = argc > 1 ? argv[1] : "";
  int scale = argc > 2 ? atoi(argv[2]) : 1;
  for (const Workload& workload : kWorkloads)
    if (name == workload.name && scale > 0) return measure(workload, scale);
  printf("usage: %s NAME [SCALE]\nnames:", argv[0]);
  for (const Workload& workload : kWorkloads) printf(" %s", workload.name);
  return puts(""), 2;
}
