// family: none
// idiom: two warps store the same matrices with no order between them, by each of the three widths of stmatrix.
#include "arrays.cuh"
#include "ptx.cuh"

constexpr int kMatrices = 7, kWords = 32;

__global__ void replicate(const int* in, int* out) {
  __shared__ __align__(16) int rows[kMatrices * 8][4];
  int lane = threadIdx.x % 32, v[kMatrices];
  for (int m = 0; m < kMatrices; m++) v[m] = in[m * kWords + lane];
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(smem(rows[lane])), "r"(v[0]), "r"(v[1]), "r"(v[2]), "r"(v[3]) : "memory");
  asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};"
               ::"r"(smem(rows[32 + lane % 16])), "r"(v[4]), "r"(v[5]) : "memory");
  asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};" ::"r"(smem(rows[48 + lane % 8])), "r"(v[6]) : "memory");
  __syncthreads();
  for (int i = threadIdx.x; i < kMatrices * kWords; i += blockDim.x) out[i] = rows[i / 4][i % 4];
}

int main(int argc, char** argv) {
  wants_bug(argc, argv);
  Array<int> in(kMatrices * kWords, sample), out(kMatrices * kWords);
  replicate<<<1, 64>>>(in.p, out.p);
  return verdict(false, out.equals(sample));
}
