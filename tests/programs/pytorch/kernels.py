"""Triton kernels for test_kernels.py. BUG plants a mistake."""

import triton
import triton.language as tl


@triton.jit
def softmax_k(out, x, stride, n_cols, BLOCK: tl.constexpr, BUG: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    mask = cols < n_cols
    v = tl.load(x + row * stride + cols, mask=mask, other=-float("inf"))
    e = tl.exp(v - tl.max(v, axis=0))
    y = e / tl.sum(e, axis=0)
    if BUG:
        tl.store(out + row * stride + cols, y)  # BUG softmax: no mask, runs into the next row
    else:
        tl.store(out + row * stride + cols, y, mask=mask)


@triton.jit
def scale_k(out, x, n, BLOCK: tl.constexpr, BUG: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if BUG == 2:
        v = tl.load(x + i)  # BUG scale: unmasked load
    else:
        v = tl.load(x + i, mask=i < n, other=0.0)
    if BUG == 1:
        tl.store(out + i, v * 2)  # BUG scale: unmasked store into the neighbouring tensor
    else:
        tl.store(out + i, v * 2, mask=i < n)


@triton.jit
def tile_k(out, x, n, STEP: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * STEP + tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n, other=0.0)
    tl.store(out + i, v - tl.sum(v, axis=0) / BLOCK, mask=i < n)  # BUG when STEP < BLOCK


@triton.jit
def splitk_k(
    A, B, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SPLIT: tl.constexpr, BUG: tl.constexpr
):
    rm = tl.program_id(0) * BM + tl.arange(0, BM)
    rn = tl.program_id(1) * BN + tl.arange(0, BN)
    rk = tl.program_id(2) * BK + tl.arange(0, BK)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK * SPLIT):
        a = tl.load(A + rm[:, None] * K + (rk + k)[None, :])
        b = tl.load(B + (rk + k)[:, None] * N + rn[None, :])
        acc = tl.dot(a, b, acc)
    c = C + rm[:, None] * N + rn[None, :]
    if BUG:
        tl.store(c, tl.load(c) + acc)  # BUG splitk: not atomic
    else:
        tl.atomic_add(c, acc, sem="relaxed")


@triton.jit
def tma_k(A, B, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, SMS: tl.constexpr, BUG: tl.constexpr):
    a_d = tl.make_tensor_descriptor(A, [M, K], [K, 1], [BM, BK])
    b_d = tl.make_tensor_descriptor(B, [N, K], [K, 1], [BN, BK])
    c_d = tl.make_tensor_descriptor(C, [M, N], [N, 1], [BM, BN])
    tn = tl.cdiv(N, BN)
    for t in tl.range(tl.program_id(0), tl.cdiv(M, BM) * tn, SMS, flatten=True):
        m = (t // tn) * BM
        n = (t % tn) * BN
        acc = tl.zeros((BM, BN), tl.float32)
        for k in range(tl.cdiv(K, BK)):
            acc = tl.dot(a_d.load([m, k * BK]), b_d.load([n, k * BK]).T, acc)
        if BUG:
            c_d.store([m, n // 2], acc.to(tl.float16))  # BUG tma: tiles overlap
        else:
            c_d.store([m, n], acc.to(tl.float16))


@triton.jit
def gather_ptr_k(out, table, BLOCK: tl.constexpr):
    p = tl.load(table).to(tl.pointer_type(tl.float32))
    i = tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(p + i))  # BUG if the tensor behind the pointer was deleted
