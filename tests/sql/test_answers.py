"""Every query gets DuckDB's answer, or a plain refusal that shows the way to DuckDB."""

import itertools
import shutil
from pathlib import Path

import duckdb
import pytest
from compare import CASES, connect, is_fault, ours, outcomes, same

TRAIN = [CASES.parent / "workloads/train"]


def each_query(name):
    lines = (Path(__file__).parent / name).read_text().splitlines()
    queries = [line for line in lines if line and not line.startswith("--")]
    return pytest.mark.parametrize("query", queries, ids=lambda query: query[:70])


def is_ordered(query):
    return "ORDER BY" in query[query.upper().rindex("FROM") :].split(")")[-1] if "FROM" in query else False


@pytest.fixture(scope="module")
def peer():
    return connect(TRAIN)


@each_query("answered.sql")
def test_everyday_queries_are_answered(warptrace, peer, query):
    rows = ours(warptrace.path, TRAIN, query)
    assert isinstance(rows, list), rows
    assert same(rows, peer.execute(query).fetchall(), is_ordered(query))


@each_query("refused.sql")
def test_a_refusal_leads_to_the_answer_in_duckdb(warptrace, peer, tmp_path, query):
    message = ours(warptrace.path, TRAIN, query)
    assert not is_fault(message) and len(message) < 250 and message.endswith("`--duckdb views | duckdb`"), message
    script = warptrace.run("query", *TRAIN, query, "--duckdb", tmp_path / "views").stdout
    assert same(duckdb.connect().execute(script).fetchall(), peer.execute(query).fetchall(), is_ordered(query))


def test_duckdb_gets_our_views_literals_and_parameters(warptrace, tmp_path):
    traces = [CASES / "race_missing_syncthreads.bug", tmp_path / "it's [a]*"]
    shutil.copytree(CASES / "race_missing_syncthreads.ok", traces[1])
    query = """
        SELECT trace, count(*), 'it''s $name', $name FROM accesses WHERE address >= 0x410 - $shift GROUP BY trace
        UNION ALL SELECT trace, count(*), '', '' FROM events GROUP BY trace
        UNION ALL SELECT trace, count, rule, '' FROM findings -- the end
    """
    arguments = [*traces, query, "--param=name=a'; --", "--param=shift=-4"]
    script = warptrace.run("query", *arguments, "--duckdb", tmp_path / "views").stdout
    expected = [tuple(row.values()) for row in warptrace.report("query", *arguments)]
    assert len(expected) == 5 and same(duckdb.connect().execute(script).fetchall(), expected, ordered=False)
    assert "already exists" in warptrace.run("query", *arguments, "--duckdb", tmp_path / "views").stderr


def test_generated_queries(warptrace):
    results = list(itertools.islice(outcomes(warptrace.path, first=0), 200))
    assert [result for result in results if is_fault(result[2])] == []
    assert sum(result[2] == "same" for result in results) > 150
