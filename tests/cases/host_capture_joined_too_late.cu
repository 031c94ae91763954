// family: host
// bug: a captured graph joins its forked stream after the kernel that reads the fork's output instead of before it.
#include <initializer_list>

#include "case.cuh"

constexpr int kThreads = 128, kBlocks = 2, kCount = kBlocks * kThreads;

__global__ void fill(int* data, int first) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  data[i] = first + i;  // @site
}

__global__ void add(const int* a, const int* b, int* out) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  out[i] = a[i] + b[i];  // @site
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int host[kCount], *a, *b, *out;
  cudaStream_t origin, side;
  cudaEvent_t forked, joined;
  cudaGraph_t graph;
  cudaGraphExec_t runnable;
  for (int** buffer : {&a, &b, &out}) CHECK(cudaMalloc(buffer, sizeof host));
  CHECK(cudaStreamCreate(&origin));
  CHECK(cudaStreamCreate(&side));
  CHECK(cudaEventCreateWithFlags(&forked, cudaEventDisableTiming));
  CHECK(cudaEventCreateWithFlags(&joined, cudaEventDisableTiming));

  CHECK(cudaStreamBeginCapture(origin, cudaStreamCaptureModeGlobal));
  CHECK(cudaEventRecord(forked, origin));
  CHECK(cudaStreamWaitEvent(side, forked));
  fill<<<kBlocks, kThreads, 0, origin>>>(a, 5);
  fill<<<kBlocks, kThreads, 0, side>>>(b, 1000);  // @site
  CHECK(cudaEventRecord(joined, side));
  if (!bug) CHECK(cudaStreamWaitEvent(origin, joined));
  add<<<kBlocks, kThreads, 0, origin>>>(a, b, out);  // @site
  if (bug) CHECK(cudaStreamWaitEvent(origin, joined));
  CHECK(cudaStreamEndCapture(origin, &graph));
  CHECK(cudaGraphInstantiate(&runnable, graph));
  for (int replay = 0; replay < 2; replay++) CHECK(cudaGraphLaunch(runnable, origin));  // @site
  CHECK(cudaStreamSynchronize(origin));

  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaGraphExecDestroy(runnable));
  CHECK(cudaGraphDestroy(graph));
  for (cudaEvent_t event : {forked, joined}) CHECK(cudaEventDestroy(event));
  for (cudaStream_t stream : {origin, side}) CHECK(cudaStreamDestroy(stream));
  for (int* buffer : {a, b, out}) CHECK(cudaFree(buffer));
  bool right = true;
  for (int i = 0; i < kCount; i++) right &= host[i] == 1005 + 2 * i;
  return verdict(bug, right);
}
