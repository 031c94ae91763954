"""`warptrace query`: its formats, its guards and its errors. tests/sql compares its answers with DuckDB's."""

import csv
import io
import json
import os
import pty
import random
import re
import select
import shutil
import signal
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


def rewrite(trace, table, **columns):
    """Sets columns of a table's first file."""
    path = min((trace / table).iterdir())
    old = pq.read_table(path)
    new = [{**row, **columns} for row in old.to_pylist()]
    pq.write_table(pa.Table.from_pylist(new, old.schema), path)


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


def test_arithmetic_is_exact(rows):
    rng = random.Random(6)

    def term(depth):
        if depth == 0:
            return rng.choice(["mask", "size", "warp", "address", "site", "3", "0xffffffff"])
        operator = rng.choice(["+", "-", "-", "*", "<<", ">>", "&", "%", "//"])
        right = term(depth - 1) if operator in "+-" else rng.choice(["(warp + 1)", "7", "0xb"])
        left = term(depth - 1)
        # Python and SQL differ on how these treat a negative number.
        return (
            f"(abs({left}) {operator} {right})"
            if operator in ("<<", ">>", "%", "//")
            else f"({left} {operator} {right})"
        )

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
    views = [section for section in sections if f"## {section.split(':')[0]}\n" not in manual]
    assert len(sections) - len(views) == len(re.findall(r"^## [a-z_]+$", manual, re.MULTILINE))
    for section in sections:
        head, *lines = section.splitlines()
        table, columns = head.split(":")[0], [line.split() for line in lines]
        query = "SELECT " + ", ".join(f'"{column[0]}"' for column in columns) + f" FROM {table}"
        for suffix in ("csv", "json", "txt", "parquet"):
            run = warptrace.run("query", RACY, query, "-o", tmp_path / f"{table}.{suffix}")
            assert run.returncode == 0, run.stderr
        for column, field in zip(columns, pq.read_schema(tmp_path / f"{table}.parquet"), strict=True):
            assert field.type == types.get(column[1].rstrip("?"), field.type), (table, field)
        assert section in views or head.split(": ", 1)[1] in manual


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
    assert rows(CLEAN, RACY, "SELECT * FROM launches")[1][0] == str(RACY)
    assert rows(CLEAN, RACY, "SELECT count(*) FROM launches") == [(2,)]


JOIN = "SELECT count(*) FROM launches l JOIN kernels k ON l.kernel = k.id"


@pytest.mark.parametrize(
    "query",
    [
        JOIN,
        JOIN + " WHERE l.trace = $one",
        JOIN + " WHERE l.trace <> '' AND k.trace <> ''",
        JOIN + " AND (l.trace = k.trace OR l.id = 0)",
        JOIN + " AND l.trace = l.trace",
        "WITH kernels AS (SELECT id FROM kernels) " + JOIN,
        "WITH launches AS (SELECT kernel FROM launches GROUP BY kernel LIMIT 9) " + JOIN,
        "SELECT count(*) FROM launches l, (SELECT * FROM kernels WHERE entry) k WHERE l.kernel = k.id",
        "SELECT count(*) FROM launches WHERE kernel IN (SELECT id FROM kernels)",
        "SELECT (SELECT count(*) FROM sites s WHERE s.kernel = l.kernel) FROM launches l",
    ],
)
def test_a_join_across_traces_is_refused(refusal, query):
    options = [f"--param=one={CLEAN}"] * ("$one" in query)
    assert "a.trace = b.trace" in refusal(CLEAN, RACY, query, *options)


@pytest.mark.parametrize(
    ("query", "count"),
    [
        (JOIN + " AND l.trace = k.trace", 2),
        (JOIN + " WHERE l.trace < k.trace", 1),
        (JOIN + " WHERE l.trace = $one AND k.trace = $one", 1),
        ("WITH kernels AS (SELECT trace AS origin, id FROM kernels) " + JOIN + " AND origin = l.trace", 2),
        ("SELECT count(*) FROM launches WHERE (trace, kernel) IN (SELECT trace, id FROM kernels)", 2),
        ("SELECT count(*) FROM launches WHERE trace IN (SELECT trace FROM findings)", 1),
        ("SELECT count(*) FROM kernels JOIN (SELECT name FROM kernels GROUP BY name) USING (name)", 2),
    ],
)
def test_a_join_that_says_which_traces_it_pairs_runs(rows, query, count):
    assert rows(CLEAN, RACY, query, *[f"--param=one={CLEAN}"] * ("$one" in query)) == [(count,)]


def test_a_kernel_matches_by_the_name_that_a_table_shows(warptrace, rows):
    shown = warptrace.run("query", CLEAN, "SELECT DISTINCT kernel FROM accesses").stdout.splitlines()[2].strip()
    ((full,),) = rows(CLEAN, "SELECT name FROM kernels")
    assert shown != full
    for condition, count in [("= $name", 768), ("IN ('other', $name)", 768), ("<> $name", 0)]:
        for name in (shown, full):
            assert rows(CLEAN, f"SELECT count(*) FROM accesses WHERE kernel {condition}", f"-pname={name}") == [
                (count,)
            ]


