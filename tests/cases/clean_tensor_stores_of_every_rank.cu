// family: none
// idiom: tensor stores of rank 1 to 5 and reductions, with maps in parameters, constant and global memory, go back to back or from several lanes, to boxes that a queue hands out and that overhang the tensor.
#include "arrays.cuh"
#include "hopper.cuh"

// Every tensor has these extents, as far as its rank goes. Three boxes cover a row, and the last overhangs it.
constexpr int kRowLength = 20, kExtents[] = {kRowLength, 3, 2, 2, 3}, kBoxWidth = 8, kBoxesAcross = 3, kThreads = 32, kBlocks = 3;

constexpr int elements(int rank) { return rank ? kExtents[rank - 1] * elements(rank - 1) : 1; }

__constant__ CUtensorMap constant_map;

#define STORE(operation, shape, at)                                                                            \
  asm volatile(operation ".async.bulk.tensor." shape ".bulk_group [%0, " at "], [%1];"                         \
               ::"l"(map), "r"(smem(from)), "r"(x), "r"(row % 3), "r"(row / 3 % 2), "r"(row / 6 % 2), "r"(row / 12) : "memory")

template <int Rank>
PTX void store_box(const CUtensorMap* map, const int* from, int x, int row) {
  if (Rank == 1) STORE("cp", "1d.global.shared::cta", "{%2}");
  if (Rank == 2) STORE("cp.reduce", "2d.global.shared::cta.add", "{%2, %3}");
  if (Rank == 3) STORE("cp", "3d.global.shared::cta", "{%2, %3, %4}");
  if (Rank == 4) STORE("cp.reduce", "4d.global.shared::cta.add", "{%2, %3, %4, %5}");
  if (Rank == 5) STORE("cp", "5d.global.shared::cta", "{%2, %3, %4, %5, %6}");
}

// Numbers the elements of a tensor, a row at a time.
template <int Rank>
__global__ void number(const __grid_constant__ CUtensorMap parameter_map, const CUtensorMap* global_map, int rows, int* queue) {
  __shared__ __align__(128) int boxes[kBoxesAcross][kThreads];
  const CUtensorMap* map = Rank == 2 ? &constant_map : Rank == 3 ? global_map : &parameter_map;
  int t = threadIdx.x;
  if (Rank == 2 || Rank == 3) asm volatile("fence.proxy.tensormap::generic.acquire.sys [%0], 128;" ::"l"(map) : "memory");
  for (;;) {
    int row = __shfl_sync(~0u, t == 0 ? atomicAdd(queue, 1) : 0, 0);
    if (row >= rows) break;
    if (t < kBoxesAcross * kBoxWidth) boxes[t / kBoxWidth][t % kBoxWidth] = row * kRowLength + t;
    fence_proxy_async();
    __syncwarp();
    if (Rank % 2 == 0) {
      if (t < kBoxesAcross) store_box<Rank>(map, boxes[t], t * kBoxWidth, row);
    } else if (t == 0) {
#pragma unroll
      for (int box = 0; box < kBoxesAcross; box++) store_box<Rank>(map, boxes[box], box * kBoxWidth, row);
    }
    bulk_commit();
    bulk_wait_read<0>();
    __syncwarp();
  }
  bulk_wait<0>();
}

template <int Rank>
bool numbers_a_tensor() {
  Array<int> tensor(elements(Rank)), queue(1), slot(sizeof(CUtensorMap) / sizeof(int));
  cuuint64_t size[5], pitch[5];
  cuuint32_t box[] = {kBoxWidth, 1, 1, 1, 1}, step[] = {1, 1, 1, 1, 1};
  for (int axis = 0; axis < 5; axis++) size[axis] = kExtents[axis], pitch[axis] = elements(axis + 1) * sizeof(int);
  CUtensorMap map;
  CHECK_DRIVER(DRIVER(cuTensorMapEncodeTiled)(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, Rank, tensor.p, size, pitch, box, step, {}, {}, {}, {}));
  CHECK(cudaMemcpyToSymbol(constant_map, &map, sizeof map));
  CHECK(cudaMemcpy(slot.p, &map, sizeof map, cudaMemcpyHostToDevice));
  number<Rank><<<kBlocks, kThreads>>>(map, slot.as<CUtensorMap>(), elements(Rank) / kRowLength, queue.p);
  return tensor.equals([](int i) { return i; });
}

int main(int argc, char** argv) {
  wants_bug(argc, argv);
  bool right = numbers_a_tensor<1>() & numbers_a_tensor<2>() & numbers_a_tensor<3>() & numbers_a_tensor<4>() & numbers_a_tensor<5>();
  return verdict(false, right);
}
