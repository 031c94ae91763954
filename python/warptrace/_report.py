"""The report of `analyze --format json`, as typed objects."""

from dataclasses import dataclass, fields, is_dataclass
from types import UnionType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

T = TypeVar("T")

Verdict = Literal["clean", "could-not-tell", "findings"]
# From the best verdict to the worst.
EXIT_STATUSES: dict[Verdict, int] = {"clean": 0, "could-not-tell": 2, "findings": 1}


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
    offset: int


@dataclass(frozen=True)
class Pair:
    """Two places that nothing orders. `sites` holds positions in the finding's own."""

    fingerprint: str
    sites: list[int]
    count: int


@dataclass(frozen=True)
class Evidence:
    """One place of one instance of a finding, with as much as is known of who was there."""

    instance: int
    site: int | None
    instruction: int | None
    stack: int | None
    process: int | None
    seq: int | None
    launch: int | None
    cluster: int | None
    block: int | None
    warp: int | None
    lanes: int | None
    event: int | None
    space: Literal["global", "shared"] | None
    address: int | None
    size: int | None
    phase: int | None


@dataclass(frozen=True)
class Finding:
    """One cause, however often it happened. The main site is first. A suppressed one has a `reason`."""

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
    fingerprint: str
    pairs: list[Pair]
    caused_by: int | None
    tests: list[str]
    evidence: list[Evidence]
    rendered: str | None
    reason: str | None

    def __str__(self) -> str:
        place = "".join(f"{site.file}:{site.line}: " for site in self.sites[:1])
        return f"{place}{self.severity}[{self.rule}]: {self.message}"


@dataclass(frozen=True)
class Unchecked:
    """Something that could not be checked. One that a suppression accepts has a `reason`."""

    kind: str
    what: str
    kernel: str | None
    site: Site | None
    count: int
    remedy: str
    reason: str | None

    def __str__(self) -> str:
        return f"unchecked[{self.kind}] in {self.kernel or 'the host'}: {self.what} Help: {self.remedy}"


@dataclass(frozen=True)
class Assumed:
    """The uses of one assumption."""

    assumption: str
    what: str
    count: int
    sites: list[Site]


@dataclass(frozen=True)
class Omission:
    """Something that was left out on purpose. A count of 0 is not known."""

    by: Literal["filter", "slice"]
    what: str
    count: int


@dataclass(frozen=True)
class Coverage:
    """How much of the program the findings speak for."""

    launches: int
    events: int
    async_operations: int
    barrier_phases: int
    notes: list[str]
    filtered_launches: int
    filtered_findings: int
    omissions: list[Omission]


@dataclass(frozen=True)
class Report:
    """The result of analysing a trace. `new`, `unchanged` and `fixed` are None without a baseline."""

    complete: bool
    incomplete: list[str]
    findings: list[Finding]
    coverage: Coverage
    verdict: Verdict
    unchecked: list[Unchecked]
    assumed: list[Assumed]
    suppressed: list[Finding]
    accepted: list[Unchecked]
    unused_suppressions: list[str]
    new: list[Finding] | None
    unchanged: list[Finding] | None
    fixed: list[Finding] | None

    @property
    def failures(self) -> list[Finding]:
        """The findings that the verdict is about: with a baseline, only the new ones."""
        return self.findings if self.new is None else self.new

    @property
    def doubts(self) -> list[str]:
        """Why it is not `complete`, in words."""
        return [*self.incomplete, *map(str, self.unchecked)]


def parse(kind: type[T], data: Any) -> T:
    """Makes an object of its JSON, by the types of its fields. A field that is absent is None."""
    return cast(T, _convert(kind, data))


def _convert(kind: Any, data: Any) -> Any:
    if data is None:
        return None
    if get_origin(kind) is UnionType:
        return _convert(get_args(kind)[0], data)
    if get_origin(kind) is list:
        return [_convert(get_args(kind)[0], item) for item in data]
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(**{field.name: _convert(field.type, data.get(field.name)) for field in fields(kind)})
    return data
