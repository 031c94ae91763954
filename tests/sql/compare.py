"""Runs generated queries in warptrace and in DuckDB, and compares their answers.

    python3 tests/sql/compare.py [--warptrace COMMAND] [--first SEED] COUNT

DuckDB reads the traces' own files. A query that DuckDB rejects, mostly for an overflow, is replaced by another.
"""

import argparse
import io
import itertools
import math
import subprocess
import sys
from collections import Counter
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
from generator import Generator

CASES = Path(__file__).resolve().parents[2] / "datasets/cases"
ONE = [CASES / "async_tma_tensor_stage_overwritten.ok"]
SEVERAL = [CASES / "host_two_streams_same_buffer.bug", CASES / "async_bulk_read_before_mbarrier.ok"]
# Larger answers take long to compare, and show nothing more.
MAX_ROWS = 20_000


def connect(traces):
    connection = duckdb.connect(config={"threads": 1})
    for table in (folder.name for folder in traces[0].iterdir() if folder.is_dir()):
        parts = [f"FROM read_parquet('{trace}/{table}/*.parquet')" for trace in traces]
        if len(traces) > 1:
            parts = [f"SELECT '{trace}' AS trace, * {part}" for trace, part in zip(traces, parts)]
        connection.execute(f"CREATE TABLE {table} AS {' UNION ALL BY NAME '.join(parts)}")
    return connection


def ours(command, traces, text):
    """The rows, or the message of a refusal."""
    run = subprocess.run([command, "query", "--format=batches", *traces, text], capture_output=True, check=False)
    if run.returncode:
        return run.stderr.decode().strip() or f"exit status {run.returncode}"
    output = io.BytesIO(run.stdout)
    rows = []
    while length := int.from_bytes(output.read(8), "little"):
        rows += pl.read_ipc_stream(output.read(length)).rows()
    return rows


def sortable(row):
    def key(cell):
        if isinstance(cell, float | Decimal):
            return (1, 0) if math.isnan(cell) else (2, float(f"{cell:.8e}"))
        return (0, 0) if cell is None else (2, str(cell) if isinstance(cell, list) else cell)

    return [key(cell) for cell in row]


def same_cell(a, b):
    if isinstance(a, float) and isinstance(b, float | Decimal | int):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or (math.isnan(a) and math.isnan(b))
    return a == b


def same(rows, expected, ordered):
    if len(rows) != len(expected):
        return False
    if not ordered:
        rows, expected = sorted(rows, key=sortable), sorted(expected, key=sortable)
    return all(len(a) == len(b) and all(map(same_cell, a, b)) for a, b in zip(rows, expected))


def outcomes(command, first):
    """For each query that DuckDB answers: its seed, its text, and `same`, `empty`, `different` or our message."""
    peers = [connect(ONE), connect(SEVERAL)]
    for seed in itertools.count(first):
        several = seed % 4 == 0
        query = Generator(seed, several).query()
        try:
            expected = peers[several].execute(query.text).fetchmany(MAX_ROWS)
        except (duckdb.FatalException, duckdb.InternalException):
            peers[several] = connect(SEVERAL if several else ONE)
            continue
        except duckdb.Error:
            continue
        # Random conditions often leave no row, and few such answers are needed.
        if len(expected) < MAX_ROWS and (expected or seed % 7 == 0):
            rows = ours(command, SEVERAL if several else ONE, query.text)
            if isinstance(rows, str):
                yield seed, query.text, rows
            else:
                yield (
                    seed,
                    query.text,
                    ("same" if rows else "empty") if same(rows, expected, query.ordered) else "different",
                )


def is_fault(outcome):
    """A refusal is one plain sentence that comes from us."""
    is_refusal = outcome.startswith("error: ") and "could not be run" not in outcome and "\n" not in outcome
    return outcome not in ("same", "empty") and not is_refusal


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--warptrace", default="warptrace")
    arguments = parser.parse_args()
    counts = Counter()
    for seed, text, outcome in itertools.islice(outcomes(arguments.warptrace, arguments.first), arguments.count):
        counts[outcome[:100]] += 1
        if is_fault(outcome):
            print(f"seed {seed}: {outcome}\n  {text}", flush=True)
    for outcome, count in counts.most_common():
        print(f"{count:6} {outcome}")
    print(f"seeds {arguments.first} to {seed}")
    sys.exit(any(map(is_fault, counts)))


if __name__ == "__main__":
    main()
