"""A custom check: global loads and stores that move fewer than 16 bytes for each thread."""

import sys

import polars as pl

import warptrace

trace = warptrace.open(sys.argv[1])
narrow = trace.requests.filter(pl.col("kind").is_in(["global_load", "global_store"]), pl.col("size") < 16)
lines = narrow.group_by("file", "line").len().sort("file", "line").collect(engine="streaming")
for file, line, count in lines.iter_rows():
    print(f"{file}:{line}: {count} narrow accesses")
sys.exit(1 if lines.height else 0)
