"""However a recording ends, its trace opens and says why it is not whole, and no process stays behind."""

import os
import signal
import subprocess
import time

import pytest

FIRST_KERNEL = 4 * (2 + 10 * 5)


@pytest.fixture
def program(build):
    return build("tests/programs/endings.cu", "-O3", "-lineinfo", "-arch=native")


def assert_incomplete(warptrace, trace, cause):
    report = warptrace.report("analyze", trace)
    assert cause in " ".join(report["incomplete"]) and report["coverage"]["events"] >= FIRST_KERNEL, report
    return report


@pytest.mark.parametrize(
    ("how", "status", "cause"),
    [("_exit", 3, "status 3"), ("crash", 139, "signal 11"), ("fault", 1, "status 1"), ("spin", 124, "--timeout")],
)
def test_the_program_ends(warptrace, program, tmp_path, how, status, cause):
    assert warptrace.run("record", "--timeout", 10, "-o", tmp_path, "--", program, how).returncode == status
    rules = {finding["rule"] for finding in assert_incomplete(warptrace, tmp_path, cause)["findings"]}
    assert rules == ({"out-of-bounds", "api-error"} if how == "fault" else set())


@pytest.mark.parametrize(("victim", "cause"), [("program", "signal 9"), ("recorder", "the recorder was killed")])
def test_a_kill(warptrace, program, tmp_path, victim, cause):
    shell = ["sh", "-c", '"$0" "$1"; exit $?'] if victim == "recorder" else []
    command = [warptrace.path, "record", "-o", tmp_path, "--", *shell, program, "spin"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as recorder:
        pid = int(recorder.stdout.readline().split()[1])
        time.sleep(6)
        os.kill(pid if victim == "program" else recorder.pid, signal.SIGKILL)
        # The pipe closes when the last process that has it is gone.
        assert recorder.stdout.read() == b""
    assert assert_incomplete(warptrace, tmp_path, cause)["findings"] == []


def test_the_size_limit_does_not_stop_the_program(warptrace, build, tmp_path):
    program = build("bench/workloads/kernels.cu", "-O3", "-arch=native")
    run = warptrace.run("record", "--max-size", "20M", "-o", tmp_path, "--", program, "gather", 4)
    assert run.returncode == 2 and "cudaSuccess" in run.stdout, run
    assert assert_incomplete(warptrace, tmp_path, "--max-size")["findings"] == []
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.parquet")) < 21e6
