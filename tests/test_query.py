"""`warptrace query`: its SQL against DuckDB's, its formats, and what it refuses."""

import csv
import io
import json
import os
import pty
import random
import select
import shutil
import subprocess
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

ROOT = Path(__file__).parent.parent
CASES = ROOT / "datasets/cases"
CLEAN, RACY = CASES / "race_missing_syncthreads.ok", CASES / "race_missing_syncthreads.bug"
PIPELINE = CASES / "async_wait_group_too_loose.ok"
TRAIN = ROOT / "datasets/workloads/train"


@pytest.fixture
def rows(warptrace):
    return lambda *arguments: [tuple(row.values()) for row in warptrace.report("query", *arguments)]


@pytest.fixture
def refusal(warptrace):
    def run(*arguments):
        run = warptrace.run("query", *arguments)
        assert run.returncode == 2 and "panicked" not in run.stderr, run
        return run.stderr

    return run


def duck(trace):
    connection = duckdb.connect()
    connection.execute("SET VARIABLE trace = ?", [str(trace)])
    connection.execute((ROOT / "examples/accesses.sql").read_text())
    for table in trace.glob("*/"):
        connection.execute(f"CREATE VIEW {table.name} AS FROM stored('{table.name}')")
    return connection


def rewrite(trace, table, **columns):
    """Sets columns of a table's first file."""
    path = min((trace / table).iterdir())
    old = pq.read_table(path)
    new = [{**row, **columns} for row in old.to_pylist()]
    pq.write_table(pa.Table.from_pylist(new, old.schema), path)


@pytest.mark.parametrize(
    "case",
    [
        "race_missing_syncthreads.ok",
        "race_ldmatrix_before_barrier.ok",
        "clean_cp_async_zero_fill.ok",
        "async_bulk_read_before_mbarrier.ok",
        "async_bulk_store_source_overwritten.ok",
        "async_st_async_read_before_wait.ok",
        "barrier_cluster_exit_early.ok",
        "../workloads/train",
    ],
)
def test_the_view_for_duckdb_equals_ours(warptrace, tmp_path, case):
    ours = tmp_path / "ours.parquet"
    assert warptrace.run("query", CASES / case, "SELECT * FROM accesses", "-o", ours).returncode == 0
    peer = duck(CASES / case)
    assert peer.sql("FROM accesses").columns == pq.read_schema(ours).names
    assert peer.sql("SELECT count(*) FROM accesses").fetchall() == [(pq.read_metadata(ours).num_rows,)] != [(0,)]
    assert peer.sql(f"FROM accesses EXCEPT ALL FROM '{ours}' LIMIT 3").fetchall() == []


def test_the_manual_prints_the_tested_view():
    assert (ROOT / "examples/accesses.sql").read_text() in (ROOT / "docs/queries.md").read_text()


def test_accesses_are_those_of_the_source(rows):
    tile, out = (
        rows(CLEAN, f"SELECT min(address) FROM accesses WHERE space = '{s}'")[0][0] for s in ("shared", "global")
    )
    expected = [
        (block, thread, *access, 4)
        for block in range(2)
        for thread in range(128)
        for access in [
            ("shared", "write", tile + 4 * thread, 10),
            ("shared", "read", tile + 4 * (127 - thread), 12),
            ("global", "write", out + 4 * (128 * block + thread), 12),
        ]
    ]
    query = "SELECT block, thread, space, op, address, line, size FROM accesses ORDER BY block, thread, event"
    assert rows(CLEAN, query) == expected


