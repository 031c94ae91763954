"""Times `warptrace query` and DuckDB side by side on the same files, and then the recipes and the Python package.

    python3 bench/query.py [--warptrace COMMAND] [--runs N] [--recipes] TRACE...

It needs the duckdb package, and for the Python rows the warptrace wheel. Our times are those of the whole
process. DuckDB's leave out starting Python, importing it and defining the views. The engines take turns, and
must give the same rows.
"""

import argparse
import csv
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable

GROUPINGS = [
    "SELECT site, count(*), sum(size) FROM events GROUP BY site",
    "SELECT kind, count(*) FROM events GROUP BY kind",
    "SELECT launch, count(*) FROM events GROUP BY launch",
    "SELECT block, warp, count(*) FROM events WHERE size = 4 GROUP BY block, warp",
    "SELECT name, count(*) FROM events e JOIN launches l ON e.launch = l.id JOIN kernels k ON l.kernel = k.id GROUP BY 1",
    "SELECT site, min(address), max(address) FROM events GROUP BY site",
]
RECIPES = ["bank-conflicts", "uncoalesced", "busiest-sites", "bytes-moved", "barrier-phases", "copies-in-flight"]
DUCKDB = """
import duckdb, json, sys, time
trace, query, output = sys.argv[1:]
duckdb.execute("SET enable_progress_bar = false")
for table in ["events", "launches", "kernels"]:
    duckdb.read_parquet(f"{trace}/{table}/*.parquet").create_view(table)
wall, cpu = time.perf_counter(), time.process_time()
duckdb.sql(query).write_csv(output, use_tmp_file=False)
print(json.dumps([time.perf_counter() - wall, time.process_time() - cpu]))
"""
PYTHON = """
import json, os, sys, time, polars as pl, warptrace
wall, cpu = time.perf_counter(), sum(os.times()[:4])
trace = warptrace.open(sys.argv[1])
eval(sys.argv[2])
print(json.dumps([time.perf_counter() - wall, sum(os.times()[:4]) - cpu]))
"""


def measure(command: list[str], times_itself: bool) -> tuple[float, float, float]:
    """Seconds, CPU seconds and peak megabytes."""
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output if times_itself else subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        if status:
            raise SystemExit(f"failed: {command}")
        if times_itself:
            output.seek(0)
            wall, cpu = json.load(output)
    return wall, cpu, usage.ru_maxrss / 1024


def summary(measures: Iterable[tuple[float, float, float]]) -> str:
    wall, cpu, peak = map(statistics.median, zip(*measures))
    return f"{wall:.3f} s ({cpu:.2f} s CPU), {peak:.0f} MB"


def cell(command: list[str], runs: int, times_itself: bool = False) -> str:
    return summary(measure(command, times_itself) for _ in range(runs))


def side_by_side(ours: list[str], trace: str, query: str, runs: int) -> str:
    """A row of the table. Its ratio is our median time over DuckDB's."""
    with tempfile.NamedTemporaryFile("r") as answer:
        peer = [sys.executable, "-c", DUCKDB, trace, query, answer.name]
        own, peers = zip(*((measure([*ours, query], False), measure(peer, True)) for _ in range(runs)))
        rows = subprocess.check_output([*ours, query], text=True).splitlines()
        if sorted(csv.reader(rows[1:])) != sorted(csv.reader(answer.read().splitlines()[1:])):
            raise SystemExit(f"the answers differ: {query}")
    ratio = statistics.median(run[0] for run in own) / statistics.median(run[0] for run in peers)
    return f"| `{query}` | {summary(own)} | {summary(peers)} | {ratio:.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("traces", nargs="+")
    parser.add_argument("--warptrace", default="warptrace")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--recipes", action="store_true", help="also run, once, what reads every request")
    arguments = parser.parse_args()
    for trace in arguments.traces:
        ours = [arguments.warptrace, "query", "--format=csv", trace]
        launch = int(subprocess.check_output([*ours, "SELECT max(id) // 2 FROM launches"]).split()[-1])
        events = int(subprocess.check_output([*ours, "SELECT count(*) FROM events"]).split()[-1])
        print(f"\n{trace}: {events:,} events\n\n| Query | warptrace | DuckDB | Ratio |\n| --- | --- | --- | --- |")
        for query in GROUPINGS:
            print(side_by_side(ours, trace, query, arguments.runs), flush=True)
        query = f"SELECT * FROM accesses WHERE launch = {launch}"
        print(f"| `{query}` | {cell([*ours, query], arguments.runs)} | | |")
        calls = [f"trace.sql('{GROUPINGS[1]}')", f"trace.accesses.filter(launch={launch}).collect()"]
        for call in calls if importlib.util.find_spec("warptrace") else []:
            print(f"| `{call}` | {cell([sys.executable, '-c', PYTHON, trace, call], arguments.runs, True)} | | |")
        if arguments.recipes:
            first = "SELECT address FROM requests WHERE space = 'global' LIMIT 1"
            address = subprocess.check_output([*ours, first], text=True).split()[-1]
            whole = [["SELECT count(*) FROM accesses"], ["--recipe=who-touched", f"--param=address={address}"]]
            for options in whole + [[f"--recipe={recipe}"] for recipe in RECIPES]:
                print(f"| `{options[0]}` | {cell([*ours, *options], 1)} | | |", flush=True)


if __name__ == "__main__":
    main()
