"""Checks an archive, or one huge trace, on a Ray cluster: `python -m warptrace.distributed --help`.

Each task runs the command, so a result is byte for byte that of a run on one machine. A task keeps nothing and
writes nothing, and Ray runs it again if its worker dies. Every node needs this package, and its own way to reach
the location: the same path, or credentials for S3.
"""

import argparse
import importlib
import json
import logging
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

try:
    import ray
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError("warptrace.distributed needs Ray: pip install 'warptrace[ray]'") from missing

from ._command import Error, StrPath, executable, failure, flags
from ._report import EXIT_STATUSES, Report, parse

# A batch of entries has about this many events, and at most this many entries.
BATCH_EVENTS = 1 << 24
BATCH_ENTRIES = 64
TASKS_FOR_A_CPU = 2


class Killed(Error):
    """Something else stopped a task's command."""


@dataclass(frozen=True)
class Result:
    """What the command prints with `--format json`, and its exit status."""

    json: bytes
    status: int

    def report(self) -> Report:
        """The result of `analyze`, as typed objects."""
        return parse(Report, json.loads(self.json))


def _run(*arguments: str) -> Result:
    run = subprocess.run([executable(), *arguments], capture_output=True, check=False)
    if run.returncode < 0:
        raise Killed(f"warptrace was ended by signal {-run.returncode}")
    if run.returncode and not run.stdout:
        raise failure(run.stderr.decode(errors="replace"), run.returncode)
    return Result(run.stdout, run.returncode)


def _merge(arguments: list[str], *shards: Result) -> Result:
    with tempfile.TemporaryDirectory(prefix="warptrace-") as folder:
        files = [Path(folder, str(number)) for number in range(len(shards))]
        for file, shard in zip(files, shards, strict=True):
            file.write_bytes(shard.json)
        return _run("shards", "merge", "--format=json", *arguments, *map(str, files))


def _task(function: Any, cpus: int) -> Any:
    """Connects to the cluster that RAY_ADDRESS names, unless `ray.init` has been called."""
    if not ray.is_initialized():
        ray.init(address="auto", logging_level=logging.ERROR)
    threads = {"env_vars": {"RAYON_NUM_THREADS": str(cpus)}}
    options: dict[str, Any] = {"num_cpus": cpus, "max_retries": 5, "retry_exceptions": [Killed], "runtime_env": threads}
    return ray.remote(**options)(function)


def _tasks(cpus: int) -> int:
    """Enough to keep the cluster busy when they take different times."""
    resources = ray.cluster_resources()
    return TASKS_FOR_A_CPU * max(1, int(resources.get("CPU", 1)) // cpus)


def _get(results: Any) -> Any:
    try:
        return ray.get(results)
    except ray.exceptions.RayTaskError as failed:
        raise failed.cause from None


def _absolute(location: StrPath) -> str:
    return str(location) if "://" in str(location) else str(Path(location).absolute())


def analyze(
    location: StrPath,
    entry: str | None = None,
    *,
    rules: str = "default",
    no_assume: Sequence[str] = (),
    shards: int | None = None,
    cpus: int = 1,
) -> Result:
    """As `warptrace analyze`, for a trace's folder or an archive's `entry`, with a task for each range of launches.

    Each task takes `cpus` cores. One more task merges their findings and footprints, and checks the streams.
    """
    run, merge = _task(_run, cpus), _task(_merge, cpus)
    place = [*([] if entry is None else [f"--entry={entry}"]), "--", _absolute(location)]
    plan = _run("shards", "plan", f"--count={shards or _tasks(cpus)}", *place).json.decode()
    arguments = [*flags({"rules": rules, "no_assume": no_assume}), *place]
    parts = [run.remote("shards", "run", "--launches", *ends.split(), *arguments) for ends in plan.splitlines()]
    result: Result = _get(merge.remote(arguments, *parts))
    return result


def check_archive(archive: StrPath, names: Sequence[str] = (), *, rules: str | None = None, cpus: int = 1) -> Result:
    """As `warptrace archive check`, with a task for each batch of entries. Each takes `cpus` cores."""
    run, location = _task(_run, cpus), _absolute(archive)
    entries = json.loads(_run("archive", "list", "--format=json", "--", location, *names).json)["entries"]
    if not entries:
        raise Error(f"{location} has no entries, so there is nothing to go by")
    most = min(BATCH_ENTRIES, -(-len(entries) // _tasks(cpus)))
    batches: list[list[str]] = []
    events = BATCH_EVENTS
    for entry in entries:
        if events >= BATCH_EVENTS or len(batches[-1]) == most:
            batches.append([])
            events = 0
        batches[-1].append(entry["name"])
        events += entry.get("events") or 0
    command = ["archive", "check", "--format=json", *([] if rules is None else [f"--rules={rules}"]), "--", location]
    results = _get([run.remote(*command, *batch) for batch in batches])
    checked = [entry for result in results for entry in json.loads(result.json)["entries"]]
    worst = max((result.status for result in results), key=list(EXIT_STATUSES.values()).index)
    text = json.dumps({"entries": checked}, indent=2, ensure_ascii=False) + "\n"
    return Result(text.encode(), worst)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m warptrace.distributed", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    archive = commands.add_parser("check", help="as `warptrace archive check --format json`")
    archive.add_argument("location", metavar="ARCHIVE")
    archive.add_argument("names", nargs="*", help="names or patterns of entries; all by default")
    trace = commands.add_parser("analyze", help="as `warptrace analyze --format json`")
    trace.add_argument("location", help="a trace's folder or, with --entry, an archive")
    trace.add_argument("--entry", metavar="NAME")
    trace.add_argument("--no-assume", action="append", default=[], metavar="NAME", help="as for the command")
    trace.add_argument("--shards", type=int, help="the most tasks; by default, two for each that can run at once")
    for command in [archive, trace]:
        command.add_argument("--rules", help="as for the command")
        command.add_argument("--cpus", type=int, default=1, help="the cores of each task")
    given = parser.parse_args()
    try:
        if given.command == "check":
            result = check_archive(given.location, given.names, rules=given.rules, cpus=given.cpus)
        else:
            rules = given.rules or "default"
            result = analyze(
                given.location,
                given.entry,
                rules=rules,
                no_assume=given.no_assume,
                shards=given.shards,
                cpus=given.cpus,
            )
    except (Error, ConnectionError, ray.exceptions.RayError) as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_STATUSES["could-not-tell"]
    sys.stdout.buffer.write(result.json)
    return result.status


if __name__ == "__main__":
    # Tasks must name their functions by this module's real name.
    sys.exit(importlib.import_module("warptrace.distributed").main())
