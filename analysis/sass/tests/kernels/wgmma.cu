// Operand layouts of wgmma. Each kernel holds one multiply, or several with the same layouts.
#include "ptx.cuh"

extern __shared__ __align__(1024) char tiles[];

enum Swizzle : uint64_t { kNone, k128, k64, k32 };

__device__ __forceinline__ uint64_t descriptor(uint32_t at, uint64_t leading, uint64_t stride, Swizzle swizzle) {
  return (smem(tiles + at) & 0x3ffff) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | swizzle << 62;
}

#define D4 "{%0, %1, %2, %3}"
#define D8 "{%0, %1, %2, %3, %4, %5, %6, %7}"
#define MULTIPLY(text, a, b)                                                                                 \
  PTX("wgmma.fence.sync.aligned;");                                                                          \
  asm volatile("wgmma.mma_async" text ";"                                                                    \
               : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]), "+r"(d[4]), "+r"(d[5]), "+r"(d[6]), "+r"(d[7]) \
               : "l"(a), "l"(b), "r"(n) : "memory");                                                         \
  PTX("wgmma.commit_group.sync.aligned;");                                                                   \
  PTX("wgmma.wait_group.sync.aligned 0;")
#define CASE(name, ...)                                       \
  KERNEL name(uint64_t* g, int n) {                           \
    int d[8] = {};                                            \
    __VA_ARGS__;                                              \
    for (int i = 0; i < 8; i++) g[threadIdx.x * 8 + i] = d[i]; \
  }

#define DENSE descriptor(0, 128, 256, kNone)
#define BF16(transposes) ".sync.aligned.m64n16k16.f32.bf16.bf16 " D8 ", %8, %9, 1, 1, 1, " transposes

CASE(dense, MULTIPLY(BF16("0, 0"), DENSE, descriptor(2048, 512, 128, kNone)))
CASE(swizzled, MULTIPLY(BF16("0, 0"), descriptor(0, 16, 1024, k128), descriptor(8192, 16, 512, k64)))
CASE(transposed_a, MULTIPLY(BF16("1, 0"), descriptor(0, 512, 2048, k64), descriptor(8192, 16, 256, k32)))
CASE(transposed_b, MULTIPLY(BF16("0, 1"), DENSE, descriptor(8192, 1024, 256, kNone)))
CASE(in_registers, MULTIPLY(".sync.aligned.m64n8k16.f32.f16.f16 " D4 ", {%10, %10, %10, %10}, %9, 1, 1, 1, 0", 0ull, DENSE))
CASE(tf32, MULTIPLY(".sync.aligned.m64n16k8.f32.tf32.tf32 " D8 ", %8, %9, 1, 1, 1", DENSE, DENSE))
CASE(fp8, MULTIPLY(".sync.aligned.m64n16k32.f32.e4m3.e5m2 " D8 ", %8, %9, 1, 1, 1", DENSE, DENSE))
CASE(int8, MULTIPLY(".sync.aligned.m64n16k32.s32.s8.u8 " D8 ", %8, %9, 1", DENSE, DENSE))
CASE(bits, MULTIPLY(".sync.aligned.m64n16k256.s32.b1.b1.and.popc " D8 ", %8, %9, 1", DENSE, DENSE))
CASE(half_sums, MULTIPLY(".sync.aligned.m64n32k16.f16.f16.f16 " D8 ", %8, %9, 1, -1, -1, 0, 0", DENSE, DENSE))
CASE(sparse, MULTIPLY(".sp.sync.aligned.m64n16k32.f32.bf16.bf16 " D8 ", %8, %9, %10, 0, 1, 1, 1, 0, 0", DENSE, DENSE))
CASE(loaded, MULTIPLY(BF16("0, 0"), g[0], DENSE))
CASE(staged, for (int k = 0, stage = 0; k < n; k++, stage = stage == 2 ? 0 : stage + 1) {
  MULTIPLY(BF16("0, 0"), descriptor(stage * 8192, 16, 1024, k128), descriptor(stage * 512, 128, 256, kNone));
})
CASE(advanced, for (int k = 0; k < n; k++) {
  MULTIPLY(BF16("0, 0"), descriptor(0, 16, 1024, k128) + 2 * (k & 3), DENSE + 32 * (k & 7));
})
CASE(counted, for (int k = 0; k < n; k++) {
  MULTIPLY(BF16("1, 0"), descriptor(0, 512, 2048, k64) + uint32_t(k * n), DENSE - 2);
})
CASE(runtime_leading, MULTIPLY(BF16("0, 0"), descriptor(0, n & 0x3ff0, 256, kNone), DENSE + (uint32_t(n) << 16)))
CASE(base_offset, MULTIPLY(BF16("0, 0"), descriptor(128, 16, 1024, k128) | 1ull << 49, DENSE))
CASE(committed_twice, MULTIPLY(BF16("0, 0"), DENSE, DENSE); PTX("wgmma.commit_group.sync.aligned;"))
