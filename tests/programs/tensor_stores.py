"""Matrix products whose results go out through tensor maps: `tensor_stores.py cublas|triton|captured`.

For each product it prints the address and the size of the result, which its kernel must store exactly once.
"""

import sys

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

# Whole tiles, and ragged edges in one and in both directions.
SHAPES = [(256, 256, 128), (200, 264, 72), (1000, 520, 136), (24, 1032, 64)]
TILE = 64


@triton.jit
def tile_product(a, b, c, tiles_across, tiles, depth, TILE: tl.constexpr):
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        row, column = tile // tiles_across * TILE, tile % tiles_across * TILE
        total = tl.zeros((TILE, TILE), tl.float32)
        for k in range(0, depth, TILE):
            total = tl.dot(a.load([row, k]), b.load([k, column]), total)
        c.store([row, column], total.to(tl.bfloat16))


def with_triton(a, b, c):
    across = triton.cdiv(c.shape[1], TILE)
    tiles = across * triton.cdiv(c.shape[0], TILE)
    maps = [TensorDescriptor.from_tensor(matrix, [TILE, TILE]) for matrix in (a, b, c)]
    tile_product[(min(tiles, 7),)](*maps, across, tiles, a.shape[1], TILE)


def with_cublas(a, b, c):
    torch.mm(a, b, out=c)


def in_a_graph(a, b, c):
    """The kernel for a new shape is loaded, and so probed, while its stream is being captured."""
    torch.cuda.current_blas_handle()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with_cublas(a, b, c)
    graph.replay()


multiply = {"cublas": with_cublas, "triton": with_triton, "captured": in_a_graph}[sys.argv[1]]
results = []
for m, n, k in SHAPES:
    a, b = (torch.randint(-1, 2, shape).bfloat16() for shape in [(m, k), (k, n)])
    results.append(torch.empty(m, n, dtype=torch.bfloat16, device="cuda"))
    multiply(a.cuda(), b.cuda(), results[-1])
    assert torch.equal(results[-1].cpu().float(), a.float() @ b.float())
    print("result", results[-1].data_ptr(), results[-1].nbytes)
