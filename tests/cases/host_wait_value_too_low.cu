// family: host
// bug: a stream waits for a counter to reach the index of a chunk instead of the count after it, so it is one chunk early.
#include "case.cuh"
#include "hopper.cuh"

constexpr int kChunks = 2;
constexpr int kThreads = 128, kBlocks = 2, kCount = kBlocks * kThreads;

__global__ void fill(int* data, int first) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  data[i] = first + i;  // @site
}

__global__ void twice(const int* data, int* out) {
  int i = blockIdx.x * kThreads + threadIdx.x;
  out[i] = 2 * data[i];  // @site
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int host[kChunks * kCount], *data, *out, *counter;
  cudaStream_t producer, consumer;
  CHECK(cudaMalloc(&data, sizeof host));
  CHECK(cudaMalloc(&out, sizeof host));
  CHECK(cudaMalloc(&counter, sizeof(int)));
  CHECK(cudaMemset(counter, 0, sizeof(int)));
  CHECK(cudaStreamCreate(&producer));
  CHECK(cudaStreamCreate(&consumer));
  CHECK(cudaDeviceSynchronize());
  auto write_value = DRIVER(cuStreamWriteValue32);
  auto wait_value = DRIVER(cuStreamWaitValue32);

  for (int chunk = 0; chunk < kChunks; chunk++) {
    int first = chunk * kCount;
    fill<<<kBlocks, kThreads, 0, producer>>>(data + first, first);  // @site
    CHECK_DRIVER(write_value(producer, CUdeviceptr(counter), chunk + 1, CU_STREAM_WRITE_VALUE_DEFAULT));
    CHECK_DRIVER(wait_value(consumer, CUdeviceptr(counter), bug ? chunk : chunk + 1, CU_STREAM_WAIT_VALUE_GEQ));  // @site
    twice<<<kBlocks, kThreads, 0, consumer>>>(data + first, out + first);  // @site
  }
  CHECK(cudaDeviceSynchronize());

  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaStreamDestroy(producer));
  CHECK(cudaStreamDestroy(consumer));
  CHECK(cudaFree(data));
  CHECK(cudaFree(out));
  CHECK(cudaFree(counter));
  bool right = true;
  for (int i = 0; i < kChunks * kCount; i++) right &= host[i] == 2 * i;
  return verdict(bug, right);
}
