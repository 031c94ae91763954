// Runs a kernel, and then ends as its argument says: `./endings exit|_exit|crash|fault|spin`.
#include <unistd.h>

#include <csignal>
#include <string>

#include "../cases/case.cuh"

__global__ void count(int* out, long turns) {
  __shared__ int turn[32];
  for (long done = 0; done != turns; done++) {
    turn[threadIdx.x] = done;
    __syncthreads();
    out[blockIdx.x * 32 + threadIdx.x] = turn[31 - threadIdx.x];
    __syncthreads();
  }
}

#ifdef FROM_DEVICE
__global__ void parent(int* out) { count<<<4, 32>>>(out, 10); }
#endif

int main(int argc, char** argv) {
  std::string how = argc == 2 ? argv[1] : "";
  int *out, last;
  CHECK(cudaMalloc(&out, 4 * 32 * sizeof(int)));
#ifdef FROM_DEVICE
  parent<<<1, 1>>>(out);
#else
  count<<<4, 32>>>(out, 10);
#endif
  CHECK(cudaMemcpy(&last, out, sizeof last, cudaMemcpyDeviceToHost));
  printf("%d %d\n", last, getpid());
  fflush(stdout);
  if (how == "_exit") _exit(3);
  if (how == "crash") raise(SIGSEGV);
  if (how == "fault") count<<<4, 32>>>(nullptr, 1);
  if (how == "spin") count<<<4, 32>>>(out, -1);
  return cudaDeviceSynchronize() != cudaSuccess;
}
