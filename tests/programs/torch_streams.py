"""Two stream mistakes in PyTorch, each with its repaired twin.

    python torch_streams.py wait_stream|record_stream ok|bug eager|graph

Every variant forks and joins the side stream, so it is legal under graph capture.
Only the correct variant must compute the right answer.
"""

import argparse
import sys
from collections.abc import Callable

import torch

ITEMS = 4096
REPLAYS = 2

# Sets `result` to `2 * source + 1`, partly on the side stream.
Step = Callable[[torch.Tensor, torch.Tensor, torch.cuda.Stream, bool], None]


def wait_stream(source: torch.Tensor, result: torch.Tensor, side: torch.cuda.Stream, bug: bool) -> None:
    """The bug: the side stream reads a tensor that was made after the fork."""
    origin = torch.cuda.current_stream()
    side.wait_stream(origin)
    doubled = source * 2
    if not bug:
        side.wait_stream(origin)
    with torch.cuda.stream(side):
        torch.add(doubled, 1, out=result)
    origin.wait_stream(side)


def record_stream(source: torch.Tensor, result: torch.Tensor, side: torch.cuda.Stream, bug: bool) -> None:
    """The bug: the allocator reuses a block that the side stream may still read."""
    origin = torch.cuda.current_stream()
    doubled = source * 2
    side.wait_stream(origin)
    with torch.cuda.stream(side):
        torch.add(doubled, 1, out=result)
    if not bug:
        doubled.record_stream(side)
    freed = doubled.data_ptr()
    del doubled
    successor = torch.full_like(source, -1)
    origin.wait_stream(side)
    if bug and successor.data_ptr() != freed:
        raise RuntimeError("the allocator did not reuse the block, so there is no race")


def run(step: Step, bug: bool, captured: bool) -> bool:
    """Runs one variant, and says whether its answer is right."""
    host = torch.arange(ITEMS, dtype=torch.float32)
    source = host.cuda()
    result = torch.empty_like(source)
    side = torch.cuda.Stream()

    # Loading a kernel or growing the allocator's pool can synchronise the device.
    # A correct warm-up keeps both away from the step under test.
    step(source, result, side, False)
    result.zero_()
    torch.cuda.synchronize()

    if captured:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step(source, result, side, bug)
        # Starting a capture writes the generator's state on the capture stream.
        torch.cuda.synchronize()
        for _ in range(REPLAYS):
            graph.replay()
    else:
        step(source, result, side, bug)
    torch.cuda.synchronize()
    return torch.equal(result.cpu(), 2 * host + 1)


def main() -> int:
    steps: dict[str, Step] = {
        "wait_stream": wait_stream,
        "record_stream": record_stream,
    }
    parser = argparse.ArgumentParser(description="Stream mistakes in PyTorch.")
    parser.add_argument("mistake", choices=list(steps))
    parser.add_argument("variant", choices=["ok", "bug"])
    parser.add_argument("mode", choices=["eager", "graph"])
    arguments = parser.parse_args()
    bug = arguments.variant == "bug"
    right = run(steps[arguments.mistake], bug, arguments.mode == "graph")
    print("result", "right" if right else "wrong")
    return 0 if bug or right else 1


if __name__ == "__main__":
    sys.exit(main())
