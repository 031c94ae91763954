"""`warptrace archive`, in a folder and on a real S3 server."""

import json
import shutil
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from pyarrow import fs
from s3_server import s3  # noqa: F401

ROOT = Path(__file__).parent.parent
RACY, MOVED, CLEAN = (ROOT / "tests/fixtures/diff" / name for name in ["base", "moved", "repaired"])
HANGS = ROOT / "datasets/cases/barrier_count_too_high.bug"


class Archive:
    """An archive as the command sees it, and as another client does."""

    def __init__(self, warptrace, location, files):
        self.warptrace, self.location, self.files = warptrace, str(location), files
        self.root = self.location.removeprefix("s3://")

    def run(self, action, *arguments):
        return self.warptrace.run("archive", action, self.location, *arguments)

    def add(self, trace, name, *options):
        run = self.run("add", trace, "--name", name, *options)
        assert run.returncode == 0, run.stderr

    def entries(self, action, *arguments, status=0):
        run = self.run(action, "--format", "json", *arguments)
        assert run.returncode == status, run.stdout + run.stderr
        return {entry["name"]: entry for entry in json.loads(run.stdout)["entries"]}

    def statuses(self, *arguments, status=0):
        return {name: entry["status"] for name, entry in self.entries("check", *arguments, status=status).items()}

    def at_once(self, commands):
        with ThreadPoolExecutor(len(commands)) as pool:
            return list(pool.map(lambda command: self.run(*command), commands))

    def keys(self, prefix=""):
        found = self.files.get_file_info(fs.FileSelector(f"{self.root}/{prefix}", recursive=True, allow_not_found=True))
        return sorted(info.path.removeprefix(f"{self.root}/") for info in found if info.is_file)

    def read(self, key):
        with self.files.open_input_stream(f"{self.root}/{key}") as stream:
            return stream.read()

    def write(self, key, data):
        with self.files.open_output_stream(f"{self.root}/{key}") as stream:
            stream.write(data)

    def edit(self, key, **fields):
        self.write(key, json.dumps(json.loads(self.read(key)) | fields).encode())

    def leftovers(self):
        named = ("archive.json", "entries/", *(entry["path"] + "/" for entry in self.entries("list").values()))
        return [key for key in self.keys() if not key.startswith(named)]


@pytest.fixture(params=["folder", "s3"])
def archive(request, warptrace, tmp_path):
    if request.param == "folder":
        return Archive(warptrace, tmp_path / "archive", fs.LocalFileSystem())
    server = request.getfixturevalue("s3")
    return Archive(warptrace, server.new_url(), server.files())


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def with_extra_files(trace, copy, count):
    (shutil.copytree(trace, copy) / "later").mkdir()
    for number in range(count):
        (copy / f"later/{number} é#%.parquet").write_bytes(b"%d" % number * 500)
    return copy


def test_a_trace_comes_back_as_it_went_in(archive, tmp_path, monkeypatch):
    monkeypatch.setenv("A_SECRET", "not-for-the-archive")
    trace, name = with_extra_files(RACY, tmp_path / "trace", 2), "v1.0/test_größe[a b+c%20]"
    archive.add(trace, name, "--tag", "flags=-DN=2", "--commit", "r1234")
    entry = archive.entries("list")[name]
    made = entry["provenance"]
    assert (made["command"], made["gpus"]) == (["./reverse", "bug"], ["NVIDIA H100 80GB HBM3"])
    assert (made["driver"], made["library"], made["git"]) == ([13, 0], [13, 5], {"commit": "r1234", "from": "given"})
    assert (entry["tags"], [finding["rule"] for finding in entry["expected"]]) == ({"flags": "-DN=2"}, ["shared-race"])
    assert not any(b"not-for-the-archive" in archive.read(key) for key in archive.keys())  # noqa: SIM118

    assert archive.run("get", name, "-o", tmp_path / "back").returncode == 0
    assert contents(tmp_path / "back") == contents(trace)
    assert "already exists" in archive.run("get", name, "-o", tmp_path / "back").stderr
    assert archive.run("remove", name, "unknown").returncode == 2
    assert archive.statuses() == {name: "unchanged"}
    assert archive.run("remove", name).returncode == 0
    assert archive.keys() == ["archive.json"]
    assert archive.run("check").returncode == 2


def test_a_name_is_taken_over_only_on_request(archive):
    archive.add(RACY, "a")
    assert "--replace" in archive.run("add", CLEAN, "--name", "a").stderr
    archive.add(MOVED, "a", "--replace", "--keep-expected")
    assert archive.statuses() == {"a": "unchanged"}
    archive.add(CLEAN, "a", "--replace", "--keep-expected")
    assert archive.statuses(status=1) == {"a": "changed"}
    archive.add(CLEAN, "a", "--replace")
    assert (archive.statuses(), archive.leftovers()) == ({"a": "unchanged"}, [])


