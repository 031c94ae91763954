"""Times the archive's commands and `diff`, on many small traces and on a few large ones. It needs no GPU.

    python3 bench/archive.py [--warptrace COMMAND] [--entries N] [--at LOCATION] [LARGE_TRACE...]

The small traces are the recordings in datasets/cases, added again and again under new names. The archives are made in a
temporary folder, or under --at, which may be an s3:// URL; their entries are removed at the end.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
Arguments = list[str | Path]


def measure(warptrace: str, label: str, commands: list[Arguments], statuses: tuple[int, ...] = (0,)) -> None:
    """Runs commands one after another, and prints their total times and the highest peak of memory."""
    start, cpu, peak = time.perf_counter(), 0.0, 0
    for command in commands:
        process = subprocess.Popen([warptrace, *command], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in statuses:
            sys.exit(f"{label} ended with {process.returncode}")
        cpu, peak = cpu + usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss)
    print(f"| {label} | {time.perf_counter() - start:.3f} | {cpu:.3f} | {peak / 1024:.0f} |", flush=True)


def exercise(warptrace: str, title: str, archive: str, traces: list[Path], scratch: Path) -> None:
    def time_it(what: str, *commands: Arguments, statuses: tuple[int, ...] = (0,)) -> None:
        measure(warptrace, f"{title}: {what}", list(commands), statuses)

    names = [f"entry-{number}" for number in range(len(traces))]
    adds: list[Arguments] = [
        ["archive", "add", archive, trace, "--name", name, "--no-commit"]
        for name, trace in zip(names, traces, strict=True)
    ]
    time_it("add, one by one", *adds)
    for action in ["list", "verify", "check"]:
        time_it(action, ["archive", action, archive])
    if len(names) > 1:
        time_it("check one", ["archive", "check", archive, names[0]])
    time_it("get one", ["archive", "get", archive, names[0], "-o", scratch / uuid.uuid4().hex])
    time_it("analyze one, for comparison", ["analyze", traces[0]], statuses=(0, 1))
    time_it("diff one with itself", ["diff", traces[0], traces[0]])
    time_it("remove", ["archive", "remove", archive, *names])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--warptrace", default="warptrace")
    parser.add_argument("--entries", type=int, default=1000)
    parser.add_argument("--at", metavar="LOCATION")
    parser.add_argument("large", nargs="*", type=Path, default=[ROOT / "datasets/workloads/train"])
    arguments = parser.parse_args()
    small = list(itertools.islice(itertools.cycle(sorted(ROOT.glob("datasets/cases/*"))), arguments.entries))
    print("| Work | Wall, s | CPU, s | Peak, MiB |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory(prefix="warptrace-") as scratch:
        archive = f"{arguments.at or scratch}/bench-{uuid.uuid4().hex}"
        for title, traces in [(f"{len(small):,} small", small), *((trace.name, [trace]) for trace in arguments.large)]:
            if traces:
                exercise(arguments.warptrace, title, archive, traces, Path(scratch))


if __name__ == "__main__":
    main()
