"""Programs that were not written for warptrace compute the same under it, and get no finding."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

LIBRARIES = [sys.executable, Path(__file__).parent.parent / "programs/libraries.py"]
TORCH = ["transformer", "compiled_transformer", "convolutions", "triton_descriptors", "graphs", "threads"]
TORCH += ["operators", "numerics", "solvers"]
NEEDS = dict.fromkeys([*TORCH, "forked", "spawned"], "torch") | {name: name for name in ["cupy", "jax", "numba"]}
BUILDS = {
    "debug": ["-G", "-arch=native"],
    "no_lines": ["-O3", "-arch=native"],
    "ptx_only": ["-O3", "-lineinfo", "-gencode", "arch=compute_80,code=compute_80"],
}


@pytest.fixture
def check(warptrace, gpu, tmp_path, monkeypatch):
    """The exit status, the report and the trace's launches, once the program has printed what it does alone."""
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

    def run(*program, options=(), first_word=False):
        alone = subprocess.run(program, capture_output=True, text=True, check=True).stdout
        checked = warptrace.run("check", "--format", "json", "-o", tmp_path / "trace", *options, "--", *program)
        assert (alone.split()[0] if first_word else alone) in checked.stderr, checked.stderr
        return checked.returncode, json.loads(checked.stdout), pq.read_table(tmp_path / "trace/launches").to_pydict()

    return run


@pytest.mark.parametrize("name", NEEDS)
def test_library(check, name):
    pytest.importorskip(NEEDS[name])
    status, report, launches = check(*LIBRARIES, name)
    assert status == 0 and report["coverage"]["events"] > 0, report
    assert len(set(launches["process"])) == (3 if name in ["forked", "spawned"] else 1)


@pytest.mark.parametrize("how", BUILDS)
def test_build(build, warptrace, how):
    for case in ["race_missing_syncthreads", "async_wait_group_too_loose", "race_global_cross_block_write"]:
        program = build(f"tests/cases/{case}.cu", *BUILDS[how])
        clean = warptrace.run("check", "--", program, "ok")
        assert clean.returncode == 0 and "result right" in clean.stdout, clean
        assert warptrace.report("check", "--", program, "bug")["findings"], case


def test_launches_carry_their_ranges_and_test(check):
    pytest.importorskip("torch")
    status, _, launches = check(*LIBRARIES, "ranges", options=["--nvtx-include", "inner$"])
    assert (status, launches["nvtx"], launches["recorded"]) == (0, ["", "outer", "outer/inner"], [False, False, True])
    assert set(launches["test"]) == {os.environ["PYTEST_CURRENT_TEST"].removesuffix(" (call)")}


def test_launches_from_the_device_are_named(check, build):
    program = build("tests/programs/endings.cu", "-arch=native", "-rdc=true", "-DFROM_DEVICE")
    status, report, _ = check(program, "exit", first_word=True)
    assert status == 2 and "launch kernels from the device" in " ".join(report["incomplete"]), report


def test_a_profiler_does_not_hide_launches(check):
    pytest.importorskip("torch")
    status, report, launches = check(*LIBRARIES, "profiled")
    assert (status, len(launches["id"]) > 10) == (0, True) or "CUPTI" in " ".join(report["incomplete"]), report


def test_another_sanitizer_is_named(warptrace, build):
    program = build("tests/programs/endings.cu", "-arch=native")
    run = warptrace.run("check", "--timeout", 60, "--", "compute-sanitizer", program, "exit")
    assert run.returncode == 2 and "compute-sanitizer" in run.stdout.partition("incomplete:")[2], run
