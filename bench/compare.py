"""Times warptrace and compute-sanitizer's racecheck side by side, and prints the tables of docs/performance.md.

    python3 bench/compare.py [--warptrace COMMAND] [--scale N] [--runs N] [--no-peer] [WORKLOAD...]

It needs an sm_90 GPU, nvcc, compute-sanitizer and PyTorch. Workloads are those of kernels.cu and
frameworks.py unless named; the names in stress.cu work too, and NAME:N sets one workload's scale.
"""

import argparse
import json
import os
import re
import select
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parent / "workloads"
KERNELS = ["transpose", "reduce", "sgemm", "pipelined", "histogram", "gather", "launches"]
FRAMEWORKS = ["cublas", "attention", "sort", "triton_matmul", "train"]
NVCC = ["nvcc", "-std=c++17", "-O3", "-lineinfo", "-gencode", "arch=compute_90a,code=sm_90a"]
# The peer takes long enough for one run to be steady.
RACECHECK = ["compute-sanitizer", "--tool", "racecheck"]
FOUND = 1
# Start-up varies by more than this, so no ratio is worked out from a smaller time.
LEAST_ADDED = 0.1


@dataclass(order=True)
class Run:
    seconds: float
    peak_mb: float
    output: bytes


def run(command: list[str], threads: int = 0) -> Run:
    """Runs a command to its end. The peak is that of its first process alone."""
    environment = os.environ | {"RAYON_NUM_THREADS": str(threads)}
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors, env=environment)
        peak_kb, ended = 0, os.pidfd_open(process.pid)
        while not select.select([ended], [], [], 0.01)[0]:
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak_kb = int(peak[1]) if peak else peak_kb
        seconds = time.perf_counter() - start
        os.close(ended)
        process.wait()

        output.seek(0)
        errors.seek(0)
        if process.returncode not in (0, FOUND):
            print(*command, "ended with", process.returncode, errors.read().decode()[-500:], file=sys.stderr)
        return Run(seconds, peak_kb / 1024, output.read())


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def measure(warptrace: str, name: str, program: list[str], trace: Path, runs: int, peer: bool) -> float | None:
    """Prints a workload's row, and returns how many times more time racecheck adds."""
    first = run([warptrace, "record", "-o", str(trace), "--", *program])
    # In turns, so that a slow spell of the machine falls on both.
    pairs = [(run(program), run([warptrace, "check", "--format", "json", "--", *program])) for _ in range(runs)]
    plain, check = min(pair[0] for pair in pairs).seconds, min(pair[1] for pair in pairs)

    racecheck = run([*RACECHECK, *program]).seconds - plain if peer else None
    alone, together = (run([warptrace, "analyze", str(trace)], threads) for threads in (1, 0))
    report = json.loads(check.output)
    events, added = report["coverage"]["events"], check.seconds - plain
    size = sum(file.stat().st_size for file in trace.rglob("*.parquet"))
    ratio = racecheck / max(added, LEAST_ADDED) if racecheck else None
    row(
        name,
        f"{plain:.2f}",
        f"{racecheck:.2f}" if racecheck else "",
        f"{added:.2f}",
        f"{ratio:.1f}" if ratio else "",
        f"{events / 1e6:.1f}",
        f"{size / events:.2f}" if events else "",
        f"{events / 1e6 / alone.seconds:.1f} / {events / 1e6 / together.seconds:.0f}",
        f"{first.peak_mb:.0f} / {together.peak_mb:.0f}",
        f"{len(report['findings'])}{'' if report['complete'] else ', incomplete'}",
    )
    return ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--warptrace", default="warptrace")
    parser.add_argument("--scale", default="4")
    parser.add_argument("--runs", type=int, default=3, help="the best of this many counts")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("workloads", nargs="*", default=["empty", *KERNELS, *FRAMEWORKS])
    arguments = parser.parse_args()

    print(run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]).output.decode())
    columns = ["Workload", "Plain (s)", "racecheck adds (s)", "`check` adds (s)", "Ratio", "Events (M)"]
    columns += ["Bytes per event", "`analyze`, 1 / all cores (M events/s)", "Peak, `record` / `analyze` (MB)"]
    row(*columns, "Findings")
    row(*["---"] * (len(columns) + 1))
    ratios = []
    with tempfile.TemporaryDirectory() as scratch:
        for workload in arguments.workloads:
            name, _, scale = workload.partition(":")
            binary = Path(scratch, "kernels" if name in [*KERNELS, "empty"] else "stress")
            if name not in FRAMEWORKS and not binary.exists():
                subprocess.run([*NVCC, WORKLOADS / f"{binary.name}.cu", "-o", binary], check=True)
            program = [sys.executable, str(WORKLOADS / "frameworks.py")] if name in FRAMEWORKS else [str(binary)]
            program += [name, scale or arguments.scale]
            with tempfile.TemporaryDirectory() as folder:
                peer = not arguments.no_peer and name != "empty"
                ratio = measure(arguments.warptrace, workload, program, Path(folder, "trace"), arguments.runs, peer)
            ratios += [ratio] if ratio else []
    if ratios:
        print(f"\nGeometric mean of {len(ratios)} ratios: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
