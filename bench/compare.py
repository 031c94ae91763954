"""Times warptrace and compute-sanitizer's racecheck side by side, and prints the tables of docs/performance.md.

    python3 bench/compare.py [--warptrace COMMAND] [--scale N] [--runs N] [--no-peer] [WORKLOAD...]

It needs an sm_90 GPU, nvcc, compute-sanitizer and PyTorch. Workloads are those of kernels.cu and
frameworks.py unless named; the names in stress.cu work too, and NAME:N sets one workload's scale.
If none is named, it also records 1,000 M events, and prints the table of targets.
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
REGULAR = ["transpose", "reduce", "sgemm", "pipelined", "launches"]
# The peer takes long enough for one run to be steady.
RACECHECK = ["compute-sanitizer", "--tool", "racecheck"]
FOUND = 1
# Start-up varies by more than this, so no ratio is worked out from a smaller time.
LEAST_ADDED = 0.1
# What is measured, its bound, and the values.
Target = tuple[str, float, list[float]]


@dataclass(order=True)
class Run:
    seconds: float
    peak_mb: float
    output: bytes


@dataclass
class Figures:
    added: float
    ratio: float
    events: int
    size: int
    # Of `analyze`, in millions of events a second, on one core and on all.
    rates: list[float]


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


def heading(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def program_of(name: str, scale: str, scratch: str) -> list[str]:
    if name in FRAMEWORKS:
        return [sys.executable, str(WORKLOADS / "frameworks.py"), name, scale]
    binary = Path(scratch, "kernels" if name in [*KERNELS, "empty"] else "stress")
    if not binary.exists():
        subprocess.run([*NVCC, WORKLOADS / f"{binary.name}.cu", "-o", binary], check=True)
    return [str(binary), name, scale]


def measure(warptrace: str, name: str, program: list[str], trace: Path, runs: int, peer: bool) -> Figures:
    """Prints a workload's row."""
    first = run([warptrace, "record", "-o", str(trace), "--", *program])
    # In turns, so that a slow spell of the machine falls on both.
    pairs = [(run(program), run([warptrace, "check", "--format", "json", "--", *program])) for _ in range(runs)]
    plain, check = min(pair[0] for pair in pairs).seconds, min(pair[1] for pair in pairs)

    racecheck = run([*RACECHECK, *program]).seconds - plain if peer else None
    alone, together = (run([warptrace, "analyze", str(trace)], threads) for threads in (1, 0))
    report = json.loads(check.output)
    events, added = report["coverage"]["events"], check.seconds - plain
    size = sum(file.stat().st_size for file in trace.rglob("*.parquet"))
    ratio = racecheck / max(added, LEAST_ADDED) if racecheck else 0
    rates = [events / 1e6 / analysis.seconds for analysis in (alone, together)]
    row(
        name,
        f"{plain:.2f}",
        f"{racecheck:.2f}" if racecheck else "",
        f"{added:.2f}",
        f"{ratio:.1f}" if ratio else "",
        f"{events / 1e6:.1f}",
        f"{size / events:.2f}" if events else "",
        f"{rates[0]:.1f} / {rates[1]:.0f}",
        f"{first.peak_mb:.0f} / {together.peak_mb:.0f}",
        f"{len(report['findings'])}{'' if report['complete'] else ', incomplete'}",
    )
    return Figures(added, ratio, events, size, rates)


def growth(warptrace: str, scratch: str) -> list[tuple[Run, Run]]:
    """What `record` adds and what `analyze` takes, at about 100 M and 1,000 M events."""
    heading("Workload", "Events (M)", "`record` adds (s)", "`analyze` (s)", "Peak, `record` / `analyze` (MB)")
    runs = []
    for scale in ["20", "200"]:
        program = program_of("persistent", scale, scratch)
        with tempfile.TemporaryDirectory() as trace:
            plain, record = run(program), run([warptrace, "record", "-o", trace, "--", *program])
            analysis = run([warptrace, "analyze", "--format", "json", trace])
        record.seconds -= plain.seconds
        millions = json.loads(analysis.output)["coverage"]["events"] / 1e6
        peaks = f"{record.peak_mb:.0f} / {analysis.peak_mb:.0f}"
        row(f"persistent:{scale}", f"{millions:.0f}", f"{record.seconds:.2f}", f"{analysis.seconds:.2f}", peaks)
        runs.append((record, analysis))
    return runs


def targets(figures: dict[str, Figures], scale: int, small: tuple[Run, Run], large: tuple[Run, Run]) -> None:
    ratios = [workload.ratio for workload in figures.values() if workload.ratio]
    regular = [figures[name] for name in REGULAR]
    alone, together = ([workload.rates[cores] for workload in regular] for cores in (0, 1))
    sizes = [workload.size / workload.events for workload in regular]
    floors: list[Target] = [
        ("Ratio, geometric mean", 20, [statistics.geometric_mean(ratios)] if ratios else []),
        ("Ratio, each workload", 2, ratios),
        ("`analyze` on regular kernels, one core (M events/s)", 20, alone),
        (f"The same on {os.cpu_count()} cores", 200, together),
    ]
    ceilings: list[Target] = [
        ("`check` on a program that launches nothing (s)", 0.15, [figures["empty"].added]),
        ("Bytes for an event of a regular kernel", 2, sizes),
        ("Bytes for a lane at a random address", 4, [figures["gather"].size / (scale << 24)]),
        ("Peak memory at 1,000 M events (GB)", 2, [command.peak_mb * 2**20 / 1e9 for command in large]),
        ("Time for ten times the work", 11, [more.seconds / less.seconds for less, more in zip(small, large)]),
    ]
    heading("Measure", "Target", "Measured", "Met")
    for is_floor, measures in [(True, floors), (False, ceilings)]:
        for name, target, values in filter(lambda measure: measure[2], measures):
            met = sum(value >= target if is_floor else value <= target for value in values)
            ends = " to ".join(f"{end:.3g}" for end in sorted({min(values), max(values)}))
            verdict = "yes" if met == len(values) else f"{met} of {len(values)}" if met else "no"
            row(name, f"{'at least' if is_floor else 'at most'} {target}", ends, verdict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--warptrace", default="warptrace")
    parser.add_argument("--scale", default="4")
    parser.add_argument("--runs", type=int, default=3, help="the best of this many counts")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("workloads", nargs="*")
    arguments = parser.parse_args()

    print(run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]).output.decode().strip())
    columns = ["Workload", "Plain (s)", "racecheck adds (s)", "`check` adds (s)", "Ratio", "Events (M)"]
    columns += ["Bytes per event", "`analyze`, 1 / all cores (M events/s)", "Peak, `record` / `analyze` (MB)"]
    heading(*columns, "Findings")
    figures = {}
    with tempfile.TemporaryDirectory() as scratch:
        for workload in arguments.workloads or ["empty", *KERNELS, *FRAMEWORKS]:
            name, _, scale = workload.partition(":")
            program = program_of(name, scale or arguments.scale, scratch)
            with tempfile.TemporaryDirectory() as folder:
                trace, peer = Path(folder, "trace"), not arguments.no_peer and name != "empty"
                figures[workload] = measure(arguments.warptrace, workload, program, trace, arguments.runs, peer)
        if not arguments.workloads:
            targets(figures, int(arguments.scale), *growth(arguments.warptrace, scratch))


if __name__ == "__main__":
    main()
