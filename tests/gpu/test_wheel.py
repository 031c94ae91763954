"""The installed wheel records and analyses a PyTorch program. It is skipped where either is not installed."""

import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parent.parent / "programs/torch_streams.py"
ITEMS = 4096


def test_the_package_records_and_analyses_pytorch(gpu, tmp_path):
    pytest.importorskip("torch")
    warptrace = pytest.importorskip("warptrace")

    clean = warptrace.record([sys.executable, PROGRAM, "wait_stream", "ok", "eager"], cwd=tmp_path)
    assert clean.findings() == []
    # `source * 2` and the `+ 1` each write every float once.
    written = clean.sql("SELECT launch, sum(size) AS bytes FROM accesses WHERE op = 'write' GROUP BY launch")
    assert written["bytes"].to_list().count(4 * ITEMS) >= 2
    assert clean.accesses.filter(launch=0).collect().height > 0
    assert any("elementwise" in name for name in clean.kernels.collect()["name"])

    racy = warptrace.record([sys.executable, PROGRAM, "wait_stream", "bug", "eager"], tmp_path / "racy")
    assert {finding.family for finding in racy.findings()} == {"host"}
