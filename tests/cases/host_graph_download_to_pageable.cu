// family: host
// bug: an update turns a graph's download into pageable memory to the half of a buffer that another stream is filling.
#include "arrays.cuh"

constexpr int kCount = 64;

__global__ void fill(int* data, int value) {
  data[threadIdx.x] = value;  // @site
}

cudaGraph_t capture_download(cudaStream_t stream, int* counter, int* to, const int* from) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMemsetAsync(counter, 0, sizeof(int), stream));
  CHECK(cudaMemcpyAsync(to, from, kCount * sizeof(int), cudaMemcpyDeviceToHost, stream));
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  Array<int> halves(2 * kCount, [](int) { return 7; }), counter(1);
  int host[kCount] = {}, *first = halves.p, *second = halves.p + kCount;
  cudaStream_t downloads, fills;
  CHECK(cudaStreamCreate(&downloads));
  CHECK(cudaStreamCreate(&fills));

  cudaGraphExec_t runnable;
  cudaGraph_t graph = capture_download(downloads, counter.p, host, first);
  CHECK(cudaGraphInstantiate(&runnable, graph));
  CHECK(cudaGraphDestroy(graph));
  CHECK(cudaGraphLaunch(runnable, downloads));
  CHECK(cudaStreamSynchronize(downloads));

  cudaGraphExecUpdateResultInfo result;
  graph = capture_download(downloads, counter.p, host, second);
  CHECK(cudaGraphExecUpdate(runnable, graph, &result));
  CHECK(cudaGraphDestroy(graph));
  fill<<<1, kCount, 0, fills>>>(bug ? second : first, 8);
  CHECK(cudaGraphLaunch(runnable, downloads));  // @site
  CHECK(cudaDeviceSynchronize());

  CHECK(cudaGraphExecDestroy(runnable));
  return verdict(bug, host[0] == 7 && host[kCount - 1] == 7);
}