def test_new_and_vanished_findings_fail_until_they_are_accepted(archive):
    for name in ["new", "same", "vanished"]:
        archive.add(RACY, name)
    archive.edit("entries/new.json", expected=[], later={"field": 1})
    archive.edit("entries/vanished.json", expected=2 * archive.entries("list")["same"]["expected"])
    counts = {name: (len(e["new"]), len(e["vanished"])) for name, e in archive.entries("check", status=1).items()}
    assert counts == {"new": (1, 0), "same": (0, 0), "vanished": (0, 1)}
    assert archive.statuses("--accept") == {"new": "accepted", "same": "unchanged", "vanished": "accepted"}
    assert set(archive.statuses().values()) == {"unchanged"}
    assert json.loads(archive.read("entries/new.json"))["later"] == {"field": 1}


def test_names_patterns_and_tags_choose_entries_and_parts_join_into_the_whole(archive):
    for name, trace, gpu in [("v1/a", RACY, "x"), ("v1/a/é", HANGS, "y"), ("v1-b", CLEAN, "x"), ("v2/a", MOVED, "x")]:
        archive.add(trace, name, "--tag", f"gpu={gpu}", "--tag", f"release={name[1]}")
    assert list(archive.entries("list", "v1/*", "v2/a")) == ["v1/a", "v1/a/é", "v2/a"]
    assert list(archive.entries("verify", "--tag", "gpu=x", "--tag", "release=1")) == ["v1-b", "v1/a"]
    for nothing in [["v3/*"], ["v1/a", "v3"], ["--tag", "gpu=z"]]:
        assert archive.run("check", *nothing).returncode == 2

    archive.write(archive.entries("list")["v2/a"]["path"] + "/manifest.json", b"{}")
    parts = archive.entries("check", "v2/a", "v1-b", status=2) | archive.entries("check", "v1/a/é", "v1/a")
    joined = json.dumps({"entries": [parts[name] for name in sorted(parts)]}, indent=2, ensure_ascii=False)
    assert joined + "\n" == archive.run("check", "--format", "json").stdout


def test_damage_is_named_and_stops_no_other_entry(archive, tmp_path):
    for name in ["flipped", "good", "lost", "short", "torn"]:
        archive.add(CLEAN, name)
    paths = {name: entry["path"] for name, entry in archive.entries("list").items()}
    # A table that the analysis of this trace never opens.
    sources = f"{paths['flipped']}/sources/0000000.parquet"
    archive.write(sources, archive.read(sources)[:-1] + b"?")
    archive.files.delete_file(f"{archive.root}/{paths['short']}/events/0000000.parquet")
    archive.files.delete_file(f"{archive.root}/entries/lost.json")
    archive.write("entries/torn.json", b'{"path": ')

    errors = {name: entry["error"] for name, entry in archive.entries("verify", status=1).items()}
    assert errors["good"] is None and "entries/torn.json is damaged" in errors["torn"]
    assert errors["flipped"].endswith("sources/0000000.parquet has changed")
    assert errors["short"].endswith("events/0000000.parquet is missing")
    assert errors["lost"].startswith("entries/lost.json is missing")
    expected = {"flipped": "error", "good": "unchanged", "short": "error", "torn": "error"}
    assert archive.statuses(status=2) == archive.statuses("--accept", status=2) == expected
    assert archive.run("get", "flipped", "-o", tmp_path / "out/trace").returncode == 2
    assert list((tmp_path / "out").iterdir()) == []
    assert archive.run("remove", "flipped", "lost", "short", "torn").returncode == 0
    assert (list(archive.entries("verify")), archive.leftovers()) == (["good"], [])


def test_a_newer_archive_format_is_refused_by_name(archive):
    archive.add(RACY, "a")
    archive.edit("archive.json", format=2)
    before = archive.keys()
    for run in [archive.run("check"), archive.run("add", RACY, "--name", "b"), archive.run("remove", "a")]:
        assert run.returncode == 2 and "uses archive format 2; this build reads up to 1" in run.stderr
    assert archive.keys() == before


def test_adds_at_once_all_arrive_and_one_name_has_one_winner(archive):
    traces = [RACY, CLEAN] * 4
    others = [("add", trace, "--name", f"n{index}") for index, trace in enumerate(traces)]
    rivals = [("add", trace, "--name", "same", "--tag", f"by={index}") for index, trace in enumerate(traces)]
    runs = archive.at_once(rivals + others)
    assert [run.stderr for run in runs[8:]] == [""] * 8
    (winner,) = (index for index, run in enumerate(runs[:8]) if run.returncode == 0)
    assert sum("already" in run.stderr for run in runs) == 7
    assert archive.entries("list")["same"]["tags"] == {"by": str(winner)}
    assert (list(archive.statuses().values()), archive.leftovers()) == (["unchanged"] * 9, [])


