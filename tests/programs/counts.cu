// Kernels whose events can be counted by hand: `./counts plain|graphs|handshake|scatter`.
#include <string>

#include "../cases/case.cuh"

constexpr int kBlocks = 200, kThreads = 96, kTurns = 50, kReplays = 5;

// Each warp: one entry, one exit, one global store, and for each turn a shared store, a shared load
// and two barriers.
__global__ void rotate(int* out, int turns) {
  __shared__ int ring[kThreads];
  int value = threadIdx.x;
#pragma unroll 1
  for (int turn = 0; turn < turns; turn++) {
    ring[threadIdx.x] = value;
    __syncthreads();
    value = ring[(threadIdx.x + 1) % kThreads];
    __syncthreads();
  }
  out[blockIdx.x * kThreads + threadIdx.x] = value;
}

// Ends only if the other kernel runs at the same time.
__global__ void meet(volatile int* mine, volatile int* theirs) {
  *mine = 1;
  while (*theirs == 0) __nanosleep(1000);
}

// Every third lane sits out. Lane l stores to element l * l * spread, for lane patterns of each width.
__global__ void scatter(char* out, size_t spread, bool thinned) {
  size_t lane = threadIdx.x;
  if (!thinned || lane % 3 != 0) out[lane * lane * spread] = 1;
}

// A warp stores to a tile that is 8 bytes wide, with rows `pitch` bytes apart.
__global__ void tile(char* out, long pitch, int lanes) {
  if (threadIdx.x < lanes) out[threadIdx.x % 8 + threadIdx.x / 8 * pitch] = 1;
}

// Two nodes of one function side by side, with different numbers of turns.
cudaGraphExec_t pair_of_nodes(int* out, int turns, bool destroy) {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaGraphCreate(&graph, 0));
  for (int half = 0; half < 2; half++, turns++, out += kBlocks * kThreads) {
    void* args[] = {&out, &turns};
    cudaKernelNodeParams params = {(void*)rotate, dim3(kBlocks), dim3(kThreads), 64, args, nullptr};
    cudaGraphNode_t node;
    CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &params));
  }
  CHECK(cudaGraphInstantiate(&exec, graph));
  if (destroy) CHECK(cudaGraphDestroy(graph));
  return exec;
}

int main(int argc, char** argv) {
  std::string mode = argc == 2 ? argv[1] : "";
  int* out;
  cudaStream_t streams[2];
  CHECK(cudaMalloc(&out, 4 * kBlocks * kThreads * sizeof(int)));
  for (cudaStream_t& stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  if (mode == "plain") {
    for (int launch = 0; launch < 3; launch++) rotate<<<kBlocks, kThreads, 32>>>(out, kTurns + launch);
  } else if (mode == "graphs") {
    cudaGraphExec_t graphs[] = {pair_of_nodes(out, kTurns, false),
                                pair_of_nodes(out + 2 * kBlocks * kThreads, kTurns + 2, true)};
    for (int replay = 0; replay < 2 * kReplays; replay++) CHECK(cudaGraphLaunch(graphs[replay % 2], streams[replay % 2]));
  } else if (mode == "handshake") {
    CHECK(cudaMemset(out, 0, 2 * sizeof(int)));
    CHECK(cudaDeviceSynchronize());
    for (int side = 0; side < 2; side++) meet<<<1, 1, 0, streams[side]>>>(out + side, out + 1 - side);
  } else if (mode == "scatter") {
    char* wide;
    CHECK(cudaMalloc(&wide, size_t(1) << 31));
    for (size_t spread : {1, 1 << 10, 1 << 21})
      for (bool thinned : {false, true}) scatter<<<1, 32>>>(wide, spread, thinned);
    for (long pitch : {40, -100, (1 << 23) - 1, 1 << 23, -(1 << 23)})
      for (int lanes : {32, 13}) tile<<<1, 32>>>(wide + (1 << 30), pitch, lanes);
  } else {
    return puts("modes: plain graphs handshake scatter"), 2;
  }
  CHECK(cudaDeviceSynchronize());
}
