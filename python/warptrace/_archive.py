"""Archives: traces that are kept with their expected findings."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ._command import StrPath, flags, output
from ._report import Assumed, Finding, Unchecked, Verdict, parse
from ._trace import Trace


@dataclass(frozen=True)
class Expected:
    """A finding as an archive remembers it."""

    fingerprint: str
    rule: str
    at: str
    message: str


@dataclass(frozen=True)
class Entry:
    """One trace of an archive. One that cannot be read has only its `name` and an `error`."""

    name: str
    error: str | None
    added: str
    bytes: int
    events: int
    tags: dict[str, str]
    provenance: dict[str, Any]
    rules: str
    complete: bool
    expected: list[Expected]


@dataclass(frozen=True)
class Checked:
    """How one entry's check came out."""

    name: str
    status: Literal["unchanged", "changed", "accepted", "incomplete", "unchecked", "error"]
    verdict: Verdict
    error: str | None
    complete: bool
    incomplete: list[str]
    new: list[Expected]
    vanished: list[Expected]
    findings: list[Finding]
    suppressed: list[Finding]
    unchecked: list[Unchecked]
    assumed: list[Assumed]


class Archive:
    """A folder or an `s3://` URL. Each method is the `warptrace archive` command of its name."""

    def __init__(self, location: StrPath) -> None:
        self.location = os.fspath(location) if "://" in os.fspath(location) else os.path.abspath(location)

    def __repr__(self) -> str:
        return f"Archive({self.location!r})"

    def __fspath__(self) -> str:
        return self.location

    def add(
        self,
        trace: StrPath,
        name: str,
        *,
        tags: Mapping[str, str] | None = None,
        rules: str | None = None,
        no_assume: str | Iterable[str] = (),
        suppressions: StrPath | Iterable[StrPath] = (),
        commit: str | None = None,
        replace: bool = False,
        keep_expected: bool = False,
    ) -> Entry:
        """Stores a trace, and expects the findings that it has now. The archive is made if it is not there."""
        criteria = {"rules": rules, "no_assume": no_assume, "suppressions": suppressions}
        options = {"name": name, "commit": commit, "replace": replace, "keep_expected": keep_expected}
        (entry,) = self._entries("add", [trace], tags, criteria | options)
        return parse(Entry, entry)

    def entries(self, *names: str, tags: Mapping[str, str] | None = None) -> list[Entry]:
        """As `archive list`: those that match one of the names or patterns, and have all the tags."""
        return [parse(Entry, entry) for entry in self._entries("list", names, tags, {})]

    def check(
        self,
        *names: str,
        tags: Mapping[str, str] | None = None,
        rules: str | None = None,
        no_assume: str | Iterable[str] = (),
        suppressions: StrPath | Iterable[StrPath] = (),
        accept: bool = False,
    ) -> list[Checked]:
        """Analyses entries again. They pass if every `verdict` is clean."""
        options = {"rules": rules, "no_assume": no_assume, "suppressions": suppressions, "accept": accept}
        return [parse(Checked, entry) for entry in self._entries("check", names, tags, options)]

    def verify(self, *names: str, tags: Mapping[str, str] | None = None) -> dict[str, str]:
        """What is wrong with each damaged entry, by its name."""
        return {entry["name"]: entry["error"] for entry in self._entries("verify", names, tags, {}) if entry["error"]}

    def get(self, name: str, path: StrPath) -> Trace:
        """Copies an entry's trace into the new folder `path`."""
        output("archive", "get", f"--output={os.fspath(path)}", "--", self.location, name)
        return Trace(path)

    def remove(self, *names: str) -> None:
        """Deletes entries and their traces."""
        output("archive", "remove", "--", self.location, *names)

    def _entries(
        self, action: str, words: Iterable[StrPath], tags: Mapping[str, str] | None, options: Mapping[str, object]
    ) -> Any:
        given = flags({**options, "tag": [f"{key}={value}" for key, value in (tags or {}).items()]})
        return json.loads(output("archive", action, "--format=json", *given, "--", self.location, *words))["entries"]