@pytest.mark.parametrize(
    "query",
    [
        "SELECT kind, count(*) FROM events GROUP BY kind",
        "SELECT count(*) FROM events WHERE kind LIKE 'shared%'",
        "SELECT count(*) FROM events WHERE kind = 'none'",
        "SELECT DISTINCT kind FROM events",
        "SELECT upper(kind) AS k, count(*) - 100000 FROM events GROUP BY k HAVING count(*) > 1000",
        "SELECT kind, count(kind), count(*) FROM events GROUP BY kind",
        "SELECT kind, COUNT(*) FROM events GROUP BY kind ORDER BY count(*) DESC, kind LIMIT 3",
        "SELECT min(address), max(address), sum(address), sum(mask), avg(size) FROM events",
        "SELECT address % 128, size // 4, count(*) FROM accesses WHERE launch = 3 GROUP BY address % 128, size // 4",
        "SELECT name, count(*) FROM launches l JOIN kernels k ON l.kernel = k.id GROUP BY name",
        'SELECT count(*) FROM events WHERE site IN (SELECT id FROM sites WHERE "offset" < 0x100)',
        "SELECT count(*) FROM accesses WHERE launch BETWEEN 2 AND 4 AND kernel LIKE '%a%' AND lane = 3",
        "SELECT id, sum(grid_x) OVER (ORDER BY id), rank() OVER (ORDER BY grid_x) - 5 FROM launches",
        "SELECT a.id, count(b.id) FROM launches a LEFT JOIN kernels b ON a.id = b.id GROUP BY a.id",
        "SELECT l.id, k.id FROM launches l JOIN kernels k ON l.kernel = k.id ORDER BY k.id DESC, l.id LIMIT 9",
        "SELECT k.id, count(*) FROM launches l JOIN kernels k ON l.kernel = k.id GROUP BY k.id ORDER BY k.id LIMIT 3",
        "SELECT size + 1, size * 2 FROM events ORDER BY size + 1 DESC, size * 2 LIMIT 3",
        "SELECT count(*) FROM launches a JOIN launches b ON a.kernel = b.kernel AND a.id < b.id",
        "SELECT count(DISTINCT address), count(*) FILTER (WHERE size = 4), sum(size = 4) - 100000 FROM events",
        "SELECT 'it''s 0x10 \\'' ''''', 1e3, 7 / 2, - -1, 1 << 20 FROM launches LIMIT 1",
    ],
)
def test_answers_equal_duckdb(rows, query):
    expected = duck(TRAIN).sql(query.replace("0x100", "256")).fetchall()
    assert sorted(rows(TRAIN, query)) == sorted(expected)


def test_arithmetic_is_exact(rows):
    rng = random.Random(6)

    def term(depth):
        if depth == 0:
            return rng.choice(["mask", "size", "warp", "address", "site", "3", "0xffffffff"])
        operator = rng.choice(["+", "-", "-", "*", "<<", ">>", "&", "%", "//"])
        right = term(depth - 1) if operator in "+-" else rng.choice(["(warp + 1)", "7", "0xb"])
        return f"({term(depth - 1)} {operator} {right})"

    terms = [term(depth) for depth in [1] * 40 + [2] * 60] + [
        "-size",
        "address - 0xffffffffffffffff",
        "0xffffffffffffffff & -128",
        "1 << 40",
    ]
    names = ["mask", "size", "warp", "address", "site"]
    selected = ", ".join(f"{text} AS t{index}" for index, text in enumerate(names + terms))
    for row in rows(CLEAN, f"SELECT {selected} FROM events"):
        values = dict(zip(names, row))
        assert dict(zip(terms, row[len(names) :])) == {text: eval(text, {}, values) for text in terms}


def test_the_deepest_expression_runs(rows):
    assert rows(CLEAN, "SELECT grid_x" + " + 1" * 199 + " AS sum FROM launches") == [(201,)]


def test_tables_show_addresses_in_hex_and_counts_in_decimal(warptrace):
    query = "SELECT min(address), max(address) + 4 AS past, count(address) FROM accesses WHERE space = 'shared'"
    assert warptrace.run("query", CLEAN, query).stdout.splitlines()[2].split() == ["0x400", "0x600", "512"]
    cut = warptrace.run("query", CLEAN, "SELECT lane FROM accesses", "--max-rows=2").stdout
    assert cut.split()[2:7] == ["0", "1", "(the", "first", "2"]


def test_every_listed_column_can_be_selected_and_has_its_type(warptrace, tmp_path):
    types = {"uint32": pa.uint32(), "uint64": pa.uint64(), "boolean": pa.bool_()}
    manual = (ROOT / "docs/schema.md").read_text()
    sections = warptrace.run("query", "--list").stdout.split("\n\n")[:-1]
    assert len(sections) == 20
    for index, section in enumerate(sections):
        head, *lines = section.splitlines()
        table, columns = head.split(":")[0], [line.split() for line in lines]
        query = "SELECT " + ", ".join(f'"{column[0]}"' for column in columns) + f" FROM {table}"
        for suffix in ("csv", "json", "table", "parquet"):
            run = warptrace.run("query", RACY, query, "-o", tmp_path / f"{table}.{suffix}")
            assert run.returncode == 0, run.stderr
        for column, field in zip(columns, pq.read_schema(tmp_path / f"{table}.parquet"), strict=True):
            assert field.type == types.get(column[1].rstrip("?"), field.type), (table, field)
        assert index < 4 or head.split(": ", 1)[1] in manual


def test_findings_are_those_of_analyze(warptrace, rows):
    (finding,) = warptrace.report("analyze", RACY)["findings"]
    lines = [site["line"] for site in finding["sites"]]
    query = "SELECT rule, family, severity, line, lines, count FROM findings"
    assert rows(RACY, query) == [(finding["rule"], "race", "error", lines[0], lines, finding["count"])]
    assert rows(CLEAN, query) == []


