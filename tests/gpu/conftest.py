import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
SOURCES = [
    "tests/programs/counts.cu",
    "tests/programs/cub.cu",
    "tests/cases/barrier_count_too_high.cu",
    "bench/workloads/kernels.cu",
]


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    """The folder of the compiled test programs. Every test here asks for it, and is skipped with no GPU."""
    if (
        not shutil.which("nvidia-smi")
        or subprocess.run(["nvidia-smi", "-L"], capture_output=True, check=False).returncode
    ):
        pytest.skip("no GPU")
    folder = tmp_path_factory.mktemp("programs")

    def build(source):
        flags = ["-std=c++17", "-O3", "-lineinfo", "-arch=native"]
        subprocess.run(["nvcc", *flags, ROOT / source, "-o", folder / Path(source).stem], check=True)

    with ThreadPoolExecutor() as pool:
        list(pool.map(build, SOURCES))
    return folder
