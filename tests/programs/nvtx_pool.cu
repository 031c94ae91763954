// A pool that names its regions through NVTX, used correctly with `ok` and with three mistakes with `bug`.
#include <nvtx3/nvToolsExtMem.h>

#include "../cases/case.cuh"

constexpr int kCount = 64, kBytes = kCount * sizeof(int);

__global__ void fill(int* to) { to[threadIdx.x] = 1; }
__global__ void add(const int* from, int* to) { to[threadIdx.x] += from[threadIdx.x]; }

template <class Batch>
Batch batch() {
  Batch made{};
  made.extCompatID = NVTX_EXT_COMPATID_MEM;
  made.structSize = sizeof made;
  return made;
}

struct Pool {
  nvtxDomainHandle_t domain = nvtxDomainCreateA("pool");
  nvtxMemHeapHandle_t heap;
  char* next;

  explicit Pool(size_t size) {
    CHECK(cudaMalloc(&next, size));
    nvtxMemVirtualRangeDesc_t range{size, next};
    auto description = batch<nvtxMemHeapDesc_t>();
    description.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR;
    description.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
    description.typeSpecificDescSize = sizeof range;
    description.typeSpecificDesc = &range;
    heap = nvtxMemHeapRegister(domain, &description);
  }

  int* allocate(size_t size) {
    nvtxMemVirtualRangeDesc_t range{size, next};
    auto regions = batch<nvtxMemRegionsRegisterBatch_t>();
    regions.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
    regions.heap = heap;
    regions.regionCount = 1;
    regions.regionDescElementSize = sizeof range;
    regions.regionDescElements = &range;
    nvtxMemRegionsRegister(domain, &regions);
    next += size;
    return reinterpret_cast<int*>(next - size);
  }

  void grow(int* last, size_t size) {
    nvtxMemVirtualRangeDesc_t range{size, last};
    auto regions = batch<nvtxMemRegionsResizeBatch_t>();
    regions.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
    regions.regionDescCount = 1;
    regions.regionDescElementSize = sizeof range;
    regions.regionDescElements = &range;
    nvtxMemRegionsResize(domain, &regions);
    next = reinterpret_cast<char*>(last) + size;
  }

  void release(int* region) {
    nvtxMemRegionRef_t reference{region};
    auto regions = batch<nvtxMemRegionsUnregisterBatch_t>();
    regions.refType = NVTX_MEM_REGION_REF_TYPE_POINTER;
    regions.refCount = 1;
    regions.refElementSize = sizeof reference;
    regions.refElements = &reference;
    nvtxMemRegionsUnregister(domain, &regions);
  }
};

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  Pool pool(1 << 20);
  int* first = pool.allocate(kBytes);
  int* second = pool.allocate(kBytes);
  fill<<<1, bug ? kCount + 1 : kCount>>>(first);
  fill<<<1, kCount>>>(second);
  pool.grow(second, 2 * kBytes);
  add<<<1, kCount>>>(bug ? second + kCount : second, first);
  if (bug) pool.release(first);
  add<<<1, kCount>>>(first, second);
  CHECK(cudaDeviceSynchronize());
  nvtxMemHeapUnregister(pool.domain, pool.heap);
  fill<<<1, kCount>>>(first + 1024);
  CHECK(cudaFree(first));
}
