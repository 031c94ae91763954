"""Takes one synchronisation at a time out of CUTLASS's kernels, and counts how many warptrace and racecheck notice.

    pip install --no-deps nvidia-cutlass==4.2.0.0
    python3 bench/mutants/run.py [--warptrace COMMAND] [--peer COMMAND] [--keep FOLDER] [KERNEL...]

It needs an sm_90 GPU and nvcc. A tool catches a mutant if it reports an error there and none on the kernel as it is.
With `--keep`, a later run analyses the traces in that folder again, and needs no GPU.
"""

import argparse
import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
VERSION = "4.2.0.0"
FOLDERS = ["include", "examples/88_hopper_fmha"]
NVCC = ["nvcc", "-std=c++17", "-O3", "-lineinfo", "-DNDEBUG", "--expt-relaxed-constexpr", "-w"]
TARGET = ["-gencode", "arch=compute_90a,code=sm_90a"]
UNCHANGED = "unchanged"
# Some mutants hang.
SECONDS = 12


@dataclass
class Program:
    kernel: str
    name: str
    source: Path
    flags: list[str]
    # The header, the number of the line to remove, and a text that the line holds.
    removal: tuple[str, int, str] | None = None


def programs(kernels: list[str]) -> list[Program]:
    table = tomllib.loads((HERE / "mutants.toml").read_text())
    found = []
    for kernel in kernels or table["kernels"]:
        entry = table["kernels"].get(kernel) or sys.exit(f"{kernel} is none of {', '.join(table['kernels'])}")
        source, flags = HERE / entry["source"], entry.get("flags", [])
        found.append(Program(kernel, UNCHANGED, source, flags))
        for name, (header, line, text) in entry["mutants"].items():
            found.append(Program(kernel, name, source, flags, (table["headers"][header], line, text)))
    return found


def cutlass_sources() -> Path:
    package = importlib.metadata.distribution("nvidia-cutlass")
    if package.version != VERSION:
        sys.exit(f"the mutants name lines of nvidia-cutlass {VERSION}, not {package.version}")
    return Path(str(package.locate_file("cutlass_library/source")))


def build(program: Program, folder: Path) -> Path:
    """Compiles against a tree of links to the headers, in which the mutated one is a file of its own."""
    for name in FOLDERS:
        shutil.copytree(cutlass_sources() / name, folder / name, copy_function=os.symlink)
    if program.removal:
        header, number, text = program.removal
        lines = (folder / header).read_text().split("\n")
        if text not in lines[number - 1]:
            sys.exit(f"{header}:{number} does not hold {text}")
        lines[number - 1] = ""
        (folder / header).unlink()
        (folder / header).write_text("\n".join(lines))
    includes = [f"-I{folder / name}" for name in FOLDERS]
    subprocess.run([*NVCC, *TARGET, *includes, *program.flags, program.source, "-o", folder / "run"], check=True)
    return folder / "run"


def run_tools(program: Program, arguments: argparse.Namespace, kept: Path) -> None:
    """Leaves the trace and racecheck's output in `kept`."""
    with tempfile.TemporaryDirectory(prefix="warptrace-") as scratch:
        binary = build(program, Path(scratch))
        kept.mkdir(parents=True)
        library = ["--sanitizer-lib", arguments.sanitizer_lib] if arguments.sanitizer_lib else []
        record = [arguments.warptrace, "record", *library, "--timeout", str(SECONDS), "-o", kept / "trace", "--"]
        racecheck = ["timeout", "--signal=KILL", str(2 * SECONDS), arguments.peer, "--tool", "racecheck"]
        for command, log in [(record, "trace.log"), (racecheck, "racecheck.log")]:
            with (kept / log).open("w") as output:
                subprocess.run([*command, binary], stdout=output, stderr=output, check=False)


def verdicts(program: Program, arguments: argparse.Namespace) -> tuple[list[str], list[str]]:
    """What warptrace and racecheck report."""
    kept = arguments.keep / f"{program.kernel}.{program.name}"
    if not kept.exists():
        run_tools(program, arguments, kept)
    command = [arguments.warptrace, "analyze", kept / "trace", "--format", "json"]
    report = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    ours = {finding["rule"] for finding in report["findings"] if not finding.get("caused_by")}
    if not program.removal:
        ours |= {f"unchecked: {entry['kind']}" for entry in report["unchecked"]}
    hazards = re.search(r"^=+ (Error|Warning): .*Race", (kept / "racecheck.log").read_text(), re.MULTILINE)
    return sorted(ours), ["race"] if hazards else []


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--warptrace", default="warptrace")
    parser.add_argument("--sanitizer-lib")
    parser.add_argument("--peer", default="compute-sanitizer")
    parser.add_argument("--keep", type=Path)
    parser.add_argument("kernels", nargs="*")
    arguments = parser.parse_args()
    chosen = programs(arguments.kernels)
    with tempfile.TemporaryDirectory(prefix="warptrace-") as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        arguments.keep = arguments.keep or Path(scratch)
        results = list(zip(chosen, pool.map(lambda program: verdicts(program, arguments), chosen), strict=True))

    print("| Kernel | Removed | warptrace | racecheck |\n| --- | --- | --- | --- |")
    for program, reports in results:
        print(f"| {program.kernel} | {program.name} |", *(f"{', '.join(report) or '-'} |" for report in reports))
    baselines = {program.kernel: reports for program, reports in results if not program.removal}
    for tool, name in enumerate(["warptrace", "racecheck"]):
        caught = {
            (program.kernel, program.name): bool(reports[tool]) and not baselines[program.kernel][tool]
            for program, reports in results
            if program.removal
        }
        stores = [is_caught for (_, mutant), is_caught in caught.items() if mutant.startswith("store_")]
        alarms = sum(bool(reports[tool]) for reports in baselines.values())
        print(
            f"\n{name}: {sum(caught.values())} of {len(caught)} mutants, {sum(stores)} of the {len(stores)} around",
            f"tensor stores; alarms on {alarms} of {len(baselines)} unchanged kernels",
        )
    return 0


if __name__ == "__main__":
    sys.exit(main())