def test_accepting_never_undoes_a_removal_or_a_replacement(archive):
    for _ in range(6):
        for name in ["removed", "replaced", "either"]:
            archive.add(RACY, name, "--replace")
            archive.edit(f"entries/{name}.json", expected=[])
        changes = [("remove", "removed"), ("remove", "either")]
        changes += [("add", CLEAN, "--name", name, "--replace", "--tag", "is=new") for name in ["replaced", "either"]]
        runs = archive.at_once([("check", "--accept"), *changes, ("check", "--accept"), ("verify",)])
        assert [run.returncode for run in runs] == [0] * 7, [run.stdout + run.stderr for run in runs]
        entries = archive.entries("list")
        assert set(entries) - {"either"} == {"replaced"}
        assert all((entry["tags"], entry["expected"]) == ({"is": "new"}, []) for entry in entries.values())
        assert (set(archive.statuses().values()), archive.leftovers()) == ({"unchanged"}, [])


def stopped_midway(archive, trace, name):
    """An add that has copied some of its files, and has not written its entry."""
    command = [archive.warptrace.path, "archive", "add", archive.location, trace, "--name", name, "--replace"]
    for _ in range(10):
        known, entry = set(archive.keys("traces")), archive.read(f"entries/{name}.json")
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            process.send_signal(signal.SIGSTOP)
            copied = set(archive.keys("traces")) - known
            if copied and archive.read(f"entries/{name}.json") == entry and len(copied) < len(contents(trace)):
                return process
            process.send_signal(signal.SIGCONT)
            time.sleep(0.002)
        archive.add(RACY, name, "--replace")
    pytest.fail("the add was never caught midway")


def test_a_killed_add_loses_nothing_and_is_cleared_away(archive, tmp_path):
    archive.add(RACY, "a")
    process = stopped_midway(archive, with_extra_files(CLEAN, tmp_path / "trace", 200), "a")
    process.kill()
    process.wait()
    assert len(archive.entries("check")["a"]["findings"]) == 1
    assert list(archive.entries("verify")) == ["a"] and archive.leftovers()
    if archive.location.startswith("s3://"):
        # There, only time shows that a claim's owner is dead.
        (claim,) = archive.keys("pending")
        archive.edit(claim, lease_seconds=0)
    archive.add(CLEAN, "b")
    assert (archive.statuses(), archive.leftovers()) == ({"a": "unchanged", "b": "unchanged"}, [])


def test_a_slow_add_is_not_taken_for_a_dead_one(archive, tmp_path):
    archive.add(RACY, "a")
    process = stopped_midway(archive, with_extra_files(CLEAN, tmp_path / "trace", 200), "a")
    try:
        archive.add(MOVED, "a", "--replace")
        assert archive.run("remove", "a").returncode == 0
    finally:
        process.send_signal(signal.SIGCONT)
    assert process.wait() == 0
    assert (archive.entries("check")["a"]["findings"], archive.leftovers()) == ([], [])


def test_adds_killed_at_any_moment_leave_whole_entries_or_none(archive):
    start = time.monotonic()
    archive.add(RACY, "first")
    duration = time.monotonic() - start
    for step in range(20):
        command = [archive.warptrace.path, "archive", "add", archive.location, RACY, "--name", f"n{step}"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            time.sleep(duration * step / 16)
            process.kill()
    assert set(archive.statuses()) == set(archive.entries("verify"))


def test_the_frozen_archive_checks_after_another_tool_has_copied_it_to_s3(warptrace, s3):  # noqa: F811
    archive = Archive(warptrace, s3.new_url(), s3.files())
    # This makes an empty object for each folder too.
    fs.copy_files(str(ROOT / "tests/frozen/archive-1"), archive.root, destination_filesystem=archive.files)
    assert archive.statuses() == {"0.1/hangs": "unchanged", "0.1/racy": "unchanged"}
    assert archive.run("remove", "0.1/hangs").returncode == 0
    assert (list(archive.entries("verify")), archive.leftovers()) == (["0.1/racy"], [])


def test_wrong_credentials_and_buckets_are_errors(warptrace, s3, monkeypatch):  # noqa: F811
    run = warptrace.run("archive", "list", "s3://no-such-bucket/archive")
    assert run.returncode == 2 and "s3://no-such-bucket/archive is not an archive" in run.stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")
    run = warptrace.run("archive", "add", s3.new_url(), RACY, "--name", "a")
    assert run.returncode == 2 and run.stderr.count("403 Forbidden") == 1 and "a-wrong-secret" not in run.stderr


def test_a_server_that_ignores_conditional_writes_gets_no_trace(warptrace, s3, monkeypatch):  # noqa: F811
    written = []

    class Careless(BaseHTTPRequestHandler):
        def answer(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            body = b'{"format": 1}' if self.path.endswith("/archive.json") else b""
            written.extend([self.path] if self.command == "PUT" else [])
            self.send_response(200 if body or self.command == "PUT" else 404)
            self.send_header("ETag", '"1"')
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_PUT = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Careless) as server:
        threading.Thread(target=server.serve_forever).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        try:
            run = warptrace.run("archive", "add", s3.new_url(), RACY, "--name", "a")
        finally:
            server.shutdown()
    assert run.returncode == 2 and "ignores conditional writes" in run.stderr
    assert written and all("/pending/" in path for path in written)
