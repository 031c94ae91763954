// A correct program built on CUB's device-wide algorithms: `./cub [ITEMS]`. It checks every answer.
#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>
#include <cub/device/device_select.cuh>
#include <iterator>
#include <numeric>
#include <vector>

#include "../cases/case.cuh"

using Items = std::vector<unsigned>;

unsigned mix(unsigned x) {
  x = (x ^ x >> 16) * 0x7feb352du;
  x = (x ^ x >> 15) * 0x846ca68bu;
  return x ^ x >> 16;
}

struct MultipleOfThree {
  __host__ __device__ bool operator()(unsigned item) const { return item % 3 == 0; }
};

// CUB's two calls: the first sizes the scratch memory and the second does the work.
template <class Algorithm>
void run(Algorithm algorithm) {
  void* scratch = nullptr;
  size_t bytes = 0;
  CHECK(algorithm(scratch, bytes));
  CHECK(cudaMalloc(&scratch, bytes));
  CHECK(algorithm(scratch, bytes));
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaFree(scratch));
}

bool holds(const char* name, const unsigned* device, const Items& want) {
  Items got(want.size());
  if (!got.empty()) CHECK(cudaMemcpy(got.data(), device, got.size() * sizeof(unsigned), cudaMemcpyDeviceToHost));
  if (got != want) fprintf(stderr, "wrong answer: %s\n", name);
  return got == want;
}

int main(int argc, char** argv) {
  int count = argc > 1 ? atoi(argv[1]) : 200000;
  if (argc > 2 || count < 1) return fprintf(stderr, "usage: %s [ITEMS]\n", argv[0]), 2;
  Items items(count), want(count);
  for (int i = 0; i < count; i++) items[i] = mix(i + 1);
  unsigned *in, *out, *selected;
  CHECK(cudaMalloc(&in, count * sizeof(unsigned)));
  CHECK(cudaMalloc(&out, count * sizeof(unsigned)));
  CHECK(cudaMalloc(&selected, sizeof(unsigned)));
  CHECK(cudaMemcpy(in, items.data(), count * sizeof(unsigned), cudaMemcpyHostToDevice));

  run([&](void* scratch, size_t& bytes) { return cub::DeviceScan::InclusiveSum(scratch, bytes, in, out, count); });
  std::partial_sum(items.begin(), items.end(), want.begin());
  bool right = holds("scan", out, want);

  run([&](void* scratch, size_t& bytes) { return cub::DeviceReduce::Sum(scratch, bytes, in, out, count); });
  right &= holds("reduce", out, {want.back()});

  run([&](void* scratch, size_t& bytes) {
    return cub::DeviceSelect::If(scratch, bytes, in, out, selected, count, MultipleOfThree{});
  });
  want.clear();
  std::copy_if(items.begin(), items.end(), std::back_inserter(want), MultipleOfThree{});
  right &= holds("select's count", selected, {unsigned(want.size())});
  right &= holds("select", out, want);

  run([&](void* scratch, size_t& bytes) { return cub::DeviceRadixSort::SortKeys(scratch, bytes, in, out, count); });
  std::sort(items.begin(), items.end());
  right &= holds("radix sort", out, items);

  for (unsigned* buffer : {in, out, selected}) CHECK(cudaFree(buffer));
  return verdict(false, right);
}
