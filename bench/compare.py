"""Times warptrace and compute-sanitizer side by side, and prints the tables of docs/performance.md.

    python3 bench/compare.py [--warptrace COMMAND] [--scale N] [--runs N] [--no-peer] [WORKLOAD...]

It needs an sm_90 GPU, nvcc, compute-sanitizer, PyTorch, torchvision and transformers. A workload is a name in
kernels.cu, frameworks.py or stress.cu, where NAME:N sets its scale, or a model of tests/programs/pytorch/models.py,
where NAME:N sets its steps. The last table has each target, as far as the workloads that ran bear on it.
"""

import argparse
import json
import os
import re
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parent / "workloads"
MODELS_PY = WORKLOADS.parent.parent / "tests/programs/pytorch/models.py"
KERNELS = ["transpose", "reduce", "sgemm", "pipelined", "histogram", "gather", "launches"]
FRAMEWORKS = ["cublas", "attention", "sort", "triton_matmul", "train"]
MODELS = ["llama", "resnet", "compiled", "experts", "generate"]
EVERYTHING = ["empty", *KERNELS, *FRAMEWORKS, "solver", "llama:2", "resnet:2", "llama:20"]
NVCC = ["nvcc", "-std=c++17", "-O3", "-lineinfo", "-gencode", "arch=compute_90a,code=sm_90a"]
# The peers take long enough for one run to be steady.
RACECHECK = ["compute-sanitizer", "--launch-timeout", "0", "--tool", "racecheck"]
MEMCHECK = ["compute-sanitizer", "--launch-timeout", "0", "--tool", "memcheck"]
# Python's own exit takes over half a second, in which a check could catch up unseen.
WITHOUT_EXIT = "import os, runpy, sys; del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__'); os._exit(0)"
# A model with more steps is run only under `check`.
FEW_STEPS = 2
FOUND = 1


@dataclass(order=True)
class Run:
    # From the program's line `imported`, if it prints one, and otherwise from the start.
    seconds: float
    peak_mb: float
    output: str
    # The most that the disk with the temporary files has grown by.
    disk_gb: float

    @property
    def last_step(self) -> float:
        return float(re.findall(r"^step .* seconds (\S+)", self.output, re.MULTILINE)[-1])


@dataclass
class Figures:
    ratio: float | None
    # Of `analyze` on one core, in millions of events a second.
    rate: float


@dataclass
class ModelFigures:
    check: Run
    # `check` and a step under `record` against memcheck, and a step that is filtered out against a plain one.
    verdict_ratio: float | None = None
    step_ratio: float | None = None
    filtered_ratio: float | None = None


