"""More uses of PyTorch's allocator and threads, in the manner of streams.py."""

import sys

import torch
import triton
import triton.language as tl
from kernels import scale_k

N = 1 << 12


def ok_side_stream_always_waits():
    """No `record_stream`, but the side stream waits each time before it allocates."""
    x, side, main = torch.ones(N, device="cuda"), torch.cuda.Stream(), torch.cuda.current_stream()
    for _ in range(4):
        side.wait_stream(main)
        with torch.cuda.stream(side):
            doubled = x * 2
        main.wait_stream(side)
        x = doubled + 1
        del doubled
    print(x[0].item())


def ok_download_behind_an_event():
    x, done = torch.ones(N, device="cuda"), torch.cuda.Event()
    first = x.to("cpu", non_blocking=True)
    done.record()
    second = (x * 2).to("cpu", non_blocking=True)
    done.synchronize()
    print(first.sum().item())
    torch.cuda.synchronize()
    print(second.sum().item())


def ok_cache_emptied():
    for size in [1100, 1 << 19, 6 << 20]:
        print(torch.ones(size, device="cuda")[-5:].sum().item())
        torch.cuda.empty_cache()


def bug_overrun_into_an_argument():
    """The input has no padding, and the output lies right behind it."""
    x = torch.ones(3 * 512, device="cuda")  # @site
    out = torch.empty_like(x)
    scale_k[(2,)](out, x, len(x), 1024, 2)


@triton.jit
def reverse_k(out, scratch, x, BLOCK: tl.constexpr, BARRIER: tl.constexpr):
    i = tl.arange(0, BLOCK)
    tl.store(scratch + i, tl.load(x + i))
    if BARRIER:
        tl.debug_barrier()
    tl.store(out + i, tl.load(scratch + BLOCK - 1 - i))  # @site


def reverse(barrier):
    x = torch.ones(1024, device="cuda")
    reverse_k[(1,)](torch.empty_like(x), torch.empty_like(x), x, len(x), barrier)


def ok_reread_in_another_layout():
    reverse(True)


def bug_reread_in_another_layout():
    reverse(False)


@triton.jit
def last_sums_k(out, parts, tickets, PROGRAMS: tl.constexpr, SEM: tl.constexpr):
    tl.store(parts + tl.program_id(0), 1.0)  # @site
    tl.debug_barrier()
    if tl.atomic_add(tickets, 1, sem=SEM) == PROGRAMS - 1:
        tl.store(out, tl.sum(tl.load(parts + tl.arange(0, PROGRAMS))))


def last_sums(sem):
    parts, tickets = torch.zeros(8, device="cuda"), torch.zeros(1, dtype=torch.int32, device="cuda")
    last_sums_k[(8,)](torch.empty(1, device="cuda"), parts, tickets, 8, sem)


def ok_ticket():
    last_sums("acq_rel")


def bug_relaxed_ticket():
    last_sums("relaxed")


def bug_backward_of_a_changing_weight():
    weight, side = torch.ones(N, device="cuda"), torch.cuda.Stream()
    x = torch.ones(N, device="cuda", requires_grad=True)
    loss = (x * weight).sum()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        weight.data.mul_(2)  # @site
    with torch.cuda.nvtx.range("training"):
        loss.backward()  # @site
    torch.cuda.synchronize()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
        torch.cuda.synchronize()
