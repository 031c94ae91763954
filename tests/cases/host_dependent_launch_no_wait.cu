// family: host
// bug: a kernel that may start before its predecessor ends reads that kernel's output without griddepcontrol.wait.
#include "case.cuh"
#include "hopper.cuh"

constexpr int kThreads = 128, kBlocks = 2, kCount = kBlocks * kThreads;

__global__ void fill(int* data, int first) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  launch_dependents();
  data[i] = first + i;  // @site
}

template <bool Bug>
__global__ void scale(const int* weights, const int* data, int* out) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  int weight = weights[i];  // The predecessor does not write the weights, so they need no wait.
  linger(200);
  if (!Bug) wait_for_prerequisites();
  out[i] = weight * data[i];  // @site
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int host[kCount], *weights, *data, *out;
  cudaStream_t stream;
  for (int i = 0; i < kCount; i++) host[i] = i % 7;
  CHECK(cudaMalloc(&weights, sizeof host));
  CHECK(cudaMemcpy(weights, host, sizeof host, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&data, sizeof host));
  CHECK(cudaMalloc(&out, sizeof host));
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaDeviceSynchronize());

  cudaLaunchAttribute early_start = {};
  early_start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early_start.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {dim3(kBlocks), dim3(kThreads), 0, stream, &early_start, 1};
  fill<<<kBlocks, kThreads, 0, stream>>>(data, 5);  // @site
  CHECK(cudaLaunchKernelEx(&config, bug ? scale<true> : scale<false>, weights, data, out));  // @site
  CHECK(cudaStreamSynchronize(stream));

  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaStreamDestroy(stream));
  CHECK(cudaFree(weights));
  CHECK(cudaFree(data));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kCount; i++) right &= host[i] == i % 7 * (5 + i);
  return verdict(bug, right);
}
