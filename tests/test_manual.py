"""The manual's commands run, and its links lead somewhere."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "datasets/README.md", *sorted(ROOT.glob("docs/*.md"))]
RACY = ROOT / "datasets/cases/async_multicast_peer_not_released.bug"
# What the pages' examples take for granted.
TRACES = ["run-7", "before", "after", "new"]
STAND_INS = {"s3://ci/kernels": "ci", "./app": "true", "./hangs": "true", "python3 train.py": "true", "~/": "./"}
STAND_INS |= {"--kernel gemm --launch 100-199 --block 3,1,0": "--kernel . --launch 0-199 --block 0,0,0"}


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    return [line for block in blocks for line in block.splitlines() if line.startswith("warptrace ")]


def expected_status(command, can_record):
    """Every trace that a page takes for granted has one race, and every program that it runs does no CUDA work."""
    words = command.split()
    if words[1] == "check":
        return 2
    if words[1] == "doctor":
        return 0 if can_record else 2
    if words[1] == "analyze" or words[1:3] == ["shards", "merge"]:
        is_faulty = any(word in TRACES or word.endswith((".bug", ".zip")) for word in words)
        return int(is_faulty and not {"--baseline", "--suppressions"} & set(words))
    return 0


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands(warptrace, page, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(warptrace.path).parent), prepend=":")
    monkeypatch.setenv("COMMIT", "1234abc")
    monkeypatch.chdir(tmp_path)
    for folder in ["datasets", "tests"]:
        Path(folder).symlink_to(ROOT / folder)
    Path(".local/share/bash-completion/completions").mkdir(parents=True)
    for archive in ["ci", "my-archive"]:
        assert warptrace.run("archive", "add", archive, RACY, "--name", "main/app").returncode == 0
    can_record = "bundled recording" not in warptrace.run("demo").stdout
    for command in commands(page):
        for name in [*TRACES, "small"]:
            shutil.rmtree(name, ignore_errors=True)
            if name != "small" and f"-o {name} " not in f"{command} ":
                shutil.copytree(RACY, name)
        for words, stand_in in STAND_INS.items():
            command = command.replace(words, stand_in)
        run = subprocess.run(command, shell=True, input="SELECT 1", capture_output=True, text=True, check=False)
        assert run.returncode == expected_status(command, can_record), (command, run.stdout, run.stderr)
        assert "error:" not in run.stderr, (command, run.stderr)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], anchor
