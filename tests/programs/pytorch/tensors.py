"""More uses of PyTorch's allocator and threads, in the manner of streams.py."""

import sys

import torch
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
