"""Times `warptrace query` and DuckDB side by side on the same files, and then the recipes and the Python package.

    python3 bench/query.py [--warptrace COMMAND] [--runs N] [--recipes] TRACE...

It needs the duckdb package, and for the Python rows the warptrace wheel. Our times are those of the whole
process. DuckDB's leave out starting Python, importing it and defining the view.
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

VIEW = Path(__file__).resolve().parent.parent / "examples/accesses.sql"
RECIPES = ["bank-conflicts", "uncoalesced", "busiest-sites", "bytes-moved", "barrier-phases", "copies-in-flight"]
DUCKDB = """
import duckdb, json, sys, time
trace, view, query = sys.argv[1:]
duckdb.execute("SET enable_progress_bar = false")
duckdb.execute("SET VARIABLE trace = ?", [trace])
duckdb.execute(open(view).read() + "CREATE VIEW events AS FROM stored('events')")
wall, cpu = time.perf_counter(), time.process_time()
duckdb.execute(f"COPY ({query}) TO '/dev/null' (FORMAT csv, USE_TMP_FILE false)")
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


def cell(command: list[str], runs: int, times_itself: bool = False) -> str:
    wall, cpu, peak = map(statistics.median, zip(*(measure(command, times_itself) for _ in range(runs))))
    return f"{wall:.3f} s ({cpu:.2f} s CPU), {peak:.0f} MB"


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
        kinds = "SELECT kind, count(*) FROM events GROUP BY kind"
        queries = [
            kinds,
            f"SELECT * FROM accesses WHERE launch = {launch}",
            f"SELECT line, count(*), min(address) FROM accesses WHERE launch = {launch} GROUP BY line",
            "SELECT site, count(*), sum(size) FROM events GROUP BY site",
        ]
        print(f"\n{trace}\n\n| Query | warptrace | DuckDB |\n| --- | --- | --- |")
        for query in queries:
            peer = [sys.executable, "-c", DUCKDB, trace, str(VIEW), query]
            print(f"| `{query}` | {cell([*ours, query], arguments.runs)} | {cell(peer, arguments.runs, True)} |")
        calls = [f"trace.sql('{kinds}')", f"trace.accesses.filter(launch={launch}).collect()"]
        for call in calls if importlib.util.find_spec("warptrace") else []:
            print(f"| `{call}` | {cell([sys.executable, '-c', PYTHON, trace, call], arguments.runs, True)} | |")
        if arguments.recipes:
            first = "SELECT address FROM requests WHERE space = 'global' LIMIT 1"
            address = subprocess.check_output([*ours, first], text=True).split()[-1]
            whole = [["SELECT count(*) FROM accesses"], ["--recipe=who-touched", f"--param=address={address}"]]
            for options in whole + [[f"--recipe={recipe}"] for recipe in RECIPES]:
                print(f"| `{options[0]}` | {cell([*ours, *options], 1)} | |", flush=True)


if __name__ == "__main__":
    main()
