// family: host
// bug: two host threads order their launches with each other, but each launches on a default stream of its own.
#include <future>
#include <thread>

#include "case.cuh"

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
  int host[kCount], *data, *out;
  cudaEvent_t filled;
  CHECK(cudaMalloc(&data, sizeof host));
  CHECK(cudaMalloc(&out, sizeof host));
  CHECK(cudaEventCreateWithFlags(&filled, cudaEventDisableTiming));

  std::promise<void> fill_launched, twice_launched;
  std::future<void> after_fill = fill_launched.get_future(), after_twice = twice_launched.get_future();
  std::thread producer([&] {
    fill<<<kBlocks, kThreads, 0, cudaStreamPerThread>>>(data, 5);  // @site
    CHECK(cudaEventRecord(filled, cudaStreamPerThread));
    fill_launched.set_value();
    after_twice.wait();
    CHECK(cudaStreamSynchronize(cudaStreamPerThread));
  });
  std::thread consumer([&] {
    after_fill.wait();
    if (!bug) CHECK(cudaStreamWaitEvent(cudaStreamPerThread, filled));
    twice<<<kBlocks, kThreads, 0, cudaStreamPerThread>>>(data, out);  // @site
    twice_launched.set_value();
    CHECK(cudaStreamSynchronize(cudaStreamPerThread));
  });
  producer.join();
  consumer.join();

  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaEventDestroy(filled));
  CHECK(cudaFree(data));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kCount; i++) right &= host[i] == 2 * (5 + i);
  return verdict(bug, right);
}
