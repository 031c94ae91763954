// Strong accesses whose values go to different places, and counters.
#include <cuda/atomic>

#define KERNEL extern "C" __global__ void

KERNEL summed(volatile float* in, float* out) { *out = 2 * *in + 1; }
KERNEL compared(volatile int* in, int* out) { if (*in > 3) out[threadIdx.x] = 1; }
KERNEL kept(volatile int* in, int* out) {
  __shared__ int copies[64];
  copies[threadIdx.x] = *in;
  __syncthreads();
  *out = copies[63 - threadIdx.x];
}
KERNEL relaxed(cuda::atomic<int>* word) { word[1].store(word->load(cuda::memory_order_relaxed), cuda::memory_order_relaxed); }

KERNEL below(volatile int* count, int n) { while (*count < n) __nanosleep(10); }
KERNEL up_to(volatile unsigned* count) { while (*count <= gridDim.x - 2) {} }
KERNEL by_atomic(int* count, int n) { while (atomicAdd(count, 0) < n) {} }
KERNEL acquiring(cuda::atomic<int, cuda::thread_scope_device>* count, int n, int* out) {
  if (threadIdx.x == 0) {
    while (count->load(cuda::memory_order_acquire) < n - 1) __nanosleep(20);
  }
  __syncthreads();
  out[threadIdx.x] = out[32 + threadIdx.x];
}
KERNEL ticket(unsigned* count, int* out) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) is_last = atomicAdd(count, 1) == gridDim.x - 2;
  __syncthreads();
  if (is_last) out[threadIdx.x] = 1;
}
KERNEL until_zero(volatile int* count) { while (*count != 0) {} }
KERNEL used_later(volatile int* count, int n, int* out) {
  int seen;
  while ((seen = *count) < n) {}
  *out = seen;
}

KERNEL add_one(int* count) { atomicAdd(count, 1); }
KERNEL add_four(int* count) { atomicAdd(count + threadIdx.x, 4); }
KERNEL add_any(int* count, int n) { atomicAdd(count + threadIdx.x, n); }
KERNEL add_votes(int* count, int n) { atomicAdd(count + threadIdx.x, __popc(__ballot_sync(~0u, threadIdx.x < n))); }
KERNEL add_released(cuda::atomic<int, cuda::thread_scope_device>* count) {
  if (threadIdx.x == 0) count->fetch_add(1, cuda::memory_order_release);
}
KERNEL count_up(unsigned* count) { atomicInc(count, ~0u); }
KERNEL subtract(int* count) { atomicSub(count, 1); }
KERNEL wrap(unsigned* count) { atomicInc(count, 7); }
