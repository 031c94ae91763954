// Measures which bytes tensor copies touch, for random tensor maps of one sort. It prints a line for each copy:
//
//   load|store MODE IM2COL COORDINATES MAP GLOBAL SHARED
//
// GLOBAL and SHARED are ranges of bytes, counted from the tensor and from the tile. The map has its address cleared.
// `tests/fixtures/tensor_boxes.txt` is the output of `tensor_boxes SORT 24` for each sort, on an H200.
#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

// Both memories are filled with numbered cells of two bytes, so that a copy shows where each came from.
using Cell = uint16_t;
constexpr int kTensorCells = 65000, kTileCells = 16384;
constexpr Cell kUntouched = 0xffff;

struct Copy {
  bool stores, im2col;
  int rank, at[5];
  uint16_t offsets[3];
};

#define OPERANDS                                                                                                  \
  ::"r"(tile), "l"(map), "r"(barrier), "r"(copy.at[0]), "r"(copy.at[1]), "r"(copy.at[2]), "r"(copy.at[3]),        \
      "r"(copy.at[4]), "h"(copy.offsets[0]), "h"(copy.offsets[1]), "h"(copy.offsets[2]) : "memory"
#define LOAD(form, at, offsets) \
  asm volatile("cp.async.bulk.tensor." form ".shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, " at "], [%2]" offsets ";" OPERANDS)
#define STORE(form, at) asm volatile("cp.async.bulk.tensor." form ".global.shared::cta.bulk_group [%1, " at "], [%0];" OPERANDS)

__device__ void issue(const Copy& copy, const CUtensorMap* map, uint32_t tile, uint32_t barrier) {
  switch (100 * copy.stores + 10 * copy.im2col + copy.rank) {
    case 1: LOAD("1d", "{%3}", ""); break;
    case 2: LOAD("2d", "{%3, %4}", ""); break;
    case 3: LOAD("3d", "{%3, %4, %5}", ""); break;
    case 4: LOAD("4d", "{%3, %4, %5, %6}", ""); break;
    case 5: LOAD("5d", "{%3, %4, %5, %6, %7}", ""); break;
    case 13: LOAD("3d.im2col", "{%3, %4, %5}", ", {%8}"); break;
    case 14: LOAD("4d.im2col", "{%3, %4, %5, %6}", ", {%8, %9}"); break;
    case 15: LOAD("5d.im2col", "{%3, %4, %5, %6, %7}", ", {%8, %9, %10}"); break;
    case 101: STORE("1d", "{%3}"); break;
    case 102: STORE("2d", "{%3, %4}"); break;
    case 103: STORE("3d", "{%3, %4, %5}"); break;
    case 104: STORE("4d", "{%3, %4, %5, %6}"); break;
    case 105: STORE("5d", "{%3, %4, %5, %6, %7}"); break;
    case 113: STORE("3d.im2col_no_offs", "{%3, %4, %5}"); break;
    case 114: STORE("4d.im2col_no_offs", "{%3, %4, %5, %6}"); break;
    case 115: STORE("5d.im2col_no_offs", "{%3, %4, %5, %6, %7}"); break;
  }
}

// One thread. It hands back the tile, and whether a load's barrier was told of just the bytes that were written.
__global__ void run(const __grid_constant__ CUtensorMap map, Copy copy, Cell* result, bool* bytes_agree) {
  __shared__ __align__(1024) Cell cells[kTileCells];
  __shared__ uint64_t full;
  uint32_t tile = __cvta_generic_to_shared(cells), barrier = __cvta_generic_to_shared(&full), written = 0, done;
  for (int i = 0; i < kTileCells; i++) cells[i] = copy.stores ? i + 1 : kUntouched;
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(barrier) : "memory");
  issue(copy, &map, tile, barrier);
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
  // How many bytes a load brings is what is being measured, so it cannot be waited for.
  for (long long end = clock64() + 400000; clock64() < end;) asm volatile("" ::: "memory");
  for (int i = 0; i < kTileCells; i++) written += (result[i] = cells[i]) != kUntouched ? sizeof(Cell) : 0;
  asm volatile("{ .reg .pred p; mbarrier.arrive.expect_tx.shared.b64 _, [%1], %2;"
               "  mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
               : "=r"(done) : "r"(barrier), "r"(written) : "memory");
  *bytes_agree = copy.stores || done;
}

template <class Function>
Function* driver(const char* name) {
  void* function = nullptr;
  cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
  return reinterpret_cast<Function*>(function);
}

std::mt19937 dice(1);
int pick(int least, int most) { return least + dice() % (most - least + 1); }

