// family: host
// bug: a 3D copy is one row too tall and reaches, in every slice, a row that a kernel on another stream writes.
#include "case.cuh"

constexpr int kColumns = 32, kInner = 4, kHalo = 2, kRows = kHalo + kInner, kSlices = 3;
constexpr int kCount = kSlices * kRows * kColumns;

// The copy owns the first kHalo rows of each slice and this kernel owns the rest.
__global__ void fill_inner(int* volume, size_t stride) {
  int row = blockIdx.x * kRows + kHalo + threadIdx.y;
  volume[row * stride + threadIdx.x] = row * kColumns + threadIdx.x;  // @site
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  int host[kCount], *pinned;
  size_t row_bytes = kColumns * sizeof(int);
  cudaPitchedPtr volume;
  cudaStream_t copy, compute;
  CHECK(cudaMallocHost(&pinned, sizeof host));
  CHECK(cudaMalloc3D(&volume, make_cudaExtent(row_bytes, kRows, kSlices)));
  CHECK(cudaStreamCreate(&copy));
  CHECK(cudaStreamCreate(&compute));
  for (int i = 0; i < kCount; i++) pinned[i] = -i;

  cudaMemcpy3DParms halo = {};
  halo.srcPtr = make_cudaPitchedPtr(pinned, row_bytes, row_bytes, kRows);
  halo.dstPtr = volume;
  halo.extent = make_cudaExtent(row_bytes, bug ? kHalo + 1 : kHalo, kSlices);
  halo.kind = cudaMemcpyHostToDevice;
  int* cells = static_cast<int*>(volume.ptr);
  CHECK(cudaMemcpy3DAsync(&halo, copy));  // @site
  fill_inner<<<kSlices, dim3(kColumns, kInner), 0, compute>>>(cells, volume.pitch / sizeof(int));  // @site
  CHECK(cudaDeviceSynchronize());

  CHECK(cudaMemcpy2D(host, row_bytes, cells, volume.pitch, row_bytes, kSlices * kRows, cudaMemcpyDeviceToHost));
  CHECK(cudaStreamDestroy(copy));
  CHECK(cudaStreamDestroy(compute));
  CHECK(cudaFreeHost(pinned));
  CHECK(cudaFree(cells));
  bool right = true;
  for (int i = 0; i < kCount; i++) right &= host[i] == (i / kColumns % kRows < kHalo ? -i : i);
  return verdict(bug, right);
}
