// Shorthand for the test kernels, which are compiled and decoded but never run.
#pragma once
#include <stdint.h>

#define KERNEL extern "C" __global__ void
#define PTX(text) asm volatile(text ::: "memory")
#define PTX_IN(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define HOPPER (__CUDA_ARCH__ >= 900)

__device__ __forceinline__ uint32_t smem(const void* pointer) { return __cvta_generic_to_shared(pointer); }
