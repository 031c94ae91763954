// The sm_80 matrix product, with three stages of cp.async.
#include "driver.cuh"

#include "cutlass/gemm/device/gemm.h"

using cutlass::gemm::GemmShape;
using Rows = cutlass::layout::RowMajor;

using Gemm = cutlass::gemm::device::Gemm<
    Half, Rows, Half, cutlass::layout::ColumnMajor, Half, Rows, float, cutlass::arch::OpClassTensorOp, cutlass::arch::Sm80,
    GemmShape<128, 128, 32>, GemmShape<64, 64, 32>, GemmShape<16, 8, 16>,
    cutlass::epilogue::thread::LinearCombination<Half, 8, float, float>,
    cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, 3>;

constexpr int kM = 200, kN = 136, kK = 232;

int main() {
  return run<Gemm>({{kM, kN, kK}, {zeros<Half>(kM * kK), kK}, {zeros<Half>(kN * kK), kK},
                       {zeros<Half>(kM * kN), kN}, {zeros<Half>(kM * kN), kN}, {1.f, 0.f}});
}
