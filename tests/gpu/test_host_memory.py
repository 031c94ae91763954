"""Tensors, pools and the CPU's own accesses. The suite checks recordings of the same programs in more detail."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

PYTORCH = Path(__file__).parent.parent / "programs/pytorch"
CPU_ACCESSES = PYTORCH.parent / "cpu_accesses.cu"
FUNCTIONS = [
    (file, name)
    for file in ["streams.py", "tensors.py"]
    for name in re.findall(r"^def ((?:ok|bug)_\w+)", (PYTORCH / file).read_text(), re.MULTILINE)
]
FLAGS = ["-O3", "-g", "-lineinfo", "-arch=native"]


def rules(report):
    assert report["complete"], report
    return {finding["rule"] for finding in report["findings"]}


@pytest.mark.parametrize("name", re.findall(r"// @(\w+)", CPU_ACCESSES.read_text()))
def test_the_cpus_accesses(warptrace, build, name):
    program = build(CPU_ACCESSES, *FLAGS)
    correct = warptrace.run("check", "--", program, name, "ok")
    assert correct.returncode == 0, correct
    report = warptrace.report("check", "--", program, name, "bug")
    assert [finding["sites"][0]["text"].rpartition("// @")[2] for finding in report["findings"]] == [name], report


def test_a_pool_that_uses_nvtx(warptrace, build):
    program = build("tests/programs/nvtx_pool.cu", *FLAGS)
    assert rules(warptrace.report("check", "--", program, "ok")) == set()
    assert rules(warptrace.report("check", "--", program, "bug")) == {"out-of-bounds", "use-after-free"}


@pytest.mark.parametrize(("file", "name"), FUNCTIONS)
def test_pytorch(warptrace, gpu, file, name):
    pytest.importorskip("torch")
    report = warptrace.report("check", "--", sys.executable, PYTORCH / file, name)
    assert bool(rules(report)) == name.startswith("bug_"), report


def test_exactly_the_faulty_triton_tests_fail(gpu):
    pytest.importorskip("triton")
    pytest.importorskip("warptrace")
    command = [sys.executable, "-m", "pytest", "-rA", "--warptrace", "--warptrace-rules=all", "test_kernels.py"]
    output = subprocess.run(command, cwd=PYTORCH, capture_output=True, text=True, check=False).stdout
    outcomes = re.findall(r"^(PASSED|FAILED) \S+::test_(ok|bug)_", output, re.MULTILINE)
    assert sorted(outcomes) == [("FAILED", "bug")] * 13 + [("PASSED", "ok")] * 7, output
