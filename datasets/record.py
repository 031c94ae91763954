"""Records the datasets again: every case, the demo and the small workloads. It needs an sm_90 GPU and PyTorch.

    python3 datasets/record.py [--warptrace COMMAND] [--sanitizer-lib PATH] [--output FOLDER] [CASE...]

Given cases, it records only those. Each recording keeps its entry's expected findings, and the archive is checked at the
end: look at what changed before you accept it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NVCC = ["nvcc", "-std=c++17", "-O3", "-g", "-lineinfo", "-gencode", "arch=compute_90a,code=sm_90a"]
TENSOR_STORES = ROOT / "tests/programs/tensor_stores.py"
# Long enough for a start on a busy machine; the cases that hang are stopped after it.
HANG_SECONDS = 12
TIMED_OUT = 124
FAULTED = 3


def expected_status(source: str, variant: str) -> int:
    if variant == "bug" and "// hangs: yes" in source:
        return TIMED_OUT
    return FAULTED if variant == "bug" and "// faults: yes" in source else 0


def record(recorder: list[str], folder: Path, archive: Path, program: list[str], name: str, status: int) -> str | None:
    """Replaces the entry `name` if the program ends as it should, and otherwise says what went wrong."""
    trace = archive / name
    draft = folder / f"{trace.name}.trace"
    limit = HANG_SECONDS if status == TIMED_OUT else 10 * HANG_SECONDS
    command = [*recorder, "--timeout", str(limit), "-o", str(draft), "--", *program]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if run.returncode != status:
        return f"{trace.name} ended with {run.returncode}, not {status}:\n{run.stdout}{run.stderr}"
    shutil.rmtree(trace, ignore_errors=True)
    shutil.copytree(draft, trace)
    rules = "all" if name.startswith("cases/memory_") else "default"
    options = ["--name", name, "--rules", rules, "--in-place", "--replace"]
    if (archive / "entries" / f"{name}.json").exists():
        options.append("--keep-expected")
    command = [recorder[0], "archive", "add", str(archive), str(trace), *options]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    return f"{name} was not added:\n{run.stderr}" if run.returncode else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--warptrace", default="warptrace")
    parser.add_argument("--sanitizer-lib", type=Path)
    parser.add_argument("--output", type=Path, default=ROOT / "datasets")
    parser.add_argument("cases", nargs="*")
    arguments = parser.parse_args()
    options = ["--sanitizer-lib", str(arguments.sanitizer_lib.resolve())] if arguments.sanitizer_lib else []
    warptrace = os.path.abspath(shutil.which(arguments.warptrace) or sys.exit(f"cannot run {arguments.warptrace}"))
    recorder, archive = [warptrace, "record", *options], arguments.output.resolve()
    known = sorted(path.stem for path in (ROOT / "tests/cases").glob("*.cu"))
    cases = arguments.cases or known
    if unknown := set(cases) - set(known):
        parser.error(f"tests/cases has no {', '.join(sorted(unknown))}")

    # Traces hold the paths of their sources and programs, so these are built away from the checkout.
    with tempfile.TemporaryDirectory(prefix="warptrace-") as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder = Path(shutil.copytree(ROOT / "tests/cases", Path(scratch) / "cases"))
        for source in [*ROOT.glob("datasets/small_*"), *ROOT.glob("bench/workloads/*.*"), TENSOR_STORES]:
            shutil.copy(source, folder)
        programs = cases if arguments.cases else [*cases, "small_pipelined"]
        list(pool.map(lambda name: subprocess.run([*NVCC, f"{name}.cu", "-o", name], cwd=folder, check=True), programs))
        jobs = [
            ([f"./{case}", variant], f"cases/{case}.{variant}", status)
            for case in cases
            for variant in (["ok"] if case.startswith("clean_") else ["ok", "bug"])
            for status in [expected_status((folder / f"{case}.cu").read_text(), variant)]
        ]
        if not arguments.cases:
            shutil.copy(warptrace, folder / "warptrace")
            jobs.append((["./warptrace", "demo-kernel", str(folder)], "demo", 0))
            jobs.append((["./small_pipelined"], "workloads/pipelined", 0))
            for name in ["cublas", "attention", "triton_matmul", "train"]:
                jobs.insert(0, (["python3", "small_workloads.py", name], f"workloads/{name}", 0))
            for name in ["cublas", "triton"]:
                jobs.insert(0, (["python3", TENSOR_STORES.name, name], f"workloads/ragged_{name}", 0))
        # What takes long goes first, so that it overlaps the rest.
        jobs.sort(key=lambda job: job[2] != TIMED_OUT)
        with ThreadPoolExecutor(10) as few:
            failures = list(filter(None, few.map(lambda job: record(recorder, folder, archive, *job), jobs)))
    print(*failures, f"recorded {len(jobs) - len(failures)} of {len(jobs)}", sep="\n", flush=True)
    checked = subprocess.run([warptrace, "archive", "check", str(archive)], check=False)
    return 1 if failures or checked.returncode else 0


if __name__ == "__main__":
    sys.exit(main())
