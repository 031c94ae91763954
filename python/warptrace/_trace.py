"""A trace on disk, and the questions that it answers."""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from ._command import Error, IncompleteWarning, Options, StrPath, flags, output
from ._report import Finding, Report, parse

if TYPE_CHECKING:
    import polars as pl


class IncompleteError(Error):
    """Nothing was found, but part of the run is missing or was not checked, so it cannot be called clean."""


class _Table:
    """A property that is the table of its own name."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, trace: Trace, owner: type) -> pl.LazyFrame:
        return self if trace is None else trace.table(self.name)


class Trace:
    """A recording. Its tables are Polars LazyFrames, which `warptrace query --list` describes."""

    accesses = _Table()
    requests = _Table()
    host_accesses = _Table()
    barrier_uses = _Table()
    unchecked = _Table()
    assumed = _Table()
    events = _Table()
    patterns = _Table()
    boxes = _Table()
    launches = _Table()
    kernels = _Table()
    sites = _Table()
    memcpys = _Table()
    memsets = _Table()
    allocations = _Table()
    host_events = _Table()
    graph_edges = _Table()
    api_calls = _Table()
    api_params = _Table()
    stacks = _Table()
    sources = _Table()
    gaps = _Table()

    def __init__(self, path: StrPath) -> None:
        self.path = Path(os.path.abspath(path))
        self._tables: dict[str, pl.LazyFrame] = {}

    def __repr__(self) -> str:
        return f"Trace({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    def table(self, name: str) -> pl.LazyFrame:
        """Any table or view by its name, `findings` too."""
        from . import _frames

        if name not in self._tables:
            self._tables[name] = _frames.table(self.path, name)
        return self._tables[name]

    def sql(self, query: str, /, **parameters: int | str) -> pl.DataFrame:
        """Runs SQL as `warptrace query` does. `$name` takes the value of the keyword argument `name`."""
        return sql(query, [self], **parameters)

    def recipe(self, name: str, /, **parameters: int | str) -> pl.DataFrame:
        """Runs a named query, such as `bank-conflicts`."""
        from . import _frames

        return _frames.collect([self], "", parameters, f"--recipe={name}")

    def report(self, rules: str = "default", **options: Unpack[Options]) -> Report:
        """Analyses the trace. `rules` and the options are those of `warptrace analyze`."""
        return self._analyze(f"--rules={rules}", *flags(options))

    def findings(self, rules: str = "default", **options: Unpack[Options]) -> list[Finding]:
        """The `failures` of `report`. The list is empty only if its verdict is clean."""
        report = self.report(rules, **options)
        if not report.complete:
            message = f"{self.path} is incomplete: {'; '.join(report.doubts)}"
            if report.verdict == "could-not-tell":
                raise IncompleteError(message)
            warnings.warn(message, IncompleteWarning, stacklevel=2)
        return report.failures

    def write_suppressions(self, path: StrPath, rules: str = "default", **options: Unpack[Options]) -> Report:
        """Writes a new file with the narrowest suppressions under which `report` passes, and returns that report."""
        report = self._analyze(f"--write-suppressions={os.fspath(path)}", f"--rules={rules}", *flags(options))
        if not os.path.exists(path):
            raise Error(f"cannot write {os.fspath(path)}")
        return report

    def slice(self, finding: Finding | int, path: StrPath, rules: str = "default") -> Trace:
        """Cuts the trace down to a finding that it has under `rules`, in the new folder `path`."""
        number = finding if isinstance(finding, int) else finding.number
        output("slice", f"--finding={number}", f"--rules={rules}", f"--output={os.fspath(path)}", self.path)
        return Trace(path)

    def _analyze(self, *arguments: str) -> Report:
        return parse(Report, json.loads(output("analyze", "--format=json", *arguments, self.path)))


def diff(old: StrPath, new: StrPath, rules: str = "default", **options: Unpack[Options]) -> Report:
    """The report of `new`, with its findings sorted into `new`, `unchanged` and `fixed` ones."""
    options["baseline"] = old
    return Trace(new).report(rules, **options)


def open(path: StrPath) -> Trace:
    """Opens the folder that `record` wrote."""
    trace = Trace(path)
    output("info", trace.path)
    return trace


def sql(query: str, traces: Iterable[StrPath], /, **parameters: int | str) -> pl.DataFrame:
    """Runs SQL on several traces or archives together. The column `trace` tells them apart."""
    from . import _frames

    if isinstance(traces, str):
        raise TypeError("give the traces as a list")
    return _frames.collect(traces, query, parameters)