def test_several_traces_are_told_apart(rows, refusal):
    assert rows(CLEAN, RACY, "SELECT trace, count(*) FROM findings GROUP BY trace") == [(str(RACY), 1)]
    barriers = "SELECT trace, count(*) FROM events WHERE kind = 'barrier_sync' GROUP BY trace"
    assert rows(CLEAN, RACY, barriers) == [(str(CLEAN), 8)]
    assert rows(CLEAN, PIPELINE, "SELECT count(DISTINCT kernel), count(DISTINCT file) > 1 FROM accesses") == [(2, True)]
    join = "SELECT count(*) FROM launches l JOIN kernels k ON l.kernel = k.id"
    assert "l.trace = k.trace" in refusal(CLEAN, RACY, join)
    assert rows(CLEAN, RACY, join + " AND l.trace = k.trace") == [(2,)]
    assert rows(CLEAN, RACY, "SELECT * FROM launches")[1][0] == str(RACY)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT adress FROM accesses", "`adress`. The nearest: `address`"),
        ("SELECT e.KIND FROM events e", "The nearest: `kind`"),
        ("SELECT lane FROM events", "It is in: accesses"),
        ("SELECT * FROM event", "The nearest: `events`"),
        ("SELECT FROM WHERE x", "error"),
        ("DROP TABLE events", "only SELECT"),
        ("SELECT 0X10 FROM events", "not a number"),
        ("SELECT 0x10000000000000000 FROM events", "64 bits"),
        ("SELECT mask >> 1 & 1 FROM events", "parentheses"),
        ("SELECT size + 1, count(*) FROM events", "GROUP BY"),
        ("SELECT sum(1) FROM events", "count(*)"),
        ("SELECT k.id FROM launches l JOIN kernels k ON l.kernel = k.id ORDER BY l.id", "select it too"),
        ("SELECT kind FROM events GROUP BY kind ORDER BY count(*)", "select it too"),
        ("SELECT kind, sum(count(*)) OVER () FROM events GROUP BY kind", "OVER"),
        ("SELECT avg(size) OVER (ORDER BY site) FROM events", "running"),
        ("WITH events AS (SELECT 1) SELECT * FROM events", "another name"),
        ("SELECT * FROM sites s LEFT JOIN events e ON s.id < e.site", "inner join"),
        ("SELECT $x FROM events", "--param x="),
        ("SELECT kind FROM events ORDER BY 0", "error"),
        ("SELECT size" + " + 1" * 1000 + " FROM events", "nests"),
        ("SELECT 1" + "+1" * 30000, "limit"),
    ],
    ids=lambda text: text[:40],
)
def test_bad_sql_is_refused_with_advice(refusal, query, message):
    assert message in refusal(CLEAN, query)


@pytest.mark.parametrize("text", ["=1+1", "@SUM(A1)", "a'; DROP \\' '' \"x\",\n0x10 \x1b[2J\u202e"])
def test_text_stays_text(warptrace, rows, tmp_path, text):
    trace = shutil.copytree(CLEAN, tmp_path / "a [b]*'%20 ü" / "kind=1")
    rewrite(trace, "kernels", name=text)
    query = [trace, "SELECT DISTINCT kernel, -1 AS n FROM accesses WHERE kernel = $name", "--param", f"name={text}"]
    assert rows(*query) == [(text, -1)]
    cells = list(csv.reader(io.StringIO(warptrace.run("query", "--format=csv", *query).stdout)))
    assert cells[1] == ["'" + text if text[0] in "=@" else text, "-1"]
    table = warptrace.run("query", *query).stdout
    assert len(table.splitlines()) == 4 and not {"\x1b", "\u202e"} & set(table)


def test_a_file_gives_the_same_however_it_was_saved(rows, tmp_path):
    text = "-- a comment\nSELECT count(*), 'a\nb' AS text\nFROM events;\n"
    for index, saved in enumerate(
        [text, "\ufeff" + text, text.replace("\n", "\r\n"), text.replace("\n", "\r"), text.rstrip(";\n")]
    ):
        (tmp_path / f"{index}.sql").write_bytes(saved.encode())
        assert rows(CLEAN, "--file", tmp_path / f"{index}.sql") == [(48, "a\nb")]


