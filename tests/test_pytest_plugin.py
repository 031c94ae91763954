"""`pytest --warptrace`, with no GPU.

The tests really run under `warptrace check`. They do no CUDA work, so a stand-in for the command then prints the report
of a stored recording, whose launches are given the names of tests.
"""

import os
import shutil
import subprocess
import sys
import xml.etree.ElementTree as ET
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parent.parent
CASES = ROOT / "datasets/cases"
TWO_RACES = CASES / "host_second_cause_on_one_store.bug"
CLEAN = CASES / "host_second_cause_on_one_store.ok"

TESTS = """
import os
import warnings

import pytest

def test_clean():
    assert "CUDA_INJECTION64_PATH" in os.environ
    warnings.warn("a warning of its own")

@pytest.mark.parametrize("size", [1, 2])
def test_sized(size):
    pass

@pytest.mark.xfail
def test_expected_to_fail():
    assert False

def test_wrong():
    assert os.environ.get("WRONG") is None, "its own failure"

def test_crash():
    if os.environ.get("CRASH"):
        os._exit(0)
"""

STAND_IN = """#!/bin/sh
[ -z "$STORED" ] && exec "$WARPTRACE" "$@"
"$WARPTRACE" "$@" > /dev/null
exec "$WARPTRACE" analyze "$STORED" --format=json $STORED_OPTIONS
"""


@pytest.fixture
def run(warptrace, tmp_path):
    """Runs the tests above where the package seems installed, with the stand-in as its command."""
    site, info = tmp_path / "site", tmp_path / "site/warptrace-0.dist-info"
    shutil.copytree(ROOT / "python/warptrace", site / "warptrace")
    for path, text in [
        (info / "METADATA", "Name: warptrace\nVersion: 0\n"),
        (info / "RECORD", "bin/warptrace,,\n"),
        (info / "entry_points.txt", "[pytest11]\nwarptrace = warptrace._pytest\n"),
        (site / "bin/warptrace", STAND_IN),
        (tmp_path / "project/test_kernels.py", TESTS),
    ]:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    (site / "bin/warptrace").chmod(0o755)

    def run(stored, tests, *options, **variables):
        if stored:
            stored = shutil.copytree(stored, tmp_path / "stored", dirs_exist_ok=True)
            (path,) = (stored / "launches").glob("*.parquet")
            table = pq.read_table(path)
            names = pa.array([f"test_kernels.py::{test}" if test else "" for test in tests], pa.string())
            pq.write_table(table.drop_columns(["test"]).append_column("test", names), path)
        variables |= {
            "PYTHONPATH": f"{site}:{os.environ.get('PYTHONPATH', '')}",
            "WARPTRACE": warptrace.path,
            "STORED": str(stored or ""),
        }
        command = [sys.executable, "-m", "pytest", "--warptrace", "--junitxml=results.xml", *options]
        project = tmp_path / "project"
        done = subprocess.run(
            command, cwd=project, env=os.environ | variables, capture_output=True, text=True, check=False
        )
        cases = ET.parse(project / "results.xml").iter("testcase")
        failures = {case.get("name"): failure.text for case in cases for failure in case.iter("failure")}
        return done.returncode, done.stdout + done.stderr, failures

    return run


@pytest.mark.parametrize("options", [[], ["-n", "2", "-v"]], ids=["alone", "xdist"])
def test_exactly_the_tests_with_findings_fail_and_show_them(run, options):
    status, output, failures = run(TWO_RACES, ["test_sized[2]", "test_expected_to_fail"], *options)
    assert status == 1 and set(failures) == {"test_sized[2]", "test_expected_to_fail"}, output
    assert "a memset" in failures["test_sized[2]"] and "consume" not in failures["test_sized[2]"]
    assert failures["test_expected_to_fail"].startswith("error[stream-race]: launch 1 of consume")
    assert "2 failed, 4 passed" in output and "6 passed" not in output and output.count("test session starts") == 1
    assert "a warning of its own" in output


def test_a_clean_run_passes_and_a_tests_own_failure_stays(run):
    status, output, failures = run(CLEAN, ["test_clean", "test_wrong"])
    assert (status, failures) == (0, {}) and "5 passed, 1 xfailed" in output, output
    status, output, failures = run(TWO_RACES, ["test_wrong", "test_wrong"], WRONG="1")
    assert status == 1 and list(failures) == ["test_wrong"], output
    assert failures["test_wrong"].count("error[stream-race]") == 2 and "its own failure" in failures["test_wrong"]


def test_what_no_test_is_to_blame_for_fails_the_session(run):
    for stored, tests, variables, said in [
        (TWO_RACES, [None, None], {}, "outside any test:\nerror[stream-race]"),
        (ROOT / "tests/frozen/tensor-store-unseen", [None, None], {}, "could not tell: unchecked["),
        (CLEAN, [None, None], {"CRASH": "1"}, "ended before its session did"),
        (None, [], {}, "could not tell: no CUDA work was recorded"),
    ]:
        status, output, failures = run(stored, tests, **variables)
        assert (status, failures) == (1, {}) and said in output, output


def test_a_baselines_findings_fail_no_test(run):
    status, output, _ = run(TWO_RACES, ["test_clean", "test_wrong"], STORED_OPTIONS=f"--baseline {TWO_RACES}")
    assert status == 0, output


def test_bad_options_and_broken_files_are_errors(run, tmp_path):
    status, output, _ = run(None, [], "--warptrace-options=--no-assume nothing")
    assert status == pytest.ExitCode.USAGE_ERROR and "no assumption called" in output, output
    (tmp_path / "project/test_broken.py").write_text("import nothing_of_the_kind")
    status, output, _ = run(CLEAN, [None, None])
    assert status == pytest.ExitCode.INTERRUPTED and "nothing_of_the_kind" in output, output
