"""Input for `warptrace check -- pytest`. test_ok_* are correct. test_bug_* have a planted bug, and pass by luck."""

import pytest
import torch
import triton
from kernels import gather_ptr_k, scale_k, softmax_k, splitk_k, tile_k, tma_k

triton.set_allocator(lambda size, align, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
R = lambda *s, dt=torch.float32: torch.randn(*s, device="cuda", dtype=dt)
close = lambda a, b, t=2e-2: torch.testing.assert_close(a.float().cpu(), b.float().cpu(), atol=t, rtol=t)


@pytest.fixture(autouse=True)
def sync():
    yield
    torch.cuda.synchronize()


def softmax(rows, cols, bug):
    x = R(rows, cols)
    out = torch.empty(rows + 1, cols, device="cuda")[:rows]
    softmax_k[(rows,)](out, x, cols, cols, triton.next_power_of_2(cols), bug)
    return x, out


def splitk(bug, make=torch.zeros):
    a, b = R(256, 1024, dt=torch.half), R(1024, 256, dt=torch.half)
    c = make(256, 256, device="cuda")
    splitk_k[(4, 4, 4)](a, b, c, 256, 256, 1024, 64, 64, 32, 4, bug)
    return a, b, c


def tma(bug, rows=512):
    a, b = R(512, 256, dt=torch.half), R(512, 256, dt=torch.half)
    c = torch.empty(rows, 512, device="cuda", dtype=torch.half)
    tma_k[(6,)](a, b, c, 512, 512, 256, 128, 128, 64, 6, bug, num_stages=3)
    return a, b, c


# First, so that nothing has written the pool yet.
def test_bug_empty_fresh():
    x = torch.empty(1 << 20, device="cuda")
    out = torch.empty(4096, device="cuda")
    scale_k[(4,)](out, x, 4096, 1024, 0)


@pytest.mark.parametrize("cols", [128, 781])
def test_ok_softmax(cols):
    x, out = softmax(64, cols, False)
    close(out, x.softmax(1))


def test_ok_scale():
    x = R(1100)
    out = torch.empty_like(x)
    scale_k[(2,)](out, x, 1100, 1024, 0)
    close(out, x * 2)


def test_ok_tile():
    x = R(4096)
    out = torch.empty_like(x)
    tile_k[(16,)](out, x, 4096, 256, 256)


def test_ok_splitk():
    a, b, c = splitk(False)
    close(c, a.float() @ b.float(), 0.1)


def test_ok_tma():
    a, b, c = tma(False)
    close(c, a @ b.T, 0.1)


def test_ok_autotune():
    k = triton.autotune(
        [triton.Config({"BLOCK": b}) for b in (256, 1024)], key=["n"], do_bench=lambda f, quantiles: (f(), [1.0] * 3)[1]
    )(scale_k)
    x = R(5000)
    out = torch.empty_like(x)
    k[lambda m: (triton.cdiv(5000, m["BLOCK"]),)](out, x, 5000, BUG=0)
    close(out, x * 2)


def test_bug_store_overrun_neighbour():
    x = R(1100)
    buf = [torch.ones(1100, device="cuda") for _ in range(16)]
    out = next(a for a in buf if any(b.data_ptr() == a.data_ptr() + 4608 for b in buf))
    victim = next(b for b in buf if b.data_ptr() == out.data_ptr() + 4608)
    scale_k[(2,)](out, x, 1100, 1024, 1)
    print(f"\nVICTIM {victim.data_ptr():#x} corrupted elements:", int((victim != 1).sum()))


def test_bug_load_overrun():
    x = R(1100)
    out = torch.empty_like(x)
    scale_k[(2,)](out, x, 1100, 1024, 2)


@pytest.mark.parametrize("cols", [781, 300, 100])
def test_bug_softmax_row_overrun(cols):
    softmax(64, cols, True)


def test_bug_overlapping_tiles():
    x = R(4096)
    out = torch.empty_like(x)
    tile_k[(32,)](out, x, 4096, 128, 256)


def test_bug_empty_recycled():
    del_me = torch.ones(4096, device="cuda")
    del del_me
    x = torch.empty(4096, device="cuda")
    out = torch.empty(4096, device="cuda")
    tile_k[(16,)](out, x, 4096, 256, 256)


def test_bug_splitk_not_atomic():
    splitk(True)


def test_bug_splitk_into_empty():
    splitk(False, torch.empty)


def test_bug_tma_overlapping_stores():
    tma(True)


def test_bug_dangling_data_ptr():
    out = torch.empty(1024, device="cuda")
    w = R(1024)
    table = torch.tensor([w.data_ptr()], device="cuda")
    del w
    gather_ptr_k[(1,)](out, table, 1024)


def test_bug_tma_store_past_tensor():
    tma(False, rows=384)