def test_output_files_are_new_and_whole(refusal, tmp_path):
    (tmp_path / "mine.csv").write_text("mine")
    assert "exists" in refusal(CLEAN, "SELECT * FROM events", "-o", tmp_path / "mine.csv")
    refusal(CLEAN, "SELECT CAST(kind AS INT) FROM events", "-o", tmp_path / "failed.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_an_incomplete_trace_says_so(warptrace, tmp_path):
    trace = shutil.copytree(CLEAN, tmp_path / "trace")
    assert warptrace.run("query", trace, "SELECT count(*) FROM events").stderr == ""
    manifest = json.loads((trace / "manifest.json").read_text())
    (trace / "manifest.json").write_text(json.dumps(manifest | {"ending": "timeout", "checksum": None}))
    assert "incomplete" in warptrace.run("query", trace, "SELECT count(*) FROM events").stderr


@pytest.mark.parametrize(
    ("table", "query"),
    [
        ("events", "SELECT kind, count(*) FROM events GROUP BY kind"),
        ("events", "SELECT max(address) FROM events WHERE launch = 0"),
        ("launches", "SELECT DISTINCT kernel FROM accesses"),
        ("sites", "SELECT count(*) FROM sites"),
    ],
)
def test_a_flipped_bit_is_named(refusal, tmp_path, table, query):
    file = min((shutil.copytree(CLEAN, tmp_path / "trace") / table).iterdir())
    data = bytearray(file.read_bytes())
    data[30] ^= 1
    file.write_bytes(data)
    assert f"{file}: it is damaged" in refusal(tmp_path / "trace", query)


@pytest.mark.parametrize(
    "condition",
    ["launch = 3", "launch < 3 OR launch > 60", "launch >= 40 AND (launch <= 41)", "NOT launch = 3", "launch = 9999"]
    + ["launch BETWEEN 30 AND 50", "launch NOT BETWEEN 3 AND 50", "launch IN (70, 2)", "launch > 9 AND launch < 5"],
)
def test_a_filter_on_launches_loses_no_row(rows, condition):
    files = json.loads((TRAIN / "manifest.json").read_text())["tables"]["events"]
    assert len({tuple(file["launches"]) for file in files}) > 1
    query = f"SELECT count(*), min(launch), max(launch) FROM events WHERE {condition}"
    assert rows(TRAIN, query) == duck(TRAIN).sql(query).fetchall()


@pytest.mark.parametrize("table", ["events", "patterns"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-20])])
def test_a_damaged_file_is_an_error(refusal, tmp_path, table, damage):
    trace = shutil.copytree(CLEAN, tmp_path / "trace")
    damage(max((trace / table).iterdir()))
    refusal(trace, "SELECT * FROM accesses", "--format=csv")


def test_only_the_manifests_files_are_read_and_only_findings_analyses(rows, refusal, tmp_path):
    trace = shutil.copytree(CLEAN, tmp_path / "trace")
    shutil.copy(min((trace / "events").iterdir()), trace / "events/stray.parquet")
    min((trace / "allocations").iterdir()).write_bytes(b"damaged")
    assert rows(trace, "SELECT count(*) FROM accesses") == [(768,)]
    assert "allocations" in refusal(trace, "SELECT * FROM findings")


def test_the_prompt_survives_errors_and_remembers(warptrace, tmp_path):
    def session(*exchanges):
        ours, theirs = pty.openpty()
        environment = os.environ | {"XDG_STATE_HOME": str(tmp_path), "TERM": "xterm"}
        with subprocess.Popen(
            [warptrace.path, "query", CLEAN], stdin=theirs, stdout=theirs, stderr=theirs, env=environment
        ) as process:
            try:
                for keys, answer in [(b"", b"sql> "), *exchanges]:
                    os.write(ours, keys)
                    seen = b""
                    while answer not in seen or b"> " not in seen[seen.rindex(answer) :]:
                        assert select.select([ours], [], [], 60)[0], seen
                        seen += os.read(ours, 4096)
                os.write(ours, b".quit\r")
                assert process.wait(60) == 0
            finally:
                process.kill()
        os.close(ours), os.close(theirs)

    session(
        (b"SELECT knd FROM events;\r", b"nearest"),
        (b"SELECT count(*)\r", b"...> "),
        (b"FROM accesses;\r", b"768"),
    )
    session((b"\x1b[A\r", b"768"))


def test_an_archive_is_queried_by_the_names_of_its_entries(warptrace, rows, tmp_path):
    for name, trace in {"clean": CLEAN, "racy": RACY}.items():
        run = warptrace.run("archive", "add", tmp_path / "archive", trace, "--name", name)
        assert run.returncode == 0, run.stderr
    assert rows(tmp_path / "archive", "SELECT trace, rule FROM findings") == [("racy", "shared-race")]
    counts = "SELECT trace, count(*) FROM accesses GROUP BY trace ORDER BY trace"
    assert rows(tmp_path / "archive", counts) == [("clean", 768), ("racy", 768)]
