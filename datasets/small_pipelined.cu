// One block of the benchmark's `pipelined` kernel.
#define main benchmark_main
#include "kernels.cu"
#undef main

int main() {
  constexpr int n = 192;
  float *a = random_floats(n * n, 0), *b = random_floats(n * n, 1), *c = random_floats(n * n, 2);
  pipelined<<<1, 128>>>((half*)a, (half*)b, c, n);
  return cudaDeviceSynchronize();
}
