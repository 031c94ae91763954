"""Tables and answers as Polars frames.

Polars scans the large stored tables itself. All else comes from the command, as a stream of Arrow batches, so that
views are defined in one place and need not fit in memory.
"""

import contextlib
import operator
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import polars as pl
from polars.io.plugins import register_io_source

from ._command import StrPath, executable, failure, pass_on_warnings


def batches(
    traces: Iterable[StrPath], query: str, parameters: Mapping[str, int | str], *options: str
) -> Iterator[pl.DataFrame]:
    """At least one batch. The command is stopped if they are not all read."""
    literals = {name: f"'{v}'" if isinstance(v, str) else operator.index(v) for name, v in parameters.items()}
    flags = [f"--param={name}={value}" for name, value in literals.items()]
    command = [executable(), "query", "--format=batches", *flags, *options, "--", *traces]
    with tempfile.TemporaryFile() as text, tempfile.TemporaryFile() as errors:
        text.write(query.encode())
        text.seek(0)
        with subprocess.Popen(command, stdin=text, stdout=subprocess.PIPE, stderr=errors) as process:
            try:
                while process.stdout and (length := int.from_bytes(process.stdout.read(8), "little")):
                    batch = process.stdout.read(length)
                    if len(batch) == length:
                        yield pl.read_ipc_stream(batch)
            except BaseException:
                process.kill()
                raise
        errors.seek(0)
        messages = errors.read().decode(errors="replace")
    if process.returncode:
        raise failure(messages, process.returncode)
    pass_on_warnings(messages)


def collect(traces: Iterable[StrPath], query: str, parameters: Mapping[str, int | str], *options: str) -> pl.DataFrame:
    frame = pl.concat(list(batches(traces, query, parameters, *options)))
    # Sums are worked out in 128 bits, which NumPy and pandas lack.
    for name in frame.select(pl.col(pl.Int128)).columns:
        with contextlib.suppress(pl.exceptions.InvalidOperationError):
            frame = frame.cast({name: pl.Int64})
    return frame


def table(trace: Path, name: str) -> pl.LazyFrame:
    everything = f"SELECT * FROM {quoted(name)}"
    if name in ("events", "patterns", "boxes") and trace.is_dir():
        paths = collect([trace], "SELECT path FROM parts WHERE name = $name", {"name": name})["path"].to_list()
        return pl.scan_parquet(paths, glob=False, hive_partitioning=False)
    if name not in ("accesses", "requests"):
        # The command fills in the columns that older traces lack.
        return collect([trace], everything, {}).lazy()

    schema = collect([trace], f"{everything} LIMIT 0", {}).schema

    def read(
        columns: list[str] | None, predicate: pl.Expr | None, rows: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        columns = list(schema) if columns is None else columns
        tested = [] if predicate is None else predicate.meta.root_names()
        needed = [column for column in schema if column in columns + tested] or ["launch"]
        query = f"SELECT {', '.join(map(quoted, needed))} FROM {name}"
        # Polars means `rows` to be taken before the predicate.
        if rows is not None:
            query += f" LIMIT {rows}"
        elif predicate is not None:
            query += launches_of(trace, predicate)
        for batch in batches([trace], query, {}):
            yield (batch if predicate is None else batch.filter(predicate)).select(columns)

    return register_io_source(read, schema=schema)


def launches_of(trace: Path, predicate: pl.Expr) -> str:
    """A WHERE for the launches that can pass a filter, so that the command skips the files of the others."""
    known = {"launch", "kernel"}
    terms = [term for term in conjuncts(predicate) if set(term.meta.root_names()) <= known]
    if not terms:
        return ""
    query = "SELECT l.id AS launch, name AS kernel FROM launches l JOIN kernels k ON l.kernel = k.id"
    ids = collect([trace], query, {}).filter(*terms)["launch"].to_list()
    if not ids:
        return " WHERE false"
    return f" WHERE launch BETWEEN {min(ids)} AND {max(ids)} AND launch IN ({', '.join(map(str, ids))})"


def conjuncts(predicate: pl.Expr) -> list[pl.Expr]:
    sides = predicate.meta.pop()
    if len(sides) == 2 and (predicate.meta.eq(sides[0] & sides[1]) or predicate.meta.eq(sides[1] & sides[0])):
        return conjuncts(sides[0]) + conjuncts(sides[1])
    return [predicate]


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