// Draws a map and a copy, or returns false if they are too large or the driver refuses them.
bool draw(const std::string& sort, Cell* tensor, CUtensorMap& map, Copy& copy) {
  auto is = [&](const char* word) { return sort.find(word) != std::string::npos; };
  copy = {is("store"), is("im2col"), pick(is("im2col") || is("interleaved") ? 3 : 1, 5)};
  int width = pick(0, 2), element = 2 << width, interleave = is("interleaved") ? pick(1, 2) : 0;
  int swizzle = interleave ? interleave - 1 : is("swizzled") ? pick(1, 3) : 0, chunk = 16 / element;
  CUtensorMapDataType types[] = {CU_TENSOR_MAP_DATA_TYPE_UINT16, CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
  cuuint64_t size[5], pitch[5];
  cuuint32_t box[5], step[5];
  int lower[3] = {}, upper[3] = {};
  for (int axis = 0; axis < copy.rank; axis++) {
    bool channels = axis == 0 && !interleave;
    size[axis] = channels ? chunk * pick(1, 6) : pick(2, 6);
    box[axis] = channels ? chunk * pick(1, swizzle ? 1 << swizzle : 4) : axis == 0 ? chunk * pick(1, 2) : pick(1, 4);
    step[axis] = is("strided") ? pick(1, 3) : 1;
    copy.at[axis] = (channels ? chunk : 1) * pick(copy.stores || copy.im2col ? 0 : -1, 1);
    cuuint64_t below = axis ? pitch[axis - 1] : interleave ? 16 * interleave : element;
    pitch[axis] = (below * size[axis] + 31) / 32 * 32 + 32 * pick(0, 1);
  }
  for (int axis = 0; copy.im2col && axis < copy.rank - 2; axis++) {
    lower[axis] = copy.stores ? pick(0, 1) : pick(-2, 1);
    upper[axis] = copy.stores ? 0 : pick(0, 2) - (lower[axis] < 0 ? 2 : 0);
    int place = axis + !interleave;
    copy.at[place] = pick(lower[axis], size[place] - 1 + upper[axis]);
    copy.offsets[axis] = copy.stores ? 0 : pick(0, 2);
  }
  if (pitch[copy.rank - 1] > kTensorCells * sizeof(Cell)) return false;
  auto layout = CUtensorMapInterleave(interleave);
  auto pattern = CUtensorMapSwizzle(swizzle);
  if (!copy.im2col)
    return !driver<decltype(cuTensorMapEncodeTiled)>("cuTensorMapEncodeTiled")(
        &map, types[width], copy.rank, tensor, size, pitch, box, step, layout, pattern, {}, {});
  int channels = interleave ? chunk * interleave : box[0], pixels = pick(0, 7) ? pick(1, 40) : pick(250, 300);
  return pixels * std::max(channels * element, 16 << swizzle) <= kTileCells * sizeof(Cell) &&
         !driver<decltype(cuTensorMapEncodeIm2col)>("cuTensorMapEncodeIm2col")(
             &map, types[width], copy.rank, tensor, size, pitch, lower, upper, channels, pixels, step, layout, pattern, {}, {});
}

void print_ranges(const std::vector<bool>& cells) {
  const char* separator = " ";
  for (size_t start = 0, end; start < cells.size(); start = end) {
    for (end = start; end < cells.size() && cells[end] == cells[start];) end++;
    if (cells[start]) printf("%s%zu-%zu", separator, start * sizeof(Cell), end * sizeof(Cell)), separator = ",";
  }
  if (*separator == ' ') printf(" -");
}

int main(int argc, char** argv) {
  if (argc != 3) return fprintf(stderr, "usage: tensor_boxes {load,store}[-im2col][-swizzled][-strided][-interleaved] COUNT\n"), 2;
  Cell *tensor, *tile;
  bool* bytes_agree;
  cudaMallocHost(&tensor, kTensorCells * sizeof(Cell));
  cudaMallocHost(&tile, kTileCells * sizeof(Cell));
  cudaMallocHost(&bytes_agree, 1);
  for (int left = atoi(argv[2]), tries = 100000; left > 0 && tries > 0; tries--) {
    CUtensorMap map;
    Copy copy;
    if (!draw(argv[1], tensor, map, copy)) continue;
    left--;
    for (int i = 0; i < kTensorCells; i++) tensor[i] = copy.stores ? kUntouched : i + 1;
    run<<<1, 1>>>(map, copy, tile, bytes_agree);
    cudaError_t error = cudaDeviceSynchronize();

    std::vector<bool> global(kTensorCells), shared(kTileCells);
    auto &to = copy.stores ? global : shared, &from = copy.stores ? shared : global;
    for (size_t i = 0; i < to.size(); i++) {
      Cell cell = (copy.stores ? tensor : tile)[i];
      to[i] = cell != kUntouched;
      if (to[i] && cell) from[cell - 1] = true;
    }
    int bits = copy.rank == 4 ? 8 : 5;
    printf("%s %d %d", copy.stores ? "store" : "load", copy.im2col, copy.offsets[0] | copy.offsets[1] << bits | copy.offsets[2] << 10);
    for (int axis = 0; axis < copy.rank; axis++) printf("%c%d", axis ? ',' : ' ', copy.at[axis]);
    map.opaque[0] = 0;
    for (int word = 0; word < 16; word++) printf("%c%x", word ? ',' : ' ', reinterpret_cast<uint32_t*>(&map)[word]);
    print_ranges(global);
    print_ranges(shared);
    puts(error ? " FAULTED" : *bytes_agree ? "" : " BYTES-DIFFER");
    if (error) return 1;
  }
}
