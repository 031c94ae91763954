"""The installed package. `test_python.py` runs this in an environment that has only the wheel."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import warptrace

DATASETS = Path(__file__).parent.parent.parent / "datasets"
CLEAN, RACY = (DATASETS / f"cases/race_missing_syncthreads.{variant}" for variant in ("ok", "bug"))


def test_it_is_the_typed_wheel():
    package = Path(warptrace.__file__).parent
    assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists()


def test_findings_are_objects_and_need_no_polars():
    (finding,) = warptrace.open(RACY).findings()
    assert (finding.rule, finding.family, finding.launch) == ("shared-race", "race", 0)
    assert sorted(site.line for site in finding.sites) == [10, 12]
    assert "error[shared-race]" in str(finding)
    assert warptrace.open(CLEAN).findings() == [] and warptrace.open(CLEAN).report().coverage.events == 48
    code = "import sys, warptrace; warptrace.open(sys.argv[1]).findings(); assert 'polars' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, RACY], check=True)


def test_findings_have_what_the_json_has():
    barrier, race = warptrace.open(DATASETS / "cases/race_beside_lapped_idle_warp.bug").findings()
    assert (barrier.caused_by, race.caused_by, race.tests) == (None, barrier.number, [])
    assert [pair.fingerprint for pair in race.pairs] == [race.fingerprint] and race.fingerprint in race.rendered
    assert sorted((it.warp, it.space) for it in race.evidence) == [(0, "shared"), (1, "shared")]


def test_what_is_unchecked_is_never_clean_until_it_is_accepted(tmp_path):
    trace = warptrace.open(DATASETS.parent / "tests/frozen/tensor-store-unseen")
    with pytest.raises(warptrace.IncompleteError, match="unchecked"):
        trace.findings()
    report = trace.write_suppressions(tmp_path / "known.toml")
    assert report.verdict == "could-not-tell" and "produce" in report.unchecked[0].kernel and report.unchecked[0].remedy
    assert trace.findings(suppressions=tmp_path / "known.toml") == []
    assert trace.report(suppressions=[tmp_path / "known.toml"]).accepted[0].reason.startswith("Not reviewed yet")
    with pytest.raises(warptrace.Error, match="already exists"):
        trace.write_suppressions(tmp_path / "known.toml")


def test_an_assumption_is_counted_and_can_be_dropped():
    trace = warptrace.open(DATASETS.parent / "tests/fixtures/idioms/plain_look_at_flag")
    report = trace.report()
    assert not report.findings and report.assumed[0].count > 0
    assert trace.report(no_assume=[assumed.assumption for assumed in report.assumed]).findings


def test_diffs_slices_and_archives(tmp_path):
    assert [finding.rule for finding in warptrace.diff(RACY, CLEAN).fixed] == ["shared-race"]
    assert [warptrace.diff(old, RACY).verdict for old in [CLEAN, RACY]] == ["findings", "clean"]
    (finding,) = warptrace.open(RACY).findings()
    assert (
        warptrace.open(RACY).slice(finding, tmp_path / "small").report().findings[0].fingerprint == finding.fingerprint
    )

    archive = warptrace.Archive(tmp_path / "archive")
    entry = archive.add(RACY, "main/app", tags={"gpu": "h100"})
    assert entry.expected[0].fingerprint == finding.fingerprint and archive.entries(tags={"gpu": "h100"}) == [entry]
    assert warptrace.open(RACY).findings(baseline=archive, baseline_entry="main/app") == []
    archive.add(CLEAN, "main/app", replace=True, keep_expected=True)
    (checked,) = archive.check("main/*")
    assert (checked.verdict, checked.vanished, archive.verify()) == ("findings", entry.expected, {})
    assert archive.get("main/app", tmp_path / "got").findings() == []
    archive.remove("main/app")
    with pytest.raises(warptrace.Error, match="no entry called"):
        archive.remove("main/app")


def test_a_trace_may_be_one_file(tmp_path):
    small = warptrace.open(RACY).slice(1, tmp_path / "small.zip")
    with pytest.warns(warptrace.IncompleteWarning):
        assert len(small.findings()) == 1 and small.events.collect().height > 0


def test_pytest_finds_the_plugin(pytestconfig):
    assert pytestconfig.getoption("--warptrace") is False


def test_every_table_is_lazy_and_equals_its_sql(tmp_path):
    trace = warptrace.open(shutil.copytree(RACY, tmp_path / "a [b]* 'c'" / "id=1"))
    for name in [table.name for table in RACY.glob("*/")] + ["accesses", "requests", "findings"]:
        table = trace.table(name) if name == "findings" else getattr(trace, name)
        assert isinstance(table, pl.LazyFrame)
        assert table.collect().equals(trace.sql(f"SELECT * FROM {name}")), name


@pytest.mark.parametrize("engine", ["in-memory", "streaming"])
@pytest.mark.parametrize(
    "question",
    [
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.head(5),
        lambda frame: frame.filter(launch=3).select("address"),
        lambda frame: frame.filter(launch=999_999),
        lambda frame: frame.filter(pl.col("lane") == 1).head(7),
        lambda frame: frame.head(40).filter(pl.col("lane") == 1),
        lambda frame: frame.filter(pl.col("launch").is_in([1, 5]), pl.col("lane") > 3).select("thread", "block"),
        lambda frame: frame.filter((pl.col("launch") == 1) | (pl.col("lane") == 3)).select(pl.col("size").sum()),
        lambda frame: frame.filter(pl.col("kernel").str.contains("elementwise"), op="write").select("launch"),
    ],
)
def test_what_is_pushed_into_the_command_changes_no_answer(train, question, engine):
    trace, everything = train
    assert question(trace.accesses).collect(engine=engine).equals(question(everything.lazy()).collect())


@pytest.fixture(scope="module")
def train():
    trace = warptrace.open(DATASETS / "workloads/train")
    return trace, trace.sql("SELECT * FROM accesses")


def test_sql_takes_parameters_and_several_traces():
    trace = warptrace.open(CLEAN)
    text = "'; -- 0x10 \\'"
    answer = trace.sql("SELECT $a AS a, $b AS b, $c AS c, $d AS d FROM launches", a=-3, b="12", c=text, d=2**63)
    assert answer.rows() == [(-3, "12", text, 2**63)]
    assert trace.sql("SELECT sum(size) AS bytes FROM memcpys").schema["bytes"] == pl.Int64
    assert trace.recipe("who-touched", address=0x400)["thread"].to_list() == [0, 127, 0, 127]
    assert warptrace.sql("SELECT trace FROM findings", [trace, RACY]).rows() == [(str(RACY),)]


def test_errors_are_the_commands(tmp_path):
    with pytest.raises(warptrace.Error, match="no manifest"):
        warptrace.open(tmp_path)
    with pytest.raises(warptrace.Error, match="nearest: `address`"):
        warptrace.open(CLEAN).sql("SELECT adress FROM accesses")
    with pytest.raises(warptrace.Error, match="nearest: `events`"):
        warptrace.open(CLEAN).table("event")
    with pytest.raises(warptrace.Error, match="no-such-rule"):
        warptrace.open(CLEAN).findings("no-such-rule")


def test_an_incomplete_trace_is_never_clean(tmp_path):
    path = shutil.copytree(CLEAN, tmp_path / "trace")
    manifest = json.loads((path / "manifest.json").read_text())
    (path / "manifest.json").write_text(json.dumps(manifest | {"ending": {"signal": 9}, "checksum": None}))
    with pytest.raises(warptrace.IncompleteError):
        warptrace.open(path).findings()
    with pytest.warns(warptrace.IncompleteWarning):
        warptrace.open(path).sql("SELECT count(*) FROM events")


def test_record_runs_the_program_and_reports_its_failure(tmp_path):
    trace = warptrace.record(["sh", "-c", "echo $0 > ran", "--word"], cwd=tmp_path)
    assert (tmp_path / "ran").read_text() == "--word\n" and trace.events.collect().is_empty()
    with pytest.raises(warptrace.ProgramError, match="3") as failed:
        warptrace.record(["sh", "-c", "exit 3"], tmp_path / "trace")
    assert failed.value.trace.path == tmp_path / "trace"
    with pytest.raises(warptrace.Error, match="already exists"):
        warptrace.record(["true"], tmp_path / "trace")
