// Warp-specialised matrix products with a TMA epilogue. Define COOPERATIVE, PING_PONG or STREAM_K.
#include "driver.cuh"

#include "cutlass/epilogue/collective/collective_builder.hpp"
#include "cutlass/gemm/collective/collective_builder.hpp"
#include "cutlass/gemm/device/gemm_universal_adapter.h"
#include "cutlass/gemm/kernel/gemm_universal.hpp"

namespace gemm = cutlass::gemm;
namespace epilogue = cutlass::epilogue;
using namespace cute;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;

#ifdef PING_PONG
using TileShape = Shape<_64, _128, _64>;
using MainloopSchedule = gemm::KernelTmaWarpSpecializedPingpong;
using EpilogueSchedule = epilogue::TmaWarpSpecialized;
#else
using TileShape = Shape<_128, _128, _64>;
using MainloopSchedule = gemm::KernelTmaWarpSpecializedCooperative;
using EpilogueSchedule = epilogue::TmaWarpSpecializedCooperative;
#endif

// Only the cooperative kernel multicasts in a cluster, and adds a matrix C.
#ifdef COOPERATIVE
using ClusterShape = Shape<_2, _1, _1>;
using Addend = Half;
#else
using ClusterShape = Shape<_1, _1, _1>;
using Addend = void;
#endif

// Stream-K gets fewer tiles than blocks, so that several blocks share each.
#ifdef STREAM_K
using Scheduler = gemm::StreamKScheduler;
constexpr int kM = 120, kN = 248, kK = 2560, kBlocks = 7;
#else
using Scheduler = gemm::PersistentScheduler;
constexpr int kM = 456, kN = 328, kK = 456, kBlocks = kMultiprocessors;
#endif

using Epilogue = epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, TileShape, ClusterShape, epilogue::collective::EpilogueTileAuto,
    float, float, Addend, Rows, 8, Half, Rows, 8, EpilogueSchedule>::CollectiveOp;
using Mainloop = gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Half, Rows, 8, Half, Columns, 8, float, TileShape, ClusterShape,
    gemm::collective::StageCount<3>, MainloopSchedule>::CollectiveOp;
using Gemm = gemm::device::GemmUniversalAdapter<gemm::kernel::GemmUniversal<Shape<int, int, int>, Mainloop, Epilogue, Scheduler>>;

int main() {
  auto stride = [](int64_t row) { return make_stride(row, _1{}, int64_t(0)); };
  Gemm::Arguments arguments;
  arguments.mode = gemm::GemmUniversalMode::kGemm;
  arguments.problem_shape = {kM, kN, kK};
  arguments.mainloop = {zeros<Half>(kM * kK), stride(kK), zeros<Half>(kN * kK), stride(kK)};
  arguments.epilogue = {{1.f, is_void_v<Addend> ? 0.f : 1.f}, zeros<Half>(kM * kN), stride(kN), result(kM * kN), stride(kN)};
  arguments.hw_info.sm_count = kBlocks;
#ifdef STREAM_K
  arguments.scheduler.decomposition_mode = decltype(arguments.scheduler.decomposition_mode)::StreamK;
#endif
  return run<Gemm>(arguments);
}
