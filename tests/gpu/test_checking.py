"""`check` on real programs."""

import subprocess
from pathlib import Path

import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parent.parent.parent
KERNELS = ["transpose", "reduce", "sgemm", "pipelined", "histogram", "gather", "launches"]
FRAMEWORKS = ["cublas", "attention", "sort", "triton_matmul", "train"]
STREAMS = ["python3", ROOT / "tests/programs/torch_streams.py"]


def assert_clean(report):
    assert report["findings"] == [] and report["complete"] and report["coverage"]["events"] > 0, report


@pytest.mark.parametrize("name", KERNELS + FRAMEWORKS)
def test_workloads_are_silent_and_pyarrow_reads_them(warptrace, build, tmp_path, name):
    if name in FRAMEWORKS:
        pytest.importorskip("torch")
    program = (
        [build("bench/workloads/kernels.cu")]
        if name in KERNELS
        else ["python3", ROOT / "bench/workloads/frameworks.py"]
    )
    report = warptrace.report("check", "-o", tmp_path / "trace", "--", *program, name)
    assert_clean(report)
    rows = {table.name: pq.read_table(table).num_rows for table in tmp_path.glob("trace/*/")}
    assert rows["events"] >= report["coverage"]["events"]


def test_cub_is_silent(warptrace, build):
    assert_clean(warptrace.report("check", "--", build("tests/programs/cub.cu")))


@pytest.mark.parametrize("mode", ["eager", "graph"])
@pytest.mark.parametrize("mistake", ["wait_stream", "record_stream"])
def test_stream_mistakes_in_pytorch(warptrace, gpu, mistake, mode):
    pytest.importorskip("torch")
    assert_clean(warptrace.report("check", "--", *STREAMS, mistake, "ok", mode))
    findings = warptrace.report("check", "--", *STREAMS, mistake, "bug", mode)["findings"]
    assert {finding["rule"] for finding in findings} == {"stream-race"}


def test_the_demo_records_its_own_kernel(warptrace, gpu):
    run = warptrace.run("demo")
    assert run.returncode == 0 and "shared-race" in run.stdout and "bundled" not in run.stdout, run


def test_mistakes_between_launches(warptrace, build):
    program = build("tests/programs/between_launches.cu", "-O3", "-g", "-lineinfo", "-arch=native", "-lcuda")
    scenarios = subprocess.run([program], capture_output=True, text=True, check=True).stdout.splitlines()
    assert scenarios
    for name, rule in map(str.split, scenarios):
        assert_clean(warptrace.report("check", "--", program, name, "ok"))
        findings = warptrace.report("check", "--", program, name, "bug")["findings"]
        assert {finding["rule"] for finding in findings} == {rule}, name


def test_a_stream_race_names_its_python_lines(warptrace, gpu):
    pytest.importorskip("torch")
    finding = warptrace.report("check", "--", *STREAMS, "wait_stream", "bug", "eager")["findings"][0]
    assert finding["sites"][0]["file"].endswith("torch_streams.py") and "wait_stream" in finding["help"], finding
