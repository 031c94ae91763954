"""Runs the command, and turns its messages into exceptions and warnings."""

import functools
import os
import subprocess
import warnings
from collections.abc import Iterable, Mapping
from typing import TypedDict

StrPath = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The options of `warptrace analyze` with these names. Give a list to repeat one."""

    suppressions: StrPath | Iterable[StrPath]
    no_built_in_suppressions: bool
    baseline: StrPath
    baseline_entry: str
    no_assume: str | Iterable[str]
    no_shortcut: str | Iterable[str]
    kernel: str | Iterable[str]
    test: str | Iterable[str]
    source_root: StrPath


def flags(options: Mapping[str, object]) -> list[str]:
    """Keyword arguments as the command's options. None and False give none."""
    words = []
    for name, given in options.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, Iterable) and not isinstance(given, str) else [given]:
            if value is True:
                words.append(flag)
            elif value is not None and value is not False:
                words.append(f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}")
    return words


class Error(Exception):
    """The command refused its input, or could not do its work."""


class IncompleteWarning(UserWarning):
    """An answer comes from a trace of which a part is missing or was not checked."""


@functools.cache
def executable() -> str:
    """The command of this wheel, whether or not its environment is activated."""
    from importlib.metadata import files

    for file in files("warptrace") or []:
        if file.parts[-2:] == ("bin", "warptrace"):
            return os.path.abspath(file.locate())
    raise Error("the warptrace command is not installed with this package. Install the wheel again.")


def failure(errors: str, status: int) -> Error:
    """The command's own message: the last that it printed."""
    _, found, message = ("\n" + errors).rpartition("\nerror: ")
    return Error(message.strip().split("\n\n")[0] if found else f"warptrace exited with status {status}: {errors}")


def pass_on_warnings(errors: str) -> None:
    for line in errors.splitlines():
        if line.startswith("warning: "):
            warnings.warn(line.removeprefix("warning: "), IncompleteWarning, stacklevel=4)


def output(*arguments: StrPath) -> bytes:
    """What the command prints. A report is printed whatever the exit status."""
    run = subprocess.run([executable(), *arguments], capture_output=True, check=False)
    if run.returncode and not run.stdout or run.returncode < 0:
        raise failure(run.stderr.decode(errors="replace"), run.returncode)
    return run.stdout
