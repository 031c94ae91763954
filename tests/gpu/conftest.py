import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent


@pytest.fixture(scope="session")
def gpu():
    """Every test here asks for this, and is skipped with no GPU."""
    if (
        not shutil.which("nvidia-smi")
        or subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=False).returncode
    ):
        pytest.skip("no GPU")


@pytest.fixture(scope="session")
def build(gpu, tmp_path_factory):
    """Compiles a program once for each set of flags."""
    built = {}

    def program(source, *flags):
        if (source, flags) not in built:
            built[source, flags] = tmp_path_factory.mktemp("program") / Path(source).stem
            options = flags or ["-O3", "-lineinfo", "-arch=native"]
            subprocess.run(["nvcc", "-std=c++17", *options, ROOT / source, "-o", built[source, flags]], check=True)
        return built[source, flags]

    return program