def test_what_was_unchecked_or_assumed_is_a_table(warptrace, rows):
    report = warptrace.report("analyze", TRAIN, "--rules=all")
    assumed = [(item["assumption"], item["count"]) for item in report["assumed"]]
    assert rows(TRAIN, "SELECT assumption, count FROM assumed", "--rules=all") == assumed
    old = ROOT / "tests/frozen/format-1"
    for trace in (TRAIN, old):
        unchecked = [
            (item["kind"], item["kernel"], item["count"]) for item in warptrace.report("analyze", trace)["unchecked"]
        ]
        assert rows(trace, "SELECT kind, kernel, count FROM unchecked") == unchecked


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT adress FROM accesses", "`adress`. The nearest: `address`"),
        ("SELECT e.knd FROM events e", "The nearest: `kind`"),
        ("SELECT lane FROM events", "It is in: accesses"),
        ("SELECT * FROM event", "The nearest: `events`"),
        ("SELECT FROM WHERE x", "error"),
        ("DROP TABLE events", "only SELECT"),
        ("SELECT 0X10 FROM events", "not a number"),
        ("SELECT 0x10000000000000000 FROM events", "64 bits"),
        ("SELECT mask >> 1 & 1 FROM events", "parentheses"),
        ("SELECT mask ^ 1 FROM events", "xor(a, b)"),
        ("SELECT size + 1, count(*) FROM events", "`size` must be in GROUP BY"),
        ("SELECT kind FROM events WHERE count(*) > 1", "WHERE cannot hold an aggregate"),
        ("SELECT id FROM launches, kernels", "more than one table"),
        ("SELECT 1 // warp FROM events", "division by zero"),
        ("SELECT 0xffffffffffffffff * 0xffffffffffffffff", "128 bits"),
        ("SELECT (SELECT id FROM sites)", "more than one row"),
        ("SELECT 1 AS a0" + "".join(f", size + a{n} + a{n} AS a{n + 1}" for n in range(40)) + " FROM events", "parts"),
        (
            "WITH t0 AS (FROM launches)"
            + "".join(f", t{n + 1} AS (FROM t{n} UNION ALL FROM t{n})" for n in range(40))
            + " FROM t40",
            "steps",
        ),
        ("SELECT $x FROM events", "--param x="),
        ("SELECT kind FROM events ORDER BY 0", "place 0"),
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
    assert ".parquet" in refusal(CLEAN, "SELECT * FROM events", "-o", tmp_path / "rows.xlsx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_slice_says_that_it_is_partial(warptrace, tmp_path):
    assert warptrace.run("slice", RACY, "--block", "1", "-o", tmp_path / "slice").returncode == 0
    assert "is a slice" in warptrace.run("query", tmp_path / "slice", "SELECT count(*) FROM events").stderr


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
    assert rows(TRAIN, query) == duckdb.sql(query.replace("events", f"'{TRAIN}/events/*.parquet'")).fetchall()


@pytest.mark.parametrize("table", ["events", "patterns"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(path.read_bytes()[:-20])])
def test_a_damaged_file_is_an_error(refusal, tmp_path, table, damage):
    trace = shutil.copytree(CLEAN, tmp_path / "trace")
    damage(max((trace / table).iterdir()))
    refusal(trace, "SELECT * FROM accesses", "--format=csv")


def test_only_the_manifests_files_are_read_and_only_findings_analyses(rows, refusal, tmp_path):
    trace = shutil.copytree(CLEAN, tmp_path / "trace")
    shutil.copy(min((trace / "events").iterdir()), trace / "events/stray.parquet")
    min((trace / "api_calls").iterdir()).write_bytes(b"damaged")
    assert rows(trace, "SELECT count(*) FROM accesses") == [(768,)]
    assert "api_calls" in refusal(trace, "SELECT * FROM findings", "--rules=all")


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


def test_ctrl_c_at_the_prompt_stops_only_the_statement(warptrace, tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path), "TERM": "dumb"}
    command = [warptrace.path, "query", TRAIN]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        try:
            seen = b""
            while b"sql> " not in seen:
                seen += os.read(ours, 4096)
            os.write(ours, b"SELECT count(*) FROM events a, events b WHERE a.site + b.site = 1;\n")
            while b"interrupted" not in seen:
                assert process.poll() is None
                if select.select([ours], [], [], 0.5)[0]:
                    seen += os.read(ours, 4096)
                else:
                    process.send_signal(signal.SIGINT)
            os.write(ours, b".quit\n")
            assert process.wait(60) == 0
        finally:
            process.kill()
    os.close(ours), os.close(theirs)


def test_an_archive_is_queried_by_the_names_of_its_entries(warptrace, rows, tmp_path):
    for name, trace in {"clean": CLEAN, "racy": RACY}.items():
        run = warptrace.run("archive", "add", tmp_path / "archive", trace, "--name", name)
        assert run.returncode == 0, run.stderr
    assert rows(tmp_path / "archive", "SELECT trace, rule FROM findings") == [("racy", "shared-race")]
    counts = "SELECT trace, count(*) FROM accesses GROUP BY trace ORDER BY trace"
    assert rows(tmp_path / "archive", counts) == [("clean", 768), ("racy", 768)]
