// family: none
// idiom: a cuda::pipeline whose threads choose their roles, so that it works out its barriers' counts on the GPU.
#include <cooperative_groups.h>
#include <cuda/pipeline>

#include "case.cuh"

#pragma nv_diag_suppress static_var_with_dynamic_init

constexpr int kProducers = 32, kThreads = 96, kBlocks = 2, kStages = 2, kTiles = 6;

__global__ void sum_tiles(const int* in, int* out) {
  __shared__ int stage[kStages][kProducers];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, kStages> state;
  int t = threadIdx.x, sum = 0;
  auto role = t < kProducers ? cuda::pipeline_role::producer : cuda::pipeline_role::consumer;
  auto pipe = cuda::make_pipeline(cooperative_groups::this_thread_block(), &state, role);
  for (int k = 0; k < kTiles; k++) {
    if (role == cuda::pipeline_role::producer) {
      pipe.producer_acquire();
      cuda::memcpy_async(&stage[k % kStages][t], &in[k * kProducers + t], cuda::aligned_size_t<4>(4), pipe);
      pipe.producer_commit();
    } else {
      pipe.consumer_wait();
      sum += stage[k % kStages][t % kProducers];
      pipe.consumer_release();
    }
  }
  out[blockIdx.x * kThreads + t] = sum;
  __syncthreads();  // Everyone is done with the barriers before the pipeline destroys them.
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int input[kTiles * kProducers], host[kBlocks * kThreads], *in, *out;
  for (int i = 0; i < kTiles * kProducers; i++) input[i] = i;
  CHECK(cudaMalloc(&in, sizeof input));
  CHECK(cudaMemcpy(in, input, sizeof input, cudaMemcpyHostToDevice));
  CHECK(cudaMalloc(&out, sizeof host));
  sum_tiles<<<kBlocks, kThreads>>>(in, out);
  CHECK(cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(in));
  CHECK(cudaFree(out));
  bool right = true;
  for (int i = 0; i < kBlocks * kThreads; i++) {
    int t = i % kThreads, want = 0;
    for (int k = 0; k < kTiles && t >= kProducers; k++) want += k * kProducers + t % kProducers;
    right &= host[i] == want;
  }
  return verdict(bug, right);
}
