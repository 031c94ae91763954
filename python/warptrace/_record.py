"""Recording a program."""

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ._command import Error, StrPath, executable, failure, flags
from ._trace import Trace


class ProgramError(Error):
    """The program failed or was stopped. `trace` holds what was recorded until then."""

    def __init__(self, message: str, trace: Trace) -> None:
        super().__init__(message)
        self.trace = trace


def record(
    command: Sequence[StrPath],
    output: StrPath | None = None,
    *,
    kernel: str | None = None,
    nvtx_include: str | None = None,
    timeout: float | None = None,
    options: Sequence[str] = (),
    cwd: StrPath | None = None,
    env: Mapping[str, str] | None = None,
) -> Trace:
    """Records a program into the new folder `output`, or into one that is removed when Python exits.

    `kernel`, `nvtx_include` and `timeout` are those of `warptrace record`, and `options` may hold any others.
    """
    if isinstance(command, str):
        raise TypeError("give the program and its arguments as a list")
    if output is None:
        output = tempfile.mkdtemp(prefix="warptrace-")
        atexit.register(shutil.rmtree, output, ignore_errors=True)
    path = Path(os.path.abspath(output))
    manifest = path / "manifest.json"
    existed = manifest.exists()
    named = {"output": path, "kernel": kernel, "nvtx_include": nvtx_include, "timeout": timeout}
    arguments = [executable(), "record", *flags(named), *options, "--", *command]

    # The program's messages pass through, and the command's own is kept for the exception.
    last_error = ""
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, errors="replace", cwd=cwd, env=env) as process:
        for line in process.stderr or []:
            sys.stderr.write(line)
            last_error = line if line.startswith("error: ") else last_error
    if existed or not manifest.exists():
        raise failure(last_error, process.returncode)
    ending = json.loads(manifest.read_bytes())["ending"]
    if ending != {"exit": 0}:
        raise ProgramError(f"the program ended with {json.dumps(ending)}; its trace is in {path}", Trace(path))
    return Trace(path)
