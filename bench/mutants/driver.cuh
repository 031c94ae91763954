// What the drivers share. Each runs one kernel on a small problem whose edges overhang its tiles.
#pragma once
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>

#include "cutlass/cutlass.h"
#include "cutlass/half.h"

using Half = cutlass::half_t;

// Few multiprocessors, so that each block of a persistent kernel takes several tiles.
constexpr int kMultiprocessors = 4;

template <class T>
T* zeros(size_t count) {
  T* array = nullptr;
  cudaMalloc(&array, count * sizeof(T));
  cudaMemset(array, 0, count * sizeof(T));
  return array;
}

// Says where the result lies, for checks that each of its bytes is stored once.
inline Half* result(size_t count) {
  Half* array = zeros<Half>(count);
  printf("result %zu %zu\n", reinterpret_cast<size_t>(array), count * sizeof(Half));
  return array;
}

template <class Operation>
int run(const typename Operation::Arguments& arguments) {
  Operation operation;
  char* workspace = zeros<char>(Operation::get_workspace_size(arguments) + 1);
  bool started = operation.can_implement(arguments) == cutlass::Status::kSuccess &&
                 operation.initialize(arguments, workspace) == cutlass::Status::kSuccess &&
                 operation.run() == cutlass::Status::kSuccess;
  cudaError_t status = cudaDeviceSynchronize();
  if (started && status == cudaSuccess) return 0;
  fprintf(stderr, "%s\n", started ? cudaGetErrorName(status) : "the kernel did not start");
  return 3;
}