def run(command: list[str], threads: int = 0) -> Run:
    """Runs a command to its end. The peak is that of its first process alone."""
    environment = os.environ | {"RAYON_NUM_THREADS": str(threads), "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryFile() as output:
        used_before = most_used = shutil.disk_usage(tempfile.gettempdir()).used
        start = time.time()
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        peak_kb, ended = 0, os.pidfd_open(process.pid)
        while not select.select([ended], [], [], 0.01)[0]:
            peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak_kb = int(peak[1]) if peak else peak_kb
            most_used = max(most_used, shutil.disk_usage(tempfile.gettempdir()).used)
        end = time.time()
        os.close(ended)
        process.wait()
        output.seek(0)
        text = output.read().decode(errors="replace")
    if process.returncode not in (0, FOUND):
        print(*command, "ended with", process.returncode, text[-300:], file=sys.stderr)
    imported = re.search(r"^imported (\S+)", text, re.MULTILINE)
    seconds = end - (float(imported[1]) if imported else start)
    return Run(seconds, peak_kb * 1024 / 1e6, text, (most_used - used_before) / 1e9)


def row(*cells: object) -> None:
    texts = ("" if cell is None else f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("|", " | ".join(texts), "|", flush=True)


def heading(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def size_of(trace: Path) -> int:
    return sum(file.stat().st_size for file in trace.rglob("*.parquet"))


def program_of(name: str, scale: str, scratch: str) -> list[str]:
    if name in MODELS:
        return [sys.executable, str(MODELS_PY), name, scale]
    if name in FRAMEWORKS:
        return [sys.executable, "-c", WITHOUT_EXIT, str(WORKLOADS / "frameworks.py"), name, scale]
    binary = Path(scratch, "kernels" if name in [*KERNELS, "empty"] else "stress")
    if not binary.exists():
        subprocess.run([*NVCC, WORKLOADS / f"{binary.name}.cu", "-o", binary], check=True)
    return [str(binary), name, scale]


def measure(warptrace: str, name: str, program: list[str], folder: Path, runs: int, peer: bool) -> Figures:
    """Prints a workload's row."""
    trace, report_file = folder / "trace", folder / "report.json"
    first = run([warptrace, "record", "-o", str(trace), "--", *program])
    # In turns, so that a slow spell of the machine falls on both.
    check = [warptrace, "check", "--output", str(report_file), "--", *program]
    pairs = [(run(program).seconds, run(check).seconds) for _ in range(runs)]
    plain = min(pair[0] for pair in pairs)
    added = min(pair[1] for pair in pairs) - plain

    racecheck = run([*RACECHECK, *program]).seconds - plain if peer else None
    ratio = racecheck / added if racecheck and added > 0 else None
    alone, together = (run([warptrace, "analyze", str(trace)], threads) for threads in (1, 0))
    report = json.loads(report_file.read_text())
    events = report["coverage"]["events"]
    rates = [events / 1e6 / analysis.seconds for analysis in (alone, together)]
    row(
        *(name, plain, racecheck, added, ratio, events / 1e6),
        size_of(trace) / events if events else None,
        f"{rates[0]:.1f} / {rates[1]:.0f}",
        f"{first.peak_mb:.0f} / {together.peak_mb:.0f}",
        f"{len(report['findings'])}{'' if report['complete'] else ', incomplete'}",
    )
    return Figures(ratio, rates[0])


def measure_model(warptrace: str, name: str, program: list[str], folder: Path, peer: bool) -> ModelFigures:
    """Prints a model's row."""
    check = run([warptrace, "check", "--", *program])
    figures = ModelFigures(check)
    verdict = check.output.splitlines()[-1]
    if int(program[-1]) > FEW_STEPS:
        row(name, None, None, check.seconds, *[None] * 4, check.peak_mb / 1000, check.disk_gb, verdict)
        return figures

    plain = run(program)
    record = run([warptrace, "record", "-o", str(folder / "recorded"), "--", *program])
    filtered = run([warptrace, "record", "--launch-count", "1", "-o", str(folder / "filtered"), "--", *program])
    figures.filtered_ratio = filtered.last_step / plain.last_step
    memcheck = run([*MEMCHECK, *program]) if peer else None
    if memcheck:
        figures.verdict_ratio = check.seconds / memcheck.seconds
        figures.step_ratio = record.last_step / memcheck.last_step
    row(
        *(name, plain.seconds, memcheck and memcheck.seconds, check.seconds),
        *(plain.last_step, memcheck and memcheck.last_step, record.last_step, filtered.last_step),
        *(check.peak_mb / 1000, check.disk_gb, verdict),
    )
    return figures


def targets(figures: dict[str, Figures], models: dict[str, ModelFigures]) -> None:
    def target(name: str, side: str, bound: float, measured: list[float | None]) -> None:
        values = [value for value in measured if value is not None]
        ends = " to ".join(f"{end:.3g}" for end in sorted({min(values), max(values)})) if values else "not run"
        is_met = all(value >= bound if side == "least" else value <= bound for value in values)
        row(name, f"at {side} {bound}", ends, ("yes" if is_met else "no") if values else None)

    def ratio_of(name: str) -> float | None:
        return figures[name].ratio if name in figures else None

    ratios = [ratio for name in [*KERNELS, *FRAMEWORKS] if (ratio := ratio_of(name))]
    mean = statistics.geometric_mean(ratios) if ratios else None
    some = f"{len(ratios)} of the {len(KERNELS + FRAMEWORKS)} workloads"
    rate = figures["cublas"].rate if "cublas" in figures else None
    runs = list(models.values())
    short, long = models.get("llama:2"), models.get("llama:20")
    growth = long.check.seconds / short.check.seconds if short and long else None

    heading("Measure", "Target", "Measured", "Met")
    target("A model's verdict, against memcheck's", "most", 1.25, [it.verdict_ratio for it in runs])
    target("A step under `record`, against one under memcheck", "most", 1.5, [it.step_ratio for it in runs])
    target("A step that is filtered out, against a plain one", "most", 1.5, [it.filtered_ratio for it in runs])
    target(f"racecheck's added time over ours, geometric mean of {some}", "least", 40, [mean])
    target("The same on the worst of them", "least", 6, [min(ratios, default=None)])
    target("The same on a grid-sync solver", "least", 2, [ratio_of("solver")])
    target("`analyze` on kernels with mbarriers, one core (M events/s)", "least", 20, [rate])
    target("Twenty Llama steps under `check`, against two", "most", 10, [growth])
    target("Their memory (GB)", "most", 3, [long.check.peak_mb / 1000 if long else None])
    target("Their disk (GB)", "most", 1, [long.check.disk_gb if long else None])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--warptrace", default="warptrace")
    parser.add_argument("--scale", default="4")
    parser.add_argument("--runs", type=int, default=3, help="the best of this many counts; a model runs once")
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("workloads", nargs="*", default=EVERYTHING)
    arguments = parser.parse_args()
    warptrace, peer = arguments.warptrace, not arguments.no_peer
    workloads = [workload.partition(":")[::2] for workload in arguments.workloads]

    print(run(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]).output.strip())
    figures, models = {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        columns = ["Workload", "Plain (s)", "racecheck adds (s)", "`check` adds (s)", "Ratio", "Events (M)"]
        columns += ["Bytes per event", "`analyze`, 1 / all cores (M events/s)", "Peak, `record` / `analyze` (MB)"]
        heading(*columns, "Findings")
        for name, scale in (workload for workload in workloads if workload[0] not in MODELS):
            label, program = f"{name}:{scale}".rstrip(":"), program_of(name, scale or arguments.scale, scratch)
            with tempfile.TemporaryDirectory() as folder:
                has_peer = peer and name != "empty"
                figures[name] = measure(warptrace, label, program, Path(folder), arguments.runs, has_peer)

        columns = ["Model", "Plain (s)", "memcheck (s)", "`check` (s)", "Last step: plain", "memcheck", "`record`"]
        heading(*columns, "filtered out", "Peak (GB)", "Disk (GB)", "Verdict")
        for name, steps in (workload for workload in workloads if workload[0] in MODELS):
            program = program_of(name, steps or str(FEW_STEPS), scratch)
            label = f"{name}:{program[-1]}"
            with tempfile.TemporaryDirectory() as folder:
                models[label] = measure_model(warptrace, label, program, Path(folder), peer)
    targets(figures, models)


if __name__ == "__main__":
    main()
