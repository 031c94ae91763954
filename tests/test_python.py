"""Builds the wheel, installs it in a fresh environment outside the checkout, and runs `python/package.py` there."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
RACY = ROOT / "datasets/cases/race_missing_syncthreads.bug"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Runs a command of the environment, which is not activated."""
    folder = tmp_path_factory.mktemp("wheel")
    build = ["build", "--profile=dev", "--auditwheel=skip", "--compression-method=stored", "--out", folder]
    subprocess.run([sys.executable, "-m", "maturin", *build], cwd=ROOT, check=True)
    (wheel,) = folder.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    pip = [folder / "env/bin/python", "-I", "-m", "pip"]
    subprocess.run([*pip, "install", "--quiet", f"{wheel}[record,ray]", "pytest", "psutil", "pyarrow"], check=True)
    wheel.unlink()
    (folder / "tools").mkdir()
    (folder / "tools/weed").symlink_to(shutil.which("weed"))

    def run(command, *arguments):
        environment = {"PATH": f"/usr/bin:/bin:{folder / 'tools'}", "HOME": str(folder)}
        return subprocess.run(
            [folder / "env/bin" / command, *arguments],
            cwd=folder,
            env=environment,
            capture_output=True,
            text=True,
            check=False,
        )

    return run


def test_the_package(installed):
    run = installed("pytest", "-q", "-p", "no:cacheprovider", "--noconftest", ROOT / "tests/python/package.py")
    assert run.returncode == 0, run.stdout + run.stderr


def test_a_ray_cluster(installed):
    run = installed("pytest", "-q", "-p", "no:cacheprovider", "--noconftest", ROOT / "tests/python/cluster.py")
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_command_finds_the_extras_libraries(installed):
    doctor = installed("python", "-m", "warptrace", "doctor").stdout
    assert "env/lib/" in doctor and "13.5" in doctor and "nvidia-cuda-nvrtc" not in doctor, doctor
    assert installed("warptrace", "analyze", RACY).returncode == 1


@pytest.mark.parametrize("language", ["py", "rs"])
def test_the_custom_check(installed, language):
    if language == "py":
        source = ROOT / "examples/narrow_accesses.py"
        run = installed("python", source, RACY)
    else:
        source = ROOT / "analysis/examples/narrow_accesses.rs"
        # Naming both packages gives the features of the wheel's build, so that nothing is compiled twice.
        build = ["build", "--quiet", "-p", "warptrace", "-p", "warptrace-analysis", "--example", source.stem]
        subprocess.run(["cargo", *build], cwd=ROOT, check=True)
        example = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug/examples/narrow_accesses"
        run = subprocess.run([example, RACY], capture_output=True, text=True, check=False)
    # Each of the 8 warps stores 4 bytes a thread.
    assert run.returncode == 1 and run.stdout.endswith(":12: 8 narrow accesses\n") and run.stdout.count("\n") == 1, run
    assert source.read_text() in (ROOT / "docs/python.md").read_text()
