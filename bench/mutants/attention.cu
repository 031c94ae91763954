// The warp-specialised forward attention of CUTLASS's example 88.
#include "driver.cuh"

#include "cute/tensor.hpp"
#include "collective/fmha_fusion.hpp"
#include "device/device_universal.hpp"
#include "kernel/fmha_kernel_builder.hpp"

using namespace cute;

// Along the sequence, along a head, and from batch to batch and head to head.
using Strides = tuple<int, _1, tuple<int, int>>;
using Attention = cutlass::device::Universal<cutlass::fmha::kernel::FmhaBuilder<
    Half, float, float, Shape<_128, _64, _64>, Strides, Strides, Strides, cutlass::fmha::collective::DefaultFusion,
    cutlass::gemm::KernelTmaWarpSpecializedCooperative>::Kernel>;

constexpr int kHeads = 2, kQueries = 200, kKeys = 512, kDepth = 64;

int main() {
  auto strides = [](int length) { return Strides{kDepth, _1{}, {kHeads * length * kDepth, length * kDepth}}; };
  auto input = [](int length) { return zeros<Half>(kHeads * length * kDepth); };
  cutlass::KernelHardwareInfo hardware;
  hardware.sm_count = kMultiprocessors;
  return run<Attention>({{1, kHeads, kQueries, kKeys, kDepth},
                         {input(kQueries), strides(kQueries), input(kKeys), strides(kKeys), input(kKeys), strides(kKeys)},
                         {result(kHeads * kQueries * kDepth), strides(kQueries), zeros<float>(kHeads * kQueries),
                          {_1{}, {kHeads * kQueries, kQueries}}},
                         hardware});
}
