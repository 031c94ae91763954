"""Traces are plain Parquet: other programs read them, and what those write is a trace again."""

import json
import shutil
from pathlib import Path

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest

DATASETS = Path(__file__).parent.parent / "datasets"
RACY = DATASETS / "cases/async_tma_tensor_stage_overwritten.bug"


@pytest.mark.parametrize("trace", [RACY, DATASETS / "workloads/train"], ids=lambda trace: trace.name)
def test_pyarrow_reads_every_table(warptrace, trace):
    rows = {table.name: pq.read_table(table).num_rows for table in trace.iterdir() if table.is_dir()}
    coverage = warptrace.report("analyze", trace)["coverage"]
    assert (rows["events"], rows["launches"]) == (coverage["events"], coverage["launches"])
    assert rows["api_calls"] > 0


@pytest.mark.parametrize("compression", ["snappy", "gzip", "none"])
def test_a_trace_that_pyarrow_rewrote_gives_the_same_report(warptrace, tmp_path, compression):
    copy = shutil.copytree(RACY, tmp_path / "copy")
    for file in copy.glob("*/*.parquet"):
        table = pq.read_table(file)
        pq.write_table(table.select(table.column_names[::-1]), file, compression=compression, row_group_size=7)
    report = warptrace.report("analyze", copy)
    assert report["findings"], json.dumps(report)
    assert report == warptrace.report("analyze", RACY)


@pytest.mark.parametrize("compression", ["zstd", "lz4", "uncompressed"])
def test_so_does_one_that_duckdb_rewrote(warptrace, tmp_path, compression):
    copy = shutil.copytree(RACY, tmp_path / "copy")
    for file in copy.glob("*/*.parquet"):
        table = duckdb.read_parquet(str(RACY / file.relative_to(copy)))
        columns = ", ".join(f'"{name}"' for name in sorted(table.columns))
        table.project(columns).write_parquet(str(file), compression=compression)
    assert warptrace.report("analyze", copy) == warptrace.report("analyze", RACY)


def test_three_readers_agree_on_every_table():
    for file in (DATASETS / "workloads/train").glob("*/*.parquet"):
        rows = [tuple(row.values()) for row in pq.read_table(file).to_pylist()]
        assert rows == duckdb.read_parquet(str(file)).fetchall() == pl.read_parquet(file).rows(), file
