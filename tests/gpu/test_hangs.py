"""However a hung program is stopped, the report says who waits for what."""

import json
import os
import signal
import subprocess
import time

import pytest

# Long enough for the program to start and reach its wait.
PATIENCE = 10


@pytest.mark.parametrize("how", ["ctrl-c", "kill"])
def test_a_stopped_hang_is_explained(warptrace, build, tmp_path, how):
    pid = tmp_path / "pid"
    program = ["sh", "-c", 'echo $$ > "$0"; exec "$1" bug', pid, build("tests/cases/barrier_count_too_high.cu")]
    command = [warptrace.path, "check", "--format", "json", "--timeout", "60", "--", *program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as check:
        time.sleep(PATIENCE)
        if how == "ctrl-c":
            os.killpg(check.pid, signal.SIGINT)
        else:
            os.kill(int(pid.read_text()), signal.SIGKILL)
        report = json.load(check.stdout)
    [finding] = report["findings"]
    assert (check.returncode, finding["rule"], report["complete"]) == (1, "missing-arrival", False)
    assert "warp 3: waiting at barrier_count_too_high.cu:22" in "\n".join(finding["notes"])
    assert "--timeout" not in " ".join(report["incomplete"])
