"""The report of `analyze --format json`, as typed objects."""

from dataclasses import dataclass, fields
from typing import Any, Literal


@dataclass(frozen=True)
class Line:
    """A line of source. The file is empty and the line 0 where there is no line information."""

    file: str
    line: int
    text: str | None


@dataclass(frozen=True)
class Site(Line):
    """An instruction or host call, and its part in a finding."""

    function: str
    label: str
    inlined_at: list[Line]


@dataclass(frozen=True)
class Finding:
    """One cause, however often it happened. The main site is first."""

    number: int
    rule: str
    family: Literal["race", "async", "barrier", "host", "memory"]
    severity: Literal["error", "warning"]
    message: str
    kernel: str | None
    launch: int | None
    nvtx: str | None
    test: str | None
    sites: list[Site]
    count: int
    blocks: int
    notes: list[str]
    help: str

    def __str__(self) -> str:
        place = "".join(f"{site.file}:{site.line}: " for site in self.sites[:1])
        return f"{place}{self.severity}[{self.rule}]: {self.message}"


@dataclass(frozen=True)
class Coverage:
    """How much of the program the findings speak for."""

    launches: int
    events: int
    async_operations: int
    barrier_phases: int
    notes: list[str]


@dataclass(frozen=True)
class Report:
    """The result of analysing a trace. `incomplete` says why it is not `complete`."""

    complete: bool
    incomplete: list[str]
    findings: list[Finding]
    coverage: Coverage


def _make(kind: Any, data: dict[str, Any], **nested: object) -> Any:
    return kind(**{field.name: data.get(field.name) for field in fields(kind)} | nested)


def from_json(data: dict[str, Any]) -> Report:
    def site(data: dict[str, Any]) -> Any:
        return _make(Site, data, inlined_at=[_make(Line, line) for line in data["inlined_at"]])

    findings = [_make(Finding, finding, sites=list(map(site, finding["sites"]))) for finding in data["findings"]]
    report: Report = _make(Report, data, findings=findings, coverage=_make(Coverage, data["coverage"]))
    return report
