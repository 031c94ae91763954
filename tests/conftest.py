import json
import os
import shutil
import subprocess

import pytest

# Those are inputs to the tests in gpu.
collect_ignore = ["programs"]


class Warptrace:
    """The command that WARPTRACE names."""

    path = os.path.abspath(shutil.which(os.environ.get("WARPTRACE", "warptrace")) or "warptrace")

    def run(self, *arguments):
        return subprocess.run(
            [self.path, *map(str, arguments)], capture_output=True, text=True, timeout=300, check=False
        )

    def report(self, command, *arguments):
        run = self.run(command, "--format", "json", *arguments)
        assert run.stdout, run.stderr
        return json.loads(run.stdout)


@pytest.fixture(scope="session")
def warptrace():
    return Warptrace()
